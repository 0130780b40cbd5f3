"""Give a contender the baseline's weights, and try other matches if the first one fails."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from math import prod

from xbench.errors import InputError, unknown
from xbench.workloads.code.check.diagnosis import ModuleComparison, floats
from xbench.workloads.code.contender import Contender
from xbench.workloads.code.trial import Match, ModuleCall
from xbench.workloads.code.weights.matching import (
    TRANSPOSED,
    MatchHints,
    is_square,
    match,
    unmatched_weights,
)
from xbench.workloads.code.weights.ported import common_weights, first_replaced, is_coincidence
from xbench.workloads.code.weights.values import matrix_shape

_MAX_GUESSES = 40


def require_known(names: Mapping[str, str], contenders: Sequence[Contender]) -> None:
    """Raise InputError if --match names a weight or a module that the contenders do not have."""

    def known(some: Sequence[Contender]) -> list[str]:
        weights = (name.split(".") for contender in some for name in contender.weights.described)
        return list(dict.fromkeys(".".join(w[: n + 1]) for w in weights for n in range(len(w))))

    for own, theirs in names.items():
        sides = (
            (own, known(contenders[1:])),
            (theirs.removesuffix(TRANSPOSED), known(contenders[:1])),
        )
        for name, choices in sides:
            if name not in choices:
                raise InputError(
                    f"--match {own}={theirs}: {unknown('weight or module', name, choices)}"
                )


class WeightSharing:
    """The search for a match that gives one contender the baseline's weights."""

    def __init__(self, contender: Contender, owner: Contender, names: Mapping[str, str]) -> None:
        """Prepare to match `contender` to `owner`, the baseline. `names` are the pairs of
        --match."""
        self._contender = contender
        self._owner = owner
        self._hints = MatchHints(names)
        # Whether it came with the baseline's values, which no other match may then replace.
        self._keeps_values = False

    def settle(self) -> None:
        """Give the contender the baseline's weights, unless the user has already ported them."""
        contender = self._contender
        theirs = self._owner.weights
        self._rematch(self._hints)
        held = None if self._hints.names else common_weights(theirs, contender.weights)
        if not held:
            return
        moved = first_replaced(contender.trial)
        if not moved and contender.shares_weights:
            self._keeps_values = not is_coincidence(theirs, contender.weights)
        elif not is_coincidence(theirs, contender.weights):
            contender.first_suspect_weight = moved
            self._run_on_own()

    def _rematch(self, hints: MatchHints) -> None:
        found = match(self._owner.weight_set, self._contender.weight_set, hints)
        self._contender.change(match=found)

    def _run_on_own(self) -> None:
        """Drop all links, so that the contender runs on the weights that it came with."""
        contender = self._contender
        theirs = self._owner.weights
        contender.ported = common_weights(theirs, contender.weights)
        by_value = contender.ported.own if contender.ported else []
        contender.change(match=Match(own=contender.weights, baseline=theirs), by_value=by_value)

    def find_another_match(
        self,
        compare_modules: Callable[[Sequence[ModuleCall]], ModuleComparison],
        passes: Callable[[], bool],
    ) -> bool:
        """Try the other pairings that names and shapes allow, and return whether one `passes`.

        A guess is built upon if more tensors agree under it. The last try is the contender's own
        weights. `compare_modules` is given the baseline's trace if that is known.
        """
        hints = self._hints
        best = compare_modules(())
        guesses = [] if self._keeps_values else _guesses(best, hints)
        for _ in range(_MAX_GUESSES):
            if not guesses:
                break
            guess = guesses.pop(0)
            self._rematch(guess)
            seen = compare_modules(best.theirs.calls)
            improved = seen.agreeing > best.agreeing
            # Quantiles do not show the order of the last module's outputs.
            if (improved or not seen.first.call) and passes():
                return True
            if improved:
                hints = guess
                best = seen
                guesses = _guesses(seen, guess)
        self._rematch(hints)
        found = self._contender.trial.match
        if all(link.by_name for link in found.links) and not any(unmatched_weights(found)):
            return False
        # The user may have given it the right weights, in a form that cannot be matched.
        self._run_on_own()
        if passes():
            return True
        self._contender.ported = None
        self._contender.change(by_value=[])
        self._rematch(hints)
        return False


def _guesses(seen: ModuleComparison, hints: MatchHints) -> list[MatchHints]:
    """Return changes to the hints that may fix the first module that differs: reordering flattened
    features, transposing a square matrix, swapping two layers, or ignoring names."""
    found = []
    links = {link.own.weight: link for link in seen.match.links}
    before = seen.theirs.calls[: seen.first.call]
    for weight in seen.suspects(reach=0):
        if len(weight.shape) > 2:
            continue
        for outer in _image_axes(before, matrix_shape(weight)[1]):
            found.append(replace(hints, regrouped={**hints.regrouped, weight.name: outer}))
    near = seen.suspects(reach=3)
    for weight in filter(is_square, near):
        roles = [seen.match.baseline.described[s.weight].role for s in links[weight.name].sources]
        if (weight.role == "other") != ("other" in roles):
            found.append(replace(hints, transposed=hints.transposed ^ {weight.name}))
    unnamed = [weight for weight in near if not (links[weight.name].by_name or weight.places)]
    for a, b in combinations(unnamed, 2):
        if matrix_shape(a) == matrix_shape(b) and matrix_shape(a)[1] > 1 and a.role == b.role:
            found.append(replace(hints, swapped=(*hints.swapped, (a.name, b.name))))
    if hints.trust_names and len({link.by_name for link in links.values()}) > 1:
        found.append(replace(hints, trust_names=False))
    return found


def _image_axes(calls: Sequence[ModuleCall], features: int) -> set[int]:
    """Return the possible sizes of the outer axis, in either layout, of an image that was flattened
    into `features` values. The guess comes from the latest images in `calls`."""
    values = [v for call in calls for v in floats([*call.inputs, *call.outputs]) if v.shape[2:]]
    last = next((v.shape[1:] for v in reversed(values) if prod(v.shape[1:]) == features), None)
    if last:
        return {last[0], features // last[-1]} - {1, features}
    # A pool that is no module may have come between.
    channels = {size for value in values[-1:] for size in (value.shape[1], value.shape[-1])}
    fitting = {size for size in channels if features % size == 0}
    return (fitting | {features // size for size in fitting}) - {1, features}
