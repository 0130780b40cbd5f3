"""The layers written so far, and how the source's tensors and weights map onto them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from xbench.importers.views import (
    WHOLE,
    AcrossBatch,
    BatchPosition,
    Draft,
    TensorView,
    Untranslatable,
)
from xbench.ops import BUILTIN_OPS
from xbench.ops.base import MASKING, Array, Kind, Shape, kind_of
from xbench.ops.tensors import packed
from xbench.plugin.export import Export, ExportedTensor, Step

REARRANGING = ("reshape", "transpose", "expand")
COPYING = ("contiguous", "clone")
# These give some of a parameter's values, which are then still that parameter.
PARTS = ("slice", "part")
# A source tensor, and the same values as the layer wants them. None stands for an absent one.
WeightSource = ExportedTensor | tuple[ExportedTensor, Array] | None
_MOST_LISTED, _MOST_PACKED_FLOATS = 16, 256


class Drafting:
    def __init__(
        self,
        export: Export,
        steps: Sequence[Step],
        tracked: bool,
        translate: Callable[["Drafting", Step], TensorView],
    ) -> None:
        """Unless the batch is `tracked`, all that was recorded is one sample."""
        self.batch, self.train, self._translate = export.batch, export.train, translate
        self._quantized = export.quantized
        self.notes: list[str] = []
        self.inputs: list[Draft] = []
        self.views: dict[ExportedTensor, TensorView] = {}
        for x in export.inputs:
            frame = BatchPosition(self.batch, 0, 1, False) if tracked else _plain_frame(x.shape)
            self.inputs.append(
                Draft("", frame.sample_shape(x.shape), name=x.name, kind=kind_of(x.array))
            )
            self.views[x] = frame.view(self.inputs[-1], x.shape)
        self.producers = {step.output: step for step in steps}
        # Steps whose result is held as a weight.
        self.precomputed: list[Step] = []
        self._positions = {step: position for position, step in enumerate(steps)}
        self._written: dict[Draft, int] = {}
        self._reused: dict[tuple[Any, ...], Draft] = {}
        self._owners: dict[ExportedTensor, list[Draft]] = {}
        # The step that is being translated; None once all are.
        self.step: Step | None = None
        # It, or the step on parameters alone that it needs.
        self._named_after: Step | None = None

    @property
    def layers(self) -> list[Draft]:
        return sorted(self._written, key=self._written.__getitem__)

    def begin(self, step: Step | None) -> None:
        self.step = self._named_after = step

    def write(self, op: str, inputs: Sequence[Draft], /, **attributes: Any) -> Draft:
        """With a cast or an expand before it, where the op needs one."""
        made = _validated(op, attributes)
        operands, sharable = list(inputs), made.traits.shared_inputs
        for position, source in enumerate(inputs):
            if source.kind not in (kinds := made.input_kinds(position)):
                source = self.cast(source, "int" if "int" in kinds else kinds[0])
            alone = all(layer.shared for layer in inputs)
            if source.shared and not alone and sharable is not None and position not in sharable:
                source = self._for_each_sample(source)
            operands[position] = source
        return self._place(op, operands, attributes)

    def _place(
        self, op: str, inputs: Sequence[Draft], attributes: dict[str, Any], at: Step | None = None
    ) -> Draft:
        made = _validated(op, attributes).for_inference()
        shapes = [(x.rows, *x.shape) for x in inputs]
        try:
            made = made.resolve(shapes)
            shape, kind = (
                made.output_shape(shapes),
                made.output_kind([x.kind for x in inputs]),
            )
        except ValueError as error:
            raise Untranslatable(str(error).partition(";")[0]) from None
        shared = all(x.shared for x in inputs) and not made.fills_batch
        named, step = at or self._named_after, at or self.step
        scope = named.site.scope if named else ()
        draft = Draft(op, shape[1:], inputs, attributes, scope=scope, kind=kind, shared=shared)
        draft.rows = shape[0] if shape else 1
        self._written[draft] = self._positions[step] if step else len(self._positions)
        return draft

    def _once(self, op: str, layer: Draft, at: Step | None = None, **attributes: Any) -> Draft:
        key = (layer, op, repr(attributes))
        if key not in self._reused:
            self._reused[key] = self._place(op, [layer], attributes, at)
        return self._reused[key]

    def cast(self, layer: Draft, kind: Kind) -> Draft:
        return layer if layer.kind == kind else self._once("cast", layer, to=kind)

    def _for_each_sample(self, layer: Draft) -> Draft:
        if layer.rows == 1:
            return self._once("expand", layer, shape=list(layer.shape))
        whole = self._once("reshape_batch", layer, shape=[layer.rows, *layer.shape])
        return self._once("reshape_batch", self._for_each_sample(whole), shape=list(layer.shape))

    def view(self, tensor: ExportedTensor, shape: Shape | None = None) -> TensorView:
        """What does not depend on the input is written when a layer first reads it, in `shape`."""
        if tensor in self.views:
            return self.views[tensor]
        shape = shape or _plain_frame(tensor.shape).sample_shape(tensor.shape)
        step = self.producers.get(tensor)
        if tensor.origin == "constant":
            return WHOLE.view(self.constant(tensor.array.reshape(shape)), tensor.shape)
        if step is None:
            found = WHOLE.view(self._parameter(tensor, shape), tensor.shape)
        elif step.op == "reshape":
            found = self.view(step.inputs[0], shape).reshaped(tensor.shape)
        else:
            outer, self._named_after = self._named_after, step
            try:
                found = self._translate(self, step)
            finally:
                self._named_after = outer
        self.views[tensor] = found
        return found

    def frame(
        self, tensors: Sequence[ExportedTensor], touched: Collection[int] = ()
    ) -> BatchPosition:
        """For an op on operands that meet axis by axis, and that works along `touched`."""
        rank = max(len(x.shape) for x in tensors)
        views = [self.views[x].reshaped(raised(x.shape, rank)) for x in tensors if x.varies]
        if any(view.tracked for view in views):
            frame, *others = {view.frame for view in views}
            if others or frame.axis in touched or len({v.shape[frame.axis] for v in views}) > 1:
                raise AcrossBatch
            return frame
        fixed = {raised(x.shape, rank)[:1] for x in tensors if not x.varies}
        if rank < 2 or 0 in touched or fixed - {(1,)}:
            return WHOLE
        rows = {view.shape[0] for view in views} or {1}
        as_held = rows == {1} or (len(rows) == 1 and any(v.layer.rows in rows for v in views))
        return BatchPosition.of_rows(rows.pop()) if as_held else WHOLE

    def rows_frame(self, tensor: ExportedTensor) -> BatchPosition:
        """For an op whose first axis has to be the suite's axis 0."""
        view = self.view(tensor)
        if not view.tracked:
            return BatchPosition.of_rows(tensor.shape[0])
        if view.frame.axis or view.frame.merged:
            raise AcrossBatch
        return view.frame

    def operand(
        self,
        tensor: ExportedTensor,
        frame: BatchPosition,
        source: Shape | None = None,
        short: bool = False,
    ) -> Draft:
        """A layer for the tensor, read as of shape `source`. If `short`, a fixed one may leave out
        its first axes of size 1."""
        source = tensor.shape if source is None else source
        shape = frame.sample_shape(source)
        while short and not tensor.varies and shape[0] == 1 and shape[1:]:
            shape = shape[1:]
        if tensor.varies:
            return self.held(self.views[tensor].reshaped(source), shape, frame.rows)
        repeated = frame.axis >= 0 and source[frame.axis] > 1
        if repeated and not frame.tracked:
            return self._for_each_sample(self.held(self.view(tensor), shape, frame.rows))
        if tensor.origin == "constant":
            return self.constant(frame.one_sample(tensor.array.reshape(source)).reshape(shape))
        if not repeated:
            return self.held(self.view(tensor, shape), shape)
        step = self.producers.get(tensor)
        before = raised(step.inputs[0].shape, len(source)) if step and step.op == "expand" else ()
        if not step or not before or before[frame.axis] > 1:
            raise AcrossBatch
        layer, shape = self.operand(step.inputs[0], frame, before), frame.sample_shape(source)
        return layer if layer.shape == shape else self._once("expand", layer, shape=list(shape))

    def held(self, view: TensorView, shape: Shape, rows: int = 1) -> Draft:
        """A layer whose output is the view's samples, as `rows` of `shape`."""
        layer = view.layer
        for op, attributes in view.moves(shape, rows):
            # It has to come after its input, which another reader may have placed later.
            early = view.step and self._written.get(layer, -1) <= self._positions[view.step]
            layer = self._once(op, layer, view.step if early else None, **attributes)
        return layer

    def settled(self, view: TensorView) -> TensorView:
        """The same tensor, with its reshapes and transposes carried out."""
        frame = view.frame
        return frame.view(self.held(view, frame.sample_shape(view.shape), frame.rows), view.shape)

    def transposed(self, view: TensorView, axes: Sequence[int]) -> TensorView:
        moved = view.transposed(axes) or self.settled(view).transposed(axes)
        assert moved is not None
        return moved

    def as_kind(self, view: TensorView, kind: Kind) -> TensorView:
        return replace(view, layer=self.cast(view.layer, kind))

    def give_weights(self, layer: Draft, **sources: WeightSource) -> None:
        roots, frozen = {}, []
        for name, source in sources.items():
            if source is None:
                continue
            tensor, array = source if isinstance(source, tuple) else (source, source.array)
            if tensor.varies:
                raise Untranslatable(f"its {name} depends on the input")
            layer.weights[name] = array
            if not name.startswith("running_"):
                roots[name] = self._root(tensor)
                frozen += [name] * (tensor.frozen or tensor.origin == "constant")
        if (
            roots.get("weight") in self._quantized
            and "quantize" in BUILTIN_OPS[layer.op].model_fields
        ):
            layer.attributes["quantize"] = self._quantized[roots["weight"]]
        if frozen:
            layer.attributes["freeze"] = len(frozen) == len(roots) or frozen
        for name, root in list(roots.items())[:1]:
            owners = self._owners.setdefault(root, [])
            layer.share = next((owner for owner in owners if _can_share(layer, owner, name)), None)
            owners += [layer] * (not layer.share)

    def _root(self, tensor: ExportedTensor) -> ExportedTensor:
        """What a weight is a rearrangement of."""
        while (step := self.producers.get(tensor)) and step.op in REARRANGING:
            tensor = step.inputs[0]
        self.precomputed += [step] if step and step.op not in PARTS else []
        return tensor

    def _parameter(self, tensor: ExportedTensor, shape: Shape) -> Draft:
        layer = self.write(
            "parameter", [], shape=list(shape), batched=False, **_spread(tensor.array)
        )
        layer.name = tensor.name.replace("/", ".").removesuffix(".weight").rpartition(".")[2]
        self.give_weights(layer, weight=(tensor, tensor.array.reshape(shape)))
        return layer

    def constant(self, array: Array) -> Draft:
        """Ids and masks keep their values, which decide what is read. A large table is seeded."""
        kind, flat = kind_of(array), array.ravel()
        key = (array.shape, kind, hash(flat.tobytes()))
        if key in self._reused:
            return self._reused[key]
        held: dict[str, Any]
        if len(flat) <= _MOST_LISTED or (flat == flat[0]).all():
            listed = flat[:1] if (flat == flat[0]).all() else flat
            held = {"values": listed.astype(float if kind == "float" else int).tolist()}
        elif kind != "float" or len(flat) <= _MOST_PACKED_FLOATS or not _is_table(flat):
            held = {"packed": packed(array, kind)}
        else:
            held = _spread(array)
        if np.isnan(held.get("values", 0)).any():
            held = {"packed": packed(array, kind)}
        layer = self._reused[key] = self.write(
            "constant", [], shape=list(array.shape), kind=kind, **held
        )
        layer.weights["weight"] = array
        return layer


def _validated(op: str, attributes: dict[str, Any]) -> Any:
    try:
        return BUILTIN_OPS[op](**attributes)
    except ValidationError as error:
        problem = error.errors()[0]
        raise Untranslatable(f"its {problem['loc'][0]} is {problem['input']}") from None


def _can_share(layer: Draft, owner: Draft, first: str) -> bool:
    common = (n for n in layer.weights.keys() & owner.weights.keys() if "running_" not in n)
    return first in owner.weights and all(
        layer.weights[n] is owner.weights[n] or np.array_equal(layer.weights[n], owner.weights[n])
        for n in common
    )


def _is_table(values: Array) -> bool:
    """And no mask."""
    return bool((np.abs(values) < MASKING).all() and len(np.unique(values)) > 4)


def _spread(array: Array) -> dict[str, float]:
    """For seeded values like these. They stay positive if these are, as a logarithm may follow."""
    mean, std = float(array.mean()), float(array.std())
    if array.min() > 0:
        return {"mean": float(f"{mean:.2g}"), "std": float(f"{min(std or mean, mean / 6):.2g}")}
    return {"std": float(f"{np.hypot(mean, std) or 0.02:.2g}")}


def _plain_frame(shape: Shape) -> BatchPosition:
    return BatchPosition.of_rows(1) if shape[1:] and shape[0] == 1 else WHOLE


def raised(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
