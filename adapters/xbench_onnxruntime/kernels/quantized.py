"""Implements quantized layers as ONNX nodes. `weight` holds the integers and the scales, as the
adapter's `pack` lays them out."""

from typing import Any

import numpy as np

from xbench_onnxruntime.graph import CONTRIB_DOMAIN, Symbol, node
from xbench_onnxruntime.kernels.shared import Pairs, Shapes, Sizes, as_dtype, pads


def dense_int8(x: Symbol, *, weight: Any, bias: Any) -> Symbol:
    return node("DynamicQuantizeMatMul", x, *weight, None, bias, domain=CONTRIB_DOMAIN)


def dense_int4(x: Symbol, *, weight: Any, bias: Any, units: int, input_shapes: Shapes) -> Symbol:
    sizes = {"K": input_shapes[0][-1], "N": units, "bits": 4, "block_size": 32}
    return node("MatMulNBits", x, *weight, None, None, bias, domain=CONTRIB_DOMAIN, **sizes)


def conv2d_int8(
    x: Symbol,
    *,
    weight: Any,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
) -> Symbol:
    """Add the same nodes that ONNX Runtime's own dynamic quantizer writes."""
    integers, scales = weight
    by_channel = (-1, *[1] * len(stride))
    quantized_x, scale, zero = x.graph.add("DynamicQuantizeLinear", [x], 3, {})
    window = {"strides": stride, "pads": pads(padding), "dilations": dilation}
    sums = node("ConvInteger", quantized_x, integers, zero, np.uint8(128), group=groups, **window)
    scales = node("Mul", scale, node("Reshape", scales, by_channel))
    y = node("Mul", as_dtype(sums, "float32"), scales)
    return y if bias is None else node("Add", y, node("Reshape", bias, by_channel))


conv1d_int8 = conv3d_int8 = conv2d_int8
