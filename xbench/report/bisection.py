"""Describe the findings of `xbench bisect` in sentences."""

from rich.text import Text

from xbench.errors import first_names
from xbench.report.numbers import ratio_text
from xbench.report.terminal import wrapped
from xbench.results.schema import BisectFinding, Bisection, Document
from xbench.spec.percentages import percent
from xbench.stats.intervals import Estimate


def bisect_answers(document: Document) -> list[str]:
    """Return a sentence for the whole history, then one for each finding, oldest first, and one for
    each skipped revision."""
    state = document["bisect"]
    if not document["complete"]:
        return [f"This bisection is unfinished, after {len(state['races'])} races."]
    findings = [_sentence(finding, state) for finding in state["findings"]]
    skipped = [f"Skipped {_title(one, state)}: {why}" for one, why in state["skipped"].items()]
    return [_summary(state), *findings, *skipped]


def render_bisection(document: Document, width: int) -> Text:
    """Render a bisection for the terminal, as a bold summary above a list of findings."""
    summary, *details = bisect_answers(document)
    lines = [line for text in details for line in wrapped(f"- {text}", width, indent="  ")]
    return Text("\n").join([*wrapped(summary, width, "bold"), *lines])


def _title(revision: str, state: Bisection) -> str:
    return state["titles"].get(revision, revision)


def _summary(state: Bisection) -> str:
    revisions = state["revisions"]
    kinds = [finding["kind"] for finding in state["findings"]]
    noun = "releases" if "package" in state["request"] else "commits"
    size = percent(state["threshold"])
    steps = kinds.count("step")
    if steps:
        found = f"{steps} {'step' if steps == 1 else 'steps'} in speed of over {size}"
    elif "gradual" in kinds:
        found = f"a gradual change of speed, but no single step of over {size}"
    elif "unclear" in kinds:
        found = "no confirmed change of speed"
    else:
        found = f"no change of speed of over {size}"
    first, last = (_title(revisions[end], state) for end in (0, -1))
    return f"In {len(revisions)} {noun}, from {first} to {last}, bisect found {found}."


def _sentence(finding: BisectFinding, state: Bisection) -> str:
    result, between = finding["result"], finding["between"]
    before, after = _title(finding["before"], state), _title(finding["after"], state)
    place = f"at {after}"
    if between:
        place = f"between {before} and {after}"
    if between and state["skipped"].keys() >= set(between):
        skipped = first_names([_title(one, state) for one in between])
        place += f", which have only the skipped {skipped} between them"
    if finding["kind"] == "differs":
        untimed = "" if result["speed"] else ", so speed is not compared there"
        return f"Outputs differ {place}{untimed}: {result['differs']}"
    ratio = Estimate(result["ratio"] or 1.0, result["ratio_low"], result["ratio_high"])
    change = f"{result['row']} takes {ratio_text(ratio)} times as long as in {before}"
    direction = "slower" if ratio.value > 1 else "faster"
    if finding["kind"] == "step":
        return f"{direction.capitalize()} {place}: {change}."
    if finding["kind"] == "gradual":
        return f"Gradually {direction} {place}: {change}."
    return f"Too noisy to tell {place}: {change}. Run again with a larger --budget."
