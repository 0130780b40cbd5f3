"""Does `xbench bisect` name the right commits, and how soon?

python -m benchmarks.bisecting FOLDER [RUNS]

Each run has a seeded history of its own: 64 commits, with steps of 1.5 and 3 times, and one commit
that does not import. Exits 1 if over a tenth of the runs are wrong or take over 6 minutes.
"""

import random
import subprocess
import sys
from pathlib import Path
from time import monotonic

from benchmarks.projects import commit, ops, shop
from benchmarks.shared import XBENCH
from xbench.results.storage import read_document

COMMITS, MOST_SECONDS = 64, 360


def history(folder: Path, seed: int) -> tuple[str, list[str]]:
    """Return the first commit, and the two that are slower."""
    generator = random.Random(seed)
    *steps, broken = generator.sample(range(1, COMMITS - 1), 3)
    factors = dict(zip(steps, (1.5, 3), strict=True))
    repeats = 4
    commits = [shop(folder, repeats)]
    for number in range(1, COMMITS):
        repeats = int(repeats * factors.get(number, 1))
        mistake = "import a_module_that_is_not_there\n" if number == broken else ""
        files = {"shop/ops.py": f"# Version {number}.\n{mistake}{ops(repeats)}"}
        commits.append(commit(folder, files, f"Change {number}"))
    return commits[0], [commits[number] for number in sorted(steps)]


def main(name: str, runs: str = "10") -> None:
    good = 0
    for seed in range(int(runs)):
        folder = Path(name, f"history-{seed}").resolve()
        first, slower = history(folder, seed)
        result, start = folder.with_suffix(".json"), monotonic()
        options = ["--from", first, "--input", "64", "--batch", "64", "--output", str(result)]
        command = [*XBENCH, "bisect", "shop.model:build", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        seconds, document = monotonic() - start, read_document(result)
        right = [step["after"] for step in document["steps"]] == slower
        good += right and seconds <= MOST_SECONDS
        ratios = ", ".join(f"{step['ratio']:.2f}" for step in document["steps"])
        kinds = [finding["kind"] for finding in document["bisect"]["findings"]]
        print(
            f"seed {seed}: {'right' if right else 'WRONG'} in {seconds:.0f} s and "
            f"{len(document['bisect']['races'])} races; ratios {ratios}; findings {kinds}; "
            f"{len(document['bisect']['skipped'])} skipped",
            flush=True,
        )
    print(f"{good} of {runs} runs were right and within {MOST_SECONDS} s")
    sys.exit(good < 0.9 * int(runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
