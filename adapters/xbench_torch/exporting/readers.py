"""The steps that each ATen op stands for. A reader gives None where it does not apply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import inf, prod
from typing import Any

import numpy as np
import torch

from xbench.plugin import Export, ExportedTensor

_MEAN = 1


@dataclass(frozen=True)
class Call:
    export: Export
    # By their names in the op's schema, defaults included.
    arguments: Mapping[str, Any]
    result: Any
    # The graph was traced in training mode.
    training: bool
    # The arguments as torch had them.
    real: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.arguments.get(name)

    @property
    def x(self) -> Any:
        return next(iter(self.arguments.values()))

    @property
    def rank(self) -> int:
        return len(self.x.shape)

    def tensors(self, *names: str) -> list[Any]:
        values = map(self.arguments.get, names)
        return [ExportedTensor(np.array(v)) if isinstance(v, int | float) else v for v in values]

    def axis(self, name: str = "dim") -> int:
        return int(self[name] % max(self.rank, 1))

    def axes(self, name: str = "dim") -> list[int]:
        """All of them, if none is given."""
        return [self[name]] if isinstance(self[name], int) else list(self[name] or range(self.rank))

    def per_axis(self, name: str) -> list[int]:
        sizes = list(self[name]) if isinstance(self[name], Sequence) else [self[name]]
        return sizes * (self.rank - 2) if len(sizes) == 1 else sizes

    def step(self, op: str, inputs: Sequence[Any] = (), **attributes: Any) -> ExportedTensor:
        return self.export.step(op, inputs or [self.x], self.result, **attributes)

    def refuse(self, reason: str, result: Any = None) -> Any:
        read = [x for x in self.arguments.values() if isinstance(x, ExportedTensor)]
        return self.export.refuse(read, self.result if result is None else result, reason)

    def reshaped(self, x: ExportedTensor, shape: Sequence[int]) -> ExportedTensor:
        return self.export.step("reshape", [x], x.array.reshape(shape))


Reader = Callable[[Call], Any]
READERS: dict[str, Reader] = {}


def _reads(ops: str) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        READERS.update(dict.fromkeys(ops.split(), reader))
        return reader

    return register


def _named(spellings: str) -> list[tuple[str, str]]:
    """From `name` or `name=step`."""
    return [(word.partition("=")[0], word.rpartition("=")[2]) for word in spellings.split()]


def _with(op: str, **names: str) -> Reader:
    """On the first operand, with attributes from the arguments of these names."""
    return lambda call: call.step(op, **{key: call[name] for key, name in names.items()})


def _on(op: str, *names: str) -> Reader:
    return lambda call: call.step(op, call.tensors(*names))


def _arithmetic(op: str, *names: str) -> Reader:
    def read(call: Call) -> Any:
        a, b = call.tensors(*names)
        if call["alpha"] not in (None, 1):
            b = call.export.step("mul", [b, *call.tensors("alpha")], b.array * call["alpha"])
        if call["rounding_mode"] == "trunc" and (a.array * b.array < 0).any():
            return call.step("trunc", [call.export.step("div", [a, b], a.array / b.array)])
        return call.step("floor_divide" if call["rounding_mode"] else op, [a, b])

    return read


def _logical(op: str) -> Reader:
    """Also on ids of 0 and 1, as masks often are."""

    def read(call: Call) -> Any:
        operands = call.tensors("self", "other")
        return (
            call.step(op, operands)
            if all(np.isin(x.array, (0, 1)).all() for x in operands)
            else None
        )

    return read


def _reduction(op: str) -> Reader:
    return lambda call: call.step(op, axes=call.axes())


READERS |= {
    name: _with(op)
    for name, op in _named(
        "relu relu6 silu hardswish sigmoid tanh selu mish log_sigmoid=logsigmoid neg abs square "
        "reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh "
        "cosh asinh acosh atanh erf erfc floor ceil trunc sign sgn=sign logical_not"
    )
}
READERS |= {
    name: _arithmetic(op, "self", "other")
    for name, op in _named(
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
    name: _with(op, axis="dim")
    for name, op in _named(
        "softmax _softmax=softmax log_softmax _log_softmax=log_softmax glu cumsum cumprod logcumsumexp"
    )
}
READERS |= {
    "rsub": _arithmetic("sub", "other", "self"),
    "pow": _on("pow", "self", "exponent"),
    "mm": _on("matmul", "self", "mat2"),
    "bmm": _on("matmul", "self", "mat2"),
    "where": lambda call: (
        _on("where", "condition", "self", "other")(call) if "self" in call.arguments else None
    ),
    "masked_fill": _on("where", "mask", "value", "self"),
    "linear": _on("dense", "input", "weight", "bias"),
    "embedding": _on("embedding", "indices", "weight"),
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
    "celu": _with("celu", alpha="alpha"),
    "leaky_relu": _with("leaky_relu", slope="negative_slope"),
    "softshrink": _with("softshrink", lambd="lambd"),
    "hardshrink": _with("hardshrink", lambd="lambd"),
    "threshold": _with("threshold", threshold="threshold", value="value"),
    "hardsigmoid": lambda call: call.step("hardsigmoid", slope=1 / 6, offset=0.5),
    "tril": _with("tril", diagonal="diagonal"),
    "triu": _with("triu", diagonal="diagonal"),
    "flip": _with("flip", axes="dims"),
    "roll": lambda call: (
        call.step("roll", shifts=call["shifts"], axes=call["dims"]) if call["dims"] else None
    ),
    "pixel_shuffle": lambda call: (
        _with("pixel_shuffle", upscale_factor="upscale_factor")(call) if call.rank == 4 else None
    ),
    "pixel_unshuffle": lambda call: (
        _with("pixel_unshuffle", downscale_factor="downscale_factor")(call)
        if call.rank == 4
        else None
    ),
}


@_reads("hardtanh")
def _hardtanh(call: Call) -> Any:
    bounds = {name: float(call[name]) for name in ("min_val", "max_val")}
    return (
        call.step("relu6") if tuple(bounds.values()) == (0, 6) else call.step("hardtanh", **bounds)
    )


def _spread(op: str) -> Reader:
    def read(call: Call) -> Any:
        given = call["unbiased"] if call["correction"] is None else call["correction"]
        correction = 1 if given is None else given
        return (
            None if correction % 1 else call.step(op, axes=call.axes(), correction=int(correction))
        )

    return read


READERS |= {op: _spread(op) for op in ("var", "std")}


@_reads("linalg_vector_norm norm")
def _norm(call: Call) -> Any:
    p = next((call[name] for name in ("ord", "p") if call[name] is not None), 2)
    return call.step("norm", axes=call.axes(), p=float(p)) if 0 < p < inf else None


def _place_of_extreme(call: Call, op: str, result: Any) -> ExportedTensor:
    if call["dim"] is None:
        return call.export.step(op, [call.reshaped(call.x, [-1])], result, axis=0)
    return call.export.step(op, [call.x], result, axis=call["dim"])


def _extreme(name: str) -> Reader:
    def read(call: Call) -> Any:
        if call["other"] is not None:
            return call.step(f"{name}imum", call.tensors("self", "other"))
        if call["dim"] is None:
            return call.step(f"a{name}", axes=call.axes())
        values, places = call.result
        found = call.export.step(f"a{name}", [call.x], values, axes=call.axes())
        return [found, _place_of_extreme(call, f"arg{name}", places)]

    return read


def _running_extreme(op: str) -> Reader:
    return lambda call: [
        call.export.step(op, [call.x], call.result[0], axis=call["dim"]),
        call.refuse("its indices are used", call.result[1]),
    ]


READERS |= {name: _extreme(name) for name in ("max", "min")}
READERS |= {op: _running_extreme(op) for op in ("cummax", "cummin")}
READERS["argmax"] = lambda call: _place_of_extreme(call, "argmax", call.result)
READERS["argmin"] = lambda call: _place_of_extreme(call, "argmin", call.result)


@_reads("sort argsort topk")
def _order(call: Call) -> Any:
    x, axis, export = call.x, call.axis(), call.export
    descending, k = bool(call["largest"] or call["descending"]), call["k"]
    *values, places = call.result if isinstance(call.result, Sequence) else [call.result]
    # Any order of ties is right. This one is the suite's, and the ops that follow get it too.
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


def _cut_to(call: Call, x: ExportedTensor, shape: Sequence[int], but: int = -1) -> ExportedTensor:
    cuts = {axis: slice(size) for axis, size in enumerate(shape) if axis != but}
    whole = (cuts.get(axis, slice(None)) for axis in range(len(shape)))
    return call.export.step("slice", [x], x.array[tuple(whole)], cuts=cuts)


@_reads("gather")
def _gather(call: Call) -> Any:
    ids, axis = call["index"], call.axis()
    return call.step("gather", [_cut_to(call, call.x, ids.shape, axis), ids], axis=axis)


@_reads("take_along_dim")
def _take_along(call: Call) -> Any:
    plain = call["dim"] is not None and call["indices"].array.min() >= 0
    return call.step("gather", call.tensors("self", "indices"), axis=call["dim"]) if plain else None


def _scatter(op: str) -> Reader:
    def read(call: Call) -> Any:
        ids, axis, source = call["index"], call.axis(), call["src"]
        adds = call["reduce"] in ("add", "sum") and call["include_self"] is not False
        others = [size for n, size in enumerate(ids.shape) if n != axis]
        if (call["reduce"] and not adds) or others != [
            s for n, s in enumerate(call.x.shape) if n != axis
        ]:
            return None
        if source is None:
            source = ExportedTensor(np.full(ids.shape, call["value"], call.result.dtype))
        operands = [call.x, ids, _cut_to(call, source, ids.shape)]
        return call.step("scatter_add" if adds else op, operands, axis=axis)

    return read


READERS |= {op: _scatter(op) for op in ("scatter", "scatter_add", "scatter_reduce")}


@_reads("index_select")
def _index_select(call: Call) -> Any:
    varies = call["index"].origin != "constant"
    return (
        call.step("index_select", call.tensors("self", "index"), axis=call["dim"])
        if varies
        else None
    )


def _by_slice(op: str) -> Reader:
    def read(call: Call) -> Any:
        if not call["index"].array.size:
            return call.x
        operands = call.tensors("self", "index", "source")
        return call.step(op, operands, axis=call["dim"]) if call["alpha"] in (None, 1) else None

    return read


READERS |= {op: _by_slice(op) for op in ("index_copy", "index_add")}


@_reads("einsum")
def _einsum(call: Call) -> Any:
    """Others are left to torch's decomposition into products."""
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


@_reads("_grouped_mm grouped_mm_fallback")
def _grouped_mm(call: Call) -> Any:
    x, weight, *_ = call.arguments.values()
    ends, step = call["offs"], call.export.step
    if ends is None or call["bias"] is not None or (call.rank, len(weight.shape)) != (2, 3):
        return None
    rows = ExportedTensor(np.arange(x.shape[0])[:, None])
    later = step("ge", [rows, ends], rows.array >= ends.array)
    ids = step("sum", [later], later.array.sum(1), axes=[1])
    weight = step("transpose", [weight], weight.array.swapaxes(1, 2), axes=(0, 2, 1))
    return call.step("grouped_dense", [x, ids, weight])


@_reads("clone")
def _clone(call: Call) -> Any:
    return call.step("contiguous" if _was_repacked(call) else "clone")


@_reads("contiguous")
def _contiguous(call: Call) -> Any:
    return call.step("contiguous") if _was_repacked(call) else call.x


def _was_repacked(call: Call) -> bool:
    """A change to channels-last is left to the target's layout."""
    return bool(call.result.flags.c_contiguous and not call.x.array.flags.c_contiguous)


@_reads("alias to _to_copy type_as lift_fresh_copy")
def _cast(call: Call) -> Any:
    given = next(iter(call.real.values())).dtype
    wanted = call.real["other"].dtype if "other" in call.real else call.real.get("dtype") or given
    if given.is_floating_point and wanted.is_floating_point and given != wanted:
        call.export.changed_precision(str(given), str(wanted))
    kinds = {array.dtype.kind.replace("u", "i") for array in (call.x.array, call.result)}
    return call.step("cast") if len(kinds) > 1 else call.x


@_reads("detach")
def _detach(call: Call) -> Any:
    return call.step("detach") if call.export.train and call.result.dtype.kind == "f" else call.x


@_reads("view view_as reshape reshape_as _unsafe_view flatten unflatten squeeze unsqueeze")
def _reshape(call: Call) -> Any:
    return call.step("reshape") if call.result.dtype == call.x.array.dtype else None


@_reads("expand expand_as broadcast_to")
def _expand(call: Call) -> Any:
    return call.step("expand")


@_reads("repeat tile")
def _repeat(call: Call) -> Any:
    sizes = zip(call.x.shape[::-1], call.result.shape[::-1], strict=False)
    if all(old in (1, new) for old, new in sizes):
        return call.step("expand")
    return call.step(
        "tile", [call.reshaped(call.x, (1,) * (call.result.ndim - call.rank) + call.x.shape)]
    )


@_reads("repeat_interleave")
def _repeat_interleave(call: Call) -> Any:
    even = isinstance(call["repeats"], int) and call["dim"] is not None
    return (
        call.step("repeat_interleave", repeats=call["repeats"], axis=call["dim"]) if even else None
    )


@_reads("permute")
def _permute(call: Call) -> Any:
    return call.step("transpose", axes=[axis % call.x.array.ndim for axis in call["dims"]])


@_reads("transpose t numpy_T mT")
def _transpose(call: Call) -> Any:
    axes = list(range(call.x.array.ndim))
    if len(axes) < 2:
        return call.x
    a, b = (-2, -1) if call["dim0"] is None else (call["dim0"], call["dim1"])
    axes[a], axes[b] = axes[b], axes[a]
    return call.step("transpose", axes=axes)


@_reads("clamp clip clamp_min clamp_max")
def _clamp(call: Call) -> Any:
    low, high = call["min"], call["max"]
    if isinstance(low, ExportedTensor) or isinstance(high, ExportedTensor):
        y = call.x
        for op, bound in zip(("maximum", "minimum"), call.tensors("min", "max"), strict=True):
            if bound is not None:
                y = call.export.step(op, [y, bound], getattr(np, op)(y.array, bound.array))
        return y
    return call.step("clip", low=-inf if low is None else low, high=inf if high is None else high)


@_reads("dropout")
def _dropout(call: Call) -> Any:
    # An inference suite keeps the rate, for whoever turns `train` on.
    active = call["p"] and (call["train"] or not call.training)
    return call.step("dropout", rate=call["p"]) if active else call.x


@_reads("cat concat concatenate")
def _concat(call: Call) -> Any:
    return call.step("concat", call["tensors"], axis=call["dim"])


@_reads("stack")
def _stack(call: Call) -> Any:
    axis = call["dim"]
    parts = [call.export.step("reshape", [x], np.expand_dims(x.array, axis)) for x in call.x]
    return call.step("concat", parts, axis=axis)


@_reads("slice")
def _slice(call: Call) -> Any:
    return call.step("slice", cuts={call.axis(): slice(call["start"], call["end"], call["step"])})


@_reads("select narrow")
def _select(call: Call) -> Any:
    if isinstance(call["start"], ExportedTensor):
        return None
    start = (call["start"] if call["index"] is None else call["index"]) % call.x.shape[call.axis()]
    return call.step("slice", cuts={call.axis(): slice(start, start + (call["length"] or 1))})


@_reads("split split_with_sizes unsafe_split chunk unsafe_chunk unbind")
def _split(call: Call) -> Any:
    axis, rank = call.axis(), call.x.array.ndim
    sizes = [part.shape[axis] if part.ndim == rank else 1 for part in call.result]
    return [
        call.export.step("slice", [call.x], part, cuts={axis: slice(stop - size, stop)})
        for part, size, stop in zip(call.result, sizes, accumulate(sizes), strict=True)
    ]


@_reads("pad constant_pad_nd")
def _pad(call: Call) -> Any:
    pairs = list(zip(call["pad"][::2], call["pad"][1::2], strict=True))[::-1]
    padding = [(0, 0)] * (call.x.array.ndim - len(pairs)) + pairs
    return call.step(
        "pad", padding=padding, value=float(call["value"] or 0), mode=call["mode"] or "constant"
    )


def _convolution(call: Call) -> dict[str, Any]:
    dilation = call.per_axis("dilation")
    if isinstance(call["padding"], str):
        spans = [d * (k - 1) for d, k in zip(dilation, call["weight"].shape[2:], strict=True)]
        padding = [(n // 2, n - n // 2) if call["padding"] == "same" else (0, 0) for n in spans]
    else:
        padding = [(n, n) for n in call.per_axis("padding")]
    stride = call.per_axis("stride")
    return {"stride": stride, "padding": padding, "dilation": dilation, "groups": call["groups"]}


@_reads("conv1d conv2d conv3d")
def _conv(call: Call) -> Any:
    if call.rank != len(call["weight"].shape):
        return call.refuse("its input has too few axes; check --input")
    return call.step("conv", call.tensors("input", "weight", "bias"), **_convolution(call))


@_reads("convolution")
def _any_convolution(call: Call) -> Any:
    return _conv_transpose(call) if call["transposed"] else _conv(call)


@_reads("conv_transpose1d conv_transpose2d conv_transpose3d")
def _conv_transpose(call: Call) -> Any:
    if call.rank != len(call["weight"].shape):
        return call.refuse("its input has too few axes; check --input")
    operands, extra = call.tensors("input", "weight", "bias"), call.per_axis("output_padding")
    return call.step("conv_transpose", operands, **_convolution(call), output_padding=extra)


def _window(call: Call) -> dict[str, Any]:
    return {
        "kernel": call.per_axis("kernel_size"),
        "stride": call.per_axis("stride" if call["stride"] else "kernel_size"),
        "padding": [(n, n) for n in call.per_axis("padding")],
        "ceil_mode": call["ceil_mode"],
    }


def _with_channels(reader: Reader, axes: int) -> Reader:
    """A pool also takes an input without the batch, which is then one more channel."""

    def read(call: Call) -> Any:
        if call.rank == axes + 2:
            return reader(call)
        x = call.reshaped(call.x, (len(call.x.array), 1, *call.x.shape[1:]))
        result = call.result[0] if isinstance(call.result, Sequence) else call.result
        made = reader(
            replace(call, arguments={**call.arguments, "self": x}, result=result[:, None])
        )
        return made and call.reshaped(made, result.shape)

    return read


def _values_of(reader: Reader) -> Reader:
    def read(call: Call) -> Any:
        values = reader(replace(call, result=call.result[0]))
        return values and [values, call.refuse("its indices are used", call.result[1])]

    return read


def _max_pool(call: Call) -> Any:
    return call.step("max_pool", **_window(call), dilation=call.per_axis("dilation"))


def _avg_pool(call: Call) -> Any:
    window, divisor = _window(call), call["divisor_override"]
    if not divisor:
        return call.step("avg_pool", **window, count_padding=call["count_include_pad"])
    factor = ExportedTensor(np.array(prod(window["kernel"]) / divisor))
    if window["ceil_mode"]:
        return None
    return call.step(
        "mul",
        [call.export.step("avg_pool", [call.x], call.result / factor.array, **window), factor],
    )


for _axes in (1, 2, 3):
    READERS |= {
        f"max_pool{_axes}d": _with_channels(_max_pool, _axes),
        f"max_pool{_axes}d_with_indices": _values_of(_with_channels(_max_pool, _axes)),
        f"avg_pool{_axes}d": _with_channels(_avg_pool, _axes),
        f"adaptive_avg_pool{_axes}d": _with_channels(_with("adaptive_avg_pool"), _axes),
        f"adaptive_max_pool{_axes}d": _values_of(_with_channels(_with("adaptive_max_pool"), _axes)),
    }


def _resize(method: str) -> Reader:
    def read(call: Call) -> Any:
        old, new = call.x.shape[2:], call.result.shape[2:]
        # A given factor places the cells, even if the sizes had to be rounded.
        factors = call["scale_factors"] or np.divide(new, old)
        if not (call["align_corners"] or np.allclose(np.multiply(old, factors), new, 1e-9, 0)):
            return None
        return call.step("upsample", method=method, align_corners=bool(call["align_corners"]))

    return read


READERS |= {f"upsample_nearest{axes}d": _resize("nearest") for axes in (1, 2, 3)}
READERS |= {f"_upsample_nearest_exact{axes}d": _resize("nearest_exact") for axes in (1, 2, 3)}
READERS |= {
    f"upsample_{name}": _resize(name[:-2])
    for name in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")
}


@_reads("batch_norm")
def _batch_norm(call: Call) -> Any:
    operands = call.tensors("input", "weight", "bias", "running_mean", "running_var")
    if call["running_mean"] is None or any(x and x.varies for x in operands[1:]):
        return None
    frozen = call.training and not call["training"]
    return call.step(
        "batch_norm", operands, eps=call["eps"], momentum=call["momentum"], frozen=frozen
    )


@_reads("group_norm")
def _group_norm(call: Call) -> Any:
    operands = call.tensors("input", "weight", "bias")
    return call.step("group_norm", operands, groups=call["num_groups"], eps=call["eps"])


@_reads("instance_norm")
def _instance_norm(call: Call) -> Any:
    operands = call.tensors("input", "weight", "bias", "running_mean", "running_var")
    if call["use_input_stats"]:
        return call.step("instance_norm", operands[:3], eps=call["eps"])
    return call.step("batch_norm", operands, eps=call["eps"], frozen=True)


def _last_axes_norm(op: str) -> Reader:
    def read(call: Call) -> Any:
        eps = float(np.finfo(call.result.dtype).eps) if call["eps"] is None else call["eps"]
        operands = call.tensors("input", "weight", "bias")
        return call.step(op, operands, axes=len(call["normalized_shape"]), eps=eps) if eps else None

    return read


READERS |= {op: _last_axes_norm(op) for op in ("layer_norm", "rms_norm")}


@_reads("scaled_dot_product_attention")
def _attention(call: Call) -> Any:
    q, k, v, mask = operands = call.tensors("query", "key", "value", "attn_mask")
    alike = len(q.shape) in (3, 4) and q.shape[:1] == k.shape[:1] and k.shape[:-1] == v.shape[:-1]
    if not alike or len(q.shape) != len(k.shape) or (mask and mask.shape[-1] != k.shape[-2]):
        return None
    settings = {"causal": call["is_causal"], "scale": call["scale"], "dropout": call["dropout_p"]}
    return call.step("attention", operands, **settings)


def _recurrence(name: str) -> Reader:
    op, _, nonlinearity = name.partition("_")

    def read(call: Call) -> Any:
        export, layers, ways = call.export, call["num_layers"], 1 + bool(call["bidirectional"])
        count = ways * (2 + 2 * call["has_biases"])
        if call["batch_sizes"] is not None or len(call["params"]) != count * layers:
            return None
        starts = list(call["hx"]) if op == "lstm" else [call["hx"]]
        given = any(start.origin != "constant" or start.array.any() for start in starts)
        x, hidden, cells = call.x if call["batch_first"] else _swapped(export, call.x), [], []
        for layer in range(layers):
            if layer and call["dropout"] and (call["train"] or not call.training):
                x = export.step("dropout", [x], x.array, rate=call["dropout"])
            weights = call["params"][layer * count : (layer + 1) * count]
            own = [
                _cut(export, start, 0, slice(layer * ways, (layer + 1) * ways)) for start in starts
            ]
            y, *last = _one_layer(name, x, own, weights, call)
            states = [call.reshaped(_swapped(export, s), (len(y), -1)) for s in own if given]
            attributes = {"bias": call["has_biases"], "states": len(states)}
            attributes |= {"nonlinearity": nonlinearity} if nonlinearity else {}
            if op == "lstm":
                both = np.concatenate([y, last[1].swapaxes(0, 1).reshape(len(y), 1, -1)], 1)
                both = export.step(op, [x, *weights, *states], both, **attributes, last_cell=True)
                x, cell = _cut(export, both, 1, slice(-1)), _cut(export, both, 1, slice(-1, None))
                cells.append(call.reshaped(cell, (len(y), ways, -1)))
            else:
                x = export.step(op, [x, *weights, *states], y, **attributes)
            units = y.shape[2] // ways
            ends = [(slice(-1, None), slice(units)), (slice(1), slice(units, None))][:ways]
            hidden += [_cut(export, _cut(export, x, 1, token), 2, half) for token, half in ends]
        states = [
            _swapped(
                export, export.step("concat", parts, np.hstack([p.array for p in parts]), axis=1)
            )
            for parts in (hidden, cells)
            if parts
        ]
        return [x if call["batch_first"] else _swapped(export, x), *states]

    return read


def _cut(export: Export, x: ExportedTensor, axis: int, cut: slice) -> ExportedTensor:
    return export.step("slice", [x], x.array[(slice(None),) * axis + (cut,)], cuts={axis: cut})


def _swapped(export: Export, x: ExportedTensor) -> ExportedTensor:
    return export.step("transpose", [x], x.array.swapaxes(0, 1), axes=(1, 0, 2))


def _one_layer(name: str, x: ExportedTensor, starts: Any, weights: Any, call: Call) -> list[Any]:
    (tokens,), start, flat = (
        [torch.from_numpy(t.array) for t in group] for group in ([x], starts, weights)
    )
    settings = call["has_biases"], 1, 0.0, False, call["bidirectional"], True
    return [
        y.numpy()
        for y in getattr(torch, name)(tokens, start if start[1:] else start[0], flat, *settings)
    ]


READERS |= {name: _recurrence(name) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")}


def _loss(op: str, *attributes: str) -> Reader:
    """A suite's losses are means without weights, and take the classes last."""

    def read(call: Call) -> Any:
        x, target = call.x, call["target"]
        extras = ("weight", "pos_weight", "label_smoothing", "log_target", "full")
        by_label = op in ("softmax_cross_entropy", "nll_loss")
        fits = target.shape == (x.shape[:1] if by_label else x.shape) and call.rank > 1
        if call["reduction"] != _MEAN or any(map(call.arguments.get, extras)) or not fits:
            return None
        if call["log_input"] is False or (
            by_label and (call.rank > 2 or call["ignore_index"] >= 0)
        ):
            return None
        return (
            call.step(op, [x, target], **{name: call[name] for name in attributes})
            if x.varies
            else None
        )

    return read


# Read as such only where they end the model.
LOSSES = {
    name: _loss(op)
    for name, op in _named(
        "mse_loss=mse cross_entropy_loss=softmax_cross_entropy nll_loss_nd=nll_loss l1_loss kl_div "
        "binary_cross_entropy binary_cross_entropy_with_logits poisson_nll_loss"
    )
} | {"huber_loss": _loss("huber_loss", "delta"), "smooth_l1_loss": _loss("smooth_l1_loss", "beta")}

# These only move values: from their first operand, or into it from the one named.
_MOVING = {
    **dict.fromkeys(("index_select", "unfold", "im2col", "diagonal", "diag_embed", "roll"), ""),
    **dict.fromkeys(
        ("repeat_interleave", "channel_shuffle", "pixel_shuffle", "pixel_unshuffle"), ""
    ),
    **{f"{mode}_pad{n}d": "" for mode in ("reflection", "replication") for n in (1, 2, 3)},
    **dict.fromkeys(("slice_scatter", "select_scatter", "diagonal_scatter"), "src"),
}


def positions_of(target: Any, name: str, call: Call) -> Any:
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
