"""Runs an ExecuTorch program in a race."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from executorch.runtime import Runtime

from xbench.plugin import Bound, DeclaredInput, ModelFile, Unsupported, Use

# The keys are the numbers of torch's ScalarType.
_DTYPES = {
    **dict(
        enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"))
    ),
    11: "bool",
    15: "bfloat16",
}


class ExecuTorchFile(ModelFile):
    """An ExecuTorch .pte file as a contender in a race. Its method `forward` is called."""

    framework = "executorch"

    def _program(self) -> Any:
        program = Runtime.get().load_program(self.code)
        if "forward" not in program.method_names:
            raise Unsupported(f"it has no method forward, only {', '.join(program.method_names)}")
        return program

    @cached_property
    def _inputs(self) -> list[DeclaredInput]:
        method = self._program().metadata("forward")
        tensors = map(method.input_tensor_meta, range(method.num_inputs()))
        return [
            (f"input_{number}", list(tensor.sizes()), _DTYPES[tensor.dtype()])
            for number, tensor in enumerate(tensors)
        ]

    def inputs(self) -> Sequence[DeclaredInput]:
        return self._inputs

    def bind(self, adapter: Any, values: Any, use: Use) -> Bound:
        self.require_inference(use)

        def new_call() -> Callable[..., Any]:
            """Load `forward` for one caller. A loaded method owns its working memory."""
            return self.by_position(self._program().load_method("forward").execute)

        return Bound(new_call(), new_call=new_call)
