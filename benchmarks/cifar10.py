"""CIFAR-10 in xbench beside the same layers by hand: times, wall time and memory.

python -m benchmarks.cifar10 FOLDER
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


def main(folder: str) -> None:
    default, three = Path(folder, "default.json"), Path(folder, "cifar10.json")
    frameworks = ("torch", "jax", "tensorflow")
    # By hand both before and after, since the machine drifts.
    before = {framework: handwritten(framework, "layers") for framework in frameworks}
    usual = watched_run(["cifar10", "--framework", "torch,jax", "--output", default])
    watched_run(["cifar10", "--framework", ",".join(frameworks), "--output", three])
    after = {framework: handwritten(framework, "layers") for framework in reversed(frameworks)}
    quick = watched_run(
        ["cifar10", "--framework", "torch,jax", "--quick", "--output", Path(folder, "quick.json")]
    )

    baseline = sum(by_hand[name][1] for by_hand in (before, after) for name in ("torch", "jax")) / 2
    print(f"blocked_autorange on the layers, torch and JAX: {baseline:.0f} s")
    for name, run in (("default", usual), ("--quick", quick)):
        print(
            f"{name}: {run.seconds:.0f} s, {run.seconds / baseline:.2f} times that; "
            f"{run.total_bytes / 1e9:.1f} GB"
        )
    rows = xbench.load_result(three).rows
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
