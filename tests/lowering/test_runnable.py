from dataclasses import replace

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
from tests.plugins.toy import Toy
from xbench.errors import Unsupported
from xbench.graph.phase import Phase
from xbench.graph.reference import Reference
from xbench.lowering.faults import Fault
from xbench.lowering.observation import observe
from xbench.lowering.runnable import Runnable
from xbench.lowering.work import OUTPUT, WrongTensor, gradient_label, update_label

CONV = {"op": "conv2d", "filters": 3, "kernel": 1}


class TanhGradient(Toy):
    """Differentiates a single tanh."""

    def record(self, program):
        output, _ = program.function(program.variables, program.fixed, program.state)
        return output, output

    def backward(self, program, saved):
        return lambda: (program.output_gradient * (1 - saved**2),)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("feed", ["resident", "new", "zero_copy"])
def test_a_call_gives_the_references_output_also_after_a_refill(feed, layout):
    case = replace(network_case([CONV, "tanh"], [2, 4, 5]), feed=feed)
    runnable = Runnable(case, toy(layout), KERNELS)
    first = observe(runnable)[OUTPUT]
    assert first.dtype == np.float32
    assert_is_reference(first, case)
    second = observe(runnable, call=runnable.refill("new"))[OUTPUT]
    assert_is_reference(second, replace(case, draw="new"))
    assert not np.allclose(first, second)


def test_backward_gives_the_references_gradient_and_a_refill_negates_it():
    case = layer_case(Phase.BACKWARD, op="tanh", input=[5])
    expected = Reference.of(case.values).gradients(case.values.output_gradient())["input"]
    runnable, label = Runnable(case, toy(kind=TanhGradient), KERNELS), gradient_label("input")
    np.testing.assert_allclose(observe(runnable)[label], expected, atol=1e-5)
    for draw, sign in (("new", -1), ("usual", 1)):
        found = observe(runnable, call=runnable.refill(draw))[label]
        np.testing.assert_allclose(found, sign * expected, atol=1e-5)


def test_backward_is_unsupported_on_an_adapter_without_gradients():
    with pytest.raises(Unsupported, match="no gradients"):
        Runnable(layer_case(Phase.BACKWARD, op="tanh", input=[5]), toy(), KERNELS)


def test_each_call_gets_the_state_that_the_last_one_returned():
    def batch_norm(x, *, running_mean, running_var):
        return x, running_mean + 1, running_var

    case = layer_case(op="batch_norm", input=[3])
    name = case.graph.nodes[0].weight_name("running_mean")
    found = observe(Runnable(case, toy(), {"batch_norm": batch_norm}), calls=3)
    np.testing.assert_allclose(found[update_label(name)], case.values.weight(name) + 3, rtol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "message", "fault"),
    [
        (lambda x: x[:1], "output has shape [1, 5], not [2, 5]", Fault.SHAPE),
        (lambda x: x.astype(float), "output has dtype float64, not float32", Fault.DTYPE),
        (lambda x: None, "output is missing", None),
    ],
)
def test_a_wrong_tensor_is_named(kernel, message, fault):
    with pytest.raises(WrongTensor) as raised:
        observe(Runnable(layer_case(op="tanh", input=[5]), toy(), {"tanh": kernel}))
    assert (str(raised.value), raised.value.fault) == (message, fault)


@pytest.mark.parametrize(("kernel", "is_view"), [(lambda x: x[:], True), (np.copy, False)])
def test_a_view_is_told_from_a_copy(kernel, is_view):
    class Sharing(Toy):
        shares_memory = staticmethod(np.shares_memory)

    case = layer_case(op="identity", input=[5])
    runnable = Runnable(case, toy(kind=Sharing), {"identity": lambda x: kernel(x)})
    assert runnable.gives_view(runnable.build()()) is is_view
