"""Grids for serving: tokens, percentiles, quantization, changing shapes and set-up."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from xbench.graph.phase import Phase
from xbench.lowering.runnable import BUILT_PER_SHAPE, CACHE_COPIED, WIDENED
from xbench.report.grid import Column, Grid, row_labels
from xbench.report.numbers import duration, quantity, rounded
from xbench.report.view import BenchmarkView, View, row_estimate
from xbench.results.schema import DEFAULT_CALLS, Row, row_name
from xbench.stats.percentiles import PERCENTILES

ROUGH_MARK = "~"
ROUGH_NOTE = f"{ROUGH_MARK} marks a percentile that the calls are too few for; raise --latency."
# Without --details, set-up is shown only for so few benchmarks.
_FEW_BENCHMARKS = 3
_MOST_NAMED = 3
_FLAG_NOTES = {
    WIDENED: "has no low-precision kernel for {rows}, and widens the weights on each call.",
    CACHE_COPIED: "copies the whole cache on each call of {rows}.",
    BUILT_PER_SHAPE: "needs a function for each shape of {rows}, whatever `dynamic` says.",
}

Text = Callable[[Row], str]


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
            more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
            if names:
                yield f"{target} {note.format(rows=', '.join(names[:_MOST_NAMED]) + more)}"


def percentile_text(row: Row, percent: int) -> str:
    values: Mapping[str, Any] = row
    seconds = values.get(f"p{percent}_seconds")
    rough = f"p{percent}" in (row.get("rough_percentiles") or ())
    return ROUGH_MARK * rough + duration(seconds) if seconds else ""


def _field(name: str, write: Callable[[Any], str]) -> Text:
    def text(row: Mapping[str, Any]) -> str:
        return "" if row.get(name) is None else write(row[name])

    return text


def _time(row: Row) -> str:
    return duration(row_estimate(row, "seconds") or 0.0)


def _grid(
    view: View, title: str, rows: Sequence[Row], texts: Mapping[str, Text], note: str = ""
) -> Grid | None:
    """A heading's `|` parts its two lines."""
    if not rows:
        return None
    columns = [
        Column(*heading.rpartition("|")[::2], [text(row) for row in rows])
        for heading, text in texts.items()
    ]
    return Grid(title, [row_labels(view, rows), *(c for c in columns if any(c.texts))], note=note)


def _timed(rows: Sequence[Row], field: str) -> list[Row]:
    return [row for row in rows if row["status"] == "ok" and row.get(field) is not None]


def _wholes(benchmark: BenchmarkView) -> list[Row]:
    """A network's step, or else its forward pass; or a lone layer's rows."""
    line = benchmark.network if benchmark.record["is_network"] else benchmark.total
    return [row for rows in line.rows.values() for row in rows if row["phase"] in line.added_phases]


def _of_wholes(view: View, field: str) -> list[Row]:
    return _timed([row for benchmark in view.benchmarks for row in _wholes(benchmark)], field)


def _fills_cache(benchmark: BenchmarkView) -> bool:
    nodes: Sequence[Mapping[str, Any]] = benchmark.record["graph"]["nodes"]
    return any(n.get("op") == "attention" and n["attributes"].get("cache") == 0 for n in nodes)


def _tokens(view: View) -> Grid | None:
    prompts = {benchmark.name for benchmark in view.benchmarks if _fills_cache(benchmark)}

    raced = {b.name for b in view.benchmarks if not b.record["graph"].get("nodes")}

    def of_peak(row: Row) -> str:
        device = view.targets[row["target"]]["settings"].get("device")
        peak = view.document["peaks"].get(str(device), {}).get("bytes_per_second")
        forward = row["phase"] == Phase.FORWARD
        # The bytes of the user's own code are not known.
        if not (peak and row["bytes_per_second"] and forward and row["benchmark"] not in raced):
            return ""
        return f"{rounded(row['bytes_per_second'] / 1e9, 2)} of {rounded(peak / 1e9, 2)}"

    texts: dict[str, Text] = {
        "first|token": lambda row: _time(row) * (row["benchmark"] in prompts),
        "each|call": lambda row: _time(row) * (row["benchmark"] not in prompts),
        "tokens|a second": _field("tokens_per_second", lambda rate: quantity(rate, digits=3)),
        "memory|GB/s": of_peak,
    }
    rows = _of_wholes(view, "tokens_per_second")
    note = "GB/s is the least that a call must read and write, beside this machine's for a copy."
    return _grid(view, "Tokens", rows, texts, note * any(map(of_peak, rows)))


def _percentiles(view: View) -> Grid | None:
    rows = _timed(view.document["rows"], "latencies")
    texts: dict[str, Text] = {
        "calls": _field("latencies", lambda pairs: f"{sum(int(n) for _, n in pairs):,}"),
        **{f"p{p}": partial(percentile_text, percent=p) for p in PERCENTILES},
    }
    rough = any(row.get("rough_percentiles") for row in rows)
    return _grid(view, "Single calls", rows, texts, ROUGH_NOTE * rough)


def _chosen(view: View, field: str, everything: bool) -> list[Row]:
    """The wholes, unless --layer left those out."""
    return (not everything and _of_wholes(view, field)) or _timed(view.document["rows"], field)


def _quantized(view: View, everything: bool) -> Grid | None:
    texts: dict[str, Text] = {
        "time": _time,
        "error against|float": _field("quantization_error", lambda e: f"{rounded(100 * e, 2)}%"),
        "weights": lambda row: "widened" * (WIDENED in row["flags"]),
    }
    note = "The error is the output's, in relative L2, on seeded weights."
    return _grid(view, "Quantized", _chosen(view, "quantization_error", everything), texts, note)


def _passes(view: View, everything: bool) -> Grid | None:
    texts = {
        "shapes": _field("shapes", str),
        "first|pass": _field("first_pass_seconds", duration),
        "later|passes": _field("later_pass_seconds", duration),
        "compilations": _field("compilations", str),
    }
    note = "Other tables give the mean call of the later passes."
    return _grid(view, "Changing shapes", _chosen(view, "shapes", everything), texts, note)


def _set_up(view: View) -> Grid | None:
    def importing(row: Row) -> str:
        target = view.targets[row["target"]]
        return duration(target.get("import_seconds", 0.0) + target.get("start_seconds", 0.0))

    calls = view.document["options"].get("calls", DEFAULT_CALLS)
    texts = {
        "import|and start": importing,
        "build": _field("build_seconds", duration),
        "first|call": _field("first_call_seconds", duration),
        "first|result": _field("first_result_seconds", duration),
        f"{calls:,}|call{'s' * (calls != 1)}": _field("total_seconds", duration),
        "break|even": _field("equal_total_calls", lambda n: quantity(n) if n > 99 else str(n)),
    }
    rows = _of_wholes(view, "first_result_seconds")
    note = "Set-up is timed once, and has no interval."
    if any(row.get("equal_total_calls") for row in rows):
        note += f" At break-even, so many calls take as long in all as in {view.baseline}."
    return _grid(view, "With set-up", rows, texts, note)
