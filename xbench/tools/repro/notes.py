"""Write the comment at the top of a repro script: what was measured, and with which versions."""

from collections.abc import Iterable, Mapping
from typing import Any

from xbench.results.schema import Row, TargetRecord


def measured(row: Row) -> str:
    if not row["seconds"]:
        return f"It failed ({row['status']}): {row['message']}"
    low, high = row["seconds_low"], row["seconds_high"]
    interval = f" (95% interval: {low * 1e3:.4g} to {high * 1e3:.4g})" if low and high else ""
    return f"Measured: {row['seconds'] * 1e3:.4g} ms per call{interval}"


def versions(target: TargetRecord, machine: Mapping[str, Any]) -> str:
    device = target["settings"].get("device_name") or machine.get("cpu")
    return (
        f"With: {target['framework']} {target['version']}, Python {machine.get('python')}, "
        f"{machine.get('system')}, {device}"
    )


def comment(notes: Iterable[str]) -> str:
    """Return one comment line for each note. Unprintable characters are escaped, so that no note
    can end its line."""
    return "\n".join(
        "# " + "".join(c if c.isprintable() else repr(c)[1:-1] for c in note) for note in notes
    )
