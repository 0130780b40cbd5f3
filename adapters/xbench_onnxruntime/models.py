"""An ONNX file in a race. It keeps its own weights, as it would when deployed."""

from collections.abc import Callable, Sequence
from functools import cached_property
from inspect import Parameter, Signature, signature
from typing import Any

import onnx

from xbench.plugin import Bound, Model, Unsupported, Use


class OnnxFile(Model):
    framework = "onnxruntime"
    training = False
    compiled = True
    flat_outputs = True

    @cached_property
    def _graph(self) -> Any:
        return onnx.load(self.code, load_external_data=False).graph

    def inputs(self) -> Sequence[tuple[str, Sequence[int | None], str]]:
        stored = {tensor.name for tensor in self._graph.initializer}
        tensors = {i.name: i.type.tensor_type for i in self._graph.input if i.name not in stored}
        return [
            (
                name,
                [axis.dim_value or None for axis in tensor.shape.dim],
                str(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)),
            )
            for name, tensor in tensors.items()
        ]

    def signature(self) -> Callable[..., Any]:
        def model() -> None: ...

        names = [_identifier(name, n) for n, (name, _, _) in enumerate(self.inputs())]
        parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        model.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return model

    def bind(self, adapter: Any, values: Any, use: Use) -> Bound:
        if use.gradients:
            raise Unsupported("ONNX Runtime has no gradients")
        inputs = self.inputs()
        for name, _, dtype in inputs:
            if dtype.startswith("float") and dtype != use.dtype:
                raise Unsupported(f"the file takes {name} in {dtype}, not {use.dtype}")
        run = adapter.runner(adapter.session(str(self.code)), [name for name, _, _ in inputs])
        names = [output.name for output in self._graph.output]
        bind = signature(self.signature()).bind

        def call(*tensors: Any, **named: Any) -> dict[str, Any]:
            ordered = bind(*tensors, **named).args if named else tensors
            return dict(zip(names, run(ordered), strict=True))

        return Bound(call)


def _identifier(name: str, number: int) -> str:
    try:
        return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD).name
    except ValueError:
        return f"input_{number}"
