"""Report a race between run-times: a table with a line for each, and which is the fastest."""

from collections.abc import Iterator, Sequence

from xbench.graph.phase import Phase
from xbench.report.grid import Column, Grid, ratio_cell_text, time_cell_text
from xbench.report.numbers import duration, error_text, quantity, ratio_bounds, ratio_value
from xbench.report.row_grids import Text, field_text, text_columns
from xbench.report.view import BenchmarkView, View, row_estimate
from xbench.results.schema import Row
from xbench.stats.intervals import Estimate, verdict

_TEXTS: dict[str, Text] = {
    "calls|a second": field_text("calls_per_second", lambda rate: quantity(rate, digits=3)),
    "memory": field_text("memory_bytes", lambda size: quantity(size, "B")),
    "file": field_text("model_bytes", lambda size: quantity(size, "B")),
    "start-up": field_text("first_result_seconds", duration),
    "export": field_text("export_seconds", duration),
    "precision": field_text("precision", str),
    "error": lambda row: "" if (error := error_of(row)) is None else error_text(error),
    "same|top-1": field_text("top1_agreement", lambda share: f"{share:.0%}"),
}
_NOTE = (
    "Memory is what loading and calling the model adds. Start-up runs from importing the run-time "
    "to the first result. The error is relative L2, against the model as it is written."
)


def is_choice(view: View) -> bool:
    """Return whether the result is a race that includes a run-time, such as ONNX Runtime."""
    return any(row.get("precision") for row in view.document["rows"])


def is_only_choice(view: View) -> bool:
    """Return whether the result is a race of run-times with only whole forward passes, so that the
    table of run-times shows all its rows."""
    rows = view.document["rows"]
    is_all = all(row["scope"] == "network" and row["phase"] == Phase.FORWARD for row in rows)
    return is_all and is_choice(view)


def is_lower_precision(row: Row) -> bool:
    """Return whether the row ran in a lower precision, by quantization or by a run-time's
    choice."""
    return row.get("quantization_error") is not None or row.get("precision_error") is not None


def error_of(row: Row) -> float | None:
    """Return the relative error of a row's output, or None if the row has not passed a check.

    For a lower precision, this is the error that was measured over many batches.
    """
    errors = (row.get("quantization_error"), row.get("precision_error"), row["check_error"])
    return next((error for error in errors if error is not None), None)


def forward_rows(benchmark: BenchmarkView) -> list[Row]:
    """Return the whole network's forward rows, fastest first, with the untimed rows last."""
    rows = (row for own in benchmark.network.rows.values() for row in own)
    forward = [row for row in rows if row["phase"] == Phase.FORWARD]
    return sorted(forward, key=lambda row: (not row["seconds"], row["seconds"] or 0.0))


def choice_grids(view: View) -> Iterator[Grid]:
    """Yield a table of run-times for each benchmark, if the result is a race of run-times."""
    benchmarks = [one for one in view.benchmarks if forward_rows(one)] if is_choice(view) else []
    for benchmark in benchmarks:
        rows = forward_rows(benchmark)
        cells = [benchmark.network.cell(row["target"], Phase.FORWARD) for row in rows]
        times = [row["seconds"] for row in rows]
        columns = [
            Column("", "time", list(map(time_cell_text, cells)), values=times),
            Column("", f"÷ {view.baseline}", list(map(ratio_cell_text, cells)), right=False),
            *text_columns(rows, _TEXTS),
        ]
        label = Column("", "run-time", [view.title(row["target"]) for row in rows], right=False)
        title = f"Run-times, at batch {benchmark.record['batch']}{_point(benchmark, ', with ')}"
        note = _NOTE if benchmark is benchmarks[-1] else ""
        yield Grid(title, [label, *(c for c in columns if any(c.texts))], note=note)


def _point(benchmark: BenchmarkView, start: str) -> str:
    """Describe a benchmark's sweep values after the prefix `start`, or return "" if it has none."""
    sweep = dict(benchmark.record["sweep"])
    callers = sweep.pop("concurrency") if benchmark.rows[0].get("concurrency") else 0
    parts = [f"{key}={value}" for key, value in sweep.items()]
    if callers:
        parts.append(f"{callers} callers" if callers > 1 else f"{callers} caller")
    return start + " and ".join(parts) if parts else ""


def choice_answers(view: View, benchmark: BenchmarkView) -> Iterator[str]:
    """Yield a sentence that names the fastest target. If that one gives up precision, yield another
    that names the fastest in full precision."""
    timed = [row for row in forward_rows(benchmark) if row["seconds"]]
    exact = [row for row in timed if not is_lower_precision(row)]
    if timed:
        start = f"{_point(benchmark, 'With ')}, the" if benchmark.record["sweep"] else "The"
        yield f"{start} fastest is {_described(view, timed)}"
    if exact and exact[0] is not timed[0]:
        yield f"In full precision, it is {_described(view, exact)}"


def _described(view: View, rows: Sequence[Row]) -> str:
    """Describe the speed and the error of the first of `rows`, which are sorted fastest first."""
    best = rows[0]
    text = f"{view.title(best['target'])}: {duration(row_estimate(best, 'seconds') or 0.0)} a call"
    if best.get("concurrency"):
        text += f" and {quantity(best.get('calls_per_second') or 0.0, digits=3)} calls a second"
    if ratio := row_estimate(best, "ratio"):
        speed = Estimate(
            1 / ratio.value, ratio.high and 1 / ratio.high, ratio.low and 1 / ratio.low
        )
        bounds = ratio_bounds(speed)
        spread = f"{bounds[0]} to {bounds[1]}" if bounds else "from one round"
        text += f", {ratio_value(speed)} times as fast as {view.title(view.baseline)} ({spread})"
    text += "."
    if is_lower_precision(best):
        text += (
            f" In {best.get('precision')}, its output is off by {error_text(error_of(best) or 0)}"
        )
        agreement = best.get("top1_agreement")
        text += "." if agreement is None else f", and {agreement:.0%} of its top classes agree."
    close = [
        view.title(row["target"])
        for row in rows[1:]
        if verdict(view.intervals.ratio([row], [best])) in ("same", "unclear")
    ]
    if close:
        verb = "are" if len(close) > 1 else "is"
        text += f" {' and '.join(close)} {verb} not clearly slower."
    return text
