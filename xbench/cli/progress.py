"""The progress display of a running command.

It is drawn only between cases, since a drawing thread would disturb the timings.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column
from rich.text import Text

from xbench.cli.shared import console, output_width, say
from xbench.engine.startup import Listener
from xbench.report.names import for_reading
from xbench.report.numbers import duration, printable, ratio_text
from xbench.report.sections import Style
from xbench.report.table import render_sections
from xbench.report.view import View, row_estimate
from xbench.results.schema import Document, row_name

_SECONDS_BETWEEN_LINES = 10.0
_SECONDS_BETWEEN_FRAMES = 0.1


@contextmanager
def showing_progress(style: Style | None = None) -> Iterator[Listener]:
    """Yield a listener that shows progress on standard error: live on a terminal, and otherwise as
    log lines. With a `style`, it also shows the results so far."""
    if not sys.stderr.isatty():
        log = _Log()
        yield Listener(say, log.progress, log.results if style else None)
        return
    with Live(console=console(stderr=True), auto_refresh=False, transient=True) as live:
        screen = _Screen(live, style or Style())
        yield Listener(say, screen.progress, screen.results if style else None)


class _Log:
    """Reports progress as plain lines: one as soon as the first time is known, and then one every
    few seconds."""

    def __init__(self) -> None:
        self._figure = ""
        self._next_line = monotonic() + _SECONDS_BETWEEN_LINES

    def results(self, document: Document) -> None:
        figure = _latest_figure(document)
        if figure and not self._figure:
            self._next_line = monotonic()
        self._figure = figure

    def progress(self, upcoming: str, seconds_left: float | None) -> None:
        if monotonic() >= self._next_line:
            self._next_line = monotonic() + _SECONDS_BETWEEN_LINES
            say("; ".join(filter(None, [self._figure or upcoming, _time_left(seconds_left)])))


class _Screen:
    """Reports progress on a terminal, by drawing the table so far above a progress bar."""

    def __init__(self, live: Live, style: Style) -> None:
        self._live, self._style = live, style
        self._start = monotonic()
        self._next_frame = 0.0
        self._table: list[Text] = []
        label = TextColumn(
            "{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True)
        )
        self._bar = Progress(BarColumn(24), TextColumn("{task.fields[left]}"), label, expand=True)
        self._task = self._bar.add_task("", total=1, left="")

    def results(self, document: Document) -> None:
        if document["rows"]:
            table = render_sections(View(for_reading([document])[0]), self._style, output_width())
            self._table = list(table.split())

    def progress(self, upcoming: str, seconds_left: float | None) -> None:
        if monotonic() < self._next_frame:
            return
        self._next_frame = monotonic() + _SECONDS_BETWEEN_FRAMES
        spent = monotonic() - self._start
        done = 0 if seconds_left is None else spent / (spent + seconds_left)
        label, left = printable(upcoming), _time_left(seconds_left)
        self._bar.update(self._task, description=label, completed=done, left=left)
        # Lines that scroll off the screen could not be drawn over.
        visible = self._table[: max(self._live.console.height - 2, 0)]
        self._live.update(Group(*visible, self._bar), refresh=True)


def _latest_figure(document: Document) -> str:
    """Describe the last row that has a ratio, or else the last that has a time.

    A whole network's row comes after its layers' rows, so it is preferred once it is timed.
    """
    baseline = document["targets"][0]["id"]
    timed = [row for row in document["rows"] if row["seconds"]]
    for row in reversed(timed):
        if ratio := row_estimate(row, "ratio"):
            figure = f"{row['target']} ÷ {baseline} {ratio_text(ratio)}"
            return f"so far: {row_name(row, with_benchmark=True)}, {figure}"
    if timed and (time := row_estimate(timed[-1], "seconds")):
        row = timed[-1]
        return f"so far: {row_name(row, with_benchmark=True)}, {row['target']} {duration(time)}"
    return ""


def _time_left(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"about {seconds / 60:.0f} min left" if seconds > 100 else f"about {seconds:.0f} s left"
