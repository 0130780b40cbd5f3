"""Simplify the recorded steps, and fuse groups of steps for which a suite has a single op."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from xbench.importers.drafting import COPYING
from xbench.importers.layer_rules import MASKED
from xbench.importers.rewriting import Steps, rewritten
from xbench.importers.spelling import decomposed
from xbench.ops.attention import Rotary
from xbench.ops.base import MASKING, kind_of
from xbench.plugin.export import Export, ExportedTensor, Step


def simplified(export: Export) -> tuple[list[Step], list[str]]:
    """Return the simplified steps that the outputs need, and the names of the ops that were
    fused."""
    outputs, steps = [tensor for tensor, _ in export.outputs], export.steps
    for rewrite in (
        _drop_no_ops,
        _drop_unused_results,
        _keep_integers,
        decomposed,
        _drop_expands,
        _mask_as_where,
        _dense_bias,
    ):
        steps = rewritten(steps, outputs, rewrite)
    before = Counter(step.op for step in steps)
    for rewrite in (_norm, _rotary, _formula, _attention, _grouped_heads):
        steps = rewritten(steps, outputs, rewrite)
    gained = Counter(step.op for step in steps) - before
    return steps, [op for op in gained if op not in ("scale", "transpose", "logical_not")]


def _varying_and_fixed(step: Step) -> tuple[ExportedTensor, ExportedTensor] | None:
    """Return a binary step's input-dependent operand and its fixed one, if it has one of each."""
    if len(step.inputs) != 2 or step.inputs[0].varies == step.inputs[1].varies:
        return None
    a, b = step.inputs
    return (a, b) if a.varies else (b, a)


def _drop_no_ops(graph: Steps, step: Step) -> Step | None:
    """Replace a step that changes nothing, or that copies weights or ids, with a reshape.

    Only copies of float activations are kept, since weights and ids are laid out beforehand.
    """
    if step.op in COPYING and not (step.output.varies and step.output.array.dtype.kind == "f"):
        return replace(step, op="reshape")
    if step.op == "slice" and step.inputs[0].shape == step.output.shape:
        forwards = all((cut.step or 1) > 0 for cut in step.attributes["cuts"].values())
        return replace(step, op="reshape") if forwards else None
    if step.op == "concat" and len(filled := [x for x in step.inputs if x.array.size]) == 1:
        return replace(step, op="reshape", inputs=tuple(filled), attributes={})
    return None


def _drop_expands(graph: Steps, step: Step) -> Step | None:
    """Drop an expand before an elementwise op, which broadcasts by itself."""
    if step.op not in ("add", "sub", "mul", "div", "where"):
        return None
    inputs = [e.inputs[0] if (e := graph.producer(x, "expand")) else x for x in step.inputs]
    if np.broadcast_shapes(*(x.shape for x in inputs)) != step.output.shape:
        return None
    return replace(step, inputs=tuple(inputs))


def _formula(graph: Steps, step: Step) -> Step | None:
    return graph.formulas.recognized(step)


def _drop_unused_results(graph: Steps, step: Step) -> Step | None:
    """Drop a sort's indices or an LSTM's last cell state, where only the values are used."""
    if step.op == "gather" and (ids := graph.sole_producer(step.inputs[1], "topk", "argsort")):
        same = ids.inputs[0] is step.inputs[0] and ids.attributes["axis"] == step.attributes["axis"]
        op, more = ("sort", {}) if ids.op == "argsort" else ("topk", {"indices": False})
        if not same:
            return None
        return Step(op, ids.inputs, step.output, {**ids.attributes, **more}, step.site)
    lstm = graph.sole_producer(step.inputs[0], "lstm") if step.op == "slice" else None
    if lstm and lstm.attributes.get("last_cell") and step.attributes["cuts"] == {1: slice(-1)}:
        return replace(lstm, output=step.output, attributes={**lstm.attributes, "last_cell": False})
    return None


def _keep_integers(graph: Steps, step: Step) -> Step | None:
    """Keep integers from passing through floats, where a 16-bit dtype would round them."""
    if step.op in ("cast", "cumsum") and kind_of(step.output.array) == "int":
        cast = graph.producer(step.inputs[0], "cast")
        if cast and kind_of(cast.inputs[0].array) == "int":
            return replace(step, inputs=cast.inputs)
    return None


def _mask_as_where(graph: Steps, step: Step) -> Step | None:
    """Replace a 0/1 mask times a huge float with a `where`, as other values would overflow."""
    if (
        step.op != "mul"
        or not (pair := _varying_and_fixed(step))
        or abs(_number(pair[1]) or 0) < MASKING
    ):
        return None
    x, zero = pair[0], ExportedTensor(np.zeros((), pair[0].array.dtype))
    if not np.isin(x.array, (0, 1)).all():
        return None
    return replace(step, op="where", inputs=(graph.add("ne", [x, zero], x.array != 0), pair[1], x))


def _rotary(graph: Steps, step: Step) -> Step | None:
    """Fuse x * cos + rotate_half(x) * sin into a rotary step, if the tables fit some base."""
    products = [graph.sole_producer(x, "mul") for x in step.inputs] if step.op == "add" else []
    pairs = [pair for product in products if product and (pair := _varying_and_fixed(product))]
    if len(pairs) != 2 or len(step.output.shape) != 4 or not graph.producer(pairs[1][0], "concat"):
        return None
    (x, cos), (turned, sin) = pairs
    tokens, size = x.shape[-2:]
    if (
        x.shape != turned.shape
        or size % 2
        or size < 4
        or tokens < 2
        or "parameter" in (cos.origin, sin.origin)
    ):
        return None
    first, second = np.split(x.array, 2, -1)
    if not np.array_equal(np.concatenate([-second, first], -1), turned.array):
        return None
    found = [np.broadcast_to(table.array, x.shape).astype(float) for table in (cos, sin)]
    angle = float(np.arctan2(found[1][0, 0, 1, 1], found[0][0, 0, 1, 1]))
    if not 1e-4 < angle < 1 or (base := float(f"{angle ** (-size / 2):.4g}")) > 1e12:
        return None
    tables = Rotary(heads=1, base=base).constants([(1, tokens, size)]).values()
    wanted = [np.tile(table[:, 0], 2) for table in tables]
    if not all(
        np.allclose(a, b, 0, 2e-7 * tokens + 1e-6) for a, b in zip(found, wanted, strict=True)
    ):
        return None
    return Step("rotary", (x,), step.output, {"base": base}, step.site)


def _grouped_heads(graph: Steps, step: Step) -> Step | None:
    """Drop the repetition of key and value heads, since `attention` can share them itself."""
    if step.op != "attention" or len(step.output.shape) != 4:
        return None

    def unrepeated(x: ExportedTensor) -> Any:
        source = x
        while made := graph.producer(source, "reshape", "transpose", "expand", "repeat_interleave"):
            source = made.inputs[0]
            times = x.array.size // source.array.size
            fits = times > 1 and source.shape[:1] + source.shape[2:] == x.shape[:1] + x.shape[2:]
            if fits and np.array_equal(np.repeat(source.array, times, 1), x.array):
                return source
        return x

    q, k, v, mask = step.inputs
    k, v = unrepeated(k), unrepeated(v)
    return replace(step, inputs=(q, k, v, mask)) if k.shape[1] == v.shape[1] else None


def _dense_bias(graph: Steps, step: Step) -> Step | None:
    """Fuse the addition of a stored vector into the dense step before it, as its bias."""
    if step.op != "add" or not (pair := _varying_and_fixed(step)):
        return None
    dense, bias = graph.sole_producer(pair[0], "dense"), pair[1]
    if not dense or dense.inputs[2] is not None or dense.output.shape != step.output.shape:
        return None
    is_vector = bias.shape[-1:] == (bias.array.size,) == step.output.shape[-1:]
    if not is_vector or not graph.is_stored(bias):
        return None
    return replace(dense, inputs=(*dense.inputs[:2], bias), output=step.output)


def _number(tensor: ExportedTensor) -> float | None:
    return tensor.array.item() if tensor.origin == "constant" and tensor.array.size == 1 else None


def _norm(graph: Steps, step: Step) -> Step | None:
    """Fuse x / sqrt(mean(x^2) + eps) * weight into an RMS norm, or a layer norm if x is centred.

    A bias that is added to a layer norm is fused too.
    """
    if step.op not in ("add", "mul") or not (pair := _varying_and_fixed(step)):
        return None
    inner, fixed = pair
    if fixed.array.size == 1 or not fixed.shape[-1:] == (fixed.array.size,) == inner.shape[-1:]:
        return None
    if step.op == "add":
        norm = graph.sole_producer(inner, "layer_norm")
        if not norm or norm.inputs[2] is not None or norm.attributes["axes"] != 1:
            return None
        return replace(norm, inputs=(*norm.inputs[:2], fixed), output=step.output)

    def operand(tensor: Any, op: str, fits: Callable[[Step], bool] = bool) -> Any:
        found = graph.producer(tensor, op)
        return found.inputs[0] if found and fits(found) else None

    def last_axis(mean: Step) -> bool:
        rank = mean.inputs[0].array.ndim
        axes = [axis % rank for axis in mean.attributes["axes"]]
        return axes == [rank - 1] and mean.output.array.ndim == rank

    def squares(power: Step) -> bool:
        return _number(power.inputs[1]) == 2

    ratio = graph.producer(inner, "div", "mul")
    if not ratio or len(ratio.inputs) != 2:
        return None
    x, root = ratio.inputs
    shifted = graph.producer(operand(root, "sqrt" if ratio.op == "div" else "rsqrt"), "add")
    eps = shifted and _number(shifted.inputs[1])
    if not shifted or not eps or eps < 0:
        return None
    if operand(operand(shifted.inputs[0], "mean", last_axis), "pow", squares) is not x:
        return None
    raw = operand(x, "sub", lambda sub: operand(sub.inputs[1], "mean", last_axis) is sub.inputs[0])
    op = "layer_norm" if raw else "rms_norm"
    return Step(op, (raw or x, fixed, None), step.output, {"axes": 1, "eps": eps}, step.site)


def _attention(graph: Steps, step: Step) -> Step | None:
    """Fuse softmax(q k^T * scale + mask) v, with or without dropout, into an attention step."""
    if step.op != "matmul" or len(step.output.shape) not in (3, 4):
        return None
    probs, v = step.inputs
    dropout = graph.sole_producer(probs, "dropout")
    softmax = graph.sole_producer(dropout.inputs[0] if dropout else probs, "softmax")
    if not softmax or softmax.attributes["axis"] not in (-1, len(step.output.shape) - 1):
        return None
    scores, mask = _unmasked(graph, softmax.inputs[0])
    scores, scale = _unscaled(graph, scores)
    product = graph.sole_producer(scores, "matmul")
    if not product or product.output.shape != softmax.output.shape:
        return None
    (q, q_scale), (turned, k_scale) = (_unscaled(graph, x) for x in product.inputs)
    if not (q.varies and turned.varies and v.varies) or q.shape[:-2] != v.shape[:-2]:
        return None
    if turned.shape[:-2] != v.shape[:-2] or len(v.shape) != len(step.output.shape):
        return None
    k = graph.swapped(turned)
    attributes = {
        "causal": False,
        "scale": scale * q_scale * k_scale,
        "dropout": dropout.attributes["rate"] if dropout else 0.0,
    }
    return Step("attention", (q, k, v, mask), step.output, attributes, step.site)


def _unscaled(graph: Steps, tensor: ExportedTensor) -> tuple[ExportedTensor, float]:
    """Return the tensor before its multiplication by a positive factor, and the factor or 1."""
    step = graph.sole_producer(tensor, "scale")
    if step and step.attributes["factor"] > 0 and not step.attributes["offset"]:
        return step.inputs[0], step.attributes["factor"]
    return tensor, 1.0


def _unmasked(graph: Steps, scores: ExportedTensor) -> tuple[ExportedTensor, Any]:
    """Return attention scores before their mask was applied, and the mask or None."""
    step = graph.sole_producer(scores, "add", "where")
    if step and step.op == "add" and len(step.inputs) == 2:
        for product, mask in (step.inputs, step.inputs[::-1]):
            if (
                graph.producer(_unscaled(graph, product)[0], "matmul")
                and mask.shape[-1:] == scores.shape[-1:]
            ):
                return product, mask
    if step and step.op == "where" and step.inputs[0].shape[-1:] == scores.shape[-1:]:
        condition, *choices = step.inputs
        for kept, fill, seen in ((*choices, condition.array), (*choices[::-1], ~condition.array)):
            # A query that sees no key would get another result.
            if fill.origin == "constant" and (fill.array <= MASKED).all() and seen.any(-1).all():
                inverted = seen is not condition.array
                return kept, graph.add("logical_not", [condition], seen) if inverted else condition
    return scores, None
