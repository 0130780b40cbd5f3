"""Grids for serving: tokens, percentiles, quantization, changing shapes and set-up."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from xbench.errors import first_names
from xbench.graph.phase import Phase
from xbench.lowering.work import BUILT_PER_SHAPE, CACHE_COPIED, WIDENED
from xbench.report.grid import Grid
from xbench.report.numbers import duration, quantity, rounded
from xbench.report.row_grids import (
    Text,
    chosen_rows,
    field_text,
    row_grid,
    rows_with,
    time_text,
    wholes_with,
)
from xbench.report.view import BenchmarkView, View
from xbench.results.schema import DEFAULT_CALLS, Row, row_name
from xbench.stats.percentiles import PERCENTILES

ROUGH_MARK = "~"
ROUGH_NOTE = f"{ROUGH_MARK} marks a percentile that the calls are too few for; raise --latency."
# Without --details, set-up is shown only for so few benchmarks.
_FEW_BENCHMARKS = 3
_FLAG_NOTES = {
    WIDENED: "has no low-precision kernel for {rows}, and widens the weights on each call.",
    CACHE_COPIED: "copies the whole cache on each call of {rows}.",
    BUILT_PER_SHAPE: "needs a function for each shape of {rows}, whatever `dynamic` says.",
}


def serving_grids(view: View, everything: bool = False) -> list[Grid]:
    grids = (
        _tokens(view),
        _percentiles(view),
        _quantized(view, everything),
        _passes(view, everything),
        _set_up(view) if everything or len(view.benchmarks) <= _FEW_BENCHMARKS else None,
    )
    return [grid for grid in grids if grid]


def flag_notes(view: View) -> Iterator[str]:
    """What a target could not avoid, and its times include."""
    for flag, note in _FLAG_NOTES.items():
        for target in view.targets:
            names = [
                row_name(row, len(view.benchmarks) > 1)
                for row in view.document["rows"]
                if row["target"] == target and row["status"] == "ok" and flag in row["flags"]
            ]
            if names:
                yield f"{target} {note.format(rows=first_names(names))}"


def percentile_text(row: Row, percent: int) -> str:
    values: Mapping[str, Any] = row
    seconds = values.get(f"p{percent}_seconds")
    rough = f"p{percent}" in (row.get("rough_percentiles") or ())
    return ROUGH_MARK * rough + duration(seconds) if seconds else ""


def _fills_cache(benchmark: BenchmarkView) -> bool:
    nodes: Sequence[Mapping[str, Any]] = benchmark.record["graph"]["nodes"]
    return any(n.get("op") == "attention" and n["attributes"].get("cache") == 0 for n in nodes)


def _tokens(view: View) -> Grid | None:
    prompts = {benchmark.name for benchmark in view.benchmarks if _fills_cache(benchmark)}

    raced = {b.name for b in view.benchmarks if b.is_own_code}

    def of_peak(row: Row) -> str:
        device = view.targets[row["target"]]["settings"].get("device")
        peak = view.document["peaks"].get(str(device), {}).get("bytes_per_second")
        forward = row["phase"] == Phase.FORWARD
        # The bytes of the user's own code are not known.
        if not (peak and row["bytes_per_second"] and forward and row["benchmark"] not in raced):
            return ""
        return f"{rounded(row['bytes_per_second'] / 1e9, 2)} of {rounded(peak / 1e9, 2)}"

    texts: dict[str, Text] = {
        "first|token": lambda row: time_text(row) * (row["benchmark"] in prompts),
        "each|call": lambda row: time_text(row) * (row["benchmark"] not in prompts),
        "tokens|a second": field_text("tokens_per_second", lambda rate: quantity(rate, digits=3)),
        "memory|GB/s": of_peak,
    }
    rows = wholes_with(view, "tokens_per_second")
    note = "GB/s is the least that a call must read and write, beside this machine's for a copy."
    return row_grid(view, "Tokens", rows, texts, note * any(map(of_peak, rows)))


def _percentiles(view: View) -> Grid | None:
    rows = rows_with(view.document["rows"], "latencies")
    texts: dict[str, Text] = {
        "calls": field_text("latencies", lambda pairs: f"{sum(int(n) for _, n in pairs):,}"),
        **{f"p{p}": partial(percentile_text, percent=p) for p in PERCENTILES},
    }
    rough = any(row.get("rough_percentiles") for row in rows)
    return row_grid(view, "Single calls", rows, texts, ROUGH_NOTE * rough)


def _quantized(view: View, everything: bool) -> Grid | None:
    texts: dict[str, Text] = {
        "time": time_text,
        "error against|float": field_text(
            "quantization_error", lambda e: f"{rounded(100 * e, 2)}%"
        ),
        "weights": lambda row: "widened" * (WIDENED in row["flags"]),
    }
    note = "The error is the output's, in relative L2, on seeded weights."
    return row_grid(
        view, "Quantized", chosen_rows(view, "quantization_error", everything), texts, note
    )


def _passes(view: View, everything: bool) -> Grid | None:
    texts = {
        "shapes": field_text("shapes", str),
        "first|pass": field_text("first_pass_seconds", duration),
        "later|passes": field_text("later_pass_seconds", duration),
        "compilations": field_text("compilations", str),
    }
    note = "Other tables give the mean call of the later passes."
    return row_grid(view, "Changing shapes", chosen_rows(view, "shapes", everything), texts, note)


def _set_up(view: View) -> Grid | None:
    def importing(row: Row) -> str:
        target = view.targets[row["target"]]
        return duration(target.get("import_seconds", 0.0) + target.get("start_seconds", 0.0))

    calls = view.document["options"].get("calls", DEFAULT_CALLS)
    texts = {
        "import|and start": importing,
        "build": field_text("build_seconds", duration),
        "first|call": field_text("first_call_seconds", duration),
        "first|result": field_text("first_result_seconds", duration),
        f"{calls:,}|call{'s' * (calls != 1)}": field_text("total_seconds", duration),
        "break|even": field_text("equal_total_calls", lambda n: quantity(n) if n > 99 else str(n)),
    }
    rows = wholes_with(view, "first_result_seconds")
    note = "Set-up is timed once, and has no interval."
    if any(row.get("equal_total_calls") for row in rows):
        note += f" At break-even, so many calls take as long in all as in {view.baseline}."
    return row_grid(view, "With set-up", rows, texts, note)
