"""How close the time that a repro script prints is to its row's, on CIFAR-10.

    python -m benchmarks.repro_times [RESULT]

Without RESULT it runs cifar10 first. Rows get their scripts in a seeded random order, until the
time is spent, so that those measured are a fair sample. Exits 1 if the median row is off by more
than 15%.
"""

import argparse
import random
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import monotonic

from benchmarks.shared import XBENCH, output_of
from xbench.results.schema import Row
from xbench.results.storage import read_document

TOLERANCE = 0.15


def script_seconds(result: Path, row: Row, script: Path) -> float:
    choice = ["--only", row["benchmark"], "--phase", row["phase"], "--framework", row["target"]]
    choice += ["--layer", row["layer"]] if row["layer"] else []
    output_of(*XBENCH, "repro", result, *choice, "--output", script)
    return float(output_of(sys.executable, script).splitlines()[-1].split()[0]) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("result", type=Path, nargs="?", help="a recent one, from this machine")
    parser.add_argument("--framework", default="torch,jax,tensorflow", help="without RESULT")
    parser.add_argument("--seconds", type=float, default=600, help="start no script after this")
    arguments = parser.parse_args()
    deadline = monotonic() + arguments.seconds
    errors: list[float] = []
    with TemporaryDirectory() as folder:
        result = arguments.result or Path(folder, "cifar10.json")
        if not arguments.result:
            options = ["--framework", arguments.framework, "--rounds", "3", "--output", result]
            output_of(*XBENCH, "run", "cifar10", *options)
        rows = [row for row in read_document(result)["rows"] if row["status"] == "ok"]
        random.Random(0).shuffle(rows)
        for row in rows:
            if errors and monotonic() > deadline:
                break
            measured, printed = (
                row["seconds"] or 0,
                script_seconds(result, row, Path(folder, "s.py")),
            )
            errors.append(abs(printed / measured - 1))
            name = f"{row['layer'] or 'network'} {row['phase']} on {row['target']}"
            times = f"row {measured * 1e3:9.4f} ms  script {printed * 1e3:9.4f} ms"
            print(f"{name:<34}{times}  {printed / measured - 1:+.0%}", flush=True)
    print(
        f"median row: {median(errors):.1%} off (at most {TOLERANCE:.0%}), "
        f"over {len(errors)} of {len(rows)} rows"
    )
    sys.exit(median(errors) > TOLERANCE)


if __name__ == "__main__":
    main()
