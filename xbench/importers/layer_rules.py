"""How steps with weights, windows or heads are written as layers."""

from math import ceil, prod
from typing import Any

import numpy as np

from xbench.importers.drafting import Drafting, WeightSource, raised
from xbench.importers.rules import along, rule, single
from xbench.importers.views import (
    WHOLE,
    AcrossBatch,
    BatchPosition,
    Draft,
    TensorView,
    Untranslatable,
)
from xbench.ops.base import Array, Shape
from xbench.plugin.export import ExportedTensor, Step

# A score this far down has no share left after the softmax, in any dtype.
MASKED = -1e4


def _on_image(suite: Drafting, step: Step, op: str, /, **attributes: Any) -> TensorView:
    """The first operand is [batch, channels, ...]. `op` may hold {} for its other axes."""
    axes = len(step.inputs[0].shape) - 2
    if "{}" in op and not 1 <= axes <= 3:
        raise Untranslatable(f"its input has {axes} spatial axes")
    return single(suite, step, op.format(axes), suite.rows_frame(step.inputs[0]), **attributes)


@rule("conv", "conv_transpose")
def _convolution(suite: Drafting, step: Step) -> TensorView:
    _, weight, bias = step.inputs
    sizes = {"filters": step.output.shape[1], "kernel": weight.shape[2:]}
    y = _on_image(suite, step, step.op + "{}d", **sizes, **step.attributes, bias=bias is not None)
    suite.give_weights(y.layer, weight=weight, bias=bias)
    return y


@rule("max_pool", "avg_pool")
def _pool(suite: Drafting, step: Step) -> TensorView:
    attributes = dict(step.attributes)
    if not np.any(attributes["padding"]):
        attributes.pop("count_padding", None)
    return _on_image(suite, step, step.op + "{}d", **attributes)


@rule("adaptive_avg_pool", "adaptive_max_pool")
def _adaptive_pool(suite: Drafting, step: Step) -> TensorView:
    if prod(step.output.shape[2:]) == 1 and "avg" in step.op:
        return _on_image(suite, step, "global_avg_pool")
    return _on_image(suite, step, step.op + "{}d", size=step.output.shape[2:])


@rule("upsample")
def _upsample(suite: Drafting, step: Step) -> TensorView:
    old, new, method = step.inputs[0].shape[2:], step.output.shape[2:], step.attributes["method"]
    scale, left_over = np.divmod(new, old)
    plain = method in ("nearest", "bilinear") and not step.attributes.get("align_corners")
    if plain and len(old) == 2 and not left_over.any():
        return _on_image(suite, step, "upsample", scale=scale.tolist(), method=method)
    return _on_image(suite, step, "interpolate", size=new, **step.attributes)


@rule("local_response_norm", "pixel_shuffle", "pixel_unshuffle")
def _image_op(suite: Drafting, step: Step) -> TensorView:
    return _on_image(suite, step, step.op, **step.attributes)


@rule("prelu")
def _prelu(suite: Drafting, step: Step) -> TensorView:
    slopes = step.inputs[1]
    if slopes.array.size == 1:
        y = single(suite, step, "prelu")
    else:
        y = _on_image(suite, step, "prelu", num_parameters=slopes.array.size)
    suite.give_weights(y.layer, weight=(slopes, slopes.array.ravel()))
    return y


@rule("batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm")
def _normalization(suite: Drafting, step: Step) -> TensorView:
    x, weight, bias, *statistics = step.inputs
    attributes, learns = dict(step.attributes), weight is not None or bias is not None
    if not suite.train:
        attributes.pop("frozen", None)
    if "axes" in attributes:
        shape = x.shape[-attributes["axes"] :]
        frame, axes = along(suite, step, range(-len(shape), 0))
        attributes |= {"axes": axes if shape[1:] else [-1], "elementwise_affine": learns}
        attributes |= {"bias": bias is not None or not learns} if step.op == "layer_norm" else {}
        y, names = single(suite, step, step.op, frame, **attributes), 1 + (bias is not None)
    else:
        y, shape, names = (
            _on_image(suite, step, step.op, **attributes, affine=learns),
            x.shape[1:2],
            2,
        )
    weights: dict[str, WeightSource] = {}
    for name, tensor in [("weight", weight), ("bias", bias)][: names * learns]:
        tensor = tensor or ExportedTensor(np.full(shape, float(name == "weight")))
        weights[name] = (tensor, tensor.array.reshape(shape))
    running = dict(zip(("running_mean", "running_var"), statistics, strict=False))
    suite.give_weights(y.layer, **weights, **running)
    return y


@rule("dense")
def _dense(suite: Drafting, step: Step) -> TensorView:
    _, weight, bias = step.inputs
    frame, _ = along(suite, step, [-1])
    y = single(suite, step, "dense", frame, units=weight.shape[0], bias=bias is not None)
    suite.give_weights(y.layer, weight=weight, bias=bias and (bias, bias.array.ravel()))
    return y


@rule("grouped_dense")
def _grouped_dense(suite: Drafting, step: Step) -> TensorView:
    x, ids, weight = step.inputs
    if suite.view(x).tracked:
        raise AcrossBatch
    (experts, units, _), rows = weight.shape, x.shape[0]
    capacity = min(max(ceil(2 * rows / experts), int(np.bincount(ids.array).max())), rows)
    suite.notes.append(
        "Experts have a fixed capacity: each computes that many rows of a sample whatever its "
        "load, and drops any more. It is twice the mean load, or the most that the proof saw."
    )
    operands = [suite.operand(x, WHOLE), suite.operand(ids, WHOLE)]
    layer = suite.write("grouped_dense", operands, experts=experts, units=units, capacity=capacity)
    suite.give_weights(layer, weight=weight)
    return WHOLE.view(layer, step.output.shape)


@rule("embedding")
def _embedding(suite: Drafting, step: Step) -> TensorView:
    table = step.inputs[1]
    y = single(suite, step, "embedding", vocabulary=table.shape[0], features=table.shape[1])
    suite.give_weights(y.layer, weight=table)
    return y


@rule("rnn", "lstm", "gru")
def _recurrence(suite: Drafting, step: Step) -> TensorView:
    """On [batch, tokens, features]. The weights follow, and then any first `states`."""
    attributes = dict(step.attributes)
    x, *weights = step.inputs
    states = [weights.pop() for _ in range(attributes.pop("states", 0))][::-1]
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[: 2 + 2 * attributes.get("bias", True)]
    frame = suite.rows_frame(x)
    for state in states:
        if state.varies and suite.rows_frame(state) != frame:
            raise AcrossBatch
    operands = [suite.operand(tensor, frame) for tensor in (x, *states)]
    sizes = {"units": weights[1].shape[1], "bidirectional": len(weights) > len(names)}
    layer = suite.write(step.op, operands, **sizes, **attributes)
    both_ways = [name + suffix for suffix in ("", "_reverse") for name in names]
    suite.give_weights(layer, **dict(zip(both_ways, weights, strict=False)))
    return frame.view(layer, step.output.shape)


def _heads_frame(suite: Drafting, tensors: list[ExportedTensor]) -> BatchPosition:
    """Of [batch, heads, tokens, size], or of three axes, whose first may join batch and heads."""
    views = [suite.view(x) for x in tensors if x.varies]
    if not any(view.tracked for view in views):
        return BatchPosition.of_rows(tensors[0].shape[0] if len(tensors[0].shape) == 4 else 1)
    for frame, rank in ((view.frame, len(view.shape)) for view in views):
        if frame.axis or frame.outer > 1 or (frame.merged and rank == 4):
            raise AcrossBatch
    if len(views) < len(tensors):
        raise AcrossBatch
    return BatchPosition(suite.batch, 0, 1, False)


def _by_token(suite: Drafting, x: ExportedTensor, frame: BatchPosition) -> tuple[Draft, int]:
    """As [tokens, features], and its heads."""
    *outer, tokens, size = x.shape
    heads = prod(outer) // frame.batch
    view = suite.transposed(
        suite.view(x).reshaped((frame.batch, heads, tokens, size)), (0, 2, 1, 3)
    )
    return suite.held(view, (tokens, heads * size), frame.rows), heads


def _by_head(
    suite: Drafting, layer: Draft, frame: BatchPosition, heads: int, shape: Shape
) -> TensorView:
    y = frame.view(layer, (frame.batch, shape[-2], heads, shape[-1]))
    return suite.transposed(y, (0, 2, 1, 3)).reshaped(shape)


@rule("rotary")
def _rotary(suite: Drafting, step: Step) -> TensorView:
    frame = _heads_frame(suite, list(step.inputs))
    x, heads = _by_token(suite, step.inputs[0], frame)
    layer = suite.write("rotary", [x], heads=heads, **step.attributes)
    return _by_head(suite, layer, frame, heads, step.output.shape)


@rule("attention")
def _attention(suite: Drafting, step: Step) -> TensorView:
    *operands, mask = step.inputs
    frame = _heads_frame(suite, operands)
    layers, heads = map(list, zip(*(_by_token(suite, x, frame) for x in operands), strict=True))
    (queries, size), keys = operands[0].shape[-2:], operands[1].shape[-2]
    causal, scale = step.attributes["causal"], step.attributes["scale"]
    if mask is not None and mask.origin == "constant" and _hides(mask, np.tri(queries, keys)):
        causal = causal or not _hides(mask, np.ones(1))
    elif mask is not None and not (mask.origin == "constant" and _hides(mask, np.ones(1))):
        layers.append(_mask(suite, mask, frame, len(operands[0].shape)))
    layer = suite.write(
        "attention",
        layers,
        heads=heads[0],
        kv_heads=None if heads[1] == heads[0] else heads[1],
        causal=causal,
        scale=None if scale is None or np.isclose(scale, size**-0.5, 1e-6, 0) else scale,
        dropout=step.attributes["dropout"],
    )
    return _by_head(suite, layer, frame, heads[0], step.output.shape)


def _mask(suite: Drafting, mask: ExportedTensor, frame: BatchPosition, rank: int) -> Draft:
    *outer, queries, keys = raised(mask.shape, rank)
    rows = outer[0] if rank == 4 else min(outer[0], frame.batch)
    shape = (rows, prod(outer) // rows, queries, keys)
    if mask.varies and suite.view(mask).tracked:
        own = suite.view(mask).reshaped(shape).frame
        if own != frame or rows != frame.batch:
            raise AcrossBatch
    elif mask.varies and rows < frame.rows:
        whole = suite.write(
            "expand", [suite.operand(mask, WHOLE, shape)], shape=[frame.rows, *shape[1:]]
        )
        return suite.write("reshape_batch", [whole], shape=list(shape[1:]))
    if mask.origin == "constant":
        array = mask.array.reshape(shape)
        for axis in range(3):
            first = array.take([0], axis)
            array = first if (array == first).all() else array
        mask, shape = ExportedTensor(array), array.shape
    return suite.operand(mask, frame, shape[:1] + shape[1 + (shape[1] == 1) :])


def _hides(mask: ExportedTensor, kept: Array) -> bool:
    """Whether a fixed mask does nothing but hide what is not `kept`."""
    array: Array = mask.array
    seen, hidden = (array, ~array) if array.dtype == bool else (array == 0, array <= MASKED)
    return bool(np.where(kept, seen, hidden).all())
