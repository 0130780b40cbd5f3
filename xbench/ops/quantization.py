"""The quantization schemes. Every framework gets the integers and scales that are made here."""

from math import prod
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator

from xbench.ops.attributes import folded
from xbench.ops.base import Array, Arrays, Shape, Weights
from xbench.ops.shared import Weighted

Int8 = Annotated[Literal["int8"] | None, BeforeValidator(folded)]
Int8OrInt4 = Annotated[Literal["int8", "int4"] | None, BeforeValidator(folded)]

# Without VNNI, x86 adds two products of bytes in 16 bits, which weights beyond 63 would overflow.
LARGEST = {"int8": 63, "int4": 7}
INT4_GROUP = 32
_STEPS = 255
# In float32, x / scale and x * (1 / scale) differ by up to this many quantization steps.
_NEAR_TIE = 1e-4


def quantized_weight(weight: Array, scheme: str) -> tuple[Array, Array]:
    """Quantize a weight. Return integers of its shape, and scales of shape [outputs, groups]."""
    size = INT4_GROUP if scheme == "int4" else weight[0].size
    groups = weight.astype(np.float32).reshape(len(weight), -1, size)
    scales = np.abs(groups).max(2) / np.float32(LARGEST[scheme])
    if scheme == "int4":  # a kernel holds these in the activations' dtype, which may be bfloat16
        scales = (scales.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
    scales[scales == 0] = 1
    groups /= scales[..., None]
    return np.rint(groups).astype(np.int8).reshape(weight.shape), scales


def quantized_bytes(shape: Shape, scheme: str) -> int:
    """Return the size of a quantized weight in bytes, including its float32 scales."""
    size = prod(shape)
    return size + 4 * shape[0] if scheme == "int8" else size // 2 + 4 * size // INT4_GROUP


def _dequantized_weight(weight: Array, scheme: str, dtype: np.dtype) -> Array:
    integers, scales = quantized_weight(weight, scheme)
    return np.reshape(
        integers.reshape(*scales.shape, -1) * scales[..., None].astype(dtype), weight.shape
    )


def _in_steps(x: Array) -> tuple[Array, float, float]:
    """Return x / scale, the scale and the zero point, as DynamicQuantizeLinear defines them."""
    low, high = min(float(x.min()), 0.0), max(float(x.max()), 0.0)
    scale = float(np.float32((high - low) / _STEPS)) or 1.0
    return x / scale, scale, float(np.rint(-low / scale))


def _dequantized_input(x: Array) -> Array:
    """Quantize an input to 8 bits, and convert it back to floats."""
    steps, scale, zero = _in_steps(x)
    return np.asarray(np.clip(np.rint(steps), -zero, _STEPS - zero) * scale)


class Quantizable(Weighted):
    """The base of ops that are linear in their input. A subclass may declare `quantize`."""

    @property
    def quantization_scheme(self) -> str | None:
        return getattr(self, "quantize", None)

    @property
    def kernel_name(self) -> str:
        return f"{self.name}_{self.quantization_scheme}" if self.quantization_scheme else self.name

    @property
    def inference_only_attribute(self) -> str | None:
        return "quantize" if self.quantization_scheme else None

    def in_float(self, inputs: Arrays, weights: Weights) -> Array:
        """Compute the op's output without any quantization."""
        raise NotImplementedError

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        if not self.quantization_scheme:
            return self.in_float(inputs, weights)
        x = _dequantized_input(inputs[0]) if self.quantization_scheme == "int8" else inputs[0]
        weight = _dequantized_weight(weights["weight"], self.quantization_scheme, x.dtype)
        return self.in_float([x], {**weights, "weight": weight})

    def tie_rounding_error(self, x: Array, weights: Weights) -> Array:
        """Estimate how far the output may move, if inputs halfway between two quantization levels
        can round either way."""
        steps, scale, _ = _in_steps(x)
        tied = (np.abs(steps % 1 - 0.5) < _NEAR_TIE).astype(x.dtype)
        squares = {name: np.square(w) * (name == "weight") for name, w in weights.items()}
        return np.asarray(scale * np.sqrt(self.in_float([tied], squares)))
