"""A row's metrics beyond its time, such as peak memory or FLOP/s.

Each metric is declared once, on its field in `schema.Row`. Rows, resumed runs, tables and charts
all read that declaration.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_type_hints

Unit = Literal["seconds", "bytes", "rate", "calls", "share", "joules"]


@dataclass(frozen=True)
class Metric:
    """Describes a numeric field of a result's rows: its unit, and how it is derived and shown."""

    unit: Unit
    # The two heading lines of its column in the details table. None leaves the metric out.
    heading: tuple[str, str] | None = None
    # Derives the value from a timed row's other fields. If None, the engine measures the value.
    formula: Callable[[Mapping[str, Any]], float | None] | None = None
    # The name and the title of its chart.
    chart: tuple[str, str] | None = None


def declared_on(record: type) -> dict[str, Metric]:
    """Return the `Metric` annotations of a TypedDict's fields, by field name."""
    return {
        field: mark
        for field, hint in get_type_hints(record, include_extras=True).items()
        for part in (hint, *get_args(hint))  # an optional key has it inside `NotRequired`
        for mark in getattr(part, "__metadata__", ())
        if isinstance(mark, Metric)
    }
