"""How MLX moves an array, differentiates and waits."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np

from xbench.plugin import Adapter, Program, Settings, kernels_in
from xbench_mlx import kernels


class MlxAdapter(Adapter):
    kernels = kernels_in(kernels)
    single_use_record = True
    pools_memory = True

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        mx.set_default_device(mx.cpu)

    def describe(self) -> dict[str, Any]:
        return {"version": mx.__version__}

    def weight_axes(self, op: str, weight: str) -> tuple[int, ...] | None:
        return (0, 2, 3, 1) if (op, weight) == ("conv2d", "weight") else None

    def to_device(self, array: Any, dtype: str) -> Any:
        return mx.array(array, getattr(mx, "bool_" if dtype == "bool" else dtype))

    def to_host(self, tensor: Any) -> Any:
        return np.array(tensor)

    def sync(self, outputs: Any) -> None:
        mx.eval(outputs)

    def record(self, program: Program) -> tuple[Any, Any]:
        arguments = program.variables, program.fixed, program.state, program.output_gradient
        output, gradients, _ = self.step(program)(*arguments)
        return output, gradients

    def backward(self, program: Program, saved: Any) -> Callable[[], Any]:
        # The output is computed by now and the gradients are not, so `sync` runs backward alone.
        return lambda: saved

    def step(self, program: Program) -> Callable[..., Any]:
        def step(variables: Any, fixed: Any, state: Any, output_gradient: Any) -> Any:
            def forward(*variables: Any) -> Any:
                nonlocal state
                output, state = program.function(variables, fixed, state)
                return output

            (output,), gradients = mx.vjp(forward, variables, [output_gradient])
            return output, gradients, state

        return step
