"""How rounds are dealt out, with scripted samples and a fake clock in place of workers."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from xbench.graph.phase import Phase
from xbench.measure import calibration
from xbench.measure.effort import Effort
from xbench.measure.records import Measurement, Record
from xbench.measure.scheduler import Scheduler
from xbench.runtime.messages import Timed
from xbench.runtime.usage import Usage
from xbench.spec.targets import Target

STEADY, NOISY = [1.0, 1.001], [1.0, 1.15]


class Scripted:
    targets = [Target(name, "toy", "eager", "cpu", 1) for name in "ab"]
    fresh_workers = nullcontext

    def __init__(self, scripts):
        self.scripts, self.clock = scripts, 0.0

    def now(self):
        return self.clock

    def load_meter(self):
        return SimpleNamespace(disturbed=lambda seconds: False)

    def built(self, sides, check):
        self.clock += 0.1
        return nullcontext()

    def time(self, side, request):
        seconds, ratios = self.scripts[side.case.seed]
        ratio = ratios[len(side.record.samples) % 2] if side.target.id == "b" else 1
        return Timed(samples=[seconds * ratio], usage=Usage())


def rounds_of(effort, *scripts):
    """Each script is a time per call and the ratios of its rounds, in a cycle."""
    case = calibration.empty_call(Phase.FORWARD)
    job = [
        Measurement(replace(case, seed=i), str(i), {"a": Record(), "b": Record()})
        for i in range(len(scripts))
    ]
    running = Scheduler(Scripted(scripts), effort, lambda name: None)
    running.run([job])
    return [measurement.rounds for measurement in job], running.shortfall()


@pytest.mark.parametrize(
    ("effort", "expected", "warned"),
    [
        (Effort(), [5, 30, 3], False),
        (Effort(interval=0.04), [5, 68, 3], False),
        (Effort(interval=0.025), [5, 75, 3], True),
        (Effort(budget=1.85), [5, 10, 3], True),
        (Effort(budget=0.01), [3, 3, 3], True),
        (Effort(rounds=4), [4, 4, 4], False),
        (Effort(quick=True), [1, 1, 1], False),
    ],
)
def test_rounds_go_to_the_rows_that_need_them(effort, expected, warned):
    rounds, warnings = rounds_of(effort, (0.001, STEADY), (0.001, NOISY), (2.0, STEADY))
    assert (rounds, bool(warnings)) == (expected, warned)
