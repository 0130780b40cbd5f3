"""Rewrites ATen ops as simpler ones, where torch's decomposition is missing or hides the work.

Each composition takes the op's arguments by name, and returns NotImplemented if it does not apply.
"""

from collections.abc import Callable, Mapping
from math import inf, prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Arguments = Mapping[str, Any]
COMPOSITIONS: dict[str, Callable[[Arguments], Any]] = {
    "copy": lambda a: a["src"].to(a["self"].dtype).expand(a["self"].shape),
    "zero": lambda a: torch.zeros_like(a["self"]),
    "fill": lambda a: torch.zeros_like(a["self"]) + a["value"],
    "isnan": lambda a: a["self"] != a["self"],
    "isinf": lambda a: a["self"].abs() == inf,
    "isposinf": lambda a: a["self"] == inf,
    "isneginf": lambda a: a["self"] == -inf,
    "isfinite": lambda a: a["self"].abs() < inf,
    "signbit": lambda a: a["self"] < 0,
    "mv": lambda a: a["self"] @ a["vec"],
    "dot": lambda a: a["self"] @ a["tensor"],
    "hypot": lambda a: (a["self"].square() + a["other"].square()).sqrt(),
    "native_dropout": lambda a: (
        F.dropout(a["input"], a["p"], a["train"]),
        torch.ones_like(a["input"], dtype=torch.bool),
    ),
    "rrelu": lambda a: F.leaky_relu(a["self"], (a["lower"] + a["upper"]) / 2),
    "log_sigmoid_forward": lambda a: (F.logsigmoid(a["self"]), torch.zeros(0)),
    "_weight_norm": lambda a: a["v"] * (a["g"] / torch.norm_except_dim(a["v"], 2, a["dim"])),
}


def _composes(ops: str) -> Callable[[Any], Any]:
    """Register the decorated function as the composition of these space-separated ATen ops."""

    def register(function: Any) -> Any:
        COMPOSITIONS.update(dict.fromkeys(ops.split(), function))
        return function

    return register


@_composes("one_hot")
def _one_hot(a: Arguments) -> Any:
    classes = torch.arange(a["num_classes"]) if a["num_classes"] > 0 else None
    return NotImplemented if classes is None else (a["self"].unsqueeze(-1) == classes).long()


@_composes("histc")
def _count_of_each_id(a: Arguments) -> Any:
    if a["bins"] != a["max"] - a["min"] + 1:
        return NotImplemented
    ids = torch.arange(a["min"], a["max"] + 1)
    return (a["self"].long().reshape(-1, 1) == ids).sum(0).to(a["self"].dtype)


@_composes("bucketize")
def _bucketize(a: Arguments) -> Any:
    x, borders = a["self"].unsqueeze(-1), a["boundaries"]
    return (x >= borders if a["right"] else x > borders).sum(-1)


@_composes("feature_dropout")
def _dropped_channels(a: Arguments) -> Any:
    x = a["input"]
    if not (a["train"] and a["p"]):
        return x.view(x.shape)
    # The ones are made from x, so that each sample gets a mask of its own.
    ones = x[:, :, *[slice(1)] * (x.ndim - 2)].detach() * 0 + 1
    return x * F.dropout(ones, a["p"], True)


def fixed_nonzero(a: Arguments, count: int) -> Tensor:
    """Compute `nonzero` with a fixed shape: `count` positions, with the true ones first."""
    mask = a["self"]
    flat = mask.bool().flatten().long().argsort(descending=True, stable=True)[:count]
    sizes = [(prod(mask.shape[axis + 1 :]), size) for axis, size in enumerate(mask.shape)]
    return torch.stack([flat // stride % size for stride, size in sizes], 1)


def _merge_indexed_axes(x: Tensor, indices: Any) -> tuple[Tensor, Tensor, list[int]]:
    """Merge the indexed axes of `x`. Return the new tensor, indices into the merged axis, and the
    list of axes that were merged."""
    places: list[Any] = []
    for index in indices:
        is_mask = index is not None and index.dtype == torch.bool
        places += index.nonzero().unbind(1) if is_mask else [index]
    axes = [axis for axis, index in enumerate(places) if index is not None]
    flat = _non_negative(places[axes[0]], x.shape[axes[0]])
    for axis in axes[1:]:
        flat = flat * x.shape[axis] + _non_negative(places[axis], x.shape[axis])
    front = list(range(_merged_axis(axes), _merged_axis(axes) + len(axes)))
    return x.movedim(axes, front).flatten(front[0], front[-1]), flat, axes


def _non_negative(ids: Tensor, size: int) -> Tensor:
    with torch._C._DisableTorchDispatch():
        negative = bool((ids < 0).any())
    return ids % size if negative else ids


def _merged_axis(axes: list[int]) -> int:
    """Return where merged axes go: at the first one if they are adjacent, else at the front."""
    return axes[0] if axes[-1] - axes[0] < len(axes) else 0


@_composes("index _unsafe_index")
def _index(a: Arguments) -> Any:
    rows, flat, axes = _merge_indexed_axes(a["self"], a["indices"])
    if rows.ndim == 2 and not _merged_axis(axes) and flat.ndim > 1 and len(axes) == 1:
        return F.embedding(flat, rows)
    shape = (*rows.shape[: _merged_axis(axes)], *flat.shape, *rows.shape[_merged_axis(axes) + 1 :])
    return rows.index_select(_merged_axis(axes), flat.flatten()).reshape(shape)


@_composes("index_put _unsafe_index_put")
def _index_put(a: Arguments) -> Any:
    x, indices, values = a["self"], a["indices"], a["values"]
    masks = [index is not None and index.dtype == torch.bool for index in indices]
    if masks == [True] and values.numel() == 1:
        mask = indices[0].reshape(*indices[0].shape, *[1] * (x.ndim - indices[0].ndim))
        return torch.where(mask, x + values if a["accumulate"] else values.to(x.dtype), x)
    rows, flat, axes = _merge_indexed_axes(x, indices)
    first = _merged_axis(axes)
    before, after = rows.shape[:first], rows.shape[first + 1 :]
    if not flat.numel():
        return x.view(x.shape)
    new = values.to(x.dtype).expand(*before, *flat.shape, *after).reshape(*before, -1, *after)
    write = rows.index_add if a["accumulate"] else rows.index_copy
    y = write(first, flat.flatten(), new).unflatten(first, [x.shape[axis] for axis in axes])
    return y.movedim(list(range(first, first + len(axes))), axes)


@_composes("index_fill")
def _index_fill(a: Arguments) -> Any:
    x, axis = a["self"], a["dim"] % a["self"].ndim
    chosen = (a["index"].reshape(-1, 1) == torch.arange(x.shape[axis])).any(0)
    return x.masked_fill(chosen.reshape(-1, *[1] * (x.ndim - axis - 1)), a["value"])


@_composes("addmm")
def _addmm(a: Arguments) -> Any:
    if (a["alpha"], a["beta"]) == (1, 1):
        return F.linear(a["mat1"], a["mat2"].t(), a["self"])
    return a["alpha"] * (a["mat1"] @ a["mat2"]) + a["beta"] * a["self"]


@_composes("bilinear")
def _bilinear(a: Arguments) -> Any:
    y = torch.einsum("...i,oij,...j->...o", a["input1"], a["weight"], a["input2"])
    return y if a["bias"] is None else y + a["bias"]


@_composes("cdist")
def _distances(a: Arguments) -> Any:
    return torch.linalg.vector_norm(a["x1"].unsqueeze(-2) - a["x2"].unsqueeze(-3), a["p"], -1)


@_composes("embedding_bag")
def _embedding_bag(a: Arguments) -> Any:
    ids, starts, weights = a["indices"], a["offsets"], a["per_sample_weights"]
    bags = len(starts) - bool(a["include_last_offset"])
    even = torch.arange(len(starts)) * (len(ids) // bags)
    if a.get("padding_idx") is not None or not torch.equal(starts, even):
        return NotImplemented
    rows = F.embedding(ids.reshape(bags, -1), a["weight"])
    rows = rows if weights is None else rows * weights.reshape(bags, -1, 1)
    return (torch.sum, torch.mean, torch.amax)[a["mode"]](rows, 1), *[torch.zeros(0)] * 3


@_composes("max_unpool2d max_unpool3d")
def _max_unpool(a: Arguments) -> Any:
    x, first = a["self"], -len(a["output_size"])
    zeros = torch.zeros(*x.shape[:first], prod(a["output_size"]), dtype=x.dtype)
    placed = zeros.scatter(-1, a["indices"].flatten(first), x.flatten(first))
    return placed.unflatten(-1, a["output_size"])
