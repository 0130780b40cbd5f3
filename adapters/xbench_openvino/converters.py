"""Convert a model with `openvino.convert_model`, and quantize one with NNCF."""

from collections.abc import Sequence
from typing import Any

import openvino

from xbench.plugin import Conversion

# The parameter in which each kind of call holds its program.
_JAX_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def _save(model: Any, job: Conversion) -> None:
    """Save a model with fixed input shapes, as other exporters do, and uncompressed weights."""
    model.reshape({number: list(x.shape) for number, x in enumerate(job.inputs)})
    openvino.save_model(model, job.output, compress_to_fp16=False)


def from_torch(job: Conversion) -> None:
    import torch

    # A TorchScript trace would silently freeze a branch on the data, which torch.export refuses.
    _save(openvino.convert_model(torch.export.export(job.model, job.inputs)), job)


def from_tensorflow(job: Conversion) -> None:
    import tensorflow as tf

    specs = [tf.TensorSpec(x.shape, x.dtype, f"input_{n}") for n, x in enumerate(job.inputs)]
    _save(openvino.convert_model(tf.function(job.model).get_concrete_function(*specs)), job)


def from_jax(job: Conversion) -> None:
    import jax

    traced = jax.make_jaxpr(job.model)(*job.inputs)
    inlined = jax.make_jaxpr(lambda *inputs: _without_calls(traced, inputs))(*job.inputs)
    _save(openvino.convert_model(inlined), job)


def _without_calls(program: Any, inputs: Sequence[Any]) -> list[Any]:
    """Evaluate a closed jaxpr with its nested calls inlined. OpenVINO cannot convert such calls,
    and even `jax.nn.relu` makes one."""
    jaxpr = program.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *inputs], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if hasattr(variable, "val") else values[variable]

    for equation in jaxpr.eqns:
        operands, primitive = list(map(read, equation.invars)), equation.primitive
        if primitive.name in _JAX_CALLS:
            results = _without_calls(equation.params[_JAX_CALLS[primitive.name]], operands)
        else:
            results = primitive.bind(*operands, **equation.params)
            results = results if primitive.multiple_results else [results]
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def from_file(job: Conversion) -> None:
    model = openvino.Core().read_model(job.model)
    openvino.save_model(model, job.output, compress_to_fp16=False)


def quantize(job: Conversion) -> None:
    import nncf

    model = openvino.Core().read_model(job.float_file)
    ops = {node.get_type_name() for node in model.get_ops()}
    has_attention = "ScaledDotProductAttention" in ops or {"Softmax", "MVN"} <= ops
    overflow_fix = nncf.OverflowFix.ENABLE if job.int8_can_overflow else None
    quantized = nncf.quantize(
        model,
        nncf.Dataset([list(batch) for batch in job.calibration]),
        subset_size=len(job.calibration),
        model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=overflow_fix),
    )
    openvino.save_model(quantized, job.output, compress_to_fp16=False)
