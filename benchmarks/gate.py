"""How often `xbench compare --fail-above 10%` fails unchanged code, and a layer slowed by 30%.

python -m benchmarks.gate FOLDER

It measures what FOLDER lacks, then judges. Separate runs alternate: plain 0, slowed 0, plain 1, ...
Each plain run is the old side of two pairs, with the slowed and with the plain run that follow it.
Then come runs that hold both sides as targets. Exits 1 if a target is missed.
"""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.shared import PLUGINS, XBENCH
from xbench.results.comparison.build import Source, compare_results, compare_targets
from xbench.results.comparison.gate import judge
from xbench.results.comparison.model import Comparison
from xbench.results.row_filter import RowFilter
from xbench.results.storage import read_document

PAIRS = 20
THRESHOLD = 0.10
FACTOR = 1.3
SEPARATE_ROUNDS, JOINT_ROUNDS = 30, 10
SLOWED_LAYER = "conv"
SUITE = """\
name: gate
batch: 16
benchmarks:
  - name: small
    input: [32, 18, 18]
    layers:
      - {op: conv2d, name: conv, filters: 32, kernel: 3}
      - {op: max_pool2d, name: pool, kernel: 2}
      - {op: dense, name: fc, units: 64}
"""
SLOWED = f"torch:plugin={PLUGINS / 'slowed.py'}"


def measured(folder: Path, name: str, targets: str, rounds: int) -> Source:
    result = folder / f"{name}.json"
    if not (result.exists() and read_document(result)["complete"]):
        command = [*XBENCH, "run", str(folder / "suite.yaml"), "--framework", targets]
        command += ["--threads", "1", "--phase", "forward", "--layer", "*", "--rounds", str(rounds)]
        finished = subprocess.run(
            [*command, "--output", result],
            env={**os.environ, "FACTOR": str(FACTOR)},
            capture_output=True,
            text=True,
        )
        if finished.returncode:
            sys.exit(f"{name}: {finished.stdout}{finished.stderr}")
    return Source(name, read_document(result))


def separate_runs(folder: Path) -> tuple[list[Comparison], list[Comparison]]:
    unchanged, slowed = [], []
    old = measured(folder, "plain-0", "torch", SEPARATE_ROUNDS)
    for number in range(PAIRS):
        slow = measured(folder, f"slowed-{number}", SLOWED, SEPARATE_ROUNDS)
        new = measured(folder, f"plain-{number + 1}", "torch", SEPARATE_ROUNDS)
        slowed.append(compare_results(old, slow, RowFilter()))
        unchanged.append(compare_results(old, new, RowFilter()))
        old = new
    return unchanged, slowed


def joint_runs(folder: Path) -> tuple[list[Comparison], list[Comparison]]:
    targets = f"torch,torch,{SLOWED}"
    runs = [measured(folder, f"joint-{n}", targets, JOINT_ROUNDS) for n in range(PAIRS)]

    def against_first(run: Source, position: int) -> Comparison:
        kept = [run.document["targets"][0], run.document["targets"][position]]
        rows = [r for r in run.document["rows"] if r["target"] in (t["id"] for t in kept)]
        pair = Source(run.name, {**run.document, "targets": kept, "rows": rows})
        return compare_targets(pair, RowFilter())

    return [against_first(run, 1) for run in runs], [against_first(run, 2) for run in runs]


def outcome(comparison: Comparison) -> str:
    judgement = judge(comparison, THRESHOLD)
    caught = any(change.row["layer"] == SLOWED_LAYER for change in judgement.regressions)
    elsewhere = judgement.outcome == "failed" and not caught
    return "failed in another layer" if elsewhere else judgement.outcome


def all_hold(comparison: Comparison, factor: float) -> bool:
    return all(
        (ratio.low or 0)
        <= (factor if change.row["layer"] == SLOWED_LAYER else 1)
        <= (ratio.high or 0)
        for change in comparison.changes
        if (ratio := change.ratio)
    )


def met(title: str, unchanged: Sequence[Comparison], slowed: Sequence[Comparison]) -> bool:
    calm, slow = (Counter(map(outcome, pairs)) for pairs in (unchanged, slowed))
    held = sum(all_hold(c, 1) for c in unchanged) + sum(all_hold(c, FACTOR) for c in slowed)
    print(f"{title}\n  unchanged: {dict(calm)}\n  slowed: {dict(slow)}")
    print(f"  every interval held the truth in {held} of {2 * PAIRS} pairs", flush=True)
    # A gate that cannot judge stops a merge too, and has found nothing: it counts against both.
    return min(calm["passed"], slow["failed"]) >= PAIRS - PAIRS // 20


def main(name: str) -> None:
    folder = Path(name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "suite.yaml").write_text(SUITE)
    separate = met("two runs", *separate_runs(folder))
    joint = met("two targets of one run", *joint_runs(folder))
    sys.exit(not (separate and joint))


if __name__ == "__main__":
    main(*sys.argv[1:])
