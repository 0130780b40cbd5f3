"""What does `tune` gain, and does it claim gains that are not there?

python -m benchmarks.tuning FOLDER cifar10|resnet18|transformer_block|equal...
"""

import sys
from pathlib import Path
from time import monotonic

import xbench
from benchmarks.shared import PLUGINS, XBENCH, output_of
from xbench.report.numbers import duration, ratio_text
from xbench.report.tuning import gain
from xbench.report.view import View
from xbench.results.storage import read_document

ALL = ("--framework", "torch,jax,tensorflow")
ARGUMENTS = {
    "cifar10": ("--framework", "torch,jax"),
    "resnet18": (*ALL, "--batch", "4", "--budget", "420"),
    "transformer_block": ALL,
}


def tuned(file: Path, *arguments: str) -> str:
    return output_of(*XBENCH, "tune", *arguments, "--output", file)


def steps(view: View) -> None:
    network = view.benchmarks[0].network
    for name in view.targets:
        baseline = next(iter(view.tuned)) if name in view.tuned else view.baseline
        cell = network.against(baseline).cell(name)
        assert cell and cell.time
        against = f", {ratio_text(cell.ratio)} times {baseline}" if cell.ratio else ""
        print(f"  {name}: {duration(cell.time)}{against}")
        if name in view.tuned and (ratio := gain(view, name)):
            print(f"    {ratio_text(ratio)} of its time as written: {view.targets[name]['spec']}")


def suite(folder: Path, name: str) -> None:
    start = monotonic()
    tuned(file := folder / f"{name}.json", name, *ARGUMENTS[name])
    print(f"{name}: {monotonic() - start:.0f} s")
    steps(view := View(read_document(file)))
    if name == "cifar10":
        specs = [f"{view.targets[t]['spec']}:label={t}" for t in reversed(view.tuned)]
        print("in a run of its own, against jax-tuned:")
        for row in xbench.run(name, [*specs, "jax"], phase="step", rounds=5).rows[1:]:
            bounds = f"{row['ratio_low']:.2f} to {row['ratio_high']:.2f}"
            print(f"  {row['target']}: {row['ratio']:.2f} ({bounds})")


def equal(folder: Path) -> None:
    file = folder / "equal.yaml"
    file.write_text("benchmarks: [{op: dense, input: [256], units: 256, batch: 64, train: false}]")
    given = ("--plugin", str(PLUGINS / "equal.py"), "--framework", "equal:threads=1")
    printed = [tuned(folder / "equal.json", str(file), *given, "--budget", "20") for _ in range(20)]
    proposed = sum("Nothing that was tried" not in text for text in printed)
    claimed = sum("Tuning makes" in text for text in printed)
    print(f"of 20 runs, the search kept a candidate in {proposed}, and {claimed} claimed a gain")


if __name__ == "__main__":
    for part in sys.argv[2:]:
        equal(Path(sys.argv[1])) if part == "equal" else suite(Path(sys.argv[1]), part)
