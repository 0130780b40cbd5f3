"""Implements convolutions and transposed convolutions as ONNX nodes."""

from typing import Any

from xbench_onnxruntime.graph import Symbol, node
from xbench_onnxruntime.kernels.shared import (
    Pairs,
    Sizes,
    pads,
)


def conv2d(
    x: Symbol,
    *,
    weight: Symbol,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
) -> Symbol:
    window = {"strides": stride, "pads": pads(padding), "dilations": dilation}
    return node("Conv", x, weight, bias, group=groups, **window)


conv1d = conv3d = conv2d


def conv_transpose2d(
    x: Symbol,
    *,
    weight: Symbol,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Symbol:
    window = {"strides": stride, "pads": pads(padding), "dilations": dilation}
    return node(
        "ConvTranspose", x, weight, bias, group=groups, output_padding=output_padding, **window
    )


conv_transpose1d = conv_transpose3d = conv_transpose2d
