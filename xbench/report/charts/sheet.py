"""The main charts on one sheet, as SVG, PNG or PDF, under the answer and its caveats."""

from collections.abc import Callable, Sequence
from functools import partial
from math import sqrt
from typing import Any

from matplotlib.figure import Figure

from xbench.errors import InputError
from xbench.report.charts import lettering
from xbench.report.charts.canvas import MUTED, WIDTH, Area, Chart, drawing, saved
from xbench.report.charts.history import HISTORY_NOTE, history_charts
from xbench.report.charts.selection import ChartSelection
from xbench.report.content import content_of
from xbench.report.findings.history import find_history
from xbench.report.sections import Style
from xbench.report.view import View
from xbench.results.schema import Document

_MAIN = ("choice", "gap", "times", "ratios", "sweeps")
_MOST_CHARTS, _MOST_NOTES, _MOST_LINES = 24, 6, 6
_MARGIN, _GUTTER = 0.3, 0.4
_DPI, _MOST_PIXELS = 150, 25e6
# Bold letters are this much wider than those that are measured.
_BOLD = 1.16


class _Flow:
    """Things to draw, one below the other. The figure can be made only once its height is known."""

    def __init__(self, format: str) -> None:
        self._format, self.bottom = format, _MARGIN
        self.placed: list[tuple[float, float, Callable[[Area], None]]] = []

    def write(self, text: str, left: float, room: float, size: float = 8, **style: Any) -> None:
        text = lettering.drawable(text, own_fonts=self._format == "svg")
        room /= _BOLD if "weight" in style else 1
        lines = list(lettering.wrapped(text, room, size))
        lines[_MOST_LINES - 1 :] = [" ".join(lines[_MOST_LINES - 1 :])]
        for line in filter(None, lines):
            step = size / 72 * 1.45
            write = partial(Area.text, x=0, y=step / 2, text=line, room=room, size=size, **style)
            self.placed.append((left, self.bottom, write))
            self.bottom += step

    def add_row(self, charts: Sequence[Chart]) -> None:
        top, bottoms = self.bottom + 0.22, []
        for column, chart in enumerate(charts):
            self.bottom, left = top, _MARGIN + column * (WIDTH + _GUTTER)
            self.write(chart.title, left, WIDTH, 9.5, weight="bold")
            self.placed.append((left, self.bottom + 0.04, chart.draw))
            self.bottom += chart.height + 0.04
            self.write(chart.caption, left, WIDTH, 7.5, color=MUTED)
            bottoms.append(self.bottom)
        self.bottom = max(bottoms)


def render_sheet(documents: Sequence[Document], format: str, kinds: Sequence[str] = ()) -> bytes:
    """Without `kinds`: the main charts of one result, or the history of several."""
    history = find_history(documents) if len(documents) > 1 else None
    view = View(history.runs[-1] if history else documents[0])
    kinds = kinds or (["history"] if history else _MAIN)
    selection = ChartSelection(view)
    charts = [chart for chart in selection.charts() if chart.kind in kinds]
    content = content_of(view, Style())
    notes = [*content.findings, *content.caveats]
    headings, left_out = list(content.answers), 0
    if history and "history" in kinds:
        over_time, left_out = history_charts(history, _MOST_CHARTS)
        charts, notes = [*over_time, *charts], [HISTORY_NOTE, *notes, *history.notes]
        headings = [f"The newest of {len(history.runs)} runs: {headings[0]}", *headings[1:]]
    if not charts:
        raise InputError(
            f"there is nothing to draw for {', '.join(kinds)}; --format html shows what there is"
        )
    notes += content.warnings
    if title := view.document["options"].get("title"):
        headings.insert(0, title)
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"... and {len(notes) - _MOST_NOTES} more, in the HTML report."]
    left_out += len(charts[_MOST_CHARTS:])
    footer = [f"{content.context}.", *(selection.notes.get(kind, "") for kind in kinds)]
    footer += [f"Charts left out: {left_out}; see the HTML report."] * bool(left_out)
    return _drawn(format, headings, notes, charts[:_MOST_CHARTS], " ".join(footer))


def _drawn(
    format: str, headings: Sequence[str], notes: Sequence[str], charts: Sequence[Chart], footer: str
) -> bytes:
    room = WIDTH if len(charts) == 1 else 2 * WIDTH + _GUTTER
    with drawing(format):
        flow = _Flow(format)
        for heading in headings:
            flow.write(heading, _MARGIN, room, 11, weight="bold")
        flow.bottom += 0.06
        for note in notes:
            flow.write(f"• {note}", _MARGIN, room)
        for index in range(0, len(charts), 2):
            flow.add_row(charts[index : index + 2])
        flow.bottom += 0.2
        flow.write(footer, _MARGIN, room, color=MUTED)
        width, height = room + 2 * _MARGIN, flow.bottom + _MARGIN
        area = Area(Figure((width, height)), format)
        for left, top, draw in flow.placed:
            draw(area.moved(left, top))
        return saved(area, dpi=min(_DPI, sqrt(_MOST_PIXELS / (width * height))))
