"""Export a model to ONNX, and quantize an ONNX file with ONNX Runtime's own tools."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
from onnxruntime import quantization

from xbench.plugin import Conversion, Unsupported

# A protocol buffer holds at most 2 GiB, so larger weights must go in a second file.
_LARGEST_SINGLE_FILE = 2**30


def from_torch(job: Conversion) -> None:
    import torch

    torch.onnx.export(job.model, job.inputs, dynamo=True, verbose=False).save(job.output)


def from_tensorflow(job: Conversion) -> None:
    import tensorflow as tf
    import tf2onnx

    specs = [tf.TensorSpec(x.shape, x.dtype, f"input_{n}") for n, x in enumerate(job.inputs)]
    tf2onnx.convert.from_function(tf.function(job.model), specs, output_path=str(job.output))


class _CalibrationBatches(quantization.CalibrationDataReader):  # type: ignore[misc]
    """Feeds calibration batches to ONNX Runtime's static quantizer."""

    def __init__(self, feeds: Iterator[dict[str, Any]]) -> None:
        self._feeds = feeds

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def quantize(job: Conversion) -> None:
    """Quantize an ONNX file to int8 as ONNX Runtime's guide advises: statically for convolutional
    networks, and dynamically for transformers and recurrent ones."""
    assert job.float_file
    graph = onnx.load(job.float_file, load_external_data=False).graph
    ops = {node.op_type for node in graph.node}
    if ops.isdisjoint({"Conv", "Gemm", "MatMul", "LSTM", "Attention"}):
        raise Unsupported("it has no convolution or matrix product to quantize")
    size = sum(file.stat().st_size for file in job.float_file.parent.iterdir())
    is_large = size > _LARGEST_SINGLE_FILE
    with TemporaryDirectory() as folder:
        prepared = job.float_file
        # Preprocessing loses track of external data, so it gets a single file, if that fits.
        if not is_large:
            whole, prepared = Path(folder, "whole.onnx"), Path(folder, "prepared.onnx")
            onnx.save(onnx.load(job.float_file), whole)
            quantization.quant_pre_process(whole, prepared, skip_symbolic_shape=True)
        if ops.isdisjoint({"Conv", "ConvTranspose"}) and not ops.isdisjoint({"MatMul", "LSTM"}):
            quantization.quantize_dynamic(
                prepared,
                job.output,
                per_channel=True,
                reduce_range=job.int8_can_overflow,
                use_external_data_format=is_large,
            )
            return
        stored = {tensor.name for tensor in graph.initializer}
        names = [one.name for one in graph.input if one.name not in stored]
        quantization.quantize_static(
            prepared,
            job.output,
            _CalibrationBatches(dict(zip(names, batch, strict=True)) for batch in job.calibration),
            per_channel=True,
            reduce_range=job.int8_can_overflow,
            # With signed activations, x86 leaves every op before a residual branch in floating
            # point.
            activation_type=quantization.QuantType.QUInt8,
            use_external_data_format=is_large,
        )
