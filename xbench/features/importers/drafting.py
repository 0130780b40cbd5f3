"""The layers written so far, and how the source's tensors and weights map onto them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xbench.features.importers.views import Draft, Frame, Untranslatable, View
from xbench.ops.base import Array, Shape
from xbench.plugin.export import Export, ExportedTensor, Step

_KINDS = {"f": "float", "i": "int", "u": "int", "b": "bool"}
REARRANGING = ("reshape", "transpose", "expand")
COPYING = ("contiguous", "clone")
# A source tensor, and the same values as the layer wants them. None stands for an absent one.
WeightSource = ExportedTensor | tuple[ExportedTensor, Array] | None


class Drafting:
    def __init__(self, export: Export, steps: Sequence[Step]) -> None:
        self.batch = export.batch
        self.train = export.train
        self.notes: list[str] = []
        self.inputs = [
            Draft("", x.shape[1:], name=x.name, kind=_KINDS[x.array.dtype.kind])
            for x in export.inputs
        ]
        self.views = {
            x: View.batch_first(draft, self.batch, x.shape)
            for x, draft in zip(export.inputs, self.inputs, strict=True)
        }
        self.producers = {step.output: step for step in steps}
        self._positions = {step: position for position, step in enumerate(steps)}
        self._written: list[tuple[int, Draft]] = []
        self._moved: dict[tuple[Any, ...], Draft] = {}
        self._roots: dict[Draft, dict[str, ExportedTensor]] = {}
        # The step that is being translated; None once all are.
        self.step: Step | None = None

    @property
    def layers(self) -> list[Draft]:
        return [draft for _, draft in sorted(self._written, key=lambda entry: entry[0])]

    def write(self, op: str, inputs: Sequence[Draft], shape: Shape, /, **attributes: Any) -> Draft:
        return self._place(Draft(op, shape, inputs, attributes), self.step)

    def _place(self, draft: Draft, step: Step | None) -> Draft:
        for position, source in enumerate(draft.inputs):
            allowed = {("embedding", 0): "int", ("attention", 3): "bool"}.get((draft.op, position))
            if source.kind not in ("float", allowed):
                raise Untranslatable("ids can go only into an embedding, and masks into attention")
        draft.scope = step.site.scope if step else ()
        self._written.append((self._positions[step] if step else len(self._positions), draft))
        return draft

    def view(self, tensor: ExportedTensor) -> View:
        if not tensor.varies:
            raise Untranslatable("its first operand does not depend on the input")
        return self.views[tensor]

    def held(self, view: View, shape: Shape | None = None) -> Draft:
        """A layer whose output is the view's samples, in `shape` or as the source has them."""
        shape = shape or view.frame.sample_shape(view.shape)
        layer = view.layer
        for op, moved, attributes in view.moves(shape):
            key = (layer, op, repr(attributes))
            if key not in self._moved:
                # It has to come after its input, which another reader may have placed later.
                step = view.step if self._is_before(layer, view.step) else self.step
                self._moved[key] = self._place(Draft(op, moved, [layer], attributes), step)
            layer = self._moved[key]
        return layer

    def _is_before(self, layer: Draft, step: Step | None) -> bool:
        position = next((n for n, draft in reversed(self._written) if draft is layer), -1)
        return step is not None and position <= self._positions[step]

    def transposed(self, view: View, axes: Sequence[int]) -> View:
        moved = view.transposed(axes)
        if moved is None:
            moved = view.frame.view(self.held(view), view.shape).transposed(axes)
        assert moved is not None
        return moved

    def give_weights(self, layer: Draft, **sources: WeightSource) -> None:
        roots = self._roots[layer] = {}
        for name, source in sources.items():
            if source is None:
                continue
            tensor, array = source if isinstance(source, tuple) else (source, source.array)
            if tensor.varies:
                raise Untranslatable(f"its {name} depends on the input")
            layer.weights[name] = array
            if not name.startswith("running_"):
                roots[name] = self._root(tensor)
        for owner, owned in self._roots.items():
            common = roots.keys() & owned.keys()
            if (
                owner is not layer
                and common
                and all(
                    roots[name] is owned[name]
                    and np.array_equal(layer.weights[name], owner.weights[name])
                    for name in common
                )
            ):
                layer.share = owner
                break

    def _root(self, tensor: ExportedTensor) -> ExportedTensor:
        """What a weight is a rearrangement of."""
        while (step := self.producers.get(tensor)) and step.op in REARRANGING:
            tensor = step.inputs[0]
        if step and step.op != "slice":
            self.notes.append(
                f"{step.site.op} at {step.site.place} computes a weight from parameters alone; "
                "the suite holds the result as a weight, and does not time that."
            )
        return tensor

    def parameter(self, tensor: ExportedTensor, frame: Frame, rank: int) -> Draft:
        """A layer that gives a fixed tensor, to be combined with one that varies."""
        if tensor.array.dtype.kind == "b" or not np.isfinite(tensor.array).all():
            raise Untranslatable("its constant is a mask")
        array = frame.one_sample(tensor.array[(None,) * (rank - tensor.array.ndim)])
        root = self._root(tensor)
        step = self.producers.get(root)
        if step and step.op == "slice" and len(step.attributes["cuts"]) == 1:
            # A table of positions stays whole, so that the count of parameters does.
            ((axis, cut),) = step.attributes["cuts"].items()
            table = step.inputs[0]
            part = table.array[(slice(None),) * axis + (cut,)]
            if np.array_equal(part.ravel(), array.ravel()):
                skip = int(axis > 0 and table.shape[0] == 1)
                whole = self._parameter(table, table.array.reshape(table.shape[skip:]))
                rows = self.slice(whole, axis + 1 - skip, cut)
                return self.held(View.batch_first(rows, 1, ()), array.shape)
        return self._parameter(tensor, array)

    def _parameter(self, tensor: ExportedTensor, array: Array) -> Draft:
        root = self._root(tensor)
        layer = self.write("parameter", [], array.shape, shape=list(array.shape))
        layer.name = root.name.replace("/", ".").removesuffix(".weight").rpartition(".")[2]
        if root.origin == "constant" and self.step:
            self.notes.append(
                f"A constant of shape {list(array.shape)} at {self.step.site.place} is written "
                "as a `parameter` layer."
            )
        self.give_weights(layer, weight=(tensor, array.astype(np.result_type(array, np.float32))))
        return layer

    def slice(self, layer: Draft, axis: int, cut: slice) -> Draft:
        """`axis` counts the batch as 0."""
        kept = range(layer.shape[axis - 1])[cut]
        if kept.step < 1 or not kept:
            raise Untranslatable("it runs backwards, or keeps nothing")
        if len(kept) == layer.shape[axis - 1]:
            return layer
        shape = (*layer.shape[: axis - 1], len(kept), *layer.shape[axis:])
        return self.write(
            "slice", [layer], shape, axis=axis, start=kept.start, stop=kept.stop, step=kept.step
        )
