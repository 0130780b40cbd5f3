"""How often `--fail-above 10%` stops unchanged code, and a layer slowed by 30%.

python -m benchmarks.gate FOLDER             two targets of one run: 20 rows, at default effort
python -m benchmarks.gate FOLDER separate    two runs: 3 rows, on one thread, for 30 rounds
python -m benchmarks.gate FOLDER default     two runs of all 22 rows, at default effort

It measures what FOLDER lacks, unchanged and slowed in turn: 20 pairs, or as many as a last argument
says. Exits 1 if a target is missed.
"""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from benchmarks.shared import PLUGINS, XBENCH
from xbench.results.comparison.build import ComparedRun, compare_results, compare_targets
from xbench.results.comparison.gate import judge
from xbench.results.comparison.model import Comparison
from xbench.results.comparison.thresholds import Thresholds
from xbench.results.row_filter import RowFilter
from xbench.results.storage import read_document

THRESHOLD, FACTOR = 0.10, 1.3
SLOWED, SLOWED_ROW = f"torch:plugin={PLUGINS / 'slowed.py'}", ("conv", "forward")
SUITE = """\
name: gate
batch: 16
benchmarks:
  - name: small
    input: [32, 18, 18]
    layers:
      - {op: conv2d, name: conv, filters: 32, kernel: 3}
      - batch_norm
      - relu
      - {op: max_pool2d, name: pool, kernel: 2}
      - {op: dense, name: fc, units: 256}
      - layer_norm
      - gelu
      - {op: dense, units: 128}
      - tanh
      - {op: dense, units: 10}
"""
_SEPARATE = ("--threads", "1", "--phase", "forward", "--layer", "conv,pool,fc", "--rounds", "30")
# Of unchanged code, and of slowed code.
Pair = tuple[Comparison, Comparison]


def measured(folder: Path, name: str, targets: str, options: Sequence[str]) -> ComparedRun:
    result = folder / f"{name}.json"
    if not (result.exists() and read_document(result)["complete"]):
        command = [*XBENCH, "run", str(folder / "suite.yaml"), "--framework", targets, *options]
        finished = subprocess.run(
            [*command, "--output", result],
            env={**os.environ, "FACTOR": str(FACTOR)},
            capture_output=True,
            text=True,
        )
        if finished.returncode in (1, 2):
            sys.exit(f"{name}: {finished.stdout}{finished.stderr}")
    return ComparedRun(name, read_document(result))


def separate_runs(folder: Path, pairs: int, options: Sequence[str]) -> Iterator[Pair]:
    """Each plain run is the old side of both runs that follow it."""
    old = measured(folder, "plain-0", "torch", options)
    for number in range(pairs):
        slow = measured(folder, f"slowed-{number}", SLOWED, options)
        new = measured(folder, f"plain-{number + 1}", "torch", options)
        yield compare_results(old, new, RowFilter()), compare_results(old, slow, RowFilter())
        old = new


def joint_runs(folder: Path, pairs: int) -> Iterator[Pair]:
    options, seconds = ("--layer", "*", "--fail-above", f"{THRESHOLD:.0%}"), []
    for number in range(pairs):
        same = measured(folder, f"same-{number}", "torch,torch", options)
        slower = measured(folder, f"slower-{number}", f"torch,{SLOWED}", options)
        seconds += [same.document["wall_seconds"], slower.document["wall_seconds"]]
        yield compare_targets(same, RowFilter()), compare_targets(slower, RowFilter())
    print(f"the median run took {median(seconds):.0f} s")


def outcome(comparison: Comparison) -> str:
    judgement = judge(comparison, Thresholds(THRESHOLD))
    caught = any((c.row["layer"], c.row["phase"]) == SLOWED_ROW for c in judgement.slower)
    elsewhere = judgement.outcome == "failed" and not caught
    return "failed in another row" if elsewhere else judgement.outcome


def main(name: str, kind: str = "joint", count: str = "20") -> None:
    folder = Path(name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "suite.yaml").write_text(SUITE)
    if kind == "joint":
        pairs = list(joint_runs(folder, int(count)))
    else:
        pairs = list(
            separate_runs(folder, int(count), {"separate": _SEPARATE, "default": ()}[kind])
        )
    calm, slow = (Counter(map(outcome, side)) for side in zip(*pairs, strict=True))
    print(f"{len(pairs[0][0].changes)} rows\n  unchanged: {dict(calm)}\n  slowed: {dict(slow)}")
    # A gate that cannot judge stops a merge too, and has found nothing: it counts against both.
    sys.exit(min(calm["passed"], slow["failed"]) < len(pairs) - len(pairs) // 20)


if __name__ == "__main__":
    main(*sys.argv[1:])
