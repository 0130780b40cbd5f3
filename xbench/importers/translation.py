"""Translate all of a model's steps into layers, or report every step that cannot be translated."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod

from xbench.errors import InputError, first_names
from xbench.importers import layer_rules  # noqa: F401 (it adds to RULES)
from xbench.importers.drafting import REARRANGING, SuiteDraft
from xbench.importers.patterns import simplified
from xbench.importers.rules import RULES
from xbench.importers.views import ONE_SAMPLE, AcrossBatch, DraftLayer, TensorView, Untranslatable
from xbench.ops.base import Array, kind_of
from xbench.plugin.export import Export, Site, Step

_MOST_PLACES = 6


@dataclass(frozen=True)
class Translation:
    """The layers that a model's steps were translated to, and the tensors to check them against."""

    inputs: list[DraftLayer]
    layers: list[DraftLayer]
    # Where the suite holds a tensor of the source, and the source's values for it.
    checks: list[tuple[TensorView, Array]]
    outputs: list[tuple[TensorView, Array]]
    notes: list[str]
    # The suite's batch that holds what was recorded.
    batch: int
    # The ops that were fused from several of the source's steps.
    fused: list[str]


def refusal(export: Export, problems: Iterable[tuple[Site, str]]) -> InputError:
    """Return one error that lists all untranslatable ops, with their reasons and places."""
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for site, reason in problems:
        places[f"{site.op} ({reason})" if reason else site.op][site.place] = None
    lines = [f"  {op}: at {first_names(list(found), _MOST_PLACES)}" for op, found in places.items()]
    count = sum(map(len, places.values()))
    plural = "s" if count > 1 else ""
    return export.error(
        f"{count} op{plural} cannot be translated; time the model as it is with "
        f"`xbench race`, or replace {'them' if count > 1 else 'it'}:\n" + "\n".join(lines)
    )


def translate(export: Export, tracked: bool) -> Translation:
    """Translate the recorded steps. Raise AcrossBatch if the batch cannot be `tracked` as asked."""
    steps, fused = simplified(export)
    # If the model will be refused, tracking the batch could stop before all causes are found.
    tracked = tracked and all(step.op != "unsupported" for step in steps)
    suite = SuiteDraft(export, steps, tracked, _translate_step)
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
        first = f"{held[0]}, and {len(held) - 1} more" if len(held) > 1 else held[0]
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


def _translate_step(suite: SuiteDraft, step: Step) -> TensorView:
    if step.op not in RULES:
        raise Untranslatable
    view = RULES[step.op](suite, step)
    kind = kind_of(step.output.array)
    return view if view.layer.kind == kind else suite.as_kind(view, kind)


def _stand_in(step: Step, tracked: bool) -> TensorView:
    """Return a placeholder for an untranslatable step's output, so that later steps can be tried.

    A placeholder has no batch to track, so this raises AcrossBatch if the batch is `tracked`.
    """
    shape, kind = step.output.shape, kind_of(step.output.array)
    if tracked:
        raise AcrossBatch
    return ONE_SAMPLE.view(DraftLayer("", shape or (1,), kind=kind), shape)


def _needed_for(last: DraftLayer) -> set[DraftLayer]:
    """Return a layer and all the layers that it depends on."""
    needed, waiting = set[DraftLayer](), [last]
    while waiting:
        if (layer := waiting.pop()) not in needed:
            needed.add(layer)
            waiting += layer.inputs
    return needed


def _finish(suite: SuiteDraft, export: Export) -> tuple[list[tuple[TensorView, Array]], DraftLayer]:
    """Return the views of the model's outputs, and the suite's last layer.

    Several outputs are concatenated, so that none of the work is dropped.
    """
    returned = [(suite.views[x], array) for x, array in export.outputs if x.varies]
    if not returned:
        raise Untranslatable("it does not depend on the input")
    outputs = [(suite.materialized(x) if x.layer.shape else x, array) for x, array in returned]
    given = list(dict.fromkeys(x.layer for x, _ in outputs))
    read = set[DraftLayer]().union(*(_needed_for(layer) - {layer} for layer in given))
    ends = [layer for layer in given if layer not in read]
    if len(ends) > 1:
        sizes = [end.rows * prod(end.shape) for end in ends]
        flat = [
            suite.cast(suite.materialize(ONE_SAMPLE.view(end, (size,)), (size,)), "float")
            for end, size in zip(ends, sizes, strict=True)
        ]
        ends = [suite.write("concat", flat)]
        ends[0].name = "outputs"
        suite.notes.append(f"The layer `outputs` joins the model's {len(flat)} outputs into one.")
    return outputs, ends[0] if ends[0].op else suite.write("identity", ends)
