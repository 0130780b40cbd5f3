"""Layers without an input: a trained tensor, and a fixed one."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Sequence
from math import prod
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator

from xbench.ops.attributes import Counts, Extended, Real, folded
from xbench.ops.base import (
    Array,
    Arrays,
    Gradients,
    Kind,
    Op,
    Shape,
    ShapeError,
    Shapes,
    Traits,
    Weight,
    Weights,
)
from xbench.ops.shared import Weighted

_PACKED_DTYPES = {"float": "<f4", "int": "<i8", "bool": "?"}
_MOST_PACKED_VALUES = 2**25


class Parameter(Weighted):
    """A trainable tensor. It is repeated for every sample, unless `batched` is false."""

    name = "parameter"
    arity = (0, 0)
    may_be_free = True

    shape: Counts
    batched: bool = True
    mean: Real = 0.0
    std: Real = 1.0

    @property
    def fills_batch(self) -> bool:
        return self.batched

    def output_shape(self, shapes: Shapes) -> Shape:
        return (1, *self.shape)

    def own_weights(self, shapes: Shapes) -> dict[str, Weight]:
        return {"weight": Weight(self.shape, self.std, self.mean)}

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return weights["weight"][None]

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        return [], {"weight": dy.sum(0)}


def packed(array: Array, kind: Kind) -> str:
    """Compress an array to base64 text. Integers are stored as differences, which often repeat."""
    flat = array.ravel().astype(_PACKED_DTYPES[kind])
    flat = np.diff(flat, prepend=0) if kind == "int" else flat
    return b64encode(zlib.compress(flat.tobytes(), 9)).decode()


class Constant(Op):
    """A fixed tensor of one `kind`, which all samples share.

    It holds `values` (one for all, or each in order), or an import's `packed` ones, or else seeded
    floats of that `mean` and `std`.
    """

    name = "constant"
    traits = Traits(fills=True, typed_tables=True)
    arity = (0, 0)
    may_be_free = True

    shape: Counts
    kind: Annotated[Kind, BeforeValidator(folded)] = "float"
    values: Annotated[
        tuple[Extended, ...], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v])
    ] = ()
    packed: str = ""
    mean: Real = 0.0
    std: Real = 1.0

    @property
    def _seeded(self) -> bool:
        return not (self.values or self.packed)

    def resolve(self, shapes: Shapes) -> Self:
        if self._seeded and self.kind != "float":
            raise ShapeError("only floats can be seeded; give its `values`")
        if len(self.values) not in (0, 1, prod(self.shape)):
            raise ShapeError(f"it has {len(self.values)} values; give 1 or {prod(self.shape)}")
        if self.kind != "float" and not all(value.is_integer() for value in self.values):
            raise ShapeError("its values are not whole numbers; set kind: float")
        if self.packed:
            self._table()
        return self

    def _table(self) -> Array:
        """Return the constant's array, from `values` or from `packed`."""
        if not self.packed:
            return np.resize(np.array(self.values).astype(self.kind), self.shape)
        most = 8 * min(prod(self.shape), _MOST_PACKED_VALUES)
        try:
            stored = zlib.decompressobj().decompress(b64decode(self.packed), most + 8)
            flat = np.frombuffer(stored, _PACKED_DTYPES[self.kind])
            flat = flat.cumsum() if self.kind == "int" else flat.astype(self.kind)
            return flat.reshape(self.shape)
        except (ValueError, zlib.error):
            raise ShapeError("`packed` does not fit its shape; import the model again") from None

    def output_shape(self, shapes: Shapes) -> Shape:
        return (1, *self.shape)

    def output_kind(self, kinds: Sequence[Kind]) -> Kind:
        return self.kind

    def weights(self, shapes: Shapes) -> dict[str, Weight]:
        seeded = Weight(self.shape, self.std, self.mean, trainable=False)
        return {"weight": seeded} if self._seeded else {}

    @property
    def fills_batch(self) -> bool:
        return False

    def constants(self, shapes: Shapes) -> dict[str, Array]:
        return {} if self._seeded else {"weight": self._table()}

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return (weights["weight"] if self._seeded else self._table())[None]
