"""Implements attention and rotary position encoding in PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend


def _with_causal_mask(mask: Any, q: Tensor, keys: int, earlier: int) -> Tensor:
    """Return `mask` combined with a causal mask, given `earlier` cached tokens."""
    past = torch.ones(q.shape[1], keys, dtype=torch.bool, device=q.device).tril(earlier)
    if mask is None:
        return past
    return mask & past if mask.dtype == torch.bool else torch.where(past, mask, -torch.inf)


def _lacks_shared_heads(q: Tensor, k: Tensor, v: Tensor, mask: Any) -> bool:
    """Return whether key heads must be repeated. A GPU's fused kernels share heads only in 16 bits,
    and with a mask only cuDNN's does, which torch chooses on some cards."""
    if not q.is_cuda or (q.itemsize == 2 and mask is None):
        return False
    if q.itemsize > 2 or torch.compiler.is_compiling():  # Compiled code cannot query the kernel.
        return True
    choice = torch._fused_sdp_choice(q, k, v, mask, enable_gqa=True)
    return bool(choice != int(SDPBackend.CUDNN_ATTENTION))


def _by_head(x: Tensor, heads: int) -> Tensor:
    """Reshape to [batch, heads, tokens, size]. One token skips a view, which slows decoding."""
    batch, tokens, _ = x.shape
    if tokens == 1:
        return x.reshape(batch, heads, 1, -1)
    return x.reshape(batch, tokens, heads, -1).transpose(1, 2)


def _by_token(y: Tensor) -> Tensor:
    batch, _, tokens, _ = y.shape
    return (y if tokens == 1 else y.transpose(1, 2)).reshape(batch, tokens, -1)


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Any, **options: Any) -> Tensor:
    """Compute attention on tensors of shape [batch, heads, tokens, size]."""
    groups = q.shape[1] // k.shape[1]
    if groups == 1 or not _lacks_shared_heads(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=groups > 1, **options)
    if q.shape[2] == 1 and mask is None and not options["is_causal"]:
        # A group's heads can stand as its queries, and then no cache is copied.
        y = F.scaled_dot_product_attention(q.reshape(*k.shape[:2], groups, -1), k, v, **options)
        return y.reshape(*q.shape[:3], -1)
    k, v = k.repeat_interleave(groups, 1), v.repeat_interleave(groups, 1)
    return F.scaled_dot_product_attention(q, k, v, mask, **options)


def attention(
    *inputs: Tensor,
    heads: int,
    kv_heads: int,
    causal: bool,
    scale: float,
    dropout: float,
    head_mask: bool,
    value_size: int,
) -> Tensor:
    q, k, v = inputs[:3] if len(inputs) > 1 else inputs * 3
    mask = None if len(inputs) < 4 else inputs[3] if head_mask else inputs[3][:, None]
    if causal and mask is not None:
        mask = _with_causal_mask(mask, q, k.shape[1], 0)
    y = _attend(
        _by_head(q, heads),
        _by_head(k, kv_heads),
        v.unflatten(2, (kv_heads, value_size)).transpose(1, 2),
        mask,
        dropout_p=dropout,
        is_causal=causal and mask is None,
        scale=scale,
    )
    return _by_token(y)


def cached_attention(
    *inputs: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    cache: int,
    heads: int,
    kv_heads: int,
    causal: bool,
    scale: float,
    head_mask: bool,
    value_size: int,
) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v = inputs[:3] if len(inputs) > 1 else inputs * 3
    batch, new, _ = k.shape
    # Written through a view, a cache would be copied whole by torch.compile.
    for held, x in ((key_cache, k), (value_cache, v)):
        held[:, cache:] = (x if new == 1 else _by_head(x, kv_heads)).reshape(
            batch * kv_heads, new, -1
        )
    keys = key_cache.view(batch, kv_heads, cache + new, -1)
    values = value_cache.view(batch, kv_heads, cache + new, value_size)
    mask = None if len(inputs) < 4 else inputs[3] if head_mask else inputs[3][:, None]
    needs_causal_mask = causal and new > 1  # A single new token sees every key.
    if needs_causal_mask and (cache or mask is not None):
        mask = _with_causal_mask(mask, q, cache + new, cache)
    y = _attend(
        _by_head(q, heads),
        keys,
        values,
        mask,
        is_causal=needs_causal_mask and mask is None,
        scale=scale,
    )
    return _by_token(y), key_cache, value_cache


def rotary(x: Tensor, *, heads: int, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.reshape(*x.shape[:2], heads, -1).chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).flatten(2)
