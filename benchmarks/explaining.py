"""Does `explain` name planted causes, and no others?

python -m benchmarks.explaining FOLDER planted|itself|cifar10...
"""

import sys
from pathlib import Path
from time import monotonic

import xbench
from benchmarks.shared import PLUGINS, XBENCH, output_of

SQUARE = xbench.Layer(name="square", op="dense", input=[768], units=768, batch=512)
# Its product is cheap, so that one copy of its input shows.
NARROW = xbench.Layer(name="narrow", op="dense", input=[2048], units=16, batch=1024)
CONVOLUTION = xbench.Layer(
    name="conv", op="conv2d", input=[32, 16, 16], filters=32, kernel=3, batch=32
)


def explained(file: Path) -> xbench.Result:
    output_of(*XBENCH, "explain", file, "--output", file)
    return xbench.load_result(file)


def causes(result: xbench.Result) -> set[str]:
    return {f["topic"] for row in result.rows for f in row.get("findings") or () if f["cause"]}


def planted(folder: Path) -> None:
    for cause in ("copy", "weight_gradient", "threads", "dispatch", "dtype"):
        slowed = f"torch:plugin={PLUGINS / 'planted.py'}:env.PLANTED={cause}:label=slowed"
        file = folder / f"{cause}.json"
        xbench.run(NARROW if cause == "copy" else SQUARE, ["torch", slowed], rounds=3, output=file)
        print(f"planted {cause}: named {sorted(causes(explained(file)))}", flush=True)


def itself(folder: Path) -> None:
    for framework in ("torch", "jax") * 2:
        file = folder / f"{framework}.json"
        xbench.run([SQUARE, CONVOLUTION], [framework] * 2, rounds=2, output=file)
        result = explained(file)
        rows = sum(bool(row.get("findings")) for row in result.rows)
        print(
            f"{framework} against itself, {rows} rows: named {sorted(causes(result))}", flush=True
        )


def cifar10(folder: Path) -> None:
    xbench.run("cifar10", "torch,jax", output=(file := folder / "cifar10.json"))
    start, result = monotonic(), explained(file)
    print(f"cifar10: {monotonic() - start:.0f} s; named {sorted(causes(result))}")
    for row in (row for row in result.rows if row.get("kernels")):
        share = sum(kernel["seconds"] for kernel in row["kernels"] or ()) / (row["seconds"] or 0)
        print(f"  {row['layer']} {row['phase']} in {row['target']}: kernels ÷ row = {share:.2f}")


if __name__ == "__main__":
    for part in sys.argv[2:]:
        {"planted": planted, "itself": itself, "cifar10": cifar10}[part](Path(sys.argv[1]))
