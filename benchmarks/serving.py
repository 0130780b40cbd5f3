"""What llm_serving costs, and whether a rare stall shows in the tail.

python -m benchmarks.serving FOLDER [cost|stall]...

Exits 1 if a target is missed.
"""

import sys
from pathlib import Path

import xbench
from benchmarks.plugins.stalling import STALL_SECONDS
from benchmarks.shared import PLUGINS, watched_run

MOST_SECONDS, MOST_BYTES = 300, 6e9


def cost(folder: str) -> bool:
    output = Path(folder, "llm_serving.json")
    run = watched_run(["llm_serving", "--framework", "torch,jax,onnxruntime", "--output", output])
    print(f"{run.seconds:.0f} s, {run.total_bytes / 1e9:.1f} GB")
    return run.seconds < MOST_SECONDS and run.total_bytes < MOST_BYTES


def stall(folder: str) -> bool:
    layer = xbench.Layer(op="relu", input=[4096], train=False)
    targets = ["torch", f"torch:plugin={PLUGINS / 'stalling.py'}"]
    rows = xbench.run(layer, targets, latency=2000, output=Path(folder, "stall.json")).rows
    (p50, p99), (stalling_p50, stalling_p99) = found = [
        (row["p50_seconds"] or 0, row["p99_seconds"] or 0) for row in rows
    ]
    print("p50 and p99, plain and stalling:", found)
    return stalling_p50 < 1.5 * p50 and stalling_p99 > STALL_SECONDS > p99


def main(folder: str, *parts: str) -> None:
    known = {"cost": cost, "stall": stall}
    outcomes = [known[part](folder) for part in parts or known]
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
