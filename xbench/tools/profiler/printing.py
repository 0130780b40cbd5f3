"""Renders a profile as a tree of modules for the terminal."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import get_args

from rich.text import Text

from xbench.plugin.profiling import Part
from xbench.report.grid import Column, Grid
from xbench.report.numbers import duration, printable, shape_text
from xbench.report.terminal import fits, laid_out, wrapped
from xbench.tools.profiler.rows import ProfileRow, own_seconds, rows_of, total_seconds
from xbench.tools.profiler.timeline import Timeline

NEVER_CALLED = (
    "No call of the model was seen. Call the model itself inside the `with` block, on the same "
    "thread; a compiled copy or a compiled training step runs without calling its modules."
)
# A narrow terminal drops these columns, in this order.
_OPTIONAL_COLUMNS = ("type", "own", "per sample", "total")
# Shares of 10% or more are highlighted.
_LARGE_SHARE = r"\b\d{2,3}\.\d%"


def render_profile(timeline: Timeline, width: int, depth: int | None) -> Text:
    """Return the module tree down to `depth` with its notes, or the reason why there is none."""
    rows = rows_of(timeline)
    if timeline.refusal or not any(row["calls"] for row in rows):
        return Text("\n").join(wrapped(timeline.refusal or NEVER_CALLED, width, "yellow"))
    grid = _grid([row for row in rows if depth is None or row["depth"] <= depth])
    for title in _OPTIONAL_COLUMNS:
        if not fits(grid, width, squeezed=False):
            grid = replace(grid, columns=[c for c in grid.columns if c.title != title])
    tree = Text("\n").join(laid_out(grid, width))
    tree.highlight_regex(_LARGE_SHARE, "red")
    lines = [line for note in _notes(timeline, rows) for line in wrapped(note, width, "dim")]
    lines += wrapped(_time_split(timeline, total_seconds(rows[0])), width, "bold")
    return Text("\n").join([tree, Text(), *lines])


def _grid(rows: Sequence[ProfileRow]) -> Grid:
    """Return the table of modules, without the columns that would be empty."""

    def times(title: str, seconds: Callable[[ProfileRow], float | None]) -> Column:
        return Column("", title, [duration(s) if (s := seconds(row)) else "" for row in rows])

    # A list of modules has time, but is not itself called.
    calls = [f"{row['calls']:,}" if row["calls"] or not row["share"] else "" for row in rows]
    columns = [
        Column("", "type", [printable(row["type"]) for row in rows], right=False),
        Column("", "output", [shape_text(row["output_shape"] or []) for row in rows], right=False),
        Column("", "params", [f"{row['params']:,}" if row["params"] else "" for row in rows]),
        Column("", "calls", calls),
        times("forward", lambda row: row["forward_total_seconds"]),
        times("backward", lambda row: row["backward_total_seconds"]),
        times("total", total_seconds),
        Column("", "share", [f"{row['share']:.1%}" if row["share"] else "" for row in rows]),
        times("own", own_seconds),
        times("per sample", lambda row: row["seconds_per_sample"]),
    ]
    label = Column("", "module", [row["name"] for row in rows], right=False)
    depths = [row["depth"] for row in rows]
    parents = [index for index, depth in enumerate(depths[1:]) if depth > depths[index]]
    return Grid("", [label, *(column for column in columns if any(column.texts))], depths, parents)


def _notes(timeline: Timeline, rows: Sequence[ProfileRow]) -> Iterator[str]:
    """Yield the sentences that are printed under the table."""
    over = f", {timeline.samples:,} samples in all" if timeline.samples else ""
    yield f"Times are sums over all calls{over}. Own time leaves out the children's."
    if timeline.samples is None:
        yield "The model's input shows no batch size; give `batch` for the time per sample."
    if any(not row["calls"] and not row["share"] for row in rows):
        yield "A module with 0 calls was unused or bypassed; a bypass is its caller's own time."
    if timeline.calls_on_other_threads:
        yield f"Calls on other threads are left out: {timeline.calls_on_other_threads:,}."


def _time_split(timeline: Timeline, model: float) -> str:
    """Return the last line, which splits the block's time into the model, other parts and the
    rest."""
    whole = timeline.seconds
    parts = {"model": model, **{part: timeline.parts.get(part) for part in get_args(Part)}}
    parts["the rest"] = max(whole - model - sum(timeline.parts.values()), 0.0)
    shown = (
        f"{name} {duration(seconds)} ({seconds / whole if whole else 0:.0%})"
        for name, seconds in parts.items()
        if seconds is not None
    )
    return f"Of {duration(whole)}: {', '.join(shown)}."
