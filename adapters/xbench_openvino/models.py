"""Runs a model in OpenVINO's own format in a race."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import openvino

from xbench.plugin import Bound, DeclaredInput, ModelFile, Use

_PRECISIONS = {"f32": "float32", "bf16": "bfloat16", "f16": "float16", "i8": "int8", "u8": "int8"}
_PRODUCTS = ("Convolution", "Deconvolution", "FullyConnected", "MatMul", "RNNSeq", "RNNCell")


class OpenVinoFile(ModelFile):
    """An OpenVINO .xml file and its .bin weights, as a contender in a race on the CPU."""

    framework = "openvino"

    @cached_property
    def _core(self) -> Any:
        return openvino.Core()

    @cached_property
    def _model(self) -> Any:
        return self._core.read_model(self.code)

    def inputs(self) -> Sequence[DeclaredInput]:
        return [
            (_name(port, f"input_{number}"), _shape(port), port.element_type.to_dtype().name)
            for number, port in enumerate(self._model.inputs)
        ]

    def files(self) -> Sequence[Path]:
        weights = self.code.with_suffix(".bin")
        return [self.code, weights] if weights.is_file() else [self.code]

    def bind(self, adapter: Any, values: Any, use: Use) -> Bound:
        self.require_inference(use)
        config: dict[str, Any] = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": adapter.settings.threads,
        }
        if use.callers > 1:
            config["PERFORMANCE_HINT"] = "THROUGHPUT"
            config["PERFORMANCE_HINT_NUM_REQUESTS"] = str(use.callers)
        if use.full_precision:
            config["EXECUTION_MODE_HINT"] = "ACCURACY"
        compiled = self._core.compile_model(self._model, "CPU", config)
        names = [_name(port, f"output_{n}") for n, port in enumerate(compiled.outputs)]

        def new_call() -> Callable[..., Any]:
            request = compiled.create_infer_request()

            def run_alone(tensors: Sequence[Any]) -> dict[str, Any]:
                outputs = request.infer(tensors, share_inputs=True)
                return dict(zip(names, outputs.values(), strict=True))

            def run_on_a_stream(tensors: Sequence[Any]) -> dict[str, Any]:
                request.start_async(tensors, share_inputs=True)
                request.wait()
                return dict(zip(names, request.results.values(), strict=True))

            return self.by_position(run_on_a_stream if use.callers > 1 else run_alone)

        return Bound(new_call(), new_call=new_call, precision=_precision(compiled))


def _name(port: Any, default: str) -> str:
    return str(port.any_name) if port.names else default


def _shape(port: Any) -> list[int | None] | None:
    if port.partial_shape.rank.is_dynamic:
        return None
    return [axis.get_length() if axis.is_static else None for axis in port.partial_shape]


def _precision(compiled: Any) -> str:
    """Return the reduced precisions that a compiled model uses, such as "int8+bfloat16", or "".
    OpenVINO chooses bfloat16 by itself on CPUs that have it."""
    counts = Counter[str]()
    for node in compiled.get_runtime_model().get_ordered_ops():
        details = node.get_rt_info()
        precision = _PRECISIONS.get(details["runtimePrecision"].astype(str))
        is_narrow_float = precision in ("bfloat16", "float16")
        if precision and (is_narrow_float or details["layerType"].astype(str) in _PRODUCTS):
            counts[precision] += 1
    return "+".join(name for name in ("int8", "bfloat16", "float16") if counts[name])
