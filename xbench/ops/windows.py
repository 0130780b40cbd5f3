"""The geometry of a window that slides over an image, for convolutions and pools."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import TypeVar

from xbench.ops.attributes import PaddingName, Pairs
from xbench.ops.base import Shape, ShapeError

T = TypeVar("T")

AXIS_NAMES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}


def per_axis(name: str, values: Sequence[T], axes: int) -> tuple[T, ...]:
    """Return one value for each axis, repeating a single value. `name` is for the error."""
    if len(values) not in (1, axes):
        raise ShapeError(f"{name} has {len(values)} entries; give one, or one per axis ({axes})")
    return tuple(values) * (axes // len(values))


def dilated(kernel: Shape, dilation: Shape) -> Shape:
    """Return how many cells a dilated kernel spans along each axis."""
    return tuple((k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True))


def split_padding(total: int) -> tuple[int, int]:
    """Split a total padding into (before, after). An odd cell goes after."""
    total = max(total, 0)
    return total // 2, total - total // 2


def explicit_padding(
    padding: PaddingName | Pairs, sizes: Shape, span: Shape, stride: Shape
) -> Pairs:
    if padding == "valid":
        return ((0, 0),) * len(sizes)
    if padding == "full":
        return tuple((k - 1, k - 1) for k in span)
    if padding == "same":
        return tuple(
            split_padding((-(-size // s) - 1) * s + k - size)
            for size, k, s in zip(sizes, span, stride, strict=True)
        )
    return per_axis("padding", padding, len(sizes))


def window_counts(
    sizes: Shape, span: Shape, stride: Shape, padding: Pairs, ceil_mode: bool = False
) -> Shape:
    """Return the number of windows along each axis, which is the output's spatial shape."""
    counts = []
    for size, k, s, (before, after) in zip(sizes, span, stride, padding, strict=True):
        room = before + size + after - k
        if room < 0 and not (ceil_mode and room > -s):
            padded = [n + sum(pair) for n, pair in zip(sizes, padding, strict=True)]
            raise ShapeError(
                f"the kernel spans {list(span)}, larger than its padded input {padded}; "
                "use a smaller kernel, more padding or a larger input"
            )
        count = room // s + 1
        # ceil_mode adds a last, partial window, unless that would start in the padding.
        if ceil_mode and room % s and count * s < before + size:
            count += 1
        counts.append(count)
    return tuple(counts)


def kernel_cells(
    kernel: Shape, stride: Shape, dilation: Shape, counts: Shape
) -> Iterator[tuple[slice, ...]]:
    """Yield, for each kernel cell in row-major order, the slices that pick it in every window."""
    for cell in product(*map(range, kernel)):
        yield tuple(
            slice(i * d, i * d + (n - 1) * s + 1, s)
            for i, s, d, n in zip(cell, stride, dilation, counts, strict=True)
        )


def interior(sizes: Shape, padding: Pairs) -> tuple[slice, ...]:
    """Return the slices that pick the original image out of its padded copy."""
    return tuple(slice(pair[0], pair[0] + n) for n, pair in zip(sizes, padding, strict=True))
