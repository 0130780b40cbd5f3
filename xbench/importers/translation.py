"""Translate all of a model's steps, or say at once which cannot be."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod

from xbench.errors import InputError, first_names
from xbench.importers import layer_rules  # noqa: F401 (it adds to RULES)
from xbench.importers.drafting import REARRANGING, Drafting
from xbench.importers.patterns import simplified
from xbench.importers.rules import RULES
from xbench.importers.views import WHOLE, AcrossBatch, Draft, TensorView, Untranslatable
from xbench.ops.base import Array, kind_of
from xbench.plugin.export import Export, Site, Step

_MOST_PLACES = 6


@dataclass(frozen=True)
class Translation:
    inputs: list[Draft]
    layers: list[Draft]
    # Where the suite holds a tensor of the source, and the source's values for it.
    checks: list[tuple[TensorView, Array]]
    outputs: list[tuple[TensorView, Array]]
    notes: list[str]
    # The suite's batch that holds what was recorded.
    batch: int
    # Ops that the source spells out.
    fused: list[str]


def refusal(export: Export, problems: Iterable[tuple[Site, str]]) -> InputError:
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for site, reason in problems:
        places[f"{site.op} ({reason})" if reason else site.op][site.place] = None
    lines = [f"  {op}: at {_some(list(found))}" for op, found in places.items()]
    count = sum(map(len, places.values()))
    return export.error(
        f"{count} op{'s' * (count > 1)} cannot be translated; time the model as it is with "
        f"`xbench race`, or replace {'them' if count > 1 else 'it'}:\n" + "\n".join(lines)
    )


def _some(places: list[str]) -> str:
    return first_names(places, _MOST_PLACES)


def translate(export: Export, tracked: bool) -> Translation:
    """Raises AcrossBatch if the batch is to be `tracked`, and cannot be."""
    steps, fused = simplified(export)
    # A refusal needs no batch, and must not miss a cause for lack of one.
    tracked = tracked and all(step.op != "unsupported" for step in steps)
    suite = Drafting(export, steps, tracked, _translate_step)
    problems, checks = [], []
    for step in steps:
        if not step.output.varies and step.op != "unsupported":
            continue
        suite.begin(step)
        try:
            view = _translate_step(suite, step)
        except Untranslatable as problem:
            problems.append((step.site, str(problem)))
            suite.views[step.output] = _stand_in(step, tracked)
            continue
        unchanged = view is suite.views.get(step.inputs[0])
        suite.views[step.output] = view if unchanged else replace(view, step=step)
        if step.op not in REARRANGING:
            checks.append((view, step.output.array))
    if problems:
        raise refusal(export, problems)
    suite.begin(None)
    try:
        outputs, last = _finish(suite, export)
    except Untranslatable as problem:
        raise export.error(f"its output cannot be that of a suite: {problem}") from None
    if held := list(dict.fromkeys(f"{s.site.op} at {s.site.place}" for s in suite.precomputed)):
        first = held[0] + f", and {len(held) - 1} more" * bool(held[1:])
        suite.notes.append(
            f"Weights that come from other weights are held ready, untimed: {first}."
        )
    needed = _needed_for(last)
    layers = [layer for layer in suite.layers if layer in needed]
    checks = [check for check in checks if check[0].layer in needed]
    notes = list(dict.fromkeys([*export.notes, *suite.notes]))
    return Translation(
        suite.inputs, layers, checks, outputs, notes, export.batch if tracked else 1, fused
    )


def _translate_step(suite: Drafting, step: Step) -> TensorView:
    if step.op not in RULES:
        raise Untranslatable
    view = RULES[step.op](suite, step)
    kind = kind_of(step.output.array)
    return view if view.layer.kind == kind else suite.as_kind(view, kind)


def _stand_in(step: Step, tracked: bool) -> TensorView:
    """So that later steps can be judged. It has no batch to follow."""
    shape, kind = step.output.shape, kind_of(step.output.array)
    if tracked:
        raise AcrossBatch
    return WHOLE.view(Draft("", shape or (1,), kind=kind), shape)


def _needed_for(last: Draft) -> set[Draft]:
    needed, waiting = set[Draft](), [last]
    while waiting:
        if (layer := waiting.pop()) not in needed:
            needed.add(layer)
            waiting += layer.inputs
    return needed


def _finish(suite: Drafting, export: Export) -> tuple[list[tuple[TensorView, Array]], Draft]:
    """Make the last layer the output. Several are joined, so that none of the work is dropped."""
    returned = [(suite.views[x], array) for x, array in export.outputs if x.varies]
    if not returned:
        raise Untranslatable("it does not depend on the input")
    outputs = [(suite.settled(x) if x.layer.shape else x, array) for x, array in returned]
    given = list(dict.fromkeys(x.layer for x, _ in outputs))
    read = set[Draft]().union(*(_needed_for(layer) - {layer} for layer in given))
    ends = [layer for layer in given if layer not in read]
    if len(ends) > 1:
        sizes = [end.rows * prod(end.shape) for end in ends]
        flat = [
            suite.cast(suite.held(WHOLE.view(end, (size,)), (size,)), "float")
            for end, size in zip(ends, sizes, strict=True)
        ]
        ends = [suite.write("concat", flat)]
        ends[0].name = "outputs"
        suite.notes.append(f"The layer `outputs` joins the model's {len(flat)} outputs into one.")
    return outputs, ends[0] if ends[0].op else suite.write("identity", ends)
