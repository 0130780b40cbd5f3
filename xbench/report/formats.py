"""Find the output formats of `xbench report`, both built in and added by plugins."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from xbench.errors import InputError, brief, one_line, unknown
from xbench.plugin.discovery import Plugins
from xbench.plugin.hooks import ReportFormat
from xbench.report.csv import render_csv
from xbench.report.markdown import render_markdown
from xbench.report.names import for_reading
from xbench.report.sections import Style
from xbench.report.table import render_table
from xbench.report.trackers import render_bencher, render_github_benchmark
from xbench.report.view import View
from xbench.results.schema import Document

TABLE = "table"
PICTURES = ("svg", "png", "pdf")
CHARTS = (
    "choice",
    "gap",
    "times",
    "ratios",
    "sweeps",
    "latency",
    "throughput",
    "memory",
    "compile",
    "roofline",
    "samples",
    "history",
)


def _built_in(style: Style, charts: Sequence[str]) -> list[ReportFormat]:
    def each_named(documents: Sequence[Document]) -> list[Document]:
        return [for_reading([one], style.title)[0] for one in documents]

    def table(documents: Sequence[Document]) -> str:
        return "\n".join(
            render_table(View(one), style).plain + "\n" for one in each_named(documents)
        )

    def markdown(documents: Sequence[Document]) -> str:
        return "\n---\n\n".join(render_markdown(View(one), style) for one in each_named(documents))

    # These two import matplotlib, which the others should not wait for.
    def page(documents: Sequence[Document]) -> str:
        from xbench.report.page.render import render_page

        return render_page(for_reading(documents, style.title), style)

    def picture(format: str, documents: Sequence[Document]) -> bytes:
        from xbench.report.charts.sheet import render_sheet

        return render_sheet(for_reading(documents, style.title), format, charts)

    return [
        ReportFormat(name=TABLE, render=table, suffixes=(".txt",)),
        ReportFormat(name="markdown", render=markdown, suffixes=(".md", ".markdown")),
        ReportFormat(name="csv", render=render_csv, suffixes=(".csv",)),
        ReportFormat(name="github-benchmark", render=render_github_benchmark),
        ReportFormat(name="bencher", render=render_bencher),
        ReportFormat(name="html", render=page, suffixes=(".html", ".htm")),
        *(ReportFormat(name=f, render=partial(picture, f), suffixes=(f".{f}",)) for f in PICTURES),
    ]


def choose_format(
    name: str | None,
    output: Path | None,
    style: Style,
    plugins: Plugins,
    charts: Sequence[str] = (),
) -> ReportFormat:
    """Choose a report format by name, or else by the output's suffix; the default is the table.

    `charts` names the charts to draw, and is refused unless the format is a picture.
    """
    formats = {found.name: found for found in _built_in(style, charts)}
    added = plugins.offered("xbench_report_formats", lambda f: isinstance(f, ReportFormat), formats)
    formats |= {
        key: replace(found, render=partial(_guarded, found)) for key, found in added.items()
    }
    chosen = _named(name, output, formats)
    for chart in charts:
        if chart not in CHARTS:
            raise InputError(f"--chart: {unknown('chart', chart, CHARTS)}")
    if charts and chosen.name not in PICTURES:
        raise InputError(
            f"--chart does not apply to {chosen.name}; leave it out, "
            f"or add --format {'|'.join(PICTURES)}"
        )
    return chosen


def _guarded(format: ReportFormat, documents: Sequence[Document]) -> str | bytes:
    """Render with a plugin's format, and turn an exception or a wrong type into an InputError."""
    fix = "fix its plugin, or choose another --format"
    try:
        content: object = format.render(documents)
    except Exception as error:
        raise InputError(f"the format {format.name} raised {one_line(error)}; {fix}") from None
    if not isinstance(content, str | bytes):
        raise InputError(f"the format {format.name} returned {brief(content)}, not text; {fix}")
    return content


def _named(name: str | None, output: Path | None, formats: dict[str, ReportFormat]) -> ReportFormat:
    by_suffix = {suffix: found for found in formats.values() for suffix in found.suffixes}
    if name:
        found = formats.get(name) or formats.get(name.lower()) or by_suffix.get(f".{name.lower()}")
        if not found:
            raise InputError(unknown("format", name, formats))
        return found
    if output is None:
        return formats[TABLE]
    if output.suffix.lower() not in by_suffix:
        raise InputError(f"{output}: its suffix names no format; add --format {'|'.join(formats)}")
    return by_suffix[output.suffix.lower()]
