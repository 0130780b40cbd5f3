"""Build the tables about serving: tokens, percentiles, quantization, changing shapes and set-up."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from xbench.errors import first_names
from xbench.graph.phase import Phase
from xbench.lowering.work import BUILT_PER_SHAPE, CACHE_COPIED, WIDENED
from xbench.report.choice import is_only_choice
from xbench.report.findings.remarks import winner_with_start_up
from xbench.report.grid import Grid
from xbench.report.numbers import duration, error_text, quantity, rounded
from xbench.report.row_grids import (
    Text,
    chosen_rows,
    field_text,
    row_grid,
    rows_with,
    time_text,
    whole_rows_with,
)
from xbench.report.view import BenchmarkView, View
from xbench.results.schema import DEFAULT_CALLS, Row, row_name
from xbench.stats.percentiles import PERCENTILES

ROUGH_MARK = "~"
ROUGH_NOTE = (
    f"{ROUGH_MARK} means too few calls for this percentile: p99 needs 299. Raise --latency."
)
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
        _generation(view),
        _percentiles(view),
        _quantized(view, everything),
        _passes(view, everything),
    )
    return [grid for grid in grids if grid]


def start_up_grids(view: View, everything: bool = False) -> list[Grid]:
    """Return the table of set-up times in a list, or an empty list if it is not wanted.

    Set-up is negligible beside a training run, so for training it is shown only on request.
    """
    serves = not any(benchmark.record["train"] for benchmark in view.benchmarks)
    is_wanted = serves or "calls" in view.document["options"]
    is_shown = everything or (is_wanted and len(view.benchmarks) <= _FEW_BENCHMARKS)
    grid = _set_up(view) if is_shown else None
    return [grid] if grid else []


def flag_notes(view: View) -> Iterator[str]:
    """Yield a note for each extra cost that a target could not avoid, and that its times
    include."""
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
    """Format a row's latency percentile, with a mark if too few calls were timed for it."""
    values: Mapping[str, Any] = row
    seconds = values.get(f"p{percent}_seconds")
    rough = f"p{percent}" in (row.get("rough_percentiles") or ())
    mark = ROUGH_MARK if rough else ""
    return mark + duration(seconds) if seconds else ""


def _cache_length(benchmark: BenchmarkView) -> int | None:
    """Return the number of earlier tokens in the benchmark's attention cache, or None if it has no
    cache. The number is 0 for a prompt that fills the cache."""
    nodes: Sequence[Mapping[str, Any]] = benchmark.record["graph"]["nodes"]
    lengths = (n["attributes"].get("cache") for n in nodes if n.get("op") == "attention")
    return next((length for length in lengths if length is not None), None)


def _prompt_length(benchmark: BenchmarkView) -> str:
    """Format the length of the benchmark's first integer input, or return "" if it has none."""
    inputs = benchmark.record["graph"].get("inputs", {}).values()
    shapes = (one["shape"] for one in inputs if one.get("kind") == "int" and one["shape"])
    return next((f"{shape[-1]:,}" for shape in shapes), "")


def _tokens(view: View) -> Grid | None:
    caches = {benchmark.name: _cache_length(benchmark) for benchmark in view.benchmarks}
    lengths = {benchmark.name: _prompt_length(benchmark) for benchmark in view.benchmarks}
    prompts = {name for name, cache in caches.items() if cache == 0}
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
        "input|tokens": lambda row: lengths[row["benchmark"]],
        "cached|tokens": lambda row: f"{n:,}" if (n := caches[row["benchmark"]]) else "",
        "first|token": lambda row: time_text(row) if row["benchmark"] in prompts else "",
        "each|call": lambda row: "" if row["benchmark"] in prompts else time_text(row),
        "tokens|a second": field_text("tokens_per_second", lambda rate: quantity(rate, digits=3)),
        "memory|GB/s": of_peak,
    }
    rows = [row for row in whole_rows_with(view, "tokens_per_second") if not row.get("items")]
    if is_only_choice(view):
        return None
    note = "GB/s is the least that a call must read and write, beside this machine's for a copy."
    return row_grid(view, "Tokens", rows, texts, note if any(map(of_peak, rows)) else "")


def _generation(view: View) -> Grid | None:
    lengths = {benchmark.name: _prompt_length(benchmark) for benchmark in view.benchmarks}
    rate = partial(quantity, digits=3)
    texts: dict[str, Text] = {
        "prompt|tokens": lambda row: lengths[row["benchmark"]],
        "first|item": field_text("first_item_seconds", duration),
        "items": field_text("items", lambda count: f"{count:,}"),
        "items|a second": field_text("items_per_second", rate),
        "new tokens|a second": field_text("tokens_per_second", rate),
    }
    return row_grid(view, "Generation", whole_rows_with(view, "items"), texts)


def _percentiles(view: View) -> Grid | None:
    rows = rows_with(view.document["rows"], "latencies")
    has_callers = any(row.get("concurrency") for row in rows)
    texts: dict[str, Text] = {
        "calls|a second": lambda row: (
            quantity(row.get("calls_per_second") or 0, digits=3) if has_callers else ""
        ),
        "calls|timed": field_text("latencies", lambda pairs: f"{sum(int(n) for _, n in pairs):,}"),
        **{f"p{p}": partial(percentile_text, percent=p) for p in PERCENTILES},
    }
    rough = any(row.get("rough_percentiles") for row in rows)
    title = "Simultaneous callers" if has_callers else "Single calls"
    return row_grid(view, title, rows, texts, ROUGH_NOTE if rough else "")


def _quantized(view: View, everything: bool) -> Grid | None:
    texts: dict[str, Text] = {
        "time": time_text,
        "error against|float": field_text("quantization_error", error_text),
        "weights": lambda row: "widened" if WIDENED in row["flags"] else "",
    }
    note = "The error is the output's, in relative L2, on seeded weights."
    # A run-time's error is in the table of run-times.
    rows = [
        r for r in chosen_rows(view, "quantization_error", everything) if not r.get("precision")
    ]
    return row_grid(view, "Quantized", rows, texts, note)


def _passes(view: View, everything: bool) -> Grid | None:
    """Build the table of first and later passes, for rows whose input shapes vary."""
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
    noun = "call" if calls == 1 else "calls"
    texts: dict[str, Text] = {
        "import|and start": importing,
        "build": field_text("build_seconds", duration),
        "first|call": field_text("first_call_seconds", duration),
        "first|result": field_text("first_result_seconds", duration),
        f"{calls:,}|{noun}": field_text("total_seconds", duration),
        "the lead|goes to": partial(winner_with_start_up, view),
    }
    rows = whole_rows_with(view, "first_result_seconds")
    note = "Set-up is timed once, and has no interval."
    if any(row.get("equal_total_calls") for row in rows):
        note += f" The lead is in total time, between a row's target and {view.baseline}."
    return row_grid(view, "With set-up", rows, texts, note)
