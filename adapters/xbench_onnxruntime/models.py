"""Runs an ONNX file in a race."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx

from xbench.plugin import Bound, DeclaredInput, ModelFile, Use

# An op whose name holds one of these computes in that precision.
_QUANTIZED_OPS = {"MatMulNBits": "int4", "Integer": "int8", "QLinear": "int8", "uantize": "int8"}


class OnnxFile(ModelFile):
    """An .onnx file as a contender in a race. It runs in one session, which all callers share."""

    framework = "onnxruntime"

    @cached_property
    def _model(self) -> Any:
        return onnx.load(self.code, load_external_data=False)

    def inputs(self) -> Sequence[DeclaredInput]:
        graph = self._model.graph
        stored = {tensor.name for tensor in graph.initializer}
        tensors = {i.name: i.type.tensor_type for i in graph.input if i.name not in stored}
        return [
            (
                name,
                [_size(axis) for axis in tensor.shape.dim] if tensor.HasField("shape") else None,
                str(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)),
            )
            for name, tensor in tensors.items()
        ]

    def files(self) -> Sequence[Path]:
        locations = map(Path, dict.fromkeys(_external_locations(self._model)))
        # Only files within the model's folder count. ONNX Runtime refuses any other, and no other
        # may be read or sent to a cluster.
        inside = (one for one in locations if not (one.is_absolute() or ".." in one.parts))
        return [self.code, *(self.code.parent / location for location in inside)]

    def bind(self, adapter: Any, values: Any, use: Use) -> Bound:
        self.require_inference(use)
        session = adapter.session(str(self.code), callers=use.callers)
        run = adapter.runner(session, [name for name, _, _ in self.inputs()])
        names = [output.name for output in self._model.graph.output]
        call = self.by_position(lambda tensors: dict(zip(names, run(tensors), strict=True)))
        ops = " ".join({node.op_type for node in self._model.graph.node})
        precision = next((own for part, own in _QUANTIZED_OPS.items() if part in ops), "")
        return Bound(call, precision=precision)


def _size(axis: Any) -> int | str | None:
    """Return an axis's size, or its name or None if it is dynamic. Some exporters write -1
    there."""
    return axis.dim_value if axis.dim_value > 0 else axis.dim_param or None


def _external_locations(model: Any) -> Iterator[str]:
    for tensor in onnx.external_data_helper._get_all_tensors(model):
        yield from (entry.value for entry in tensor.external_data if entry.key == "location")
