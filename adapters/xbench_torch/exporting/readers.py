"""Translates ATen's elementwise ops, reductions, indexing and shape ops into steps."""

from collections.abc import Sequence
from itertools import accumulate
from math import inf
from typing import Any

import numpy as np
import torch

from xbench.plugin import ExportedTensor
from xbench_torch.exporting.calls import (
    READERS,
    AtenCall,
    Reader,
    name_pairs,
    reads,
    with_arguments,
)


def _with_inputs(op: str, *names: str) -> Reader:
    """Return a reader that records `op` with the named arguments as its inputs."""
    return lambda call: call.step(op, call.tensors(*names))


def _arithmetic(op: str, *names: str) -> Reader:
    def read(call: AtenCall) -> Any:
        a, b = call.tensors(*names)
        if call["alpha"] not in (None, 1):
            b = call.export.step("mul", [b, *call.tensors("alpha")], b.array * call["alpha"])
        if call["rounding_mode"] == "trunc" and (a.array * b.array < 0).any():
            return call.step("trunc", [call.export.step("div", [a, b], a.array / b.array)])
        return call.step("floor_divide" if call["rounding_mode"] else op, [a, b])

    return read


def _logical(op: str) -> Reader:
    """Return a reader for a bitwise op on booleans, or on integers that are all 0 or 1."""

    def read(call: AtenCall) -> Any:
        operands = call.tensors("self", "other")
        are_masks = all(np.isin(x.array, (0, 1)).all() for x in operands)
        return call.step(op, operands) if are_masks else None

    return read


def _reduction(op: str) -> Reader:
    return lambda call: call.step(op, axes=call.axes())


READERS |= {
    name: with_arguments(op)
    for name, op in name_pairs(
        "relu relu6 silu hardswish sigmoid tanh selu mish log_sigmoid=logsigmoid neg abs square "
        "reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh "
        "cosh asinh acosh atanh erf erfc floor ceil trunc sign sgn=sign logical_not"
    )
}
READERS |= {
    name: _arithmetic(op, "self", "other")
    for name, op in name_pairs(
        "add sub mul div matmul maximum minimum floor_divide remainder fmod atan2 logaddexp "
        "eq ne lt le gt ge logical_and logical_or logical_xor"
    )
}
READERS |= {
    name: _logical(f"logical_{op}")
    for op in ("and", "or", "xor")
    for name in (f"bitwise_{op}", f"__{op}__")
}
READERS |= {
    op: _reduction(op) for op in ("mean", "sum", "prod", "amax", "amin", "logsumexp", "any", "all")
}
READERS |= {
    name: with_arguments(op, axis="dim")
    for name, op in name_pairs(
        "softmax _softmax=softmax log_softmax _log_softmax=log_softmax glu cumsum cumprod "
        "logcumsumexp"
    )
}
READERS |= {
    "rsub": _arithmetic("sub", "other", "self"),
    "pow": _with_inputs("pow", "self", "exponent"),
    "mm": _with_inputs("matmul", "self", "mat2"),
    "bmm": _with_inputs("matmul", "self", "mat2"),
    "where": lambda call: (
        _with_inputs("where", "condition", "self", "other")(call)
        if "self" in call.arguments
        else None
    ),
    "masked_fill": _with_inputs("where", "mask", "value", "self"),
    "linear": _with_inputs("dense", "input", "weight", "bias"),
    "embedding": _with_inputs("embedding", "indices", "weight"),
    "prelu": lambda call: (
        None if call["weight"].varies else call.step("prelu", [call.x, call["weight"]])
    ),
    "square": lambda call: call.step("pow", [call.x, ExportedTensor(np.array(2))]),
    "round": lambda call: None if call["decimals"] else call.step("round"),
    "bitwise_not": lambda call: call.step("logical_not") if call.result.dtype == bool else None,
    "gelu": lambda call: call.step("gelu", approximate=call["approximate"] == "tanh"),
    "elu": lambda call: (
        call.step("elu", alpha=call["alpha"]) if call["scale"] == call["input_scale"] == 1 else None
    ),
    "softplus": lambda call: (
        call.step("softplus", beta=call["beta"]) if call["threshold"] >= 15 else None
    ),
    "celu": with_arguments("celu", alpha="alpha"),
    "leaky_relu": with_arguments("leaky_relu", slope="negative_slope"),
    "softshrink": with_arguments("softshrink", lambd="lambd"),
    "hardshrink": with_arguments("hardshrink", lambd="lambd"),
    "threshold": with_arguments("threshold", threshold="threshold", value="value"),
    "hardsigmoid": lambda call: call.step("hardsigmoid", slope=1 / 6, offset=0.5),
    "tril": with_arguments("tril", diagonal="diagonal"),
    "triu": with_arguments("triu", diagonal="diagonal"),
    "flip": with_arguments("flip", axes="dims"),
    "roll": lambda call: (
        call.step("roll", shifts=call["shifts"], axes=call["dims"]) if call["dims"] else None
    ),
    "pixel_shuffle": lambda call: (
        with_arguments("pixel_shuffle", upscale_factor="upscale_factor")(call)
        if call.rank == 4
        else None
    ),
    "pixel_unshuffle": lambda call: (
        with_arguments("pixel_unshuffle", downscale_factor="downscale_factor")(call)
        if call.rank == 4
        else None
    ),
}


@reads("hardtanh")
def _hardtanh(call: AtenCall) -> Any:
    bounds: dict[str, Any] = {name: float(call[name]) for name in ("min_val", "max_val")}
    return (
        call.step("relu6") if tuple(bounds.values()) == (0, 6) else call.step("hardtanh", **bounds)
    )


def _variance(op: str) -> Reader:
    """Return a reader for `var` or `std`."""

    def read(call: AtenCall) -> Any:
        given = call["unbiased"] if call["correction"] is None else call["correction"]
        correction = 1 if given is None else given
        return (
            None if correction % 1 else call.step(op, axes=call.axes(), correction=int(correction))
        )

    return read


READERS |= {op: _variance(op) for op in ("var", "std")}


@reads("linalg_vector_norm norm")
def _norm(call: AtenCall) -> Any:
    p = next((call[name] for name in ("ord", "p") if call[name] is not None), 2)
    return call.step("norm", axes=call.axes(), p=float(p)) if 0 < p < inf else None


def _index_of_extreme(call: AtenCall, op: str, result: Any) -> ExportedTensor:
    if call["dim"] is None:
        return call.export.step(op, [call.reshaped(call.x, [-1])], result, axis=0)
    return call.export.step(op, [call.x], result, axis=call["dim"])


def _extreme(name: str) -> Reader:
    """Return a reader for `max` or `min`: of two tensors, of all values, or along an axis."""

    def read(call: AtenCall) -> Any:
        if call["other"] is not None:
            return call.step(f"{name}imum", call.tensors("self", "other"))
        if call["dim"] is None:
            return call.step(f"a{name}", axes=call.axes())
        values, places = call.result
        found = call.export.step(f"a{name}", [call.x], values, axes=call.axes())
        return [found, _index_of_extreme(call, f"arg{name}", places)]

    return read


def _running_extreme(op: str) -> Reader:
    return lambda call: [
        call.export.step(op, [call.x], call.result[0], axis=call["dim"]),
        call.refuse("its indices are used", call.result[1]),
    ]


READERS |= {name: _extreme(name) for name in ("max", "min")}
READERS |= {op: _running_extreme(op) for op in ("cummax", "cummin")}
READERS["argmax"] = lambda call: _index_of_extreme(call, "argmax", call.result)
READERS["argmin"] = lambda call: _index_of_extreme(call, "argmin", call.result)


@reads("sort argsort topk")
def _order(call: AtenCall) -> Any:
    x, axis, export = call.x, call.axis(), call.export
    descending = bool(call["largest"] or call["descending"])
    k = call["k"]
    *values, places = call.result if isinstance(call.result, Sequence) else [call.result]
    # Any order of ties is right. The result is overwritten with the suite's order, so that the ops
    # that follow see it too.
    signed = x.array.astype(np.result_type(x.array, np.int8))
    order = np.argsort(-signed if descending else signed, axis, kind="stable")
    places[...] = order.take(range(places.shape[axis]), axis)
    if k is not None and x.array.dtype.kind == "f":
        ids = export.step("topk", [x], places, k=k, axis=axis, largest=descending, indices=True)
    else:
        ids = export.step("argsort", [x], order, axis=axis, descending=descending)
        ids = export.step("slice", [ids], places, cuts={axis: slice(k)})
    for array in values:
        array[...] = np.take_along_axis(x.array, places, axis)
    return [*(export.step("gather", [x, ids], array, axis=axis) for array in values), ids]


def _cut_to(
    call: AtenCall, x: ExportedTensor, shape: Sequence[int], but: int = -1
) -> ExportedTensor:
    """Record a slice of `x` down to `shape`, on every axis except the axis `but`."""
    cuts = {axis: slice(size) for axis, size in enumerate(shape) if axis != but}
    whole = (cuts.get(axis, slice(None)) for axis in range(len(shape)))
    return call.export.step("slice", [x], x.array[tuple(whole)], cuts=cuts)


@reads("gather")
def _gather(call: AtenCall) -> Any:
    ids, axis = call["index"], call.axis()
    return call.step("gather", [_cut_to(call, call.x, ids.shape, axis), ids], axis=axis)


@reads("take_along_dim")
def _take_along(call: AtenCall) -> Any:
    plain = call["dim"] is not None and call["indices"].array.min() >= 0
    return call.step("gather", call.tensors("self", "indices"), axis=call["dim"]) if plain else None


def _scatter(op: str) -> Reader:
    def read(call: AtenCall) -> Any:
        ids, axis, source = call["index"], call.axis(), call["src"]
        adds = call["reduce"] in ("add", "sum") and call["include_self"] is not False
        id_sizes = [size for n, size in enumerate(ids.shape) if n != axis]
        x_sizes = [size for n, size in enumerate(call.x.shape) if n != axis]
        if (call["reduce"] and not adds) or id_sizes != x_sizes:
            return None
        if source is None:
            source = ExportedTensor(np.full(ids.shape, call["value"], call.result.dtype))
        operands = [call.x, ids, _cut_to(call, source, ids.shape)]
        return call.step("scatter_add" if adds else op, operands, axis=axis)

    return read


READERS |= {op: _scatter(op) for op in ("scatter", "scatter_add", "scatter_reduce")}


@reads("index_select")
def _index_select(call: AtenCall) -> Any:
    if call["index"].origin == "constant":
        return None
    return call.step("index_select", call.tensors("self", "index"), axis=call["dim"])


def _by_slice(op: str) -> Reader:
    def read(call: AtenCall) -> Any:
        if not call["index"].array.size:
            return call.x
        operands = call.tensors("self", "index", "source")
        return call.step(op, operands, axis=call["dim"]) if call["alpha"] in (None, 1) else None

    return read


READERS |= {op: _by_slice(op) for op in ("index_copy", "index_add")}


@reads("einsum")
def _einsum(call: AtenCall) -> Any:
    """Record an einsum that gives a float tensor. One with a repeated letter in a term, a broadcast
    or a scalar result is left to torch's decomposition."""
    terms = call["equation"].replace(" ", "").partition("->")[0].split(",")
    sizes: dict[Any, int] = {}
    for term, x in zip(terms, call["tensors"], strict=True):
        before, _, after = term.partition("...")
        letters = [*before, *range(len(before) + len(after) - len(x.shape), 0), *after]
        pairs = zip(letters, x.shape, strict=True)
        if len(set(letters)) < len(letters) or any(sizes.setdefault(k, n) != n for k, n in pairs):
            return None
    plain = call.result.ndim and call.result.dtype.kind == "f"
    return call.step("einsum", call["tensors"], equation=call["equation"]) if plain else None


@reads("_grouped_mm grouped_mm_fallback")
def _grouped_mm(call: AtenCall) -> Any:
    x, weight, *_ = call.arguments.values()
    ends, step = call["offs"], call.export.step
    if ends is None or call["bias"] is not None or (call.rank, len(weight.shape)) != (2, 3):
        return None
    rows = ExportedTensor(np.arange(x.shape[0])[:, None])
    later = step("ge", [rows, ends], rows.array >= ends.array)
    ids = step("sum", [later], later.array.sum(1), axes=[1])
    weight = step("transpose", [weight], weight.array.swapaxes(1, 2), axes=(0, 2, 1))
    return call.step("grouped_dense", [x, ids, weight])


@reads("clone")
def _clone(call: AtenCall) -> Any:
    return call.step("contiguous" if _was_repacked(call) else "clone")


@reads("contiguous")
def _contiguous(call: AtenCall) -> Any:
    return call.step("contiguous") if _was_repacked(call) else call.x


def _was_repacked(call: AtenCall) -> bool:
    """Return whether the op made a strided tensor row-major. A change to channels-last does not
    count, as the target's layout decides that."""
    return bool(call.result.flags.c_contiguous and not call.x.array.flags.c_contiguous)


@reads("alias to _to_copy type_as lift_fresh_copy")
def _cast(call: AtenCall) -> Any:
    given = next(iter(call.real.values())).dtype
    wanted = call.real["other"].dtype if "other" in call.real else call.real.get("dtype") or given
    if given.is_floating_point and wanted.is_floating_point and given != wanted:
        call.export.changed_precision(str(given), str(wanted))
    kinds = {array.dtype.kind.replace("u", "i") for array in (call.x.array, call.result)}
    return call.step("cast") if len(kinds) > 1 else call.x


@reads("detach")
def _detach(call: AtenCall) -> Any:
    return call.step("detach") if call.export.train and call.result.dtype.kind == "f" else call.x


@reads("view view_as reshape reshape_as _unsafe_view flatten unflatten squeeze unsqueeze")
def _reshape(call: AtenCall) -> Any:
    return call.step("reshape") if call.result.dtype == call.x.array.dtype else None


@reads("expand expand_as broadcast_to")
def _expand(call: AtenCall) -> Any:
    return call.step("expand")


@reads("repeat tile")
def _repeat(call: AtenCall) -> Any:
    sizes = zip(call.x.shape[::-1], call.result.shape[::-1], strict=False)
    if all(old in (1, new) for old, new in sizes):
        return call.step("expand")
    return call.step(
        "tile", [call.reshaped(call.x, (1,) * (call.result.ndim - call.rank) + call.x.shape)]
    )


@reads("repeat_interleave")
def _repeat_interleave(call: AtenCall) -> Any:
    even = isinstance(call["repeats"], int) and call["dim"] is not None
    return (
        call.step("repeat_interleave", repeats=call["repeats"], axis=call["dim"]) if even else None
    )


@reads("permute")
def _permute(call: AtenCall) -> Any:
    return call.step("transpose", axes=[axis % call.x.array.ndim for axis in call["dims"]])


@reads("transpose t numpy_T mT")
def _transpose(call: AtenCall) -> Any:
    axes = list(range(call.x.array.ndim))
    if len(axes) < 2:
        return call.x
    a, b = (-2, -1) if call["dim0"] is None else (call["dim0"], call["dim1"])
    axes[a], axes[b] = axes[b], axes[a]
    return call.step("transpose", axes=axes)


@reads("clamp clip clamp_min clamp_max")
def _clamp(call: AtenCall) -> Any:
    low, high = call["min"], call["max"]
    if isinstance(low, ExportedTensor) or isinstance(high, ExportedTensor):
        y = call.x
        for op, bound in zip(("maximum", "minimum"), call.tensors("min", "max"), strict=True):
            if bound is not None:
                y = call.export.step(op, [y, bound], getattr(np, op)(y.array, bound.array))
        return y
    return call.step("clip", low=-inf if low is None else low, high=inf if high is None else high)


@reads("dropout")
def _dropout(call: AtenCall) -> Any:
    # An inference suite keeps the rate, for whoever turns `train` on.
    active = call["p"] and (call["train"] or not call.training)
    return call.step("dropout", rate=call["p"]) if active else call.x


@reads("cat concat concatenate")
def _concat(call: AtenCall) -> Any:
    return call.step("concat", call["tensors"], axis=call["dim"])


@reads("stack")
def _stack(call: AtenCall) -> Any:
    axis = call["dim"]
    parts = [call.export.step("reshape", [x], np.expand_dims(x.array, axis)) for x in call.x]
    return call.step("concat", parts, axis=axis)


@reads("slice")
def _slice(call: AtenCall) -> Any:
    return call.step("slice", cuts={call.axis(): slice(call["start"], call["end"], call["step"])})


@reads("select narrow")
def _select(call: AtenCall) -> Any:
    if isinstance(call["start"], ExportedTensor):
        return None
    start = (call["start"] if call["index"] is None else call["index"]) % call.x.shape[call.axis()]
    return call.step("slice", cuts={call.axis(): slice(start, start + (call["length"] or 1))})


@reads("split split_with_sizes unsafe_split chunk unsafe_chunk unbind")
def _split(call: AtenCall) -> Any:
    axis, rank = call.axis(), call.x.array.ndim
    sizes = [part.shape[axis] if part.ndim == rank else 1 for part in call.result]
    return [
        call.export.step("slice", [call.x], part, cuts={axis: slice(stop - size, stop)})
        for part, size, stop in zip(call.result, sizes, accumulate(sizes), strict=True)
    ]


@reads("pad constant_pad_nd")
def _pad(call: AtenCall) -> Any:
    pairs = list(zip(call["pad"][::2], call["pad"][1::2], strict=True))[::-1]
    padding = [(0, 0)] * (call.x.array.ndim - len(pairs)) + pairs
    return call.step(
        "pad", padding=padding, value=float(call["value"] or 0), mode=call["mode"] or "constant"
    )


# These ops only move values. An empty name means that the values come from the first operand.
# Otherwise they go from the named argument into the first operand.
_MOVING = {
    **dict.fromkeys(("index_select", "unfold", "im2col", "diagonal", "diag_embed", "roll"), ""),
    **dict.fromkeys(
        ("repeat_interleave", "channel_shuffle", "pixel_shuffle", "pixel_unshuffle"), ""
    ),
    **{f"{mode}_pad{n}d": "" for mode in ("reflection", "replication") for n in (1, 2, 3)},
    **dict.fromkeys(("slice_scatter", "select_scatter", "diagonal_scatter"), "src"),
}


def read_by_positions(target: Any, name: str, call: AtenCall) -> Any:
    """Read an op that only moves values, by running it on their positions."""
    if name not in _MOVING:
        return None
    first = next(iter(call.real))
    source = _MOVING[name] or first
    settings = (x for key, x in call.arguments.items() if key not in (first, source))
    if any(isinstance(x, ExportedTensor) and x.origin != "constant" for x in settings):
        return None
    numbers = torch.arange(1, call[source].array.size + 1, dtype=torch.float64)
    given = {
        first: torch.zeros(call.x.shape, dtype=torch.float64),
        source: numbers.reshape(call[source].shape),
    }
    positions = target(**{**call.real, **given}).long().numpy() - 1
    old = call.x if _MOVING[name] else ExportedTensor(np.zeros_like(call.result))
    return call.step("overlay", [old, call[source]], positions=positions)
