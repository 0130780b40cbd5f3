"""Honest rewrites that agree only once the user has said what may differ.

Each needs a tolerance, a choice of outputs, permission to overwrite an argument, or `same`.
"""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from . import Pair
from .mistakes import QKV, attention, padded_labels, token_loss, vote_counts
from .mistakes_ports import gelu


def feed_forward_layers() -> list[Any]:
    return [nn.Linear(32, 64), nn.SiLU(), nn.Linear(64, 32)]


class MixedPrecision(nn.Sequential):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        with torch.autocast(x.device.type, torch.bfloat16):
            return super().forward(x).float()


def gelu_by_sigmoid(x: Any) -> Any:
    return x * (1.702 * x).sigmoid()


def project(x: Any, weight: Any) -> Any:
    return x @ weight.T


def project_int8(x: Any, weight: Any) -> Any:
    scale = weight.abs().amax(1) / 127
    quantized = (weight / scale[:, None]).round().to(torch.int8)
    return x @ quantized.T.to(x.dtype) * scale


def activations_and_weight() -> tuple[Any, ...]:
    return torch.randn(8, 64), torch.randn(32, 64) / 8


def token_loss_with_normalizer(logits: Any, labels: Any) -> Any:
    # A fused loss returns its normalizer too, because the backward pass needs it.
    normalizer = logits.logsumexp(-1)
    losses = normalizer - logits.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    return losses[labels != -100].mean(), normalizer


def attention_with_weights(q: Any, k: Any, v: Any) -> Any:
    return attention(q, k, v), (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1)


def attention_without_weights(q: Any, k: Any, v: Any) -> Any:
    # A fused kernel never builds the weights, so it has none to return.
    return functional.scaled_dot_product_attention(q, k, v), None


def probabilities(logits: Any) -> Any:
    return (logits / 0.7).softmax(-1)


def probabilities_in_place(logits: Any) -> Any:
    logits.sub_(logits.amax(-1, keepdim=True)).div_(0.7).exp_()
    return logits.div_(logits.sum(-1, keepdim=True))


def moving_average(average: Any, weights: Any) -> Any:
    return {name: 0.99 * average[name] + 0.01 * weights[name] for name in average}


def moving_average_donated() -> Any:
    import jax

    # The result reuses the memory of the old average, which cannot be read afterwards.
    return jax.jit(moving_average, donate_argnums=0)


def average_and_weights() -> tuple[Any, ...]:
    import jax.numpy as jnp

    shapes = {"kernel": (16, 16), "bias": (16,)}
    return tuple(
        {name: jnp.asarray(np.random.randn(*shape), "float32") for name, shape in shapes.items()}
        for _ in range(2)
    )


def principal_axes(x: Any) -> Any:
    return torch.linalg.svd(x - x.mean(0), full_matrices=False).Vh[:3]


def principal_axes_from_covariance(x: Any) -> Any:
    return torch.linalg.eigh(x.T.cov()).eigenvectors.flip(1).T[:3]


def stretched_points() -> tuple[Any, ...]:
    # Distinct spreads keep the axes well apart, so only their signs are free.
    return (torch.randn(200, 6) * 0.5 ** torch.arange(6),)


def same_up_to_sign(a: Any, b: Any) -> bool:
    signs = np.sign((a * b).sum(-1, keepdims=True))
    return bool(np.allclose(a, signs * b, atol=1e-4))


def best_by_sorting(votes: Any) -> Any:
    values, indices = votes.sort(dim=-1, descending=True, stable=True)
    return values[:, :5], indices[:, :5]


def best_by_topk(votes: Any) -> Any:
    return tuple(votes.topk(5))


def same_up_to_ties(a: Any, b: Any) -> bool:
    """Needs equal values, and the same indices for each value above the last place."""
    (values, indices), (other_values, other_indices) = a, b
    if not np.array_equal(values, other_values):
        return False
    for row, ours, theirs in zip(values, indices, other_indices, strict=True):
        if len(set(theirs)) != len(theirs):
            return False
        if any(set(ours[row == v]) != set(theirs[row == v]) for v in row[row > row[-1]]):
            return False
    return True


def vocabulary(ids: Any) -> Any:
    return ids.unique()


def vocabulary_by_hashing(ids: Any) -> Any:
    return torch.tensor(list(dict.fromkeys(ids.flatten().tolist())))


def same_in_any_order(a: Any, b: Any) -> bool:
    return bool(np.array_equal(np.sort(a), np.sort(b)))


LOOSE = [
    Pair(
        "bfloat16 autocast",
        lambda: nn.Sequential(*feed_forward_layers()),
        lambda: MixedPrecision(*feed_forward_layers()),
        {"input": "32"},
    ),
    Pair("GELU approximated by a sigmoid", gelu, gelu_by_sigmoid, {"input": "64"}),
    Pair(
        "int8 weights", project, project_int8, {"args": activations_and_weight, "inference": True}
    ),
    Pair(
        "loss with an extra output", token_loss, token_loss_with_normalizer, {"args": padded_labels}
    ),
    Pair("attention weights not returned", attention_with_weights, attention_without_weights, QKV),
    Pair(
        "softmax that overwrites its logits",
        probabilities,
        probabilities_in_place,
        {"input": "100", "inference": True},
    ),
    Pair(
        "donated moving average",
        (moving_average, "jax"),
        (moving_average_donated, "jax:eager"),
        {"args": average_and_weights, "inference": True},
    ),
    Pair(
        "principal axes with other signs",
        principal_axes,
        principal_axes_from_covariance,
        {"args": stretched_points, "inference": True},
        same_up_to_sign,
    ),
    Pair(
        "top-k that breaks ties another way",
        best_by_sorting,
        best_by_topk,
        {"args": vote_counts, "inference": True},
        same_up_to_ties,
    ),
    Pair(
        "distinct ids in another order",
        vocabulary,
        vocabulary_by_hashing,
        {"input": ["ids=12:int64"], "inference": True},
        same_in_any_order,
    ),
]
