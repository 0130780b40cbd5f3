"""CIFAR-10 in xbench beside the same layers by hand: times, wall time and memory.

python -m benchmarks.cifar10 FOLDER [torch,jax]
"""

import sys
from math import exp, log, sqrt
from pathlib import Path
from statistics import median

import xbench
from benchmarks.shared import handwritten, watched_run


def _summary(ratios: list[float]) -> str:
    distance = exp(median(abs(log(ratio)) for ratio in ratios)) - 1
    return f"median ratio {median(ratios):.3f}, median distance {distance:.1%}"


def main(folder: str, targets: str = "torch,jax") -> None:
    frameworks, result = targets.split(","), Path(folder, "cifar10.json")
    command = ["cifar10", "--framework", targets, "--output"]
    # By hand both before and after, since the machine drifts.
    before = {framework: handwritten(framework) for framework in frameworks}
    usual = watched_run([*command, result])
    after = {framework: handwritten(framework) for framework in frameworks}
    quick = watched_run([*command, Path(folder, "quick.json"), "--quick"])

    baseline = sum(seconds for runs in (before, after) for _, seconds in runs.values()) / 2
    print(f"blocked_autorange on the layers: {baseline:.0f} s")
    for name, run in (("default", usual), ("--quick", quick)):
        share, gigabytes = run.seconds / baseline, run.total_bytes / 1e9
        print(f"{name}: {run.seconds:.0f} s, {share:.2f} times that; {gigabytes:.1f} GB")
    rows = xbench.load_result(result).rows
    print(f"{sum(row['status'] == 'ok' for row in rows)} of {len(rows)} rows are ok")
    for framework in frameworks:
        first, second = before[framework][0], after[framework][0]
        ours = {
            f"{r['layer']} {r['phase']}": r["seconds"] or 0
            for r in rows
            if r["target"] == framework
        }
        print(
            f"{framework}: xbench over by hand: "
            f"{_summary([ours[k] / sqrt(first[k] * second[k]) for k in first])}"
        )
        print(
            f"{framework}: by hand over by hand: {_summary([second[k] / first[k] for k in first])}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
