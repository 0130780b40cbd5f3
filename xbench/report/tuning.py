"""Describe what `xbench tune` found. A gain is claimed only if the result's own rows show it."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from xbench.errors import first_names
from xbench.report.answer import headline
from xbench.report.explanations import Passage
from xbench.report.numbers import ratio_text
from xbench.report.view import View
from xbench.results.schema import FAILED, Row, Tuning
from xbench.stats.intervals import Estimate, verdict


def gain(view: View, tuned: str) -> Estimate | None:
    """Estimate a tuned target's time over its untuned time, for all benchmarks together."""
    sides: tuple[list[Row], list[Row]] = ([], [])
    for benchmark in view.benchmarks:
        line = headline(benchmark)[1]
        for phase in (None, "forward"):  # a framework may have no gradients
            cells = [line.cell(target, phase) for target in (tuned, view.tuned[tuned])]
            if all(cell and cell.time for cell in cells):
                for side, cell in zip(sides, cells, strict=True):
                    side += cell.rows if cell else ()
                break
    return view.intervals.ratio(*sides) if sides[0] else None


def tunings(view: View) -> Iterator[Passage]:
    """Yield a passage for each tuned target, with its gain and the settings kept and dropped."""
    for name, record in view.targets.items():
        if name in view.tuned:
            tuning = record["tuning"]
            title, advised = _outcome(view, name, tuning)
            points = [f"{c['setting']}: {c['text']}" for c in tuning["kept"] if advised]
            points += _dropped(tuning)
            if not tuning["finished"]:
                points.append("The search did not finish; a larger --budget may find more.")
            if advised:
                command = f"--framework {shlex.quote(tuning['spec'])}"
                yield Passage(title, points, command, tuning.get("program", ()))
            else:
                yield Passage(title, points)


def _outcome(view: View, name: str, tuning: Tuning) -> tuple[str, bool]:
    """Return the title of a tuned target's passage, and whether to recommend its changes."""
    untuned = tuning["of"]
    ratio = gain(view, name)
    if not tuning["kept"]:
        return f"Nothing that was tried beats {untuned} as written.", False
    failed = (r for r in view.document["rows"] if r["target"] == name and r["status"] in FAILED)
    if row := next(failed, None):
        return (
            f"{name} fails in the final run ({row['status']}), so keep {untuned} as written.",
            False,
        )
    if not view.document["complete"] and not (ratio and verdict(ratio) == "faster"):
        return f"The best so far for {untuned}, not yet confirmed on fresh rounds:", True
    if not ratio:
        return f"{name} has no time to hold against {untuned}.", False
    if verdict(ratio) != "faster":
        taken = f"tuned, it takes {ratio_text(ratio)} times as long"
        return f"No gain is confirmed for {untuned}: {taken}. Keep it as written.", False
    speed = Estimate(1 / ratio.value, 1 / (ratio.high or 1), 1 / (ratio.low or 1))
    return f"Tuning makes {untuned} {ratio_text(speed)} times as fast, with these changes:", True


def _dropped(tuning: Tuning) -> list[str]:
    """Return a sentence for each reason why settings were dropped, which lists those settings."""
    settings = defaultdict(list)
    for change in tuning["dropped"]:
        settings[change["text"]].append(change["setting"])
    return [f"Dropped {first_names(same)}: {why.rstrip('.')}." for why, same in settings.items()]
