"""Compare an imported model's own time with the time of the suite that it was translated to."""

from collections.abc import Iterator
from typing import NamedTuple

from xbench.report.grid import Column, Grid
from xbench.report.numbers import duration, ratio_text
from xbench.report.view import View, row_estimate
from xbench.results.schema import Row, row_name
from xbench.stats.intervals import Estimate

# A translation gets a warning if its time is clearly off from its model's by this factor.
_WARNING_FACTOR = 1.1
# One round gives no interval, so it needs a larger factor.
_WARNING_FACTOR_IN_ONE_ROUND = 1.5


class _Pair(NamedTuple):
    """A row of an imported model's original, with the matching row of its translation to a suite
    and their ratio of translation to original."""

    source: Row
    # The same network in the model's own framework, if the run has that.
    translation: Row | None
    ratio: Estimate | None


def _pairs(view: View) -> Iterator[_Pair]:
    rows = [row for row in view.document["rows"] if row["scope"] == "network" and row["seconds"]]
    for source in view.source_rows:
        record = view.sources[source["target"]]
        alike = (
            row
            for row in rows
            if all(row.get(key) == source.get(key) for key in ("benchmark", "phase", "dtype"))
            if view.targets[row["target"]]["framework"] == record["framework"]
            if view.mode(row["target"]) == record["settings"].get("mode")
        )
        translation = next(alike, None) if source["seconds"] else None
        ratio = view.intervals.ratio([translation], [source]) if translation else None
        yield _Pair(source, translation, ratio)


def _clearly_differs(ratio: Estimate) -> bool:
    """Return whether the ratio shows that a translation's time clearly differs from its model's."""
    if ratio.low is None or ratio.high is None:
        return max(ratio.value, 1 / ratio.value) > _WARNING_FACTOR_IN_ONE_ROUND
    excludes_one = ratio.low > 1 or ratio.high < 1
    return max(ratio.value, 1 / ratio.value) > _WARNING_FACTOR and excludes_one


def translation_warnings(view: View) -> list[str]:
    """Return a warning for each imported model whose translation is clearly faster or slower."""
    found = {}
    for source, translation, ratio in _pairs(view):
        if translation and ratio and _clearly_differs(ratio):
            what = "step" if source["phase"] == "step" else "forward pass"
            found[source["benchmark"]] = (
                f"These times are not those of {source['benchmark']} itself: in "
                f"{translation['target']}, its translation's {what} takes {ratio_text(ratio)} "
                "times as long as the model's. `xbench race` times a model as it is written."
            )
    return list(found.values())


def source_grids(view: View) -> Iterator[Grid]:
    """Yield the table of imported models' own times beside their translations', if there are
    any."""
    if not (pairs := list(_pairs(view))):
        return

    def time(row: Row | None) -> str:
        if not row:
            return ""
        estimate = row_estimate(row, "seconds")
        return duration(estimate) if estimate else row["status"]

    several = len(view.benchmarks) > 1
    columns = [
        Column("", "", [row_name(pair.source, several) for pair in pairs], right=False),
        Column("", "source", [time(pair.source) for pair in pairs]),
        Column("", "translation", [time(pair.translation) for pair in pairs]),
        Column(
            "", "÷ source", [ratio_text(p.ratio) if p.ratio else "" for p in pairs], right=False
        ),
    ]
    causes = dict.fromkeys(row["message"] for row in view.source_rows if row["message"])
    frameworks = " and ".join(dict.fromkeys(one["framework"] for one in view.sources.values()))
    yield Grid(
        f"The model as it is written, in {frameworks}",
        [c for c in columns if any(c.texts)],
        note=" ".join(causes),
    )
