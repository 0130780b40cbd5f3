"""The table of what accelerators report: device time, energy, clock rate and power."""

from xbench.report.grid import Grid
from xbench.report.numbers import duration, rounded
from xbench.report.row_grids import Text, field_text, row_grid, time_text, whole_rows_with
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
_MAX_ROWS = 80


def _has_readings(row: Row) -> bool:
    """Return whether an ok row has any reading from its device, beyond the host's time."""
    return row["status"] == "ok" and any(text(row) for text in list(_TEXTS.values())[1:])


def device_grids(view: View, everything: bool = False) -> list[Grid]:
    """Return the table of device readings in a list, which is empty if no row has any."""
    rows = list(filter(_has_readings, view.document["rows"]))
    if len(rows) > _MAX_ROWS and not everything:
        rows = list(filter(_has_readings, whole_rows_with(view, "seconds")))
    note = "Where the host's time is the longer, the device waits for launches."
    if any(row.get("joules") for row in rows):
        note += " Energy is the whole device's, with what it draws when idle."
    return [grid] if (grid := row_grid(view, "On the device", rows, _TEXTS, note)) else []
