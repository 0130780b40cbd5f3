"""Convert a model with LiteRT's own converters, and quantize one with AI Edge Quantizer."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xbench.plugin import Conversion, Unsupported


def from_torch(job: Conversion) -> None:
    import litert_torch

    litert_torch.convert(job.model, job.inputs).export(str(job.output))


def _from_function(function: Callable[..., Any], job: Conversion) -> None:
    import tensorflow as tf

    def named_outputs(*inputs: Any) -> dict[str, Any]:
        return {f"output_{number}": y for number, y in enumerate(function(*inputs))}

    arrays = map(np.asarray, job.inputs)
    specs = [tf.TensorSpec(x.shape, x.dtype, f"input_{n}") for n, x in enumerate(arrays)]
    traced = tf.function(named_outputs, autograph=False).get_concrete_function(*specs)
    # The converter writes a signature only if it is given the owner of the variables.
    owner = tf.Module()
    owner.weights = list(traced.variables)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], owner)
    job.output.write_bytes(converter.convert())


def from_tensorflow(job: Conversion) -> None:
    _from_function(job.model, job)


def from_jax(job: Conversion) -> None:
    from jax.experimental import jax2tf

    _from_function(jax2tf.convert(job.model, with_gradient=False), job)


def quantize(job: Conversion) -> None:
    """Quantize a LiteRT file to int8. A network with convolutions is calibrated, and others get the
    dynamic recipe, which the quantizer's makers advise for transformers."""
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_quantizer import qtyping, quantizer, recipe

    from xbench_litert.models import inputs_and_outputs

    interpreter = Interpreter(str(job.float_file))
    ops = {op["op_name"] for op in interpreter._get_ops_details()}
    has_convolutions = any("CONV" in op for op in ops)
    if not has_convolutions and ops.isdisjoint({"FULLY_CONNECTED", "BATCH_MATMUL"}):
        raise Unsupported("it has no convolution or matrix product to quantize")
    tool = quantizer.Quantizer(str(job.float_file))
    ranges = None
    if has_convolutions:
        tool.load_quantization_recipe(recipe.static_wi8_ai8())
        # The file then takes and gives floating point, as the model does.
        for end in (qtyping.TFLOperationName.INPUT, qtyping.TFLOperationName.OUTPUT):
            tool.update_quantization_recipe(".*", end, algorithm_key="no_quantize")
        inputs, _ = inputs_and_outputs(interpreter)
        batches = [
            {
                name: array.astype(tensor["dtype"])
                for (name, tensor), array in zip(inputs.items(), batch, strict=True)
            }
            for batch in job.calibration
        ]
        signature = next(iter(interpreter.get_signature_list()), None)
        ranges = tool.calibrate({signature: batches}, num_threads=1)
    else:
        tool.load_quantization_recipe(recipe.dynamic_wi8_afp32())
    tool.quantize(ranges).export_model(job.output)
