"""Implements loss functions in JAX."""

import jax
import jax.numpy as jnp
from jax import Array

from xbench_jax.kernels.shared import Kernel


def softmax_cross_entropy(logits: Array, labels: Array) -> Array:
    chosen = jnp.take_along_axis(logits, labels[..., None], -1)[..., 0]
    return (jax.nn.logsumexp(logits, -1) - chosen).mean()


def huber_loss(x: Array, target: Array, *, delta: float) -> Array:
    error = jnp.abs(x - target)
    return jnp.where(error < delta, error * error / 2, delta * (error - delta / 2)).mean()


nll_loss: Kernel = lambda x, labels: -jnp.take_along_axis(x, labels[..., None], -1).mean()
mse: Kernel = lambda x, target: jnp.square(x - target).mean()
l1_loss: Kernel = lambda x, target: jnp.abs(x - target).mean()
smooth_l1_loss: Kernel = lambda x, target, *, beta: huber_loss(x, target, delta=beta) / beta
binary_cross_entropy: Kernel = lambda x, target: (
    -(target * jnp.log(x) + (1 - target) * jnp.log1p(-x)).mean()
)
binary_cross_entropy_with_logits: Kernel = lambda x, target: (
    jax.nn.softplus(x) - x * target
).mean()
kl_div: Kernel = lambda x, target: (target * (jnp.log(target) - x)).mean()
poisson_nll_loss: Kernel = lambda x, target: (jnp.exp(x) - target * x).mean()
