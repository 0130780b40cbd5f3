"""A trial's inputs and weights, the same in every contender's worker."""

from collections import defaultdict
from collections.abc import Mapping
from math import log, prod
from typing import cast

import numpy as np

from xbench.graph.dtypes import compute_dtype, largest, representable, weight_dtype
from xbench.graph.model import Graph, Tensor
from xbench.graph.values import OVERFLOW_AT, WIDE_SHIFT, Values, normal
from xbench.ops.base import Array
from xbench.plugin.model import ModelWeight
from xbench.workloads.code.trial import SMALL, Input, Link, Trial, Weights

_VECTOR_NAMES = {
    "mean": ("running_mean", "moving_mean", "mean"),
    "variance": ("running_var", "moving_variance", "var"),
    "scale": ("weight", "gamma", "scale", "g"),
    "bias": ("bias", "beta", "b"),
}
# Other inputs like the given ones, and within their range.
_SHRUNK = 0.75


def role_of(weight: ModelWeight) -> str:
    if weight.role != "other" or len(weight.shape) != 1:
        return weight.role
    name = weight.name.rpartition(".")[2]
    return next((role for role, names in _VECTOR_NAMES.items() if name in names), "other")


def _shape(weight: ModelWeight) -> list[int]:
    return [weight.shape[axis] for axis in weight.axes or range(len(weight.shape))]


def matrix_shape(weight: ModelWeight) -> tuple[int, int]:
    """With a row for each output feature: the form in which weights are matched."""
    shape = _shape(weight)
    return prod(shape[: weight.output_axes]), prod(shape[weight.output_axes :])


def _as_matrix(array: Array, weight: ModelWeight) -> Array:
    array = array.transpose(weight.axes) if weight.axes else array
    array = np.flip(array, tuple(range(2, array.ndim))) if weight.flipped else array
    return array.reshape(matrix_shape(weight))


def _as_stored(matrix: Array, weight: ModelWeight) -> Array:
    array = matrix.reshape(_shape(weight))
    array = np.flip(array, tuple(range(2, array.ndim))) if weight.flipped else array
    return np.array(array.transpose(np.argsort(weight.axes)) if weight.axes else array, order="C")


def _regrouped(rows: Array, outer: int) -> Array:
    return rows.reshape(len(rows), outer, -1).swapaxes(1, 2).reshape(rows.shape)


class TrialValues:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._match = trial, trial.match
        self._links: dict[str, list[Link]] = defaultdict(list)
        for link in trial.match.links:
            self._links[link.own.weight].append(link)

    def input(self, one: Input) -> Array:
        """With the axes that the user wrote."""
        trial = self._trial
        if one.file:
            return self.captured(one.name, self._given(one, np.load(one.file)))
        if one.is_mask:  # the timed calls have no padding
            mask = np.ones(one.shape, np.int64)
            mask[1::2, ..., mask.shape[-1] - mask.shape[-1] // 4 :] = trial.draw == "usual"
            return mask
        graph = Graph({one.name: Tensor(one.shape, one.kind, one.limit)}, ())
        array = Values(graph, "float32", draw="usual" if trial.draw == "usual" else "new").input(
            one.name
        )
        if one.kind != "float":
            return array
        if trial.draw == "wide":
            array = (array + WIDE_SHIFT) * (log(largest(_at_most_32(trial.dtype))) / OVERFLOW_AT)
        return self._rounded(one.name, array * SMALL if trial.draw == "small" else array)

    def _given(self, one: Input, array: Array) -> Array:
        if self._trial.draw == "usual" or not one.batched:
            return array
        if len(array) == 1 and one.kind == "int" and not one.is_mask:
            return np.roll(array, 1, -1)
        return np.roll(array, 1, 0)

    def captured(self, name: str, array: Array) -> Array:
        """Real values, in this trial's draw."""
        if array.dtype.kind != "f":
            return array
        return self._rounded(name, array if self._trial.draw == "usual" else array * _SHRUNK)

    def output_gradient(self, label: str, shape: tuple[int, ...]) -> Array:
        array = normal(f"gradient of {label}", shape) if shape else np.array(1.0)
        return representable(array, compute_dtype(self._trial.dtype))

    def _rounded(self, name: str, array: Array, dtype: str | None = None) -> Array:
        trial = self._trial
        with np.errstate(over="ignore"):
            array = representable(np.asarray(array), dtype or compute_dtype(trial.dtype))
            if not trial.nudge:
                return np.asarray(array)
            steps = np.sign(normal(f"nudge {trial.nudge_seed} {name}", array.shape))
            return np.asarray(array * (1 + trial.nudge * steps.astype(np.float64)))

    def _stored(self, weights: Weights, name: str, redrawn: bool) -> Array:
        weight, role = weights.described[name], role_of(weights.described[name])
        small = SMALL if self._trial.draw == "small" else 1.0
        if not redrawn or role == "other":
            array = np.load(weights.files[name])
        elif role in ("matrix", "table"):
            fan_in = matrix_shape(weight)[1] if role == "matrix" else 1
            array = normal(name, weight.shape, small * fan_in**-0.5)
        elif role in ("bias", "mean"):
            array = normal(name, weight.shape, 0.1 * small)
        else:
            array = np.exp(normal(name, weight.shape, 0.1)) * (
                small**2 if role == "variance" else 1
            )
        if self._trial.moved_weights and weight.trainable:
            array = _SHRUNK * array + normal(name, weight.shape, 0.01)
        dtype = weight_dtype(self._trial.dtype)
        return self._rounded(name, array, "float32" if role in ("mean", "variance") else dtype)

    def weight(self, name: str) -> Array:
        match, own = self._match, self._match.own.described[name]
        if name not in self._links:
            return self._stored(match.own, name, redrawn=False)
        matrix = _as_matrix(np.load(match.own.files[name]), own).astype(np.float64)
        for link in self._links[name]:
            rows = matrix[link.own.start : link.own.stop]
            rows[...] = 0
            for source in link.sources:
                stored = self._stored(match.baseline, source.weight, self._trial.redrawn)
                part = _as_matrix(stored, match.baseline.described[source.weight])
                part = part[source.start : source.stop]
                rows += _regrouped(part, link.regrouped) if link.regrouped else part
        return _as_stored(matrix, own)

    def baseline_gradients(self, gradients: Mapping[str, Array]) -> dict[str, Array]:
        """A contender's gradients, as those of the baseline's weights that they stand for."""
        match, found = self._match, dict[str, Array]()
        for name, gradient in gradients.items():
            matrix = (
                _as_matrix(gradient, match.own.described[name]) if name in self._links else None
            )
            for link in self._links.get(name, ()):
                rows = cast(Array, matrix)[link.own.start : link.own.stop]
                if link.regrouped:
                    rows = _regrouped(rows, rows.shape[1] // link.regrouped)
                for source in link.sources:
                    shape = matrix_shape(match.baseline.described[source.weight])
                    if source.weight not in found:
                        found[source.weight] = np.zeros(shape, gradient.dtype)
                    found[source.weight][source.start : source.stop] += rows
        return {name: _as_stored(m, match.baseline.described[name]) for name, m in found.items()}


def _at_most_32(dtype: str) -> str:
    return "float32" if dtype == "float64" else dtype
