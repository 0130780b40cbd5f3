"""Implements normalization layers as ONNX nodes."""

import math
from typing import Any

import numpy as np

from xbench_onnxruntime.graph import Symbol, node
from xbench_onnxruntime.kernels.shared import (
    Sizes,
)


def _weight_and_bias(x: Symbol, weight: Any, bias: Any, shape: Any) -> tuple[Symbol, Symbol]:
    """Return the weight and the bias, with ones or zeros for whichever is absent."""
    ones, zeros = (node("Expand", x.graph.initializer(n), tuple(shape)) for n in (1.0, 0.0))
    return weight or ones, bias or zeros


def batch_norm(
    x: Symbol,
    *,
    weight: Any,
    bias: Any,
    affine: bool,
    running_mean: Symbol,
    running_var: Symbol,
    momentum: float,
    eps: float,
    frozen: bool,
    output_shape: Sizes,
) -> Any:
    inputs = (x, *_weight_and_bias(x, weight, bias, output_shape[1:2]), running_mean)
    if frozen:
        return node("BatchNormalization", *inputs, running_var, epsilon=eps)
    # ONNX keeps the biased variance, where the others keep the unbiased one.
    biasing = 1 - output_shape[1] / math.prod(output_shape)
    training = {"epsilon": eps, "momentum": 1.0 - momentum, "training_mode": 1}
    biased = node("Mul", running_var, biasing)
    y, mean, biased = x.graph.add("BatchNormalization", (*inputs, biased), 3, training)
    return y, mean, node("Div", biased, biasing)


def _norm_over(
    op: str, x: Symbol, weight: Any, bias: Any, axes: Sizes, eps: float, shape: Sizes
) -> Symbol:
    """Apply a norm over `axes`, moving them last if needed, as ONNX's norms require."""
    order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
    weight = _weight_and_bias(x, weight, None, [shape[axis] for axis in axes])[0]
    if order == sorted(order):
        return node(op, x, weight, *filter(None, [bias]), axis=-len(axes), epsilon=eps)
    y = node(
        op,
        node("Transpose", x, perm=order),
        weight,
        *filter(None, [bias]),
        axis=-len(axes),
        epsilon=eps,
    )
    return node("Transpose", y, perm=np.argsort(order).tolist())


def layer_norm(
    x: Symbol, *, weight: Any, bias: Any, axes: Sizes, eps: float, output_shape: Sizes
) -> Symbol:
    return _norm_over("LayerNormalization", x, weight, bias, axes, eps, output_shape)


def rms_norm(x: Symbol, *, weight: Any, axes: Sizes, eps: float, output_shape: Sizes) -> Symbol:
    return _norm_over("RMSNormalization", x, weight, None, axes, eps, output_shape)


def group_norm(
    x: Symbol, *, weight: Any, bias: Any, groups: int, eps: float, affine: bool, output_shape: Sizes
) -> Symbol:
    weights = _weight_and_bias(x, weight, bias, output_shape[1:2])
    return node("GroupNormalization", x, *weights, num_groups=groups, epsilon=eps)


def instance_norm(
    x: Symbol, *, weight: Any, bias: Any, eps: float, affine: bool, output_shape: Sizes
) -> Symbol:
    return node(
        "InstanceNormalization",
        x,
        *_weight_and_bias(x, weight, bias, output_shape[1:2]),
        epsilon=eps,
    )


def local_response_norm(x: Symbol, *, size: int, alpha: float, beta: float, k: float) -> Symbol:
    return node("LRN", x, size=size, alpha=float(alpha), beta=float(beta), bias=float(k))
