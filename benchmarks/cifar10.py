"""What the default CIFAR-10 run gives for its time, beside `blocked_autorange` on the same layers.

python -m benchmarks.cifar10 FOLDER [RUNS]

The two alternate, as the machine drifts. Exits 1 if the median run misses a target.
"""

import sys
from pathlib import Path
from statistics import fmean, median

import xbench
from benchmarks.shared import seconds_of, watched_run

FRAMEWORKS = ("torch", "jax")
WIDEST, MOST_TIME = 0.10, 1.5


def handwritten_seconds(framework: str) -> float:
    return seconds_of(sys.executable, "-m", "benchmarks.handwritten", framework)


def half_widths(result: Path) -> tuple[float, float]:
    """Of the step's ratio, and of the median row's."""
    widths = {
        (row["layer"], row["phase"]): row["ratio_high"] / row["ratio"] - 1
        for row in xbench.load_result(result).rows
        if row["ratio"] and row["ratio_high"]
    }
    return widths[None, "step"], median(widths.values())


def main(folder: str, runs: str = "3") -> None:
    command = ["cifar10", "--framework", ",".join(FRAMEWORKS), "--output"]
    by_hand, found = [sum(map(handwritten_seconds, FRAMEWORKS))], []
    for number in range(int(runs)):
        run = watched_run([*command, result := Path(folder, f"cifar10-{number}.json")])
        by_hand.append(sum(map(handwritten_seconds, FRAMEWORKS)))
        baseline, (step, row) = fmean(by_hand[-2:]), half_widths(result)
        found.append((run.seconds / baseline, step, row))
        print(
            f"{run.seconds:.0f} s, {run.seconds / baseline:.2f} times the {baseline:.0f} s by hand;"
            f" step ±{step:.1%}, median row ±{row:.1%}; {run.total_bytes / 1e9:.1f} GB",
            flush=True,
        )
    quick = watched_run([*command, Path(folder, "quick.json"), "--quick"])
    print(f"--quick: {quick.seconds:.0f} s, {quick.seconds / by_hand[-1]:.2f} times by hand")
    time, *widths = map(median, zip(*found, strict=True))
    sys.exit(time > MOST_TIME or max(widths) > WIDEST)


if __name__ == "__main__":
    main(*sys.argv[1:])
