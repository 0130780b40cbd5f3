"""Both sides of a ratio do like work, whether or not their tensors have strides."""

import pytest

import xbench
from tests.support import find_row
from xbench import Layer, Network, Suite
from xbench.engine.cases import Selection
from xbench.lowering.backend import Backend
from xbench.lowering.observation import prepare
from xbench.lowering.placement import place_tensor
from xbench.ops import BUILTIN_OPS
from xbench.plugin.discovery import Plugins
from xbench.plugin.settings import Settings
from xbench.spec.resolve import resolve
from xbench.workloads.suite.plan import plan

IMAGE = {"op": "conv2d", "name": "image", "filters": 3, "kernel": 1}


@pytest.mark.parametrize(
    "layers",
    [
        [{"op": "transpose", "axes": [2, 3, 1]}],
        [{"op": "slice", "axis": 2, "start": 1}],
        [{"op": "slice", "axis": 1, "stop": 2}],
        [{"op": "slice", "axis": 1, "step": 3}],
        [{"op": "concat", "inputs": ["image", "input"]}],
        [{"op": "reshape", "shape": [3, 20]}],
        [{"op": "reshape", "shape": [3, 20]}, {"op": "transpose", "axes": [2, 1]}],
        ["contiguous"],
    ],
)
def test_a_row_ends_with_tensors_that_lie_as_the_next_row_takes_them(layers):
    network = Network(name="it", input=[2, 4, 5], layers=[IMAGE, *layers], batch=2)
    (benchmarks,) = resolve(Suite(benchmarks=[network]), BUILTIN_OPS)
    backend = Backend.load("torch", Plugins())
    adapter = backend.adapter_class(Settings("eager", "cpu", "channels_last", 1, False, ""))
    cases = [row.case for row in plan(benchmarks, Selection()) if row.layer != "image"]
    for case in (case for case in cases if case.phase != "step"):
        results, graph = prepare(backend, adapter, case).build()(), case.graph
        wanted = (
            [graph.output] if case.phase == "forward" else map(graph.inputs.get, case.variables)
        )
        for tensor, written in zip(results, wanted, strict=False):
            last = place_tensor(written, adapter).channels_last_strides
            assert (tensor.movedim(1, -1) if last else tensor).is_contiguous(), case


@pytest.mark.slow
def test_a_view_against_a_copy_is_not_a_ratio():
    layers = [
        {"op": "transpose", "name": "swap", "axes": [2, 1]},
        {"op": "flatten", "name": "flat"},
    ]
    network = Network(name="it", input=[6, 8], layers=layers, dtype="bfloat16", train=False)
    result = xbench.run(network, "torch,jax,torch", quick=True)
    ratios = {(r["layer"], r["target"]) for r in result.rows if r["ratio"] and r["layer"]}
    assert ratios == {("swap", "jax"), ("swap", "torch#2"), ("flat", "torch#2")}
    assert "view" in find_row(result.rows, layer="flat", target="torch")["flags"]
    assert "only one copies" in str(result)


@pytest.mark.slow
def test_tensorflows_views_are_known():
    rows = xbench.run(Layer(op="flatten", input=[6, 8]), "torch,tf:eager", quick=True).rows
    assert all("view" in row["flags"] for row in rows)
    assert sum(row["ratio"] is not None for row in rows) == 2
