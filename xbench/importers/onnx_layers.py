"""Readers that record ONNX's convolutions, pools, norms, recurrences and attention as steps."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np
from onnx import TensorProto

from xbench.importers.onnx_nodes import READERS, OnnxNode, Reader, reads
from xbench.ops import BUILTIN_OPS
from xbench.ops.attributes import Pairs
from xbench.ops.base import Array, ShapeError
from xbench.ops.resampling import Interpolate
from xbench.ops.windows import dilated, explicit_padding, kernel_cells, split_padding
from xbench.plugin.export import ExportedTensor, distance

# For each op, the position in ONNX's weights of each gate, in the suite's order of gates.
_GATES = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}
_USUAL_ACTIVATIONS = {
    "LSTM": ["sigmoid", "tanh", "tanh"],
    "GRU": ["sigmoid", "tanh"],
    "RNN": ["tanh"],
}
_MAX_PROBED_VALUES = 2**26


def _window(node: OnnxNode, kernel: Sequence[int]) -> dict[str, Any]:
    """Return a node's stride, dilation and padding, with `auto_pad` made explicit."""
    axes, mode = len(kernel), node.get("auto_pad", "NOTSET")
    stride, dilation = (tuple(node.get(key, [1] * axes)) for key in ("strides", "dilations"))
    pads = node.get("pads", [0] * 2 * axes)
    padding: Pairs = tuple(zip(pads[:axes], pads[axes:], strict=True))
    if mode.startswith("SAME"):
        same = explicit_padding("same", node.x.shape[2:], dilated(tuple(kernel), dilation), stride)
        padding = same if mode == "SAME_UPPER" else tuple((b, a) for a, b in same)
    return {"stride": stride, "padding": padding, "dilation": dilation}


@reads("Conv")
def _conv(node: OnnxNode) -> ExportedTensor:
    window = _window(node, node.inputs[1].shape[2:])
    return node.step("conv", node.operands(3), **window, groups=node.get("group", 1))


@reads("ConvTranspose")
def _conv_transpose(node: OnnxNode) -> ExportedTensor:
    kernel, mode = node.inputs[1].shape[2:], node.get("auto_pad", "NOTSET")
    window, extra = _window(node, kernel), node.get("output_padding", [0] * len(kernel))
    if node.get("output_shape") or mode.startswith("SAME"):
        spans = dilated(kernel, window["dilation"])
        axes = zip(
            node.x.shape[2:], node.results[0].shape[2:], window["stride"], spans, extra, strict=True
        )
        excess = [(old - 1) * s + k + e - new for old, new, s, k, e in axes]
        pairs = [split_padding(n) for n in excess]
        window["padding"] = pairs if mode == "SAME_UPPER" else [pair[::-1] for pair in pairs]
        extra = [e + max(-n, 0) for e, n in zip(extra, excess, strict=True)]
    return node.step(
        "conv_transpose",
        node.operands(3),
        **window,
        output_padding=extra,
        groups=node.get("group", 1),
    )


def _pool(node: OnnxNode) -> dict[str, Any]:
    kernel = node.get("kernel_shape")
    return {"kernel": kernel, **_window(node, kernel), "ceil_mode": bool(node.get("ceil_mode"))}


def _window_sums(node: OnnxNode, x: ExportedTensor) -> ExportedTensor:
    """Record each window's sum as a sum of slices, for pools that a suite has no op for."""
    window, counts = _pool(node), node.results[0].shape[2:]
    # Extra padding at the end covers the last window of `ceil_mode`.
    ends = [after + s for (_, after), s in zip(window["padding"], window["stride"], strict=True)]
    padded = node.op("Pad", x, [0, 0, *(before for before, _ in window["padding"]), 0, 0, *ends])
    cells = kernel_cells(window["kernel"], window["stride"], window["dilation"], counts)
    cuts = (dict(enumerate(cell, 2)) for cell in cells)
    return node.op(
        "Sum",
        *(
            node.export.step("slice", [padded], padded.array[:, :, *c.values()], cuts=c)
            for c in cuts
        ),
    )


def _window_means(
    node: OnnxNode, x: ExportedTensor, count_padding: bool, result: Array
) -> ExportedTensor:
    """Record an average pool. A dilated one becomes a weighted sum of slices."""
    window = _pool(node)
    if max(window.pop("dilation")) == 1:
        return node.export.step("avg_pool", [x], result, **window, count_padding=count_padding)
    ones = np.ones((1, 1, *x.shape[2:]), x.array.dtype)
    shares = node.rerun(ones) / _window_sums(node, ExportedTensor(ones)).array
    return node.op("Mul", _window_sums(node, x), shares)


@reads("LpPool")
def _lp_pool(node: OnnxNode) -> ExportedTensor:
    p = float(node.get("p", 2))
    return node.op("Pow", _window_sums(node, node.op("Pow", node.op("Abs", node.x), p)), 1 / p)


READERS |= {
    "MaxPool": lambda node: node.step("max_pool", **_pool(node)),
    "AveragePool": lambda node: _window_means(
        node, node.x, bool(node.get("count_include_pad")), node.results[0]
    ),
    "GlobalAveragePool": lambda node: node.step("adaptive_avg_pool"),
    "GlobalMaxPool": lambda node: node.step("adaptive_max_pool"),
}


@reads("Col2Im")
def _patches_to_image(node: OnnxNode) -> ExportedTensor:
    sizes, kernel = node.get("image", None, 1), node.get("block", None, 2)
    window = _window(node, kernel)
    places = np.pad(
        np.arange(prod(sizes)).reshape(sizes), window["padding"], constant_values=prod(sizes)
    )
    spans = dilated(kernel, window["dilation"])
    counts = tuple(
        (n - k) // s + 1 for n, k, s in zip(places.shape, spans, window["stride"], strict=True)
    )
    ids = np.concatenate(
        [
            places[cell].ravel()
            for cell in kernel_cells(kernel, window["stride"], window["dilation"], counts)
        ]
    )
    patches = node.reshaped(node.x, (*node.results[0].shape[:2], -1))
    # One extra position collects the values that fall in the padding.
    total = np.zeros((*patches.shape[:2], prod(sizes) + 1), patches.array.dtype)
    zeros = ExportedTensor(total.copy())
    np.add.at(total.T, ids, patches.array.T)
    summed = node.export.step("index_add", [zeros, ExportedTensor(ids), patches], total, axis=2)
    return node.step("reshape", [node.cut(summed, 2, slice(-1))])


@reads("Gemm")
def _gemm(node: OnnxNode) -> ExportedTensor:
    a, b, bias = node.operands(3)
    x = node.transposed(a) if node.get("transA") else a
    weight = b if node.get("transB") else node.transposed(b)
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    if alpha == 1 and (bias is None or beta == 1):
        return node.step("dense", [x, weight, bias])
    y = node.op("Mul", node.op("MatMul", x, node.transposed(weight)), alpha)
    return y if bias is None else node.op("Add", y, node.op("Mul", bias, beta))


@reads("BatchNormalization")
def _batch_norm(node: OnnxNode) -> Any:
    if node.get("training_mode") or not node.get("spatial", 1):
        return node.refuse("it is in training mode, or not spatial")
    momentum = round(1 - node.get("momentum", 0.9), 6)
    return node.step("batch_norm", node.inputs, eps=node.get("epsilon", 1e-5), momentum=momentum)


@reads("InstanceNormalization")
def _instance_norm(node: OnnxNode) -> ExportedTensor:
    return node.step("instance_norm", node.inputs, eps=node.get("epsilon", 1e-5))


@reads("GroupNormalization")
def _group_norm(node: OnnxNode) -> Any:
    if node.inputs[1].array.size != node.x.shape[1]:  # before opset 21, one for each group
        return None
    return node.step(
        "group_norm", node.inputs, groups=node.get("num_groups"), eps=node.get("epsilon", 1e-5)
    )


def _last_axes_norm(op: str) -> Reader:
    def read(node: OnnxNode) -> list[ExportedTensor]:
        axes, eps = list(range(node.rank))[node.get("axis", -1) :], node.get("epsilon", 1e-5)
        y = node.step(op, node.operands(3), axes=len(axes), eps=eps)
        if len(node.results) == 1 or op == "rms_norm":
            return [y]
        mean = node.op("ReduceMean", node.x, axes)
        variance = node.op("ReduceMean", node.op("Pow", node.op("Sub", node.x, mean), 2.0), axes)
        return [y, mean, node.op("Reciprocal", node.op("Sqrt", node.op("Add", variance, eps)))]

    return read


READERS["LayerNormalization"] = _last_axes_norm("layer_norm")
READERS["RMSNormalization"] = READERS["SimplifiedLayerNormalization"] = _last_axes_norm("rms_norm")


@reads("LRN")
def _local_response_norm(node: OnnxNode) -> ExportedTensor:
    settings = {"alpha": node.get("alpha", 1e-4), "beta": node.get("beta", 0.75)}
    return node.step(
        "local_response_norm", size=node.get("size"), **settings, k=node.get("bias", 1)
    )


@reads("Resize", "Upsample")
def _resize(node: OnnxNode) -> Any:
    """Record a resize. ONNX has dozens of modes, so the method is found by comparing values."""
    x, y = node.x.array, node.results[0]
    probe = np.random.default_rng(0).standard_normal(x.shape).astype(x.dtype)
    made = node.rerun(probe)
    limit = 1e-3 if x.dtype == np.float16 else 1e-5
    only_spatial = x.shape[:2] == y.shape[:2]
    methods = ["nearest", "bilinear", "bicubic", "nearest_exact"] if only_spatial else []
    for method, aligned in product(methods, (False, True)):
        try:
            op = Interpolate.model_validate(
                {"size": y.shape[2:], "method": method, "align_corners": aligned}
            )
            found = op.resolve([x.shape]).forward([probe[:1, :1].astype(float)], {})
        except (ShapeError, ValueError):
            continue
        if distance(found, made[:1, :1]) < limit:
            return node.step("upsample", method=method, align_corners=aligned)
    if node.get("extrapolation_value") or x.size * sum(x.shape) > _MAX_PROBED_VALUES:
        return node.refuse(f"its mode is {node.get('mode')}, on coordinates that no layer has")
    return _resize_by_matrices(node)


def _resize_by_matrices(node: OnnxNode) -> ExportedTensor:
    """Record a resize as a matrix product for each axis, found by resizing one line at a time."""
    x, ones = node.x, np.ones_like(node.x.array)
    inside = np.unravel_index(node.rerun(ones).argmax(), node.results[0].shape)
    for axis, size in enumerate(node.x.shape):
        lines = np.eye(size, dtype=ones.dtype).reshape(size, size, *[1] * (node.rank - axis - 1))
        along: Any = (*inside[:axis], slice(None), *inside[axis + 1 :])
        matrix = np.stack([node.rerun(ones * line)[along] for line in lines])
        if matrix.shape != (size, size) or not np.allclose(matrix, np.eye(size), 0, 1e-6):
            order = [*range(axis), *range(axis + 1, node.rank), axis]
            mixed = node.op("MatMul", node.transposed(x, *order), matrix)
            x = node.transposed(mixed, *np.argsort(order).tolist())
    return x


@reads("GridSample")
def _grid_sample(node: OnnxNode) -> Any:
    x, grid = node.inputs
    op = node.op
    mode, outside = node.get("mode", "linear"), node.get("padding_mode", "zeros")
    if "cubic" in mode or outside == "reflection":
        return node.refuse("it is cubic, or reflects")
    points = node.reshaped(grid, (len(grid.array), 1, -1, node.rank - 2))
    # For each axis, the offsets of the neighbouring cells, and their weights.
    neighbours = []
    for axis, size in enumerate(x.shape[2:]):
        unit = op("Gather", points, node.rank - 3 - axis, axis=3)
        reach = (size - bool(node.get("align_corners"))) / 2
        place = op("Add", op("Mul", unit, reach), (size - 1) / 2)
        place = op("Clip", place, 0.0, size - 1.0) if outside == "border" else place
        low = op("Round" if mode == "nearest" else "Floor", place)
        beyond = op("Sub", place, low)
        cells = (
            [(low, 1.0)]
            if mode == "nearest"
            else [(low, op("Sub", 1.0, beyond)), (op("Add", low, 1.0), beyond)]
        )
        own = []
        for cell, share in cells:
            inside = op("Clip", cell, 0.0, size - 1.0)
            offset = op("Mul", op("Cast", inside, to=TensorProto.INT64), prod(x.shape[axis + 3 :]))
            own.append((offset, op("Mul", node.like(op("Equal", cell, inside), x), share)))
        neighbours.append(own)
    flat, terms = node.reshaped(x, (*x.shape[:2], -1)), []
    for corner in product(*neighbours):
        offsets, shares = zip(*corner, strict=True)
        ids = reduce(partial(op, "Add"), offsets)
        values = node.export.step(
            "gather", [flat, ids], np.take_along_axis(flat.array, ids.array, 2), axis=2
        )
        terms.append(op("Mul", values, reduce(partial(op, "Mul"), shares)))
    return node.step("reshape", [op("Sum", *terms)])


def _recurrence(op: str) -> Reader:
    def read(node: OnnxNode) -> Any:
        x, _, recurrent, _, lengths, *starts, peepholes = node.operands(8)
        directions, _, units = recurrent.shape
        batch_first, reverse = node.get("layout"), node.get("direction") == "reverse"
        x = x if batch_first else node.transposed(x, 1, 0, 2)
        batch, tokens, _ = x.shape
        activations = [name.decode().lower() for name in node.get("activations", [])]
        is_relu_rnn = op == "RNN" and activations == ["relu"] * directions
        usual = is_relu_rnn or activations in ([], _USUAL_ACTIVATIONS[op] * directions)
        if lengths and (lengths.origin != "constant" or (lengths.array != tokens).any()):
            return node.refuse("its sequences differ in length")
        if peepholes or node.get("clip") or node.get("input_forget") or not usual:
            return node.refuse("it has peepholes, a clip or other activations")
        starts = starts[:2] if op == "LSTM" else starts[:1]
        zeros = ExportedTensor(np.zeros((batch, directions * units), x.array.dtype))
        states = [
            zeros
            if s is None
            else node.reshaped(s if batch_first else node.transposed(s, 1, 0, 2), zeros.shape)
            for s in starts
        ]
        order = slice(None, None, -1 if reverse else 1)
        x = node.cut(x, 1, order)
        if op == "GRU" and not node.get("linear_before_reset"):
            y = _unrolled_gru(node, x, states[0])
        else:
            y = _whole_sequence(node, op, x, states, activations)
        cell = node.cut(y, 1, slice(-1, None))
        y = node.cut(y, 1, slice(-1)) if op == "LSTM" else y
        ends = [(slice(-1, None), slice(units)), (slice(1), slice(units, None))][:directions]
        hidden = node.op(
            "Concat", *(node.cut(node.cut(y, 1, t), 2, half) for t, half in ends), axis=1
        )
        y = node.reshaped(node.cut(y, 1, order), (batch, tokens, directions, units))
        last = [node.reshaped(state, (batch, directions, units)) for state in (hidden, cell)]
        if batch_first:
            return [y, *last]
        return [
            node.transposed(y, 1, 2, 0, 3),
            *(node.transposed(state, 1, 0, 2) for state in last),
        ]

    return read


def _whole_sequence(
    node: OnnxNode,
    op: str,
    x: ExportedTensor,
    states: Sequence[ExportedTensor],
    activations: Sequence[str],
) -> ExportedTensor:
    """Record an RNN, LSTM or GRU as one step, with its gates in the suite's order."""
    _, direct, recurrent, bias = node.operands(4)
    directions, _, units = recurrent.shape
    rows = np.concatenate([gate * units + np.arange(units) for gate in _GATES[op]])
    sources = [(direct, 0), (recurrent, 0), *([(bias, 0), (bias, len(rows))] if bias else [])]
    weights = [
        node.export.step("part", [w], w.array[direction, rows + first])
        for direction in range(directions)
        for w, first in sources
    ]
    states = states if any(s.origin != "constant" or s.array.any() for s in states) else []
    attributes: dict[str, Any] = {"bias": bias is not None}
    if op == "LSTM":
        attributes["last_cell"] = True
    if op == "RNN" and activations:
        attributes["nonlinearity"] = activations[0]
    layer = BUILTIN_OPS[op.lower()].model_validate(
        {"units": units, "bidirectional": directions > 1, **attributes}
    )
    arrays = [tensor.array.astype(float) for tensor in (x, *states)]
    names = layer.weights([array.shape for array in arrays])
    y = layer.forward(arrays, {name: w.array for name, w in zip(names, weights, strict=True)})
    return node.export.step(
        op.lower(),
        [x, *weights, *states],
        y.astype(x.array.dtype),
        **attributes,
        states=len(states),
    )


def _unrolled_gru(node: OnnxNode, x: ExportedTensor, start: ExportedTensor) -> ExportedTensor:
    """Record, token by token, a GRU that applies its reset gate before the product."""
    node.export.notes.append("A GRU that resets before its product is written out token by token.")
    _, direct, recurrent, bias = node.operands(4)
    directions, _, units = recurrent.shape
    op, outputs = node.op, []

    def affine(
        x: ExportedTensor, weight: ExportedTensor, bias: ExportedTensor | None
    ) -> ExportedTensor:
        array = x.array @ weight.array.T + (bias.array if bias else 0)
        return node.export.step("dense", [x, weight, bias], array)

    for direction in range(directions):
        cuts = (
            (direct, 0, 3),
            (bias, 0, 3),
            (recurrent, 0, 2),
            (bias, 3, 5),
            (recurrent, 2, 3),
            (bias, 5, 6),
        )
        parts = [
            w and node.export.step("part", [w], w.array[direction, a * units : b * units])
            for w, a, b in cuts
        ]
        from_input = affine(x, *parts[:2])
        hidden = node.cut(start, 1, slice(direction * units, (direction + 1) * units))
        order = slice(None, None, -1 if direction else 1)
        made = []
        for token in range(x.shape[1])[order]:
            given = op("Gather", from_input, token, axis=1)
            gates = op(
                "Sigmoid",
                op("Add", node.cut(given, 1, slice(2 * units)), affine(hidden, *parts[2:4])),
            )
            update, reset = node.cut(gates, 1, slice(units)), node.cut(gates, 1, slice(units, None))
            new = op(
                "Add",
                node.cut(given, 1, slice(2 * units, None)),
                affine(op("Mul", reset, hidden), *parts[4:]),
            )
            new = op("Tanh", new)
            hidden = op("Add", new, op("Mul", update, op("Sub", hidden, new)))
            made.append(op("Unsqueeze", hidden, [1]))
        outputs.append(op("Concat", *made[order], axis=1))
    return op("Concat", *outputs, axis=2)


READERS |= {op: _recurrence(op) for op in _GATES}


def by_head(node: OnnxNode, x: ExportedTensor, heads: int) -> ExportedTensor:
    """Return x as [batch, heads, tokens, size], splitting its features if it has three axes."""
    if len(x.shape) == 4:
        return x
    return node.transposed(node.reshaped(x, (*x.shape[:2], heads, -1)), 0, 2, 1, 3)


def record_attention(
    node: OnnxNode, operands: Sequence[Any], causal: Any, scale: float | None
) -> ExportedTensor:
    """Record attention on operands that are split by head, in the shape of the node's result."""
    y, heads = node.results[0], operands[0].shape[1]
    split = y if y.ndim == 4 else y.reshape(*y.shape[:2], heads, -1).swapaxes(1, 2)
    made = node.export.step(
        "attention", operands, split, causal=bool(causal), scale=scale or None, dropout=0.0
    )
    return made if y.ndim == 4 else node.reshaped(node.transposed(made, 0, 2, 1, 3), y.shape)


@reads("Attention")
def _attention(node: OnnxNode) -> Any:
    q, k, v, mask, *cache = node.operands(7)
    heads = node.get("q_num_heads"), *[node.get("kv_num_heads")] * 2
    plain = node.attributes.keys() <= {"q_num_heads", "kv_num_heads", "is_causal", "scale"}
    if any(cache) or not plain or len(node.results) > 1 or (mask and mask.shape[-1] != k.shape[-2]):
        return None
    operands = [by_head(node, x, count) for x, count in zip((q, k, v), heads, strict=True)]
    return record_attention(node, [*operands, mask], node.get("is_causal"), node.get("scale"))
