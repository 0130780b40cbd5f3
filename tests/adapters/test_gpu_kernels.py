"""What the kernels for GPUs compute, as far as a CPU can tell."""

import pytest

import xbench
from tests.support import PLUGINS
from xbench.engine.records import Record, Side
from xbench.graph.phase import Phase
from xbench.lowering.case import Case
from xbench.ops import BUILTIN_OPS
from xbench.spec.resolve import resolve
from xbench.spec.targets import Target
from xbench.tools.conformance.kit import CASES
from xbench.workloads.suite.checking import _has_tf32_limits


@pytest.mark.parametrize(
    ("target", "only", "phase"),
    [
        ("torch", "attention*", "forward,backward"),
        ("jax", "lstm*", "forward"),
        # It must fall back, as cuDNN is not here.
        ("jax:dtype=bfloat16", "attention,attention masked", "forward"),
        ("tensorflow:eager", "lstm*,gru*,rnn*", "forward"),
    ],
)
@pytest.mark.slow
def test_they_match_the_reference(target, only, phase):
    target += f":plugin={PLUGINS / 'as_on_a_gpu.py'}"
    rows = xbench.run(CASES, target, only=only, phase=phase, quick=True).rows
    assert {(row["status"], row["message"]) for row in rows} == {("ok", None)}


@pytest.mark.parametrize(
    ("layer", "device", "coarse"),
    [
        ({"op": "conv2d", "filters": 2, "kernel": 5}, "cuda", True),
        ({"op": "conv2d", "filters": 2, "kernel": 5}, "cpu", False),
        ({"op": "conv2d", "filters": 2, "kernel": 3}, "cuda", False),
        ({"op": "conv2d", "filters": 2, "kernel": 5, "stride": 2}, "cuda", False),
        ({"op": "max_pool2d", "kernel": 5, "stride": 1}, "cuda", False),
    ],
)
def test_only_a_large_winograd_convolution_gets_wider_limits(layer, device, coarse):
    suite = xbench.Suite(benchmarks=[xbench.Layer(input=[2, 8, 8], **layer)])
    case = Case(resolve(suite, BUILTIN_OPS)[0][0].graph, Phase.FORWARD)
    assert _has_tf32_limits(Side(Target("t", "t", "eager", device, 1), Record(), case)) == coarse
