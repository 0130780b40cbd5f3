"""Decompose steps that a suite has no layer for into steps that it has layers for."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from xbench.importers.rewriting import Steps
from xbench.ops.base import MASKING, Array, kind_of, resized
from xbench.plugin.export import ExportedTensor, Step


def decomposed(graph: Steps, step: Step) -> Step | ExportedTensor | None:
    """Return the decomposition of a step, or None if the step needs none."""
    decompose = _DECOMPOSITIONS.get(step.op)
    return decompose(graph, step) if decompose else None


def _take(graph: Steps, x: ExportedTensor, positions: Array) -> ExportedTensor:
    """Add steps that pick x's values at these flat positions, indexing as few axes as possible."""
    old, new = x.shape, positions.shape

    def ids_between(first: int, last: int) -> Array | None:
        """Return the middle axes' indices, if `first` leading and `last` trailing axes are kept."""
        if old[:first] != new[:first] or old[len(old) - last :] != new[len(new) - last :]:
            return None
        outer, inner = prod(old[:first]), prod(old[len(old) - last :])
        ids = positions.reshape(outer, -1, inner)[0, :, 0] // inner
        blocks = np.arange(x.array.size).reshape(outer, -1, inner)
        fits = ids.max() < blocks.shape[1] and np.array_equal(
            blocks[:, ids].ravel(), positions.ravel()
        )
        return ids if fits else None

    rank = min(len(old), len(new))
    first = next(n for n in range(rank, -1, -1) if ids_between(n, 0) is not None)
    last = next(n for n in range(rank - first, -1, -1) if ids_between(first, n) is not None)
    ids = ids_between(first, last)
    assert ids is not None
    rows = graph.reshape(x, (*old[:first], -1, *old[len(old) - last :]))
    gaps = set(np.diff(ids).tolist()) or {1}
    if len(gaps) == 1 and (gap := gaps.pop()):
        stop = int(ids[-1]) + (1 if gap > 0 else -1)
        picked = graph.slice(rows, first, slice(int(ids[0]), stop if stop >= 0 else None, gap))
    else:
        operands = [rows, ExportedTensor(ids)]
        picked = graph.add("index_select", operands, rows.array.take(ids, first), axis=first)
    return graph.reshape(picked, new)


def _overlay(graph: Steps, step: Step) -> ExportedTensor:
    """Decompose an overlay, which is the first operand with some values taken from the second.

    Where `positions` is not negative, it holds the flat position of a value in the second.
    """
    (old, new), positions = step.inputs, step.attributes["positions"]
    covered, y = positions >= 0, step.output.array
    if covered.all() or not covered.any():
        return _take(graph, new, positions) if covered.any() else old
    for axis, size in enumerate(positions.shape):
        rows = np.moveaxis(covered, axis, 0).reshape(size, -1)
        whole = np.flatnonzero(rows.all(1))
        if len(whole) * rows.shape[1] == rows.sum() and whole[-1] - whole[0] < len(whole):
            before, after = slice(int(whole[0])), slice(int(whole[-1]) + 1, None)
            middle = _take(graph, new, positions.take(whole, axis))
            parts = [graph.slice(old, axis, before), middle, graph.slice(old, axis, after)]
            return graph.add("concat", parts, y, axis=axis)
    # Any position will do where nothing is covered; one of the same sample keeps samples apart.
    rows = positions.reshape(len(positions), -1)
    spare = np.maximum(rows.max(1), 0).reshape(-1, *[1] * (positions.ndim - 1))
    placed = _take(graph, new, np.where(covered, positions, spare))
    return graph.add("where", [ExportedTensor(covered), placed, old], y)


def _pad(graph: Steps, step: Step) -> ExportedTensor | None:
    """Decompose padding that the `pad` op cannot do, as it only extends floats by finite values."""
    x: ExportedTensor = step.inputs[0]
    padding, value = step.attributes["padding"], step.attributes.get("value", 0)
    usual = kind_of(x.array) == "float" and abs(value) < MASKING
    mode = step.attributes.get("mode", "constant")
    if usual and np.min(padding) >= 0 and mode == "constant":
        return None
    fits = all(0 <= min(pair) <= max(pair) < n for pair, n in zip(padding, x.shape, strict=True))
    if usual and fits and not np.any(padding[:-3]):
        return None
    for axis, (before, after) in enumerate(padding):
        x = graph.slice(x, axis, slice(max(-before, 0), x.shape[axis] - max(-after, 0)))
        ends = max(before, 0), max(after, 0)
        if any(ends) and mode == "constant":
            a, b = (np.full(resized(x.shape, axis, n), value, x.array.dtype) for n in ends)
            parts = [ExportedTensor(a), x, ExportedTensor(b)]
            x = graph.add("concat", parts, np.concatenate([a, x.array, b], axis), axis=axis)
        elif any(ends):
            how: Any = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
            ids = np.pad(np.arange(x.shape[axis]), ends, how)
            x = graph.add(
                "index_select", [x, ExportedTensor(ids)], x.array.take(ids, axis), axis=axis
            )
    return x


def _dense(graph: Steps, step: Step) -> ExportedTensor | None:
    """Decompose a dense step whose weight or bias is computed, or has an unusual shape."""
    x, weight, bias = step.inputs
    stored = graph.is_stored(weight) and len(weight.shape) == 2
    if stored and (
        bias is None
        or (not bias.varies and bias.shape[-1:] == (bias.array.size,) == weight.shape[:1])
    ):
        return None
    product = x.array @ weight.array.T
    if stored:
        y = graph.add("dense", [x, weight, None], product)
    else:
        y = _matmul(graph, x, graph.swapped(weight) if weight.shape[1:] else weight, product)
    return y if bias is None else graph.add("add", [y, bias], step.output.array)


def _matmul(graph: Steps, a: ExportedTensor, b: ExportedTensor, product: Array) -> ExportedTensor:
    """Add a matrix product, which becomes a dense step if b is a stored float matrix."""
    a = a if a.shape[1:] else graph.reshape(a, (1, -1))
    b = b if b.shape[1:] else graph.reshape(b, (-1, 1))
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if len(b.shape) == 2 and graph.is_stored(b) and kind_of(product) == "float":
        y = graph.add("dense", [a, graph.swapped(b), None], product.reshape(shape))
    else:
        y = graph.add("matmul", [a, b], product.reshape(shape))
    return y if shape == product.shape else graph.reshape(y, product.shape)


def _product(graph: Steps, step: Step) -> Step | ExportedTensor:
    y = _matmul(graph, step.inputs[0], step.inputs[1], step.output.array)
    return replace(graph.producers[y], output=step.output)


def _embedding(graph: Steps, step: Step) -> Step | ExportedTensor | None:
    """Rewrite a lookup in a table that is not a stored weight, or with equal ids in every row."""
    ids, table = step.inputs
    if not graph.is_stored(table) or table.origin == "constant" or len(table.shape) != 2:
        return replace(step, op="index_select", inputs=(table, ids), attributes={"axis": 0})
    if (
        ids.origin == "constant"
        and ids.shape[1:]
        and len(ids.array) > 1
        and (ids.array == ids.array[:1]).all()
    ):
        row = graph.add("embedding", [ExportedTensor(ids.array[:1]), table], step.output.array[:1])
        return replace(step, op="expand", inputs=(row,))
    return None


def _norm(graph: Steps, step: Step) -> ExportedTensor | None:
    """Decompose a norm whose weight or bias depends on the input, or is broadcast."""
    x, weight, bias, *statistics = step.inputs
    shape = x.shape[-step.attributes["axes"] :] if "axes" in step.attributes else x.shape[1:2]
    given = [tensor for tensor in (weight, bias) if tensor is not None]
    if all(not tensor.varies and tensor.array.size == prod(shape) for tensor in given):
        return None
    if "axes" not in step.attributes:
        channels = (-1, *[1] * (len(x.shape) - 2))
        weight, bias = (tensor and graph.reshape(tensor, channels) for tensor in (weight, bias))
    # The source has no values for these steps, and the comparison with it skips NaN.
    unknown = np.full(x.shape, np.nan, x.array.dtype)
    y = graph.add(step.op, [x, None, None, *statistics], unknown, **step.attributes)
    y = graph.add("mul", [y, weight], unknown) if weight else y
    return graph.add("add", [y, bias], unknown) if bias else y


_DECOMPOSITIONS = {
    "overlay": _overlay,
    "pad": _pad,
    "dense": _dense,
    "matmul": _product,
    "embedding": _embedding,
    **dict.fromkeys(("layer_norm", "rms_norm", "group_norm", "instance_norm"), _norm),
}
