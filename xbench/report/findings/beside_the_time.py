"""What could change a decision, beside the time of a benchmark's main row."""

from collections.abc import Iterator

from xbench.graph.phase import Phase
from xbench.report.numbers import calls_text, duration, error_text, quantity, ratio_bounds
from xbench.report.view import BenchmarkView, Line, View
from xbench.results.schema import Row

# Two runs of one call differ in peak memory by about a tenth.
_MEMORY_FACTOR, _LEAST_BYTES = 1.25, 10**6
_TAIL_FACTOR = 2.0
# A start-up that fewer calls than this make up for decides nothing.
_LEAST_CALLS = 100


def findings_beside(view: View, benchmark: BenchmarkView, main: Line) -> Iterator[str]:
    """`main` is the line that the answer is about."""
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
    for target in view.rivals if Phase.STEP in main.phases else ():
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
    if 0.5 < ratio < 2:
        return f"{abs(ratio - 1):.0%} {more if ratio > 1 else less}"
    return f"{quantity(max(ratio, 1 / ratio))} times {more if ratio > 1 else less}"


def _memory(row: Row, baseline: Row, where: str) -> Iterator[str]:
    own, theirs = row["peak_bytes"], baseline["peak_bytes"]
    if not (own and theirs) or abs(own - theirs) < _LEAST_BYTES:
        return
    if max(own / theirs, theirs / own) > _MEMORY_FACTOR:
        yield (
            f"Peak memory{where} is {_change(own / theirs, 'higher', 'lower')} in {row['target']}: "
            f"{quantity(own, 'B')} against {quantity(theirs, 'B')}."
        )


def winner_with_start_up(view: View, row: Row) -> str:
    """Such as "jax after 19 calls". Empty if the same one is ahead from the first call on."""
    calls = row.get("equal_total_calls")
    if not calls:
        return ""
    winner = row["target"] if (row["ratio"] or 1.0) < 1 else view.baseline
    return f"{winner} after {calls_text(calls)}"


def _start_up(view: View, row: Row, where: str) -> Iterator[str]:
    calls, pair = row.get("equal_total_calls") or 0, [view.baseline, row["target"]]
    if calls >= _LEAST_CALLS and row["phase"] == Phase.FORWARD:
        first, later = pair if (row["ratio"] or 1.0) < 1 else reversed(pair)
        yield (
            f"With start-up counted, {first} wins the first {calls_text(calls)}{where}, and "
            f"{later} after that."
        )


def _slow_calls(row: Row, where: str) -> Iterator[str]:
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
