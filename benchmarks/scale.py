"""A sweep at two sizes: wall time and memory.

python -m benchmarks.scale FOLDER
"""

import sys
from pathlib import Path

from benchmarks.shared import watched_run

_POINTS = 20


def main(folder: str) -> None:
    runs = []
    for points in (_POINTS, 10 * _POINTS):
        suite = Path(folder, "sweep.yaml")
        layer = f"{{op: dense, input: [64], train: false, sweep: {{units: 1..{points}}}}}"
        suite.write_text(f"benchmarks: [{layer}]")
        runs.append(
            watched_run(
                [
                    suite,
                    "--framework",
                    "torch,jax",
                    "--quick",
                    "--output",
                    suite.with_suffix(".json"),
                ],
                0.2,
            )
        )
        print(
            f"{points} points: {runs[-1].seconds:.0f} s, "
            f"largest worker {runs[-1].worker_bytes / 1e6:.0f} MB",
            flush=True,
        )
    print(f"ten times the points: {runs[1].seconds / runs[0].seconds:.1f} times as long")


if __name__ == "__main__":
    main(*sys.argv[1:])
