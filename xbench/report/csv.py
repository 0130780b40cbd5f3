"""Render every row of one or more results as CSV, for a spreadsheet."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

from xbench.results.schema import MEASURED_FIELDS, Document

_SERIES = ("samples", "set_aside", "probe_seconds", "latencies")
_COLUMNS = [name for name in MEASURED_FIELDS if name not in _SERIES]
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def _cell(value: Any) -> Any:
    """Encode a list or a dict as JSON, and prefix `'` to text that would start a formula."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False) if value else ""
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value


def render_csv(documents: Sequence[Document]) -> str:
    """Render all rows as CSV. With several results, the first column says when each run began."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = ["created", *_COLUMNS] if len(documents) > 1 else _COLUMNS
    writer.writerow(columns)
    for document in documents:
        for row in document["rows"]:
            values: Mapping[str, Any] = {**row, "created": document["created"]}
            writer.writerow(_cell(values.get(column)) for column in columns)
    return text.getvalue()
