"""Find what could change a decision apart from a benchmark's main time, such as its memory."""

from collections.abc import Iterator

from xbench.graph.phase import Phase
from xbench.report.numbers import calls_text, duration, error_text, quantity, ratio_bounds
from xbench.report.view import BenchmarkView, Line, View
from xbench.results.schema import Row

# Peak memory varies by about a tenth between runs, so a remark needs a larger difference.
_MEMORY_FACTOR = 1.25
_MIN_BYTES = 10**6
# A p99 above this multiple of the median gets a remark.
_TAIL_FACTOR = 2.0
# A start-up that fewer calls than this make up for decides nothing.
_MIN_CALLS = 100


def other_findings(view: View, benchmark: BenchmarkView, main: Line) -> Iterator[str]:
    """Yield remarks on a benchmark's forward pass, memory, start-up, slow calls and quantization.

    `main` is the table line that the report's answer is about.
    """
    where = f" of {benchmark.name}" if len(view.benchmarks) > 1 else ""
    yield from _forward_pass(view, main, where)
    cells = {target: main.cell(target) for target in view.targets}
    rows = {t: c.rows[0] for t, c in cells.items() if c and c.time and len(c.rows) == 1}
    for target, row in rows.items():
        if target != view.baseline and view.baseline in rows:
            yield from _memory(row, rows[view.baseline], where)
            yield from _start_up(view, row, where)
        yield from _slow_calls(row, where)
        if (error := row.get("quantization_error")) and not row.get("precision"):
            yield f"Quantizing changes the output{where} by {error_text(error)} in {target}."


def _forward_pass(view: View, main: Line, where: str) -> Iterator[str]:
    """Yield a remark for each target whose forward pass compares quite unlike its training step."""
    if Phase.STEP not in main.phases:
        return
    for target in view.rivals:
        step, forward = main.cell(target, Phase.STEP), main.cell(target, Phase.FORWARD)
        if not (step and forward and forward.ratio and forward.verdict in ("slower", "faster")):
            continue
        bounds = ratio_bounds(forward.ratio)
        # The same verdict may still hide a ratio of quite another size.
        is_alike = step.ratio and 0.5 < forward.ratio.value / step.ratio.value < 2
        if bounds and not (forward.verdict == step.verdict and is_alike):
            size = _change(forward.ratio.value, "slower", "faster")
            yield (
                f"The forward pass{where} alone is {size} in {target} ({bounds[0]} to {bounds[1]} "
                "times as long)."
            )


def _change(ratio: float, more: str, less: str) -> str:
    """Put a ratio into words, such as "30% slower" or "3.0 times faster"."""
    if 0.5 < ratio < 2:
        return f"{abs(ratio - 1):.0%} {more if ratio > 1 else less}"
    return f"{quantity(max(ratio, 1 / ratio))} times {more if ratio > 1 else less}"


def _memory(row: Row, baseline: Row, where: str) -> Iterator[str]:
    """Yield a remark if a row's peak memory is clearly higher or lower than the baseline's."""
    own, theirs = row["peak_bytes"], baseline["peak_bytes"]
    if not (own and theirs) or abs(own - theirs) < _MIN_BYTES:
        return
    if max(own / theirs, theirs / own) > _MEMORY_FACTOR:
        yield (
            f"Peak memory{where} is {_change(own / theirs, 'higher', 'lower')} in {row['target']}: "
            f"{quantity(own, 'B')} against {quantity(theirs, 'B')}."
        )


def winner_with_start_up(view: View, row: Row) -> str:
    """Say which target takes the lead in total time, and when, such as "jax after 19 calls".

    Return "" if the same target is ahead from the first call on.
    """
    calls = row.get("equal_total_calls")
    if not calls:
        return ""
    winner = row["target"] if (row["ratio"] or 1.0) < 1 else view.baseline
    return f"{winner} after {calls_text(calls)}"


def _start_up(view: View, row: Row, where: str) -> Iterator[str]:
    """Yield a remark if the faster target needs many forward calls to make up for its start-up."""
    calls = row.get("equal_total_calls") or 0
    pair = [view.baseline, row["target"]]
    if calls >= _MIN_CALLS and row["phase"] == Phase.FORWARD:
        first, later = pair if (row["ratio"] or 1.0) < 1 else reversed(pair)
        yield (
            f"With start-up counted, {first} wins the first {calls_text(calls)}{where}, and "
            f"{later} after that."
        )


def _slow_calls(row: Row, where: str) -> Iterator[str]:
    """Yield remarks on recurring stalls, and on a p99 latency far above the median."""
    target, stall = row["target"], row.get("stall_seconds")
    if stall and "bursts" in row["flags"]:
        yield f"In {target}, a stall of {duration(stall)} recurs; the time{where} includes it."
    usual, slow = row.get("p50_seconds"), row.get("p99_seconds")
    is_sure = "p99" not in (row.get("rough_percentiles") or ())
    if usual and slow and is_sure and slow > _TAIL_FACTOR * usual:
        yield (
            f"In {target}, 1 call{where} in 100 takes {duration(slow)} or more, against "
            f"{duration(usual)} for most."
        )
