"""TensorFlow, in tf.function, channels-last."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from benchmarks.handwritten import (
    BATCH,
    BLOCK,
    LEARNING_RATE,
    RESNET18,
    RESNET_BATCH,
    STAGES,
    Calls,
)


def _normal(*shape: int) -> Tensor:
    return tf.random.normal(shape)


def _weight(*shape: int) -> Tensor:
    return tf.random.normal(shape, stddev=prod(shape[:-1]) ** -0.5)


def _both(name: str, layer: Callable[..., Tensor], *tensors: Tensor, skip: int = 0) -> Calls:
    yield name, "forward", partial(tf.function(layer, autograph=False), *tensors)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(tensors[skip:])
        y = layer(*tensors)
    backward = tf.function(lambda dy: tape.gradient(y, tensors[skip:], dy), autograph=False)
    yield name, "backward", partial(backward, _normal(*y.shape))


def _edges(cells: int) -> list[list[int]]:
    return [[0, 0], [cells, cells], [cells, cells], [0, 0]]


def _pool(x: Tensor) -> Tensor:
    return tf.nn.max_pool2d(x, 3, 2, "SAME" if x.shape[1] % 2 else _edges(1))


def _conv(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return tf.nn.bias_add(tf.nn.conv2d(x, w, 1, _edges(4)), b)


def _dense(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return tf.nn.bias_add(x @ w, b)


def _cross_entropy(labels: Tensor, logits: Tensor) -> Tensor:
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def layers() -> Calls:
    for n, channels, size, out in STAGES:
        operands = _normal(BATCH, size, size, channels), _weight(5, 5, channels, 32), _normal(32)
        yield from _both(f"conv{n}", _conv, *operands, skip=n == "1")
        yield from _both(f"relu{n}", lambda x: tf.nn.relu(x), _normal(BATCH, out, out, 32))
        yield from _both(f"pool{n}", _pool, _normal(BATCH, out, out, 32))
    yield from _both("flatten", lambda x: tf.reshape(x, [BATCH, -1]), _normal(BATCH, 8, 8, 32))
    yield from _both("fc1", _dense, _normal(BATCH, 2048), _weight(2048, 64), _normal(64))
    yield from _both("dropout", lambda x: tf.nn.dropout(x, 0.5), _normal(BATCH, 64))
    yield from _both("relu4", lambda x: tf.nn.relu(x), _normal(BATCH, 64))
    yield from _both("fc2", _dense, _normal(BATCH, 64), _weight(64, 10), _normal(10))
    yield from _both("loss", _cross_entropy, tf.range(BATCH) % 10, _normal(BATCH, 10), skip=1)


def _conv_norm(channels: int, filters: int, kernel: int, stride: int) -> Callable[[Tensor], Tensor]:
    w = tf.Variable(_weight(kernel, kernel, channels, filters))
    scale, shift = tf.Variable(tf.ones(filters)), tf.Variable(tf.zeros(filters))
    mean, variance = (tf.Variable(start(filters), trainable=False) for start in (tf.zeros, tf.ones))
    edges = "SAME" if stride == 1 or kernel == 1 else _edges(kernel // 2)

    def layer(x: Tensor) -> Tensor:
        y, new_mean, new_variance = tf.compat.v1.nn.fused_batch_norm(
            tf.nn.conv2d(x, w, stride, edges),
            scale,
            shift,
            mean,
            variance,
            1e-5,
            exponential_avg_factor=0.1,
        )
        mean.assign(new_mean)
        variance.assign(new_variance)
        return y

    return layer


def _linear(features: int, units: int) -> Callable[[Tensor], Tensor]:
    w, b = tf.Variable(_weight(features, units)), tf.Variable(tf.zeros(units))
    return lambda x: tf.reshape(_dense(tf.reshape(x, [-1, features]), w, b), [*x.shape[:-1], units])


def _layer_norm(features: int) -> Callable[[Tensor], Tensor]:
    scale, shift = tf.Variable(tf.ones(features)), tf.Variable(tf.zeros(features))

    def layer(x: Tensor) -> Tensor:
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-5) * scale + shift

    return layer


def _resnet_loss() -> Callable[[Tensor, Tensor], Tensor]:
    stem, head = _conv_norm(3, 64, 7, 2), _linear(512, 1000)
    blocks = [
        (
            _conv_norm(c, f, 3, s),
            _conv_norm(f, f, 3, 1),
            _conv_norm(c, f, 1, s) if s > 1 else tf.identity,
        )
        for c, f, s in RESNET18
    ]

    def loss(images: Tensor, labels: Tensor) -> Tensor:
        x = _pool(tf.nn.relu(stem(images)))
        for a, b, shortcut in blocks:
            x = tf.nn.relu(b(tf.nn.relu(a(x))) + shortcut(x))
        return _cross_entropy(labels, head(tf.reduce_mean(x, [1, 2])))

    return loss


def _block_loss() -> Callable[[Tensor, Tensor], Tensor]:
    batch, tokens, n, heads = BLOCK
    norm1, norm2, up, down = _layer_norm(n), _layer_norm(n), _linear(n, 4 * n), _linear(4 * n, n)
    *projections, out = (_linear(n, n) for _ in range(4))
    future = -1e9 * (1 - tf.linalg.band_part(tf.ones([tokens, tokens]), -1, 0))

    def loss(x: Tensor, target: Tensor) -> Tensor:
        h, swap = norm1(x), [0, 2, 1, 3]
        q, k, v = (
            tf.transpose(tf.reshape(f(h), [batch, tokens, heads, -1]), swap) for f in projections
        )
        shares = tf.nn.softmax(tf.matmul(q * (n // heads) ** -0.5, k, transpose_b=True) + future)
        x += out(tf.reshape(tf.transpose(shares @ v, swap), x.shape))
        return tf.reduce_mean(tf.square(x + down(tf.nn.gelu(up(norm2(x)))) - target))

    return loss


def _training(loss: Callable[..., Tensor], *batch: Tensor) -> Callable[[], Any]:
    def step(*batch: Tensor) -> Tensor:
        with tf.GradientTape() as tape:
            value = loss(*batch)
        weights = tape.watched_variables()
        for weight, gradient in zip(weights, tape.gradient(value, weights), strict=True):
            weight.assign_sub(LEARNING_RATE * gradient)
        return value

    return partial(tf.function(step, autograph=False), *batch)


def steps() -> Calls:
    images = _normal(RESNET_BATCH, 224, 224, 3)
    yield "resnet18", "step", _training(_resnet_loss(), images, tf.range(RESNET_BATCH))
    yield (
        "transformer_block",
        "step",
        _training(_block_loss(), _normal(*BLOCK[:3]), _normal(*BLOCK[:3])),
    )
