"""Tell each contender's worker which of its outputs and state stand for the baseline's."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod

from xbench.lowering.placement import channels_last_axes, inverse
from xbench.workloads.code.check.pairing import LeafPair, OtherStructure, paired_outputs
from xbench.workloads.code.check.rules import Rules
from xbench.workloads.code.contender import Contender
from xbench.workloads.code.dtypes import kind_of
from xbench.workloads.code.nesting import GRAD
from xbench.workloads.code.results import ResultNode
from xbench.workloads.code.trial import Output, StateArray


def rules_between(contender: Contender, lead: Contender, rules: Rules) -> Rules:
    ours, theirs = contender.loaded, lead.loaded
    return replace(
        rules,
        outputs=lead.chosen,
        flat=ours.flat_outputs or theirs.flat_outputs,
        other_variance=ours.unbiased_variance != theirs.unbiased_variance,
    )


def pair_outputs(contenders: Sequence[Contender], rules: Rules) -> None:
    """Paired outputs get the same gradient, and the same order of axes."""
    lead = contenders[0]
    lead.chosen = rules.outputs
    for contender in contenders:
        assert lead.output and contender.output
        pairs: list[LeafPair] = [(leaf, leaf) for leaf in contender.output.leaves()]
        # The check reports another structure, as that may differ from call to call.
        with suppress(OtherStructure):
            pairs = paired_outputs(
                lead.output, contender.output, rules_between(contender, lead, rules)
            )
        if rules.outputs and contender is not lead:
            contender.chosen = [own.name or "0" for _, own in pairs]
        outputs = [
            Output(
                name=own.name,
                label=true.label,
                shape=own.shape,
                dtype=own.dtype,
                axes=_axes(true, own, contender, lead),
            )
            for true, own in pairs
            if own.kind == "array"
        ]
        # A step meets the outputs in the contender's own order.
        order = [leaf.name for leaf in contender.output.leaves()]
        outputs.sort(key=lambda output: order.index(output.name))
        contender.change(outputs=outputs, only_listed=bool(rules.outputs))


def _axes(
    true: ResultNode, own: ResultNode, contender: Contender, lead: Contender
) -> tuple[int, ...]:
    """An output with an image's axes probably has the layout of its contender's input."""
    images = (one for one in lead.trial.arguments.operands if one.batched and one.shape[2:])
    moved = [
        c.client.target.layout == "channels_last" and not c.loaded.strided
        for c in (contender, lead)
    ]
    if moved[0] == moved[1] or len(own.shape) not in {len(image.shape) for image in images}:
        return ()
    axes = channels_last_axes(len(own.shape))
    axes = inverse(axes) if moved[0] else axes
    return axes if tuple(own.shape[axis] for axis in axes) == true.shape else ()


def pair_state(contenders: Sequence[Contender]) -> None:
    """State is compared if either side changes it, and both have it."""
    lead, reported = contenders[0], set[str]()
    for contender in contenders[1:]:
        pairs = {
            own: theirs
            for own, theirs in _counterparts(contender, lead).items()
            if _counts(lead.state[theirs]) or _counts(contender.state[own])
        }
        contender.change(state=pairs)
        reported |= set(pairs.values())
        lacking = (array for array in lead.state.values() if array.name not in pairs.values())
        contender.lacks_state = [array.name for array in lacking if _is_needed(array, lead)]
    reported |= {array.name for array in lead.state.values() if _counts(array)}
    lead.change(state={name: name for name in lead.state if name in reported})
    for contender in contenders:
        contender.change(resets_private=lead.trial.effects.keeps_state)


def _counts(array: StateArray) -> bool:
    """In a closure or an attribute, what changes only once is a cache or a scratch buffer."""
    return array.evolves if array.private else array.changes


def _is_needed(array: StateArray, lead: Contender) -> bool:
    """Whether a contender without it has left out some of the baseline's work."""
    if array.private and array.name.endswith(f".{GRAD}"):
        # It may return that gradient, and a contender may then take it in another way.
        return array.evolves and all(output.shape != array.shape for output in lead.trial.outputs)
    if array.private:  # Later calls show what private state does, if they give anything.
        return array.evolves and not lead.trial.outputs and array.checksum is not None
    is_counter = not array.shape and kind_of(array.dtype) == "int"
    return array.evolves and not is_counter


def _counterparts(contender: Contender, lead: Contender) -> dict[str, str]:
    """The baseline's name for each of the contender's arrays that has a counterpart."""
    found = {}
    for link in contender.trial.match.links:
        own, theirs = (
            contender.state.get(link.own.weight),
            [lead.state.get(s.weight) for s in link.sources],
        )
        if own and len(theirs) == 1 and theirs[0] and prod(own.shape) == prod(theirs[0].shape):
            found[own.name] = theirs[0].name
    for matches in (_same_name, _same_values, _both_change):
        for true in (array for array in lead.state.values() if array.name not in found.values()):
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
    """Both held the same at first. A gradient goes by the values of its tensor."""
    both_or_neither = own.name.endswith(f".{GRAD}") == true.name.endswith(f".{GRAD}")
    return own.checksum is not None and own.checksum == true.checksum and both_or_neither


def _both_change(own: StateArray, true: StateArray) -> bool:
    """A model's statistics under other names, taken in order."""
    same_kind = kind_of(own.dtype) == kind_of(true.dtype)
    return own.evolves and true.evolves and same_kind and not true.private
