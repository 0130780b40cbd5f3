"""Find the first module in which two models differ, and the likely cause.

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
from xbench.workloads.code.weights.matching import owner, unmatched_weights


def agree(first: Value, second: Value, share: float) -> bool:
    """Return whether two tensors have one size, and quantiles within a relative error of
    `share`."""
    if prod(first.shape) != prod(second.shape) or len(first.quantiles) != len(second.quantiles):
        return False
    return relative_error(np.array(first.quantiles), np.array(second.quantiles)) <= share


def floats(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.is_float]


def path_text(call: ModuleCall) -> str:
    return ".".join(call.path)


def _place_text(theirs: ModuleCall, ours: ModuleCall, detail: str = "") -> str:
    """Name the baseline's module for a message, and the contender's too if its path differs."""
    text = f"{path_text(theirs)} ({theirs.kind})" if theirs.path else "the model's own code"
    text += detail
    if ours.path and ours.path != theirs.path:
        text += f", here {path_text(ours)} ({ours.kind})"
    return text


class _TracedModules:
    """The module calls of one forward pass, indexed so that a tensor can be found by its values."""

    def __init__(self, calls: Sequence[ModuleCall], share: float) -> None:
        self.calls, self._share = calls, share
        self._by_size: dict[int, list[Value]] = defaultdict(list)
        for call in calls:
            for value in floats([*call.inputs, *call.inner, *call.outputs]):
                self._by_size[prod(value.shape)].append(value)

    def has(self, value: Value) -> bool:
        """Return whether an equal tensor occurs anywhere in the forward pass."""
        return any(agree(value, own, self._share) for own in self._by_size[prod(value.shape)])

    def enclosing(self, index: int | None) -> Iterator[int]:
        """Yield the index of a module call, and then those of the calls that enclose it."""
        while index is not None:
            yield index
            index = self.calls[index].caller


@dataclass(frozen=True)
class OutputDifference:
    """The first pair of module calls at which the baseline and a contender differ."""

    # The index of the call in the baseline's trace, and that of its partner in the contender's.
    call: int
    partner: int
    # Whether the two calls differ already in their inputs.
    in_inputs: bool


class ModuleComparison:
    """The module calls of the baseline and of a contender, paired up to locate a mismatch."""

    def __init__(
        self, baseline: Sequence[ModuleCall], own: Sequence[ModuleCall], match: Match, share: float
    ) -> None:
        self.theirs, self.ours = _TracedModules(baseline, share), _TracedModules(own, share)
        self.match, self._share = match, share

    @cached_property
    def _partners(self) -> dict[int, int]:
        """The index of the contender's call for each of the baseline's calls that has a partner.
        Partners hold the same weights or, if they have none, have the same path."""
        # For each call on either side, these hold the baseline's weights that are used within it.
        held_by_theirs: dict[int, set[Rows]] = defaultdict(set)
        held_by_ours: dict[int, set[Rows]] = defaultdict(set)
        for link in self.match.links:
            for source in link.sources:
                their_module = self.match.baseline.described[source.weight].module
                our_module = self.match.own.described[link.own.weight].module
                for index in self.theirs.enclosing(owner(their_module, self.theirs.calls)):
                    held_by_theirs[index].add(source)
                for index in self.ours.enclosing(owner(our_module, self.ours.calls)):
                    held_by_ours[index].add(source)
        innermost = {frozenset(names): index for index, names in sorted(held_by_ours.items())}
        by_path = {call.path: i for i, call in reversed(list(enumerate(self.ours.calls)))}
        found, seen = {}, set()
        for index, call in enumerate(self.theirs.calls):
            held = held_by_theirs[index]
            partner = innermost.get(frozenset(held)) if held else by_path.get(call.path)
            if partner is not None and call.path not in seen:
                found[index] = partner
            seen.add(call.path)
        return found | {0: 0}

    def _differ(self, theirs: Sequence[Value], ours: Sequence[Value]) -> bool:
        """Return whether neither model has the other's first floating-point tensor. The remaining
        tensors are ignored, as masks and the like come in many forms."""
        theirs, ours = floats(theirs), floats(ours)
        return bool(theirs and ours) and not (self.ours.has(theirs[0]) or self.theirs.has(ours[0]))

    def _inside_correct_module(self, index: int, partner: int) -> bool:
        """Return whether either of two paired calls lies inside a module whose output is right."""
        return any(
            outer and (made := floats(trace.calls[outer].outputs)) and other.has(made[0])
            for trace, other, start in (
                (self.theirs, self.ours, index),
                (self.ours, self.theirs, partner),
            )
            for outer in trace.enclosing(trace.calls[start].caller)
        )

    @cached_property
    def first(self) -> OutputDifference:
        """The earliest paired module calls whose inputs or outputs differ, or else the models'
        own."""
        calls = self.theirs.calls
        # Each call has an entry and an exit, whose keys sort them in the order of execution.
        events = []
        for index, partner in self._partners.items():
            events += [
                ((index, 1, 0), index, partner),
                ((calls[index].end, 0, -index), index, partner),
            ]
        for (_, entering, _), index, partner in sorted(events):
            theirs, ours = calls[index], self.ours.calls[partner]
            values = (theirs.inputs, ours.inputs) if entering else (theirs.outputs, ours.outputs)
            if index and self._differ(*values) and not self._inside_correct_module(index, partner):
                return OutputDifference(index, partner, bool(entering))
        return OutputDifference(0, 0, False)

    @cached_property
    def agreeing(self) -> int:
        """The number of the baseline's module inputs and outputs that the contender also has."""
        values = (v for call in self.theirs.calls for v in floats([*call.inputs, *call.outputs]))
        return sum(map(self.ours.has, values))

    def _producer(self, trace: _TracedModules, index: int) -> ModuleCall | None:
        """Return the leaf module without weights that made the differing tensor, if one did."""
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
        """The baseline's module and the contender's in which the difference arises. If no leaf
        module made it, each is the parent in whose own code it arises."""
        found = []
        for trace, index in ((self.theirs, self.first.call), (self.ours, self.first.partner)):
            call = trace.calls[index]
            holder = trace.calls[call.caller or 0] if self.first.in_inputs else call
            found.append(self._producer(trace, index) or holder)
        return found[0], found[1]

    def place(self) -> str:
        """Describe where the two models first differ, for a mismatch message."""
        theirs, ours = self.culprits
        call = self.theirs.calls[self.first.call]
        inside = self.first.in_inputs and theirs is self.theirs.calls[call.caller or 0]
        return _place_text(theirs, ours, f", before {path_text(call)}" if inside else "")

    def place_of(self, weight: ModelWeight) -> str:
        """Describe the module that holds one of the contender's weights, for a mismatch message."""
        source = next(k.sources[0] for k in self.match.links if k.own.weight == weight.name)
        module = self.match.baseline.described[source.weight].module
        theirs, ours = self.theirs.calls, self.ours.calls
        return _place_text(theirs[owner(module, theirs)], ours[owner(weight.module, ours)])

    def suspects(self, reach: int) -> list[ModelWeight]:
        """Return the contender's weight matrices in the first module that differs, followed by the
        `2 * reach` nearest others."""
        calls = self.ours.calls
        linked = {link.own.weight for link in self.match.links}
        weights = [w for w in self.match.own.described.values() if w.shape[1:] and w.name in linked]
        places = {weight.name: owner(weight.module, calls) for weight in weights}
        partner = self.first.partner
        centre = partner if self.first.in_inputs else calls[partner].end - 1
        weights.sort(key=lambda weight: abs(places[weight.name] - centre))
        own = [weight for weight in weights if places[weight.name] == partner]
        return own + [weight for weight in weights if weight not in own][: 2 * reach]

    def recent(self) -> list[int]:
        """Return the indices of the baseline's calls just before the difference, and of its
        root."""
        last = self.first.call if self.first.in_inputs else self.theirs.calls[self.first.call].end
        return list({0, *range(max(last - 4, 0), last)})

    def missing_weight(self) -> str | None:
        """Name the first weights of either model that have no partner, if there are any."""
        theirs, ours = unmatched_weights(self.match)
        lacks = [f"the baseline's {w.name} {list(w.shape)} has no partner" for w in theirs[:2]]
        adds = [f"its {w.name} {list(w.shape)} has no partner" for w in ours[:2]]
        return f"{', and '.join(lacks + adds)}; --match can pair weights" if lacks or adds else None

    def other_setting(self) -> str | None:
        """Name an eps, stride, dilation or padding in which the two suspect modules differ."""
        theirs, ours = (call.settings for call in self.culprits)
        for name in ("eps", "stride", "dilation", "padding"):
            if name in theirs and name in ours and theirs[name] != ours[name]:
                same = name == "padding" and "same" in (theirs[name], ours[name])
                if not same or ours.get("stride", "1") != "1":
                    text = f"{name} is {ours[name]}, and {theirs[name]} in the baseline"
                    if same:
                        text += "; with a stride, `same` pads the end more than the start"
                    return text
        return None

    def other_activation(self, activated: Mapping[str, Sequence[Value]]) -> str | None:
        """Name the activation functions if the two models apply different ones. `activated` holds
        each known activation's results on the baseline's last tensors before the difference."""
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
        """Guess a cause from the kind of module that differs: a window's padding, or a norm's
        eps."""
        if any("padding" in call.settings for call in self.culprits):
            return "its padding, or its window"
        return "eps" if any("norm" in call.kind.lower() for call in self.culprits) else None
