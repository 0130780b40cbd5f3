"""What built-in ops define beyond the plugin API.

These hooks are not on `Op`, where their names could collide with a plugin's attributes.
"""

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
from xbench.ops.domains import Domain

NUMBERS: tuple[Kind, ...] = ("float", "int")
ANY_KIND: tuple[Kind, ...] = ("float", "int", "bool")


class Builtin(Op):
    # What its inputs may hold, the default first.
    kinds: ClassVar[tuple[Kind, ...]] = ("float",)

    def input_kinds(self, position: int) -> tuple[Kind, ...]:
        return self.kinds

    def takes_ids(self, position: int) -> bool:
        """Whether whole numbers there index something, and so lie below `id_limit`."""
        return self.input_kinds(position) == ("int",)

    def output_kind(self, kinds: Sequence[Kind]) -> Kind:
        """Raises ShapeError if the inputs do not go together."""
        return "float" if self.kinds == ("float",) else one_kind(kinds)

    def domain(self, position: int, shapes: Shapes) -> Domain | None:
        """Turns seeded values into ones on which the op is defined."""
        return None

    def number_operands(self, shapes: Shapes) -> list[float]:
        """Attributes that its kernel gets as further inputs, of the first one's kind."""
        return []

    def needed_keywords(self, shapes: Shapes) -> set[str]:
        """A kernel that does not take these was written before the op could do this. One of the
        form `a or b` is met by either."""
        return set()

    def first_step(self, shapes: Shapes) -> "tuple[Op, Op] | None":
        """An op to run on the input first, and what is then left of this one."""
        return None

    @property
    def fills_batch(self) -> bool:
        """Whether it repeats, for every sample, a tensor that is the same for all."""
        return False

    def is_frozen(self, weight: str) -> bool:
        return False

    @property
    def own_kernel(self) -> str | None:
        """The name of its kernel, if an attribute makes that another one than the op's."""
        return None

    @property
    def inference_only(self) -> str | None:
        """The attribute that rules out training, if one does."""
        return None

    @property
    def scheme(self) -> str | None:
        """How its weight is quantized."""
        return None

    @property
    def caches(self) -> tuple[str, ...]:
        """Its weights that each call writes in place, and always at the same positions."""
        return ()


class _OfPlugin(Builtin):
    def takes_ids(self, position: int) -> bool:
        return True

    @property
    def fills_batch(self) -> bool:
        return True


_OF_PLUGIN = _OfPlugin.model_construct()


def hooks(op: Op) -> Builtin:
    return op if isinstance(op, Builtin) else _OF_PLUGIN


def kernel_name(op: Op) -> str:
    return hooks(op).own_kernel or op.name


def one_kind(kinds: Sequence[Kind]) -> Kind:
    if len(set(kinds)) > 1:
        raise ShapeError(
            f"gets {' and '.join(dict.fromkeys(kinds))} inputs; put a `cast` before it"
        )
    return kinds[0]


class Weighted(Builtin):
    """`freeze` is true for all of its weights, or lists those that are not trained."""

    freeze: bool | tuple[str, ...] = False

    def own_weights(self, shapes: Shapes) -> dict[str, Weight]:
        raise NotImplementedError

    def is_frozen(self, weight: str) -> bool:
        frozen = self.freeze if isinstance(self.freeze, bool) else weight in self.freeze
        return frozen and not weight.startswith("running_")

    def weights(self, shapes: Shapes) -> dict[str, Weight]:
        own = self.own_weights(shapes)
        for name in () if isinstance(self.freeze, bool) else set(self.freeze) - own.keys():
            raise ShapeError(f"freeze: it has no weight {name!r}; choose from {', '.join(own)}")
        return {n: replace(w, trainable=False) if self.is_frozen(n) else w for n, w in own.items()}


class AlongAxis(Builtin):
    layout: ClassVar[Literal["image", "plain", "any"]] = "any"

    axis: Integer = -1

    def resolve(self, shapes: Shapes) -> Self:
        return self.model_copy(update={"axis": resolve_axis(self.axis, shapes[0])})

    def on_axes(self, order: Shape) -> Self:
        return self.model_copy(update={"axis": order.index(self.axis)})


def from_table(
    base: type[Builtin], name: str, doc: str, attributes: dict[str, Any], **members: Any
) -> type[Op]:
    """One line of a family's table as an op. `attributes` hold a type and a default each."""
    op = create_model(name, __base__=base, __module__=base.__module__, __doc__=doc, **attributes)
    for key, member in {"name": name, **members}.items():
        setattr(op, key, staticmethod(member) if callable(member) else member)
    return op


def aligned(arrays: Sequence[Array]) -> list[Array]:
    shapes = aligned_shapes([array.shape for array in arrays])
    return [array.reshape(shape) for array, shape in zip(arrays, shapes, strict=True)]


def aligned_shapes(shapes: Shapes) -> list[Shape]:
    """All with as many axes. The batch stays first, and the others meet from the right."""
    rank = max(map(len, shapes))
    return [(shape[0], *[1] * (rank - len(shape)), *shape[1:]) for shape in shapes]
