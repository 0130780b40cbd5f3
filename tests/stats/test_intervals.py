from math import exp

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xbench.engine.effort import RoundDemand, affordable
from xbench.stats.intervals import (
    Estimate,
    estimate,
    estimate_sum,
    rounds_needed,
    verdict,
    with_slow_spells,
)
from xbench.stats.rounds import paired_logs, robust_logs, round_logs, seconds_of
from xbench.stats.variance import Variance, of_rounds, pooled_prior, sample_variance

LOGS = st.lists(st.floats(-3, 3), min_size=2, max_size=20)


def test_the_time_is_the_geometric_mean_of_the_rounds_medians():
    found = estimate(round_logs([[1, 2, 90], [8, 8, 0.1]]))
    assert found.value == pytest.approx(4)
    # Student's t for one degree of freedom, times a standard error of log 2; and lasting bias.
    width = np.hypot(12.7062 * np.log(2), 1.96 * 0.015)
    assert np.log(found.high / found.value) == pytest.approx(width, rel=1e-6)


def test_one_round_has_no_interval_and_no_verdict():
    assert estimate([0.0]) == Estimate(1.0)
    assert verdict(Estimate(3.0)) is None


@given(LOGS, st.floats(-5, 5))
def test_an_interval_scales_with_its_samples(logs, shift):
    plain, moved = estimate(logs), estimate([value + shift for value in logs])
    assert plain.low <= plain.value <= plain.high
    assert moved.high == pytest.approx(plain.high * exp(shift), rel=1e-6)


@pytest.mark.parametrize("rounds", [5, 30, 100])
def test_intervals_hold_when_a_bias_lasts_through_every_round(rounds):
    random = np.random.default_rng(0)
    runs = random.normal(0, 0.015, (2000, 1)) + random.normal(0, 0.04, (2000, rounds))
    assert np.mean([found.low <= 1 <= found.high for found in map(estimate, runs.tolist())]) > 0.94


def test_a_row_that_no_bias_moves_keeps_a_narrow_interval():
    assert estimate([0.001, -0.001] * 5).half_width < 0.003


@pytest.mark.parametrize("pilot", [3, 5])
@pytest.mark.parametrize("noise", [0.02, 0.06, 0.12])
@pytest.mark.parametrize("heavy_tails", [False, True])
def test_two_stage_intervals_hold(pilot, noise, heavy_tails):
    random, held, trials = np.random.default_rng(0), 0, 3000
    for _ in range(trials):
        draws = noise * (random.standard_t(3, 100) if heavy_tails else random.standard_normal(100))
        logs = draws[: max(rounds_needed(sample_variance(draws[:pilot]), 0.05), pilot)].tolist()
        found = estimate(logs, pilot)
        held += found.low <= 1 <= found.high
    assert held / trials > 0.94


def test_the_rounds_needed_reach_the_width_on_the_pilots_variance():
    pilot = [0.1, -0.1, 0.05, -0.05, 0.0]
    extra = rounds_needed(sample_variance(pilot), 0.05) - len(pilot)
    assert estimate(pilot + [0.0] * extra, 5).half_width <= 0.05
    assert estimate(pilot + [0.0] * (extra - 1), 5).half_width > 0.05


def sum_of(*sides):
    return estimate_sum(*([robust_logs(rounds) for rounds in side] for side in sides))


def rounds_of(*seconds):
    return [[one] for one in seconds]


@given(st.lists(st.floats(1, 1.2), min_size=2, max_size=30), st.floats(3.1, 1e4), st.data())
def test_one_bad_round_leaves_the_time_among_the_others(good, bad, data):
    place = data.draw(st.integers(0, len(good)))
    seconds = seconds_of(rounds_of(*good[:place], bad, *good[place:]))
    assert min(good) - 1e-9 <= seconds <= max(good) + 1e-9


def test_one_bad_round_of_four_decides_neither_the_ratio_nor_its_verdict():
    ratio = estimate(paired_logs(rounds_of(*[0.5] * 4), rounds_of(2.95, 0.094, 0.094, 0.116)))
    assert ratio.value == pytest.approx(4.8, rel=0.01)
    assert 2.5 < ratio.low < ratio.high < 8


@pytest.mark.parametrize("rounds", [4, 6, 20])
def test_slow_rounds_that_keep_coming_stay_in_the_time(rounds):
    assert seconds_of(rounds_of(*[1, 4] * (rounds // 2))) == pytest.approx(2)


@pytest.mark.parametrize("rounds", [3, 5, 7, 14, 40])
@pytest.mark.parametrize("bad_share", [0.0, 0.05])
def test_intervals_hold_with_and_without_outliers(rounds, bad_share):
    random = np.random.default_rng(0)
    shape = (1000, 2, rounds, 1)
    logs = random.normal(0, 0.1, shape) + 3 * (random.random(shape) < bad_share)
    ratios = [estimate(paired_logs(*pair)) for pair in np.exp(logs).tolist()]
    assert np.mean([ratio.low <= 1 <= ratio.high for ratio in ratios]) > 0.935


def test_a_sum_of_one_row_has_that_rows_interval():
    rounds = rounds_of(1.0, 1.1, 0.9, 1.3, 1.0, 1.05, 0.97, 1.2)
    alone, summed = estimate(robust_logs(rounds)), sum_of([rounds])
    assert (summed.low, summed.high) == pytest.approx((alone.low, alone.high))


def test_a_sum_rests_on_all_rounds_though_a_small_layer_has_only_two():
    large, small = rounds_of(10, 14, 11, 12, 11, 12, 11, 12), rounds_of(0.1, 0.11)
    ratio = sum_of([large, small], [rounds_of(*[1] * 8), small])
    assert 9 < ratio.low < ratio.value < ratio.high < 12


def test_sums_hold_when_rows_have_different_numbers_of_rounds():
    random, held = np.random.default_rng(0), []
    for _ in range(1000):
        bias = random.normal(0, 0.07, 12)
        logs = [bias[:count] + random.normal(0, 0.07, count) for count in (3, 5, 12, 12)]
        total = sum_of([rounds_of(*np.exp(one)) for one in logs])
        held.append(total.low <= 4 <= total.high)
    assert np.mean(held) > 0.94


@given(st.floats(-5, 5), st.floats(0, 1), st.none() | st.builds(Variance, st.floats(0, 9)))
def test_slow_spells_widen_a_ratio_but_never_alone_make_it_unclear(centre, share, prior):
    exact = Estimate.from_logs(centre, 0.0)
    found = with_slow_spells(exact, share, 0.999, prior)
    assert found.low <= exact.low <= exact.high <= found.high * (1 + 1e-12)
    assert abs(np.log(found.high) - centre) <= 0.9 * abs(centre) + 1e-12


def test_slow_spells_widen_unlike_code_by_their_share_and_leave_equal_code():
    equal, unlike = (Estimate.from_logs(centre, 0.03) for centre in (0.0, 2.0))
    assert with_slow_spells(equal, 1.0, 0.95).half_width == pytest.approx(equal.half_width)
    assert with_slow_spells(unlike, 0.0, 0.95) == unlike
    assert with_slow_spells(unlike, 0.5, 0.95).half_width == pytest.approx(0.162, abs=0.001)


def test_noisy_rows_widen_unlike_code_on_a_machine_that_seems_at_full_speed():
    equal, unlike = (Estimate.from_logs(centre, 0.0) for centre in (0.0, 2.0))
    noisy = Variance(0.2**2)
    assert with_slow_spells(equal, 0.0, 0.95, noisy) == equal
    assert with_slow_spells(unlike, 0.0, 0.95, noisy).half_width == pytest.approx(0.103, abs=0.001)


def test_sums_hold_when_rows_share_their_process_bias():
    random, held = np.random.default_rng(0), np.zeros(2)
    for _ in range(1000):
        bias = random.normal(0, 0.1, (2, 1, 5, 1))
        ours, theirs = np.exp(bias + random.normal(0, 0.01, (2, 10, 5, 1))).tolist()
        total, ratio = sum_of(ours), sum_of(ours, theirs)
        held += [total.low <= 10 <= total.high, ratio.low <= 1 <= ratio.high]
    assert min(held) > 930


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [
        ((1.2, 1.01, 1.4), "slower"),
        ((0.9, 0.8, 0.99), "faster"),
        ((1.03, 1.02, 1.04), "same"),
        ((1.04, 1.01, 1.07), "unclear"),
        ((1.5, 0.9, 2.5), "unclear"),
    ],
)
def test_verdicts(ratio, expected):
    assert verdict(Estimate(*ratio)) == expected


@given(st.lists(st.tuples(st.integers(0, 50), st.floats(0.01, 10))), st.floats(-5, 500))
def test_extra_rounds_stay_within_the_budget(cases, seconds):
    wanted, costs = [want for want, _ in cases], [cost for _, cost in cases]
    wants = {
        i: RoundDemand(2, 2 + want, cost, Variance(0.01, 4)) for i, (want, cost) in enumerate(cases)
    }
    granted = [goal - 2 for goal in affordable(wants, seconds).values()]
    assert all(0 <= given <= want for given, want in zip(granted, wanted, strict=True))
    assert np.dot(granted, costs) <= max(seconds, 0) + 1e-6
    if np.dot(wanted, costs) < seconds - 1e-6:
        assert granted == wanted


@pytest.mark.parametrize("rounds", [2, 3, 5])
@pytest.mark.parametrize("unlikeness", [0.0, 0.5, 1.0])
def test_intervals_hold_when_rows_lend_each_other_their_variance(rounds, unlikeness):
    random, held = np.random.default_rng(0), []
    for _ in range(100):
        noises = 0.08 * np.exp(random.normal(0, unlikeness, (30, 1)))
        rows = (noises * random.standard_normal((30, rounds))).tolist()
        prior = pooled_prior(rows)
        held += [found.low <= 1 <= found.high for found in (estimate(r, prior=prior) for r in rows)]
    assert np.mean(held) > 0.94


@pytest.mark.parametrize("rounds", [3, 4])
def test_intervals_hold_when_a_row_has_not_met_its_slow_rounds_yet(rounds):
    """As in JAX, where a row is steady in most workers and far slower in some."""
    random, held = np.random.default_rng(0), []
    for _ in range(100):
        slowdowns = random.uniform(0.1, 0.6, (30, 1))
        is_slow = random.random((30, rounds)) < 0.2
        rows = (slowdowns * (is_slow - 0.2) + random.normal(0, 0.02, (30, rounds))).tolist()
        prior = pooled_prior(rows)
        held += [found.low <= 1 <= found.high for found in (estimate(r, prior=prior) for r in rows)]
    assert np.mean(held) > 0.94


def test_two_rounds_among_many_rows_give_a_useful_interval():
    rows = np.random.default_rng(0).normal(0, 0.05, (30, 2)).tolist()
    alone, lent = (
        np.median([estimate(logs, prior=prior).half_width for logs in rows])
        for prior in (None, pooled_prior(rows))
    )
    assert lent < min(0.12, alone / 2)


def test_a_row_far_noisier_than_the_others_keeps_its_own_variance():
    rows = np.random.default_rng(0).normal(0, 0.01, (30, 3)).tolist()
    assert of_rounds([0.5, -0.5, 0], prior=pooled_prior(rows)).value == 0.25
