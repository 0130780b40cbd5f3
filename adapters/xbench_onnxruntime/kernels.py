"""Each op as ONNX nodes. Images are channels-first, and dense weights [in, out]."""

from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from xbench_onnxruntime.graph import Symbol, node

Sizes = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]
Shapes = tuple[Sizes, ...]


def _pads(padding: Pairs) -> list[int]:
    return [before for before, _ in padding] + [after for _, after in padding]


def conv2d(
    x: Symbol,
    *,
    weight: Symbol,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    dilation: Sizes,
    groups: int,
) -> Symbol:
    window = {"strides": stride, "pads": _pads(padding), "dilations": dilation}
    return node("Conv", x, weight, bias, group=groups, **window)


conv1d = conv3d = conv2d


def conv_transpose2d(
    x: Symbol,
    *,
    weight: Symbol,
    bias: Any,
    stride: Sizes,
    padding: Pairs,
    output_padding: Sizes,
    dilation: Sizes,
    groups: int,
) -> Symbol:
    window = {"strides": stride, "pads": _pads(padding), "dilations": dilation}
    return node(
        "ConvTranspose", x, weight, bias, group=groups, output_padding=output_padding, **window
    )


def max_pool2d(x: Symbol, *, kernel: Sizes, stride: Sizes, reach: Pairs) -> Symbol:
    return node("MaxPool", x, kernel_shape=kernel, strides=stride, pads=_pads(reach))


def avg_pool2d(
    x: Symbol,
    *,
    kernel: Sizes,
    stride: Sizes,
    padding: Pairs,
    reach: Pairs,
    count_padding: bool,
    divisor: Symbol,
) -> Symbol:
    window = {"kernel_shape": kernel, "strides": stride, "pads": _pads(reach)}
    y = node("AveragePool", x, count_include_pad=int(count_padding), **window)
    if not count_padding or reach == padding:
        return y
    # The cells that ceil_mode adds are not counted, where the padding is.
    return node("Div", y, node("Div", divisor, float(prod(kernel))))


def global_avg_pool(x: Symbol) -> Symbol:
    return node("Flatten", node("GlobalAveragePool", x))


def adaptive_avg_pool2d(
    x: Symbol, *, rows: Symbol, columns: Symbol, size: Sizes, input_shapes: Shapes
) -> Symbol:
    cells, left_over = zip(*map(divmod, input_shapes[0][2:], size), strict=True)
    if not any(left_over):
        return node("AveragePool", x, kernel_shape=cells, strides=cells)
    return node("MatMul", node("MatMul", rows, x), node("Transpose", columns))


def upsample(x: Symbol, *, output_shape: Sizes, method: str) -> Symbol:
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    how = nearest if method == "nearest" else {"mode": "linear"}
    return node("Resize", x, None, None, output_shape, **how)


def dense(x: Symbol, *, weight: Symbol, bias: Any) -> Symbol:
    y = node("MatMul", x, weight)
    return y if bias is None else node("Add", y, bias)


def matmul(
    a: Symbol, b: Symbol, *, transpose_a: bool, transpose_b: bool, output_shape: Sizes
) -> Symbol:
    *leading, rows, columns = range(len(output_shape))
    swapped = partial(node, "Transpose", perm=[*leading, columns, rows])
    return node("MatMul", swapped(a) if transpose_a else a, swapped(b) if transpose_b else b)


def embedding(ids: Symbol, *, weight: Symbol) -> Symbol:
    return node("Gather", weight, ids)


def parameter(*, weight: Symbol, output_shape: Sizes) -> Symbol:
    return node("Expand", weight, output_shape)


def batch_norm(
    x: Symbol,
    *,
    weight: Symbol,
    bias: Symbol,
    running_mean: Symbol,
    running_var: Symbol,
    momentum: float,
    eps: float,
    frozen: bool,
    output_shape: Sizes,
) -> Any:
    inputs = (x, weight, bias, running_mean)
    if frozen:
        return node("BatchNormalization", *inputs, running_var, epsilon=eps)
    # ONNX keeps the biased variance, where the others keep the unbiased one.
    biasing = 1 - output_shape[1] / prod(output_shape)
    training = {"epsilon": eps, "momentum": 1.0 - momentum, "training_mode": 1}
    biased = node("Mul", running_var, biasing)
    y, mean, biased = x.graph.add("BatchNormalization", (*inputs, biased), 3, training)
    return y, mean, node("Div", biased, biasing)


def layer_norm(x: Symbol, *, weight: Symbol, bias: Symbol, eps: float) -> Symbol:
    return node("LayerNormalization", x, weight, bias, epsilon=eps)


def rms_norm(x: Symbol, *, weight: Symbol, eps: float) -> Symbol:
    return node("RMSNormalization", x, weight, epsilon=eps)


def group_norm(x: Symbol, *, weight: Symbol, bias: Symbol, groups: int, eps: float) -> Symbol:
    return node("GroupNormalization", x, weight, bias, num_groups=groups, epsilon=eps)


def local_response_norm(x: Symbol, *, size: int, alpha: float, beta: float, k: float) -> Symbol:
    return node("LRN", x, size=size, alpha=float(alpha), beta=float(beta), bias=float(k))


def identity(x: Symbol) -> Symbol:
    return x


def dropout(x: Symbol, *, rate: float) -> Symbol:
    return node("Dropout", x, float(rate), True) if rate else x


def relu(x: Symbol) -> Symbol:
    return node("Relu", x)


def relu6(x: Symbol) -> Symbol:
    return node("Clip", x, 0.0, 6.0)


def leaky_relu(x: Symbol, *, slope: float) -> Symbol:
    return node("LeakyRelu", x, alpha=float(slope))


def gelu(x: Symbol, *, approximate: bool) -> Symbol:
    return node("Gelu", x, approximate="tanh" if approximate else "none")


def silu(x: Symbol) -> Symbol:
    return node("Mul", x, node("Sigmoid", x))


def hardswish(x: Symbol) -> Symbol:
    return node("HardSwish", x)


def sigmoid(x: Symbol) -> Symbol:
    return node("Sigmoid", x)


def tanh(x: Symbol) -> Symbol:
    return node("Tanh", x)


def softmax(x: Symbol, *, axis: int) -> Symbol:
    return node("Softmax", x, axis=axis)


def attention(
    *inputs: Symbol, heads: int, kv_heads: int, causal: bool, scale: float, input_shapes: Shapes
) -> Symbol:
    q, k, v = inputs[:3] if len(inputs) > 1 else inputs * 3
    mask = None
    if len(inputs) == 4:  # the kernel wants a row for every query
        batch, queries, _ = input_shapes[0]
        mask = node("Expand", node("Unsqueeze", inputs[3], (1,)), (batch, 1, queries, 1))
    counts = {"q_num_heads": heads, "kv_num_heads": kv_heads}
    return node("Attention", q, k, v, mask, is_causal=int(causal), scale=float(scale), **counts)


def rotary(x: Symbol, *, heads: int, cos: Symbol, sin: Symbol, output_shape: Sizes) -> Symbol:
    batch, tokens, _ = output_shape
    tables = [node("Squeeze", table, (1,)) for table in (cos, sin)]
    positions = np.tile(np.arange(tokens), (batch, 1))
    return node("RotaryEmbedding", x, *tables, positions, num_heads=heads)


def _recurrence(
    op: str, gates: Sizes, x: Symbol, units: int, weights: dict[str, Symbol], **attributes: Any
) -> Symbol:
    """`gates` is ONNX's order of them. The session reorders the weights once, as constants."""
    rows = np.concatenate([gate * units + np.arange(units) for gate in gates])
    suffixes = ("", "_reverse")[: len(weights) // 4]

    def stacked(name: str) -> Symbol:
        parts = [node("Gather", weights[name + suffix], rows[None]) for suffix in suffixes]
        return node("Concat", *parts, axis=0)

    y = node(
        op,
        node("Transpose", x, perm=(1, 0, 2)),
        stacked("weight_ih"),
        stacked("weight_hh"),
        node("Concat", stacked("bias_ih"), stacked("bias_hh"), axis=1),
        hidden_size=units,
        direction="bidirectional" if len(suffixes) == 2 else "forward",
        **attributes,
    )
    return node("Reshape", node("Transpose", y, perm=(2, 0, 1, 3)), (0, 0, -1))


def lstm(x: Symbol, *, units: int, **weights: Symbol) -> Symbol:
    return _recurrence("LSTM", (0, 3, 1, 2), x, units, weights)


def gru(x: Symbol, *, units: int, **weights: Symbol) -> Symbol:
    return _recurrence("GRU", (1, 0, 2), x, units, weights, linear_before_reset=1)


def reshape(x: Symbol, *, output_shape: Sizes) -> Symbol:
    return node("Reshape", x, output_shape)


flatten = reshape


def transpose(x: Symbol, *, axes: Sizes) -> Symbol:
    return node("Transpose", x, perm=axes)


contiguous = clone = identity


def concat(*inputs: Symbol, axis: int) -> Symbol:
    return node("Concat", *inputs, axis=axis)


def slice(x: Symbol, *, axis: int, start: int, stop: int, step: int) -> Symbol:
    return node("Slice", x, (start,), (stop,), (axis,), (step,))


def pad(x: Symbol, *, padding: Pairs, value: float) -> Symbol:
    return node("Pad", x, _pads(((0, 0), *padding)), float(value))


def add(*inputs: Symbol) -> Symbol:
    return reduce(partial(node, "Add"), inputs)


def mul(*inputs: Symbol) -> Symbol:
    return reduce(partial(node, "Mul"), inputs)


def scale(x: Symbol, *, factor: float, offset: float) -> Symbol:
    y = x if factor == 1 else node("Mul", x, float(factor))
    return node("Add", y, float(offset)) if offset else y


def mean(x: Symbol, *, axes: Sizes, keep_axes: bool) -> Symbol:
    return node("ReduceMean", x, axes, keepdims=int(keep_axes))


def softmax_cross_entropy(logits: Symbol, labels: Symbol, *, input_shapes: Shapes) -> Symbol:
    rows = node("Reshape", logits, (-1, input_shapes[0][-1]))
    return node("SoftmaxCrossEntropyLoss", rows, node("Reshape", labels, (-1,)))


def mse(prediction: Symbol, target: Symbol) -> Symbol:
    difference = node("Sub", prediction, target)
    return node("ReduceMean", node("Mul", difference, difference), keepdims=0)
