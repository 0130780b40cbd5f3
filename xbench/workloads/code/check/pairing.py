"""Decide which of a contender's results stands for which of the baseline's.

In this package, `theirs` and `true` belong to the baseline, and `ours` and `own` to the contender.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from xbench.errors import InputError, first_names, unknown
from xbench.ops.base import Array
from xbench.workloads.code.check.rules import Rules
from xbench.workloads.code.dtypes import kind_of
from xbench.workloads.code.nesting import GRAD, joined
from xbench.workloads.code.results import ResultNode, Results, change_label, output_label

_KEYED = ("dict", "object")
# The baseline's leaf, and the contender's.
LeafPair = tuple[ResultNode, ResultNode]


class StructureMismatch(Exception):
    """Raised when two outputs are nested differently. The message says where."""


def _described(node: ResultNode) -> str:
    if node.kind == "value":
        return node.text if len(node.text) <= 60 else f"{node.text[:57]}..."
    if node.is_leaf:
        return "an array" if node.kind == "array" else "a number"
    article = "an" if node.kind == "object" else "a"
    return f"{article} {node.kind} of {len(node.items)}"


def _paired(theirs: ResultNode, ours: ResultNode, name: str) -> Iterator[LeafPair]:
    """Yield the pairs of corresponding leaves of two nested outputs. Items pair by name where both
    sides have the same names. A sequence pairs with any container, in order."""
    subject = output_label(name)
    if theirs.is_leaf and ours.is_leaf:
        yield theirs, ours
        return
    same_names = theirs.items.keys() == ours.items.keys()
    if theirs.kind in _KEYED and ours.kind in _KEYED and not same_names:
        missing = [key for key in theirs.items if key not in ours.items]
        extra = [key for key in ours.items if key not in theirs.items]
        faults = [f"lacks {first_names(missing)}"] if missing else []
        if extra:
            faults.append(f"has {first_names(extra)}, which the baseline's does not")
        raise StructureMismatch(f"{subject} {', and '.join(faults)}")
    if theirs.is_leaf or ours.is_leaf or len(theirs.items) != len(ours.items):
        raise StructureMismatch(f"{subject} is {_described(ours)}, not {_described(theirs)}")
    partners = [ours.items[key] for key in theirs.items] if same_names else ours.items.values()
    for (key, item), partner in zip(theirs.items.items(), partners, strict=True):
        yield from _paired(item, partner, joined(name, key))


def _flat(node: ResultNode) -> ResultNode:
    """Flatten a nested output to its arrays and numbers, as an exported file returns them."""
    arrays = [leaf for leaf in node.leaves() if leaf.label]
    return ResultNode(kind="named tuple", items={leaf.name: leaf for leaf in arrays})


def _chosen(
    theirs: ResultNode, ours: ResultNode | None, choice: str
) -> tuple[ResultNode, ResultNode | None]:
    """Return the part of each output that one item of --outputs names. A lone array is item 0."""
    rest = choice
    while rest:
        keys = list(theirs.items) or ["0"]
        key = next((k for k in keys if f"{rest}.".startswith(f"{k}.")), None)
        step = rest.partition(".")[0] if key is None else key
        is_index = step.removeprefix("-").isdecimal() and -len(keys) <= int(step) < len(keys)
        if key is None and is_index:
            key = keys[int(step)]
        if key is None:
            raise InputError(f"--outputs {choice}: {unknown('output', step, keys)}")
        ours = ours and _partner(theirs, ours, key, keys.index(key))
        theirs = theirs.items.get(key, theirs)
        rest = rest[len(step) + 1 :]
    return theirs, ours


def _partner(theirs: ResultNode, ours: ResultNode, key: str, position: int) -> ResultNode | None:
    """Return the contender's item that stands for the baseline's item `key`, if there is one."""
    if ours.is_leaf:
        return ours if position == 0 else None
    if key in ours.items:
        return ours.items[key]
    if theirs.kind in _KEYED and ours.kind in _KEYED:
        return None
    return next(iter(list(ours.items.values())[position:]), None)


def paired_outputs(theirs: ResultNode, ours: ResultNode, rules: Rules) -> list[LeafPair]:
    """Pair the leaves of the baseline's output and a contender's. Raises StructureMismatch if they
    do not pair, or InputError if --outputs names what the baseline does not give."""
    if not rules.outputs:
        pair = (_flat(theirs), _flat(ours)) if rules.flat else (theirs, ours)
        return list(_paired(*pair, ""))
    found: list[LeafPair] = []
    for choice in rules.outputs:
        wanted, own = _chosen(theirs, ours, choice)
        if ours.is_leaf and len(rules.outputs) == 1:
            own = ours
        if own is None:
            raise StructureMismatch(f"it has no {output_label(choice)}")
        found += _paired(wanted, own, choice)
    return found


def _common_outputs_hint(theirs: ResultNode, ours: ResultNode) -> str:
    """Return a hint that names the --outputs under which two structures would pair, if any."""
    fitting = []
    for key in list(theirs.items) or ["0"]:
        with suppress(StructureMismatch):
            pairs = paired_outputs(theirs, ours, Rules(outputs=[key]))
            if pairs and all((a.shape, a.text) == (b.shape, b.text) for a, b in pairs):
                fitting.append(key)
    names = ",".join(fitting[:1] if ours.is_leaf else fitting)
    return f". To compare only what both give, add --outputs {names}" if fitting else ""


@dataclass
class Pairing:
    """A contender's arrays under the baseline's labels, and the mismatches in their structure."""

    # The contender's values, by the baseline's labels.
    observed: dict[str, Array] = field(default_factory=dict)
    # What is wrong before any value is looked at, by label.
    wrong: dict[str, str] = field(default_factory=dict)
    # A hint to append to the message if a label's values turn out to differ.
    advice: dict[str, str] = field(default_factory=dict)

    def add(self, theirs: ResultNode, ours: ResultNode, subject: str, observed: Results) -> None:
        """Pair two leaves, or record a mismatch if their kinds or their plain values differ."""
        if not (theirs.label and ours.label):
            if theirs.label or ours.label or theirs.text != ours.text:
                self.wrong[subject] = f"{subject} is {_described(ours)}, not {_described(theirs)}"
        elif theirs.kind == ours.kind == "array" and kind_of(theirs.dtype) != kind_of(ours.dtype):
            self.wrong[subject] = f"{subject} has dtype {ours.dtype}, not {theirs.dtype}"
        else:
            self.observed[theirs.label] = observed.arrays[ours.label]


def pair_results(expected: Results, observed: Results, rules: Rules) -> Pairing:
    """Pair a contender's outputs, changed arguments, state and gradients with the baseline's. With
    --compare-by, the outputs are left to the user's function."""
    found = Pairing()
    theirs, ours = expected.structure, observed.structure
    try:
        if not rules.same:
            for true, own in paired_outputs(theirs.output, ours.output, rules):
                found.add(true, own, output_label(true.name), observed)
    except StructureMismatch as error:
        found.wrong[output_label("")] = f"{error}{_common_outputs_hint(theirs.output, ours.output)}"
    _pair_arguments(expected, observed, rules, found)
    for name in (name for name in theirs.state if name in ours.state):
        found.add(theirs.state[name], ours.state[name], change_label(name), observed)
        # A frozen norm may keep its statistics with axes of size 1.
        label = theirs.state[name].label
        if label in found.observed and found.observed[label].size == expected.arrays[label].size:
            found.observed[label] = found.observed[label].reshape(expected.arrays[label].shape)
    # A gradient that one side lacks is zero there.
    found.observed |= {label: np.zeros_like(array) for label, array in expected.gradients.items()}
    found.observed |= observed.gradients
    return found


def _pair_arguments(expected: Results, observed: Results, rules: Rules, found: Pairing) -> None:
    """Pair the arguments that both calls changed, and report any that only one of them changed."""
    theirs, ours = expected.structure.arguments, observed.structure.arguments
    for name in {**theirs, **ours}:
        subject = change_label(f"the argument {name}")
        whole = name.partition(".")[0]
        may_differ = rules.may_overwrite(name) or name.endswith(f".{GRAD}")
        # What the baseline returns is compared as an output. What it only writes is a result too.
        is_result = name in theirs and not (rules.outputs or _is_returned(theirs[name], expected))
        if may_differ and not is_result:
            continue
        if name in theirs and name in ours:
            found.add(theirs[name], ours[name], subject, observed)
            found.advice[subject] = _in_place_hint(whole, expected, is_result)
        elif name in ours:
            found.wrong[subject] = (
                f"it writes to {name}, which the baseline leaves as it is. If it may, give "
                f"--in-place {_quoted(whole)}"
            )
        else:
            found.wrong[subject] = (
                f"it leaves {name} as it is, which the baseline writes to"
                f"{_in_place_hint(whole, expected, is_result)}"
            )


def _in_place_hint(argument: str, expected: Results, is_result: bool) -> str:
    """Return a hint with the options under which the baseline's write to `argument` is ignored."""
    output = expected.structure.output
    if not any(leaf.label for leaf in output.leaves()):
        return ""
    only_outputs = f" --outputs {','.join(output.items) or 0}" if is_result else ""
    return f". If that is no part of the result, give --in-place {_quoted(argument)}{only_outputs}"


def _quoted(name: str) -> str:
    return f"'{name}'" if " " in name else name


def _is_returned(change: ResultNode, results: Results) -> bool:
    """Return whether the new values of a changed argument are also among the call's outputs."""
    if not change.label:
        return False
    values = results.arrays[change.label].ravel()
    outputs: Sequence[Array] = [
        results.arrays[x.label] for x in results.structure.output.leaves() if x.label
    ]
    return any(np.array_equal(values, array.ravel(), equal_nan=True) for array in outputs)
