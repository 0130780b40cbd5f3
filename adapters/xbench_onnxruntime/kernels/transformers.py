"""Implements attention and rotary position encoding as ONNX nodes."""

import numpy as np

from xbench_onnxruntime.graph import Symbol, node
from xbench_onnxruntime.kernels.shared import Shapes, Sizes


def attention(
    *inputs: Symbol,
    heads: int,
    kv_heads: int,
    causal: bool,
    scale: float,
    head_mask: bool,
    value_size: int,
    input_shapes: Shapes,
) -> Symbol:
    q, k, v = inputs[:3] if len(inputs) > 1 else inputs * 3
    mask = None
    if len(inputs) == 4:  # The kernel needs a row of the mask for every query.
        batch, queries, _ = input_shapes[0]
        mask = node(
            "Expand",
            inputs[3] if head_mask else node("Unsqueeze", inputs[3], (1,)),
            (batch, 1, queries, 1),
        )
    counts = {"q_num_heads": heads, "kv_num_heads": kv_heads}
    return node("Attention", q, k, v, mask, is_causal=int(causal), scale=float(scale), **counts)


def cached_attention(
    *inputs: Symbol,
    key_cache: Symbol,
    value_cache: Symbol,
    cache: int,
    heads: int,
    kv_heads: int,
    causal: bool,
    scale: float,
    head_mask: bool,
    value_size: int,
    input_shapes: Shapes,
    input_kinds: tuple[str, ...],
) -> tuple[Symbol, Symbol, Symbol]:
    q, k, v = inputs[:3] if len(inputs) > 1 else inputs * 3
    batch, queries, _ = input_shapes[0]
    _, new, _ = input_shapes[1] if len(input_shapes) > 1 else input_shapes[0]

    def by_head(x: Symbol, count: int) -> Symbol:
        return node("Transpose", node("Reshape", x, (0, 0, count, -1)), perm=(0, 2, 1, 3))

    def written(held: Symbol, x: Symbol) -> Symbol:
        rows = node("Reshape", by_head(x, kv_heads), (batch * kv_heads, new, -1))
        return node("TensorScatter", held, rows, np.full(batch * kv_heads, cache), axis=1)

    caches = written(key_cache, k), written(value_cache, v)
    mask = None
    needs_causal_mask = causal and new > 1  # A single new token sees every key.
    if len(inputs) == 4:  # The kernel needs a row of the mask for every query.
        mask = inputs[3] if head_mask else node("Unsqueeze", inputs[3], (1,))
        mask = node("Expand", mask, (batch, 1, queries, 1))
    if needs_causal_mask and cache:
        past = q.graph.initializer(np.tri(queries, cache + new, cache, dtype=bool))
        if mask and input_kinds[3] == "float":
            mask = node("Where", past, mask, -np.inf)
        else:
            mask = node("And", past, mask) if mask else past
    keys, values = (node("Reshape", x, (batch, kv_heads, cache + new, -1)) for x in caches)
    attributes = {"is_causal": int(needs_causal_mask and not cache), "scale": float(scale)}
    y = node("Attention", by_head(q, heads), keys, values, mask, **attributes)
    return node("Reshape", node("Transpose", y, perm=(0, 2, 1, 3)), (0, 0, -1)), *caches


def rotary(x: Symbol, *, heads: int, cos: Symbol, sin: Symbol, output_shape: Sizes) -> Symbol:
    batch, tokens, _ = output_shape
    tables = [node("Squeeze", table, (1,)) for table in (cos, sin)]
    positions = node("Expand", node("Range", x.graph.initializer(0), tokens, 1), (batch, 1))
    return node("RotaryEmbedding", x, *tables, positions, num_heads=heads)
