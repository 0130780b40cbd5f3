"""Prepare a quantized layer's weights for an adapter to pack."""

import numpy as np

from xbench.graph.values import Values
from xbench.lowering.codegen import Slot
from xbench.ops.quantization import quantized_weight
from xbench.plugin.adapter import Quantized


def quantized(slot: Slot, values: Values) -> Quantized:
    """Quantize the weight of the slot's layer, and return the integers, scales and bias."""
    node, graph = slot.node, values.graph
    assert node
    op, shapes = node.op, graph.input_shapes(node)
    arrays = {name: values.weight(node.weight_name(name)) for name in graph.node_weights(node)}
    integers, scales = quantized_weight(arrays["weight"], op.quantization_scheme or "")
    bias = arrays["bias"].astype(np.float32) if "bias" in arrays else None
    _, op = op.split_in_two(shapes) or (None, op)
    return Quantized(op.kernel_name, slot.placement.to_target(integers), scales, bias, dict(op))
