from math import exp
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from xbench.tools.tune.contest import Contest


def played(times, noise=0.0, seed=0):
    random, contest = Random(seed), Contest("holder", running=list(times))
    while contest.running:
        contest.add_round(
            {name: times[name] * exp(random.gauss(0, noise)) for name in contest.running}
        )
    return contest


def rounds(contest):
    return {name: len(logs) for name, logs in contest.logs.items()}


def test_a_poor_candidate_gets_one_round_and_a_good_one_three():
    contest = played({"holder": 1, "poor": 3, "equal": 1, "good": 0.8})
    assert contest.winner == "good"
    assert rounds(contest) == {"holder": 3, "poor": 1, "equal": 2, "good": 3}


def test_a_holder_that_is_far_slower_is_timed_once():
    contest = played({"holder": 20, "good": 1.1, "best": 1})
    assert (contest.winner, rounds(contest)["holder"]) == ("best", 1)


def test_one_call_each_puts_out_only_those_that_are_far_behind():
    contest = Contest("holder")
    contest.screen({"holder": 1.2, "near": 2.0, "best": 1.0, "far": 3.0})
    assert contest.running == ["holder", "near", "best"]
    assert contest.ratio("far") == 2.5
    contest = Contest("holder")
    contest.screen({"holder": 9.0, "near": 2.0, "best": 1.0})
    assert contest.running == ["best"]
    contest.add_round({"best": 1.0})
    assert contest.winner == "best"


def test_a_gain_within_the_margin_wins_nothing():
    assert played({"holder": 1, "barely": 0.97}).winner is None


def test_nothing_wins_against_a_holder_that_failed():
    contest = Contest("holder", running=["holder", "rival"])
    contest.add_round({"rival": 1.0})
    assert (contest.running, contest.winner) == ([], None)


def test_under_noise_a_real_gain_is_mostly_found_and_equals_seldom_win():
    equals = {"holder": 1, "a": 1, "b": 1, "c": 1}
    found = [played({**equals, "good": 0.7}, 0.1, seed).winner for seed in range(200)]
    assert found.count("good") > 185
    assert sum(bool(played(equals, 0.1, seed).winner) for seed in range(200)) < 70


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=6))
def test_without_noise_the_winner_is_the_fastest_and_beats_the_holder(others):
    times = {"holder": 1.0, **{f"rival {n}": seconds for n, seconds in enumerate(others)}}
    winner = played(times).winner
    if min(others) < 0.94:
        assert times[winner] <= min(others) * (1 + 1e-9)
    elif min(others) > 0.96:
        assert winner is None
