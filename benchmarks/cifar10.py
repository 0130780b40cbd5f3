"""What the default CIFAR-10 run gives for its time, beside `blocked_autorange` on the same layers.

python -m benchmarks.cifar10 FOLDER [RUNS]

The two alternate, as the machine drifts. Exits 1 if a target is missed.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, geometric_mean, median

import xbench
from benchmarks.shared import seconds_of, watched_run
from xbench.report.view import row_estimate
from xbench.results.schema import Row, row_name
from xbench.stats.intervals import Estimate

FRAMEWORKS = ("torch", "jax")
MOST_TIME, WIDEST_STEP, WIDEST_MEDIAN_ROW = 1.8, 0.25, 0.12
MOST_DISTANCE, LEAST_HELD = 0.25, 0.93


def handwritten_seconds(framework: str) -> float:
    return seconds_of(sys.executable, "-m", "benchmarks.handwritten", framework)


def ratios_of(rows: Sequence[Row]) -> dict[str, Estimate]:
    found = {row_name(row, with_benchmark=False): row_estimate(row, "ratio") for row in rows}
    return {name: ratio for name, ratio in found.items() if ratio}


def runs_agree(runs: Sequence[dict[str, Estimate]]) -> bool:
    """Hold each run's ratios against their geometric means over all the runs."""
    by_row = defaultdict(list)
    for run in runs:
        for name, ratio in run.items():
            by_row[name].append(ratio)
    held, far = [], []
    for name, ratios in by_row.items():
        overall = geometric_mean(ratio.value for ratio in ratios)
        held += [(ratio.low or 0) <= overall <= (ratio.high or 0) for ratio in ratios]
        distances = (ratio.value / overall - 1 for ratio in ratios)
        far += [f"{name} {off:+.0%}" for off in distances if abs(off) > MOST_DISTANCE]
    print(f"{sum(held)} of {len(held)} intervals hold the overall ratio ({fmean(held):.1%})")
    print(f"{len(far)} ratios are over {MOST_DISTANCE:.0%} from it: {', '.join(far)}")
    return fmean(held) >= LEAST_HELD and not far


def main(folder: str, count: str = "10") -> None:
    command = ["cifar10", "--framework", ",".join(FRAMEWORKS), "--output"]
    by_hand, figures, runs = [sum(map(handwritten_seconds, FRAMEWORKS))], [], []
    for number in range(int(count)):
        run = watched_run([*command, result := Path(folder, f"cifar10-{number}.json")])
        by_hand.append(sum(map(handwritten_seconds, FRAMEWORKS)))
        runs.append(ratios := ratios_of(xbench.load_result(result).rows))
        baseline, step = fmean(by_hand[-2:]), ratios["cifar10 step"].half_width or 0
        row = median(ratio.half_width or 0 for ratio in ratios.values())
        figures.append((run.seconds / baseline, step, row))
        print(
            f"{run.seconds:.0f} s, {run.seconds / baseline:.2f} times the {baseline:.0f} s by hand;"
            f" step ±{step:.1%}, median row ±{row:.1%}; {run.total_bytes / 1e9:.1f} GB",
            flush=True,
        )
    time, step, row = map(median, zip(*figures, strict=True))
    print(f"medians: {time:.2f} times by hand; step ±{step:.1%}, median row ±{row:.1%}")
    is_cheap = time <= MOST_TIME and step <= WIDEST_STEP and row <= WIDEST_MEDIAN_ROW
    sys.exit(not (runs_agree(runs) and is_cheap))


if __name__ == "__main__":
    main(*sys.argv[1:])
