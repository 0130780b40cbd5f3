"""Mistakes in code that was moved to JAX, Flax or NumPy."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from . import Pair


def embedding_norm() -> Any:
    return nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 4))


def embedding_norm_default_epsilon() -> Any:
    from flax import nnx

    # Flax defaults to 1e-6 and torch to 1e-5, which matters when the variance is small.
    rngs = nnx.Rngs(0)
    return nnx.Sequential(nnx.LayerNorm(16, rngs=rngs), nnx.Linear(16, 4, rngs=rngs))


def small_embeddings() -> tuple[Any, ...]:
    return (0.02 * torch.randn(8, 12, 16),)


def gelu(x: Any) -> Any:
    return functional.gelu(x)


def gelu_jax_default(x: Any) -> Any:
    import jax

    # JAX uses the tanh approximation unless it is told not to.
    return jax.nn.gelu(x)


def batch_norm() -> Any:
    return nn.BatchNorm1d(16, momentum=0.1)


def batch_norm_same_momentum() -> Any:
    from flax import nnx

    # Momentum weighs the old average in Flax, but the new batch in torch.
    return nnx.BatchNorm(16, momentum=0.1, rngs=nnx.Rngs(0))


def classifier() -> Any:
    torch.manual_seed(3)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(64, 5))


def classifier_flattened_channels_last() -> Any:
    import jax.numpy as jnp
    from flax import nnx

    source = {name: value.numpy() for name, value in classifier().state_dict().items()}

    class Classifier(nnx.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            self.conv = nnx.Conv(3, 4, (3, 3), padding="VALID", rngs=nnx.Rngs(0))
            self.head = nnx.Linear(64, 5, rngs=nnx.Rngs(1))
            self.conv.kernel[...] = jnp.asarray(source["0.weight"].transpose(2, 3, 1, 0))
            self.conv.bias[...] = jnp.asarray(source["0.bias"])
            # The head still expects its features in channel-first order.
            self.head.kernel[...] = jnp.asarray(source["3.weight"].T)
            self.head.bias[...] = jnp.asarray(source["3.bias"])

        def __call__(self, x: Any) -> Any:
            features = jnp.tanh(self.conv(x.transpose(0, 2, 3, 1)))
            return self.head(features.reshape(len(x), -1))

    return Classifier()


def trained_norm() -> Any:
    torch.manual_seed(4)
    norm = nn.BatchNorm1d(16)
    nn.init.normal_(norm.weight, 1, 0.1)
    nn.init.normal_(norm.bias, 0, 0.1)
    norm.running_mean.normal_(0, 0.1)
    norm.running_var.uniform_(0.8, 1.2)
    return norm.eval()


def trained_norm_without_statistics() -> Any:
    import jax.numpy as jnp
    from flax import nnx

    # The running statistics are buffers, so copying the parameters leaves them behind.
    scale, bias = (jnp.asarray(p.detach().numpy()) for p in trained_norm().parameters())
    norm = nnx.BatchNorm(16, use_running_average=True, rngs=nnx.Rngs(0))
    norm.scale[...], norm.bias[...] = scale, bias
    return norm


def downsample(x: Any, weight: Any) -> Any:
    return functional.conv2d(x, weight, stride=2, padding=1)


def downsample_same_padding(x: Any, weight: Any) -> Any:
    import jax

    # At stride 2 on an even size, SAME pads only the bottom and the right.
    return jax.lax.conv(x, weight, (2, 2), "SAME")


def images_and_filters() -> tuple[Any, ...]:
    return torch.randn(4, 3, 8, 8), torch.randn(5, 3, 3, 3, requires_grad=True)


def standardize(x: Any) -> Any:
    return (x - x.mean(-1, keepdim=True)) / x.std(-1, keepdim=True)


def standardize_biased(x: Any) -> Any:
    # JAX divides the variance by n, and torch by n - 1.
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


def gru_cell(x: Any, hidden: Any, input_weight: Any, hidden_weight: Any) -> Any:
    return torch.gru_cell(x, hidden, input_weight, hidden_weight)


def gru_cell_early_reset(x: Any, hidden: Any, input_weight: Any, hidden_weight: Any) -> Any:
    x_reset, x_update, x_new = np.split(x @ input_weight.T, 3, axis=-1)
    w_reset, w_update, w_new = np.split(hidden_weight, 3)
    reset = 1 / (1 + np.exp(-x_reset - hidden @ w_reset.T))
    update = 1 / (1 + np.exp(-x_update - hidden @ w_update.T))
    # The textbook resets before the product, but torch resets after it.
    new = np.tanh(x_new + (reset * hidden) @ w_new.T)
    return (1 - update) * new + update * hidden


def gru_arguments() -> tuple[Any, ...]:
    return torch.randn(8, 6), torch.randn(8, 10), torch.randn(30, 6) / 4, torch.randn(30, 10) / 4


def median(x: Any) -> Any:
    return x.median(-1).values


def median_averaged(x: Any) -> Any:
    # Of two middle values, torch takes the lower and NumPy takes the mean.
    return np.median(x, axis=-1)


def motion(before: Any, after: Any) -> Any:
    return (after.short() - before.short()).abs().to(torch.uint8)


def motion_wrapping(before: Any, after: Any) -> Any:
    # An unsigned difference wraps around before its sign can be removed.
    return np.abs(after - before)


def frames() -> tuple[Any, ...]:
    return tuple(torch.randint(256, (4, 12, 12), dtype=torch.uint8) for _ in range(2))


def temporal_difference(value: Any, next_value: Any, reward: Any) -> Any:
    return functional.mse_loss(value, reward + 0.99 * next_value.detach())


def temporal_difference_moving_target(value: Any, next_value: Any, reward: Any) -> Any:
    # Without stop_gradient the loss is the same, but the target is trained too.
    return ((value - reward - 0.99 * next_value) ** 2).mean()


def two_views(key: Any, x: Any) -> Any:
    import jax

    return [x + 0.1 * jax.random.normal(part, x.shape) for part in jax.random.split(key)]


def two_views_one_key(key: Any, x: Any) -> Any:
    import jax

    # A key that is used twice gives the same noise twice.
    key, _ = jax.random.split(key)
    return [x + 0.1 * jax.random.normal(key, x.shape) for _ in range(2)]


def key_and_batch() -> tuple[Any, ...]:
    import jax

    batch = jax.numpy.asarray(np.random.randn(8, 16), "float32")
    return jax.random.key(np.random.randint(2**31)), batch


PORTS = [
    Pair(
        "layer norm with the default epsilon of Flax",
        embedding_norm,
        embedding_norm_default_epsilon,
        {"args": small_embeddings},
    ),
    Pair("exact GELU ported to the JAX default", gelu, (gelu_jax_default, "jax"), {"input": "64"}),
    Pair(
        "batch norm momentum read the other way",
        batch_norm,
        batch_norm_same_momentum,
        {"input": "16"},
    ),
    Pair(
        "head weights copied across a channels-last flatten",
        classifier,
        classifier_flattened_channels_last,
        {"input": "3,6,6"},
    ),
    Pair(
        "running statistics not copied",
        trained_norm,
        trained_norm_without_statistics,
        {"input": "16", "inference": True},
    ),
    Pair(
        "SAME padding at stride two",
        downsample,
        (downsample_same_padding, "jax"),
        {"args": images_and_filters},
    ),
    Pair("biased standard deviation", standardize, (standardize_biased, "jax"), {"input": "768"}),
    Pair(
        "GRU reset gate applied too early",
        gru_cell,
        (gru_cell_early_reset, "numpy"),
        {"args": gru_arguments, "inference": True},
    ),
    Pair(
        "median of an even count averaged",
        median,
        (median_averaged, "numpy"),
        {"input": "200", "inference": True},
    ),
    Pair(
        "unsigned pixels wrap around",
        motion,
        (motion_wrapping, "numpy"),
        {"args": frames, "inference": True},
    ),
    Pair(
        "detach lost in a port",
        temporal_difference,
        (temporal_difference_moving_target, "jax"),
        {"input": ["value=4", "next_value=4", "reward=4"]},
    ),
    Pair(
        "random key used twice",
        (two_views, "jax"),
        (two_views_one_key, "jax"),
        {"args": key_and_batch},
    ),
]
