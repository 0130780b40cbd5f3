"""Find out by experiment what side effects a call of the user's code has."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from xbench.errors import Unsupported
from xbench.lowering.observation import checksum, finished
from xbench.workloads.code.nesting import GRAD, is_array, leaves
from xbench.workloads.code.results import Results
from xbench.workloads.code.trial import Effects, StateArray, Surveyed
from xbench.workloads.code.worker.call import CodeCall
from xbench.workloads.code.worker.generation import generated_tokens
from xbench.workloads.code.worker.operands import SMALL_CHANGE
from xbench.workloads.code.worker.reading import Leaf
from xbench.workloads.code.worker.state import changed

Leaves = dict[str, Leaf]


class _CallState:
    """The values of a call's arguments, private state and model tensors at one point in time."""

    def __init__(self, call: CodeCall) -> None:
        private = call.code.private
        read = call.readout.arguments.read
        self.private_objects = private.find(call.code.model.state_holder()) if private else {}
        self.arguments = read(call.readout.arguments.find(call.operands.filled.named), copy=True)
        self.private = read(self.private_objects, copy=True)
        # A model may be too large to copy several times.
        self.model = {
            name: _as_checksum(leaf)
            for name, tensor in call.model_tensors().items()
            for leaf in read({name: tensor}).values()
        }


def _as_checksum(leaf: Leaf) -> Leaf:
    """Replace a leaf's values by their checksum, broadcast to its shape so as to take no memory."""
    if leaf.values is None:
        return leaf
    return replace(leaf, values=np.broadcast_to(checksum([leaf.values]), leaf.shape))


def survey(call: CodeCall) -> Surveyed:
    """Run a call, twice if it changes anything, and report its output, side effects and state.
    `call` must be eager, and must not have run yet."""
    names = [array.name for array in call.operands.drawn.arrays]
    operands = dict(zip(names, call.operands.tensors, strict=True))
    start = _CallState(call)
    first_values = call.readout.arguments.read(operands, copy=True)
    inputs = [array.host.values for array in call.operands.drawn.arrays]
    output = call.build()()
    yields = isinstance(output, Iterator)
    output = list(output) if yields else output
    call.sync(output)
    results = call.results(output)
    after = _CallState(call)
    values = call.readout.arguments.read(operands)
    effects = Effects(
        yields=yields,
        overwritten={
            name: _share_changed(first_values[name].values, leaf.values)
            for name, leaf in changed(first_values, values).items()
        },
        consumed={
            name: _successor(first_values[name], results)
            for name, tensor in operands.items()
            if call.code.arrays.is_deleted(tensor)
        },
        changes_arguments=bool(results.structure.arguments),
        spoils_arguments=_replaces_items(call, start, after),
        changes_private=bool(changed(start.private, after.private)),
    )
    later = after
    untraceable = None
    if yields:
        untraceable = "it yields its results one by one, which a compiled function cannot do"
    if effects.changes_arguments or effects.changes_private or changed(start.model, after.model):
        call.trial = call.trial.but(effects=effects)
        later, effects = _after_another_call(call, after, effects)
        if _rebinds_arrays(after, later):
            untraceable = "it replaces arrays in its closure, which a compiled function cannot do"
    return Surveyed(
        output=results.structure.output,
        effects=effects,
        state=[
            *_state_arrays(start.model, after.model, later.model, private=False),
            *_state_arrays(start.private, after.private, later.private, private=True),
        ],
        has_gradients=bool(results.gradients) and _has_floats(results),
        untraceable=untraceable,
        generated_tokens=generated_tokens(results, inputs, yields),
    )


def _has_floats(results: Results) -> bool:
    arrays = (leaf for leaf in results.structure.output.leaves() if leaf.kind == "array")
    return any(results.arrays[leaf.label].dtype.kind in "fc" for leaf in arrays)


def _share_changed(before: Any, now: Any) -> float:
    if before is None or now is None or before.shape != now.shape:
        return 1.0
    return float(np.mean(before != now))


def _successor(given: Leaf, results: Results) -> str | None:
    """Name the output that is a donated array with a small update, as a returned cache is."""
    for node in results.structure.output.leaves():
        is_alike = node.kind == "array" and node.dtype == given.dtype
        if is_alike and _share_changed(given.values, results.arrays[node.label]) <= SMALL_CHANGE:
            return node.name
    return None


def _replaces_items(call: CodeCall, start: _CallState, after: _CallState) -> bool:
    """Return whether a call replaced, removed or used up items within its arguments, and did not
    just write to their arrays."""
    named = call.operands.filled.named
    # An iterator is used up by the first call.
    if any(isinstance(leaf, Iterator) for _, leaf in leaves(named)):
        return True
    first, now = call.readout.arguments.objects, call.readout.arguments.find(named)
    for name in changed(start.arguments, after.arguments).keys() & first.keys():
        if not is_array(first[name]) or now[name] is not first[name]:
            return True
    return bool(first.keys() - now.keys())


def _after_another_call(
    call: CodeCall, after: _CallState, effects: Effects
) -> tuple[_CallState, Effects]:
    """Call the code again, and return the values afterwards with the updated effects. On the same
    inputs a cache or a scratch buffer stays as it is, while real state changes again."""
    found: dict[str, Any]
    try:
        finished(call, call.continue_with("usual"))
    except Unsupported:
        raise
    except Exception:  # The code's state has room for one call only.
        found = {"spoils_arguments": True, "rewind": "all", "keeps_state": effects.changes_private}
        return after, effects.model_copy(update=found)
    later = _CallState(call)
    moved = changed(after.private, later.private)
    found = {
        "spoils_arguments": effects.spoils_arguments
        or _shapes(later.arguments) != _shapes(after.arguments),
        "keeps_state": bool(moved),
    }
    if _shapes(later.private, arrays_only=True) != _shapes(after.private, arrays_only=True):
        found["rewind"] = "all"
    elif later.private.keys() != after.private.keys() or any(map(_is_number, moved.values())):
        found["rewind"] = "numbers"
    return later, effects.model_copy(update=found)


def _is_number(leaf: Leaf) -> bool:
    return leaf.values is not None and not leaf.is_array


def _shapes(found: Leaves, arrays_only: bool = False) -> dict[str, tuple[int, ...]]:
    return {
        name: leaf.shape
        for name, leaf in found.items()
        if (leaf.is_array and leaf.shape) or not arrays_only
    }


def _rebinds_arrays(after: _CallState, later: _CallState) -> bool:
    """Return whether the second call put new array objects into the code's closure or
    attributes."""
    return any(
        is_array(new := later.private_objects[name]) and new is not after.private_objects.get(name)
        for name in changed(after.private, later.private)
    )


def _checksum(leaf: Leaf | None) -> int | None:
    """Return a checksum of a leaf's values, or None if they are all equal and identify nothing."""
    if leaf is None or leaf.values is None or not leaf.values.size:
        return None
    if (leaf.values == leaf.values.flat[0]).all():
        return None
    return checksum([np.ascontiguousarray(leaf.values)])


def _state_arrays(
    start: Mapping[str, Leaf], after: Leaves, later: Leaves, private: bool
) -> Iterator[StateArray]:
    """Describe each array that existed before the call, and each gradient that it left on one."""
    changes, evolves = changed(dict(start), after), changed(after, later)
    for name, leaf in after.items():
        owner = name.removesuffix(f".{GRAD}") if name in changes else name
        if leaf.is_array and owner in start:
            yield StateArray(
                name=name,
                shape=leaf.shape,
                dtype=leaf.dtype,
                private=private,
                checksum=_checksum(start[owner]) if private else None,
                changes=name in changes,
                evolves=name in evolves or (owner != name and name in changes),
            )
