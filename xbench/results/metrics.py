"""Figures of a row beside its time.

Each is declared once, on its field in `schema.Row`. Rows, resumed runs, tables and charts all take
it from there.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_type_hints

Unit = Literal["seconds", "bytes", "rate", "calls", "share", "joules"]


@dataclass(frozen=True)
class Metric:
    unit: Unit
    # The two lines over its column among a row's details; None leaves it out of that table.
    heading: tuple[str, str] | None = None
    # From the fields of a row that has a time. Without it, the engine reads the value.
    formula: Callable[[Mapping[str, Any]], float | None] | None = None
    # The name and the title of its chart.
    chart: tuple[str, str] | None = None


def declared_on(record: type) -> dict[str, Metric]:
    return {
        field: mark
        for field, hint in get_type_hints(record, include_extras=True).items()
        for part in (hint, *get_args(hint))  # that of a later key is inside `NotRequired`
        for mark in getattr(part, "__metadata__", ())
        if isinstance(mark, Metric)
    }
