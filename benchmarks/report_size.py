"""How long a page of 5,000 rows takes to build, to open and to sort, and how large CIFAR-10's is.

    python -m benchmarks.report_size

The large inputs repeat the rows of the stored CIFAR-10 result, raw samples included, in the
three shapes that a large result can have. Times are of the whole command. Exits 1 over a limit.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from playwright.sync_api import sync_playwright

from benchmarks.shared import XBENCH, seconds_of

STORED = Path(__file__).parents[1] / "tests" / "data" / "result-v1.json"
ROWS = 5000
MOST_SECONDS = 15.0
MOST_BYTES = 500_000
MOST_BROWSER_SECONDS = 1.0

Json = dict[str, Any]


def many_networks(result: Json) -> None:
    (network,), rows = result["suite"]["benchmarks"], result["rows"]
    names = [f"net{number}" for number in range(ceil(ROWS / len(rows)))]
    result["suite"]["benchmarks"] = [{**network, "name": n, "family": n} for n in names]
    result["rows"] = [{**row, "benchmark": name} for name in names for row in rows]


def one_deep_network(result: Json) -> None:
    (network,), rows = result["suite"]["benchmarks"], result["rows"]
    inner = [row for row in rows if row["layer"]]
    groups = [f"block{number}" for number in range(ceil(ROWS / len(inner)))]
    layers = network["layers"]
    network["layers"] = [{**x, "name": f"{g}/{x['name']}"} for g in groups for x in layers]
    network["graph"]["nodes"] = [{"path": [g, x["name"]]} for g in groups for x in layers]
    result["rows"] = [{**r, "layer": f"{g}/{r['layer']}"} for g in groups for r in inner]
    result["rows"] += [row for row in rows if not row["layer"]]


def long_sweeps(result: Json) -> None:
    (network,), rows = result["suite"]["benchmarks"], [r for r in result["rows"] if r["layer"]]
    result["suite"]["benchmarks"], result["rows"] = [], []
    for layer in network["layers"]:
        for batch in range(1, ceil(ROWS / len(rows)) + 1):
            name, sweep = f"{layer['name']}[batch={batch}]", {"batch": batch}
            point = {"name": name, "family": layer["name"], "sweep": sweep, "is_network": False}
            graph = {"layers": [{**layer, "name": name}], "graph": {"nodes": [{"path": [name]}]}}
            result["suite"]["benchmarks"].append({**network, **point, **graph})
            result["rows"] += [
                {**row, "benchmark": name, "layer": name, "sweep": sweep}
                for row in rows
                if row["layer"] == layer["name"]
            ]


def in_a_browser(page: Path) -> tuple[float, float]:
    """Return the seconds to open it, and then to list all layers flat and sort them."""
    painted = "Promise.all(tables.values()).then(() => new Promise(requestAnimationFrame))"
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = perf_counter()
        tab.goto(page.as_uri())
        tab.evaluate(painted)
        opened = perf_counter()
        tab.evaluate("document.querySelector('button.flat')?.click()")
        tab.evaluate("document.querySelector('#layers th:last-child > .sort').click()")
        tab.evaluate(painted)
        tab.evaluate(painted)
        return opened - start, perf_counter() - opened


def build(name: str, grow: Callable[[Json], None], folder: Path) -> tuple[float, int, float]:
    result = json.loads(STORED.read_bytes())
    grow(result)
    source, page = folder / "result.json", folder / "report.html"
    source.write_text(json.dumps(result))
    before = sum(os.times()[2:4])
    seconds, size = seconds_of(*XBENCH, "report", source, "--output", page), page.stat().st_size
    times = f"{seconds:7.1f} s ({sum(os.times()[2:4]) - before:4.1f} s of CPU)"
    print(f"{name:18}{len(result['rows']):6,} rows{times}{size / 1e6:8.2f} MB", flush=True)
    opening, sorting = in_a_browser(page)
    print(f"    opens in {opening:.2f} s, and sorts in {sorting:.2f} s")
    return seconds, size, opening + sorting


def main() -> int:
    with TemporaryDirectory() as folder:
        _, size, _ = build("CIFAR-10", lambda result: None, Path(folder))
        large = [
            build(grow.__name__.replace("_", " "), grow, Path(folder))
            for grow in (many_networks, one_deep_network, long_sweeps)
        ]
    building, _, browsing = map(max, zip(*large, strict=True))
    limits = {
        f"CIFAR-10 under {MOST_BYTES / 1e6} MB": size < MOST_BYTES,
        f"{ROWS:,} rows build in {MOST_SECONDS:.0f} s": building < MOST_SECONDS,
        f"and open and sort in {MOST_BROWSER_SECONDS:.0f} s": browsing < MOST_BROWSER_SECONDS,
    }
    for limit, holds in limits.items():
        print(f"{limit}: {'yes' if holds else 'NO'}")
    return 0 if all(limits.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
