"""xbench's times beside those of hand-written code.

python -m benchmarks.by_hand layers [FRAMEWORK...]    CIFAR-10's layers
python -m benchmarks.by_hand steps [FRAMEWORK...]     steps of ResNet-18 and a transformer block
python -m benchmarks.by_hand decode [FRAMEWORK...]    the decoding step of llm_serving
python -m benchmarks.by_hand int8 [FRAMEWORK...]      quantized layers

Just before each of a row's rounds, a warmed-up process runs the hand-written call in an unbroken
loop, so that the machine's drift falls on both. Exits 1 if a target is missed.
"""

import sys
from contextlib import ExitStack
from functools import partial
from math import exp, log
from statistics import median
from subprocess import PIPE
from typing import Any

import psutil

import xbench
from benchmarks.handwritten import INT8_CONV, INT8_DENSE, RESNET_BATCH
from xbench.engine.options import Options
from xbench.engine.run import Run
from xbench.engine.startup import Listener
from xbench.stats.intervals import Estimate, estimate
from xbench.stats.rounds import paired_logs
from xbench.workloads.suite.setup import set_up

TOLERANCE = 0.10
_LAYER_ROUNDS, _STEP_ROUNDS, _DECODE_ROUNDS, _INT8_ROUNDS = 12, 10, 40, 20


class _ByHand:
    """A process that times hand-written calls on request. It is suspended in between."""

    def __init__(self, module: str, kind: str, stack: ExitStack) -> None:
        command = [sys.executable, "-m", "benchmarks.handwritten.on_request", module, kind]
        self._process = stack.enter_context(
            psutil.Popen(command, stdin=PIPE, stdout=PIPE, text=True)
        )
        names = self._process.stdout.readline().strip().split(",")
        self.rounds: dict[str, list[list[float]]] = {name: [] for name in names}
        self._process.suspend()
        stack.callback(self._process.resume)

    def time(self, name: str) -> None:
        if name in self.rounds:
            self._process.resume()
            print(name, file=self._process.stdin, flush=True)
            self.rounds[name].append([float(self._process.stdout.readline())])
            self._process.suspend()


def ratios(
    framework: str, kind: str, suites: list[Any], *modules: str, **options: Any
) -> dict[str, Estimate]:
    """xbench's times over those of each module, which are printed. Returns the first module's."""
    with ExitStack() as stack:
        hands = {m: _ByHand(m, kind, stack) for m in modules or [f"in_{framework}"]}

        def before_case(upcoming: str, seconds_left: float | None) -> None:
            for hand in hands.values():
                hand.time(" ".join(upcoming.split()[-2:]))

        setup = set_up(suites, Options.read({"frameworks": framework, **options}))
        rows = Run(setup, Listener(progress=before_case)).execute()["rows"]
    named = {f"{row['layer'] or row['benchmark']} {row['phase']}": row for row in rows}
    found: dict[str, dict[str, Estimate]] = {module: {} for module in hands}
    for module, hand in hands.items():
        for name in filter(named.__contains__, hand.rounds):
            ratio = estimate(paired_logs(named[name]["samples"], hand.rounds[name]))
            found[module][name] = ratio
            print(
                f"  {name}, {1000 * (named[name]['seconds'] or 0):.3g} ms in {framework}, over "
                f"{module}: {ratio.value:.2f} ({ratio.low:.2f}–{ratio.high:.2f})"
            )
    return next(iter(found.values()))


def _within_tolerance(found: dict[str, Estimate]) -> bool:
    return all(abs(ratio.value - 1) <= TOLERANCE for ratio in found.values())


def layers_agree(framework: str) -> bool:
    found = ratios(framework, "layers", ["cifar10"], layer="*", rounds=_LAYER_ROUNDS)
    middle = median(ratio.value for ratio in found.values())
    distance = exp(median(abs(log(ratio.value)) for ratio in found.values())) - 1
    print(f"{framework}: median ratio {middle:.3f}, median distance {distance:.1%}", flush=True)
    return distance <= TOLERANCE


def steps_agree(framework: str) -> bool:
    resnet = xbench.load_suite("resnet18")
    resnet.batch, resnet.optimizer = RESNET_BATCH, "sgd"
    suites = [resnet, "transformer_block"]
    return _within_tolerance(ratios(framework, "steps", suites, phase="step", rounds=_STEP_ROUNDS))


def decoding_agrees(framework: str) -> bool:
    modules = [f"serving_{framework}", *["serving_transformers"] * (framework == "torch")]
    options = {"only": "decode", "rounds": _DECODE_ROUNDS}
    return _within_tolerance(ratios(framework, "decode", ["llm_serving"], *modules, **options))


def int8_agrees(framework: str) -> bool:
    layer, (batch, channels, size) = partial(xbench.Layer, quantize="int8", train=False), INT8_CONV
    window = {"filters": channels, "kernel": 3, "padding": 1}
    layers = [
        *(
            layer(name=name, op="dense", batch=rows, input=[features], units=units)
            for name, (rows, features, units) in INT8_DENSE.items()
        ),
        layer(name="conv", op="conv2d", batch=batch, input=[channels, size, size], **window),
    ]
    suite = xbench.Suite(benchmarks=[*layers])
    found = ratios(framework, "int8", [suite], f"serving_{framework}", rounds=_INT8_ROUNDS)
    return _within_tolerance(found)


def main(kind: str, *frameworks: str) -> None:
    agree, usual = {
        "layers": (layers_agree, "torch jax tensorflow"),
        "steps": (steps_agree, "torch jax tensorflow"),
        "decode": (decoding_agrees, "torch jax"),
        "int8": (int8_agrees, "torch onnxruntime"),
    }[kind]
    outcomes = [agree(framework) for framework in frameworks or usual.split()]
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
