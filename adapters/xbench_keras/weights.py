"""Describes the layout of the weights of Keras's own layers."""

from dataclasses import replace
from typing import Any

from keras import layers

from xbench.plugin import ModelWeight

_PROJECTIONS = {"query": 0, "key": 1, "value": 2, "attention_output": 3}
_CONVOLUTIONS = (layers.Conv1D, layers.Conv2D, layers.Conv3D)
_TRANSPOSED = (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)
_DEPTHWISE = (layers.DepthwiseConv1D, layers.DepthwiseConv2D)
_SEPARABLE = (layers.SeparableConv1D, layers.SeparableConv2D)
_ATTENTION = (layers.MultiHeadAttention, layers.GroupQueryAttention)
# The place of each gate in torch's order. Keras puts a GRU's update gate before its reset gate.
_GATES = {layers.SimpleRNNCell: (0,), layers.LSTMCell: (0, 1, 2, 3), layers.GRUCell: (1, 0, 2)}


def with_layout(weight: ModelWeight, name: str, layer: Any, parent: Any) -> ModelWeight:
    """Return `weight` with the role and layout that match it across frameworks. It is the variable
    `name` of `layer`, and `parent` holds that layer."""
    rank = len(weight.shape)
    window = tuple(range(rank - 2))
    if isinstance(layer, layers.Embedding):
        return replace(weight, role="table")
    if gates := _GATES.get(type(layer)):
        if name == "bias":
            # A GRU may have a second bias, whose last part is scaled by the reset gate.
            return replace(
                weight, role="bias", output_axes=rank, places=gates + (1, 0, 3) * (rank - 1)
            )
        first = len(gates) if name == "recurrent_kernel" else 0
        places = tuple(first + gate for gate in gates)
        return replace(weight, role="matrix", axes=(1, 0), places=places)
    if isinstance(layer, layers.EinsumDense) and name in ("kernel", "bias"):
        weight = _with_einsum_layout(weight, name, layer.equation)
        if isinstance(parent, _ATTENTION) and layer.name in _PROJECTIONS:
            return replace(weight, module=weight.module[:-1], places=(_PROJECTIONS[layer.name],))
        return weight
    if not name.endswith("kernel"):
        return weight
    if isinstance(layer, _DEPTHWISE) or name == "depthwise_kernel":
        return replace(weight, role="matrix", axes=(rank - 2, rank - 1, *window), output_axes=2)
    if isinstance(layer, _TRANSPOSED):
        return replace(weight, role="matrix", axes=(rank - 2, rank - 1, *window))
    if isinstance(layer, (layers.Dense, *_CONVOLUTIONS, *_SEPARABLE)):
        return replace(weight, role="matrix", axes=(rank - 1, rank - 2, *window))
    return weight


def _with_einsum_layout(weight: ModelWeight, name: str, equation: str) -> ModelWeight:
    """Return an EinsumDense weight with its output axes first, as the equation gives them."""
    if name == "bias":
        return replace(weight, role="bias", output_axes=len(weight.shape))
    operands, output = equation.split("->")
    kept = [letter in output for letter in operands.split(",")[1]]
    axes = sorted(range(len(kept)), key=lambda axis: not kept[axis])
    return replace(weight, role="matrix", axes=tuple(axes), output_axes=sum(kept))
