"""Charts of a layer's or a network's times over several runs."""

from dataclasses import replace
from itertools import pairwise
from math import nan

from xbench.graph.phase import Phase
from xbench.report.charts.canvas import MUTED, Area, Chart, Key, target_keys
from xbench.report.charts.frames import PLANE_HEIGHT, draw_intervals, plane_axes
from xbench.report.charts.scales import SECONDS, set_value_ticks
from xbench.report.findings.history import History, Track, same_machine
from xbench.report.numbers import duration
from xbench.report.view import View, row_estimate

HISTORY_NOTE = (
    "Runs were not interleaved. An interval covers the noise within its run, not the machine's "
    "drift between runs; `xbench compare` judges a change."
)
_DASHES: dict[str, str] = dict(zip(Phase, ("-", "--", ":", "-.", "--"), strict=True))


def history_charts(history: History, most: int) -> tuple[list[Chart], int]:
    """Return up to `most` charts of times over runs, and the number of charts left out.

    Whole networks and groups are kept first, and then the costliest layers. Their order is kept.
    """
    timed = [track for track in history.tracks if track.seconds]
    kept = sorted(range(len(timed)), key=lambda i: (not timed[i].whole, -timed[i].seconds))[:most]
    keys = target_keys(View(history.runs[-1]))
    return [_chart(history, timed[index], keys) for index in sorted(kept)], len(timed) - len(kept)


def _in_phase(key: Key, phase: str) -> Key:
    """Return a series' style with the dashes and the marker fill that stand for `phase`."""
    return replace(key, line=_DASHES.get(phase, "-"), hollow=phase != Phase.FORWARD)


def _chart(history: History, track: Track, keys: dict[str, Key]) -> Chart:
    runs = history.runs
    times = {
        name: [row_estimate(r, "seconds") if r and r["status"] == "ok" else None for r in rows]
        for name, rows in track.rows.items()
    }
    # The x positions between two runs at which the machine changed.
    moves = [n + 0.5 for n, pair in enumerate(pairwise(runs), 1) if not same_machine(*pair)]

    def plot(area: Area) -> None:
        axes = plane_axes(area, f"run, {runs[0]['created'][:10]} to {runs[-1]['created'][:10]}")
        set_value_ticks(axes, range(1, len(runs) + 1), str)
        SECONDS.apply(axes, "y", [time for series in times.values() for time in series if time])
        for move in moves:
            axes.axvline(move, color=MUTED, ls=":")
        for (target, phase), series in times.items():
            key = _in_phase(keys[target], phase)
            points = [(number, time) for number, time in enumerate(series, 1) if time]
            draw_intervals(axes, "y", points, key.colour)
            # The line breaks where a time is missing, and where the machine changed.
            path = [(float(n), time.value if time else nan) for n, time in enumerate(series, 1)]
            path = sorted([*path, *((move, nan) for move in moves)])
            (line,) = axes.plot(*zip(*path, strict=True), **key.style)
            area.hint(line, [f"run {n}, {target} {phase}: {duration(t)}" for n, t in points])

    targets, phases = (dict.fromkeys(names) for names in zip(*times, strict=True))
    legend = [keys[t] for t in targets] + [_in_phase(Key(p, MUTED, "o"), p) for p in phases]
    failures = [
        f"{row['status']} in run {number}, {target} {phase}"
        for (target, phase), rows in track.rows.items()
        for number, row in enumerate(rows, 1)
        if row and row["status"] != "ok"
    ]
    notes = []
    if moves:
        notes.append("A dotted upright line marks a change of machine.")
    if failures:
        more = "; ..." if len(failures) > 3 else ""
        notes.append(f"No time: {'; '.join(failures[-3:])}{more}.")
    return Chart("history", track.title, " ".join(notes), legend, PLANE_HEIGHT, plot)
