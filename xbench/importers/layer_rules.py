"""Rules that translate recorded steps with weights, windows or attention heads into layers."""

from math import ceil, prod
from typing import Any

import numpy as np

from xbench.importers.drafting import SuiteDraft, WeightSource, padded_to_rank
from xbench.importers.rules import frame_along, rule, single_layer
from xbench.importers.views import (
    ONE_SAMPLE,
    AcrossBatch,
    BatchPosition,
    DraftLayer,
    TensorView,
    Untranslatable,
)
from xbench.ops.base import Array, Shape
from xbench.plugin.export import ExportedTensor, Step

# A score this low gets a probability of zero from the softmax, in any dtype.
MASKED = -1e4


def _on_image(suite: SuiteDraft, step: Step, op: str, /, **attributes: Any) -> TensorView:
    """Add a layer on an operand of shape [batch, channels, ...].

    A {} in `op` is replaced by the number of spatial axes.
    """
    axes = len(step.inputs[0].shape) - 2
    if "{}" in op and not 1 <= axes <= 3:
        raise Untranslatable(f"its input has {axes} spatial axes")
    return single_layer(
        suite, step, op.format(axes), suite.rows_frame(step.inputs[0]), **attributes
    )


@rule("conv", "conv_transpose")
def _convolution(suite: SuiteDraft, step: Step) -> TensorView:
    _, weight, bias = step.inputs
    sizes = {"filters": step.output.shape[1], "kernel": weight.shape[2:]}
    y = _on_image(suite, step, step.op + "{}d", **sizes, **step.attributes, bias=bias is not None)
    suite.give_weights(y.layer, weight=weight, bias=bias)
    return y


@rule("max_pool", "avg_pool")
def _pool(suite: SuiteDraft, step: Step) -> TensorView:
    attributes = dict(step.attributes)
    if not np.any(attributes["padding"]):
        attributes.pop("count_padding", None)
    return _on_image(suite, step, step.op + "{}d", **attributes)


@rule("adaptive_avg_pool", "adaptive_max_pool")
def _adaptive_pool(suite: SuiteDraft, step: Step) -> TensorView:
    if prod(step.output.shape[2:]) == 1 and "avg" in step.op:
        return _on_image(suite, step, "global_avg_pool")
    return _on_image(suite, step, step.op + "{}d", size=step.output.shape[2:])


@rule("upsample")
def _upsample(suite: SuiteDraft, step: Step) -> TensorView:
    old, new = step.inputs[0].shape[2:], step.output.shape[2:]
    method = step.attributes["method"]
    scale, left_over = np.divmod(new, old)
    plain = method in ("nearest", "bilinear") and not step.attributes.get("align_corners")
    if plain and len(old) == 2 and not left_over.any():
        return _on_image(suite, step, "upsample", scale=scale.tolist(), method=method)
    return _on_image(suite, step, "interpolate", size=new, **step.attributes)


@rule("local_response_norm", "pixel_shuffle", "pixel_unshuffle")
def _image_op(suite: SuiteDraft, step: Step) -> TensorView:
    return _on_image(suite, step, step.op, **step.attributes)


@rule("prelu")
def _prelu(suite: SuiteDraft, step: Step) -> TensorView:
    slopes = step.inputs[1]
    if slopes.array.size == 1:
        y = single_layer(suite, step, "prelu")
    else:
        y = _on_image(suite, step, "prelu", num_parameters=slopes.array.size)
    suite.give_weights(y.layer, weight=(slopes, slopes.array.ravel()))
    return y


@rule("batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm")
def _normalization(suite: SuiteDraft, step: Step) -> TensorView:
    x, weight, bias, *statistics = step.inputs
    attributes = dict(step.attributes)
    is_affine = weight is not None or bias is not None
    if not suite.train:
        attributes.pop("frozen", None)
    if "axes" in attributes:
        shape = x.shape[-attributes["axes"] :]
        frame, axes = frame_along(suite, step, range(-len(shape), 0))
        attributes |= {"axes": axes if shape[1:] else [-1], "elementwise_affine": is_affine}
        if step.op == "layer_norm":
            attributes["bias"] = bias is not None or not is_affine
        y = single_layer(suite, step, step.op, frame, **attributes)
        has_bias = bias is not None
    else:
        y = _on_image(suite, step, step.op, **attributes, affine=is_affine)
        shape = x.shape[1:2]
        has_bias = True
    weights: dict[str, WeightSource] = {}
    if is_affine:
        given = {"weight": weight, "bias": bias} if has_bias else {"weight": weight}
        for name, tensor in given.items():
            # A weight that the source lacks is all ones, and a bias all zeros.
            tensor = tensor or ExportedTensor(np.full(shape, 1.0 if name == "weight" else 0.0))
            weights[name] = (tensor, tensor.array.reshape(shape))
    running = dict(zip(("running_mean", "running_var"), statistics, strict=False))
    suite.give_weights(y.layer, **weights, **running)
    return y


@rule("dense")
def _dense(suite: SuiteDraft, step: Step) -> TensorView:
    _, weight, bias = step.inputs
    frame, _ = frame_along(suite, step, [-1])
    y = single_layer(suite, step, "dense", frame, units=weight.shape[0], bias=bias is not None)
    suite.give_weights(y.layer, weight=weight, bias=bias and (bias, bias.array.ravel()))
    return y


@rule("grouped_dense")
def _grouped_dense(suite: SuiteDraft, step: Step) -> TensorView:
    x, ids, weight = step.inputs
    if suite.view(x).tracked:
        raise AcrossBatch
    experts, units, _ = weight.shape
    rows = x.shape[0]
    capacity = min(max(ceil(2 * rows / experts), int(np.bincount(ids.array).max())), rows)
    suite.notes.append(
        "Experts have a fixed capacity: each computes that many rows of a sample whatever its "
        "load, and drops any more. It is twice the mean load, or the most that the proof saw."
    )
    operands = [suite.operand(x, ONE_SAMPLE), suite.operand(ids, ONE_SAMPLE)]
    layer = suite.write("grouped_dense", operands, experts=experts, units=units, capacity=capacity)
    suite.give_weights(layer, weight=weight)
    return ONE_SAMPLE.view(layer, step.output.shape)


@rule("embedding")
def _embedding(suite: SuiteDraft, step: Step) -> TensorView:
    table = step.inputs[1]
    y = single_layer(suite, step, "embedding", vocabulary=table.shape[0], features=table.shape[1])
    suite.give_weights(y.layer, weight=table)
    return y


@rule("rnn", "lstm", "gru")
def _recurrence(suite: SuiteDraft, step: Step) -> TensorView:
    """Translate an RNN step, whose inputs are [batch, tokens, features], weights and states."""
    attributes = dict(step.attributes)
    x, *weights = step.inputs
    states = [weights.pop() for _ in range(attributes.pop("states", 0))][::-1]
    names = ["weight_ih", "weight_hh"]
    if attributes.get("bias", True):
        names += ["bias_ih", "bias_hh"]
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


def _heads_frame(suite: SuiteDraft, tensors: list[ExportedTensor]) -> BatchPosition:
    """Return the batch position of operands of shape [batch, heads, tokens, size].

    An operand may also have three axes, of which the first may join the batch and the heads.
    """
    views = [suite.view(x) for x in tensors if x.varies]
    if not any(view.tracked for view in views):
        return BatchPosition.of_rows(tensors[0].shape[0] if len(tensors[0].shape) == 4 else 1)
    for view in views:
        frame, rank = view.frame, len(view.shape)
        if frame.axis or frame.outer > 1 or (frame.merged and rank == 4):
            raise AcrossBatch
    if len(views) < len(tensors):
        raise AcrossBatch
    return BatchPosition(suite.batch, 0, 1, False)


def _by_token(suite: SuiteDraft, x: ExportedTensor, frame: BatchPosition) -> tuple[DraftLayer, int]:
    """Return a layer that holds the operand as [tokens, features], and the number of heads."""
    *outer, tokens, size = x.shape
    heads = prod(outer) // frame.batch
    view = suite.transposed(
        suite.view(x).reshaped((frame.batch, heads, tokens, size)), (0, 2, 1, 3)
    )
    return suite.materialize(view, (tokens, heads * size), frame.rows), heads


def _by_head(
    suite: SuiteDraft, layer: DraftLayer, frame: BatchPosition, heads: int, shape: Shape
) -> TensorView:
    """Return a view of a [tokens, features] layer as the source's tensor, split by head."""
    y = frame.view(layer, (frame.batch, shape[-2], heads, shape[-1]))
    return suite.transposed(y, (0, 2, 1, 3)).reshaped(shape)


@rule("rotary")
def _rotary(suite: SuiteDraft, step: Step) -> TensorView:
    frame = _heads_frame(suite, list(step.inputs))
    x, heads = _by_token(suite, step.inputs[0], frame)
    layer = suite.write("rotary", [x], heads=heads, **step.attributes)
    return _by_head(suite, layer, frame, heads, step.output.shape)


@rule("attention")
def _attention(suite: SuiteDraft, step: Step) -> TensorView:
    *operands, mask = step.inputs
    frame = _heads_frame(suite, operands)
    layers, heads = map(list, zip(*(_by_token(suite, x, frame) for x in operands), strict=True))
    queries, size = operands[0].shape[-2:]
    keys = operands[1].shape[-2]
    causal, scale = step.attributes["causal"], step.attributes["scale"]
    if (
        mask is not None
        and mask.origin == "constant"
        and _keeps_exactly(mask, np.tri(queries, keys))
    ):
        causal = causal or not _keeps_exactly(mask, np.ones(1))
    elif mask is not None and not (mask.origin == "constant" and _keeps_exactly(mask, np.ones(1))):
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


def _mask(suite: SuiteDraft, mask: ExportedTensor, frame: BatchPosition, rank: int) -> DraftLayer:
    """Return a layer that holds an attention mask in a shape that `attention` accepts."""
    *outer, queries, keys = padded_to_rank(mask.shape, rank)
    rows = outer[0] if rank == 4 else min(outer[0], frame.batch)
    shape = (rows, prod(outer) // rows, queries, keys)
    if mask.varies and suite.view(mask).tracked:
        own = suite.view(mask).reshaped(shape).frame
        if own != frame or rows != frame.batch:
            raise AcrossBatch
    elif mask.varies and rows < frame.rows:
        whole = suite.write(
            "expand", [suite.operand(mask, ONE_SAMPLE, shape)], shape=[frame.rows, *shape[1:]]
        )
        return suite.write("reshape_batch", [whole], shape=list(shape[1:]))
    if mask.origin == "constant":
        array = mask.array.reshape(shape)
        for axis in range(3):
            first = array.take([0], axis)
            array = first if (array == first).all() else array
        mask, shape = ExportedTensor(array), array.shape
    if shape[1] == 1:  # one mask for all heads needs no axis for them
        return suite.operand(mask, frame, shape[:1] + shape[2:])
    return suite.operand(mask, frame, shape)


def _keeps_exactly(mask: ExportedTensor, kept: Array) -> bool:
    """Return whether a constant mask hides exactly what is not `kept`, and adds no bias."""
    array: Array = mask.array
    seen, hidden = (array, ~array) if array.dtype == bool else (array == 0, array <= MASKED)
    return bool(np.where(kept, seen, hidden).all())
