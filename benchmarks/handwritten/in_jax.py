"""JAX, compiled, channels-last."""

from collections.abc import Callable
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.handwritten import (
    BATCH,
    BLOCK,
    LEARNING_RATE,
    RESNET18,
    RESNET_BATCH,
    STAGES,
    Calls,
)

_GENERATOR = np.random.default_rng(0)


def _normal(*shape: int) -> Array:
    return jnp.asarray(_GENERATOR.standard_normal(shape, np.float32))


def _weight(*shape: int) -> Array:
    return jnp.asarray(_GENERATOR.standard_normal(shape, np.float32) / prod(shape[:-1]) ** 0.5)


def _both(name: str, layer: Callable[..., Array], *arrays: Array, skip: int = 0) -> Calls:
    forward = jax.jit(layer)
    yield name, "forward", lambda: jax.block_until_ready(forward(*arrays))
    y, pullback = jax.jit(lambda *a: jax.vjp(lambda *v: layer(*a[:skip], *v), *a[skip:]))(*arrays)
    backward, dy = jax.jit(lambda pullback, dy: pullback(dy)), _normal(*y.shape)
    yield name, "backward", lambda: jax.block_until_ready(backward(pullback, dy))


def _conv(x: Array, w: Array, stride: int, padding: int) -> Array:
    edges, layout = [(padding, padding)] * 2, ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, w, (stride, stride), edges, dimension_numbers=layout)


def _pool(x: Array) -> Array:
    edges = ((0, 0), (1, 1), (1, 1), (0, 0))
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), edges)


def _dense(x: Array, w: Array, b: Array) -> Array:
    return x @ w + b


def _dropout(key: Array, x: Array) -> Array:
    return jnp.where(jax.random.bernoulli(key, 0.5, x.shape), 2 * x, 0)


def _cross_entropy(labels: Array, logits: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def layers() -> Calls:
    for n, channels, size, out in STAGES:
        operands = _normal(BATCH, size, size, channels), _weight(5, 5, channels, 32), _normal(32)
        yield from _both(
            f"conv{n}", lambda x, w, b: _conv(x, w, 1, 4) + b, *operands, skip=n == "1"
        )
        yield from _both(f"relu{n}", jax.nn.relu, _normal(BATCH, out, out, 32))
        yield from _both(f"pool{n}", _pool, _normal(BATCH, out, out, 32))
    yield from _both("flatten", lambda x: x.reshape(BATCH, -1), _normal(BATCH, 8, 8, 32))
    yield from _both("fc1", _dense, _normal(BATCH, 2048), _weight(2048, 64), _normal(64))
    yield from _both("dropout", _dropout, jax.random.key(0), _normal(BATCH, 64), skip=1)
    yield from _both("relu4", jax.nn.relu, _normal(BATCH, 64))
    yield from _both("fc2", _dense, _normal(BATCH, 64), _weight(64, 10), _normal(10))
    yield from _both("loss", _cross_entropy, jnp.arange(BATCH) % 10, _normal(BATCH, 10), skip=1)


def _norm(x: Array, axes: Any, scale: Array, shift: Array) -> Array:
    variance = x.var(axes, keepdims=True)
    return (x - x.mean(axes, keepdims=True)) * (lax.rsqrt(variance + 1e-5) * scale) + shift


def _resnet_loss(weights: Any, running: Any, images: Array, labels: Array) -> Any:
    layers, statistics, updated = iter(weights["convs"]), iter(running), []

    def conv_norm(x: Array, stride: int) -> Array:
        (w, scale, shift), (mean, variance) = next(layers), next(statistics)
        x, axes = _conv(x, w, stride, len(w) // 2), (0, 1, 2)
        updated.append((0.9 * mean + 0.1 * x.mean(axes), 0.9 * variance + 0.1 * x.var(axes)))
        return _norm(x, axes, scale, shift)

    x = _pool(jax.nn.relu(conv_norm(images, 2)))
    for _, _, stride in RESNET18:
        h = conv_norm(jax.nn.relu(conv_norm(x, stride)), 1)
        x = jax.nn.relu(h + (conv_norm(x, stride) if stride > 1 else x))
    return _cross_entropy(labels, _dense(x.mean((1, 2)), *weights["head"])), updated


def _block_loss(weights: Any, unused: Any, x: Array, target: Array) -> Any:
    h = _norm(x, -1, *weights["norm1"])
    q, k, v = (_dense(h, *weights[name]).reshape(*x.shape[:2], BLOCK[3], -1) for name in "qkv")
    x += _dense(
        jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape), *weights["o"]
    )
    h = jax.nn.gelu(_dense(_norm(x, -1, *weights["norm2"]), *weights["up"]), approximate=False)
    return jnp.mean((x + _dense(h, *weights["down"]) - target) ** 2), unused


def _training(
    loss: Callable[..., Any], weights: Any, state: Any, *batch: Array
) -> Callable[[], None]:
    def update(weights: Any, state: Any, *batch: Array) -> Any:
        (value, state), gradients = jax.value_and_grad(loss, has_aux=True)(weights, state, *batch)
        return value, jax.tree.map(lambda w, g: w - LEARNING_RATE * g, weights, gradients), state

    compiled = jax.jit(update, donate_argnums=0)

    def step() -> None:
        nonlocal weights, state
        _, weights, state = jax.block_until_ready(compiled(weights, state, *batch))

    return step


def steps() -> Calls:
    shapes = [(7, 7, 3, 64)]
    for channels, filters, stride in RESNET18:
        shapes += [(3, 3, channels, filters), (3, 3, filters, filters)]
        shapes += [(1, 1, channels, filters)] * (stride > 1)
    convs = [(_weight(*shape), jnp.ones(shape[3]), jnp.zeros(shape[3])) for shape in shapes]
    running = [(jnp.zeros(shape[3]), jnp.ones(shape[3])) for shape in shapes]
    weights: Any = {"convs": convs, "head": (_weight(512, 1000), jnp.zeros(1000))}
    batch = _normal(RESNET_BATCH, 224, 224, 3), jnp.arange(RESNET_BATCH)
    yield "resnet18", "step", _training(_resnet_loss, weights, running, *batch)
    n = BLOCK[2]
    sizes = {**dict.fromkeys("qkvo", (n, n)), "up": (n, 4 * n), "down": (4 * n, n)}
    weights = {name: (_weight(*size), jnp.zeros(size[1])) for name, size in sizes.items()}
    weights |= {name: (jnp.ones(n), jnp.zeros(n)) for name in ("norm1", "norm2")}
    yield (
        "transformer_block",
        "step",
        _training(_block_loss, weights, (), _normal(*BLOCK[:3]), _normal(*BLOCK[:3])),
    )
