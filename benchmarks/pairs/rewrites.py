"""Forty pairs that agree. The rewritten kernels are here, and the rest are imported.

Some share a baseline with a mistake, so the check must tell the right version from the wrong one.
"""

from typing import Any

import torch
from torch.nn import functional

from . import Pair
from .mistakes import (
    GROUPED_QKV,
    PADDED,
    QKV,
    attention,
    grouped_attention,
    padded_attention,
    padded_labels,
    rotary,
    rotary_angles,
    token_loss,
    transcribe,
)
from .rewrites_loose import LOOSE
from .rewrites_models import MODELS


def padded_attention_fused(x: Any, mask: Any) -> Any:
    bias = (mask[:, None, :] == 0).to(x.dtype) * -1e9
    return functional.scaled_dot_product_attention(x, x, x, bias, scale=1 / 16)


def attention_online(q: Any, k: Any, v: Any) -> Any:
    peak = torch.full_like(q[..., :1], -torch.inf)
    total, out = torch.zeros_like(peak), torch.zeros_like(q)
    for keys, values in zip(k.split(16, -2), v.split(16, -2), strict=True):
        scores = q @ keys.mT / q.shape[-1] ** 0.5
        # The peak cancels out in the end, so it needs no gradient.
        new_peak = torch.maximum(peak, scores.detach().amax(-1, keepdim=True))
        weights, correction = (scores - new_peak).exp(), (peak - new_peak).exp()
        total = total * correction + weights.sum(-1, keepdim=True)
        out, peak = out * correction + weights @ values, new_peak
    return out / total


def grouped_attention_broadcast(q: Any, k: Any, v: Any) -> Any:
    return attention(q.unflatten(1, (-1, 2)), k[:, :, None], v[:, :, None]).flatten(1, 2)


def rotary_complex(x: Any) -> Any:
    pairs = torch.complex(x[..., 0::2], x[..., 1::2])
    return torch.view_as_real(pairs * torch.exp(1j * rotary_angles(x))).flatten(-2)


def token_loss_chunked(logits: Any, labels: Any) -> Any:
    chunks = zip(logits.split(32), labels.split(32), strict=True)
    total = sum(functional.cross_entropy(*chunk, reduction="sum") for chunk in chunks)
    return total / (labels != -100).sum()


def long_convolution(x: Any, taps: Any) -> Any:
    padded = functional.pad(x, (taps.shape[-1] - 1, 0))
    return functional.conv1d(padded, taps.flip(-1)[:, None], groups=len(taps))


def long_convolution_fft(x: Any, taps: Any) -> Any:
    # Doubling the length keeps the end of the signal from wrapping around to its start.
    length = x.shape[-1]
    spectrum = torch.fft.rfft(x, 2 * length) * torch.fft.rfft(taps, 2 * length)
    return torch.fft.irfft(spectrum)[..., :length]


def signal_and_taps() -> tuple[Any, ...]:
    return torch.randn(4, 6, 128, requires_grad=True), torch.randn(6, 128, requires_grad=True)


def linear_attention(q: Any, k: Any, v: Any) -> Any:
    scores = (functional.elu(q) + 1) @ (functional.elu(k) + 1).mT
    return scores @ v / scores.sum(-1, keepdim=True)


def linear_attention_reordered(q: Any, k: Any, v: Any) -> Any:
    q, k = functional.elu(q) + 1, functional.elu(k) + 1
    summary = torch.einsum("bsd,bse->bde", k, v)
    return q @ summary / torch.einsum("btd,bd->bt", q, k.sum(1))[..., None]


def swiglu(gate: Any, up: Any) -> Any:
    return gate * gate.sigmoid() * up


class SwiGLU(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, gate: Any, up: Any) -> Any:
        ctx.save_for_backward(gate, up)
        return functional.silu(gate).mul_(up)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        gate, up = ctx.saved_tensors
        sigmoid = gate.sigmoid()
        return grad * up * sigmoid * (1 + gate * (1 - sigmoid)), grad * gate * sigmoid


def swiglu_fused(gate: Any, up: Any) -> Any:
    return SwiGLU.apply(gate, up)


def neighbour_sums(adjacency: Any, features: Any) -> Any:
    return adjacency @ features


def neighbour_sums_sparse(adjacency: Any, features: Any) -> Any:
    return torch.sparse.mm(adjacency.to_sparse(), features)


def graph() -> tuple[Any, ...]:
    return (torch.rand(60, 60) < 0.05).float(), torch.randn(60, 8, requires_grad=True)


def recurrence(gate: Any, x: Any) -> Any:
    states = [x[:, 0]]
    for step in range(1, x.shape[1]):
        states.append(gate[:, step].sigmoid() * states[-1] + x[:, step])
    return torch.stack(states, 1)


def recurrence_by_doubling(gate: Any, x: Any) -> Any:
    decay, reach = gate.sigmoid(), 1
    while reach < x.shape[1]:
        x = x + decay * functional.pad(x[:, :-reach], (0, 0, reach, 0))
        decay = decay * functional.pad(decay[:, :-reach], (0, 0, reach, 0), value=1)
        reach *= 2
    return x


def bins(x: Any, edges: Any) -> Any:
    return (x[..., None] > edges).sum(-1)


def bins_by_search(x: Any, edges: Any) -> Any:
    # A binary search is right only because the edges are sorted.
    return torch.searchsorted(edges, x)


def values_and_edges() -> tuple[Any, ...]:
    return torch.randn(8, 50), torch.randn(15).sort().values


def solve(covariance: Any, targets: Any) -> Any:
    return torch.linalg.solve(covariance, targets)


def solve_by_cholesky(covariance: Any, targets: Any) -> Any:
    # This is right only because a covariance is symmetric and positive definite.
    return torch.cholesky_solve(targets, torch.linalg.cholesky(covariance))


def covariance_and_targets() -> tuple[Any, ...]:
    return torch.randn(12, 60).cov(), torch.randn(12, 3, requires_grad=True)


def confusion(truth: Any, guess: Any, classes: int) -> Any:
    return functional.one_hot(truth, classes).T @ functional.one_hot(guess, classes)


def confusion_by_counting(truth: Any, guess: Any, classes: int) -> Any:
    return torch.bincount(truth * classes + guess, minlength=classes**2).view(classes, classes)


def truth_and_guess() -> tuple[Any, ...]:
    return torch.randint(7, (200,)), torch.randint(7, (200,))


def mixture(x: Any, router: Any, experts: Any) -> Any:
    share, choice = (x @ router).softmax(-1).max(-1)
    chosen = functional.one_hot(choice, len(experts)) * share[:, None]
    return ((x @ experts).tanh() * chosen.T[..., None]).sum(0)


def mixture_dispatched(x: Any, router: Any, experts: Any) -> Any:
    share, choice = (x @ router).softmax(-1).max(-1)
    out = torch.zeros_like(x)
    for number, expert in enumerate(experts):
        rows = (choice == number).nonzero()[:, 0]
        out.index_add_(0, rows, (x[rows] @ expert).tanh() * share[rows, None])
    return out


def tokens_and_experts() -> tuple[Any, ...]:
    shapes = [(32, 16), (16, 4), (4, 16, 16)]
    return tuple((torch.randn(shape) / 2).requires_grad_() for shape in shapes)


def distances(a: Any, b: Any) -> Any:
    return (a[:, :, None] - b[:, None]).square().sum(-1)


def distances_by_product(a: Any, b: Any) -> Any:
    norms = a.square().sum(-1)[:, :, None] + b.square().sum(-1)[:, None]
    return torch.baddbmm(norms, a, b.mT, alpha=-2)


def transcribe_on_tensors(logits: Any) -> list[str]:
    paths = [path.unique_consecutive() for path in logits.argmax(-1)]
    return ["".join("-abcd"[token] for token in path[path != 0].tolist()) for path in paths]


REWRITES: list[Pair] = [
    Pair("fused attention with padding", padded_attention, padded_attention_fused, PADDED),
    Pair("online softmax with a short last block", attention, attention_online, QKV),
    Pair("shared heads broadcast", grouped_attention, grouped_attention_broadcast, GROUPED_QKV),
    Pair("rotary by complex product", rotary, rotary_complex, {"input": "12,16"}),
    Pair("loss in chunks", token_loss, token_loss_chunked, {"args": padded_labels}),
    Pair("FFT convolution", long_convolution, long_convolution_fft, {"args": signal_and_taps}),
    Pair("linear attention reordered", linear_attention, linear_attention_reordered, QKV),
    Pair("SwiGLU with its own backward", swiglu, swiglu_fused, {"input": ["gate=64", "up=64"]}),
    Pair("sparse adjacency", neighbour_sums, neighbour_sums_sparse, {"args": graph}),
    Pair("parallel scan", recurrence, recurrence_by_doubling, {"input": ["gate=21,8", "x=21,8"]}),
    Pair(
        "binary search in sorted edges",
        bins,
        bins_by_search,
        {"args": values_and_edges, "inference": True},
    ),
    Pair("Cholesky for a covariance", solve, solve_by_cholesky, {"args": covariance_and_targets}),
    Pair(
        "confusion matrix by counting",
        confusion,
        confusion_by_counting,
        {"args": truth_and_guess, "kwargs": {"classes": 7}, "inference": True},
    ),
    Pair("tokens sent to one expert", mixture, mixture_dispatched, {"args": tokens_and_experts}),
    Pair(
        "distances by product", distances, distances_by_product, {"input": ["a=10,16", "b=14,16"]}
    ),
    Pair(
        "CTC decoding on tensors",
        transcribe,
        transcribe_on_tensors,
        {"input": "30,5", "inference": True},
    ),
    *MODELS,
    *LOOSE,
]
