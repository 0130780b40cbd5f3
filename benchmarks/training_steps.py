"""xbench's `step` beside hand-written training steps of ResNet-18 and a transformer block.

python -m benchmarks.training_steps

A warmed-up process takes the hand-written step just before each of xbench's rounds, so that the
machine's changes of pace fall on both. Exits 1 if a ratio is more than 10% from 1.
"""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from time import sleep

import xbench
from benchmarks.handwritten import RESNET_BATCH
from xbench.measure.options import Options
from xbench.measure.run import Listener, Run
from xbench.measure.setup import set_up
from xbench.stats.intervals import Estimate, estimate, paired_logs

ROUNDS = 30
TOLERANCE = 0.10
_SPINNING_SECONDS = 0.1


def ratios(framework: str) -> Iterator[tuple[str, Estimate]]:
    resnet = xbench.load_suite("resnet18")
    resnet.batch, resnet.optimizer = RESNET_BATCH, "sgd"
    options = Options.read({"frameworks": framework, "phase": "step", "rounds": ROUNDS})
    by_hand: dict[str, list[list[float]]] = defaultdict(list)
    command = [sys.executable, "-m", "benchmarks.handwritten.on_request", framework]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as hand:

        def before_case(upcoming: str, seconds_left: float | None) -> None:
            name, _, phase = upcoming.partition(" ")
            if phase == "step" and hand.stdin and hand.stdout:
                print(name, file=hand.stdin, flush=True)
                by_hand[name].append([float(hand.stdout.readline())])
                sleep(_SPINNING_SECONDS)

        setup = set_up([resnet, "transformer_block"], options)
        rows = Run(setup, Listener(progress=before_case)).execute()["rows"]
    for row in rows:
        yield row["benchmark"], estimate(paired_logs(row["samples"], by_hand[row["benchmark"]]))


def main() -> None:
    missed = False
    for framework in sys.argv[1:] or ("torch", "jax", "tensorflow"):
        for name, ratio in ratios(framework):
            interval = f"{ratio.low:.2f}–{ratio.high:.2f}"
            print(f"{name} in {framework}: {ratio.value:.2f} ({interval})", flush=True)
            missed |= abs(ratio.value - 1) > TOLERANCE
    sys.exit(missed)


if __name__ == "__main__":
    main()
