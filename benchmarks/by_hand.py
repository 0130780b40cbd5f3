"""xbench's times beside those of hand-written code.

python -m benchmarks.by_hand layers [FRAMEWORK...]    CIFAR-10's layers
python -m benchmarks.by_hand steps [FRAMEWORK...]     steps of ResNet-18 and a transformer block

Just before each of a row's rounds, a warmed-up process runs the hand-written call in an unbroken
loop, so that the machine's drift falls on both. Exits 1 if a target is missed.
"""

import subprocess
import sys
from collections import defaultdict
from math import exp, log
from statistics import median
from time import sleep
from typing import Any

import xbench
from benchmarks.handwritten import RESNET_BATCH
from xbench.measure.options import Options
from xbench.measure.run import Listener, Run
from xbench.measure.setup import set_up
from xbench.stats.intervals import Estimate, estimate, paired_logs

LAYER_TOLERANCE, STEP_TOLERANCE = 0.05, 0.10
_LAYER_ROUNDS, _STEP_ROUNDS = 12, 10
_SPINNING_SECONDS = 0.03


def ratios(framework: str, kind: str, suites: list[Any], **options: Any) -> dict[str, Estimate]:
    by_hand: dict[str, list[list[float]]] = defaultdict(list)
    command = [sys.executable, "-m", "benchmarks.handwritten.on_request", framework, kind]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as hand:

        def before_case(upcoming: str, seconds_left: float | None) -> None:
            name = " ".join(upcoming.split()[-2:])
            if upcoming != "starting" and hand.stdin and hand.stdout:
                print(name, file=hand.stdin, flush=True)
                by_hand[name].append([float(hand.stdout.readline())])
                sleep(_SPINNING_SECONDS)

        setup = set_up(suites, Options.read({"frameworks": framework, **options}))
        rows = Run(setup, Listener(progress=before_case)).execute()["rows"]
    named = {f"{row['layer'] or row['benchmark']} {row['phase']}": row for row in rows}
    found = {n: estimate(paired_logs(row["samples"], by_hand[n])) for n, row in named.items()}
    for name, ratio in found.items():
        print(f"  {name} in {framework}: {ratio.value:.2f} ({ratio.low:.2f}–{ratio.high:.2f})")
    return found


def layers_agree(framework: str) -> bool:
    found = ratios(framework, "layers", ["cifar10"], layer="*", rounds=_LAYER_ROUNDS)
    middle = median(ratio.value for ratio in found.values())
    distance = exp(median(abs(log(ratio.value)) for ratio in found.values())) - 1
    print(f"{framework}: median ratio {middle:.3f}, median distance {distance:.1%}", flush=True)
    return distance <= LAYER_TOLERANCE


def steps_agree(framework: str) -> bool:
    resnet = xbench.load_suite("resnet18")
    resnet.batch, resnet.optimizer = RESNET_BATCH, "sgd"
    suites = [resnet, "transformer_block"]
    found = ratios(framework, "steps", suites, phase="step", rounds=_STEP_ROUNDS)
    return all(abs(ratio.value - 1) <= STEP_TOLERANCE for ratio in found.values())


def main(kind: str, *frameworks: str) -> None:
    agree = {"layers": layers_agree, "steps": steps_agree}[kind]
    outcomes = [agree(framework) for framework in frameworks or ("torch", "jax", "tensorflow")]
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
