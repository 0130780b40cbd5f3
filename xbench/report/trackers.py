"""Render times as JSON for the services that track them from commit to commit."""

import json
from collections.abc import Sequence
from typing import Any

from xbench.errors import InputError
from xbench.results.schema import Document, Row, row_name

# The unit never changes with the value, as both services draw a row's values on one axis.
_NANOSECONDS = 1e9


def _named_rows(documents: Sequence[Document]) -> dict[str, Row]:
    """Return the ok rows of all results by a unique name. Raise InputError if two rows share a
    name, or if no row is ok."""
    named: dict[str, Row] = {}
    for document in documents:
        suite = document["suite"]["name"]
        for row in document["rows"]:
            if row["status"] != "ok":
                continue
            name = f"{row_name(row, True)} on {row['target']}"
            # All races have one name, so under pytest the suite is named after the test.
            if "race" in document["options"] and suite != "race":
                name = f"{suite}: {name}"
            if name in named:
                raise InputError(f"two rows are called {name!r}; report one result of each suite")
            named[name] = row
    if not named:
        raise InputError("no row has a time; fix the rows that fail, and run again")
    return named


def _nanoseconds(seconds: float | None) -> float:
    return float(f"{(seconds or 0) * _NANOSECONDS:.6g}")


def render_github_benchmark(documents: Sequence[Document]) -> str:
    """Render the rows' times in github-action-benchmark's `customSmallerIsBetter` format."""
    entries = []
    for name, row in _named_rows(documents).items():
        entry = {"name": name, "unit": "ns", "value": _nanoseconds(row["seconds"])}
        if row["seconds_low"] and row["seconds_high"]:
            entry["range"] = f"± {_nanoseconds((row['seconds_high'] - row['seconds_low']) / 2):.0f}"
        entry["extra"] = f"rounds: {len(row['samples'])}\ncheck: {row['check']}"
        entries.append(entry)
    return json.dumps(entries, indent=2) + "\n"


def render_bencher(documents: Sequence[Document]) -> str:
    """Render the rows' times in the Bencher Metric Format, as its `latency` in nanoseconds."""
    benchmarks: dict[str, Any] = {}
    for name, row in _named_rows(documents).items():
        latency = {"value": _nanoseconds(row["seconds"])}
        if row["seconds_low"] and row["seconds_high"]:
            latency["lower_value"] = _nanoseconds(row["seconds_low"])
            latency["upper_value"] = _nanoseconds(row["seconds_high"])
        benchmarks[name] = {"latency": latency}
    return json.dumps(benchmarks, indent=2) + "\n"
