"""Each framework's profiler, which also shows that its options take effect."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import xbench
from xbench.engine.workers.fleet import Fleet
from xbench.engine.workers.kernels import per_call
from xbench.engine.workers.messages import Build, Call, ListKernels
from xbench.graph.phase import Phase
from xbench.lowering.case import Case
from xbench.plugin import KernelRun
from xbench.plugin.discovery import Plugins
from xbench.spec.resolve import resolve
from xbench.spec.targets import resolve_targets

CONVOLUTION = xbench.Layer(op="conv2d", input=[16, 24, 24], filters=16, kernel=3, batch=8)
DENSE = xbench.Layer(op="dense", input=[256], units=256, batch=256)
ATTENTION = xbench.Layer(op="attention", input=[16, 32], heads=2, batch=2)


def kernels(spec, folder, layer=CONVOLUTION, dtype="float32"):
    plugins = Plugins()
    ((benchmark,),) = resolve(xbench.Suite(benchmarks=[layer]), plugins.ops)
    with Fleet(plugins, folder / spec / dtype, 300) as fleet:
        assert not fleet.start(resolve_targets([spec], [], plugins, "cpu", 1))
        (client,) = fleet.clients
        client.ask(Build(case=Case(benchmark.graph, Phase.FORWARD, dtype).encode()))
        client.ask(Call())
        listed = client.ask(ListKernels(seconds=0.01))
    assert listed.kernels
    return {kernel.name: kernel for kernel in listed.kernels}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "having", "lacking", "kernel"),
    [
        (CONVOLUTION, "torch", "torch:onednn=false", "aten::mkldnn_convolution"),
        (ATTENTION, "torch", "torch:attention_backend=math", "flash_attention"),
        (DENSE, "jax", "jax:ynn_fusion=none", "ynn_fusion"),
        (CONVOLUTION, "tensorflow:onednn=true", "tensorflow:onednn=false", "_Mkl"),
        (CONVOLUTION, "onnxruntime", "onnxruntime:optimization=basic", "ReorderOutput"),
    ],
)
def test_an_option_changes_the_kernels_that_run(layer, having, lacking, kernel, tmp_path):
    found = [k for name, k in kernels(having, tmp_path, layer).items() if kernel in name]
    assert [kernel.calls for kernel in found] == [1]
    assert not any(kernel in name for name in kernels(lacking, tmp_path, layer))


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["torch", "jax"])
def test_a_kernel_has_its_dtype(spec, tmp_path):
    costliest = next(iter(kernels(spec, tmp_path, dtype="float64").values()))
    assert costliest.dtype == "float64"


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["torch:compile", "jax:eager", "tf:eager", "tf:compile"])
def test_other_modes_have_kernels_too(spec, tmp_path):
    assert any(re.search("conv|ynn", name, re.I) for name in kernels(spec, tmp_path))


def test_kernels_that_overlap_share_that_time():
    runs = [KernelRun("a", 0, 4), KernelRun("b", 2, 8), KernelRun("b", 9, 10, resumed=True)]
    assert [(k.name, k.seconds, k.calls) for k in per_call(runs, 2)] == [
        ("b", 3, 0.5),
        ("a", 1.5, 0.5),
    ]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 30), st.integers(0, 9))))
def test_the_times_add_up_to_the_time_in_which_any_kernel_ran(spans):
    runs = [KernelRun(name, start, start + length) for name, start, length in spans]
    covered = {moment for run in runs for moment in range(run.start, run.end)}
    assert sum(kernel.seconds for kernel in per_call(runs, 1)) == pytest.approx(len(covered))
