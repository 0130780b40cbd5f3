import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xbench.graph.codec import decode_benchmark, encode_benchmark
from xbench.graph.dtypes import representable
from xbench.graph.phase import Phase
from xbench.lowering.case import Case
from xbench.lowering.codegen import generate
from xbench.lowering.placement import Placement
from xbench.ops import BUILTIN_OPS
from xbench.plugin import Adapter, Settings
from xbench.spec.loader import bundled_suites, read_suite
from xbench.spec.resolve import resolve


def first_benchmark(suite):
    return resolve(read_suite(suite), BUILTIN_OPS)[0][0]


@pytest.mark.parametrize("suite", ["cifar10", "alexnet", "resnet50", "googlenet", "mobilenet_v2"])
def test_no_transposes_run_between_layers(suite):
    kernels = dict.fromkeys(BUILTIN_OPS, lambda *inputs, **weights: None)
    code = generate(
        Case(first_benchmark(suite).graph, Phase.STEP), Adapter(Settings("eager")), kernels
    )
    assert "conv2d(" in code.source
    assert "transpose(" not in code.source


@pytest.mark.parametrize("suite", bundled_suites())
def test_a_benchmark_survives_json(suite):
    benchmark = first_benchmark(suite)
    assert decode_benchmark(encode_benchmark(benchmark), BUILTIN_OPS) == benchmark


@given(st.permutations(range(4)), st.booleans())
def test_a_placement_is_undone(axes, strided):
    array = np.arange(120).reshape(2, 3, 4, 5)
    placement = Placement((0, 1, 2, 3), 0, True) if strided else Placement(tuple(axes))
    np.testing.assert_array_equal(placement.from_target(placement.to_target(array)), array)


def test_bfloat16_is_rounded_as_torch_rounds_it():
    import torch

    values = np.random.default_rng(0).standard_normal(10_000).astype(np.float32)
    expected = torch.tensor(values).bfloat16().float()
    np.testing.assert_array_equal(representable(values, "bfloat16"), expected)
