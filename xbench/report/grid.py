"""Build grids: tables of plain text that the terminal, Markdown and HTML formats lay out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from xbench.graph.phase import Phase, without_overlap
from xbench.report.numbers import (
    calls_text,
    duration,
    is_uninformative,
    quantity,
    ratio_text,
    rounded,
    shape_text,
)
from xbench.report.sections import Section
from xbench.report.view import Cell, Line, View
from xbench.results.metrics import Unit
from xbench.results.schema import METRICS, HostProfile, Row, row_name
from xbench.stats.intervals import Estimate

# Flags that put a time in doubt; the others only explain it.
DOUBTFUL_FLAGS = ("load", "steal", "impossible", "threads", "throttled", "shared_device")
DOUBT_MARK = "?"
REPEAT_MARK = "="
_REPEAT_NOTE = (
    f"{REPEAT_MARK} marks a layer that equals an earlier one, and was timed once with it."
)
_VIEW_NOTE = "Where only one copies, the other just relabels the same memory, so there is no ratio."
_PHASE_TITLES: dict[str, str] = {
    Phase.BACKWARD_INPUT: "input grad",
    Phase.BACKWARD_WEIGHTS: "weight grad",
}
_FUNCTIONS_SHOWN = 10


@dataclass(frozen=True)
class Column:
    """One column of a report's table: its headings, and a text for each line."""

    # An upper heading, which spans neighbouring columns that have the same one.
    group: str
    title: str
    texts: Sequence[str]
    # Whether the texts are aligned right.
    right: bool = True
    # The values that the HTML page sorts by, since the texts may show too few digits.
    values: Sequence[float | None] = ()


@dataclass(frozen=True)
class Grid:
    """A table of plain text, independent of the output format. Its first column labels the
    lines."""

    title: str
    columns: Sequence[Column]
    # How many levels each line is indented.
    depths: Sequence[int] = field(default_factory=tuple)
    # The indices of the lines to show in bold, such as sums.
    strong: Sequence[int] = field(default_factory=tuple)
    note: str = ""
    # Maps the index of a line that repeats an earlier line's timing to the earlier line's name.
    repeats: Mapping[int, str] = field(default_factory=dict)


def time_cell_text(cell: Cell | None) -> str:
    """Format a cell's time, marked if it is in doubt. Without a time, give a single row's status,
    or a dash for a sum of rows."""
    if cell is None:
        return ""
    if cell.time is None:
        return cell.status if len(cell.rows) == 1 else "–"
    doubted = any(flag in DOUBTFUL_FLAGS for row in cell.rows for flag in row["flags"])
    mark = DOUBT_MARK if doubted else ""
    return mark + duration(cell.time)


def ratio_cell_text(cell: Cell | None) -> str:
    """Format a cell's ratio with its interval and its verdict."""
    if cell and cell.only_one_copies:
        return "only one copies"
    if not (cell and cell.ratio):
        return ""
    text = ratio_text(cell.ratio)
    return text if is_uninformative(cell.ratio) else f"{text} {cell.verdict or ''}".strip()


def _extra(cell: Cell | None, kind: str) -> str:
    """Format a cell's GB/s or its time per sample, whichever `kind` names."""
    if not cell or not cell.time:
        return ""
    if kind == "GB/s":
        return rounded(cell.rows[0]["bytes"] / cell.time.value / 1e9, 2)
    row, time = cell.rows[0], cell.time
    # With `vary`, the batch is a mean.
    batch = (row["seconds"] or 1) / (row["seconds_per_sample"] or 1)
    return duration(
        Estimate(time.value / batch, time.low and time.low / batch, time.high and time.high / batch)
    )


def section_grid(
    view: View, section: Section, targets: Sequence[str], phases: Sequence[str], each_ratio: bool
) -> Grid:
    """Build a section's table, with the times of `targets` in `phases` and their ratios.

    `each_ratio` gives every phase its own ratio, in place of one for the phases together.
    """
    lines = section.lines
    shown: Sequence[str | None] = [None] if section.merged else phases
    only = shown[0] if len(shown) == 1 else None

    def cells(target: str, phase: str | None) -> list[Cell | None]:
        return [line.cell(target, phase) for line in lines]

    columns = [Column("", section.heading, [line.label for line in lines], right=False)]
    if any(line.shape[1:] for line in lines):
        shapes = [shape_text(line.shape) for line in lines]
        sizes = [prod(line.shape) if line.shape[1:] else None for line in lines]
        columns.append(Column("", "output", shapes, right=False, values=sizes))
    merged_title = "time" if section.extra else ""
    for target in targets:
        name = view.title(target)
        for phase in shown:
            title = _PHASE_TITLES.get(phase, phase) if phase else merged_title
            own = cells(target, phase)
            seconds = [cell.time.value if cell and cell.time else None for cell in own]
            columns.append(Column(name, title, list(map(time_cell_text, own)), values=seconds))
        if kind := section.extra:
            columns.append(Column(name, kind, [_extra(cell, kind) for cell in cells(target, only)]))
    together = " + ".join(without_overlap(list(phases)))
    ratio_phases = shown if each_ratio else [only]
    has_views = False
    for target in targets:
        if target == view.baseline:
            continue
        group = f"{target} ÷ {view.baseline}"
        for phase in ratio_phases:
            title = "" if section.merged else _PHASE_TITLES.get(phase or "", phase or together)
            own = cells(target, phase)
            ratios = [cell.ratio.value if cell and cell.ratio else None for cell in own]
            columns.append(Column(group, title, list(map(ratio_cell_text, own)), False, ratios))
            has_views |= any(cell and cell.only_one_copies for cell in own)
    strong = [
        index
        for index, line in enumerate(lines)
        if line.kind == "group" or (line.kind == "sum" and not section.merged)
    ]
    repeats = _repeats(lines)
    notes = [section.note, _REPEAT_NOTE if repeats else "", _VIEW_NOTE if has_views else ""]
    depths = [line.depth for line in lines]
    return Grid(section.title, columns, depths, strong, " ".join(filter(None, notes)), repeats)


def _repeats(lines: Sequence[Line]) -> dict[int, str]:
    """Map the index of each line that repeats an earlier line's timing to that line's name.

    Equal layers share one measurement, so their rows have the same key and the same time.
    """
    firsts: dict[object, str] = {}
    found = {}
    for index, line in enumerate(lines):
        rows = [row for own in line.rows.values() for row in own]
        if line.kind in ("layer", "group") and any(row["seconds"] for row in rows):
            timings = (line.kind, *((row["key"], row["seconds"]) for row in rows))
            if timings in firsts:
                found[index] = firsts[timings]
            firsts.setdefault(timings, line.name or line.label)
    return found


def _shown(value: float | None, text: Callable[[float], str]) -> str:
    return "" if value is None else text(value)


def row_labels(view: View, rows: Sequence[Row]) -> Column:
    """Return a column that labels rows by name and target, or by target if all share one name."""
    several = len(view.benchmarks) > 1
    names = [row_name(row, several) for row in rows]
    alone = len(set(names)) == 1
    labels = [
        view.title(row["target"]) if alone else f"{n}, {row['target']}"
        for n, row in zip(names, rows, strict=True)
    ]
    return Column("", names[0] if alone else "row", labels, right=False)


def details_grid(view: View, rows: Sequence[Row], title: str) -> Grid:
    """Build a table of the rows' metrics beyond time, such as peak memory and compile time."""
    values: Sequence[Mapping[str, Any]] = rows
    columns = [
        Column(*metric.heading, [_shown(row.get(name), _WRITERS[metric.unit]) for row in values])
        for name, metric in METRICS.items()
        if metric.heading
    ]
    return Grid(
        title, [row_labels(view, rows), *(column for column in columns if any(column.texts))]
    )


_WRITERS: dict[Unit, Callable[[float], str]] = {
    "seconds": duration,
    "bytes": lambda count: quantity(count, "B"),
    "rate": quantity,
    "calls": calls_text,
}


def detail_grids(view: View, everything: bool) -> Iterator[Grid]:
    """Yield the table of metrics for every row if `everything` is set. Otherwise yield it only for
    the step or the forward pass of a result's sole network."""
    rows = view.document["rows"]
    if not everything:
        if len(view.benchmarks) != 1:
            return
        network = view.benchmarks[0].network
        rows = [r for rs in network.rows.values() for r in rs if r["phase"] in network.added_phases]
    if rows := [row for row in rows if row["status"] == "ok"]:
        yield details_grid(view, rows, "")


def host_profile_grids(view: View) -> Iterator[Grid]:
    """Yield a table of the costliest Python functions of each profiled row, with the targets side
    by side."""
    groups: dict[str, list[HostProfile]] = {}
    for profile in view.document.get("host_profiles", []):
        layer = profile["layer"] if profile["layer"] != profile["benchmark"] else None
        name = " ".join(filter(None, [profile["benchmark"], layer, profile["phase"]]))
        groups.setdefault(name, []).append(profile)
    for name, profiles in groups.items():
        tops = (f["name"] for p in profiles for f in p["functions"][:_FUNCTIONS_SHOWN])
        functions = list(dict.fromkeys(tops))
        columns = [Column("", "function", ["all Python calls", *functions], right=False)]
        for profile in profiles:
            known = {function["name"]: function for function in profile["functions"]}
            calls = [
                profile["calls"],
                *(known[f]["calls"] if f in known else None for f in functions),
            ]
            own = [
                profile["seconds"],
                *(known[f]["own_seconds"] if f in known else None for f in functions),
            ]
            group = view.title(profile["target"])
            columns.append(Column(group, "calls", [_shown(n, lambda n: f"{n:.4g}") for n in calls]))
            columns.append(
                Column(group, "own time", [_shown(seconds, duration) for seconds in own])
            )
        files = ", ".join(profile["file"] for profile in profiles if profile["file"])
        note = "The profiler slows Python calls."
        if files:
            note += f" Beside the result: {files}"
        yield Grid(f"Host profile of {name}, per iteration", columns, strong=[0], note=note)
