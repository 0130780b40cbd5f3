from math import prod

import pytest

import xbench
from tests.support import TOY, find_row
from xbench import Layer, Network


@pytest.mark.slow
def test_peak_memory_means_the_same_in_every_framework():
    """Later rows find the memory of earlier ones resident."""
    layers = ["relu", "tanh", "sigmoid"]
    network = Network(name="it", input=[2**16], layers=layers, batch=64, train=False)
    rows = xbench.run(network, "torch,jax,jax:eager,tensorflow", layer="*", quick=True).rows
    assert len(rows) == 12
    for row in rows:
        assert row["peak_bytes"] == pytest.approx(4 * prod(row["output_shape"]), rel=0.15), row


def test_scratch_that_another_threads_heap_keeps_is_counted():
    layer = Layer(name="it", op="tanh", input=[8], train=False)
    rows = xbench.run(layer, "toy:env.FAULT=thread_scratch", plugin=TOY, quick=True).rows
    assert find_row(rows)["peak_bytes"] == pytest.approx(2**24, rel=0.1)


@pytest.mark.slow
def test_the_peak_is_what_a_call_holds_at_once_wherever_the_heap_has_room():
    def function(x):
        return (x.sin() * x.tanh() + x).softmax(-1)

    rows = xbench.race([function] * 3, input=(4096,), batch=256, phase="step", quick=True).rows
    assert [row["peak_bytes"] for row in rows] == pytest.approx([6 * 2**22] * 3, rel=0.02)
