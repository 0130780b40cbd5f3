"""The grid of what accelerators say of themselves."""

from xbench.report.grid import Grid
from xbench.report.numbers import duration, rounded
from xbench.report.row_grids import Text, field_text, row_grid, time_text, wholes_with
from xbench.report.view import View
from xbench.results.schema import Row

_TEXTS: dict[str, Text] = {
    "by the host's|clock": time_text,
    "by its own|timer": field_text("device_seconds", duration),
    "mJ|a call": field_text("joules", lambda joules: rounded(1000 * joules, 2)),
    "MHz": field_text("clock_hertz", lambda hertz: f"{hertz / 1e6:,.0f}"),
    "W": field_text("watts", lambda watts: f"{watts:,.0f}"),
    "samples|retaken": field_text("retaken", str),
}
# Without --details, more rows than this are cut to those of whole networks and lone layers.
_MOST_ROWS = 80


def _has_readings(row: Row) -> bool:
    return row["status"] == "ok" and any(text(row) for text in list(_TEXTS.values())[1:])


def device_grids(view: View, everything: bool = False) -> list[Grid]:
    rows = list(filter(_has_readings, view.document["rows"]))
    if len(rows) > _MOST_ROWS and not everything:
        rows = list(filter(_has_readings, wholes_with(view, "seconds")))
    note = "Where the host's time is the longer, the device waits for launches."
    if any(row.get("joules") for row in rows):
        note += " Energy is the whole device's, with what it draws when idle."
    return [grid] if (grid := row_grid(view, "On the device", rows, _TEXTS, note)) else []
