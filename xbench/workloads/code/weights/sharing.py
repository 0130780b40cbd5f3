"""Give a contender the baseline's weights, and try other matches if the first one fails."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from math import prod

from xbench.errors import InputError, unknown
from xbench.workloads.code.check.diagnosis import ModuleComparison, floats
from xbench.workloads.code.contender import Contender
from xbench.workloads.code.trial import Match, ModuleCall
from xbench.workloads.code.weights.matching import TRANSPOSED, Hints, is_square, left_over, match
from xbench.workloads.code.weights.ported import first_replaced, held_weights, is_coincidence
from xbench.workloads.code.weights.values import matrix_shape

_MOST_GUESSES = 40


def require_known(names: Mapping[str, str], contenders: Sequence[Contender]) -> None:
    """Refuse a --match that names no weight or module."""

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


class Sharing:
    """The weights of one contender."""

    def __init__(self, contender: Contender, owner: Contender, names: Mapping[str, str]) -> None:
        """`owner` is the baseline, and `names` are from --match."""
        self._contender, self._owner, self._hints = contender, owner, Hints(names)
        # Whether it came with the baseline's values, which no other match may then replace.
        self._keeps_values = False

    def settle(self) -> None:
        """Match the weights, unless the user has ported them."""
        contender, theirs = self._contender, self._owner.weights
        self._rematch(self._hints)
        held = None if self._hints.names else held_weights(theirs, contender.weights)
        if not held:
            return
        moved = first_replaced(contender.trial)
        if not moved and contender.shares_weights:
            self._keeps_values = not is_coincidence(theirs, contender.weights)
        elif not is_coincidence(theirs, contender.weights):
            contender.first_moved = moved
            self._run_on_own()

    def _rematch(self, hints: Hints) -> None:
        self._contender.change(match=match(self._owner.side, self._contender.side, hints))

    def _run_on_own(self) -> None:
        contender, theirs = self._contender, self._owner.weights
        contender.ported = held_weights(theirs, contender.weights)
        by_value = contender.ported.own if contender.ported else []
        contender.change(match=Match(own=contender.weights, baseline=theirs), by_value=by_value)

    def find_another_match(
        self,
        compare_modules: Callable[[Sequence[ModuleCall]], ModuleComparison],
        passes: Callable[[], bool],
    ) -> bool:
        """Try what names and shapes leave open. A guess stays if more tensors agree with it.

        `compare_modules` is given the baseline's trace if that is known.
        """
        hints, best, tried = self._hints, compare_modules(()), 0
        guesses = [] if self._keeps_values else _guesses(best, hints)
        while guesses and (tried := tried + 1) <= _MOST_GUESSES:
            self._rematch(guess := guesses.pop(0))
            seen = compare_modules(best.theirs.calls)
            improved = seen.agreeing > best.agreeing
            # Quantiles do not show the order of the last module's outputs.
            if (improved or not seen.first.call) and passes():
                return True
            if improved:
                hints, best, guesses = guess, seen, _guesses(seen, guess)
        self._rematch(hints)
        found = self._contender.trial.match
        if all(link.by_name for link in found.links) and not any(left_over(found)):
            return False
        # The user may have given it the right weights, in a form that cannot be matched.
        self._run_on_own()
        if passes():
            return True
        self._contender.ported = None
        self._contender.change(by_value=[])
        self._rematch(hints)
        return False


def _guesses(seen: ModuleComparison, hints: Hints) -> list[Hints]:
    found, links = [], {link.own.weight: link for link in seen.match.links}
    before = seen.theirs.calls[: seen.first.call]
    for weight in (weight for weight in seen.suspects(reach=0) if not weight.shape[2:]):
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
    """If the latest image has that many values: the outer part of it, in either layout."""
    values = [v for call in calls for v in floats([*call.inputs, *call.outputs]) if v.shape[2:]]
    last = next((v.shape[1:] for v in reversed(values) if prod(v.shape[1:]) == features), None)
    if last:
        return {last[0], features // last[-1]} - {1, features}
    # A pool that is no module may have come between.
    channels = {size for value in values[-1:] for size in (value.shape[1], value.shape[-1])}
    fitting = {size for size in channels if features % size == 0}
    return (fitting | {features // size for size in fitting}) - {1, features}
