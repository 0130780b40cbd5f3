"""Honest rewrites of models and training steps, and correct ports."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from . import Pair
from .mistakes_ports import classifier, gru_arguments, gru_cell, key_and_batch, two_views
from .mistakes_state import Cache, Checkpointed, decode, token_and_cache, train_step, training_setup


class SeparateProjections(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(5)
        self.q, self.k, self.v = (nn.Linear(16, 16) for _ in range(3))

    def forward(self, x: Any) -> Any:
        return functional.scaled_dot_product_attention(self.q(x), self.k(x), self.v(x))


class FusedProjections(nn.Module):  # type: ignore[misc]
    def __init__(self, source: SeparateProjections) -> None:
        super().__init__()
        self.qkv = nn.Linear(16, 48)
        self.qkv.weight.data = torch.cat([part.weight.data for part in source.children()])
        self.qkv.bias.data = torch.cat([part.bias.data for part in source.children()])

    def forward(self, x: Any) -> Any:
        return functional.scaled_dot_product_attention(*self.qkv(x).chunk(3, -1))


class BooleanMask(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(16, 48)
        self.register_buffer("mask", torch.ones(12, 12, dtype=torch.bool).tril())

    def forward(self, x: Any) -> Any:
        q, k, v = self.qkv(x).chunk(3, -1)
        return (q @ k.mT / 4).masked_fill(~self.mask, -torch.inf).softmax(-1) @ v


class AdditiveMask(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(16, 48)
        # The buffer has the same name and shape, but its values are written another way.
        self.register_buffer("mask", torch.full((12, 12), -torch.inf).triu(1))

    def forward(self, x: Any) -> Any:
        q, k, v = self.qkv(x).chunk(3, -1)
        return torch.baddbmm(self.mask, q, k.mT, alpha=0.25).softmax(-1) @ v


def conv_block() -> Any:
    torch.manual_seed(6)
    conv, norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)
    nn.init.normal_(norm.weight, 1, 0.2)
    nn.init.normal_(norm.bias, 0, 0.2)
    norm.running_mean.normal_(0, 0.3)
    norm.running_var.uniform_(0.5, 1.5)
    return nn.Sequential(conv, norm, nn.SiLU())


def conv_block_folded() -> Any:
    conv, norm, activation = conv_block().eval()
    return nn.Sequential(nn.utils.fuse_conv_bn_eval(conv, norm), activation)


class ChannelsLast(nn.Sequential):  # type: ignore[misc]
    def forward(self, x: Any) -> Any:
        return super().forward(x.contiguous(memory_format=torch.channels_last))


def conv_block_channels_last() -> Any:
    # The batch norm cancels the bias of the convolution, so that gradient is only rounding noise.
    return ChannelsLast(*conv_block()).to(memory_format=torch.channels_last)


def dropout_layers() -> list[Any]:
    return [nn.Linear(16, 32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 4)]


def decode_by_index(q: Any, k: Any, v: Any, cache: Cache) -> Any:
    # A mask over the whole cache keeps the shapes the same from one token to the next.
    slot = torch.tensor([cache.length])
    cache.keys.index_copy_(1, slot, k)
    cache.values.index_copy_(1, slot, v)
    cache.length += 1
    filled = torch.arange(cache.keys.shape[1])[None] < cache.length
    return functional.scaled_dot_product_attention(q, cache.keys, cache.values, filled)


def rmsprop_step(weights: list[Any], grads: list[Any], squares: list[Any]) -> None:
    for weight, grad, square in zip(weights, grads, squares, strict=True):
        square.copy_(0.99 * square + 0.01 * grad**2)
        weight -= 1e-3 * grad / (square.sqrt() + 1e-8)


def rmsprop_step_foreach(weights: list[Any], grads: list[Any], squares: list[Any]) -> None:
    torch._foreach_mul_(squares, 0.99)
    torch._foreach_addcmul_(squares, grads, grads, 0.01)
    roots = torch._foreach_sqrt(squares)
    torch._foreach_add_(roots, 1e-8)
    torch._foreach_addcdiv_(weights, grads, roots, -1e-3)


def rmsprop_state() -> tuple[Any, ...]:
    shapes = [(16, 16), (16,), (4, 16)]
    draws = (torch.randn, torch.randn, torch.zeros)
    return tuple([draw(shape) for shape in shapes] for draw in draws)


def train_step_accumulated(model: Any, optimizer: Any, x: Any, y: Any) -> Any:
    optimizer.zero_grad(set_to_none=False)
    total = torch.zeros(())
    for inputs, targets in zip(x.split(3), y.split(3), strict=True):
        # The last piece is shorter, so each piece is weighted by its size.
        loss = functional.mse_loss(model(inputs), targets) * len(inputs) / len(x)
        loss.backward()
        total += loss.detach()
    optimizer.step()
    return total


def classifier_in_flax() -> Any:
    import jax.numpy as jnp
    from flax import nnx

    source = {name: value.numpy() for name, value in classifier().state_dict().items()}

    class Classifier(nnx.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            self.conv = nnx.Conv(3, 4, (3, 3), padding="VALID", rngs=nnx.Rngs(0))
            self.head = nnx.Linear(64, 5, rngs=nnx.Rngs(1))
            self.conv.kernel[...] = jnp.asarray(source["0.weight"].transpose(2, 3, 1, 0))
            self.conv.bias[...] = jnp.asarray(source["0.bias"])
            self.head.kernel[...] = jnp.asarray(source["3.weight"].T)
            self.head.bias[...] = jnp.asarray(source["3.bias"])

        def __call__(self, x: Any) -> Any:
            features = jnp.tanh(self.conv(x.transpose(0, 2, 3, 1)))
            return self.head(features.transpose(0, 3, 1, 2).reshape(len(x), -1))

    return Classifier()


def perceptron() -> Any:
    return nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.SiLU(), nn.Linear(16, 4))


def perceptron_in_flax() -> Any:
    from flax import nnx

    rngs = nnx.Rngs(0)
    return nnx.Sequential(
        nnx.Linear(16, 16, rngs=rngs),
        nnx.LayerNorm(16, epsilon=1e-5, rngs=rngs),
        nnx.silu,
        nnx.Linear(16, 4, rngs=rngs),
    )


def gru_cell_in_numpy(x: Any, hidden: Any, input_weight: Any, hidden_weight: Any) -> Any:
    x_reset, x_update, x_new = np.split(x @ input_weight.T, 3, axis=-1)
    h_reset, h_update, h_new = np.split(hidden @ hidden_weight.T, 3, axis=-1)
    reset = 1 / (1 + np.exp(-x_reset - h_reset))
    update = 1 / (1 + np.exp(-x_update - h_update))
    return (1 - update) * np.tanh(x_new + reset * h_new) + update * hidden


def two_views_mapped(key: Any, x: Any) -> Any:
    import jax

    noise = jax.vmap(lambda part: jax.random.normal(part, x.shape))(jax.random.split(key))
    return list(x + 0.1 * noise)


def embed_patches(images: Any, weight: Any) -> Any:
    return functional.conv2d(images, weight, stride=4).flatten(2).mT


def embed_patches_in_jax(images: Any, weight: Any) -> Any:
    import jax.numpy as jnp

    batch, channels, height, width = images.shape
    patches = images.reshape(batch, channels, height // 4, 4, width // 4, 4)
    return jnp.einsum("bchiwj,ocij->bhwo", patches, weight).reshape(batch, -1, len(weight))


def images_and_projection() -> tuple[Any, ...]:
    return torch.randn(4, 3, 8, 12), torch.randn(10, 3, 4, 4, requires_grad=True)


def returns(rewards: Any, discount: float) -> Any:
    totals = [torch.zeros_like(rewards[:, 0])]
    for reward in reversed(rewards.unbind(1)):
        totals.append(reward + discount * totals[-1])
    return torch.stack(totals[:0:-1], 1)


def returns_by_scan(rewards: Any, discount: float) -> Any:
    import jax

    def step(total: Any, reward: Any) -> Any:
        total = reward + discount * total
        return total, total

    return jax.lax.scan(step, jax.numpy.zeros_like(rewards[:, 0]), rewards.T, reverse=True)[1].T


MODELS = [
    Pair(
        "fused qkv projection",
        lambda: SeparateProjections(),
        lambda: FusedProjections(SeparateProjections()),
        {"input": "12,16", "inference": True},
    ),
    Pair("additive mask buffer", lambda: BooleanMask(), lambda: AdditiveMask(), {"input": "12,16"}),
    Pair("folded batch norm", conv_block, conv_block_folded, {"input": "3,8,8", "inference": True}),
    Pair("channels last in training", conv_block, conv_block_channels_last, {"input": "3,8,8"}),
    Pair(
        "checkpointing with dropout",
        lambda: nn.Sequential(*dropout_layers()),
        lambda: Checkpointed(*dropout_layers()),
        {"input": "16"},
    ),
    Pair(
        "cache with fixed shapes",
        decode,
        decode_by_index,
        {"args": token_and_cache, "inference": True},
    ),
    Pair(
        "foreach optimizer",
        rmsprop_step,
        rmsprop_step_foreach,
        {"args": rmsprop_state, "inference": True},
    ),
    Pair("gradient accumulation", train_step, train_step_accumulated, {"args": training_setup}),
    Pair("Flax port that copies its weights", classifier, classifier_in_flax, {"input": "3,6,6"}),
    Pair("Flax port with fresh weights", perceptron, perceptron_in_flax, {"input": "16"}),
    Pair(
        "GRU cell in NumPy",
        gru_cell,
        (gru_cell_in_numpy, "numpy"),
        {"args": gru_arguments, "inference": True},
    ),
    Pair("vmap over keys", (two_views, "jax"), (two_views_mapped, "jax"), {"args": key_and_batch}),
    Pair(
        "patch embedding as a JAX einsum",
        embed_patches,
        (embed_patches_in_jax, "jax"),
        {"args": images_and_projection},
    ),
    Pair(
        "Python loop as a JAX scan",
        returns,
        (returns_by_scan, "jax"),
        {"input": "20", "kwargs": {"discount": 0.95}},
    ),
]
