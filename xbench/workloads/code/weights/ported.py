"""Tell whether a contender already holds the baseline's weights, in any arrangement."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xbench.workloads.code.rounding import value_hashes
from xbench.workloads.code.trial import Trial, Weights
from xbench.workloads.code.weights.values import WeightValues


class _Fingerprint(NamedTuple):
    """A hash of a weight's values that ignores their order. The fingerprints of a weight's parts
    add up to that of the whole."""

    # "matrix", "vector", or "constant" for the zeros and ones that most layers start from.
    group: str
    size: int
    total: int


@dataclass(frozen=True)
class CommonWeights:
    """The weights whose values a contender and the baseline both have, under each side's names."""

    baseline: list[str]
    own: list[str]


def _fingerprints(weights: Weights) -> dict[str, _Fingerprint]:
    found = {}
    for weight in weights.learned:
        array = np.load(weights.files[weight.name])
        group = "matrix" if np.squeeze(array).ndim > 1 else "vector"
        if not array.size or array.min() == array.max():
            group = "constant"
        total = int(value_hashes(array).sum(dtype=np.uint64))
        found[weight.name] = _Fingerprint(group, array.size, total)
    return found


def _sum(prints: Iterable[_Fingerprint], group: str) -> tuple[int, int]:
    """Return the combined size and hash of the fingerprints in one group."""
    chosen = [one for one in prints if one.group == group]
    return sum(one.size for one in chosen), sum(one.total for one in chosen)


def _shared(ours: Mapping[str, _Fingerprint], theirs: Mapping[str, _Fingerprint]) -> list[str]:
    """Return the names in `ours` whose values `theirs` also has: whole, fused with others, or
    split."""
    counts = Counter(ours.values()), Counter(theirs.values())
    whole = {one for one in counts[0] if counts[0][one] == counts[1][one]}
    rest = [[one for one in side.values() if one not in whole] for side in (ours, theirs)]
    groups = {one.group for one in rest[0]}
    regrouped = {group for group in groups if _sum(rest[0], group) == _sum(rest[1], group)}
    return [name for name, one in ours.items() if one in whole or one.group in regrouped]


def common_weights(baseline: Weights, own: Weights) -> CommonWeights | None:
    """Return the weights whose values both models have. Return None unless the contender has at
    least half of the baseline's values, not counting constant weights."""
    theirs, ours = _fingerprints(baseline), _fingerprints(own)
    held = CommonWeights(_shared(theirs, ours), _shared(ours, theirs))
    sizes = {name: one.size for name, one in theirs.items() if one.group != "constant"}
    found = sum(sizes.get(name, 0) for name in held.baseline)
    return held if found and 2 * found >= sum(sizes.values()) else None


def first_replaced(trial: Trial) -> str | None:
    """Return the name of the first of a contender's weights that the trial's match would give other
    values, or None."""
    values = WeightValues(trial.but(dtype="float64"))
    for name in dict.fromkeys(link.own.weight for link in trial.match.links):
        # Two biases that are added into one have been rounded once more.
        own = np.load(trial.match.own.files[name])
        if not np.allclose(values.weight(name), own, rtol=1e-6, atol=0):
            return name
    return None


def is_coincidence(baseline: Weights, own: Weights) -> bool:
    """Return whether two models have equal weights because of equal seeds, and not from a port.

    Two models that draw from one seed agree weight for weight, until one has another shape.
    """
    agreeing = 0
    for theirs, ours in zip(baseline.learned, own.learned, strict=False):
        if theirs.shape != ours.shape:
            break
        if not np.array_equal(np.load(baseline.files[theirs.name]), np.load(own.files[ours.name])):
            return False
        agreeing += 1
    later = [
        Weights(described={w.name: w for w in side.learned[agreeing:]}, files=side.files)
        for side in (baseline, own)
    ]
    return common_weights(*later) is None
