"""Find the ops of a suite that a source spells as several steps."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xbench.features.importers.drafting import COPYING
from xbench.features.importers.formulas import Formulas
from xbench.features.importers.rules import MASKED
from xbench.plugin.export import Export, ExportedTensor, Step


def simplified(export: Export) -> list[Step]:
    """The steps that the outputs need, with each pattern as one step."""
    outputs = [tensor for tensor, _ in export.outputs]
    steps = _needed(export.steps, outputs)
    for rewrite in (_uncopied, _unexpanded, _norm, _formula, _plain, _attention, _dense_bias):
        graph = _Steps(steps, outputs)
        for step in steps:
            graph.producers[step.output] = rewrite(graph, step) or step
        steps = _needed(list(graph.producers.values()), outputs)
    return steps


def _needed(steps: Sequence[Step], outputs: Sequence[ExportedTensor]) -> list[Step]:
    wanted, needed = set(outputs), []
    for step in reversed(steps):
        if step.output in wanted:
            wanted.update(step.inputs)
            needed.append(step)
    return needed[::-1]


class _Steps:
    def __init__(self, steps: Sequence[Step], outputs: Sequence[ExportedTensor]) -> None:
        # The steps so far, rewritten, in an order in which they can run.
        self.producers: dict[ExportedTensor, Step] = {}
        self.readers = Counter([*outputs, *(x for step in steps for x in step.inputs)])
        self.formulas = Formulas()

    def made_by(self, tensor: ExportedTensor, *ops: str) -> Step | None:
        step = self.producers.get(tensor)
        # A copy between the steps of a pattern becomes part of its op.
        while step and step.op in COPYING:
            step = self.producers.get(step.inputs[0])
        return step if step and step.op in ops else None

    def only_for(self, tensor: ExportedTensor, *ops: str) -> Step | None:
        """The step that makes the tensor, if nothing else reads it."""
        return self.made_by(tensor, *ops) if self.readers[tensor] == 1 else None

    def derived(
        self, op: str, tensor: ExportedTensor, array: Any, like: Step, **attributes: Any
    ) -> ExportedTensor:
        """A weight that is computed from another."""
        output = ExportedTensor(array, tensor.origin)
        if tensor.origin == "parameter":
            self.producers[output] = Step(op, (tensor,), output, attributes, like.site)
        return output


def _split(step: Step) -> tuple[ExportedTensor, ExportedTensor] | None:
    """The operand that varies and the fixed one, of a step that has one of each."""
    if len(step.inputs) != 2 or step.inputs[0].varies == step.inputs[1].varies:
        return None
    a, b = step.inputs
    return (a, b) if a.varies else (b, a)


def _uncopied(graph: _Steps, step: Step) -> Step | None:
    """Only copies of activations are kept: weights are placed beforehand, and so are ids."""
    if step.op in COPYING and not (step.output.varies and step.output.array.dtype.kind == "f"):
        return replace(step, op="reshape")
    return None


def _unexpanded(graph: _Steps, step: Step) -> Step | None:
    """Sums and products broadcast by themselves."""
    if step.op not in ("add", "sub", "mul", "div"):
        return None
    inputs = [e.inputs[0] if (e := graph.made_by(x, "expand")) else x for x in step.inputs]
    if np.broadcast_shapes(*(x.shape for x in inputs)) != step.output.shape:
        return None
    return replace(step, inputs=tuple(inputs))


def _formula(graph: _Steps, step: Step) -> Step | None:
    return graph.formulas.recognized(step)


def _plain(graph: _Steps, step: Step) -> Step | None:
    """Steps that a fixed operand turns into simpler ones."""
    if step.op == "embedding" and not step.inputs[0].varies:
        ids, table = step.inputs[0].array, step.inputs[1]
        if ids.ndim and ids.size and (ids == ids.flat[0] + np.arange(ids.shape[-1])).all():
            cut = slice(int(ids.flat[0]), int(ids.flat[0]) + ids.shape[-1])
            return replace(step, op="slice", inputs=(table,), attributes={"cuts": {0: cut}})
    if step.op == "concat" and len(filled := [x for x in step.inputs if x.array.size]) == 1:
        return replace(step, op="reshape", inputs=tuple(filled), attributes={})
    if step.op not in ("matmul", "div", "sub") or not step.inputs[0].varies:
        return None
    x, fixed = step.inputs
    if step.op == "matmul" and not fixed.varies and fixed.array.ndim == 2:
        weight = graph.derived("transpose", fixed, fixed.array.T, step, axes=(1, 0))
        return replace(step, op="dense", inputs=(x, weight, None))
    if step.op == "sub" and not fixed.varies:
        return replace(
            step, op="add", inputs=(x, graph.derived("reshape", fixed, -fixed.array, step))
        )
    if step.op == "div" and not fixed.varies and fixed.array.all():
        return replace(
            step, op="mul", inputs=(x, graph.derived("div", fixed, 1 / fixed.array, step))
        )
    return None


def _dense_bias(graph: _Steps, step: Step) -> Step | None:
    if step.op != "add" or not (pair := _split(step)):
        return None
    dense, bias = graph.only_for(pair[0], "dense"), pair[1]
    if not dense or dense.inputs[2] is not None or dense.output.shape != step.output.shape:
        return None
    if not bias.shape[-1:] == (bias.array.size,) == step.output.shape[-1:]:
        return None
    return replace(dense, inputs=(*dense.inputs[:2], bias), output=step.output)


def _number(tensor: ExportedTensor) -> float | None:
    return tensor.array.item() if tensor.origin == "constant" and tensor.array.size == 1 else None


def _norm(graph: _Steps, step: Step) -> Step | None:
    """x / sqrt(mean(x^2) + eps) * weight; with x centred and a bias, that is a layer norm."""
    if step.op not in ("add", "mul") or not (pair := _split(step)):
        return None
    inner, fixed = pair
    if fixed.array.size == 1 or not fixed.shape[-1:] == (fixed.array.size,) == inner.shape[-1:]:
        return None
    if step.op == "add":
        norm = graph.only_for(inner, "layer_norm")
        if not norm or norm.inputs[2] is not None or norm.attributes["axes"] != 1:
            return None
        return replace(norm, inputs=(*norm.inputs[:2], fixed), output=step.output)

    def operand(tensor: Any, op: str, fits: Callable[[Step], bool] = bool) -> Any:
        found = graph.made_by(tensor, op)
        return found.inputs[0] if found and fits(found) else None

    def last_axis(mean: Step) -> bool:
        rank = mean.inputs[0].array.ndim
        axes = [axis % rank for axis in mean.attributes["axes"]]
        return axes == [rank - 1] and mean.output.array.ndim == rank

    def squares(power: Step) -> bool:
        return _number(power.inputs[1]) == 2

    ratio = graph.made_by(inner, "div", "mul")
    if not ratio or len(ratio.inputs) != 2:
        return None
    x, root = ratio.inputs
    shifted = graph.made_by(operand(root, "sqrt" if ratio.op == "div" else "rsqrt"), "add")
    eps = shifted and _number(shifted.inputs[1])
    if not shifted or not eps or eps < 0:
        return None
    if operand(operand(shifted.inputs[0], "mean", last_axis), "pow", squares) is not x:
        return None
    raw = operand(x, "sub", lambda sub: operand(sub.inputs[1], "mean", last_axis) is sub.inputs[0])
    op = "layer_norm" if raw else "rms_norm"
    return Step(op, (raw or x, fixed, None), step.output, {"axes": 1, "eps": eps}, step.site)


def _attention(graph: _Steps, step: Step) -> Step | None:
    """softmax(q k^T * scale + mask) v, with or without dropout."""
    if step.op != "matmul" or len(step.output.shape) not in (3, 4):
        return None
    shares, v = step.inputs
    dropout = graph.only_for(shares, "dropout")
    softmax = graph.only_for(dropout.inputs[0] if dropout else shares, "softmax")
    if not softmax or softmax.attributes["axis"] not in (-1, len(step.output.shape) - 1):
        return None
    scores, mask = _unmasked(graph, softmax.inputs[0])
    scores, scale = _unscaled(graph, scores)
    product = graph.only_for(scores, "matmul")
    if not product or product.output.shape != softmax.output.shape:
        return None
    (q, q_scale), (turned, k_scale) = (_unscaled(graph, x) for x in product.inputs)
    if not (q.varies and turned.varies and v.varies) or q.shape[:-2] != v.shape[:-2]:
        return None
    if turned.array.ndim < 3 or turned.array.swapaxes(-1, -2).shape != v.shape:
        return None
    k = ExportedTensor(turned.array.swapaxes(-1, -2), "input")
    rank = len(v.shape)
    axes = (*range(rank - 2), rank - 1, rank - 2)
    graph.producers[k] = Step("transpose", (turned,), k, {"axes": axes}, step.site)
    attributes = {
        "causal": False,
        "scale": scale * q_scale * k_scale,
        "dropout": dropout.attributes["rate"] if dropout else 0.0,
    }
    return Step("attention", (q, k, v, mask), step.output, attributes, step.site)


def _unscaled(graph: _Steps, tensor: ExportedTensor) -> tuple[ExportedTensor, float]:
    step = graph.only_for(tensor, "scale")
    if step and step.attributes["factor"] > 0 and not step.attributes["offset"]:
        return step.inputs[0], step.attributes["factor"]
    return tensor, 1.0


def _unmasked(graph: _Steps, scores: ExportedTensor) -> tuple[ExportedTensor, Any]:
    step = graph.only_for(scores, "add", "where")
    if step and step.op == "add" and (pair := _split(step)):
        array = pair[1].array
        if ((array == 0) | (array <= MASKED)).all() and (
            array.any() or pair[1].origin == "constant"
        ):
            return pair
    if step and step.op == "where" and not step.inputs[0].varies:
        condition, *choices = step.inputs
        for kept, fill, seen in ((*choices, condition.array), (*choices[::-1], ~condition.array)):
            if not fill.varies and (fill.array <= MASKED).all():
                return kept, ExportedTensor(seen)
    return scores, None
