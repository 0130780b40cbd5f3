"""Tell each contender's worker which of its outputs and state stand for the baseline's."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod

from xbench.lowering.placement import channels_last_axes, inverse
from xbench.workloads.code.check.pairing import LeafPair, StructureMismatch, paired_outputs
from xbench.workloads.code.check.rules import Rules
from xbench.workloads.code.contender import Contender
from xbench.workloads.code.dtypes import kind_of
from xbench.workloads.code.nesting import GRAD
from xbench.workloads.code.results import ResultNode
from xbench.workloads.code.trial import Output, StateArray


def rules_between(contender: Contender, baseline: Contender, rules: Rules) -> Rules:
    """Adapt the user's rules to one pair of a contender and the baseline."""
    ours, theirs = contender.loaded, baseline.loaded
    return replace(
        rules,
        outputs=baseline.chosen,
        flat=ours.flat_outputs or theirs.flat_outputs,
        other_variance=ours.unbiased_variance != theirs.unbiased_variance,
    )


def pair_outputs(contenders: Sequence[Contender], rules: Rules) -> None:
    """Match each contender's outputs to those of the first, the baseline. Paired outputs get the
    same output gradient, and the same order of axes."""
    baseline = contenders[0]
    baseline.chosen = rules.outputs
    for contender in contenders:
        assert baseline.output and contender.output
        pairs: list[LeafPair] = [(leaf, leaf) for leaf in contender.output.leaves()]
        # A different structure is left for the check to report, as it may vary between calls.
        with suppress(StructureMismatch):
            pairs = paired_outputs(
                baseline.output, contender.output, rules_between(contender, baseline, rules)
            )
        if rules.outputs and contender is not baseline:
            contender.chosen = [own.name or "0" for _, own in pairs]
        outputs = [
            Output(
                name=own.name,
                label=true.label,
                shape=own.shape,
                dtype=own.dtype,
                axes=_axes(true, own, contender, baseline),
            )
            for true, own in pairs
            if own.kind == "array"
        ]
        # A step meets the outputs in the contender's own order.
        order = [leaf.name for leaf in contender.output.leaves()]
        outputs.sort(key=lambda output: order.index(output.name))
        contender.change(outputs=outputs, only_listed=bool(rules.outputs))


def _axes(
    true: ResultNode, own: ResultNode, contender: Contender, baseline: Contender
) -> tuple[int, ...]:
    """Return the permutation that gives a contender's output the baseline's layout, if one is
    needed. An output with an image's rank probably has the layout of its contender's input."""
    images = (one for one in baseline.trial.arguments.operands if one.batched and one.shape[2:])
    moved = [
        c.client.target.layout == "channels_last" and not c.loaded.strided
        for c in (contender, baseline)
    ]
    if moved[0] == moved[1] or len(own.shape) not in {len(image.shape) for image in images}:
        return ()
    axes = channels_last_axes(len(own.shape))
    axes = inverse(axes) if moved[0] else axes
    return axes if tuple(own.shape[axis] for axis in axes) == true.shape else ()


def pair_state(contenders: Sequence[Contender]) -> None:
    """Match each contender's state arrays to those of the first, the baseline. An array is compared
    if both sides have it and either side changes it."""
    baseline = contenders[0]
    reported: set[str] = set()
    for contender in contenders[1:]:
        pairs = {
            own: theirs
            for own, theirs in _counterparts(contender, baseline).items()
            if _is_compared(baseline.state[theirs]) or _is_compared(contender.state[own])
        }
        contender.change(state=pairs)
        reported |= set(pairs.values())
        lacking = (array for array in baseline.state.values() if array.name not in pairs.values())
        contender.lacks_state = [array.name for array in lacking if _is_needed(array, baseline)]
    reported |= {array.name for array in baseline.state.values() if _is_compared(array)}
    baseline.change(state={name: name for name in baseline.state if name in reported})
    for contender in contenders:
        contender.change(resets_private=baseline.trial.effects.keeps_state)


def _is_compared(array: StateArray) -> bool:
    """Return whether calls change an array in a way that must be compared. In a closure or an
    attribute, an array that changes only once is a cache or a scratch buffer."""
    return array.evolves if array.private else array.changes


def _is_needed(array: StateArray, baseline: Contender) -> bool:
    """Return whether a contender that lacks this state array skips some of the baseline's work."""
    if array.private and array.name.endswith(f".{GRAD}"):
        # The baseline may return this gradient, which a contender may compute in another way.
        return array.evolves and all(
            output.shape != array.shape for output in baseline.trial.outputs
        )
    if array.private:  # Later calls show what private state does, if they give anything.
        return array.evolves and not baseline.trial.outputs and array.checksum is not None
    is_counter = not array.shape and kind_of(array.dtype) == "int"
    return array.evolves and not is_counter


def _counterparts(contender: Contender, baseline: Contender) -> dict[str, str]:
    """Map the name of each of a contender's state arrays to its counterpart's in the baseline."""
    found = {}
    for link in contender.trial.match.links:
        own = contender.state.get(link.own.weight)
        theirs = [baseline.state.get(source.weight) for source in link.sources]
        if own and len(theirs) == 1 and theirs[0] and prod(own.shape) == prod(theirs[0].shape):
            found[own.name] = theirs[0].name
    for matches in (_same_name, _same_values, _both_change):
        for true in (
            array for array in baseline.state.values() if array.name not in found.values()
        ):
            free = (array for array in contender.state.values() if array.name not in found)
            fitting = [
                own for own in free if prod(own.shape) == prod(true.shape) and matches(own, true)
            ]
            if fitting:
                found[max(fitting, key=lambda own: own.changes).name] = true.name
    return found


def _same_name(own: StateArray, true: StateArray) -> bool:
    same_start = own.checksum == true.checksum or not (own.private and true.private)
    return own.name == true.name and own.shape == true.shape and same_start


def _same_values(own: StateArray, true: StateArray) -> bool:
    """Return whether two state arrays started with the same values. A gradient is identified by the
    values of the tensor that it belongs to."""
    both_or_neither = own.name.endswith(f".{GRAD}") == true.name.endswith(f".{GRAD}")
    return own.checksum is not None and own.checksum == true.checksum and both_or_neither


def _both_change(own: StateArray, true: StateArray) -> bool:
    """Return whether two arrays of one kind both change on every call, as a model's running
    statistics do under any name."""
    same_kind = kind_of(own.dtype) == kind_of(true.dtype)
    return own.evolves and true.evolves and same_kind and not true.private
