"""Translate all of a model's steps, or say at once which cannot be."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod

from xbench.errors import InputError
from xbench.features.importers.drafting import REARRANGING, Drafting
from xbench.features.importers.patterns import simplified
from xbench.features.importers.rules import RULES
from xbench.features.importers.views import Draft, Untranslatable, View
from xbench.ops import BUILTIN_OPS
from xbench.ops.base import Array
from xbench.plugin.export import Export, Site, Step


@dataclass(frozen=True)
class Translation:
    inputs: list[Draft]
    layers: list[Draft]
    # Where the suite holds a tensor of the source, and the source's values for it.
    checks: list[tuple[View, Array]]
    outputs: list[tuple[View, Array]]
    notes: list[str]


def refusal(export: Export, problems: Iterable[tuple[Site, str]]) -> InputError:
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for site, reason in problems:
        places[f"{site.op} ({reason})" if reason else site.op][site.place] = None
    lines = [f"  {op}: at {', '.join(found)}" for op, found in places.items()]
    count = sum(map(len, places.values()))
    return export.error(
        f"{count} op{'s' * (count > 1)} cannot be translated; replace "
        f"{'them' if count > 1 else 'it'}, or import a part of the model:\n" + "\n".join(lines)
    )


def translate(export: Export) -> Translation:
    steps = simplified(export)
    suite = Drafting(export, steps)
    problems, checks = [], []
    for step in steps:
        if not step.output.varies:
            continue
        suite.step = step
        try:
            view = _translate_step(suite, step)
        except Untranslatable as problem:
            problems.append((step.site, str(problem)))
            view = None
        if view is None:
            _stand_in(suite, step)
            continue
        unchanged = view is suite.views.get(step.inputs[0])
        suite.views[step.output] = view if unchanged else replace(view, step=step)
        if step.op not in REARRANGING:
            checks.append((view, step.output.array))
    if problems:
        raise refusal(export, problems)
    suite.step = None
    try:
        outputs = _finish(suite, export)
    except Untranslatable as problem:
        raise export.error(f"its output cannot be that of a suite: {problem}") from None
    notes = list(dict.fromkeys([*export.notes, *suite.notes]))
    return Translation(suite.inputs, suite.layers, checks, outputs, notes)


def _translate_step(suite: Drafting, step: Step) -> View | None:
    if step.op not in RULES:
        raise Untranslatable
    known = all(x in suite.views for x in step.inputs if x is not None and x.varies)
    if not known and step.op != "unsupported":
        return None
    view = RULES[step.op](suite, step)
    layer = view.layer
    if layer.op and step.op not in REARRANGING:
        # The op has limits of its own, which belong in the same list.
        try:
            op = BUILTIN_OPS[layer.op](**layer.attributes).for_inference()
            op.resolve([(suite.batch, *source.shape) for source in layer.inputs])
        except ValueError as error:
            raise Untranslatable(" ".join(str(error).split("[type")[0].split())) from None
    return view


def _stand_in(suite: Drafting, step: Step) -> None:
    """Let later steps be judged, if the batch can be found in this one's output."""
    shape = step.output.shape
    if shape[:1] == (suite.batch,) and step.output.array.size:
        suite.views[step.output] = View.batch_first(
            Draft("", shape[1:] or (1,)), suite.batch, shape
        )


def _finish(suite: Drafting, export: Export) -> list[tuple[View, Array]]:
    """Make the last layer the output. Several are joined, so that none of the work is dropped."""
    returned = [(suite.views[x], array) for x, array in export.outputs if x.varies]
    if not returned:
        raise Untranslatable("it does not depend on the input")
    outputs = [(x.frame.view(suite.held(x), x.shape), array) for x, array in returned]
    read = {source for layer in suite.layers for source in layer.inputs}
    ends = list(dict.fromkeys(x.layer for x, _ in outputs if x.layer not in read))
    if len(ends) > 1:
        flat = [suite.held(View.batch_first(end, 1, ()), (prod(end.shape),)) for end in ends]
        suite.write("concat", flat, (sum(layer.shape[0] for layer in flat),)).name = "outputs"
        suite.notes.append(f"The layer `outputs` joins the model's {len(ends)} outputs into one.")
    elif not ends[0].op:
        suite.write("identity", ends, ends[0].shape)
    return outputs
