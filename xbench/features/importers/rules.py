"""How each kind of step is written as layers. A rule returns the view of the step's output."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from xbench.features.importers.drafting import Drafting, WeightSource
from xbench.features.importers.views import Draft, Frame, Untranslatable, View
from xbench.ops.base import Array, Shape
from xbench.plugin.export import ExportedTensor, Step

Rule = Callable[[Drafting, Step], View]
RULES: dict[str, Rule] = {}
# A score this far down has no share left after the softmax, in any dtype.
MASKED = -1e4


def _rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def _single(
    suite: Drafting, step: Step, op: str, shape: Shape | None = None, /, **attributes: Any
) -> View:
    """One layer on the first operand. `shape` is the output's, with the operand's axes."""
    x, shape = suite.view(step.inputs[0]), shape or step.output.shape
    layer = suite.write(op, [suite.held(x)], x.frame.sample_shape(shape), **attributes)
    return x.frame.view(layer, shape).reshaped(step.output.shape)


def _image(suite: Drafting, step: Step, *ranks: int) -> Shape:
    """The shape of the first operand, which has to be [batch, channels, ...]."""
    x = suite.view(step.inputs[0])
    if x.frame.axis or x.frame.merged:
        raise Untranslatable("the first axis of its input is not the batch alone")
    if ranks and len(x.shape) not in ranks:
        raise Untranslatable(f"its input has {len(x.shape) - 2} spatial axes")
    return x.shape


def _suite_axis(suite: Drafting, step: Step, axis: int) -> int:
    x = suite.view(step.inputs[0])
    return x.frame.suite_axis(axis % len(x.shape))


@_rule("unsupported")
def _unsupported(suite: Drafting, step: Step) -> View:
    raise Untranslatable(step.attributes["reason"])


@_rule("reshape", "expand")
def _reshape(suite: Drafting, step: Step) -> View:
    if step.output.array.size != step.inputs[0].array.size:
        raise Untranslatable("it repeats values")
    x = suite.view(step.inputs[0])
    return x if x.shape == step.output.shape else x.reshaped(step.output.shape)


@_rule("transpose")
def _transpose(suite: Drafting, step: Step) -> View:
    return suite.transposed(suite.view(step.inputs[0]), step.attributes["axes"])


@_rule("contiguous", "clone")
def _copy(suite: Drafting, step: Step) -> View:
    x = suite.view(step.inputs[0])
    turned = any(op == "transpose" for op, _, _ in x.moves(x.frame.sample_shape(x.shape)))
    if step.op == "contiguous" and x.layer.op == "attention" and not turned:
        return x  # joining the heads is part of that op
    # A suite's batch stays first, so where the source moves it, only the copy can be kept.
    moves_batch = x.frame.axis and not turned
    return _single(suite, step, "clone" if moves_batch else step.op)


@_rule("relu", "relu6", "leaky_relu", "gelu", "silu", "hardswish", "sigmoid", "tanh")
@_rule("scale", "dropout")
def _pointwise(suite: Drafting, step: Step) -> View:
    return _single(suite, step, step.op, **step.attributes)


@_rule("softmax")
def _softmax(suite: Drafting, step: Step) -> View:
    axis = step.attributes["axis"]
    last = axis % len(step.output.shape) == len(step.output.shape) - 1
    moved = _suite_axis(suite, step, axis)
    return _single(suite, step, "softmax", axis=-1 if last else moved)


@_rule("conv", "conv_transpose")
def _convolution(suite: Drafting, step: Step) -> View:
    _, weight, bias = step.inputs
    shape = _image(suite, step, *((3, 4, 5) if step.op == "conv" else (4,)))
    sizes = {"filters": step.output.shape[1], "kernel": weight.shape[2:]}
    op = f"{step.op}{len(shape) - 2}d"
    y = _single(suite, step, op, **sizes, **step.attributes, bias=bias is not None)
    suite.give_weights(y.layer, weight=weight, bias=bias)
    return y


@_rule("max_pool", "avg_pool")
def _pool(suite: Drafting, step: Step) -> View:
    shape, attributes = _image(suite, step, 3, 4), dict(step.attributes)
    if not np.any(attributes["padding"]):
        attributes.pop("count_padding", None)
    if len(shape) == 4:
        return _single(suite, step, f"{step.op}2d", **attributes)
    # A line is an image of one row.
    for key, neutral in (("kernel", 1), ("stride", 1), ("padding", (0, 0))):
        attributes[key] = [neutral, *attributes[key]]
    row = suite.held(suite.view(step.inputs[0]), (shape[1], 1, shape[2]))
    layer = suite.write(f"{step.op}2d", [row], (shape[1], 1, step.output.shape[2]), **attributes)
    return View.batch_first(layer, suite.batch, step.output.shape)


@_rule("adaptive_avg_pool")
def _adaptive_pool(suite: Drafting, step: Step) -> View:
    if prod(step.output.shape[2:]) == 1:
        return _single(suite, step, "global_avg_pool", _image(suite, step)[:2])
    _image(suite, step, 4)
    return _single(suite, step, "adaptive_avg_pool2d", size=step.output.shape[2:])


@_rule("upsample")
def _upsample(suite: Drafting, step: Step) -> View:
    old, new = _image(suite, step, 4), step.output.shape
    if old[:2] != new[:2] or new[2] % old[2] or new[3] % old[3]:
        raise Untranslatable("it does not enlarge height and width by whole factors")
    scale = (new[2] // old[2], new[3] // old[3])
    return _single(suite, step, "upsample", scale=scale, **step.attributes)


@_rule("local_response_norm")
def _local_response_norm(suite: Drafting, step: Step) -> View:
    _image(suite, step, 4)
    return _single(suite, step, step.op, **step.attributes)


@_rule("batch_norm", "group_norm", "layer_norm", "rms_norm")
def _normalization(suite: Drafting, step: Step) -> View:
    x, weight, bias, *statistics = step.inputs
    attributes = dict(step.attributes)
    if step.op in ("batch_norm", "group_norm"):
        size = _image(suite, step)[1]
    elif attributes.pop("axes") == 1:
        _suite_axis(suite, step, -1)
        size = x.shape[-1]
    else:
        raise Untranslatable("it normalizes more than the last axis")
    weights: dict[str, WeightSource] = {}
    for name, tensor, neutral in (("weight", weight, 1.0), ("bias", bias, 0.0)):
        if tensor is not None and tensor.array.size != size:
            raise Untranslatable(f"its {name} does not have one value a feature")
        if tensor is not None:
            weights[name] = (tensor, tensor.array.ravel())
        elif (step.op, name) != ("rms_norm", "bias"):
            weights[name] = ExportedTensor(np.full(size, neutral))
            suite.notes.append(
                f"{step.site.op} at {step.site.place} has no {name}; the suite's {step.op} has one."
            )
    if not suite.train:
        attributes.pop("frozen", None)
    y = _single(suite, step, step.op, **attributes)
    running = dict(zip(("running_mean", "running_var"), statistics, strict=False))
    suite.give_weights(y.layer, **weights, **running)
    return y


@_rule("dense")
def _dense(suite: Drafting, step: Step) -> View:
    _, weight, bias = step.inputs
    if weight.array.ndim != 2 or (bias is not None and bias.array.size != weight.shape[0]):
        raise Untranslatable("its weight is not a matrix, or its bias not one value a unit")
    _suite_axis(suite, step, -1)
    y = _single(suite, step, "dense", units=weight.shape[0], bias=bias is not None)
    suite.give_weights(y.layer, weight=weight, bias=bias and (bias, bias.array.ravel()))
    return y


@_rule("embedding")
def _embedding(suite: Drafting, step: Step) -> View:
    table = step.inputs[1]
    if table.array.ndim != 2:
        raise Untranslatable("its table is not a matrix")
    y = _single(suite, step, "embedding", vocabulary=table.shape[0], features=table.shape[1])
    suite.give_weights(y.layer, weight=table)
    return y


def _operands(suite: Drafting, step: Step) -> tuple[Frame, list[Draft]]:
    """Layers for all operands, with as many axes as the output."""
    rank = len(step.output.shape)
    tensors = [x for x in step.inputs if x.array.size]
    views = {
        x: suite.view(x).reshaped((1,) * (rank - len(x.shape)) + x.shape)
        for x in tensors
        if x.varies
    }
    frames = {view.frame for view in views.values()}
    if len(frames) > 1:
        raise Untranslatable("its operands have the batch on different axes")
    frame = frames.pop()
    if any(view.shape[frame.axis] != step.output.shape[frame.axis] for view in views.values()):
        raise Untranslatable("it works across the batch")
    held = {x: suite.held(view) for x, view in views.items()}
    return frame, [held.get(x) or suite.parameter(x, frame, rank) for x in tensors]


def _combined(
    suite: Drafting, step: Step, op: str, frame: Frame, layers: list[Draft], **attributes: Any
) -> View:
    shape = step.output.shape
    return frame.view(suite.write(op, layers, frame.sample_shape(shape), **attributes), shape)


@_rule("add", "mul")
def _add(suite: Drafting, step: Step) -> View:
    return _combined(suite, step, step.op, *_operands(suite, step))


@_rule("sub")
def _subtract(suite: Drafting, step: Step) -> View:
    frame, (a, b) = _operands(suite, step)
    return _combined(suite, step, "add", frame, [a, suite.write("scale", [b], b.shape, factor=-1)])


@_rule("concat")
def _concat(suite: Drafting, step: Step) -> View:
    frame, layers = _operands(suite, step)
    axis = frame.suite_axis(step.attributes["axis"] % len(step.output.shape))
    return _combined(suite, step, "concat", frame, layers, axis=axis)


@_rule("matmul")
def _matmul(suite: Drafting, step: Step) -> View:
    rank = len(step.output.shape)
    if min(x.array.ndim for x in step.inputs) < 2:
        raise Untranslatable("an operand is a vector")
    frame, (a, b) = _operands(suite, step)
    if frame.axis >= rank - 2:
        raise Untranslatable("it works across the batch")
    if a.shape[:-2] != b.shape[:-2]:
        raise Untranslatable("it broadcasts an operand")
    return _combined(suite, step, "matmul", frame, [a, b])


@_rule("slice")
def _slice(suite: Drafting, step: Step) -> View:
    x = suite.view(step.inputs[0])
    for axis, cut in step.attributes["cuts"].items():
        kept = range(x.shape[axis])[cut]
        if kept != range(x.shape[axis]):
            shape = (*x.shape[:axis], len(kept), *x.shape[axis + 1 :])
            x = x.frame.view(suite.slice(suite.held(x), x.frame.suite_axis(axis), cut), shape)
    return x.reshaped(step.output.shape)


@_rule("pad")
def _pad(suite: Drafting, step: Step) -> View:
    frame, padding = suite.view(step.inputs[0]).frame, list(step.attributes["padding"])
    if np.min(padding) < 0 or any(padding[frame.axis]):
        raise Untranslatable("it crops, or pads the batch")
    if not frame.merged:
        del padding[frame.axis]
    return _single(suite, step, "pad", padding=padding, value=step.attributes["value"])


@_rule("mean")
def _mean(suite: Drafting, step: Step) -> View:
    x = suite.view(step.inputs[0])
    axes = sorted(axis % len(x.shape) for axis in step.attributes["axes"])
    moved = [x.frame.suite_axis(axis) for axis in axes]
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    held = suite.held(x)
    keep_axes = kept == step.output.shape or len(moved) == len(held.shape)
    shape = x.frame.sample_shape(kept)
    shape = tuple(n for axis, n in enumerate(shape, 1) if keep_axes or axis not in moved)
    layer = suite.write("mean", [held], shape, axes=moved, keep_axes=keep_axes)
    return x.frame.view(layer, kept).reshaped(step.output.shape)


@_rule("lstm", "gru")
def _recurrence(suite: Drafting, step: Step) -> View:
    """On [batch, tokens, features], from a state of zeros."""
    _image(suite, step, 3)
    weights = step.inputs[1:]
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    y = _single(suite, step, step.op, units=weights[1].shape[1], bidirectional=len(weights) == 8)
    both_ways = [name + suffix for suffix in ("", "_reverse") for name in names]
    suite.give_weights(y.layer, **dict(zip(both_ways, weights, strict=False)))
    return y


@_rule("attention")
def _attention(suite: Drafting, step: Step) -> View:
    """On [batch, heads, tokens, size], or on one head without that axis."""
    *operands, mask = step.inputs
    q, k, v = (suite.view(x) for x in operands)
    if any(len(x.shape) not in (3, 4) or x.frame.axis or x.frame.outer > 1 for x in (q, k, v)):
        raise Untranslatable("its operands are not [batch, heads, tokens, size]")
    if k.shape != v.shape:
        raise Untranslatable("its keys and values differ in shape")
    layers, heads = [], []
    for x in (q, k, v):
        *outer, tokens, size = x.shape
        heads.append(prod(outer) // suite.batch)
        by_token = suite.transposed(
            x.reshaped((suite.batch, heads[-1], tokens, size)), (0, 2, 1, 3)
        )
        layers.append(suite.held(by_token, (tokens, heads[-1] * size)))
    (queries, size), keys = q.shape[-2:], k.shape[-2]
    causal, scale = step.attributes["causal"], step.attributes["scale"]
    if mask is not None and mask.varies:
        if mask.array.size not in (suite.batch * keys, suite.batch * queries * keys):
            raise Untranslatable("its mask differs from head to head")
        layers.append(suite.held(suite.view(mask), (mask.array.size // suite.batch // keys, keys)))
    elif mask is not None:
        causal |= _is_causal(mask, queries, keys)
    layer = suite.write(
        "attention",
        layers,
        layers[0].shape,
        heads=heads[0],
        kv_heads=None if heads[1] == heads[0] else heads[1],
        causal=causal,
        scale=None if scale is None or np.isclose(scale, size**-0.5, 1e-6, 0) else scale,
        dropout=step.attributes["dropout"],
    )
    y = View.batch_first(layer, suite.batch, (suite.batch, queries, heads[0], size))
    return suite.transposed(y, (0, 2, 1, 3)).reshaped(step.output.shape)


def _is_causal(mask: ExportedTensor, queries: int, keys: int) -> bool:
    """Of a fixed mask, which has to be that or to hide nothing."""
    array: Array = mask.array
    seen, hidden = (array, ~array) if array.dtype == bool else (array == 0, array <= MASKED)
    if seen.all() and mask.origin == "constant":
        return False
    past = np.tri(queries, keys, dtype=bool)
    if not seen.all() and np.where(past, seen, hidden).all():
        return True
    raise Untranslatable("it has a fixed mask or bias that is not the causal mask")
