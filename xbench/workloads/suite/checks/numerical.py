"""Check gradients against the reference's forward pass alone, for ops that have no `backward`.

Along a random direction, a gradient must give the slope that a central difference does. Every
value of the gradient counts in that slope.
"""

from collections.abc import Callable, Sequence
from math import prod
from statistics import median

import numpy as np

from xbench.graph.reference import Reference, widened
from xbench.lowering.case import Case
from xbench.lowering.work import gradient_label
from xbench.ops.base import Array
from xbench.verify.deviation import wrong_value
from xbench.verify.oracle import Observation
from xbench.verify.tolerance import norm, rms

# A step this short seldom crosses a kink, and the median of the directions ignores those that do.
_STEP = 1e-8
_DIRECTIONS = 7
_FINEST_SHARE = 1e-5
# The median of so few directions gives the size of an error only within this factor.
_SLACK = 2.0
# A gradient that has cancelled is taken to have this share of the output gradient's size.
_LEAST_SIZE = 0.1


class _Slopes:
    """Finite-difference slopes of the reference's output, weighted by the output gradient. The
    named operands are moved together, as one long vector."""

    def __init__(self, case: Case, names: Sequence[str]) -> None:
        graph, values = case.graph, case.values
        self._graph, self._names = graph, names
        self._operands = {name: widened(values.input(name)) for name in graph.inputs}
        self._operands |= {name: widened(values.weight(name)) for name in graph.weights}
        self._ends = np.cumsum([self._operands[name].size for name in names])
        self.dy = widened(values.output_gradient())
        self._middle = self._output(np.zeros(self._ends[-1]))

    def _output(self, change: Array) -> Array:
        moved = dict(self._operands)
        for name, part in zip(self._names, np.split(change, self._ends[:-1]), strict=True):
            moved[name] = moved[name] + part.reshape(moved[name].shape)
        return Reference(self._graph, {n: moved[n] for n in self._graph.inputs}, moved).output

    def along(self, direction: Array) -> tuple[float, float]:
        """Return the central difference along `direction`, and the gap between the two one-sided
        slopes, which is large on a kink."""
        ahead, behind = (
            float(np.sum((self._output(step * direction) - self._middle) * self.dy)) / step
            for step in (_STEP, -_STEP)
        )
        return (ahead + behind) / 2, ahead - behind

    def place(self, position: int) -> tuple[str, tuple[np.intp, ...]]:
        """Return the operand's name and the index for a position in the long vector."""
        number = int(np.searchsorted(self._ends, position, "right"))
        shape = self._operands[self._names[number]].shape
        index = np.unravel_index(position - self._ends[number] + prod(shape), shape)
        return self._names[number], index


def numerical_deviation(
    case: Case, observed: Observation, share_of: Callable[[str], float]
) -> str | None:
    """Return a message if a gradient disagrees with finite differences. A layer's gradients are
    tested one by one, and a network's all together, as it has too many."""
    is_layer = len(case.graph.nodes) == 1
    groups = [[name] for name in case.variables] if is_layer else [case.variables]
    for names in groups:
        gradient = np.concatenate([widened(observed[gradient_label(n)]).ravel() for n in names])
        share = max(_FINEST_SHARE, *map(share_of, names))
        with np.errstate(all="ignore"):
            if found := _deviation(_Slopes(case, names), gradient, share):
                return found
    return None


def _deviation(slopes: _Slopes, gradient: Array, share: float) -> str | None:
    """Test a flat gradient along random directions. If it fails, name the most wrong value."""

    def direction(seed: int) -> Array:
        return np.random.default_rng(seed).standard_normal(gradient.size)

    def miss(along: Array) -> float:
        """Return the gradient's error along a direction, or infinity if that is not finite."""
        claimed = float(np.sum(gradient * along, where=along != 0))
        return float(np.nan_to_num(abs(claimed - slopes.along(along)[0]), nan=np.inf))

    true, kinks = np.transpose([slopes.along(direction(seed)) for seed in range(_DIRECTIONS)])
    if not np.isfinite(true).all():  # There is no slope to compare the gradient with.
        return None
    misses = [abs(gradient @ direction(seed) - slope) for seed, slope in enumerate(true)]
    size = max(norm(gradient), _LEAST_SIZE * norm(slopes.dy) * bool(slopes.dy.shape))
    if np.isfinite(size) and median(misses) <= _SLACK * (share * size + rms(kinks)):
        return None
    # Bisect towards the value that is most wrong.
    way = direction(0)
    positions = np.arange(gradient.size)
    suspects = positions
    while len(suspects) > 1:
        halves = np.array_split(suspects, 2)
        suspects = max(
            halves, key=lambda h: miss(way * ((positions >= h[0]) & (positions <= h[-1])))
        )
    name, index = slopes.place(int(suspects[0]))
    expected = slopes.along((positions == suspects[0]).astype(float))[0]
    value = wrong_value(index, gradient[suspects[0]], expected)
    return f"{gradient_label(name)} is not the slope of the reference's forward: {value}"
