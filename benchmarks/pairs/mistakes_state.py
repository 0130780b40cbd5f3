"""Mistakes that a single output can hide: in caches, statistics, gradients and optimizers."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from . import Pair


@dataclass
class Cache:
    keys: Any
    values: Any
    length: int


def decode(q: Any, k: Any, v: Any, cache: Cache) -> Any:
    end = cache.length + 1
    cache.keys[:, end - 1 : end], cache.values[:, end - 1 : end] = k, v
    cache.length = end
    return functional.scaled_dot_product_attention(q, cache.keys[:, :end], cache.values[:, :end])


def decode_without_advancing(q: Any, k: Any, v: Any, cache: Cache) -> Any:
    # The length stays as it was, so the next token overwrites this one.
    end = cache.length + 1
    cache.keys[:, end - 1 : end], cache.values[:, end - 1 : end] = k, v
    return functional.scaled_dot_product_attention(q, cache.keys[:, :end], cache.values[:, :end])


def token_and_cache() -> tuple[Any, ...]:
    q, k, v = (torch.randn(4, 1, 8) for _ in range(3))
    return q, k, v, Cache(torch.randn(4, 32, 8), torch.randn(4, 32, 8), length=5)


def add_and_norm(x: Any, residual: Any) -> Any:
    residual += x
    return functional.rms_norm(residual, (16,))


def add_and_norm_without_store(x: Any, residual: Any) -> Any:
    # The next layer reads the sum from the residual, and it is never stored there.
    return functional.rms_norm(residual + x, (16,))


def lookup(table: Any, ids: Any) -> Any:
    return functional.embedding(ids, table)


class Lookup(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, table: Any, ids: Any) -> Any:
        ctx.save_for_backward(table, ids)
        return table[ids]

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        table, ids = ctx.saved_tensors
        table_grad = torch.zeros_like(table)
        # An id that occurs twice is added only once, as in a kernel without atomic adds.
        table_grad[ids] += grad
        return table_grad, None


def lookup_losing_repeats(table: Any, ids: Any) -> Any:
    return Lookup.apply(table, ids)


def table_and_ids() -> tuple[Any, ...]:
    return torch.randn(200, 8, requires_grad=True), torch.randint(200, (64,))


def softmax(x: Any) -> Any:
    return x.softmax(-1)


class Softmax(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        y = x.softmax(-1)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        (y,) = ctx.saved_tensors
        # The mean should be weighted by y. A constant gradient hides the difference.
        return y * (grad - grad.mean(-1, keepdim=True))


def softmax_unweighted_backward(x: Any) -> Any:
    return Softmax.apply(x)


class Head(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(16, 16)

    def forward(self, x: Any) -> Any:
        return functional.dropout(self.project(x), 0.02, self.training)


class HeadAlwaysDropping(Head):
    def forward(self, x: Any) -> Any:
        # The functional form assumes training unless it is told otherwise.
        return functional.dropout(self.project(x), 0.02)


class BiasedBatchNorm(nn.BatchNorm1d):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        if not self.training:
            return super().forward(x)
        variance, mean = torch.var_mean(x, 0, correction=0)
        self.num_batches_tracked.add_(1)
        self.running_mean.lerp_(mean.detach(), self.momentum)
        # Torch normalizes with the biased variance, but it stores the unbiased one.
        self.running_var.lerp_(variance.detach(), self.momentum)
        return (x - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias


def normalized_layers() -> list[Any]:
    return [nn.Linear(16, 16, bias=False), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 4)]


class Checkpointed(nn.Sequential):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        # The backward pass runs the layers again, along with any side effects they have.
        return checkpoint(super().forward, x, use_reentrant=False)


class Pooling(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(16, 4)

    def shares(self, lengths: Any) -> Any:
        return (torch.arange(12) < lengths[:, None]) / lengths[:, None]

    def forward(self, x: Any, lengths: Any) -> Any:
        return self.project((x * self.shares(lengths)[..., None]).sum(1))


class PoolingWithStaleMask(Pooling):
    cached: Any = None

    def shares(self, lengths: Any) -> Any:
        # The cache looks only at the batch size, so a new batch gets the old lengths.
        if self.cached is None or len(self.cached) != len(lengths):
            self.cached = super().shares(lengths)
        return self.cached


def sequences_and_lengths() -> tuple[Any, ...]:
    return torch.randn(8, 12, 16), torch.randint(1, 13, (8,))


def train_step(model: Any, optimizer: Any, x: Any, y: Any) -> Any:
    optimizer.zero_grad()
    loss = functional.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
    return loss.detach()


def train_step_without_clearing(model: Any, optimizer: Any, x: Any, y: Any) -> Any:
    # The first step is right because there are no old gradients yet.
    loss = functional.mse_loss(model(x), y)
    loss.backward()
    optimizer.step()
    return loss.detach()


def training_setup() -> tuple[Any, ...]:
    model = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    return model, optimizer, torch.randn(8, 16), torch.randn(8, 4)


def momentum_step(weight: Any, grad: Any, velocity: Any) -> Any:
    velocity.mul_(0.9).add_(grad)
    return weight.sub_(velocity, alpha=0.01)


def momentum_step_without_decay(weight: Any, grad: Any, velocity: Any) -> Any:
    # The product is thrown away, which is harmless only while the velocity is zero.
    velocity.mul(0.9)
    velocity.add_(grad)
    return weight.sub_(velocity, alpha=0.01)


def momentum_state() -> tuple[Any, ...]:
    return torch.randn(16, 16), torch.randn(16, 16), torch.zeros(16, 16)


def adam_step(weight: Any, grad: Any, state: dict[str, Any]) -> None:
    step = state["step"].add_(1)
    mean = state["mean"].lerp_(grad, 0.1) / (1 - 0.9**step)
    square = state["square"].lerp_(grad * grad, 0.001) / (1 - 0.999**step)
    weight -= 1e-3 * mean / (square.sqrt() + 1e-8)


def adam_step_fixed_correction(weight: Any, grad: Any, state: dict[str, Any]) -> None:
    # The bias correction of the first step is baked in, as when a graph is captured once.
    step = torch.ones_like(state["step"].add_(1))
    mean = state["mean"].lerp_(grad, 0.1) / (1 - 0.9**step)
    square = state["square"].lerp_(grad * grad, 0.001) / (1 - 0.999**step)
    weight -= 1e-3 * mean / (square.sqrt() + 1e-8)


def adam_state() -> tuple[Any, ...]:
    state = {"step": torch.tensor(0), "mean": torch.zeros(16, 16), "square": torch.zeros(16, 16)}
    return torch.randn(16, 16), torch.randn(16, 16), state


def clip(grads: list[Any], limit: float) -> Any:
    norm = torch.stack([grad.norm() for grad in grads]).norm()
    for grad in grads:
        grad.mul_((limit / norm).clamp(max=1))
    return norm


def clip_each(grads: list[Any], limit: float) -> Any:
    # The reported norm is right, but each tensor is clipped by its own norm.
    norms = torch.stack([grad.norm() for grad in grads])
    for grad, norm in zip(grads, norms, strict=True):
        grad.mul_((limit / norm).clamp(max=1))
    return norms.norm()


def gradients_and_limit() -> dict[str, Any]:
    return {"grads": [torch.randn(16, 16), torch.randn(16), torch.randn(4, 16)], "limit": 1.0}


STATE = [
    Pair(
        "cache length not advanced",
        decode,
        decode_without_advancing,
        {"args": token_and_cache, "inference": True},
    ),
    Pair(
        "residual not written back",
        add_and_norm,
        add_and_norm_without_store,
        {"input": ["x=16", "residual=16"], "inference": True},
    ),
    Pair("backward loses repeated ids", lookup, lookup_losing_repeats, {"args": table_and_ids}),
    Pair("softmax backward not weighted", softmax, softmax_unweighted_backward, {"input": "32"}),
    Pair(
        "dropout ignores eval mode",
        lambda: Head(),
        lambda: HeadAlwaysDropping(),
        {"input": "16", "inference": True},
    ),
    Pair(
        "biased running variance",
        lambda: nn.BatchNorm1d(16),
        lambda: BiasedBatchNorm(16),
        {"input": "16"},
    ),
    Pair(
        "checkpointing updates batch norm twice",
        lambda: nn.Sequential(*normalized_layers()),
        lambda: Checkpointed(*normalized_layers()),
        {"input": "16"},
    ),
    Pair(
        "mask cached from an earlier batch",
        lambda: Pooling(),
        lambda: PoolingWithStaleMask(),
        {"args": sequences_and_lengths},
    ),
    Pair(
        "gradients not cleared", train_step, train_step_without_clearing, {"args": training_setup}
    ),
    Pair(
        "momentum never decays",
        momentum_step,
        momentum_step_without_decay,
        {"args": momentum_state, "inference": True},
    ),
    Pair(
        "Adam bias correction stuck at step one",
        adam_step,
        adam_step_fixed_correction,
        {"args": adam_state, "inference": True},
    ),
    Pair(
        "gradients clipped one by one",
        clip,
        clip_each,
        {"args": gradients_and_limit, "inference": True},
    ),
]
