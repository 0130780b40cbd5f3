"""Builds the tables that let a reader verify a result: samples, checks, machine and settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xbench.report.answer import headline, setting_text
from xbench.report.grid import Column, Grid, details_grid
from xbench.report.numbers import duration
from xbench.report.page.tables import Table, table_of
from xbench.report.view import View, row_estimate
from xbench.results.schema import Document, Row, row_name
from xbench.stats.intervals import Estimate

_MOST_HEADLINES = 20
# What each of a result's checks compares.
_CHECKS = {
    "exact": "every value",
    "projected": "random sums of all values",
    "properties": "dropout's rate and scale",
    "wiring": "whole network, in float64",
    "wiring_float32": "whole network, in float32",
    "baseline": "against the baseline",
    "tolerance": "within a tolerance",
    "custom": "by your own function",
}


def _check(row: Row) -> str:
    return _CHECKS.get(row["check"] or "", row["check"] or "none")


def _distinct(rows: Sequence[Row]) -> list[tuple[Row, int]]:
    """Return the first row of each set of equal layers, which were timed once, and the set's
    size."""
    groups: dict[object, list[Row]] = {}
    for row in rows:
        groups.setdefault((row["key"], row["target"], row["seconds"], row["message"]), []).append(
            row
        )
    return [(same[0], len(same)) for same in groups.values()]


def _table(title: str, headings: Sequence[str], lines: Sequence[Sequence[str]]) -> Table:
    columns = [
        Column("", heading, [line[index] for line in lines], right=False)
        for index, heading in enumerate(headings)
    ]
    return table_of(Grid(title, columns))


def _error(row: Row) -> str:
    return "" if row["check_error"] is None else f"{row['check_error']:.2g}"


def _time(row: Row) -> str:
    time = row_estimate(row, "seconds") if row["status"] == "ok" else None
    if not time:
        return ""
    # The bounds get the digits of the value.
    low, high = time.low, time.high
    if low is None or high is None:
        return duration(time)
    bounds = (duration(Estimate(b, b, b + high - low)) for b in (low, high))
    return f"{duration(time)} ({' to '.join(bounds)})"


def _rounds(row: Row) -> list[str]:
    return [
        f"round {number}, ms: {' '.join([f'{seconds * 1e3:.6g}' for seconds in samples])}"
        for number, samples in enumerate(row["samples"], 1)
    ]


def rows_table(view: View) -> Table:
    distinct, several = _distinct(view.document["rows"]), len(view.benchmarks) > 1
    rows = [row for row, _ in distinct]
    headings = ["row", "target", "status", "time", "rounds", "check", "error", "flags"]
    lines = [
        [
            row_name(row, several) + (f" and {count - 1} equal" if count > 1 else ""),
            row["target"],
            row["status"],
            _time(row),
            str(len(row["samples"])),
            _check(row),
            _error(row),
            ", ".join(row["flags"]).replace("_", " "),
        ]
        for row, count in distinct
    ]
    table = _table("", headings, lines)
    body = [
        replace(
            shown,
            name=f"{shown.label} {row['target']} {' '.join(row['flags'])}",
            op=row["op"] or "",
            more=[
                *filter(None, [row["message"], *(row.get("details") or "").splitlines()]),
                *_rounds(row),
            ],
        )
        for shown, row in zip(table.body, rows, strict=True)
    ]
    return replace(table, body=body)


def checks_table(view: View) -> Table:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in view.document["rows"]:
        groups.setdefault((row["target"], _check(row)), []).append(row)
    lines = []
    for (target, check), rows in groups.items():
        worst = max(rows, key=lambda row: -1 if row["check_error"] is None else row["check_error"])
        where = row_name(worst, len(view.benchmarks) > 1) if _error(worst) else ""
        wrong = sum(row["status"] == "mismatch" for row in rows)
        lines.append([view.title(target), check, str(len(rows)), str(wrong), _error(worst), where])
    return _table("", ["target", "check", "rows", "mismatches", "worst error", "in"], lines)


def cost_tables(view: View) -> tuple[Table | None, Table | None]:
    """Return two tables of memory and compile time: for each benchmark's main rows, and for all."""

    def table(rows: Sequence[Row]) -> Table | None:
        timed = [row for row in rows if row["status"] == "ok"]
        return table_of(details_grid(view, timed, "")) if timed else None

    cells = (
        line.cell(target, phase)
        for line in (headline(benchmark)[1] for benchmark in view.benchmarks)
        for phase in reversed(line.phases)
        for target in view.targets
    )
    headlines = [cell.rows[0] for cell in cells if cell and len(cell.rows) == 1]
    if len(headlines) > _MOST_HEADLINES:
        headlines = [row for row in headlines if row["scope"] == "network" and not row["sweep"]]
    return table(headlines), table([row for row, _ in _distinct(view.document["rows"])])


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", setting_text(value)


def settings_tables(view: View) -> list[Table]:
    """Return a table of the settings that differ between targets, and one of the shared
    settings."""
    own = [
        {
            "target": target.get("full_id", target["id"]),
            "framework": f"{target['framework']} {target['version']}",
            **dict(_flat(target["settings"])),
            **dict(_flat(target["libraries"])),
            **{f"empty {p} call": duration(s) for p, s in target["empty_call_seconds"].items()},
        }
        for target in view.targets.values()
    ]
    keys = list(dict.fromkeys(key for one in own for key in one))
    lines = [[key, *(one.get(key, "") for one in own)] for key in keys]
    differing = [line for line in lines if len(set(line[1:])) > 1]
    shared = [line[:2] for line in lines if len(set(line[1:])) == 1]
    tables = [
        _table("Each target", ["", *view.targets], differing),
        _table("Settings", ["", ""], shared),
    ]
    return [table for table in tables if table.body]


def machine_table(document: Document) -> Table:
    run = {
        "xbench": document["xbench"],
        "started": document["created"],
        "took": f"{document['wall_seconds']:.0f} s",
    }
    return _table("Machine", ["", ""], [*_flat(document["machine"]), *run.items()])


def runs_table(runs: Sequence[Document]) -> Table:
    lines = [
        [
            str(number),
            run["created"] + ("" if run["complete"] else ", unfinished"),
            ", ".join(dict.fromkeys(f"{t['framework']} {t['version']}" for t in run["targets"])),
            str(run["machine"].get("cpu", "")),
            str(sum(row["status"] != "ok" for row in run["rows"])),
            str(len(run["warnings"])),
        ]
        for number, run in enumerate(runs, 1)
    ]
    headings = ["run", "started", "versions", "processor", "rows not ok", "warnings"]
    return _table("", headings, lines)
