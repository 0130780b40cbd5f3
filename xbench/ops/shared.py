"""The base classes and helpers that several families of ops share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from pydantic import create_model

from xbench.ops.attributes import Integer
from xbench.ops.base import (
    Array,
    Kind,
    Op,
    Shape,
    ShapeError,
    Shapes,
    Weight,
    resolve_axis,
)

NUMBERS: tuple[Kind, ...] = ("float", "int")
ANY_KIND: tuple[Kind, ...] = ("float", "int", "bool")


class Weighted(Op):
    """The base of ops with weights. `freeze` is true to train none, or lists those not to train."""

    freeze: bool | tuple[str, ...] = False

    def own_weights(self, shapes: Shapes) -> dict[str, Weight]:
        """Return the op's weights by name, before `freeze` is applied."""
        raise NotImplementedError

    def is_frozen(self, weight: str) -> bool:
        frozen = self.freeze if isinstance(self.freeze, bool) else weight in self.freeze
        return frozen and not weight.startswith("running_")

    def weights(self, shapes: Shapes) -> dict[str, Weight]:
        own = self.own_weights(shapes)
        if not isinstance(self.freeze, bool) and (unknown := set(self.freeze) - own.keys()):
            name = next(iter(unknown))
            raise ShapeError(f"freeze: it has no weight {name!r}; choose from {', '.join(own)}")
        return {n: replace(w, trainable=False) if self.is_frozen(n) else w for n, w in own.items()}


class AlongAxis(Op):
    """The base of ops that work along one `axis` of their input."""

    layout: ClassVar[Literal["image", "plain", "any"]] = "any"

    axis: Integer = -1

    def resolve(self, shapes: Shapes) -> Self:
        return self.model_copy(update={"axis": resolve_axis(self.axis, shapes[0])})

    def on_axes(self, order: Shape) -> Self:
        return self.model_copy(update={"axis": order.index(self.axis)})


def from_table(
    base: type[Op], name: str, doc: str, attributes: dict[str, Any], **members: Any
) -> type[Op]:
    """Create an op class from one row of a table.

    `attributes` maps each name to a type and a default. `members` become class variables.
    """
    op = create_model(name, __base__=base, __module__=base.__module__, __doc__=doc, **attributes)
    for key, member in {"name": name, **members}.items():
        setattr(op, key, staticmethod(member) if callable(member) else member)
    return op


def aligned(arrays: Sequence[Array]) -> list[Array]:
    """Reshape the arrays to one rank, by inserting axes of size 1 after the batch."""
    shapes = aligned_shapes([array.shape for array in arrays])
    return [array.reshape(shape) for array, shape in zip(arrays, shapes, strict=True)]


def aligned_shapes(shapes: Shapes) -> list[Shape]:
    """Pad the shapes to one rank, by inserting axes of size 1 after the batch."""
    rank = max(map(len, shapes))
    return [(shape[0], *[1] * (rank - len(shape)), *shape[1:]) for shape in shapes]
