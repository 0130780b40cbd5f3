"""Run an imported suite on the source's weights and inputs, and compare it with the source."""

from dataclasses import dataclass

import numpy as np

from xbench.graph.model import Graph
from xbench.graph.reference import Reference
from xbench.importers.gradients import compared_gradients
from xbench.importers.naming import NameTree
from xbench.importers.translation import Translation
from xbench.ops import BUILTIN_OPS
from xbench.plugin.export import Export, distance
from xbench.spec.models import Suite
from xbench.spec.resolve import resolve

# The suite runs in float64, so these tolerances allow for the source's own rounding.
_TOLERANCE = 1e-4
_16_BIT_TOLERANCE = 2e-2


@dataclass(frozen=True)
class ImportErrors:
    """An imported suite's relative L2 errors: at its output, and the worst of all compared
    tensors."""

    output_error: float
    worst_error: float
    tensors: int
    # How many gradients agree too.
    gradients: int = 0


def prove(export: Export, translation: Translation, tree: NameTree, suite: Suite) -> ImportErrors:
    """Compare the suite's tensors and gradients with the source's. Raise InputError if one
    differs."""
    graph = resolve(suite, BUILTIN_OPS, {"batch": translation.batch, "train": False})[0][0].graph
    graph = graph.without_quantization()
    inputs = {
        tree.path(draft): tensor.array.reshape(translation.batch, *draft.shape).astype(draft.kind)
        for draft, tensor in zip(translation.inputs, export.inputs, strict=True)
    }
    weights = {
        f"{tree.path(layer)}.{name}": array
        for layer in translation.layers
        for name, array in layer.weights.items()
    }
    with np.errstate(all="ignore"):
        reference = Reference(graph, inputs, {name: weights[name] for name in graph.weights})
        computed = {**reference.activations, graph.nodes[-1].name: reference.output}

    # Inner tensors count too: a saturated softmax or a weight of zero hides a fault upstream.
    errors = []
    coarse = export.coarse or any(x.array.dtype == np.float16 for x in export.inputs)
    tolerance = _16_BIT_TOLERANCE if coarse else _TOLERANCE
    for index, (view, expected) in enumerate([*translation.checks, *translation.outputs]):
        path = tree.path(view.layer)
        inner = index < len(translation.checks)
        what = f"layer {path!r}" if inner else "the output"
        if inner and np.isnan(expected).any():
            continue
        if np.isnan(expected).any() or (not np.isfinite(expected).any() and not inner):
            raise export.error(
                f"the model gives NaN or infinity at {what} for a random input, so nothing can "
                "be proven; check its weights"
            )
        fits = computed[path].shape[1:] == view.layer.shape and expected.shape == view.shape
        errors.append(distance(view.read(computed[path]), expected) if fits else np.inf)
        if not errors[-1] <= tolerance:
            raise export.error(
                f"the proof failed: {what} differs from the source by {errors[-1]:.1e} (relative; "
                f"the limit is {tolerance:g}); if the model is random in inference or keeps state, "
                "remove that, or time it as it is with `xbench race`"
            )
    gradients = 0
    if export.gradients:
        del reference, computed
        outputs = [tree.path(view.layer) for view, _ in translation.outputs]
        training = _training_graph(suite, translation.batch)
        gradients = compared_gradients(export, training, inputs, weights, outputs)
    return ImportErrors(
        max(errors[-len(translation.outputs) :]), max(errors), len(errors), gradients
    )


def _training_graph(suite: Suite, batch: int) -> Graph:
    """Return the suite's graph for training, with gradients for its inputs too."""
    networks = [network.model_copy(update={"input_grad": True}) for network in suite.benchmarks]
    suite = suite.model_copy(update={"benchmarks": networks})
    return resolve(suite, BUILTIN_OPS, {"batch": batch, "train": True})[0][0].graph
