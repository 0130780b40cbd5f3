"""Compare an imported suite's gradients with those of its source model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from xbench.graph.model import Graph
from xbench.graph.reference import Reference, has_backward
from xbench.ops.base import Array
from xbench.plugin.export import Export, SourceGradients, output_gradient

# A source in float32 may take the other side of a kink, as of a ReLU, in a few places.
_TOLERANCE = 0.05
# A gradient below this fraction of the largest is rounding noise, like an attention key's bias.
_NEGLIGIBLE = 1e-3
# Pairs of a weight and its gradient.
Weights = Iterable[tuple[Array, Array | None]]


def compared_gradients(
    export: Export,
    graph: Graph,
    inputs: Mapping[str, Array],
    weights: Mapping[str, Array],
    outputs: Iterable[str],
) -> int:
    """Compare the suite's gradients with the source's, and return how many were compared.

    Raise InputError if one differs. `graph` is the suite's training graph, and `outputs` names
    the layer that holds each output of the source.
    """
    source = export.gradients
    if not (source and has_backward(graph)):
        return 0
    # As in the source, dropout is off and norms use their running statistics.
    nodes = tuple(replace(node, op=node.op.for_inference()) for node in graph.nodes)
    with np.errstate(all="ignore"):
        reference = Reference(Graph(graph.inputs, nodes), inputs, weights)
        computed = {**reference.activations, nodes[-1].name: reference.output}
        seeds: dict[str, Array] = {}
        for name in outputs:
            if graph.tensors[name].needs_gradient:
                seeds[name] = seeds.get(name, 0) + output_gradient(computed[name])
        found = reference.gradients_from(seeds)
    pairs = [*_input_pairs(source, inputs, found), *_weight_pairs(source, graph, weights, found)]
    pairs = [pair for pair in pairs if np.isfinite(pair[2]).all()]
    floor = _NEGLIGIBLE * max((np.linalg.norm(expected) for *_, expected in pairs), default=0.0)
    for name, own, expected in pairs:
        error = np.linalg.norm(own - expected) / max(np.linalg.norm(expected), floor, 1e-30)
        if not error <= _TOLERANCE:
            raise export.error(
                f"the proof failed: the gradient of {name} differs from the source's by "
                f"{error:.1e} (relative; the limit is {_TOLERANCE:g}), so the suite's backward "
                "pass would be another; time the model as it is with `xbench race`"
            )
    return len(pairs)


def _input_pairs(
    source: SourceGradients, inputs: Mapping[str, Array], found: Mapping[str, Array]
) -> Iterator[tuple[str, Array, Array]]:
    """Yield each input's name, with the suite's gradient and the source's."""
    for (name, array), expected in zip(inputs.items(), source.inputs, strict=True):
        if expected is not None:
            own = np.broadcast_to(found.get(name, 0.0), array.shape)
            yield f"the input {name!r}", own.ravel(), expected.ravel()


def _by_values(weights: Weights) -> dict[bytes, list[tuple[Array, Array]]]:
    """Group weights that hold the same values in any order, such as the ones of several norms."""
    groups = defaultdict(list)
    for weight, gradient in weights:
        gradient = np.broadcast_to(0.0 if gradient is None else gradient, weight.shape)
        values = weight.astype(np.float32).ravel()
        groups[np.sort(values).tobytes()].append((values, gradient.ravel()))
    return groups


def _weight_pairs(
    source: SourceGradients, graph: Graph, weights: Mapping[str, Array], found: Mapping[str, Array]
) -> Iterator[tuple[str, Array, Array]]:
    """Yield each weight's name, with the suite's gradient and the source's.

    The suite may lay out a weight differently, so weights are matched by their values.
    """
    sizes = {weight.size for weight, _ in source.weights}
    names = [name for name in graph.trainable if weights[name].size in sizes]
    ours = _by_values((weights[name], found.get(name)) for name in names)
    first_names = {
        np.sort(weights[name].astype(np.float32).ravel()).tobytes(): name for name in names[::-1]
    }
    for key, theirs in _by_values(source.weights).items():
        if len(ours.get(key, ())) == len(theirs):
            yield repr(first_names[key]), _in_order(ours[key]), _in_order(theirs)


def _in_order(group: list[tuple[Array, Array]]) -> Array:
    """Return a group's gradients as one array, sorted by the values of their weights."""
    values, gradients = map(np.concatenate, zip(*group, strict=True))
    return np.asarray(gradients[np.lexsort((gradients, values))], np.float64)
