"""Renders a result as one self-contained HTML page."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files

from markupsafe import Markup

from xbench.report.charts.canvas import Chart
from xbench.report.charts.history import HISTORY_NOTE, history_charts
from xbench.report.charts.selection import ChartSelection
from xbench.report.content import content_of
from xbench.report.devices import device_grids
from xbench.report.findings.history import find_history
from xbench.report.page import evidence
from xbench.report.page.figures import Figures
from xbench.report.page.tables import layer_tables
from xbench.report.page.templates import template
from xbench.report.sections import Style
from xbench.report.view import View
from xbench.results.schema import Document

_MOST_HISTORY_CHARTS = 200
# With more rows than this in its tables of layers, a page lays out only what is near the screen.
_LARGE_PAGE_ROWS = 500


def _asset(name: str) -> Markup:
    return Markup(files("xbench.report.page").joinpath("assets", name).read_text("utf-8"))


def render_page(documents: Sequence[Document], style: Style) -> str:
    """Return the page for the newest result. Several results add charts of their history."""
    history = find_history(documents) if len(documents) > 1 else None
    view = View(history.runs[-1] if history else documents[0])
    selection, figures = ChartSelection(view), Figures()
    charts = selection.charts()
    over_time, left_out = history_charts(history, _MOST_HISTORY_CHARTS) if history else ([], 0)

    def drawn(chosen: Sequence[Chart]) -> list[tuple[Chart, Markup]]:
        return [(chart, figures.svg(chart)) for chart in chosen]

    def of_kind(*kinds: str) -> list[tuple[Chart, Markup]]:
        return drawn([chart for chart in charts if chart.kind in kinds])

    pictures = {
        "history": drawn(over_time),
        "choice": of_kind("choice"),
        "gap": of_kind("gap"),
        "layers": of_kind("times", "ratios"),
        "sweeps": of_kind("sweeps"),
        "serving": of_kind("latency", "throughput"),
        "costs": of_kind("memory", "compile"),
        "roofline": of_kind("roofline"),
        "samples": of_kind("samples"),
    }
    content = content_of(view, style)
    tables = list(layer_tables(view, style)) if content.sections else []
    script = _asset("page.js")
    return template("page.html").render(
        document=view.document,
        content=content,
        history=history,
        history_note=HISTORY_NOTE,
        history_left_out=left_out,
        runs=evidence.runs_table(history.runs) if history else None,
        pictures=pictures,
        notes=selection.notes,
        layer_tables=tables,
        is_large=sum(len(table.first_rows) for table in tables) > _LARGE_PAGE_ROWS,
        devices=device_grids(view, everything=True),
        cost_tables=evidence.cost_tables(view) if content.sections else (None, None),
        checks=evidence.checks_table(view),
        rows=evidence.rows_table(view),
        settings=evidence.settings_tables(view),
        machine=evidence.machine_table(view.document),
        style_sheet=_asset("page.css") + figures.style_sheet(),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
