"""Translates ATen's convolutions, pools, norms, attention, recurrences and losses into steps."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch

from xbench.plugin import Export, ExportedTensor
from xbench_torch.exporting.calls import (
    READERS,
    AtenCall,
    Reader,
    name_pairs,
    reads,
    with_arguments,
)

_MEAN_REDUCTION = 1


def _convolution_attributes(call: AtenCall) -> dict[str, Any]:
    dilation = call.per_axis("dilation")
    if isinstance(call["padding"], str):
        spans = [d * (k - 1) for d, k in zip(dilation, call["weight"].shape[2:], strict=True)]
        padding = [(n // 2, n - n // 2) if call["padding"] == "same" else (0, 0) for n in spans]
    else:
        padding = [(n, n) for n in call.per_axis("padding")]
    stride = call.per_axis("stride")
    return {"stride": stride, "padding": padding, "dilation": dilation, "groups": call["groups"]}


@reads("conv1d conv2d conv3d")
def _conv(call: AtenCall) -> Any:
    if call.rank != len(call["weight"].shape):
        return call.refuse("its input has too few axes; check --input")
    return call.step(
        "conv", call.tensors("input", "weight", "bias"), **_convolution_attributes(call)
    )


@reads("convolution")
def _any_convolution(call: AtenCall) -> Any:
    return _conv_transpose(call) if call["transposed"] else _conv(call)


@reads("conv_transpose1d conv_transpose2d conv_transpose3d")
def _conv_transpose(call: AtenCall) -> Any:
    if call.rank != len(call["weight"].shape):
        return call.refuse("its input has too few axes; check --input")
    operands = call.tensors("input", "weight", "bias")
    extra = call.per_axis("output_padding")
    return call.step(
        "conv_transpose", operands, **_convolution_attributes(call), output_padding=extra
    )


def _pool_attributes(call: AtenCall) -> dict[str, Any]:
    return {
        "kernel": call.per_axis("kernel_size"),
        "stride": call.per_axis("stride" if call["stride"] else "kernel_size"),
        "padding": [(n, n) for n in call.per_axis("padding")],
        "ceil_mode": call["ceil_mode"],
    }


def _with_channels(reader: Reader, axes: int) -> Reader:
    """Extend a pool's reader to an input that lacks an axis, by inserting one channel."""

    def read(call: AtenCall) -> Any:
        if call.rank == axes + 2:
            return reader(call)
        x = call.reshaped(call.x, (len(call.x.array), 1, *call.x.shape[1:]))
        result = call.result[0] if isinstance(call.result, Sequence) else call.result
        made = reader(
            replace(call, arguments={**call.arguments, "self": x}, result=result[:, None])
        )
        return None if made is None else call.reshaped(made, result.shape)

    return read


def _values_of(reader: Reader) -> Reader:
    """Extend a reader to an op that returns values and indices. The indices are unsupported."""

    def read(call: AtenCall) -> Any:
        values = reader(replace(call, result=call.result[0]))
        if values is None:
            return None
        return [values, call.refuse("its indices are used", call.result[1])]

    return read


def _max_pool(call: AtenCall) -> Any:
    return call.step("max_pool", **_pool_attributes(call), dilation=call.per_axis("dilation"))


def _avg_pool(call: AtenCall) -> Any:
    window = _pool_attributes(call)
    divisor = call["divisor_override"]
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
        f"adaptive_avg_pool{_axes}d": _with_channels(with_arguments("adaptive_avg_pool"), _axes),
        f"adaptive_max_pool{_axes}d": _values_of(
            _with_channels(with_arguments("adaptive_max_pool"), _axes)
        ),
    }


def _resize(method: str) -> Reader:
    def read(call: AtenCall) -> Any:
        old, new = call.x.shape[2:], call.result.shape[2:]
        # torch samples by the given factor even if the sizes were rounded, and a suite cannot.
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


@reads("batch_norm")
def _batch_norm(call: AtenCall) -> Any:
    operands = call.tensors("input", "weight", "bias", "running_mean", "running_var")
    if call["running_mean"] is None or any(x and x.varies for x in operands[1:]):
        return None
    frozen = call.training and not call["training"]
    return call.step(
        "batch_norm", operands, eps=call["eps"], momentum=call["momentum"], frozen=frozen
    )


@reads("group_norm")
def _group_norm(call: AtenCall) -> Any:
    operands = call.tensors("input", "weight", "bias")
    return call.step("group_norm", operands, groups=call["num_groups"], eps=call["eps"])


@reads("instance_norm")
def _instance_norm(call: AtenCall) -> Any:
    operands = call.tensors("input", "weight", "bias", "running_mean", "running_var")
    if call["use_input_stats"]:
        return call.step("instance_norm", operands[:3], eps=call["eps"])
    return call.step("batch_norm", operands, eps=call["eps"], frozen=True)


def _last_axes_norm(op: str) -> Reader:
    def read(call: AtenCall) -> Any:
        eps = float(np.finfo(call.result.dtype).eps) if call["eps"] is None else call["eps"]
        operands = call.tensors("input", "weight", "bias")
        return call.step(op, operands, axes=len(call["normalized_shape"]), eps=eps) if eps else None

    return read


READERS |= {op: _last_axes_norm(op) for op in ("layer_norm", "rms_norm")}


@reads("scaled_dot_product_attention")
def _attention(call: AtenCall) -> Any:
    q, k, v, mask = operands = call.tensors("query", "key", "value", "attn_mask")
    alike = len(q.shape) in (3, 4) and q.shape[:1] == k.shape[:1] and k.shape[:-1] == v.shape[:-1]
    if not alike or len(q.shape) != len(k.shape) or (mask and mask.shape[-1] != k.shape[-2]):
        return None
    settings = {"causal": call["is_causal"], "scale": call["scale"], "dropout": call["dropout_p"]}
    return call.step("attention", operands, **settings)


def _recurrence(name: str) -> Reader:
    """Return a reader for a stacked recurrent op, which records one step for each layer."""
    op, _, nonlinearity = name.partition("_")

    def read(call: AtenCall) -> Any:
        export = call.export
        layers = call["num_layers"]
        directions = 2 if call["bidirectional"] else 1
        weights_per_layer = directions * (4 if call["has_biases"] else 2)
        if call["batch_sizes"] is not None or len(call["params"]) != weights_per_layer * layers:
            return None
        starts = list(call["hx"]) if op == "lstm" else [call["hx"]]
        has_state = any(start.origin != "constant" or start.array.any() for start in starts)
        x = call.x if call["batch_first"] else _swap_first_axes(export, call.x)
        hidden, cells = [], []
        for layer in range(layers):
            if layer and call["dropout"] and (call["train"] or not call.training):
                x = export.step("dropout", [x], x.array, rate=call["dropout"])
            weights = call["params"][layer * weights_per_layer : (layer + 1) * weights_per_layer]
            own = [
                _slice_axis(export, start, 0, slice(layer * directions, (layer + 1) * directions))
                for start in starts
            ]
            y, *last = _one_layer(name, x, own, weights, call)
            states = [
                call.reshaped(_swap_first_axes(export, s), (len(y), -1)) for s in own if has_state
            ]
            attributes = {"bias": call["has_biases"], "states": len(states)}
            if nonlinearity:
                attributes["nonlinearity"] = nonlinearity
            if op == "lstm":
                joined = np.concatenate([y, last[1].swapaxes(0, 1).reshape(len(y), 1, -1)], 1)
                both = export.step(op, [x, *weights, *states], joined, **attributes, last_cell=True)
                x, cell = (
                    _slice_axis(export, both, 1, slice(-1)),
                    _slice_axis(export, both, 1, slice(-1, None)),
                )
                cells.append(call.reshaped(cell, (len(y), directions, -1)))
            else:
                x = export.step(op, [x, *weights, *states], y, **attributes)
            units = y.shape[2] // directions
            # The last hidden state is at the last token going forward, and the first in reverse.
            ends = [(slice(-1, None), slice(units)), (slice(1), slice(units, None))][:directions]
            hidden += [
                _slice_axis(export, _slice_axis(export, x, 1, token), 2, half)
                for token, half in ends
            ]
        states = [
            _swap_first_axes(
                export, export.step("concat", parts, np.hstack([p.array for p in parts]), axis=1)
            )
            for parts in (hidden, cells)
            if parts
        ]
        return [x if call["batch_first"] else _swap_first_axes(export, x), *states]

    return read


def _slice_axis(export: Export, x: ExportedTensor, axis: int, cut: slice) -> ExportedTensor:
    return export.step("slice", [x], x.array[(slice(None),) * axis + (cut,)], cuts={axis: cut})


def _swap_first_axes(export: Export, x: ExportedTensor) -> ExportedTensor:
    return export.step("transpose", [x], x.array.swapaxes(0, 1), axes=(1, 0, 2))


def _one_layer(
    name: str, x: ExportedTensor, starts: Any, weights: Any, call: AtenCall
) -> list[Any]:
    """Run one layer of a recurrent op in torch, and return its output and last states as arrays."""
    tokens = torch.from_numpy(x.array)
    states = [torch.from_numpy(start.array) for start in starts]
    flat = [torch.from_numpy(weight.array) for weight in weights]
    # These say: one layer, no dropout, not training, batch first.
    settings = call["has_biases"], 1, 0.0, False, call["bidirectional"], True
    state = states if len(states) > 1 else states[0]
    return [y.numpy() for y in getattr(torch, name)(tokens, state, flat, *settings)]


READERS |= {name: _recurrence(name) for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")}


def _loss(op: str, *attributes: str) -> Reader:
    """Return a reader for a loss. It takes only what a suite's losses compute: a mean without
    weights, with the classes on the last axis."""

    def read(call: AtenCall) -> Any:
        x, target = call.x, call["target"]
        extras = ("weight", "pos_weight", "label_smoothing", "log_target", "full")
        by_label = op in ("softmax_cross_entropy", "nll_loss")
        fits = target.shape == (x.shape[:1] if by_label else x.shape) and call.rank > 1
        if call["reduction"] != _MEAN_REDUCTION or any(map(call.arguments.get, extras)) or not fits:
            return None
        if call["log_input"] is False or (
            by_label and (call.rank > 2 or call["ignore_index"] >= 0)
        ):
            return None
        if not x.varies:
            return None
        return call.step(op, [x, target], **{name: call[name] for name in attributes})

    return read


# These ops are read as losses only where they give the model's only output.
LOSSES = {
    name: _loss(op)
    for name, op in name_pairs(
        "mse_loss=mse cross_entropy_loss=softmax_cross_entropy nll_loss_nd=nll_loss l1_loss kl_div "
        "binary_cross_entropy binary_cross_entropy_with_logits poisson_nll_loss"
    )
} | {"huber_loss": _loss("huber_loss", "delta"), "smooth_l1_loss": _loss("smooth_l1_loss", "beta")}
