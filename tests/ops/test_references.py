"""The references' gradients against finite differences, and their shapes against torch's."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from xbench.graph.reference import Reference
from xbench.graph.values import Values
from xbench.ops import BUILTIN_OPS
from xbench.ops.base import ShapeError
from xbench.spec.loader import read_suite
from xbench.spec.resolve import resolve
from xbench.tools.conformance.kit import CASES

GRAPHS = {b.name: b.graph for family in resolve(read_suite(CASES), BUILTIN_OPS) for b in family}


def test_the_table_of_cases_has_every_op():
    assert {node.op.name for graph in GRAPHS.values() for node in graph.nodes} == set(BUILTIN_OPS)


@pytest.mark.parametrize("name", GRAPHS)
def test_gradients_match_finite_differences(name):
    graph = GRAPHS[name].without_randomness()
    values = Values(graph, "float64")
    if not graph.output.needs_gradient:
        assert graph.differentiable_inputs == graph.differentiable_weights == []
        return
    dy = values.output_gradient()
    start = {key: values.input(key) for key in graph.inputs}
    start |= {key: values.weight(key) for key in graph.weights}
    gradients = Reference.of(values).gradients(dy)
    assert set(gradients) == {*graph.differentiable_weights, *graph.differentiable_inputs}

    def objective(key, change):
        given = {**start, key: start[key] + change}
        output = Reference.of(Values(graph, "float64", given=given)).output
        return np.sum(output * dy, where=np.isfinite(output))

    for key, gradient in gradients.items():
        step = 1e-7 * np.random.default_rng(0).standard_normal(start[key].shape)
        measured = (objective(key, step) - objective(key, -step)) / 2
        assert gradient.shape == step.shape
        assert np.sum(gradient * step) == pytest.approx(measured, rel=1e-4, abs=1e-13), key


def forward(name, x, **attributes):
    op = BUILTIN_OPS[name](**attributes).resolve([x.shape])
    random = np.random.default_rng(1)
    weights = {key: random.standard_normal(w.shape) for key, w in op.weights([x.shape]).items()}
    y = op.forward([x], weights)
    assert y.shape == op.output_shape([x.shape])
    return y, weights


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@given(pairs(1, 9), pairs(1, 4), pairs(1, 3), pairs(0, 3), pairs(1, 3), st.integers(1, 2))
def test_convolution_agrees_with_torch(size, kernel, stride, padding, dilation, groups):
    import torch

    x = np.random.default_rng(0).standard_normal((2, 4, *size))
    window = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    try:
        y, weights = forward("conv2d", x, filters=2, kernel=kernel, **window)
    except ShapeError:
        with pytest.raises(RuntimeError):
            torch.conv2d(torch.tensor(x), torch.ones(2, 4 // groups, *kernel).double(), **window)
        return
    tensors = map(torch.tensor, (x, weights["weight"], weights["bias"]))
    np.testing.assert_allclose(y, torch.conv2d(*tensors, **window), atol=1e-12)


@given(pairs(4, 9), pairs(1, 4), pairs(1, 4), pairs(0, 2), st.booleans(), st.booleans())
def test_pools_agree_with_torch(size, kernel, stride, padding, ceil_mode, count_padding):
    import torch
    import torch.nn.functional as F

    assume(all(p <= k // 2 for p, k in zip(padding, kernel, strict=True)))
    x = np.random.default_rng(0).standard_normal((1, 2, *size))
    window = {"stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    largest, _ = forward("max_pool2d", x, kernel=kernel, **window)
    np.testing.assert_array_equal(largest, F.max_pool2d(torch.tensor(x), kernel, **window))
    mean, _ = forward("avg_pool2d", x, kernel=kernel, count_padding=count_padding, **window)
    expected = F.avg_pool2d(torch.tensor(x), kernel, count_include_pad=count_padding, **window)
    np.testing.assert_allclose(mean, expected, atol=1e-12)


@given(st.integers(1, 30), st.integers(1, 7), st.integers(1, 4), st.integers(1, 3))
def test_same_padding_divides_or_multiplies_by_the_stride(size, kernel, stride, dilation):
    shapes = [(1, 1, size, size)]
    window = {"filters": 1, "kernel": kernel, "stride": stride, "dilation": dilation}
    for name, expected in (("conv2d", -(-size // stride)), ("conv_transpose2d", size * stride)):
        op = BUILTIN_OPS[name](padding="same", **window).resolve(shapes)
        assert op.output_shape(shapes)[2:] == (expected, expected)
        assert op.padding[0][1] - op.padding[0][0] in (0, 1)


def test_a_tie_in_max_pool_goes_to_the_first():
    op = BUILTIN_OPS["max_pool2d"](kernel=2).resolve([(1, 1, 2, 2)])
    (dx,), _ = op.backward(np.full((1, 1, 1, 1), 5.0), [np.array([[[[0.0, 1], [1, 1]]]])], {})
    assert dx.ravel().tolist() == [0, 5, 0, 0]
