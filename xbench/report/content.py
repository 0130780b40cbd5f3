"""Gather what every format says about a result. The formats differ only in their layout."""

from collections.abc import Sequence
from dataclasses import dataclass

from xbench.engine.warnings import flag_behind
from xbench.report.answer import answers, context, headline, problems, unequal_settings
from xbench.report.choice import choice_grids, is_only_choice
from xbench.report.devices import device_grids
from xbench.report.explanations import Passage, distinct_explanations
from xbench.report.findings.remarks import other_findings
from xbench.report.grid import DOUBT_MARK, DOUBTFUL_FLAGS, Grid, detail_grids, host_profile_grids
from xbench.report.sections import Section, Style, sections
from xbench.report.serving import flag_notes, serving_grids, start_up_grids
from xbench.report.sources import source_grids
from xbench.report.tuning import tunings
from xbench.report.view import View

# A result with more benchmarks than this gets no findings.
_MAX_BENCHMARKS = 3
_MAX_FINDINGS = 8
# A warning about single layers bears on the answer if they make this share of a target's time.
_DECISIVE_SHARE = 0.25


@dataclass(frozen=True)
class Content:
    """All the sentences and tables of a result's report, ready for a format to lay out."""

    title: str
    answers: Sequence[str]
    # What else could change a decision, such as memory.
    findings: Sequence[str]
    # Failed rows and unequal settings.
    caveats: Sequence[str]
    # The run's warnings that bear on the answer.
    warnings: Sequence[str]
    # The run's other warnings.
    minor_warnings: Sequence[str]
    context: str
    legend: str
    tunings: Sequence[Passage]
    explanations: Sequence[Passage]
    # The tables of run-times.
    choice: Sequence[Grid]
    sections: Sequence[Section]
    # The times of imported models in their original form.
    sources: Sequence[Grid]
    costs: Sequence[Grid]
    serving: Sequence[Grid]
    start_up: Sequence[Grid]
    devices: Sequence[Grid]
    host_profiles: Sequence[Grid]

    @property
    def other_grids(self) -> list[Grid]:
        """The tables that are shown after the table of run-times and the tables of times."""
        groups = (self.sources, self.costs, self.serving, self.start_up, self.devices)
        return [grid for grids in (*groups, self.host_profiles) for grid in grids]


def content_of(view: View, style: Style) -> Content:
    # The table of run-times already has the times, the memory and the start-up.
    is_brief = is_only_choice(view) and not style.details
    options, warnings = view.document["options"], view.document["warnings"]
    return Content(
        title=options.get("title") or options.get("subject") or view.document["suite"]["name"],
        answers=answers(view),
        findings=[] if is_brief else _findings(view),
        caveats=[*unequal_settings(view), *flag_notes(view), *problems(view)],
        warnings=[text for text in warnings if _bears_on_answer(view, text)],
        minor_warnings=[text for text in warnings if not _bears_on_answer(view, text)],
        context=context(view),
        legend=" ".join(_legend(view)),
        tunings=list(tunings(view)),
        explanations=distinct_explanations(view),
        choice=list(choice_grids(view)),
        sections=[] if is_brief else list(sections(view, style)),
        sources=list(source_grids(view)),
        costs=[] if is_brief else list(detail_grids(view, style.details)),
        serving=serving_grids(view, style.details),
        start_up=[] if is_brief else start_up_grids(view, style.details),
        devices=device_grids(view, style.details),
        host_profiles=list(host_profile_grids(view)),
    )


def _findings(view: View) -> list[str]:
    """Return remarks beyond the main time, such as on memory, if the benchmarks are few."""
    if len(view.benchmarks) > _MAX_BENCHMARKS or "bisect" in view.document:
        return []
    found = [
        text for one in view.benchmarks for text in other_findings(view, one, headline(one)[1])
    ]
    return found[:_MAX_FINDINGS]


def _bears_on_answer(view: View, warning: str) -> bool:
    """Return whether a warning could change the result's answer. A warning about single layers can
    only if those layers take a large share of a target's time."""
    flag = flag_behind(warning)
    if flag is None or flag == "impossible":
        return True
    for line in (headline(benchmark)[1] for benchmark in view.benchmarks):
        for rows in line.rows.values():
            flagged = [row for row in rows if flag in row["flags"]]
            is_whole = any(row["scope"] == "network" or not row["seconds"] for row in flagged)
            share = sum(row["seconds"] or 0.0 for row in flagged)
            if is_whole or share > _DECISIVE_SHARE * sum(row["seconds"] or 0.0 for row in rows):
                return True
    return False


def _legend(view: View) -> list[str]:
    """Return the notes that explain the ratios and marks that occur in the result's tables."""
    rows = view.document["rows"]
    notes = []
    if any(row["ratio_low"] for row in rows):
        notes.append("A ratio is a time over the baseline's, with its 95% interval.")
    elif any(row["seconds"] for row in rows) and not any(row["seconds_low"] for row in rows):
        notes.append("One round gives no intervals and no verdicts.")
    if any(flag in DOUBTFUL_FLAGS for row in rows for flag in row["flags"]):
        notes.append(f"{DOUBT_MARK} marks a time that a warning puts in doubt.")
    return notes
