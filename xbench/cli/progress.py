"""The progress bar. It is drawn only between cases, since a drawing thread would be load."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from xbench.cli.shared import console, say
from xbench.engine.startup import Listener

_SECONDS_BETWEEN_LINES = 30.0
_SECONDS_BETWEEN_FRAMES = 0.1


def _time_left(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"about {seconds / 60:.0f} min left" if seconds > 100 else f"about {seconds:.0f} s left"


@contextmanager
def showing_progress() -> Iterator[Listener]:
    start = last = monotonic()

    def due(interval: float) -> bool:
        nonlocal last
        if monotonic() - last < interval:
            return False
        last = monotonic()
        return True

    if not sys.stderr.isatty():  # a log gets a line now and then

        def log(text: str, left: float | None) -> None:
            if left is not None and due(_SECONDS_BETWEEN_LINES):
                say(f"{text}; {_time_left(left)}")

        yield Listener(say, log)
        return

    label = TextColumn(
        "{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True)
    )
    columns = (BarColumn(24), TextColumn("{task.fields[left]}"), label)
    with Progress(
        *columns, console=console(stderr=True), auto_refresh=False, transient=True, expand=True
    ) as bar:
        task = bar.add_task("starting", total=1, left="")

        def draw(text: str, left: float | None) -> None:
            if due(_SECONDS_BETWEEN_FRAMES):
                spent = monotonic() - start
                done = 0 if left is None else spent / (spent + left)
                bar.update(
                    task, description=text, completed=done, left=_time_left(left), refresh=True
                )

        yield Listener(say, draw)
