"""Lower a torch model to ExecuTorch with its XNNPACK back end, in floating point or in int8."""

from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

from xbench.plugin import Conversion, Unsupported


def _lower(model: Any, job: Conversion) -> None:
    exported = torch.export.export(model, job.inputs)
    program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    program = program.to_executorch()
    # Loading the file would fail too, but only its log would name the op.
    known = Runtime.get().operator_registry.operator_names
    for op in program.executorch_program.execution_plan[0].operators:
        if f"{op.name}.{op.overload}".removesuffix(".") not in known:
            raise Unsupported(f"ExecuTorch has no kernel for {op.name}")
    job.output.write_bytes(program.buffer)


def from_torch(job: Conversion) -> None:
    _lower(job.model, job)


def quantize(job: Conversion) -> None:
    """Quantize a torch model to int8, and lower it. As XNNPACK's guide advises, convolutional
    networks are quantized statically, and others dynamically."""
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    if not isinstance(job.model, torch.nn.Module):
        raise Unsupported("ExecuTorch quantizes a torch model before lowering it, and not a file")
    module = torch.export.export(job.model, job.inputs).module()
    has_convolutions = any("aten.conv" in str(node.target) for node in module.graph.nodes)
    config = xnnpack_quantizer.get_symmetric_quantization_config(
        is_per_channel=True, is_dynamic=not has_convolutions
    )
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
    if not has_convolutions:
        # This step serves only static quantization, and turns a transformer's indices into floats.
        quantizer.transform_for_annotation = lambda model: model
    prepared = prepare_pt2e(module, quantizer)
    for batch in job.calibration:
        pairs = zip(batch, job.inputs, strict=True)
        prepared(*(torch.tensor(array, dtype=example.dtype) for array, example in pairs))
    quantized = convert_pt2e(prepared)
    if not any("quantize" in str(node.target) for node in quantized.graph.nodes):
        raise Unsupported("it has no op that XNNPACK's quantizer takes")
    _lower(quantized, job)
