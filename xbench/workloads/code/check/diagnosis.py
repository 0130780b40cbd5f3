"""Where two models part ways, and what the likely cause is.

Tensors are compared by their quantiles, so that neither layouts nor names matter. Two models may
cut the same work into other modules, so a value counts as right if the other side has it anywhere.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from xbench.plugin.model import ModelWeight
from xbench.verify.tolerance import relative_error
from xbench.workloads.code.trial import Match, ModuleCall, Rows, Value
from xbench.workloads.code.weights.matching import left_over, owner


def agree(first: Value, second: Value, share: float) -> bool:
    if prod(first.shape) != prod(second.shape) or len(first.quantiles) != len(second.quantiles):
        return False
    return relative_error(np.array(first.quantiles), np.array(second.quantiles)) <= share


def floats(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.is_float]


def path_text(call: ModuleCall) -> str:
    return ".".join(call.path)


def _place_text(theirs: ModuleCall, ours: ModuleCall, detail: str = "") -> str:
    text = f"{path_text(theirs)} ({theirs.kind})" if theirs.path else "the model's own code"
    renamed = bool(ours.path) and ours.path != theirs.path
    return text + detail + f", here {path_text(ours)} ({ours.kind})" * renamed


class _Trace:
    def __init__(self, calls: Sequence[ModuleCall], share: float) -> None:
        self.calls, self._share = calls, share
        self._by_size: dict[int, list[Value]] = defaultdict(list)
        for call in calls:
            for value in floats([*call.inputs, *call.inner, *call.outputs]):
                self._by_size[prod(value.shape)].append(value)

    def has(self, value: Value) -> bool:
        return any(agree(value, own, self._share) for own in self._by_size[prod(value.shape)])

    def around(self, index: int | None) -> Iterator[int]:
        """That call, and those that it is inside of."""
        while index is not None:
            yield index
            index = self.calls[index].caller


@dataclass(frozen=True)
class OutputDifference:
    # The baseline's call and the contender's, and whether they differ already in their inputs.
    call: int
    partner: int
    in_inputs: bool


class ModuleComparison:
    """Two models' calls of their modules, side by side."""

    def __init__(
        self, baseline: Sequence[ModuleCall], own: Sequence[ModuleCall], match: Match, share: float
    ) -> None:
        self.theirs, self.ours = _Trace(baseline, share), _Trace(own, share)
        self.match, self._share = match, share

    @cached_property
    def _partners(self) -> dict[int, int]:
        """Modules that hold the same weights, or else have the same path."""
        match, held = self.match, [defaultdict[int, set[Rows]](set) for _ in range(2)]
        for link in match.links:
            for source in link.sources:
                weights = (
                    match.baseline.described[source.weight],
                    match.own.described[link.own.weight],
                )
                for trace, weight, sets in zip(
                    (self.theirs, self.ours), weights, held, strict=True
                ):
                    for index in trace.around(owner(weight.module, trace.calls)):
                        sets[index].add(source)
        innermost = {frozenset(names): index for index, names in sorted(held[1].items())}
        by_path = {call.path: i for i, call in reversed(list(enumerate(self.ours.calls)))}
        found, seen = {}, set()
        for index, call in enumerate(self.theirs.calls):
            partner = (
                innermost.get(frozenset(held[0][index]))
                if held[0][index]
                else by_path.get(call.path)
            )
            if partner is not None and call.path not in seen:
                found[index] = partner
            seen.add(call.path)
        return found | {0: 0}

    def _differ(self, theirs: Sequence[Value], ours: Sequence[Value]) -> bool:
        """By the first tensor: masks and the like come in many forms."""
        theirs, ours = floats(theirs), floats(ours)
        return bool(theirs and ours) and not (self.ours.has(theirs[0]) or self.theirs.has(ours[0]))

    def _excused(self, index: int, partner: int) -> bool:
        """Whether it lies in a module whose output is right."""
        return any(
            outer and (made := floats(trace.calls[outer].outputs)) and other.has(made[0])
            for trace, other, start in (
                (self.theirs, self.ours, index),
                (self.ours, self.theirs, partner),
            )
            for outer in trace.around(trace.calls[start].caller)
        )

    @cached_property
    def first(self) -> OutputDifference:
        calls, events = self.theirs.calls, []
        for index, partner in self._partners.items():
            events += [
                ((index, 1, 0), index, partner),
                ((calls[index].end, 0, -index), index, partner),
            ]
        for (_, entering, _), index, partner in sorted(events):
            theirs, ours = calls[index], self.ours.calls[partner]
            values = (theirs.inputs, ours.inputs) if entering else (theirs.outputs, ours.outputs)
            if index and self._differ(*values) and not self._excused(index, partner):
                return OutputDifference(index, partner, bool(entering))
        return OutputDifference(0, 0, False)

    @cached_property
    def agreeing(self) -> int:
        """How many of the baseline's tensors the contender has."""
        values = (v for call in self.theirs.calls for v in floats([*call.inputs, *call.outputs]))
        return sum(map(self.ours.has, values))

    def _maker(self, trace: _Trace, index: int) -> ModuleCall | None:
        """The module without weights that made the tensor which differs."""
        call = trace.calls[index]
        wrong = floats(call.inputs if self.first.in_inputs else call.outputs)
        stop = index if self.first.in_inputs else call.end
        described = self.match.baseline if trace is self.theirs else self.match.own
        weighted = {weight.module for weight in described.described.values()}
        for earlier in range(stop - 1, 0 if self.first.in_inputs else index, -1):
            one = trace.calls[earlier]
            made, given = floats(one.outputs), floats(one.inputs)
            leaf = one.end == earlier + 1 and one.path not in weighted
            idle = given and made and agree(given[0], made[0], 0.0)
            if wrong and made and leaf and not idle and agree(made[0], wrong[0], 0.0):
                return one
        return None

    @property
    def culprits(self) -> tuple[ModuleCall, ModuleCall]:
        """The baseline's module and the contender's: where the difference arises, or the one in
        whose own code it does."""
        found = []
        for trace, index in ((self.theirs, self.first.call), (self.ours, self.first.partner)):
            call = trace.calls[index]
            holder = trace.calls[call.caller or 0] if self.first.in_inputs else call
            found.append(self._maker(trace, index) or holder)
        return found[0], found[1]

    def place(self) -> str:
        theirs, ours = self.culprits
        call = self.theirs.calls[self.first.call]
        inside = self.first.in_inputs and theirs is self.theirs.calls[call.caller or 0]
        return _place_text(theirs, ours, f", before {path_text(call)}" * inside)

    def place_of(self, weight: ModelWeight) -> str:
        """The module that holds a weight of the contender."""
        source = next(k.sources[0] for k in self.match.links if k.own.weight == weight.name)
        module = self.match.baseline.described[source.weight].module
        theirs, ours = self.theirs.calls, self.ours.calls
        return _place_text(theirs[owner(module, theirs)], ours[owner(weight.module, ours)])

    def suspects(self, reach: int) -> list[ModelWeight]:
        """The contender's matrices in the module that differs, and so many on either side."""
        calls, linked = self.ours.calls, {link.own.weight for link in self.match.links}
        weights = [w for w in self.match.own.described.values() if w.shape[1:] and w.name in linked]
        places = {weight.name: owner(weight.module, calls) for weight in weights}
        partner = self.first.partner
        centre = partner if self.first.in_inputs else calls[partner].end - 1
        weights.sort(key=lambda weight: abs(places[weight.name] - centre))
        own = [weight for weight in weights if places[weight.name] == partner]
        return own + [weight for weight in weights if weight not in own][: 2 * reach]

    def recent(self) -> list[int]:
        """The baseline's calls just before the difference."""
        last = self.first.call if self.first.in_inputs else self.theirs.calls[self.first.call].end
        return list({0, *range(max(last - 4, 0), last)})

    def missing_weight(self) -> str | None:
        theirs, ours = left_over(self.match)
        lacks = [f"the baseline's {w.name} {list(w.shape)} has no partner" for w in theirs[:2]]
        adds = [f"its {w.name} {list(w.shape)} has no partner" for w in ours[:2]]
        return f"{', and '.join(lacks + adds)}; --match can pair weights" if lacks or adds else None

    def other_setting(self) -> str | None:
        theirs, ours = (call.settings for call in self.culprits)
        for name in ("eps", "stride", "dilation", "padding"):
            if name in theirs and name in ours and theirs[name] != ours[name]:
                same = name == "padding" and "same" in (theirs[name], ours[name])
                if not same or ours.get("stride", "1") != "1":
                    uneven = "; with a stride, `same` pads the end more than the start" * same
                    return f"{name} is {ours[name]}, and {theirs[name]} in the baseline{uneven}"
        return None

    def other_activation(self, activated: Mapping[str, Sequence[Value]]) -> str | None:
        """`activated` is what each known activation makes of the baseline's latest tensors."""
        for values in zip(*activated.values(), strict=True):
            made = dict(zip(activated, values, strict=True))
            theirs, ours = (
                [n for n, v in made.items() if t.has(v)] for t in (self.theirs, self.ours)
            )
            if theirs and ours and not set(theirs) & set(ours):
                return f"it applies {ours[0]}, where the baseline applies {theirs[0]}"
            # On large values, several activations give the same.
            if theirs and not ours and all("GELU" in name for name in theirs):
                return f"GELU's form, as the baseline applies {theirs[0]}"
        return None

    def usual_cause(self) -> str | None:
        if any("padding" in call.settings for call in self.culprits):
            return "its padding, or its window"
        return "eps" if any("norm" in call.kind.lower() for call in self.culprits) else None
