"""Implements ops that only move values, such as reshape and pad, as ONNX nodes."""

from xbench_onnxruntime.graph import Symbol, node
from xbench_onnxruntime.kernels.shared import Kernel, Pairs, Sizes, pads

reshape: Kernel = lambda x, *, output_shape: node("Reshape", x, output_shape)
flatten = reshape_batch = reshape
transpose: Kernel = lambda x, *, axes: node("Transpose", x, perm=axes)
contiguous: Kernel = lambda x: x
clone = contiguous
concat: Kernel = lambda *inputs, axis: node("Concat", *inputs, axis=axis)
expand: Kernel = lambda x, *, output_shape: node("Expand", x, output_shape)
tile: Kernel = lambda x, *, dims: node("Tile", x, (1, *dims))
tril: Kernel = lambda x, *, diagonal: node("Trilu", x, diagonal, upper=0)
triu: Kernel = lambda x, *, diagonal: node("Trilu", x, diagonal)


def slice(x: Symbol, *, axis: int, start: int, stop: int, step: int) -> Symbol:
    return node("Slice", x, (start,), (stop,), (axis,), (step,))


def pad(x: Symbol, *, padding: Pairs, value: float, padding_mode: str) -> Symbol:
    mode = {"replicate": "edge", "circular": "wrap"}.get(padding_mode, padding_mode)
    return node("Pad", x, pads(((0, 0), *padding)), float(value), mode=mode)


def repeat_interleave(x: Symbol, *, repeats: int, axis: int, output_shape: Sizes) -> Symbol:
    wide = node(
        "Expand",
        node("Unsqueeze", x, (axis + 1,)),
        (repeats, *[1] * (len(output_shape) - axis - 1)),
    )
    return node("Reshape", wide, output_shape)


def flip(x: Symbol, *, axes: Sizes) -> Symbol:
    return node("Slice", x, (-1,) * len(axes), (-(2**62),) * len(axes), axes, (-1,) * len(axes))


def roll(x: Symbol, *, shifts: Sizes, axes: Sizes, output_shape: Sizes) -> Symbol:
    for shift, axis in zip(shifts, axes, strict=True):
        cut, size = output_shape[axis] - shift, output_shape[axis]
        parts = (
            node("Slice", x, (start,), (stop,), (axis,)) for start, stop in ((cut, size), (0, cut))
        )
        x = node("Concat", *parts, axis=axis)
    return x
