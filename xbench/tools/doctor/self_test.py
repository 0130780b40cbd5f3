"""Race a framework against itself, to see how small a difference this machine can resolve."""

from dataclasses import dataclass
from statistics import median
from time import sleep

from xbench.engine.options import Options
from xbench.engine.run import Run
from xbench.engine.startup import Listener
from xbench.host.load import Load, LoadMeter
from xbench.host.machine import usable_cpus
from xbench.spec.models import Layer, Suite
from xbench.workloads.suite.setup import set_up

ROUNDS = 5
_LOAD_SECONDS = 1.0


@dataclass(frozen=True)
class SelfTest:
    """Summarizes a run of one framework against itself, in which every true ratio is 1."""

    # The median relative half-width of the ratios' intervals, or None if no row ran.
    resolution: float | None
    # How many intervals there are, and how many of them contain the true ratio of 1.
    intervals: int
    holding_one: int
    # Whether other programs loaded the machine during a row.
    disturbed: bool
    problems: list[str]


def other_load() -> Load:
    """Measure for a second how busy other programs keep the usable CPUs."""
    meter = LoadMeter(usable_cpus())
    sleep(_LOAD_SECONDS)
    return meter.read()


def race_against_itself(target: str, options: Options, listener: Listener) -> SelfTest:
    layers = [
        Layer(name="product", op="dense", input=[512], units=512, sweep={"batch": [128, 256, 512]}),
        Layer(name="memory", op="relu", input=[8192], sweep={"batch": [128, 256, 512]}),
    ]
    options = options.model_copy(update={"frameworks": [target, target], "rounds": ROUNDS})
    suite = Suite(name="doctor", train=False, benchmarks=list(layers))
    rows = Run(set_up([suite], options), listener).execute()["rows"]
    bounds = [(row["ratio_low"], row["ratio_high"]) for row in rows]
    intervals = [(low, high) for low, high in bounds if low and high]
    return SelfTest(
        median((high / low) ** 0.5 - 1 for low, high in intervals) if intervals else None,
        len(intervals),
        sum(low <= 1 <= high for low, high in intervals),
        any("load" in row["flags"] for row in rows),
        list(dict.fromkeys(row["message"] for row in rows if row["message"])),
    )
