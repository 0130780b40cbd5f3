"""Forty pairs that differ. The mistakes in kernels are here, and the rest are imported."""

from itertools import groupby
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from . import Pair
from .mistakes_ports import PORTS
from .mistakes_state import STATE


class LocalAttention(nn.Module):  # type: ignore[misc]
    def __init__(self, window: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(16, 48)
        self.register_buffer("visible", torch.ones(24, 24).tril().triu(1 - window).bool())

    def forward(self, x: Any) -> Any:
        return functional.scaled_dot_product_attention(*self.qkv(x).chunk(3, -1), self.visible)


class Positions(nn.Module):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        super().__init__()
        self.project = nn.Linear(8, 8)
        # The bfloat16 format cannot hold the odd numbers above 256.
        angles = torch.arange(264).to(dtype).float()[:, None] * 100 ** -(torch.arange(4) / 4)
        self.register_buffer("table", torch.cat([angles.sin(), angles.cos()], -1), persistent=False)

    def forward(self, x: Any) -> Any:
        return self.project(x + self.table)


def rotary_angles(x: Any) -> Any:
    length, width = x.shape[-2:]
    return torch.arange(length)[:, None] * 10000 ** -(torch.arange(0, width, 2) / width)


def rotary(x: Any) -> Any:
    cos, sin = rotary_angles(x).cos(), rotary_angles(x).sin()
    a, b = x[..., 0::2], x[..., 1::2]
    return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2)


def rotary_halves(x: Any) -> Any:
    cos, sin = rotary_angles(x).cos(), rotary_angles(x).sin()
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def attention(q: Any, k: Any, v: Any) -> Any:
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v


def grouped_attention(q: Any, k: Any, v: Any) -> Any:
    return attention(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1))


def grouped_attention_tiled(q: Any, k: Any, v: Any) -> Any:
    # This orders the heads 0, 1, 0, 1 where the queries expect 0, 0, 1, 1.
    return attention(q, k.repeat(1, 2, 1, 1), v.repeat(1, 2, 1, 1))


def attention_without_rescaling(q: Any, k: Any, v: Any) -> Any:
    peak = torch.full_like(q[..., :1], -torch.inf)
    total, out = torch.zeros_like(peak), torch.zeros_like(q)
    for keys, values in zip(k.split(16, -2), v.split(16, -2), strict=True):
        scores = q @ keys.mT / q.shape[-1] ** 0.5
        new_peak = torch.maximum(peak, scores.amax(-1, keepdim=True))
        weights = (scores - new_peak).exp()
        total = total * (peak - new_peak).exp() + weights.sum(-1, keepdim=True)
        # The output so far needs the same correction as the total.
        out, peak = out + weights @ values, new_peak
    return out / total


def log_partition(x: Any) -> Any:
    return x.logsumexp(-1)


def log_partition_whole_blocks(x: Any) -> Any:
    # The block count rounds down, so the last column of 1025 is never read.
    blocks = [x[:, i * 256 : (i + 1) * 256].logsumexp(-1) for i in range(x.shape[-1] // 256)]
    return torch.stack(blocks).logsumexp(0)


def window_sums(x: Any) -> Any:
    return x.unfold(1, 3, 1).sum(-1)


def window_sums_assumed_strides(x: Any) -> Any:
    # These strides are right only when the rows are contiguous.
    rows, columns = x.shape
    return x.as_strided((rows, columns - 2, 3), (columns, 1, 1)).sum(-1)


def transposed_signal() -> tuple[Any, ...]:
    return (torch.randn(20, 8).T,)


def contrastive(x: Any) -> Any:
    unit = functional.normalize(x, dim=-1)
    return (100 * unit @ unit.T).logsumexp(-1)


def contrastive_overflowing(x: Any) -> Any:
    # The exponential of anything above 88 is infinite in float32.
    unit = functional.normalize(x, dim=-1)
    return (100 * unit @ unit.T).exp().sum(-1).log()


def distance_buckets(ids: Any) -> Any:
    return (ids[:, :, None] - ids[:, None, :]) // 4


def distance_buckets_truncated(ids: Any) -> Any:
    # Division in C rounds toward zero, but division in Python rounds down.
    return torch.div(ids[:, :, None] - ids[:, None, :], 4, rounding_mode="trunc")


def cross_spectrum(a: Any, b: Any) -> Any:
    return torch.fft.rfft(a) * torch.fft.rfft(b).conj()


def cross_spectrum_conjugated(a: Any, b: Any) -> Any:
    # The real parts and the magnitudes are right, but every phase is reversed.
    return torch.fft.rfft(a).conj() * torch.fft.rfft(b)


def requantize(sums: Any) -> Any:
    return (sums / 64).round().clamp(-128, 127).to(torch.int8)


def requantize_by_shift(sums: Any) -> Any:
    # This rounds halves up, but round() sends them to the even neighbour.
    return ((sums + 32) >> 6).clamp(-128, 127).to(torch.int8)


def accumulators() -> tuple[Any, ...]:
    return (torch.randint(-8000, 8000, (16, 128), dtype=torch.int32),)


def top_five_mask(votes: Any) -> Any:
    return torch.zeros_like(votes, dtype=torch.bool).scatter(-1, votes.topk(5).indices, True)


def top_five_mask_by_threshold(votes: Any) -> Any:
    # A tie at the fifth place lets more than five through.
    return votes >= votes.topk(5).values[:, -1:]


def vote_counts() -> tuple[Any, ...]:
    return (torch.randint(100, (16, 64)),)


def token_loss(logits: Any, labels: Any) -> Any:
    return functional.cross_entropy(logits, labels, ignore_index=-100)


def token_loss_counting_padding(logits: Any, labels: Any) -> Any:
    # Padding adds nothing to the sum, but it still counts in the mean.
    return functional.cross_entropy(logits, labels, ignore_index=-100, reduction="none").mean()


def padded_labels() -> tuple[Any, ...]:
    labels = torch.randint(50, (100,))
    labels[-3:] = -100
    return torch.randn(100, 50, requires_grad=True), labels


def padded_attention(x: Any, mask: Any) -> Any:
    return (x @ x.mT / 16).masked_fill(mask[:, None, :] == 0, -1e9).softmax(-1) @ x


def padded_attention_zeroed_scores(x: Any, mask: Any) -> Any:
    # A score of zero still gets weight from the softmax.
    return (x @ x.mT / 16 * mask[:, None, :]).softmax(-1) @ x


def transcribe(logits: Any) -> list[str]:
    paths = logits.argmax(-1).tolist()
    return ["".join("-abcd"[token] for token, _ in groupby(path) if token) for path in paths]


def transcribe_blanks_first(logits: Any) -> list[str]:
    # A blank separates a double letter, so removing blanks first merges the two.
    paths = [filter(None, path) for path in logits.argmax(-1).tolist()]
    return ["".join("-abcd"[token] for token, _ in groupby(path)) for path in paths]


def prefill(q: Any, k: Any, v: Any) -> Any:
    return {"hidden": attention(q, k, v), "past": [(rotary(k), v)]}


def prefill_swapped(q: Any, k: Any, v: Any) -> Any:
    return {"hidden": attention(q, k, v), "past": [(v, rotary(k))]}


QKV = {"input": ["q=40,16", "k=40,16", "v=40,16"]}
GROUPED_QKV = {"input": ["q=4,10,8", "k=2,10,8", "v=2,10,8"]}
PADDED = {"input": ["x=12,16", "mask=12:int64"]}

MISTAKES: list[Pair] = [
    Pair(
        "sliding window one token too wide",
        lambda: LocalAttention(window=16),
        lambda: LocalAttention(window=17),
        {"input": "24,16"},
    ),
    Pair(
        "position table counted in bfloat16",
        lambda: Positions(torch.float32),
        lambda: Positions(torch.bfloat16),
        {"input": "264,8"},
    ),
    Pair("rotary halves for interleaved pairs", rotary, rotary_halves, {"input": "12,16"}),
    Pair(
        "shared heads in the wrong order", grouped_attention, grouped_attention_tiled, GROUPED_QKV
    ),
    Pair("online softmax output not rescaled", attention, attention_without_rescaling, QKV),
    Pair("tail block dropped", log_partition, log_partition_whole_blocks, {"input": "1025"}),
    Pair(
        "strides assumed contiguous",
        window_sums,
        window_sums_assumed_strides,
        {"args": transposed_signal, "inference": True},
    ),
    Pair("exponential overflows", contrastive, contrastive_overflowing, {"input": "16"}),
    Pair(
        "negative quotients truncated",
        distance_buckets,
        distance_buckets_truncated,
        {"input": ["ids=12:int64"], "inference": True},
    ),
    Pair(
        "conjugate on the wrong factor",
        cross_spectrum,
        cross_spectrum_conjugated,
        {"input": ["a=32", "b=32"], "inference": True},
    ),
    Pair(
        "halves rounded up and not to even",
        requantize,
        requantize_by_shift,
        {"args": accumulators, "inference": True},
    ),
    Pair(
        "top-k threshold keeps ties",
        top_five_mask,
        top_five_mask_by_threshold,
        {"args": vote_counts, "inference": True},
    ),
    Pair(
        "loss averaged over padding",
        token_loss,
        token_loss_counting_padding,
        {"args": padded_labels},
    ),
    Pair("padding scores set to zero", padded_attention, padded_attention_zeroed_scores, PADDED),
    Pair(
        "CTC blanks removed before repeats",
        transcribe,
        transcribe_blanks_first,
        {"input": "30,5", "inference": True},
    ),
    Pair("returned keys and values swapped", prefill, prefill_swapped, QKV),
    *PORTS,
    *STATE,
]
