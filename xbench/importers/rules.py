"""Rules that translate recorded steps into layers. Each returns a view of its step's output.

Rules for ops with weights, windows or attention heads are in `layer_rules`. A `frame` is the
BatchPosition of a tensor: where the source has its batch.
"""

from collections.abc import Callable, Collection, Sequence
from string import ascii_letters
from typing import Any

import numpy as np

from xbench.importers.drafting import SuiteDraft, padded_to_rank
from xbench.importers.views import (
    ONE_SAMPLE,
    AcrossBatch,
    BatchPosition,
    DraftLayer,
    TensorView,
    Untranslatable,
)
from xbench.ops import BUILTIN_OPS
from xbench.ops.arithmetic import BINARY
from xbench.ops.base import MASKING, Kind, Shape, kind_of, resized
from xbench.ops.einsum import spelled_out
from xbench.ops.pointwise import ACTIVATIONS, MATHS
from xbench.ops.reduction import REDUCTIONS
from xbench.plugin.export import ExportedTensor, Step

Rule = Callable[[SuiteDraft, Step], TensorView]
RULES: dict[str, Rule] = {}
_KINDS: tuple[Kind, ...] = ("bool", "int", "float")


def rule(*ops: str) -> Callable[[Rule], Rule]:
    """Register the decorated function as the rule for steps with these ops."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def single_layer(
    suite: SuiteDraft, step: Step, op: str, frame: BatchPosition | None = None, /, **attributes: Any
) -> TensorView:
    """Add one layer on the step's first operand, and return a view of the step's output.

    The layer must leave the axes up to the batch unchanged.
    """
    frame = frame or suite.frame(step.inputs[:1])
    layer = suite.write(op, [suite.operand(step.inputs[0], frame)], **attributes)
    return frame.view(layer, step.inputs[0].shape).reshaped(step.output.shape)


def frame_along(
    suite: SuiteDraft, step: Step, axes: Sequence[int]
) -> tuple[BatchPosition, list[int]]:
    """Return the batch position for an op along these axes of the step's first operand, and the
    numbers of those axes in the suite."""
    axes = [axis % max(len(step.inputs[0].shape), 1) for axis in axes]
    frame = suite.frame(step.inputs[:1], axes)
    return frame, [frame.suite_axis(axis) for axis in axes]


def _resizing(
    suite: SuiteDraft, step: Step, op: str, frame: BatchPosition, /, **attributes: Any
) -> TensorView:
    """Add one layer on the step's first operand, where the layer may change any axis's size."""
    layer = suite.write(op, [suite.operand(step.inputs[0], frame)], **attributes)
    return frame.view(layer, step.output.shape)


@rule("unsupported")
def _unsupported(suite: SuiteDraft, step: Step) -> TensorView:
    raise Untranslatable(step.attributes["reason"])


@rule("reshape", "cast")
def _reshape(suite: SuiteDraft, step: Step) -> TensorView:
    x = suite.view(step.inputs[0])
    return x if x.shape == step.output.shape else x.reshaped(step.output.shape)


@rule("expand")
def _expand(suite: SuiteDraft, step: Step) -> TensorView:
    x, shape = step.inputs[0], step.output.shape
    if step.output.array.size == x.array.size:
        return _reshape(suite, step)
    before = padded_to_rank(x.shape, len(shape))
    view = suite.view(x).reshaped(before)
    frame = view.frame if view.tracked or before[0] == shape[0] else ONE_SAMPLE
    if frame.axis >= 0 and before[frame.axis] != shape[frame.axis]:
        raise AcrossBatch
    layer = suite.materialize(view, frame.sample_shape(before), frame.rows)
    sizes = list(frame.sample_shape(shape))
    return frame.view(suite.write("expand", [layer], shape=sizes, batched=not layer.shared), shape)


@rule("transpose")
def _transpose(suite: SuiteDraft, step: Step) -> TensorView:
    return suite.transposed(suite.view(step.inputs[0]), step.attributes["axes"])


@rule("contiguous", "clone")
def _copy(suite: SuiteDraft, step: Step) -> TensorView:
    x = suite.view(step.inputs[0])
    frame = x.frame
    is_transposed = any(
        op == "transpose" for op, _ in x.moves(frame.sample_shape(x.shape), frame.rows)
    )
    if step.op == "contiguous" and x.layer.op in ("attention", "rotary") and not is_transposed:
        return x  # joining the heads is part of that op
    # A suite's batch stays first, so where the source moves it, only the copy can be kept.
    moves_batch = frame.axis > 0 and not is_transposed
    return single_layer(suite, step, "clone" if moves_batch else step.op)


@rule(*(op.name for op in (*ACTIVATIONS, *MATHS)), "gelu", "dropout", "detach")
def _pointwise(suite: SuiteDraft, step: Step) -> TensorView:
    return single_layer(suite, step, step.op, **step.attributes)


@rule("hardsigmoid")
def _hardsigmoid(suite: SuiteDraft, step: Step) -> TensorView:
    slope, offset = step.attributes["slope"], step.attributes["offset"]
    if np.allclose([slope, offset], [1 / 6, 0.5], 1e-6):
        return single_layer(suite, step, "hardsigmoid")
    frame = suite.frame(step.inputs)
    line = single_layer(suite, step, "scale", frame, factor=slope, offset=offset).layer
    return frame.view(suite.write("clamp", [line], min=0, max=1), step.output.shape)


@rule("clip")
def _clip(suite: SuiteDraft, step: Step) -> TensorView:
    low, high = step.attributes["low"], step.attributes["high"]
    frame = suite.frame(step.inputs)
    layer = suite.operand(step.inputs[0], frame)
    usual = [None if np.isinf(bound) else float(bound) for bound in (low, high)]
    if layer.kind == "float" and all(abs(bound or 0) < MASKING for bound in usual):
        layer = suite.write("clamp", [layer], min=usual[0], max=usual[1])
    else:  # these ops keep integers exact, and a huge bound within the dtype's range
        for op, bound in zip(("maximum", "minimum"), usual, strict=True):
            if bound is not None:
                layer = suite.write(op, [layer], other=bound)
    return frame.view(layer, step.output.shape)


@rule("softmax", "log_softmax", "glu", "cumsum", "cumprod", "logcumsumexp", "cummax", "cummin")
@rule("sort", "argsort", "topk", "repeat_interleave")
def _along_an_axis(suite: SuiteDraft, step: Step) -> TensorView:
    frame, (axis,) = frame_along(suite, step, [step.attributes["axis"]])
    last = axis == len(frame.sample_shape(step.inputs[0].shape))
    return _resizing(
        suite, step, step.op, frame, **{**step.attributes, "axis": -1 if last else axis}
    )


@rule("flip", "roll")
def _along_axes(suite: SuiteDraft, step: Step) -> TensorView:
    frame, axes = frame_along(suite, step, step.attributes["axes"])
    return single_layer(suite, step, step.op, frame, **{**step.attributes, "axes": axes})


@rule("tril", "triu")
def _triangle(suite: SuiteDraft, step: Step) -> TensorView:
    return single_layer(
        suite, step, step.op, frame_along(suite, step, (-2, -1))[0], **step.attributes
    )


@rule("tile")
def _tile(suite: SuiteDraft, step: Step) -> TensorView:
    """Translate a tile step, whose operand has as many axes as its output."""
    old, new = step.inputs[0].shape, step.output.shape
    frame, _ = frame_along(
        suite, step, [axis for axis, size in enumerate(old) if size != new[axis]]
    )
    dims = np.floor_divide(frame.sample_shape(new), frame.sample_shape(old)).tolist()
    return _resizing(suite, step, "tile", frame, dims=dims)


@rule(*(op.name for op in REDUCTIONS), "argmax", "argmin")
def _reduction(suite: SuiteDraft, step: Step) -> TensorView:
    old, attributes = step.inputs[0].shape, dict(step.attributes)
    given = [attributes.pop("axis")] if "axis" in attributes else list(attributes.pop("axes"))
    frame, axes = frame_along(suite, step, given or [0])
    reduced = {axis % max(len(old), 1) for axis in given}
    kept = tuple(1 if axis in reduced else size for axis, size in enumerate(old))
    x = suite.operand(step.inputs[0], frame)
    attributes |= {"axis": axes[0]} if step.op.startswith("arg") else {"axes": sorted(axes)}
    keep_axes = kept == step.output.shape or len(axes) == len(x.shape)
    layer = suite.write(step.op, [x], **attributes, keep_axes=keep_axes)
    return frame.view(layer, kept).reshaped(step.output.shape)


def _operands(
    suite: SuiteDraft,
    tensors: Sequence[ExportedTensor],
    touched: Collection[int] = (),
    short: bool = False,
) -> tuple[BatchPosition, list[DraftLayer]]:
    """Return the common batch position of tensors that broadcast, and a layer for each."""
    rank, frame = max(len(x.shape) for x in tensors), suite.frame(tensors, touched)
    return frame, [suite.operand(x, frame, padded_to_rank(x.shape, rank), short) for x in tensors]


def _as_kind(x: ExportedTensor, kind: Kind) -> ExportedTensor:
    """Cast a constant to `kind` beforehand. Return any other tensor unchanged."""
    convert = x.origin == "constant" and kind_of(x.array) != kind
    return ExportedTensor(x.array.astype(kind)) if convert else x


def _number(x: ExportedTensor, step: Step) -> Any:
    """Return the value of a uniform constant that does not enlarge the output, or else None."""
    others = [other.shape for other in step.inputs if other is not x]
    plain = x.origin == "constant" and x.array.size and (x.array == x.array.flat[0]).all()
    fits = plain and np.prod(np.broadcast_shapes(*others)) == step.output.array.size
    # Adding 0 turns a bool into an int, and -0.0 into 0.0.
    return x.array.flat[0].item() + 0 if fits else None


def _combined(
    suite: SuiteDraft,
    step: Step,
    op: str,
    tensors: Sequence[Any],
    kinds: Sequence[Kind],
    **attributes: Any,
) -> TensorView:
    """Add an elementwise layer on these tensors, each cast to its entry of `kinds`."""
    tensors = list(map(_as_kind, tensors, kinds))
    shape = np.broadcast_shapes(*(x.shape for x in tensors))
    frame, layers = _operands(suite, tensors, short=any(x.varies for x in tensors))
    layer = suite.write(op, list(map(suite.cast, layers, kinds)), **attributes)
    if frame.tracked:
        sample_shape = frame.sample_shape(shape)
        if sample_shape != padded_to_rank(layer.shape, len(sample_shape)):
            raise AcrossBatch
        varying_shape = next(padded_to_rank(x.shape, len(shape)) for x in tensors if x.varies)
        if varying_shape[frame.axis] != shape[frame.axis]:
            raise AcrossBatch
    return frame.view(layer, shape).reshaped(step.output.shape)


@rule("add", "mul", "pow", *(op.name for op in BINARY))
def _binary(suite: SuiteDraft, step: Step) -> TensorView:
    op = step.op
    kind = max((kind_of(x.array) for x in (*step.inputs, step.output)), key=_KINDS.index)
    if kind == "bool":
        either, both = "logical_or", "logical_and"
        op = {"add": either, "maximum": either, "mul": both, "minimum": both}.get(op, op)
    allowed = BUILTIN_OPS[op].model_construct().input_kinds(0)
    if kind not in allowed:
        kind = "int" if "int" in allowed else allowed[0]
    first, *others = step.inputs
    if op in ("add", "mul", "maximum", "minimum", "eq", "ne") and first.origin == "constant":
        first, others = others[0], [first, *others[1:]]
    number = _number(others[0], step) if len(others) == 1 else None
    if number is None or (op in ("add", "mul") and (kind != "float" or abs(number) >= MASKING)):
        return _combined(suite, step, op, step.inputs, [kind] * len(step.inputs))
    key = {"add": "offset", "mul": "factor", "pow": "exponent"}.get(op, "other")
    op = "scale" if op in ("add", "mul") else op
    return _combined(suite, step, op, [first], [kind], **{key: number})


@rule("where")
def _where(suite: SuiteDraft, step: Step) -> TensorView:
    mask, a, b = step.inputs
    kind = kind_of(step.output.array)
    if kind != "bool" and (value := _number(a, step)) is not None:
        return _combined(suite, step, "masked_fill", [b, mask], [kind, "bool"], value=value)
    return _combined(suite, step, "where", step.inputs, ["bool", kind, kind])


@rule("concat")
def _concat(suite: SuiteDraft, step: Step) -> TensorView:
    kind, axis = kind_of(step.output.array), step.attributes["axis"] % len(step.output.shape)
    frame, layers = _operands(
        suite, [_as_kind(x, kind) for x in step.inputs if x.array.size], [axis]
    )
    layer = suite.write(
        "concat", [suite.cast(x, kind) for x in layers], axis=frame.suite_axis(axis)
    )
    return frame.view(layer, step.output.shape)


@rule("matmul")
def _matmul(suite: SuiteDraft, step: Step) -> TensorView:
    shape = step.output.shape
    frame, layers = _operands(suite, step.inputs, (len(shape) - 2, len(shape) - 1))
    return frame.view(suite.write("matmul", layers), shape)


@rule("einsum")
def _einsum(suite: SuiteDraft, step: Step) -> TensorView:
    terms, output = spelled_out(step.attributes["equation"], [len(x.shape) for x in step.inputs])
    frames, frame = [ONE_SAMPLE] * len(terms), ONE_SAMPLE
    own = {n: suite.view(x).frame for n, x in enumerate(step.inputs) if x.varies}
    if any(one.tracked for one in own.values()):
        batch, *others = {terms[n][one.axis] for n, one in own.items()}
        merged = any(one.merged for one in own.values())
        if others or merged or batch not in output or "".join(terms).count(batch) > len(own):
            raise AcrossBatch
        frames = [own.get(n, ONE_SAMPLE) for n in range(len(terms))]
        frame = BatchPosition(suite.batch, output.index(batch), 1, False)
        *terms, output = (term.replace(batch, "") for term in (*terms, output))
    layers = list(map(suite.operand, step.inputs, frames))
    # A sample has at least one axis.
    spare = next(letter for letter in ascii_letters if letter not in "".join(terms))
    if not output and all(terms):
        terms[0] = spare + terms[0]
        layers[0] = suite.write("reshape", layers[:1], shape=[1, *layers[0].shape])
    equation = f"{','.join(term or spare for term in terms)}->{output or spare}"
    return frame.view(suite.write("einsum", layers, equation=equation), step.output.shape)


@rule("slice")
def _slice(suite: SuiteDraft, step: Step) -> TensorView:
    x = suite.view(step.inputs[0])
    for axis, cut in step.attributes["cuts"].items():
        kept = range(x.shape[axis])[cut]
        if kept == range(x.shape[axis]):
            continue
        frame = x.frame if x.tracked or axis else ONE_SAMPLE
        layer = suite.materialize(x, frame.sample_shape(x.shape), frame.rows)
        moved = frame.suite_axis(axis)
        forwards = kept[:: np.sign(kept.step)]
        if len(kept) < x.shape[axis]:
            bounds = {"start": forwards[0], "stop": forwards[-1] + 1, "step": forwards.step}
            layer = suite.write("slice", [layer], axis=moved, **bounds)
        if kept.step < 0:
            layer = suite.write("flip", [layer], axes=[moved])
        x = frame.view(layer, resized(x.shape, axis, len(kept)))
    return x.reshaped(step.output.shape)


@rule("pad")
def _pad(suite: SuiteDraft, step: Step) -> TensorView:
    padding = list(step.attributes["padding"])
    frame, _ = frame_along(suite, step, [axis for axis, pair in enumerate(padding) if any(pair)])
    if frame.axis >= 0 and not frame.merged:
        del padding[frame.axis]
    return _resizing(
        suite, step, "pad", frame, **{**step.attributes, "padding": padding or [(0, 0)]}
    )


@rule("gather", "scatter", "scatter_add")
def _gather_or_scatter(suite: SuiteDraft, step: Step) -> TensorView:
    axis = step.attributes["axis"] % len(step.output.shape)
    frame, layers = _operands(suite, step.inputs, [axis])
    return frame.view(suite.write(step.op, layers, axis=frame.suite_axis(axis)), step.output.shape)


@rule("index_select", "index_copy", "index_add")
def _by_slice(suite: SuiteDraft, step: Step) -> TensorView:
    x, ids, *source = step.inputs
    axis = step.attributes["axis"] % len(x.shape)
    frame = suite.frame([x, *source], [axis])
    listed, result = ONE_SAMPLE, frame
    if ids.varies and suite.view(ids).tracked:
        if x.varies or source or axis:
            raise AcrossBatch
        listed = result = suite.rows_frame(ids)
    elif frame.tracked and frame.axis > axis and len(ids.shape) != 1:
        raise AcrossBatch
    elif ids.varies and frame.rows > 1:
        frame = result = ONE_SAMPLE
    layers = [suite.operand(x, frame), suite.operand(ids, listed)]
    layers += [suite.operand(tensor, frame) for tensor in source]
    shape: Shape = step.output.shape
    return result.view(suite.write(step.op, layers, axis=frame.suite_axis(axis)), shape)


@rule(*(name for name, op in BUILTIN_OPS.items() if op.traits.loss_target))
def _loss(suite: SuiteDraft, step: Step) -> TensorView:
    x, target = step.inputs
    frame = suite.frame([x], [len(x.shape) - 1] if x.shape != target.shape else ())
    if frame.tracked and target.varies and suite.view(target).frame != frame:
        raise AcrossBatch
    labels = suite.operand(target, frame if frame.tracked else ONE_SAMPLE)
    shape = labels.shape + x.shape[len(target.shape) :]
    layer = suite.write(
        step.op, [suite.materialize(suite.view(x), shape), labels], **step.attributes
    )
    return TensorView(layer, (), ())
