"""Draw a result's main charts on one SVG, PNG or PDF sheet, under its answer and caveats."""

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
_MAX_CHARTS = 24
_MAX_NOTES = 6
_MAX_LINES = 6
_MARGIN = 0.3
_GUTTER = 0.4
_DPI = 150
_MAX_PIXELS = 25e6
# Bold letters are this much wider than the regular ones that `lettering` measures.
_BOLD_WIDTH_FACTOR = 1.16


class _Flow:
    """Collects texts and charts, one below the other, to draw later. The figure can be created only
    once its height is known."""

    def __init__(self, format: str) -> None:
        self._format = format
        self.bottom = _MARGIN
        self.placed: list[tuple[float, float, Callable[[Area], None]]] = []

    def write(self, text: str, left: float, room: float, size: float = 8, **style: Any) -> None:
        """Add a paragraph that is wrapped to `room` inches, and cut short after a few lines."""
        text = lettering.drawable(text, own_fonts=self._format == "svg")
        if "weight" in style:
            room /= _BOLD_WIDTH_FACTOR
        lines = list(lettering.wrapped(text, room, size))
        lines[_MAX_LINES - 1 :] = [" ".join(lines[_MAX_LINES - 1 :])]
        for line in filter(None, lines):
            step = size / 72 * 1.45
            write = partial(Area.text, x=0, y=step / 2, text=line, room=room, size=size, **style)
            self.placed.append((left, self.bottom, write))
            self.bottom += step

    def add_row(self, charts: Sequence[Chart]) -> None:
        """Add charts side by side, each with its title above and its caption below."""
        top = self.bottom + 0.22
        bottoms = []
        for column, chart in enumerate(charts):
            self.bottom = top
            left = _MARGIN + column * (WIDTH + _GUTTER)
            self.write(chart.title, left, WIDTH, 9.5, weight="bold")
            self.placed.append((left, self.bottom + 0.04, chart.draw))
            self.bottom += chart.height + 0.04
            self.write(chart.caption, left, WIDTH, 7.5, color=MUTED)
            bottoms.append(self.bottom)
        self.bottom = max(bottoms)


def render_sheet(documents: Sequence[Document], format: str, kinds: Sequence[str] = ()) -> bytes:
    """Render the charts named by `kinds` as one picture. The default is the main charts of one
    result, or the history of several."""
    history = find_history(documents) if len(documents) > 1 else None
    view = View(history.runs[-1] if history else documents[0])
    kinds = kinds or (["history"] if history else _MAIN)
    selection = ChartSelection(view)
    charts = [chart for chart in selection.charts() if chart.kind in kinds]
    content = content_of(view, Style())
    notes = [*content.findings, *content.caveats]
    headings = list(content.answers)
    left_out = 0
    if history and "history" in kinds:
        over_time, left_out = history_charts(history, _MAX_CHARTS)
        charts = [*over_time, *charts]
        notes = [HISTORY_NOTE, *notes, *history.notes]
        headings = [f"The newest of {len(history.runs)} runs: {headings[0]}", *headings[1:]]
    if not charts:
        raise InputError(
            f"there is nothing to draw for {', '.join(kinds)}; --format html shows what there is"
        )
    notes += content.warnings
    if title := view.document["options"].get("title"):
        headings.insert(0, title)
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"... and {len(notes) - _MAX_NOTES} more, in the HTML report."]
    left_out += len(charts[_MAX_CHARTS:])
    footer = [f"{content.context}.", *(selection.notes.get(kind, "") for kind in kinds)]
    if left_out:
        footer.append(f"Charts left out: {left_out}; see the HTML report.")
    return _drawn(format, headings, notes, charts[:_MAX_CHARTS], " ".join(footer))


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
        return saved(area, dpi=min(_DPI, sqrt(_MAX_PIXELS / (width * height))))
