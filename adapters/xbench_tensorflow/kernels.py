"""Each op in TensorFlow. Convolution weights are [..., in, out], and dense ones [in, out]."""

from math import inf, pi
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

Sizes = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]


def _format(x: Tensor, channels_last: bool) -> str:
    spatial = "DHW"[2 - len(x.shape) :]
    return f"N{spatial}C" if channels_last else f"NC{spatial}"


def _on_image(spatial: Any, other: Any, channels_last: bool) -> list[Any]:
    """One entry per axis of an image, with `other` for the batch and the channels."""
    return [other, *spatial, other] if channels_last else [other, other, *spatial]


def _per_channel(vector: Tensor, x: Tensor, channels_last: bool) -> Tensor:
    return vector if channels_last else tf.reshape(vector, [-1, *[1] * (len(x.shape) - 2)])


def _padding(x: Tensor, span: Any, stride: Sizes, padding: Pairs, channels_last: bool) -> Any:
    """VALID or SAME where one of them is meant, as more kernels take those; else the list."""
    if not any(map(any, padding)):
        return "VALID"
    sizes = x.shape[1:-1] if channels_last else x.shape[2:]
    totals = [
        max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(sizes, span, stride, strict=True)
    ]
    if padding == tuple((total // 2, total - total // 2) for total in totals):
        return "SAME"
    return _on_image(map(list, padding), [0, 0], channels_last)


def _with_bias(y: Tensor, bias: Any, channels_last: bool) -> Tensor:
    if bias is None:
        return y
    layout = "N...C" if channels_last else "NC..."
    if y.dtype != tf.bfloat16:
        return tf.nn.bias_add(y, bias, layout)
    # Otherwise the bias's gradient is summed in bfloat16, and comes out far off.
    return tf.cast(tf.nn.bias_add(_widened(y), _widened(bias), layout), y.dtype)


def conv2d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
    channels_last: bool,
) -> Tensor:
    span = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    edges, layout = _padding(x, span, stride, padding, channels_last), _format(x, channels_last)
    dilated = max(dilation) > 1 and max(stride) == 1
    depthwise = groups > 1 and weight.shape[2] == 1 and stride[0] == stride[1]
    depthwise = depthwise and (dilated or max(dilation) == 1)
    # With a list, these have no CPU kernel, or crash the graph optimizer.
    if isinstance(edges, list) and (dilated or groups > 1):
        x, edges = tf.pad(x, edges), "VALID"
    if depthwise:
        weight = tf.reshape(weight, [*kernel, groups, -1])
        strides = _on_image(stride, 1, channels_last)
        y = tf.nn.depthwise_conv2d(x, weight, strides, edges, layout, dilation)
    elif dilated:  # on the CPU, only this call has a gradient
        y = tf.nn.convolution(x, weight, stride, edges, layout, dilation)
    else:
        y = tf.nn.conv2d(x, weight, stride, edges, layout, dilation)
    if groups > 1 and not depthwise:
        # This costs nothing, and stops a fusion with the next op into a kernel that has no groups.
        y = tf.ensure_shape(y, y.shape)
    return _with_bias(y, bias, channels_last)


def conv1d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
    channels_last: bool,
) -> Tensor:
    # As tf.nn.conv1d does, which takes no explicit padding.
    height = 1 if channels_last else 2
    y = conv2d(
        tf.expand_dims(x, height),
        weight=tf.expand_dims(weight, 0),
        bias=bias,
        kernel=(1, *kernel),
        stride=stride * 2,
        padding=((0, 0), *padding),
        dilation=(1, *dilation),
        groups=groups,
        channels_last=channels_last,
    )
    return tf.squeeze(y, height)


def conv3d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    channels_last: bool,
) -> Tensor:
    span = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    edges = _padding(x, span, stride, padding, channels_last)
    if isinstance(edges, list):
        x, edges = tf.pad(x, edges), "VALID"
    layout = _format(x, channels_last)
    if max(stride) > 1 and max(dilation) > 1:  # only this call takes both
        strides, dilations = (_on_image(sizes, 1, channels_last) for sizes in (stride, dilation))
        y = tf.nn.conv3d(x, weight, strides, edges, layout, dilations)
    else:
        y = tf.nn.convolution(x, weight, stride, edges, layout, dilation)
    return _with_bias(y, bias, channels_last)


def conv_transpose2d(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    output_shape: Sizes,
    channels_last: bool,
) -> Tensor:
    edges = (
        _on_image(map(list, padding), [0, 0], channels_last) if any(map(any, padding)) else "VALID"
    )
    layout = _format(x, channels_last)
    y = tf.nn.conv2d_transpose(x, weight, output_shape, stride, edges, layout, dilation)
    return _with_bias(y, bias, channels_last)


def max_pool2d(
    x: Tensor, *, kernel: Sizes, stride: Sizes, reach: Pairs, channels_last: bool, mode: str
) -> Tensor:
    edges = _padding(x, kernel, stride, reach, channels_last)
    if isinstance(edges, list) and mode == "compile":  # XLA's pool takes no explicit padding
        x, edges = tf.pad(x, edges, constant_values=-inf), "VALID"
    return tf.nn.max_pool2d(x, kernel, stride, edges, _format(x, channels_last))


def avg_pool2d(
    x: Tensor,
    *,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    count_padding: bool,
    reach: Pairs,
    divisor: Tensor,
    channels_last: bool,
) -> Tensor:
    edges, layout = _padding(x, kernel, stride, reach, channels_last), _format(x, channels_last)
    if edges == "VALID" or (edges == "SAME" and not count_padding):
        return tf.nn.avg_pool2d(x, kernel, stride, edges, layout)
    padded = tf.pad(x, _on_image(reach, (0, 0), channels_last))
    y = tf.nn.avg_pool2d(padded, kernel, stride, "VALID", layout)
    if count_padding and reach == padding:
        return y
    return y * (kernel[0] * kernel[1] / (divisor[..., None] if channels_last else divisor))


def global_avg_pool(x: Tensor, *, channels_last: bool) -> Tensor:
    rank = len(x.shape)
    return _mean(x, list(range(1, rank - 1) if channels_last else range(2, rank)))


def adaptive_avg_pool2d(x: Tensor, *, rows: Tensor, columns: Tensor, channels_last: bool) -> Tensor:
    (new_height, height), (new_width, width) = rows.shape, columns.shape
    if height % new_height == 0 and width % new_width == 0:
        cells = (height // new_height, width // new_width)
        return tf.nn.avg_pool2d(x, cells, cells, "VALID", _format(x, channels_last))
    return tf.einsum("nhwc,ih,jw->nijc" if channels_last else "nchw,ih,jw->ncij", x, rows, columns)


def upsample(x: Tensor, *, output_shape: Sizes, method: str) -> Tensor:
    return tf.cast(tf.image.resize(x, output_shape[1:3], method), x.dtype)


def dense(x: Tensor, *, weight: Tensor, bias: Any) -> Tensor:
    if len(x.shape) == 2:
        return _with_bias(tf.matmul(x, weight), bias, True)
    # One large product; left to broadcast, the weight's gradient is computed per sample.
    y = _with_bias(tf.matmul(tf.reshape(x, [-1, x.shape[-1]]), weight), bias, True)
    return tf.reshape(y, [*x.shape[:-1], -1])


def matmul(a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Tensor:
    return tf.matmul(a, b, transpose_a, transpose_b)


def embedding(ids: Tensor, *, weight: Tensor) -> Tensor:
    return tf.gather(weight, ids)


def parameter(*, weight: Tensor, output_shape: Sizes) -> Tensor:
    return tf.broadcast_to(weight, output_shape)


def _mean(x: Tensor, *axes: Any) -> Tensor:
    # In float16, TensorFlow's own sum overflows long before the mean would.
    if x.dtype == tf.float16:
        return tf.cast(tf.reduce_mean(_widened(x), *axes), x.dtype)
    return tf.reduce_mean(x, *axes)


def _widened(x: Tensor) -> Tensor:
    """Statistics need float32 at least."""
    return x if x.dtype == tf.float64 else tf.cast(x, tf.float32)


def batch_norm(
    x: Tensor,
    *,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
    frozen: bool,
    channels_last: bool,
) -> Any:
    scale, offset, mean, variance = map(_widened, (weight, bias, running_mean, running_var))
    channels = weight.shape[0]
    shape = [-1, 1, 1, channels] if channels_last else [x.shape[0], channels, 1, -1]
    image = x if len(x.shape) == 4 else tf.reshape(x, shape)
    if x.dtype != tf.float64:
        y, mean, variance, *_ = tf.raw_ops.FusedBatchNormV3(
            x=image,
            scale=scale,
            offset=offset,
            mean=mean,
            variance=variance,
            epsilon=eps,
            exponential_avg_factor=momentum,
            data_format=_format(image, channels_last),
            is_training=not frozen,
        )
    else:  # the fused kernel has no float64
        axes = [0, 1, 2] if channels_last else [0, 2, 3]
        moments = (mean, variance) if frozen else tf.nn.moments(image, axes)
        vectors = (_per_channel(v, image, channels_last) for v in (*moments, offset, scale))
        y = tf.nn.batch_normalization(image, *vectors, eps)
        count = x.shape.num_elements() // channels
        mean += momentum * (moments[0] - mean)
        variance += momentum * (moments[1] * count / max(count - 1, 1) - variance)
    y = y if len(x.shape) == 4 else tf.reshape(y, x.shape)
    return y if frozen else (y, tf.cast(mean, weight.dtype), tf.cast(variance, weight.dtype))


def layer_norm(x: Tensor, *, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    wide = _widened(x)
    mean, variance = tf.nn.moments(wide, [-1], keepdims=True)
    y = (wide - mean) * tf.math.rsqrt(variance + eps) * _widened(weight) + _widened(bias)
    return tf.cast(y, x.dtype)


def rms_norm(x: Tensor, *, weight: Tensor, eps: float) -> Tensor:
    wide = _widened(x)
    scale = tf.math.rsqrt(tf.reduce_mean(tf.square(wide), -1, keepdims=True) + eps)
    return tf.cast(wide * scale * _widened(weight), x.dtype)


def group_norm(
    x: Tensor, *, weight: Tensor, bias: Tensor, groups: int, eps: float, channels_last: bool
) -> Tensor:
    shape = [-1, groups, weight.shape[0] // groups] if channels_last else [groups, -1]
    grouped = tf.reshape(_widened(x), [x.shape[0], *shape])
    mean, variance = tf.nn.moments(grouped, [1, 3] if channels_last else [2], keepdims=True)
    unit = tf.reshape((grouped - mean) * tf.math.rsqrt(variance + eps), x.shape)
    scale, offset = (_per_channel(_widened(v), x, channels_last) for v in (weight, bias))
    return tf.cast(unit * scale + offset, x.dtype)


def local_response_norm(x: Tensor, *, size: int, alpha: float, beta: float, k: float) -> Tensor:
    if x.dtype == tf.float32:
        return tf.nn.local_response_normalization(x, size // 2, k, alpha / size, beta)
    # The library's kernel and its gradient exist together only for float32.
    squares = tf.pad(x * x, [[0, 0]] * 3 + [[size // 2] * 2])
    total = tf.add_n([squares[..., shift : shift + x.shape[3]] for shift in range(size)])
    return x * (k + alpha / size * total) ** -beta


def identity(x: Tensor) -> Tensor:
    return tf.identity(x)


def dropout(x: Tensor, *, rate: float) -> Tensor:
    return tf.nn.dropout(x, rate) if rate else x


def relu(x: Tensor) -> Tensor:
    return tf.nn.relu(x)


def relu6(x: Tensor) -> Tensor:
    return tf.nn.relu6(x)


def leaky_relu(x: Tensor, *, slope: float) -> Tensor:
    if x.dtype == tf.float64:  # the library's kernel rounds the slope to float32
        return tf.where(x > 0, x, slope * x)
    return tf.nn.leaky_relu(x, slope)


def gelu(x: Tensor, *, approximate: bool) -> Tensor:
    if x.dtype != tf.float64:
        return tf.nn.gelu(x, approximate)
    # The library's version rounds its constants to float32.
    if approximate:
        return x * (1 + tf.tanh((2 / pi) ** 0.5 * (x + 0.044715 * x**3))) / 2
    return x * tf.math.erfc(-x / 2**0.5) / 2


def silu(x: Tensor) -> Tensor:
    return tf.nn.silu(x)


def hardswish(x: Tensor) -> Tensor:
    return x * tf.nn.relu6(x + 3) / 6


def sigmoid(x: Tensor) -> Tensor:
    return tf.sigmoid(x)


def tanh(x: Tensor) -> Tensor:
    return tf.tanh(x)


def softmax(x: Tensor, *, axis: int) -> Tensor:
    return tf.nn.softmax(x, axis)


def _heads_first(x: Tensor, heads: int) -> Tensor:
    return tf.transpose(tf.reshape(x, [*x.shape[:2], heads, -1]), [0, 2, 1, 3])


def attention(
    *inputs: Tensor, heads: int, kv_heads: int, causal: bool, scale: float, dropout: float
) -> Tensor:
    q, k, v = inputs[:3] if len(inputs) > 1 else inputs * 3
    k, v = _heads_first(k, kv_heads), _heads_first(v, kv_heads)
    if kv_heads != heads:
        k, v = tf.repeat(k, heads // kv_heads, 1), tf.repeat(v, heads // kv_heads, 1)
    scores = tf.matmul(_heads_first(q * scale, heads), k, transpose_b=True)
    hidden = tf.constant(-inf, q.dtype)
    if len(inputs) == 4:
        mask = inputs[3][:, None]
        scores += tf.where(mask, tf.zeros((), q.dtype), hidden) if mask.dtype == tf.bool else mask
    if causal:
        past = tf.range(q.shape[1])[:, None] >= tf.range(k.shape[2])
        scores += tf.where(past, tf.zeros((), q.dtype), hidden)
    shares = tf.nn.softmax(scores)
    if dropout:
        shares = tf.nn.dropout(shares, dropout)
    return tf.reshape(tf.transpose(tf.matmul(shares, v), [0, 2, 1, 3]), q.shape)


def rotary(x: Tensor, *, heads: int, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = tf.split(tf.reshape(x, [*x.shape[:2], heads, -1]), 2, -1)
    return tf.reshape(tf.concat([a * cos - b * sin, b * cos + a * sin], -1), x.shape)


def _each_direction(run: Any, x: Tensor, weights: dict[str, Tensor]) -> Tensor:
    """`run` takes [tokens, batch, features] and one direction's four weights."""
    x, flat = tf.transpose(x, [1, 0, 2]), list(weights.values())
    y = run(x, *flat[:4])
    if flat[4:]:
        y = tf.concat([y, tf.reverse(run(tf.reverse(x, [0]), *flat[4:]), [0])], -1)
    return tf.transpose(y, [1, 0, 2])


def _fused_lstm(x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor) -> Tensor:
    # BlockLSTMV2 has the gates in the right order, but its registered gradient is wrong.
    def cell_before_forget(gates: Tensor) -> Tensor:
        i, f, g, o = tf.split(gates, 4, -1)
        return tf.concat([i, g, f, o], -1)

    zeros, unused = tf.zeros([x.shape[1], w_hh.shape[0]]), tf.zeros(w_hh.shape[:1])
    return tf.raw_ops.BlockLSTM(
        seq_len_max=tf.constant(x.shape[0], tf.int64),
        x=x,
        cs_prev=zeros,
        h_prev=zeros,
        w=cell_before_forget(tf.concat([w_ih, w_hh], 0)),
        wci=unused,
        wcf=unused,
        wco=unused,
        b=cell_before_forget(b_ih + b_hh),
        forget_bias=0.0,
        cell_clip=-1.0,
    ).h


def _looped_lstm(x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor) -> Tensor:
    def advance(carried: Any, from_input: Tensor) -> Any:
        i, f, g, o = tf.split(from_input + carried[0] @ w_hh, 4, -1)
        cell = tf.sigmoid(f) * carried[1] + tf.sigmoid(i) * tf.tanh(g)
        return tf.sigmoid(o) * tf.tanh(cell), cell

    zeros = tf.zeros([x.shape[1], w_hh.shape[0]], x.dtype)
    return tf.scan(advance, dense(x, weight=w_ih, bias=b_ih + b_hh), (zeros, zeros))[0]


def _looped_gru(x: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor, b_hh: Tensor) -> Tensor:
    def advance(hidden: Tensor, from_input: Tensor) -> Tensor:
        input_r, input_z, input_n = tf.split(from_input, 3, -1)
        hidden_r, hidden_z, hidden_n = tf.split(hidden @ w_hh + b_hh, 3, -1)
        r, z = tf.sigmoid(input_r + hidden_r), tf.sigmoid(input_z + hidden_z)
        return (1 - z) * tf.tanh(input_n + r * hidden_n) + z * hidden

    zeros = tf.zeros([x.shape[1], w_hh.shape[0]], x.dtype)
    return tf.scan(advance, dense(x, weight=w_ih, bias=b_ih), zeros)


def lstm(x: Tensor, *, mode: str, **weights: Tensor) -> Tensor:
    fused = x.dtype == tf.float32 and mode != "compile"  # XLA cannot compile the fused kernel
    return _each_direction(_fused_lstm if fused else _looped_lstm, x, weights)


def gru(x: Tensor, **weights: Tensor) -> Tensor:
    # The fused GRU cell resets before the product, which is another function.
    return _each_direction(_looped_gru, x, weights)


def reshape(x: Tensor, *, output_shape: Sizes) -> Tensor:
    return tf.reshape(x, output_shape)


flatten = reshape


def transpose(x: Tensor, *, axes: Sizes) -> Tensor:
    return tf.transpose(x, axes)


# Its tensors are dense, and never written to.
contiguous = clone = identity


def concat(*inputs: Tensor, axis: int) -> Tensor:
    return tf.concat(inputs, axis)


def slice(x: Tensor, *, axis: int, start: int, stop: int, step: int) -> Tensor:
    begin, end = [0] * axis + [start], [*x.shape[:axis], stop]
    return tf.strided_slice(x, begin, end, [1] * axis + [step])


def pad(x: Tensor, *, padding: Pairs, value: float) -> Tensor:
    return tf.pad(x, [(0, 0), *padding], constant_values=value)


def add(x: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        x = x + other
    return x


def mul(x: Tensor, *others: Tensor) -> Tensor:
    for other in others:
        x = x * other
    return x


def scale(x: Tensor, *, factor: float, offset: float) -> Tensor:
    y = x if factor == 1 else x * factor
    return y + offset if offset else y


def mean(x: Tensor, *, axes: Sizes, keep_axes: bool) -> Tensor:
    return _mean(x, axes, keep_axes)


def softmax_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return _mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))


def mse(prediction: Tensor, target: Tensor) -> Tensor:
    return _mean(tf.math.squared_difference(prediction, target))
