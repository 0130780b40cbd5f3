"""Runs a LiteRT file in a race.

The file runs in an `Interpreter`, with XNNPACK. `CompiledModel` has the same kernels, but holds the
GIL while it runs, so simultaneous callers would wait for each other.
"""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from xbench.plugin import Bound, DeclaredInput, ModelFile, Use

# The interpreter's details of each tensor, by the tensor's name.
Tensors = dict[str, dict[str, Any]]


class LiteRtFile(ModelFile):
    """A LiteRT .tflite file as a contender in a race, with one interpreter for each caller."""

    framework = "litert"

    @cached_property
    def _interface(self) -> tuple[Tensors, Tensors, str]:
        """The file's inputs, its outputs, and its precision: "int8" if it is quantized, else ""."""
        interpreter = Interpreter(str(self.code))
        is_int8 = any(
            tensor["dtype"] in (np.int8, np.uint8)
            and len(tensor["quantization_parameters"]["scales"])
            for tensor in interpreter.get_tensor_details()
        )
        inputs, outputs = inputs_and_outputs(interpreter)
        return inputs, outputs, "int8" if is_int8 else ""

    def inputs(self) -> Sequence[DeclaredInput]:
        return [
            (
                name,
                [int(size) if size > 0 else None for size in tensor["shape_signature"]],
                np.dtype(tensor["dtype"]).name,
            )
            for name, tensor in self._interface[0].items()
        ]

    def bind(self, adapter: Any, values: Any, use: Use) -> Bound:
        self.require_inference(use)
        inputs, outputs, precision = self._interface
        indices = [tensor["index"] for tensor in inputs.values()]
        results = {name: tensor["index"] for name, tensor in outputs.items()}
        threads = max(adapter.settings.threads // max(use.callers, 1), 1)

        def new_call() -> Callable[..., Any]:
            """Make an interpreter for one caller, as an interpreter is not thread-safe."""
            interpreter = Interpreter(str(self.code), num_threads=threads)
            shapes: list[tuple[int, ...]] = []

            def run(tensors: Sequence[Any]) -> dict[str, Any]:
                if not shapes:
                    shapes.extend(tensor.shape for tensor in tensors)
                    for index, shape in zip(indices, shapes, strict=True):
                        interpreter.resize_tensor_input(index, shape, strict=True)
                    interpreter.allocate_tensors()
                for index, tensor in zip(indices, tensors, strict=True):
                    interpreter.set_tensor(index, tensor)
                interpreter.invoke()
                return {name: interpreter.get_tensor(index) for name, index in results.items()}

            return self.by_position(run)

        return Bound(new_call(), new_call=new_call, precision=precision)


def inputs_and_outputs(interpreter: Any) -> tuple[Tensors, Tensors]:
    """Return the first signature's inputs and outputs, in the order that the model declared."""
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    signature = next(iter(interpreter.get_signature_list()), None)
    if signature is None:
        return {x["name"]: x for x in inputs}, {y["name"]: y for y in outputs}
    runner = interpreter.get_signature_runner(signature)
    return (
        _in_order(runner.get_input_details(), inputs),
        _in_order(runner.get_output_details(), outputs),
    )


def _in_order(named: Tensors, graph_tensors: Sequence[dict[str, Any]]) -> Tensors:
    """Order a signature's tensors by the numbers in their names, or else as the graph does. A
    signature sorts names as text, which puts output_10 before output_2."""
    numbered = {name: re.fullmatch(r"(.*)_(\d+)", name) for name in named}
    if all(numbered.values()) and len({match[1] for match in numbered.values() if match}) == 1:
        return dict(sorted(named.items(), key=lambda item: int(item[0].rpartition("_")[2])))
    indices = [tensor["index"] for tensor in graph_tensors]
    return dict(sorted(named.items(), key=lambda item: indices.index(item[1]["index"])))
