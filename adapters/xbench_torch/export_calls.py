"""The steps that each ATen op stands for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import inf
from typing import Any

import numpy as np
import torch

from xbench.plugin import Export, ExportedTensor

# These read their operand's shape, and not its values.
SHAPE_ONLY = (
    *("zeros_like", "ones_like", "full_like", "empty_like"),
    *("new_zeros", "new_ones", "new_full", "new_empty"),
)


def as_inference(op: str, argument: str, value: Any) -> Any:
    """The argument with dropout off and running statistics in use, as the proof runs."""
    if op in ("dropout", "feature_dropout", "lstm", "gru") and argument == "train":
        return False
    if (op, argument) == ("batch_norm", "training"):
        return False
    return 0.0 if argument == "dropout_p" else value


@dataclass(frozen=True)
class Call:
    export: Export
    # By their names in the op's schema, defaults included.
    arguments: Mapping[str, Any]
    result: Any

    def __getitem__(self, name: str) -> Any:
        return self.arguments.get(name)

    @property
    def x(self) -> Any:
        return next(iter(self.arguments.values()))

    def tensors(self, *names: str) -> list[Any]:
        values = map(self.arguments.get, names)
        return [ExportedTensor(np.array(v)) if isinstance(v, int | float) else v for v in values]

    def axis(self, name: str = "dim") -> int:
        return int(self[name] % max(self.x.array.ndim, 1))

    def per_axis(self, name: str) -> list[int]:
        sizes = list(self[name]) if isinstance(self[name], Sequence) else [self[name]]
        return sizes * (self.x.array.ndim - 2) if len(sizes) == 1 else sizes

    def step(self, op: str, inputs: Sequence[Any] = (), **attributes: Any) -> ExportedTensor:
        return self.export.step(op, inputs or [self.x], self.result, **attributes)

    def refuse(self, reason: str) -> Any:
        read = [x for x in self.arguments.values() if isinstance(x, ExportedTensor)]
        if isinstance(self.result, Sequence):
            return [self.export.refuse(read, part, reason) for part in self.result]
        return self.export.refuse(read, self.result, reason)


Reader = Callable[[Call], Any]
READERS: dict[str, Reader] = {}


def _reads(ops: str) -> Callable[[Reader], Reader]:
    def register(reader: Reader) -> Reader:
        READERS.update(dict.fromkeys(ops.split(), reader))
        return reader

    return register


def _on_first_operand(op: str) -> Reader:
    return lambda call: call.step(op)


def _arithmetic(op: str, *names: str) -> Reader:
    def read(call: Call) -> Any:
        if call["alpha"] not in (None, 1) or call["rounding_mode"]:
            return call.refuse("it has an alpha or a rounding mode")
        return call.step(op, call.tensors(*names))

    return read


_PLAIN = (
    *("relu", "relu6", "silu", "hardswish", "sigmoid"),
    *("tanh", "neg", "exp", "erf", "sqrt", "rsqrt"),
)
READERS |= {op: _on_first_operand(op) for op in _PLAIN}

READERS |= {op: _arithmetic(op, "self", "other") for op in ("add", "sub", "mul", "div", "matmul")}
READERS |= {
    "rsub": _arithmetic("sub", "other", "self"),
    "pow": _arithmetic("pow", "self", "exponent"),
    "mm": _arithmetic("matmul", "self", "mat2"),
    "bmm": _arithmetic("matmul", "self", "mat2"),
    "where": _arithmetic("where", "condition", "self", "other"),
    "masked_fill": _arithmetic("where", "mask", "value", "self"),
    "linear": _arithmetic("dense", "input", "weight", "bias"),
    "square": lambda call: call.step("pow", [call.x, ExportedTensor(np.array(2))]),
    "gelu": lambda call: call.step("gelu", approximate=call["approximate"] == "tanh"),
    "leaky_relu": lambda call: call.step("leaky_relu", slope=call["negative_slope"]),
    "hardtanh": lambda call: call.step("clip", low=call["min_val"], high=call["max_val"]),
    "hardsigmoid": lambda call: call.step("hardsigmoid", slope=1 / 6, offset=0.5),
    "softmax": lambda call: call.step("softmax", axis=call["dim"]),
    "mean": lambda call: call.step("mean", axes=call["dim"] or range(call.x.array.ndim)),
}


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
def _same(call: Call) -> Any:
    old, new = call.x.array.dtype, call.result.dtype
    if old == new or {old.name, new.name} == {"int32", "int64"}:
        return call.x
    return call.export.refuse([call.x], call.result, f"from {old} to {new}")


@_reads("detach")
def _detach(call: Call) -> Any:
    return call.refuse("a suite cannot stop a gradient") if call.export.train else call.x


@_reads("view view_as reshape reshape_as _unsafe_view flatten unflatten squeeze unsqueeze")
def _reshape(call: Call) -> Any:
    return call.step("reshape")


@_reads("expand expand_as broadcast_to")
def _expand(call: Call) -> Any:
    return call.step("expand")


@_reads("repeat")
def _repeat(call: Call) -> Any:
    sizes = zip(call.x.shape[::-1], call.result.shape[::-1], strict=False)
    return call.step("expand") if all(old in (1, new) for old, new in sizes) else call.refuse("")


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


@_reads("clamp clip clamp_min")
def _clamp(call: Call) -> Any:
    low, high = call["min"], call["max"]
    if isinstance(low, ExportedTensor) or isinstance(high, ExportedTensor):
        return call.refuse("its bounds are tensors")
    return call.step("clip", low=-inf if low is None else low, high=inf if high is None else high)


@_reads("dropout")
def _dropout(call: Call) -> Any:
    # An inference suite keeps the rate, for whoever turns `train` on.
    active = call["p"] and (call["train"] or not call.export.train)
    return call.step("dropout", rate=call["p"]) if active else call.x


@_reads("feature_dropout")
def _feature_dropout(call: Call) -> Any:
    active = call["p"] and call["train"]
    return call.refuse("it drops whole channels; call .eval()") if active else call.x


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
    start = (call["start"] if call["index"] is None else call["index"]) % call.x.shape[call.axis()]
    return call.step("slice", cuts={call.axis(): slice(start, start + (call["length"] or 1))})


@_reads("split split_with_sizes chunk unbind")
def _split(call: Call) -> Any:
    axis, rank = call.axis(), call.x.array.ndim
    sizes = [part.shape[axis] if part.ndim == rank else 1 for part in call.result]
    return [
        call.export.step("slice", [call.x], part, cuts={axis: slice(stop - size, stop)})
        for part, size, stop in zip(call.result, sizes, accumulate(sizes), strict=True)
    ]


@_reads("pad constant_pad_nd")
def _pad(call: Call) -> Any:
    if call["mode"] not in (None, "constant"):
        return call.refuse(f"its mode is {call['mode']}")
    pairs = list(zip(call["pad"][::2], call["pad"][1::2], strict=True))[::-1]
    padding = [(0, 0)] * (call.x.array.ndim - len(pairs)) + pairs
    return call.step("pad", padding=padding, value=float(call["value"] or 0))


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
    if call.x.array.ndim != call["weight"].array.ndim:
        return call.refuse("its input has too few axes; check --input")
    return call.step("conv", call.tensors("input", "weight", "bias"), **_convolution(call))


@_reads("conv_transpose2d")
def _conv_transpose(call: Call) -> Any:
    operands, extra = call.tensors("input", "weight", "bias"), call.per_axis("output_padding")
    return call.step("conv_transpose", operands, **_convolution(call), output_padding=extra)


def _window(call: Call) -> dict[str, Any]:
    return {
        "kernel": call.per_axis("kernel_size"),
        "stride": call.per_axis("stride" if call["stride"] else "kernel_size"),
        "padding": [(n, n) for n in call.per_axis("padding")],
        "ceil_mode": call["ceil_mode"],
    }


@_reads("max_pool1d max_pool2d")
def _max_pool(call: Call) -> Any:
    if max(call.per_axis("dilation")) > 1:
        return call.refuse("it is dilated")
    return call.step("max_pool", **_window(call))


@_reads("avg_pool1d avg_pool2d")
def _avg_pool(call: Call) -> Any:
    if call["divisor_override"]:
        return call.refuse("it overrides the divisor")
    return call.step("avg_pool", **_window(call), count_padding=call["count_include_pad"])


@_reads("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d")
def _adaptive_avg_pool(call: Call) -> Any:
    if call.x.shape[:2] != call.result.shape[:2]:
        return call.refuse("its input has no axis of channels")
    return call.step("adaptive_avg_pool")


@_reads("upsample_nearest2d upsample_bilinear2d")
def _upsample(call: Call) -> Any:
    if call["align_corners"]:
        return call.refuse("it aligns corners")
    return call.step("upsample", method="nearest" if call["align_corners"] is None else "bilinear")


@_reads("addmm")
def _addmm(call: Call) -> Any:
    if (call["alpha"], call["beta"]) != (1, 1):
        return call.refuse("its alpha or beta is not 1")
    weight = call.export.step("transpose", [call["mat2"]], call["mat2"].array.T, axes=(1, 0))
    return call.step("dense", [call["mat1"], weight, call["self"]])


@_reads("embedding")
def _embedding(call: Call) -> Any:
    return call.step("embedding", call.tensors("indices", "weight"))


@_reads("batch_norm")
def _batch_norm(call: Call) -> Any:
    if call["running_mean"] is None:
        return call.refuse("it keeps no running statistics")
    operands = call.tensors("input", "weight", "bias", "running_mean", "running_var")
    settings = {"eps": call["eps"], "momentum": call["momentum"], "frozen": not call["training"]}
    return call.step("batch_norm", operands, **settings)


@_reads("group_norm instance_norm")
def _group_norm(call: Call) -> Any:
    if call["running_mean"] is not None:
        return call.refuse("it keeps running statistics")
    operands, groups = call.tensors("input", "weight", "bias"), call["num_groups"]
    return call.step("group_norm", operands, groups=groups or call.x.shape[1], eps=call["eps"])


def _last_axes_norm(op: str) -> Reader:
    def read(call: Call) -> Any:
        eps = float(np.finfo(call.result.dtype).eps) if call["eps"] is None else call["eps"]
        operands = call.tensors("input", "weight", "bias")
        return call.step(op, operands, axes=len(call["normalized_shape"]), eps=eps)

    return read


READERS |= {op: _last_axes_norm(op) for op in ("layer_norm", "rms_norm")}


@_reads("scaled_dot_product_attention")
def _attention(call: Call) -> Any:
    operands = call.tensors("query", "key", "value", "attn_mask")
    settings = {"causal": call["is_causal"], "scale": call["scale"], "dropout": call["dropout_p"]}
    return call.step("attention", operands, **settings)


def _recurrence(op: str) -> Reader:
    def read(call: Call) -> Any:
        starts = call["hx"] if op == "lstm" else [call["hx"]]
        count = 8 if call["bidirectional"] else 4
        if call["batch_sizes"] is not None or len(call["params"]) != count * call["num_layers"]:
            return call.refuse("it is packed, projected, or without biases")
        if any(start.origin != "constant" or start.array.any() for start in starts):
            return call.refuse("its first state is not zero")
        x = call.x if call["batch_first"] else _swapped(call.export, call.x)
        for first in range(0, len(call["params"]), count):
            if first and call["dropout"] and call["train"]:
                x = call.export.step("dropout", [x], x.array, rate=call["dropout"])
            weights = call["params"][first : first + count]
            x = call.export.step(op, [x, *weights], _one_layer(op, x, weights))
        y = x if call["batch_first"] else _swapped(call.export, x)
        reason = "its last state is used; take the last token of its output"
        return [y, *call.refuse(reason)[1:]]

    return read


def _swapped(export: Export, x: ExportedTensor) -> ExportedTensor:
    return export.step("transpose", [x], x.array.swapaxes(0, 1), axes=(1, 0, 2))


def _one_layer(op: str, x: ExportedTensor, weights: Sequence[ExportedTensor]) -> Any:
    tokens, *flat = (torch.from_numpy(tensor.array) for tensor in (x, *weights))
    zeros = tokens.new_zeros(len(flat) // 4, len(tokens), flat[1].shape[1])
    start = (zeros, zeros) if op == "lstm" else zeros
    outputs = getattr(torch, op)(tokens, start, flat, True, 1, 0.0, False, len(flat) == 8, True)
    return outputs[0].numpy()


READERS |= {op: _recurrence(op) for op in ("lstm", "gru")}
