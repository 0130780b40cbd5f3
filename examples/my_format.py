"""A new report format, with one JSON object for each row:

xbench report result.json --plugin examples/my_format.py --output rows.jsonl
"""

import json
from collections.abc import Sequence
from typing import Any

from xbench.plugin import ReportFormat, hookimpl

XBENCH_API = 1


def render(results: Sequence[Any]) -> str:
    return "".join(json.dumps(row) + "\n" for result in results for row in result["rows"])


@hookimpl
def xbench_report_formats() -> list[ReportFormat]:
    return [ReportFormat(name="jsonl", render=render, suffixes=(".jsonl",))]
