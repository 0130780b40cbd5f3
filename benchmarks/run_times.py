"""The wall time of a small run and of a large one.

python -m benchmarks.run_times small FOLDER             one layer, with and without --quick
python -m benchmarks.run_times large FOLDER OTHER...    ResNet-50, here and with another command

OTHER starts another release, such as old-env/bin/xbench. Exits 1 if a target is missed.
"""

import sys
from pathlib import Path
from statistics import median

import xbench
from benchmarks.shared import XBENCH, watched_run

MOST_TIMES_QUICK, MOST_OF_OTHER = 3.0, 0.6
_PAIRS = 3


def small(folder: str) -> bool:
    ratios = []
    for targets in ("torch", "torch,jax"):
        command = ["i3x32,k16x3,b16", "--framework", targets, "--output", f"{folder}/one.json"]
        pairs = [
            (watched_run(command, 0.05).seconds, watched_run([*command, "--quick"], 0.05).seconds)
            for _ in range(_PAIRS)
        ]
        ratios.append(median(usual / quick for usual, quick in pairs))
        seconds = median(usual for usual, _ in pairs)
        print(f"{targets}: {seconds:.1f} s, {ratios[-1]:.2f} times as long as --quick", flush=True)
    return max(ratios) <= MOST_TIMES_QUICK


def large(folder: str, *other: str) -> bool:
    seconds = []
    for name, program in (("this", XBENCH), ("other", other)):
        result = Path(folder, f"resnet50-{name}.json")
        command: list[str | Path]
        command = ["resnet50", "--batch", "8", "--framework", "torch,jax", "--output", result]
        run = watched_run(command, program=program)
        rows = xbench.load_result(result).rows
        width = median(
            r["ratio_high"] / r["ratio"] - 1 for r in rows if r["ratio_high"] and r["ratio"]
        )
        seconds.append(run.seconds)
        print(
            f"{name}: {run.seconds:.0f} s, {run.total_bytes / 1e9:.1f} GB; "
            f"{len(rows)} rows, median ±{width:.0%}",
            flush=True,
        )
    print(f"this ÷ other: {seconds[0] / seconds[1]:.2f}")
    return seconds[0] <= MOST_OF_OTHER * seconds[1]


if __name__ == "__main__":
    sys.exit(not (small if sys.argv[1] == "small" else large)(*sys.argv[2:]))
