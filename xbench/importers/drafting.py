"""The layers of an import so far, and how the source's tensors and weights map onto them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from xbench.importers.views import (
    ONE_SAMPLE,
    AcrossBatch,
    BatchPosition,
    DraftLayer,
    TensorView,
    Untranslatable,
)
from xbench.ops import BUILTIN_OPS
from xbench.ops.base import MASKING, Array, Kind, Shape, kind_of
from xbench.ops.tensors import packed
from xbench.plugin.export import Export, ExportedTensor, Step

REARRANGING = ("reshape", "transpose", "expand")
COPYING = ("contiguous", "clone")
# These ops take a part of a parameter, which still counts as a stored weight.
PARTS = ("slice", "part")
# A source tensor, alone or with its values in the layer's shape. None is an absent weight.
WeightSource = ExportedTensor | tuple[ExportedTensor, Array] | None
_MAX_LISTED_VALUES = 16
_MAX_PACKED_FLOATS = 256


class SuiteDraft:
    """A suite under construction: its layers so far, and the layer that holds each source
    tensor."""

    def __init__(
        self,
        export: Export,
        steps: Sequence[Step],
        tracked: bool,
        translate: Callable[["SuiteDraft", Step], TensorView],
    ) -> None:
        """Start a suite with the source's inputs and no layers.

        If the batch is not `tracked`, all that was recorded becomes one sample of the suite.
        """
        self.batch = export.batch
        self.train = export.train
        self._translate = translate
        self._quantized = export.quantized
        self.notes: list[str] = []
        self.inputs: list[DraftLayer] = []
        self.views: dict[ExportedTensor, TensorView] = {}
        for x in export.inputs:
            frame = BatchPosition(self.batch, 0, 1, False) if tracked else _plain_frame(x.shape)
            self.inputs.append(
                DraftLayer("", frame.sample_shape(x.shape), name=x.name, kind=kind_of(x.array))
            )
            self.views[x] = frame.view(self.inputs[-1], x.shape)
        self.producers = {step.output: step for step in steps}
        # These steps are computed beforehand, and their results are stored as weights.
        self.precomputed: list[Step] = []
        self._positions = {step: position for position, step in enumerate(steps)}
        self._written: dict[DraftLayer, int] = {}
        self._reused: dict[tuple[Any, ...], DraftLayer] = {}
        self._owners: dict[ExportedTensor, list[DraftLayer]] = {}
        # The step that is being translated; None once all are.
        self.step: Step | None = None
        # New layers are named after that step, or after a step on parameters that it needs.
        self._named_after: Step | None = None

    @property
    def layers(self) -> list[DraftLayer]:
        return sorted(self._written, key=self._written.__getitem__)

    def begin(self, step: Step | None) -> None:
        """Set the step that new layers are named after and placed at."""
        self.step = self._named_after = step

    def write(self, op: str, inputs: Sequence[DraftLayer], /, **attributes: Any) -> DraftLayer:
        """Add a layer, with a cast or an expand before any input that needs one."""
        made = _validated(op, attributes)
        operands, sharable = list(inputs), made.traits.shared_inputs
        for position, source in enumerate(inputs):
            if source.kind not in (kinds := made.input_kinds(position)):
                source = self.cast(source, "int" if "int" in kinds else kinds[0])
            alone = all(layer.shared for layer in inputs)
            if source.shared and not alone and sharable is not None and position not in sharable:
                source = self._for_each_sample(source)
            operands[position] = source
        return self._add_as_given(op, operands, attributes)

    def _add_as_given(
        self,
        op: str,
        inputs: Sequence[DraftLayer],
        attributes: dict[str, Any],
        at: Step | None = None,
    ) -> DraftLayer:
        """Add a layer on exactly these inputs. It is named after the step `at`, if one is given."""
        made = _validated(op, attributes).for_inference()
        shapes = [(x.rows, *x.shape) for x in inputs]
        try:
            made = made.resolve(shapes)
            shape = made.output_shape(shapes)
            kind = made.output_kind([x.kind for x in inputs])
        except ValueError as error:
            raise Untranslatable(str(error).partition(";")[0]) from None
        shared = all(x.shared for x in inputs) and not made.fills_batch
        named = at or self._named_after
        step = at or self.step
        scope = named.site.scope if named else ()
        draft = DraftLayer(op, shape[1:], inputs, attributes, scope=scope, kind=kind, shared=shared)
        draft.rows = shape[0] if shape else 1
        self._written[draft] = self._positions[step] if step else len(self._positions)
        return draft

    def _add_once(
        self, op: str, layer: DraftLayer, at: Step | None = None, **attributes: Any
    ) -> DraftLayer:
        """Add a layer on one input, or reuse an equal one that was added before."""
        key = (layer, op, repr(attributes))
        if key not in self._reused:
            self._reused[key] = self._add_as_given(op, [layer], attributes, at)
        return self._reused[key]

    def cast(self, layer: DraftLayer, kind: Kind) -> DraftLayer:
        return layer if layer.kind == kind else self._add_once("cast", layer, to=kind)

    def _for_each_sample(self, layer: DraftLayer) -> DraftLayer:
        """Return a layer that repeats, for each sample, a tensor that all samples share."""
        if layer.rows == 1:
            return self._add_once("expand", layer, shape=list(layer.shape))
        whole = self._add_once("reshape_batch", layer, shape=[layer.rows, *layer.shape])
        return self._add_once(
            "reshape_batch", self._for_each_sample(whole), shape=list(layer.shape)
        )

    def view(self, tensor: ExportedTensor, shape: Shape | None = None) -> TensorView:
        """Return where the suite holds a source tensor.

        A tensor that does not depend on the input gets its layer on first use, with `shape`.
        """
        if tensor in self.views:
            return self.views[tensor]
        shape = shape or _plain_frame(tensor.shape).sample_shape(tensor.shape)
        step = self.producers.get(tensor)
        if tensor.origin == "constant":
            return ONE_SAMPLE.view(self.constant(tensor.array.reshape(shape)), tensor.shape)
        if step is None:
            found = ONE_SAMPLE.view(self._parameter(tensor, shape), tensor.shape)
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
        """Return the batch position for an op whose operands broadcast against each other.

        `touched` holds the axes that the op works along, which cannot hold the batch.
        """
        rank = max(len(x.shape) for x in tensors)
        views = [self.views[x].reshaped(padded_to_rank(x.shape, rank)) for x in tensors if x.varies]
        if any(view.tracked for view in views):
            frame, *others = {view.frame for view in views}
            if others or frame.axis in touched or len({v.shape[frame.axis] for v in views}) > 1:
                raise AcrossBatch
            return frame
        fixed = {padded_to_rank(x.shape, rank)[:1] for x in tensors if not x.varies}
        if rank < 2 or 0 in touched or fixed - {(1,)}:
            return ONE_SAMPLE
        rows = {view.shape[0] for view in views} or {1}
        as_held = rows == {1} or (len(rows) == 1 and any(v.layer.rows in rows for v in views))
        return BatchPosition.of_rows(rows.pop()) if as_held else ONE_SAMPLE

    def rows_frame(self, tensor: ExportedTensor) -> BatchPosition:
        """Return the batch position for an op whose first axis must be the suite's axis 0."""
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
    ) -> DraftLayer:
        """Return a layer that holds the tensor, as if the tensor had the shape `source`.

        With `short`, a tensor that does not depend on the input may drop leading axes of size 1.
        """
        source = tensor.shape if source is None else source
        shape = frame.sample_shape(source)
        while short and not tensor.varies and shape[0] == 1 and shape[1:]:
            shape = shape[1:]
        if tensor.varies:
            return self.materialize(self.views[tensor].reshaped(source), shape, frame.rows)
        repeated = frame.axis >= 0 and source[frame.axis] > 1
        if repeated and not frame.tracked:
            return self._for_each_sample(self.materialize(self.view(tensor), shape, frame.rows))
        if tensor.origin == "constant":
            return self.constant(frame.one_sample(tensor.array.reshape(source)).reshape(shape))
        if not repeated:
            return self.materialize(self.view(tensor, shape), shape)
        step = self.producers.get(tensor)
        before = (
            padded_to_rank(step.inputs[0].shape, len(source))
            if step and step.op == "expand"
            else ()
        )
        if not step or not before or before[frame.axis] > 1:
            raise AcrossBatch
        layer = self.operand(step.inputs[0], frame, before)
        shape = frame.sample_shape(source)
        return layer if layer.shape == shape else self._add_once("expand", layer, shape=list(shape))

    def materialize(self, view: TensorView, shape: Shape, rows: int = 1) -> DraftLayer:
        """Add the view's pending reshapes and transposes as layers, and return the last layer.

        Its output has `rows` items of `shape` for each sample.
        """
        layer = view.layer
        for op, attributes in view.moves(shape, rows):
            # The new layer must follow its input, which another reader may have placed later.
            early = view.step and self._written.get(layer, -1) <= self._positions[view.step]
            layer = self._add_once(op, layer, view.step if early else None, **attributes)
        return layer

    def materialized(self, view: TensorView) -> TensorView:
        """Return a view of the same tensor, with its pending reshapes and transposes carried
        out."""
        frame = view.frame
        return frame.view(
            self.materialize(view, frame.sample_shape(view.shape), frame.rows), view.shape
        )

    def transposed(self, view: TensorView, axes: Sequence[int]) -> TensorView:
        moved = view.transposed(axes) or self.materialized(view).transposed(axes)
        assert moved is not None
        return moved

    def as_kind(self, view: TensorView, kind: Kind) -> TensorView:
        return replace(view, layer=self.cast(view.layer, kind))

    def give_weights(self, layer: DraftLayer, **sources: WeightSource) -> None:
        """Give a layer the source's weights, and mark it as frozen, quantized or shared to
        match."""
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
                if tensor.frozen or tensor.origin == "constant":
                    frozen.append(name)
        if (
            roots.get("weight") in self._quantized
            and "quantize" in BUILTIN_OPS[layer.op].model_fields
        ):
            layer.attributes["quantize"] = self._quantized[roots["weight"]]
        if frozen:
            layer.attributes["freeze"] = True if len(frozen) == len(roots) else frozen
        if roots:
            name, root = next(iter(roots.items()))
            owners = self._owners.setdefault(root, [])
            layer.share = next((owner for owner in owners if _can_share(layer, owner, name)), None)
            if not layer.share:
                owners.append(layer)

    def _root(self, tensor: ExportedTensor) -> ExportedTensor:
        """Return the tensor that a weight was reshaped, transposed or expanded from."""
        while (step := self.producers.get(tensor)) and step.op in REARRANGING:
            tensor = step.inputs[0]
        if step and step.op not in PARTS:
            self.precomputed.append(step)
        return tensor

    def _parameter(self, tensor: ExportedTensor, shape: Shape) -> DraftLayer:
        layer = self.write(
            "parameter", [], shape=list(shape), batched=False, **_seed_statistics(tensor.array)
        )
        layer.name = tensor.name.replace("/", ".").removesuffix(".weight").rpartition(".")[2]
        self.give_weights(layer, weight=(tensor, tensor.array.reshape(shape)))
        return layer

    def constant(self, array: Array) -> DraftLayer:
        """Return a `constant` layer for the array.

        Ids and masks keep their values, which decide what is read. A large float table is seeded.
        """
        kind, flat = kind_of(array), array.ravel()
        key = (array.shape, kind, hash(flat.tobytes()))
        if key in self._reused:
            return self._reused[key]
        contents: dict[str, Any]
        if len(flat) <= _MAX_LISTED_VALUES or (flat == flat[0]).all():
            listed = flat[:1] if (flat == flat[0]).all() else flat
            contents = {"values": listed.astype(float if kind == "float" else int).tolist()}
        elif kind != "float" or len(flat) <= _MAX_PACKED_FLOATS or not _is_table(flat):
            contents = {"packed": packed(array, kind)}
        else:
            contents = _seed_statistics(array)
        if np.isnan(contents.get("values", 0)).any():
            contents = {"packed": packed(array, kind)}
        layer = self._reused[key] = self.write(
            "constant", [], shape=list(array.shape), kind=kind, **contents
        )
        layer.weights["weight"] = array
        return layer


def _validated(op: str, attributes: dict[str, Any]) -> Any:
    """Create the op. Raise Untranslatable if it does not accept these attributes."""
    try:
        return BUILTIN_OPS[op](**attributes)
    except ValidationError as error:
        problem = error.errors()[0]
        raise Untranslatable(f"its {problem['loc'][0]} is {problem['input']}") from None


def _can_share(layer: DraftLayer, owner: DraftLayer, first: str) -> bool:
    """Return whether `owner` has the weight `first`, and all weights that both have are equal."""
    common = (n for n in layer.weights.keys() & owner.weights.keys() if "running_" not in n)
    return first in owner.weights and all(
        layer.weights[n] is owner.weights[n] or np.array_equal(layer.weights[n], owner.weights[n])
        for n in common
    )


def _is_table(values: Array) -> bool:
    """Return whether the values are ordinary numbers, as opposed to a mask."""
    return bool((np.abs(values) < MASKING).all() and len(np.unique(values)) > 4)


def _seed_statistics(array: Array) -> dict[str, float]:
    """Return the `std`, and perhaps the `mean`, for seeded values that resemble the array.

    The seeded values stay positive if the array's are, since a logarithm may follow.
    """
    mean, std = float(array.mean()), float(array.std())
    if array.min() > 0:
        return {"mean": float(f"{mean:.2g}"), "std": float(f"{min(std or mean, mean / 6):.2g}")}
    return {"std": float(f"{np.hypot(mean, std) or 0.02:.2g}")}


def _plain_frame(shape: Shape) -> BatchPosition:
    """Return the batch position of a tensor whose batch is not tracked."""
    return BatchPosition.of_rows(1) if shape[1:] and shape[0] == 1 else ONE_SAMPLE


def padded_to_rank(shape: Shape, rank: int) -> Shape:
    """Pad a shape to `rank` axes with leading axes of size 1."""
    return (1,) * (rank - len(shape)) + shape
