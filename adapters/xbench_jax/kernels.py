"""Each op in JAX. Convolution weights are [..., in, out], and dense ones [in, out]."""

from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Sizes = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]


def _per_channel(vector: Array, x: Array, channels_last: bool) -> Array:
    return vector if channels_last else vector.reshape(-1, *[1] * (x.ndim - 2))


def _with_bias(y: Array, bias: Any, channels_last: bool) -> Array:
    if bias is None:
        return y
    if y.dtype.itemsize > 2:
        return y + _per_channel(bias, y, channels_last)
    # Otherwise the bias's gradient is summed in 16 bits, and comes out far off.
    return (_widened(y) + _per_channel(_widened(bias), y, channels_last)).astype(y.dtype)


def _on_image(spatial: Any, other: Any, channels_last: bool) -> tuple[Any, ...]:
    """One entry per axis of an image, with `other` for the batch and the channels."""
    return (other, *spatial, other) if channels_last else (other, other, *spatial)


def _dimensions(x: Array, channels_last: bool) -> tuple[str, str, str]:
    spatial = "DHW"[2 - x.ndim :]
    image = f"N{spatial}C" if channels_last else f"NC{spatial}"
    return image, f"{spatial}IO", image


def conv2d(
    x: Array,
    *,
    weight: Array,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
    channels_last: bool,
) -> Array:
    dimensions = _dimensions(x, channels_last)
    sizes = x.shape[1:-1] if channels_last else x.shape[2:]
    if any(n < k and s > 1 for n, k, s in zip(sizes, weight.shape, stride, strict=False)):
        # XLA can abort on the input's gradient, if it pads such an axis itself.
        x, padding = jnp.pad(x, _on_image(padding, (0, 0), channels_last)), ((0, 0),) * len(sizes)
    y = lax.conv_general_dilated(x, weight, stride, padding, None, dilation, dimensions, groups)
    return _with_bias(y, bias, channels_last)


conv1d = conv3d = conv2d


def conv_transpose2d(
    x: Array,
    *,
    weight: Array,
    bias: Any,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
    channels_last: bool,
) -> Array:
    # As lax.conv_transpose, which has no groups and by default does not flip the kernel.
    grouped = jnp.flip(weight, (0, 1)).reshape(*kernel, groups, -1, weight.shape[3])
    weight = grouped.swapaxes(2, 3).reshape(*kernel, grouped.shape[3], -1)
    edges = [
        ((k - 1) * d - before, (k - 1) * d - after + extra)
        for k, d, (before, after), extra in zip(
            kernel, dilation, padding, output_padding, strict=True
        )
    ]
    dimensions = _dimensions(x, channels_last)
    y = lax.conv_general_dilated(x, weight, (1, 1), edges, stride, dilation, dimensions, groups)
    return _with_bias(y, bias, channels_last)


def _pool(x: Array, start: float, combine: Any, window: Any, channels_last: bool) -> Array:
    kernel, stride, padding = window
    return lax.reduce_window(
        x,
        np.array(start, x.dtype),
        combine,
        _on_image(kernel, 1, channels_last),
        _on_image(stride, 1, channels_last),
        _on_image(padding, (0, 0), channels_last),
    )


def max_pool2d(
    x: Array, *, kernel: Sizes, stride: Sizes, reach: Pairs, channels_last: bool
) -> Array:
    return _pool(x, -np.inf, lax.max, (kernel, stride, reach), channels_last)


def avg_pool2d(
    x: Array, *, kernel: Sizes, stride: Sizes, reach: Pairs, divisor: Array, channels_last: bool
) -> Array:
    total = _pool(x, 0, lax.add, (kernel, stride, reach), channels_last)
    return total / (divisor[..., None] if channels_last else divisor)


def global_avg_pool(x: Array, *, channels_last: bool) -> Array:
    return x.mean(range(1, x.ndim - 1) if channels_last else range(2, x.ndim))


def adaptive_avg_pool2d(x: Array, *, rows: Array, columns: Array, channels_last: bool) -> Array:
    (new_height, height), (new_width, width) = rows.shape, columns.shape
    if height % new_height == 0 and width % new_width == 0:
        cells = (height // new_height, width // new_width)
        return _pool(x, 0, lax.add, (cells, cells, ((0, 0), (0, 0))), channels_last) / prod(cells)
    formula = "nhwc,ih,jw->nijc" if channels_last else "nchw,ih,jw->ncij"
    return jnp.einsum(formula, x, rows, columns)


def upsample(x: Array, *, output_shape: Sizes, method: str) -> Array:
    return jax.image.resize(x, output_shape, method)


def dense(x: Array, *, weight: Array, bias: Any) -> Array:
    return _with_bias(x @ weight, bias, True)


def matmul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def embedding(ids: Array, *, weight: Array) -> Array:
    return weight[ids]


def parameter(*, weight: Array, output_shape: Sizes) -> Array:
    return jnp.broadcast_to(weight, output_shape)


def _widened(x: Array) -> Array:
    """Statistics need float32 at least, which the other frameworks' fused kernels also use."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _moments(x: Array, axes: Any) -> tuple[Array, Array]:
    mean = x.mean(axes, keepdims=True)
    return mean, jnp.square(x - mean).mean(axes, keepdims=True)


def batch_norm(
    x: Array,
    *,
    weight: Array,
    bias: Array,
    running_mean: Array,
    running_var: Array,
    momentum: float,
    eps: float,
    frozen: bool,
    channels_last: bool,
) -> Any:
    wide = _widened(x)
    if frozen:
        mean, variance = (_per_channel(v, x, channels_last) for v in (running_mean, running_var))
    else:
        mean, variance = _moments(
            wide, range(x.ndim - 1) if channels_last else (0, *range(2, x.ndim))
        )
    scale = lax.rsqrt(variance + eps) * _per_channel(weight, x, channels_last)
    y = ((wide - mean) * scale + _per_channel(bias, x, channels_last)).astype(x.dtype)
    if frozen:
        return y
    count = x.size // weight.size
    new_mean = (1 - momentum) * running_mean + momentum * mean.ravel()
    new_var = (1 - momentum) * running_var + momentum * count / (count - 1) * variance.ravel()
    return y, new_mean.astype(weight.dtype), new_var.astype(weight.dtype)


def layer_norm(x: Array, *, weight: Array, bias: Array, eps: float) -> Array:
    wide = _widened(x)
    mean, variance = _moments(wide, -1)
    return ((wide - mean) * lax.rsqrt(variance + eps) * weight + bias).astype(x.dtype)


def rms_norm(x: Array, *, weight: Array, eps: float) -> Array:
    wide = _widened(x)
    scale = lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + eps)
    return (wide * scale * weight).astype(x.dtype)


def group_norm(
    x: Array, *, weight: Array, bias: Array, groups: int, eps: float, channels_last: bool
) -> Array:
    shape = (len(x), -1, groups, weight.size // groups) if channels_last else (len(x), groups, -1)
    grouped = _widened(x).reshape(shape)
    mean, variance = _moments(grouped, (1, 3) if channels_last else 2)
    unit = ((grouped - mean) * lax.rsqrt(variance + eps)).reshape(x.shape)
    y = unit * _per_channel(weight, x, channels_last) + _per_channel(bias, x, channels_last)
    return y.astype(x.dtype)


def local_response_norm(
    x: Array, *, size: int, alpha: float, beta: float, k: float, channels_last: bool
) -> Array:
    window = (1, 1, 1, size) if channels_last else (1, size, 1, 1)
    total = lax.reduce_window(x * x, np.array(0, x.dtype), lax.add, window, (1, 1, 1, 1), "SAME")
    return x * (k + alpha / size * total) ** -beta


def identity(x: Array) -> Array:
    return x


def dropout(x: Array, *, rate: float, key: Any) -> Any:
    if not rate:
        return x
    key, next_key = jax.random.split(key)
    return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0), next_key


def relu(x: Array) -> Array:
    return jax.nn.relu(x)


def relu6(x: Array) -> Array:
    return jax.nn.relu6(x)


def leaky_relu(x: Array, *, slope: float) -> Array:
    # jax.nn.leaky_relu has slope 1 at zero, where the other frameworks have `slope`.
    return jnp.where(x > 0, x, slope * x)


def gelu(x: Array, *, approximate: bool) -> Array:
    return jax.nn.gelu(x, approximate)


def silu(x: Array) -> Array:
    return jax.nn.silu(x)


def hardswish(x: Array) -> Array:
    return jax.nn.hard_swish(x)


def sigmoid(x: Array) -> Array:
    return jax.nn.sigmoid(x)


def tanh(x: Array) -> Array:
    return jnp.tanh(x)


def softmax(x: Array, *, axis: int) -> Array:
    return jax.nn.softmax(x, axis)


def attention(
    *inputs: Array, heads: int, kv_heads: int, causal: bool, scale: float, dropout: float, key: Any
) -> Any:
    q, k, v = inputs[:3] if len(inputs) > 1 else inputs * 3
    shape = q.shape
    q = q.reshape(*shape[:2], heads, -1)
    k, v = (x.reshape(*x.shape[:2], kv_heads, -1) for x in (k, v))
    given = inputs[3][:, None] if len(inputs) == 4 else None
    mask, bias = (given, None) if given is not None and given.dtype == bool else (None, given)
    # The library's attention has no dropout, and takes its softmax in float32. On the CPU it
    # refuses float16, and in bfloat16 a product of two vectors.
    vectors = q.dtype == jnp.bfloat16 and q.shape[1] == k.shape[1] == 1
    refused = (q.dtype == jnp.float16 or vectors) and jax.default_backend() == "cpu"
    if not dropout and q.dtype != jnp.float64 and not refused:
        y = jax.nn.dot_product_attention(q, k, v, bias, mask, scale=scale, is_causal=causal)
        return y.reshape(shape)
    k, v = (jnp.repeat(x, heads // kv_heads, 2) for x in (k, v))
    scores = jnp.einsum("nqhd,nkhd->nhqk", q, k) * scale + (0 if bias is None else bias)
    if causal:
        past = jnp.tri(*scores.shape[2:], dtype=bool)
        mask = past if mask is None else mask & past
    shares = jax.nn.softmax(scores, where=mask)
    if dropout:
        key, next_key = jax.random.split(key)
        kept = jax.random.bernoulli(key, 1 - dropout, shares.shape)
        shares = jnp.where(kept, shares / (1 - dropout), 0)
    y = jnp.einsum("nhqk,nkhd->nqhd", shares, v).reshape(shape)
    return (y, next_key) if dropout else y


def rotary(x: Array, *, heads: int, cos: Array, sin: Array) -> Array:
    a, b = jnp.split(x.reshape(*x.shape[:2], heads, -1), 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).reshape(x.shape)


def _lstm_cell(carried: Any, from_input: Array, from_hidden: Array) -> tuple[Array, ...]:
    i, f, g, o = jnp.split(from_input + from_hidden, 4, -1)
    cell = jax.nn.sigmoid(f) * carried[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(cell), cell


def _gru_cell(carried: Any, from_input: Array, from_hidden: Array) -> tuple[Array, ...]:
    input_r, input_z, input_n = jnp.split(from_input, 3, -1)
    hidden_r, hidden_z, hidden_n = jnp.split(from_hidden, 3, -1)
    r, z = jax.nn.sigmoid(input_r + hidden_r), jax.nn.sigmoid(input_z + hidden_z)
    return ((1 - z) * jnp.tanh(input_n + r * hidden_n) + z * carried[0],)


def _advance(carry: Any, from_input: Array) -> Any:
    # One function for every call, with the weights in the carry: a closure made anew would make
    # eager mode compile the loop each time.
    cell, weight, bias, carried = carry
    carried = cell(carried, from_input, carried[0] @ weight + bias)
    return (cell, weight, bias, carried), carried[0]


def _recur(cell: Any, states: int, x: Array, weights: dict[str, Array]) -> Array:
    outputs = []
    for suffix in ("", "_reverse")[: len(weights) // 4]:
        weight, bias = weights["weight_hh" + suffix], weights["bias_hh" + suffix]
        from_input = x.swapaxes(0, 1) @ weights["weight_ih" + suffix] + weights["bias_ih" + suffix]
        zeros = (jnp.zeros((len(x), len(weight)), x.dtype),) * states
        start = (jax.tree_util.Partial(cell), weight, bias, zeros)
        outputs.append(lax.scan(_advance, start, from_input, reverse=bool(suffix))[1])
    return jnp.concatenate(outputs, -1).swapaxes(0, 1)


def lstm(x: Array, **weights: Array) -> Array:
    return _recur(_lstm_cell, 2, x, weights)


def gru(x: Array, **weights: Array) -> Array:
    return _recur(_gru_cell, 1, x, weights)


def reshape(x: Array, *, output_shape: Sizes) -> Array:
    return x.reshape(output_shape)


flatten = reshape


def transpose(x: Array, *, axes: Sizes) -> Array:
    return x.transpose(axes)


contiguous = identity


def clone(x: Array) -> Array:
    return x.copy()


def concat(*inputs: Array, axis: int) -> Array:
    return jnp.concatenate(inputs, axis)


def slice(x: Array, *, axis: int, start: int, stop: int, step: int) -> Array:
    return lax.slice_in_dim(x, start, stop, step, axis)


def pad(x: Array, *, padding: Pairs, value: float) -> Array:
    return jnp.pad(x, ((0, 0), *padding), constant_values=value)


def add(x: Array, *others: Array) -> Array:
    for other in others:
        x = x + other
    return x


def mul(x: Array, *others: Array) -> Array:
    for other in others:
        x = x * other
    return x


def scale(x: Array, *, factor: float, offset: float) -> Array:
    y = x if factor == 1 else x * factor
    return y + offset if offset else y


def mean(x: Array, *, axes: Sizes, keep_axes: bool) -> Array:
    return x.mean(axes, keepdims=keep_axes)


def softmax_cross_entropy(logits: Array, labels: Array) -> Array:
    chosen = jnp.take_along_axis(logits, labels[..., None], -1)[..., 0]
    return (jax.nn.logsumexp(logits, -1) - chosen).mean()


def mse(prediction: Array, target: Array) -> Array:
    return jnp.square(prediction - target).mean()
