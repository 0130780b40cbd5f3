"""Classify an ONNX file's inputs and stored tensors as data, settings, weights or constants.

A setting is an operand that gives a shape, an axis or the like.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from onnx import helper

from xbench.errors import unknown
from xbench.ops.base import Array, Shape
from xbench.plugin.export import Export, InputShape

SHAPE_ONLY = ("Shape", "Size")
_FLOATS = ("float32", "float64", "float16")
# The lowest float16 is a mask's value too.
_MASK_BELOW = -6e4
_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")
# For each of these ops, the position from which its operands are settings.
SETTINGS_FROM = {
    **dict.fromkeys(("ConstantOfShape", "Range"), 0),
    **dict.fromkeys(("Reshape", "Expand", "Squeeze", "Unsqueeze", "Slice", "Split", "Tile"), 1),
    **dict.fromkeys(("Pad", "Resize", "Upsample", "Dropout", "TopK", "CumSum", "CumProd"), 1),
    **dict.fromkeys(("Trilu", "OneHot", "CenterCropPad", "Col2Im", "AffineGrid", "Compress"), 1),
    **dict.fromkeys(("ReverseSequence", *(f"Reduce{name}" for name in _REDUCTIONS)), 1),
}
# The operands that a layer holds as weights, even where the file has them as inputs.
_WEIGHTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "FusedConv", "CausalConvWithState"), (1, 2)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (1, 2, 3, 7)),
    "BatchNormalization": (1, 2, 3, 4),
}
_NOT_TRAINED_FROM = {**SETTINGS_FROM, "BatchNormalization": 3, "Clip": 1, "Pow": 1}
_OPS_WITHOUT_WEIGHTS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", *SHAPE_ONLY)
_OPS_THAT_KEEP_IDS = (
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Slice",
    "Transpose",
    "Cast",
    "Identity",
)
_BY_VALUE = ("Add", "Sub", "Mul", "Div", "Where", "Concat", "Expand", "Slice", "RotaryEmbedding")
# Exporters give such names to the tensors that they computed by constant folding.
_FOLDED = re.compile(
    r"/.*|.*Constant.*|(val|cos|sin|mul|unsqueeze|view|slice|cat|where|masked_fill|_?to(_copy)?"
    r"|arange|tri[lu]|full|ones|zeros)(_\d+)?"
)


@dataclass(frozen=True)
class Declared:
    """The shape and dtype of one of an ONNX file's data inputs."""

    # The first size is 0 where the batch is free.
    shape: Shape
    dtype: str


def weight_names(graph: Any, stored: Mapping[str, Array]) -> set[str]:
    """Return the names of the stored tensors that count as weights, as ONNX marks none.

    A weight is a float tensor that is not a setting, a mask, or a table that the exporter computed.
    """
    found = set()
    for node in graph.node:
        if node.op_type in _OPS_WITHOUT_WEIGHTS:
            continue
        for name in node.input[: _NOT_TRAINED_FROM.get(node.op_type)]:
            array = stored.get(name, np.zeros(()))
            copied = node.op_type == "Identity"
            if array.dtype.kind != "f" or not array.ndim or copied:
                continue
            number = array.size == 1 and node.op_type in ("Mul", "Div", "Sub", "Where")
            by_value = node.op_type in _BY_VALUE
            if not (
                number or (by_value and (_FOLDED.fullmatch(name) or array.min() <= _MASK_BELOW))
            ):
                found.add(name)
    return found


class Inputs:
    """An ONNX file's inputs, sorted into data, constants and weights, with their shapes
    resolved."""

    def __init__(self, graph: Any, export: Export) -> None:
        self._graph, self._export = graph, export
        stored = {tensor.name for tensor in graph.initializer}
        values = {value.name: value for value in graph.input if value.name not in stored}
        if unknown_names := export.constants.keys() - values.keys():
            name = next(iter(unknown_names))
            raise export.error(f"--constant: {unknown('input', name, values)}")
        # These inputs of the file become constants in the suite.
        self.constants = {name: self._constant(values.pop(name)) for name in export.constants}
        for name, value in list(values.items()):
            dims = value.type.tensor_type.shape.dim
            if any(dim.HasField("dim_value") and not dim.dim_value for dim in dims):
                shape = [dim.dim_value for dim in dims]
                self.constants[name] = np.zeros(shape, self._dtype(values.pop(name)))
        self._require_settings(values)
        self.weights = self._take_weights(values)
        if not values:
            raise export.error("the model has no input that holds values; export it with one")
        self._declared = self._resolve_shapes(values)
        self._resolve_batch()
        kinds = [helper.tensor_dtype_to_np_dtype(t.data_type).name for t in graph.initializer]
        dtypes = (*(given.dtype for given in self._declared.values()), *kinds)
        export.dtype = next((dtype for dtype in dtypes if dtype in _FLOATS), export.dtype)

    def samples(self) -> dict[str, Array]:
        """Return a random array for each data input."""
        export, found = self._export, {}
        for name, given in self._declared.items():
            below = _vocabulary(self._graph, name)
            if export.per_sample:
                found[name] = export.sample(name, given.shape[1:], given.dtype, below)
            else:
                shape = tuple(size or export.batch for size in given.shape)
                found[name] = export.whole_sample(name, shape, given.dtype, below)
        return found

    def _dtype(self, value: Any) -> str:
        kind = value.type.tensor_type.elem_type
        dtype = (
            helper.tensor_dtype_to_np_dtype(kind)
            if kind in helper.get_all_tensor_dtypes()
            else None
        )
        if dtype is None or (dtype.kind not in "iub" and dtype.name not in _FLOATS):
            raise self._export.error(
                f"input {value.name!r} holds {dtype or 'no tensor'}; a suite takes whole numbers, "
                f"masks and {', '.join(_FLOATS)}"
            )
        return str(dtype.name)

    def _constant(self, value: Any) -> Array:
        """Return the values that --constant gives for an input, in its shape and dtype."""
        tensor, given = value.type.tensor_type, self._export.constants[value.name]
        sizes = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
        try:
            shaped = given.reshape(sizes) if tensor.HasField("shape") else given
        except ValueError:
            raise self._export.error(
                f"--constant {value.name} has {given.size} values; give {abs(prod(sizes))}"
            ) from None
        return shaped.astype(self._dtype(value))

    def _require_settings(self, values: Mapping[str, Any]) -> None:
        """Raise InputError if a scalar or vector input decides a shape, an axis or the like."""
        deciding: dict[str, str] = {}
        for node in reversed(self._graph.node):
            users = [deciding[name] for name in node.output if name in deciding]
            if users and node.op_type not in SHAPE_ONLY:
                deciding |= dict.fromkeys(node.input, users[0])
            if node.op_type in SETTINGS_FROM:
                deciding |= dict.fromkeys(node.input[SETTINGS_FROM[node.op_type] :], node.op_type)
        small = (
            name for name, value in values.items() if len(value.type.tensor_type.shape.dim) < 2
        )
        if needed := [name for name in small if name in deciding]:
            causes = " and ".join(f"input {n!r} gives a setting of {deciding[n]}" for n in needed)
            flags = " ".join(f"--constant {name}=VALUES" for name in needed)
            raise self._export.error(f"{causes}, which a suite must know; fix that with {flags}")

    def _take_weights(self, values: dict[str, Any]) -> dict[str, Array]:
        """Remove the inputs that are really weights from `values`, and return random arrays for
        them."""
        found: dict[str, Array] = {}
        for node in self._graph.node:
            for position in _WEIGHTS.get(node.op_type, ()):
                for name in set(node.input[position : position + 1]) & values.keys():
                    shape = tuple(dim.dim_value for dim in values[name].type.tensor_type.shape.dim)
                    if shape and all(shape) and len(values) > 1:
                        array = np.random.default_rng(len(found)).uniform(-0.5, 0.5, shape)
                        if position == 4:  # a batch norm's variance must be positive
                            array += 1
                        found[name] = array.astype(self._dtype(values.pop(name)))
        if found:
            self._export.notes.append(
                f"The file takes weights as inputs ({', '.join(found)}); the layers hold them."
            )
        return found

    def _resolve_shapes(self, values: Mapping[str, Any]) -> dict[str, Declared]:
        """Return each input's shape and dtype, with dynamic sizes filled in from --input."""
        export = self._export
        given = {shape.name: shape for shape in export.requested if shape.name}
        if unknown_names := given.keys() - values.keys():
            name = next(iter(unknown_names))
            raise export.error(f"--input: {unknown('input', name, values)}")
        unnamed = [shape for shape in export.requested if not shape.name]
        free = [name for name in values if name not in given]
        if len(unnamed) > len(free):
            raise export.error(f"--input is given too often; the inputs are {', '.join(values)}")
        given |= dict(zip(free, unnamed, strict=False))
        # A size that is given for one input holds wherever the file uses its name.
        named: dict[str, int] = {}
        for name, value in values.items():
            dims = value.type.tensor_type.shape.dim
            named |= {
                dim.dim_param: 0 for dim in dims[:1] if len(dims) > 1 and dim.dim_param not in named
            }
            named |= {dim.dim_param: 0 for dim in dims if "batch" in dim.dim_param.lower()}
            pairs = zip(dims[1:], given[name].shape if name in given else (), strict=False)
            named |= {dim.dim_param: size for dim, size in pairs if dim.dim_param not in named}
        named.pop("", None)
        return {
            name: self._resolve_shape(value, given.get(name), named)
            for name, value in values.items()
        }

    def _resolve_shape(
        self, value: Any, given: InputShape | None, named: Mapping[str, int]
    ) -> Declared:
        """Return one input's shape and dtype. `named` holds the sizes of symbolic dimensions."""
        export = self._export
        name = value.name
        dims = value.type.tensor_type.shape.dim
        dtype = self._dtype(value)
        if given and given.dtype not in ("", dtype):
            raise export.error(f"input {name!r} holds {dtype}, not {given.dtype}; correct --input")
        sizes = [max(dim.dim_value, 0) for dim in dims]
        written = ",".join(str(max(d.dim_value, 0) or d.dim_param or "?") for d in dims[1:])
        if not given:
            unknown_sizes = any(
                not n and d.dim_param not in named for n, d in zip(sizes[1:], dims[1:], strict=True)
            )
            if unknown_sizes or not value.type.tensor_type.HasField("shape"):
                raise export.error(
                    f"input {name!r} has a dynamic dimension; give its shape without the batch, as "
                    f"--input {name}={written or 'SHAPE'} with a number for each size"
                )
            return Declared(
                tuple(n or named.get(d.dim_param, 0) for n, d in zip(sizes, dims, strict=True)),
                dtype,
            )
        if sizes and (
            len(given.shape) != len(sizes) - 1
            or any(n not in (0, m) for n, m in zip(sizes[1:], given.shape, strict=True))
        ):
            raise export.error(
                f"input {name!r} is [{written}] without the batch, not {list(given.shape)}; "
                "correct --input"
            )
        return Declared((sizes[0] if sizes else 0, *given.shape), dtype)

    def _resolve_batch(self) -> None:
        """Record whether the inputs share a batch axis, and whether the file fixes its size."""
        export, shapes = self._export, [given.shape for given in self._declared.values()]
        firsts = {shape[0] if shape and all(shape[1:]) else -1 for shape in shapes}
        export.per_sample = len(firsts) == 1 and -1 not in firsts and max(map(len, shapes)) > 1
        if all(map(all, shapes)):
            export.batch = firsts.pop() if export.per_sample else 1
            export.fixed_batch = True


def _vocabulary(graph: Any, name: str) -> int:
    """Return the number of rows of the smallest table that this input indexes, or 2 if none."""
    rows = {tensor.name: tensor.dims[0] for tensor in graph.initializer if tensor.dims}
    ids, tables = {name}, []
    for node in graph.node:
        # This maps the position of an ids operand to the position of its table.
        lookups = {"Gather": {1: 0}, "EmbedLayerNormalization": {0: 2, 1: 4}}.get(node.op_type, {})
        tables += [
            rows.get(node.input[table], 2)
            for place, table in lookups.items()
            if node.input[place] in ids
        ]
        if node.op_type in _OPS_THAT_KEEP_IDS and node.input[0] in ids:
            ids.update(node.output)
    return int(min(tables, default=2))
