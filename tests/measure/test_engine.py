"""How rounds are dealt out, with scripted samples and a fake clock in place of workers."""

import pytest

from xbench.measure import calibration, engine
from xbench.measure.effort import Effort
from xbench.measure.records import Measurement, Record

STEADY, NOISY = [1.0, 1.001], [1.0, 1.15]


def rounds_of(monkeypatch, effort, *scripts):
    """Each script is a time per call and the ratios of its rounds, in a cycle."""
    now = 0.0

    def take(self, measurement):
        nonlocal now
        now += 0.1
        seconds, ratios = scripts[int(measurement.name)]
        measurement.records["b"].samples.append([seconds * ratios[measurement.rounds % 2]])
        measurement.records["a"].samples.append([seconds])

    monkeypatch.setattr(engine, "monotonic", lambda: now)
    monkeypatch.setattr(engine, "drift_probe", lambda threads: {})
    monkeypatch.setattr(engine.Turns, "__init__", lambda *arguments: None)
    monkeypatch.setattr(engine.Turns, "take", take)
    case = calibration.empty_call("forward")
    job = [Measurement(case, str(i), {"a": Record(), "b": Record()}) for i in range(len(scripts))]
    running = engine.Engine([], effort, False, engine.Findings(), lambda name: None)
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
def test_rounds_go_to_the_rows_that_need_them(monkeypatch, effort, expected, warned):
    rounds, warnings = rounds_of(
        monkeypatch, effort, (0.001, STEADY), (0.001, NOISY), (2.0, STEADY)
    )
    assert (rounds, bool(warnings)) == (expected, warned)
