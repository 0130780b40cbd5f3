"""Compute the values of a trial's weights, which must come out the same in every contender's
worker."""

from collections import defaultdict
from collections.abc import Mapping
from math import prod

import numpy as np

from xbench.graph.dtypes import weight_dtype
from xbench.graph.values import normal
from xbench.ops.base import Array
from xbench.plugin.model import ModelWeight
from xbench.workloads.code.rounding import rounded, value_hashes
from xbench.workloads.code.trial import SMALL_SCALE, Link, Trial, Weights

_VECTOR_NAMES = {
    "mean": ("running_mean", "moving_mean", "mean"),
    "variance": ("running_var", "moving_variance", "var"),
    "scale": ("weight", "gamma", "scale", "g"),
    "bias": ("bias", "beta", "b"),
}
_SHRUNK = 0.75
_BUCKET_BITS = 12


def role_of(weight: ModelWeight) -> str:
    """Return what a weight is for, such as "matrix", "bias" or "variance". A vector that has no
    role yet is recognized by its name."""
    if weight.buffer:
        return "other"
    if weight.role != "other" or len(weight.shape) != 1:
        return weight.role
    name = weight.name.rpartition(".")[2]
    return next((role for role, names in _VECTOR_NAMES.items() if name in names), "other")


def _shape(weight: ModelWeight) -> list[int]:
    """Return a weight's shape with its axes in the common order: outputs, inputs, window."""
    return [weight.shape[axis] for axis in weight.axes or range(len(weight.shape))]


def matrix_shape(weight: ModelWeight) -> tuple[int, int]:
    """Return a weight's shape as a matrix with a row for each output feature, which is the form in
    which weights are matched."""
    shape = _shape(weight)
    return prod(shape[: weight.output_axes]), prod(shape[weight.output_axes :])


def _as_matrix(array: Array, weight: ModelWeight) -> Array:
    """Rearrange a weight from its framework's layout into a matrix with a row per output
    feature."""
    array = array.transpose(weight.axes) if weight.axes else array
    array = np.flip(array, tuple(range(2, array.ndim))) if weight.flipped else array
    return array.reshape(matrix_shape(weight))


def _as_stored(matrix: Array, weight: ModelWeight) -> Array:
    """Rearrange a matrix with a row per output feature into the weight's own layout."""
    array = matrix.reshape(_shape(weight))
    array = np.flip(array, tuple(range(2, array.ndim))) if weight.flipped else array
    return np.array(array.transpose(np.argsort(weight.axes)) if weight.axes else array, order="C")


def _regrouped(rows: Array, outer: int) -> Array:
    """Transpose each row as if it were a matrix with `outer` rows. This converts flattened images
    between channels-first and channels-last."""
    return rows.reshape(len(rows), outer, -1).swapaxes(1, 2).reshape(rows.shape)


class WeightValues:
    """A converter that computes a contender's weights from the baseline's for one trial, and maps
    the contender's gradients back to the baseline's layout."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._match = trial.match
        self._links: dict[str, list[Link]] = defaultdict(list)
        for link in trial.match.links:
            self._links[link.own.weight].append(link)

    def _stored(self, weights: Weights, name: str, redrawn: bool) -> Array:
        """Return a weight's saved values, or seeded ones if `redrawn`, rounded as the trial
        asks."""
        weight = weights.described[name]
        role = role_of(weight)
        small = SMALL_SCALE if self._trial.draw == "small" else 1.0
        seeded = redrawn and role != "other"
        if not seeded:
            array = np.load(weights.files[name])
        elif role in ("matrix", "table"):
            fan_in = matrix_shape(weight)[1] if role == "matrix" else 1
            array = normal(name, weight.shape, small * fan_in**-0.5)
        elif role in ("bias", "mean"):
            array = normal(name, weight.shape, 0.1 * small)
        else:
            factor = small**2 if role == "variance" else 1
            array = np.exp(normal(name, weight.shape, 0.1)) * factor
        if self._trial.moved_weights and weight.trainable:
            array = _SHRUNK * array + normal(name, weight.shape, 0.01)
        dtype = weight_dtype(self._trial.dtype)
        if role in ("mean", "variance") and dtype != "float64":
            dtype = "float32"
        return rounded(self._trial, name, array, dtype, seeded)

    def weight(self, name: str) -> Array:
        """Return the values that the contender's weight `name` must have, in its own layout."""
        match = self._match
        own = match.own.described[name]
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

    def gradients(self, own: Mapping[str, Array]) -> dict[str, Array]:
        """Return a contender's weight gradients in the form in which they are compared."""
        trial = self._trial
        match = self._match
        if not trial.by_value:
            return self.in_baseline_layout(own)
        # Ported weights lie in an arrangement that only the user knows. Their values say which is
        # which, so gradients are summed into buckets that those values pick.
        named, weights = (
            (self.in_baseline_layout(own), match.baseline) if self._links else (own, match.own)
        )
        sums = np.zeros(2**_BUCKET_BITS)
        for name in sorted(named.keys() & trial.by_value):
            buckets = value_hashes(np.load(weights.files[name])) >> (32 - _BUCKET_BITS)
            sums += np.bincount(buckets.ravel(), named[name].ravel(), len(sums))
        return {"the ported weights": sums}

    def in_baseline_layout(self, gradients: Mapping[str, Array]) -> dict[str, Array]:
        """Convert arrays that are shaped like the contender's weights to the baseline's names and
        layouts. An array whose weight has no link is left out."""
        match = self._match
        found: dict[str, Array] = {}
        for name, gradient in gradients.items():
            if name not in self._links:
                continue
            matrix = _as_matrix(gradient, match.own.described[name])
            for link in self._links[name]:
                rows = matrix[link.own.start : link.own.stop]
                if link.regrouped:
                    rows = _regrouped(rows, rows.shape[1] // link.regrouped)
                for source in link.sources:
                    shape = matrix_shape(match.baseline.described[source.weight])
                    if source.weight not in found:
                        found[source.weight] = np.zeros(shape, gradient.dtype)
                    found[source.weight][source.start : source.stop] += rows
        return {name: _as_stored(m, match.baseline.described[name]) for name, m in found.items()}
