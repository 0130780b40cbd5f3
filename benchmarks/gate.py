"""How often `xbench compare --fail-above 10%` fails unchanged runs, and a layer slowed by 30%.

    python benchmarks/gate.py FOLDER            measure what FOLDER lacks, then judge
    python benchmarks/gate.py FOLDER --judge    judge only

The runs alternate: plain 0, slowed 0, plain 1, ... Each plain run is the old side of two pairs,
with the slowed and with the plain run that follow it. Exits 1 if a target is missed.
"""

import argparse
import subprocess
import sys
from collections import Counter
from pathlib import Path
from time import monotonic

from xbench.measure.machine import IDENTITY
from xbench.results.comparison.build import Source, compare_results
from xbench.results.comparison.gate import judge
from xbench.results.row_filter import RowFilter
from xbench.results.storage import read_document

THRESHOLD = 0.10
SLOWED_LAYER = "conv"
SUITE = """\
name: gate
batch: 16
benchmarks:
  - name: small
    input: [32, 16, 16]
    layers:
      - {op: conv2d, name: conv, filters: 32, kernel: 3, padding: same}
      - {op: max_pool2d, name: pool, kernel: 2}
      - {op: dense, name: fc, units: 64}
"""
PLUGIN = '''\
"""The adapter's convolution, which then spins for 30% of the time that it took."""

from functools import wraps
from time import perf_counter

from xbench.plugin import hookimpl


@hookimpl
def xbench_kernels(framework):
    from xbench_torch import kernels

    @wraps(kernels.conv2d)
    def conv2d(*inputs, **others):
        start = perf_counter()
        output = kernels.conv2d(*inputs, **others)
        end = start + 1.3 * (perf_counter() - start)
        while perf_counter() < end:
            pass
        return output

    return {"conv2d": conv2d}
'''


def measure(folder: Path, pairs: int, rounds: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "suite.yaml").write_text(SUITE)
    (folder / "slowed.py").write_text(PLUGIN)
    command = [sys.executable, "-m", "xbench", "run", "suite.yaml", "--framework", "torch"]
    command += ["--threads", "1", "--phase", "forward", "--layer", "*", "--rounds", str(rounds)]
    names = [f"{kind}-{n}.json" for n in range(pairs + 1) for kind in ("plain", "slowed")][:-1]
    start = monotonic()
    for name in names:
        if (folder / name).exists() and read_document(folder / name)["complete"]:
            continue
        plugin = ["--plugin", "slowed.py"] if name.startswith("slowed") else []
        finished = subprocess.run(
            [*command, *plugin, "--output", name], cwd=folder, capture_output=True, text=True
        )
        if finished.returncode:
            sys.exit(f"{name}: {finished.stdout}{finished.stderr}")
        print(f"{name} after {monotonic() - start:.0f} s", file=sys.stderr)


def outcome(old: Path, new: Path) -> str:
    sources = [Source(path.name, read_document(path)) for path in (old, new)]
    comparison = compare_results(sources[0], sources[1], RowFilter(), IDENTITY)
    judgement = judge(comparison, THRESHOLD)
    ratios = "  ".join(
        f"{change.row['layer']} {ratio.value:.2f} ({ratio.low or 0:.2f}-{ratio.high or 0:.2f})"
        for change in sorted(comparison.changes, key=lambda change: change.row["layer"] or "")
        if (ratio := change.ratio)
    )
    print(f"{old.stem:>9} {new.stem:>9}  {judgement.outcome:<12}  {ratios}")
    caught = any(change.row["layer"] == SLOWED_LAYER for change in judgement.regressions)
    if judgement.outcome == "failed" and not caught:
        return "failed in another layer"
    return judgement.outcome


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--judge", action="store_true", help="run nothing")
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    folder, pairs = arguments.folder, arguments.pairs
    if not arguments.judge:
        measure(folder, pairs, arguments.rounds)
    plain = [folder / f"plain-{n}.json" for n in range(pairs + 1)]
    unchanged = Counter(outcome(plain[n], plain[n + 1]) for n in range(pairs))
    slowed = Counter(outcome(plain[n], folder / f"slowed-{n}.json") for n in range(pairs))
    # A gate that cannot judge stops a merge too, and has found nothing: it counts against both.
    alarms, caught, allowed = pairs - unchanged["passed"], slowed["failed"], pairs // 20
    print(f"unchanged: {alarms} of {pairs} did not pass (at most {allowed}); {dict(unchanged)}")
    print(f"slowed: {caught} of {pairs} failed (at least {pairs - allowed}); {dict(slowed)}")
    sys.exit(alarms > allowed or caught < pairs - allowed)


if __name__ == "__main__":
    main()
