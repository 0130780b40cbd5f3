from dataclasses import replace

import pytest

from tests.lowering.building import layer_case
from tests.plugins.toy import Toy
from xbench.errors import Unsupported
from xbench.graph.phase import Phase
from xbench.lowering.backend import Backend
from xbench.lowering.faults import NoKernel
from xbench.plugin import Framework, Gap, Settings

EAGER = Settings("eager")


def backend(*gaps, **kernels):
    framework = Framework(name="toy", adapter=Toy, gaps=gaps)
    return Backend(framework, Toy, {**Toy.kernels, **kernels}, {}, {})


def refusal(backend, settings=EAGER, dtype="float32", **layer):
    """Return why the layer, by default a tanh, is unsupported, or None if it is supported."""
    case = replace(layer_case(**{"op": "tanh", "input": [5], **layer}), dtype=dtype)
    try:
        backend.require_support(case, settings)
    except Unsupported as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    ("gap", "matching"),
    [
        ({"ops": ("relu",)}, {"op": "relu"}),
        ({"dtypes": ("float16",)}, {"dtype": "float16"}),
        ({"dtypes": ("float16",)}, {"dtype": "mixed_float16"}),
        ({"devices": ("cuda",)}, {"settings": Settings("eager", "cuda:1")}),
        ({"modes": ("compile",)}, {"settings": Settings("compile")}),
        (
            {"layouts": ("channels_first",)},
            {"settings": Settings("eager", layout="channels_first")},
        ),
        ({"backward_only": True}, {"phase": Phase.BACKWARD}),
        ({"when": lambda op, shapes: shapes[0] == (2, 7)}, {"input": [7]}),
    ],
)
def test_a_gap_makes_only_the_cases_that_it_matches_unsupported(gap, matching):
    limited = backend(Gap(reason="it cannot", **gap))
    assert refusal(limited, **matching) == "it cannot"
    assert refusal(limited) is None
    assert refusal(backend(), **matching) is None


def test_all_conditions_of_a_gap_must_hold():
    limited = backend(Gap(reason="it cannot", ops=("relu",), dtypes=("float16",)))
    assert refusal(limited, op="relu", dtype="float16") == "it cannot"
    assert refusal(limited, op="relu") is None
    assert refusal(limited, dtype="float16") is None


def test_a_plugins_kernel_closes_the_gap_of_its_op():
    gap = Gap(reason="it cannot", ops=("tanh",))
    assert refusal(backend(gap)) == "it cannot"
    assert refusal(backend(gap, tanh=lambda x: x)) is None


def test_a_gap_with_an_error_applies_only_once_that_error_is_raised():
    limited = backend(Gap(reason="not in this build", error="no .* primitive"))
    assert refusal(limited) is None
    with pytest.raises(Unsupported, match="not in this build"), limited.gaps_as_unsupported():
        raise RuntimeError("found no tanh primitive")
    with pytest.raises(RuntimeError, match="out of memory"), limited.gaps_as_unsupported():
        raise RuntimeError("out of memory")


def test_a_missing_kernel_is_named():
    with pytest.raises(NoKernel, match="the toy adapter has no kernel for sigmoid"):
        backend().require_support(layer_case(op="sigmoid", input=[5]), EAGER)


def test_tf32_needs_a_gpu():
    assert refusal(backend(), Settings("eager", tf32=True)) == "TF32 exists only on GPUs"
    assert refusal(backend(), Settings("eager", "cuda", tf32=True)) is None
