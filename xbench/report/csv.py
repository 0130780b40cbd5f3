"""Every row of one result or several, for a spreadsheet."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

from xbench.results.schema import MEASURED_FIELDS, Document

_SERIES = ("samples", "set_aside", "probe_seconds", "latencies")
_COLUMNS = [name for name in MEASURED_FIELDS if name not in _SERIES]
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False) if value else ""
    if isinstance(value, str) and value.lstrip(" ").startswith(_STARTS_A_FORMULA):
        return f"'{value}"
    return value


def render_csv(documents: Sequence[Document]) -> str:
    """With several results, a first column says when each row's run began."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = ["created", *_COLUMNS] if len(documents) > 1 else _COLUMNS
    writer.writerow(columns)
    for document in documents:
        for row in document["rows"]:
            values: Mapping[str, Any] = {**row, "created": document["created"]}
            writer.writerow(_cell(values.get(column)) for column in columns)
    return text.getvalue()
