"""The gate's error rates, by seeded simulation of noisy, drifting machines."""

from math import exp, log

import numpy as np
import pytest
from scipy import stats

from xbench.stats.changes import joint_confidence, separate_change
from xbench.stats.drift import MIN_UNSEEN_DRIFT, Drift, drift_between
from xbench.stats.intervals import MOST_LASTING_BIAS, estimate, rounds_needed
from xbench.stats.rounds import robust_logs
from xbench.stats.variance import Variance, of_rounds, pooled_prior, sample_variance

PAIRS = 200
# From round to round, about as in tests/data/result-v1.json.
PROBE_NOISE = {"compute": 0.07, "memory": 0.45, "python": 0.23}
STEADY = Drift({"compute": 0.0}, Variance(0.0))


def variances(*runs, pilot=None, priors=(None, None)):
    """Of one round of a row, in each run."""
    pairs = zip(runs, priors, strict=True)
    return [of_rounds(logs, pilot, prior) for logs, prior in pairs]


def simulated_run(random, noises, rounds, speed, adaptive=False, outliers=False):
    """Each row's logs and the probe, on a machine whose log time is `speed` above its usual."""
    # The probe does not see this, but all rows share it.
    bias = random.normal(0, MIN_UNSEEN_DRIFT / 2**0.5)
    shared = random.normal(0, 0.02, 20 + rounds)
    rows = []
    for noise in noises:
        logs = speed + bias + shared + random.normal(0, noise, len(shared))
        logs += outliers * (random.random(len(logs)) < 0.05) * random.exponential(0.4, len(logs))
        needed = rounds_needed(sample_variance(logs[:rounds]), 0.05) if adaptive else 0
        count = max(min(needed, 15), rounds)
        rows.append(robust_logs(np.exp(logs[:count, None]).tolist()))
    longest = max(map(len, rows))
    probe = {
        piece: np.exp(speed + shared[:longest] + random.normal(0, noise, longest)).tolist()
        for piece, noise in PROBE_NOISE.items()
    }
    return rows, probe


def failing_share(rows, rounds, drift, slowdown=1.0, allowing=True, correcting=True, **how):
    """Of pairs of runs. With a slowdown, only the slowed row's failing counts."""
    random, failed = np.random.default_rng(0), 0
    pilot = rounds if how.get("adaptive") else None
    confidence = joint_confidence(rows if correcting else 1)
    for _ in range(PAIRS):
        noises = random.uniform(0.03, 0.10, rows if slowdown == 1 else 1)
        old, old_probe = simulated_run(random, noises, rounds, 0.0, **how)
        new, new_probe = simulated_run(random, noises, rounds, drift(random), **how)
        found = drift_between(old_probe, new_probe) if allowing else STEADY
        known = {"pilot": pilot, "priors": (pooled_prior(old), pooled_prior(new))}
        ratios = (
            separate_change(
                a, np.add(b, log(slowdown)), variances(a, b, **known), found, 0.0, confidence
            )
            for a, b in zip(old, new, strict=True)
        )
        failed += any(ratio.low > 1 and ratio.value > 1.1 for ratio in ratios)
    return failed / PAIRS


def wandering(spread):
    return lambda random: random.normal(0, spread)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "rounds", "drift", "how"),
    [
        (1, 5, wandering(0.05), {}),
        (30, 3, wandering(0.05), {}),
        (30, 5, wandering(0.10), {"adaptive": True}),
        (30, 10, wandering(0.10), {"outliers": True}),
        (100, 5, wandering(0.0), {}),
        (30, 10, lambda random: log(1.08), {}),
        (30, 10, lambda random: log(1.2), {}),
    ],
)
def test_unchanged_runs_fail_at_most_once_in_twenty(rows, rounds, drift, how):
    assert failing_share(rows, rounds, drift, **how) <= 0.05


def test_without_the_allowance_drift_is_a_false_alarm():
    assert failing_share(10, 10, wandering(0.10), allowing=False) > 0.15


@pytest.mark.slow
def test_without_the_correction_many_rows_are_a_false_alarm():
    assert failing_share(200, 5, wandering(0.0), correcting=False) > 0.15


@pytest.mark.parametrize(("rows", "rounds"), [(6, 15), (60, 20)])
def test_a_row_slowed_by_30_percent_fails_nineteen_times_in_twenty(rows, rounds):
    assert failing_share(rows, rounds, wandering(0.03), slowdown=1.3) >= 0.95


def test_on_a_steady_machine_the_interval_is_students_with_the_noisier_runs_variance():
    random = np.random.default_rng(1)
    old, new = random.normal(0, 0.1, 5), random.normal(0.2, 0.03, 5)
    error = old.std(ddof=1) * (2 / 5) ** 0.5
    expected = stats.t.interval(0.99, 8, new.mean() - old.mean(), error)
    found = separate_change(old, new, variances(old, new), STEADY, 0.0, 0.99)
    assert (log(found.low), log(found.high)) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("speed", [0.8, 1.25])
def test_drift_widens_one_side_and_leaves_the_ratio(speed):
    logs, probe = [0.0, 0.01, -0.01], [1.0, 1.001, 0.999]
    drift = drift_between({"memory": probe}, {"memory": [speed * s for s in probe]})
    noise = variances(logs, logs)
    still = separate_change(logs, logs, noise, drift_between(*[{"memory": probe}] * 2), 0, 0.95)
    found = separate_change(logs, logs, noise, drift, 0, 0.95)
    assert found.value == 1
    assert found.low == pytest.approx(still.low / max(speed, 1), rel=1e-3)
    assert found.high == pytest.approx(still.high / min(speed, 1), rel=1e-3)


def test_arithmetic_follows_the_arithmetic_piece():
    drift = Drift({"compute": 0.02, "memory": 0.4, "python": -0.1}, Variance(0.0))
    assert drift.bounds(0.0) == pytest.approx((-0.1, 0.4))
    assert drift.bounds(1.0) == pytest.approx((0.0, 0.02))
    assert drift.bounds(0.75) == pytest.approx((-0.01, 0.115))


def test_a_probe_of_one_round_shows_no_drift_and_gives_no_interval():
    assert drift_between({"compute": [1.0]}, {"compute": [1.0, 2.0]}) is None
    assert separate_change([0, 0.1], [0, 0.1], [Variance(0.01, 1)] * 2, None, 0, 0.95).low is None


def test_paired_intervals_hold_together():
    random, missed = np.random.default_rng(2), 0
    for _ in range(1000):
        rows = random.normal(0.1, MOST_LASTING_BIAS, (20, 1)) + random.normal(0, 0.08, (20, 10))
        rounds = np.exp(rows)[..., None].tolist()
        ratios = [estimate(robust_logs(row), None, joint_confidence(20)) for row in rounds]
        missed += not all(ratio.low < exp(0.1) < ratio.high for ratio in ratios)
    assert 20 <= missed <= 60
