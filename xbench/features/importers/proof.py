"""Run the written suite on the source's weights and input, and compare it with the source."""

from dataclasses import dataclass

import numpy as np

from xbench.features.importers.naming import Tree
from xbench.features.importers.translation import Translation
from xbench.graph.reference import Reference
from xbench.ops import BUILTIN_OPS
from xbench.ops.base import Array
from xbench.plugin.export import Export
from xbench.spec.models import Suite
from xbench.spec.resolve import resolve

# The suite runs in float64, so this is room for the source's own rounding.
_TOLERANCES = {"float16": 2e-2}
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Proof:
    """Relative L2 errors: of the output, and the worst among `tensors` on the way to it."""

    output_error: float
    worst_error: float
    tensors: int


def prove(export: Export, translation: Translation, tree: Tree, suite: Suite) -> Proof:
    graph = resolve(suite, BUILTIN_OPS, {"batch": export.batch, "train": False})[0][0].graph
    inputs = {
        tree.path(draft): tensor.array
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
    for index, (view, expected) in enumerate([*translation.checks, *translation.outputs]):
        path = tree.path(view.layer)
        what = f"layer {path!r}" if index < len(translation.checks) else "the output"
        if not np.isfinite(expected).all():
            raise export.error(
                f"the model gives NaN or infinity at {what} for a random input, so nothing can "
                "be proven; check its weights"
            )
        fits = computed[path].shape[1:] == view.layer.shape and expected.shape == view.shape
        errors.append(_error(view.read(computed[path]), expected) if fits else np.inf)
        tolerance = _TOLERANCES.get(expected.dtype.name, _TOLERANCE)
        if not errors[-1] <= tolerance:
            raise export.error(
                f"the proof failed: {what} differs from the source by {errors[-1]:.1e} (relative; "
                f"the limit is {tolerance:g}); if the model is random in inference, keeps state, "
                "or depends on the size of its batch, remove that"
            )
    return Proof(max(errors[len(translation.checks) :]), max(errors), len(errors))


def _error(found: Array, expected: Array) -> float:
    expected = expected.astype(np.float64)
    size = max(float(np.linalg.norm(expected)), float(np.finfo(np.float32).tiny))
    return float(np.linalg.norm(found - expected)) / size
