"""Readers that split the fused ops of ONNX Runtime's optimizer into standard ONNX ops."""

from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from xbench.importers.onnx_layers import by_head, record_attention
from xbench.importers.onnx_nodes import READERS, OnnxNode, Reader, reads
from xbench.plugin.export import ExportedTensor

_DOMAIN = "com.microsoft."
# The attributes of an activation, in the order in which a fused op lists them.
_PARAMETERS = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "Elu": ("alpha",)}


def _plus(node: OnnxNode, x: ExportedTensor, *terms: Any) -> ExportedTensor:
    """Record the sum of x and each term that is present."""
    for term in filter(None, terms):
        x = node.op("Add", x, term)
    return x


def _gelu(form: str) -> Reader:
    return lambda node: node.op("Gelu", _plus(node, *node.inputs), approximate=form)


def _activated(node: OnnxNode, y: ExportedTensor, parameters: list[float]) -> ExportedTensor:
    """Record the activation that a fused node names, if it names one."""
    name = node.get("activation")
    if name == "Clip":
        return node.op(name, y, *parameters)
    if not name:
        return y
    return node.op(name, y, **dict(zip(_PARAMETERS.get(name, ()), parameters, strict=False)))


def _unfused(node: OnnxNode) -> dict[str, Any]:
    """Return a fused node's attributes without those of its activation."""
    return {key: value for key, value in node.attributes.items() if "activation" not in key}


READERS |= {
    f"{_DOMAIN}Gelu": _gelu("none"),
    f"{_DOMAIN}BiasGelu": _gelu("none"),
    f"{_DOMAIN}FastGelu": _gelu("tanh"),
}


@reads(f"{_DOMAIN}QuickGelu")
def _quick_gelu(node: OnnxNode) -> ExportedTensor:
    return node.op(
        "Mul", node.x, node.op("Sigmoid", node.op("Mul", node.x, node.get("alpha", 1.702)))
    )


@reads(f"{_DOMAIN}FusedConv")
def _fused_conv(node: OnnxNode) -> ExportedTensor:
    y = _plus(node, node.op("Conv", *node.inputs[:3], **_unfused(node)), *node.inputs[3:])
    return _activated(node, y, node.get("activation_params", []))


@reads(f"{_DOMAIN}FusedGemm")
def _fused_gemm(node: OnnxNode) -> ExportedTensor:
    parameters = [node.get(f"activation_{name}", 0.0) for name in ("alpha", "beta")]
    return _activated(node, node.op("Gemm", *node.inputs, **_unfused(node)), parameters)


@reads(f"{_DOMAIN}FusedMatMul")
def _fused_matmul(node: OnnxNode) -> ExportedTensor:
    operands = []
    for x, side in zip(node.inputs, "AB", strict=True):
        rank = len(x.shape)
        if node.get(f"transBatch{side}"):
            x = node.transposed(x, *range(1, rank - 1), 0, rank - 1)
        operands.append(node.transposed(x) if node.get(f"trans{side}") and rank > 1 else x)
    y = node.op("MatMul", *operands)
    alpha = node.get("alpha", 1.0)
    return y if alpha == 1 else node.op("Mul", y, alpha)


def _normalized(
    node: OnnxNode, op: str, total: ExportedTensor, weight: Any, bias: Any
) -> ExportedTensor:
    return node.step(op, [total, weight, bias], axes=1, eps=node.get("epsilon", 1e-12))


@reads(f"{_DOMAIN}SkipLayerNormalization")
def _skip_layer_norm(node: OnnxNode) -> list[Any]:
    x, skip, weight, shift, bias = node.operands(5)
    total = _plus(node, x, bias, skip)
    return [_normalized(node, "layer_norm", total, weight, shift), None, None, total]


@reads(f"{_DOMAIN}SkipSimplifiedLayerNormalization")
def _skip_rms_norm(node: OnnxNode) -> list[Any]:
    x, skip, weight, bias = node.operands(4)
    total = _plus(node, x, bias, skip)
    return [_normalized(node, "rms_norm", total, weight, None), None, None, total]


@reads(f"{_DOMAIN}EmbedLayerNormalization")
def _embedded(node: OnnxNode) -> list[Any]:
    ids, segments, words, places, kinds, weight, shift, mask, positions = node.operands(9)
    lookups = (
        (words, ids),
        (places, positions or np.arange(ids.shape[1])[None]),
        (kinds, segments),
    )
    total = _plus(node, *(node.op("Gather", table, rows) for table, rows in lookups if table))
    lengths = mask and node.op("ReduceSum", mask, [1], keepdims=0)
    return [_normalized(node, "layer_norm", total, weight, shift), lengths, total]


def _attention(node: OnnxNode, parts: list[Any], mask: Any, bias: Any) -> Any:
    """Record attention on q, k and v, with ONNX Runtime's padding mask and additive bias."""
    q, k, v = (by_head(node, x, node.get("num_heads")) for x in parts)
    batch, _, keys, _ = k.shape
    if mask and mask.shape == (batch,):  # the length of each sequence
        mask = node.op(
            "Less", np.arange(keys, dtype=mask.array.dtype), node.reshaped(mask, (batch, 1, 1, 1))
        )
    elif mask and mask.shape[-1] == keys and len(mask.shape) in (2, 3):
        mask = node.reshaped(node.op("Cast", mask, to=TensorProto.BOOL), (batch, 1, -1, keys))
    elif mask:
        return None
    if mask and bias:
        bias = node.op("Where", mask, bias, node.get("mask_filter_value", -1e4))
    return record_attention(
        node, [q, k, v, bias or mask], node.get("unidirectional"), node.get("scale")
    )


@reads(f"{_DOMAIN}Attention")
def _projected_attention(node: OnnxNode) -> Any:
    x, weight, shift, mask, past, bias = node.operands(6)
    if past or node.get("do_rotary"):
        return None
    joined = _plus(node, node.op("MatMul", x, weight), shift)
    sizes = node.get("qkv_hidden_sizes", [joined.shape[2] // 3] * 3)
    stops = np.cumsum(sizes).tolist()
    parts = [
        node.cut(joined, 2, slice(stop - size, stop))
        for size, stop in zip(sizes, stops, strict=True)
    ]
    return _attention(node, parts, mask, bias)


@reads(f"{_DOMAIN}MultiHeadAttention")
def _multi_head_attention(node: OnnxNode) -> Any:
    q, k, v, shift, mask, bias, past = node.operands(7)
    if past or not (k and v) or (shift and len(k.shape) == 4):
        return None
    stops = np.cumsum([x.shape[-1] for x in (q, k, v)]).tolist()
    parts = [
        _plus(node, x, shift and node.cut(shift, 0, slice(stop - x.shape[-1], stop)))
        for x, stop in zip((q, k, v), stops, strict=True)
    ]
    return _attention(replace(node, results=node.results[:1]), parts, mask, bias)
