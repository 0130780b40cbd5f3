"""The formats of `xbench report`: those built in, and those that plugins add."""

from collections.abc import Sequence
from pathlib import Path

from xbench.errors import InputError, unknown
from xbench.plugin.discovery import Plugins
from xbench.plugin.hooks import ReportFormat
from xbench.report.csv import render_csv
from xbench.report.markdown import render_markdown
from xbench.report.sections import Style
from xbench.report.table import render_table
from xbench.report.view import View
from xbench.results.schema import Document

TABLE = "table"


def _built_in(style: Style) -> list[ReportFormat]:
    def table(documents: Sequence[Document]) -> str:
        return "\n".join(render_table(View(one), style).plain + "\n" for one in documents)

    def markdown(documents: Sequence[Document]) -> str:
        return "\n---\n\n".join(render_markdown(View(one), style) for one in documents)

    return [
        ReportFormat(name=TABLE, render=table, suffixes=(".txt",)),
        ReportFormat(name="markdown", render=markdown, suffixes=(".md", ".markdown")),
        ReportFormat(name="csv", render=render_csv, suffixes=(".csv",)),
    ]


def choose_format(
    name: str | None, output: Path | None, style: Style, plugins: Plugins
) -> ReportFormat:
    """By name, else by the output's suffix, else the table."""
    formats = {found.name: found for found in _built_in(style)}
    formats |= plugins.offered(
        "xbench_report_formats", lambda f: isinstance(f, ReportFormat), formats
    )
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
