import ast

import numpy as np
import pytest

from tests.lowering.building import (
    KERNELS,
    LAYOUTS,
    assert_is_reference,
    layer_case,
    network_case,
    toy,
)
from xbench.errors import Unsupported
from xbench.graph.phase import Phase
from xbench.lowering.codegen import generate
from xbench.lowering.placement import place_tensor

CONV = {"op": "conv2d", "name": "conv", "filters": 3, "kernel": 1}
DENSE = {"op": "dense", "name": "fc", "units": 4}


def run(case, adapter, kernels=KERNELS, **variants):
    """Call the generated function, and return its output with the axes as written."""
    code, values = generate(case, adapter, kernels, variants), case.values

    def arrays(slots):
        return [
            s.placement.to_target((values.input if s.kind == "input" else values.weight)(s.name))
            for s in slots
        ]

    output, _ = code.function()(arrays(code.variables), arrays(code.fixed), arrays(code.state))
    return place_tensor(case.graph.output, adapter).from_target(output)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "layers",
    [
        [CONV, "tanh"],
        [CONV, "relu", "flatten", DENSE],
        [CONV, {"op": "reshape", "shape": [6, 10]}, DENSE],
        [CONV, {"op": "tanh", "name": "branch"}, {"op": "add", "inputs": ["conv", "branch"]}],
    ],
    ids=["image", "flattened", "reshaped", "residual"],
)
def test_the_function_gives_the_references_output(layers, layout):
    case = network_case(layers, [2, 4, 5])
    assert_is_reference(run(case, toy(layout)), case)


@pytest.mark.parametrize(
    ("layout", "held", "made"),
    [("channels_first", (2, 6, 4, 5), (2, 3, 4, 5)), ("channels_last", (2, 4, 5, 6), (2, 4, 5, 3))],
)
def test_a_kernel_gets_the_keywords_that_it_asks_for_and_no_others(layout, held, made):
    seen = []

    def conv2d(x, *, stride, padding, channels_last, mode, input_shapes, output_shape, **others):
        seen.extend([stride, padding, channels_last, mode, input_shapes, output_shape, x.shape])
        seen.append({name: tensor.shape for name, tensor in others.items()})
        return np.zeros(output_shape)

    case = layer_case(op="conv2d", input=[6, 4, 5], filters=3, kernel=3, padding=1)
    run(case, toy(layout), {"conv2d": conv2d})
    last, weights = layout == "channels_last", {"weight": (3, 6, 3, 3), "bias": (3,)}
    assert seen == [(1, 1), ((1, 1), (1, 1)), last, "eager", (held,), made, held, weights]


def test_a_kernel_without_keywords_gets_only_its_inputs():
    code = generate(layer_case(op="dense", input=[3], units=4), toy(), {"dense": lambda x: x})
    assert "= dense(input0)\n" in code.source


def test_a_layer_without_a_bias_passes_none():
    code = generate(layer_case(op="dense", input=[3], units=4, bias=False), toy(), KERNELS)
    assert "= dense(input0, weight=weight1, bias=None)\n" in code.source


@pytest.mark.parametrize("name", ["x'); raise SystemExit #", '"""', "{1 // 0}", "dense", "input0"])
def test_a_layers_name_never_becomes_code(name):
    def named(name):
        return network_case([{**DENSE, "name": name}, "tanh"], [3])

    code = generate(named(name), toy(), KERNELS)
    assert code.source == generate(named("harmless"), toy(), KERNELS).source
    assert sum(name in slot.name for slot in code.fixed) == 2
    assert_is_reference(run(named(name), toy()), named(name))


def test_gradients_are_wanted_only_in_a_phase_that_has_them():
    def slots(phase):
        code = generate(layer_case(phase, op="dense", input=[3], units=4), toy(), KERNELS)
        return [[slot.kind for slot in group] for group in (code.variables, code.fixed)]

    assert slots(Phase.FORWARD) == [[], ["input", "weight", "weight"]]
    assert slots(Phase.BACKWARD) == [["input", "weight", "weight"], []]
    assert slots(Phase.BACKWARD_WEIGHTS) == [["weight", "weight"], ["input"]]


def test_a_chain_of_layers_holds_one_activation_at_a_time():
    code = generate(network_case(["relu", "tanh", "relu"], [3]), toy(), KERNELS)
    _, *layers, _ = ast.parse(code.source).body[0].body
    assert list(map(ast.unparse, layers)) == ["x1 = relu(input0)", "x1 = tanh(x1)", "x1 = relu(x1)"]


def test_a_variant_replaces_the_kernel_of_its_own_layer_only():
    case = network_case([{"op": "tanh", "name": "first"}, {"op": "tanh", "name": "second"}], [3])
    output = run(case, toy(), second=lambda x: x + 1)
    np.testing.assert_allclose(output, np.tanh(case.values.input("input")) + 1)


def test_an_op_without_a_kernel_is_unsupported():
    with pytest.raises(Unsupported, match="no kernel for sigmoid"):
        generate(layer_case(op="sigmoid", input=[3]), toy(), KERNELS)
