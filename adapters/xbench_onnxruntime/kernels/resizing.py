"""Implements adaptive pools, interpolation and pixel shuffles as ONNX nodes."""

from typing import Any

from xbench_onnxruntime.graph import Symbol, node
from xbench_onnxruntime.kernels.shared import (
    Shapes,
    Sizes,
    moved,
)


def _by_axis(*tables: Any) -> Any:
    return enumerate((table for table in tables if table is not None), 2)


def _resampled(x: Symbol, rank: int, *tables: Any) -> Symbol:
    """Resample each spatial axis of `x` by multiplying it with that axis's matrix."""
    for axis, matrix in _by_axis(*tables):
        x = moved(
            node("MatMul", moved(x, rank, axis, -1), node("Transpose", matrix)), rank, -1, axis
        )
    return x


def adaptive_avg_pool2d(
    x: Symbol,
    *,
    size: Sizes,
    input_shapes: Shapes,
    columns: Symbol,
    rows: Any = None,
    planes: Any = None,
) -> Symbol:
    cells, left_over = zip(*map(divmod, input_shapes[0][2:], size), strict=True)
    if not any(left_over):
        return node("AveragePool", x, kernel_shape=cells, strides=cells)
    return _resampled(x, len(size) + 2, planes, rows, columns)


def adaptive_max_pool2d(
    x: Symbol,
    *,
    size: Sizes,
    input_shapes: Shapes,
    columns: Symbol,
    rows: Any = None,
    planes: Any = None,
) -> Symbol:
    cells, left_over = zip(*map(divmod, input_shapes[0][2:], size), strict=True)
    if not any(left_over):
        return node("MaxPool", x, kernel_shape=cells, strides=cells)
    for axis, windows in _by_axis(planes, rows, columns):
        x = node("ReduceMax", node("Gather", x, windows, axis=axis), (axis + 1,), keepdims=0)
    return x


adaptive_avg_pool1d = adaptive_avg_pool3d = adaptive_avg_pool2d
adaptive_max_pool1d = adaptive_max_pool3d = adaptive_max_pool2d


def upsample(x: Symbol, *, output_shape: Sizes, method: str) -> Symbol:
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    how = nearest if method == "nearest" else {"mode": "linear"}
    return node("Resize", x, None, None, output_shape, **how)


def interpolate(
    x: Symbol,
    *,
    method: str,
    align_corners: bool,
    output_shape: Sizes,
    columns: Symbol,
    rows: Any = None,
    planes: Any = None,
) -> Symbol:
    if method.startswith("nearest"):
        for axis, cells in _by_axis(planes, rows, columns):
            x = node("Gather", x, cells, axis=axis)
        return x
    if method == "area" or len(output_shape) == 3:
        return _resampled(x, len(output_shape), planes, rows, columns)
    grid = "align_corners" if align_corners else "half_pixel"
    return node(
        "Resize",
        x,
        None,
        None,
        output_shape,
        mode=method.removeprefix("bi"),
        coordinate_transformation_mode=grid,
    )


def pixel_shuffle(x: Symbol, *, upscale_factor: int) -> Symbol:
    return node("DepthToSpace", x, blocksize=upscale_factor, mode="CRD")


def pixel_unshuffle(x: Symbol, *, downscale_factor: int, output_shape: Sizes) -> Symbol:
    # SpaceToDepth gives the channels in another order.
    batch, _, height, width = output_shape
    blocks = node("Reshape", x, (batch, -1, height, downscale_factor, width, downscale_factor))
    return node("Reshape", node("Transpose", blocks, perm=(0, 1, 3, 5, 2, 4)), output_shape)
