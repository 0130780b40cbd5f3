"""The measuring loop, on a fake clock."""

from contextlib import suppress
from statistics import fmean, stdev

import pytest

from tests.engine.simulation import Kernel, Simulation
from xbench.engine.effort import Effort
from xbench.engine.sampler import Sampler, alternate
from xbench.engine.workers.usage import Usage
from xbench.host.load import Load
from xbench.stats.rounds import round_logs

QUICK = Effort(quick=True)
CALM, NOISY = Kernel(0.001, 0.002), Kernel(0.001, 0.1)
CALLS = [2e-5, 4e-4, 0.004, 0.05, 2.0]


def time_of(simulation):
    return simulation.cases[0].records["b"].seconds


@pytest.mark.parametrize("seconds", CALLS)
@pytest.mark.parametrize("effort", [QUICK, Effort(rounds=3)])
def test_a_steady_kernel_reads_its_time(seconds, effort):
    done = Simulation((Kernel(0.001), Kernel(seconds)), effort=effort).run()
    assert time_of(done) == pytest.approx(seconds, rel=1e-3)
    assert done.ratio().value == pytest.approx(seconds / 0.001, rel=1e-3)


def test_untimed_work_before_each_call_counts_against_the_time_for_samples():
    done = Simulation(Kernel(2e-5, prelude=0.05), effort=Effort(rounds=3)).run()
    assert time_of(done) == pytest.approx(2e-5, rel=1e-3)
    assert done.clock < 4


def test_targets_take_samples_in_a_b_b_a_order_and_take_samples_to_go_first():
    first = Simulation(CALM, effort=QUICK).run().requests
    both = Simulation(CALM, effort=Effort(rounds=2)).run().requests
    assert "".join(first).startswith("ab" + "abbaabba")
    assert "".join(both).startswith("ab" + "abba")
    assert "ba" + "baabbaab" in "".join(both[12:])


@pytest.mark.parametrize("seconds", CALLS)
@pytest.mark.parametrize("stalled_call", range(1, 9))
def test_one_stall_is_not_the_answer(seconds, stalled_call):
    stall = max(0.3, 3 * seconds)
    kernel = Kernel(seconds, slow=lambda call: stall * (call == stalled_call))
    done = Simulation((Kernel(seconds), kernel), effort=QUICK).run()
    assert time_of(done) == pytest.approx(seconds, rel=0.01)


def test_a_stall_that_is_left_out_is_counted():
    kernel = Kernel(0.001, slow=lambda call: 0.3 * (call == 9))
    records = Simulation((CALM, kernel), effort=Effort(rounds=3)).run().cases[0].records
    assert (len(records["a"].stalls), len(records["b"].stalls)) == (0, 3)


@pytest.mark.parametrize(
    ("seconds", "period", "extra"),
    [(2e-4, 4, 8e-4), (2e-4, 50, 0.02), (0.001, 4, 0.001), (0.001, 10, 0.03), (0.02, 4, 0.1)],
)
@pytest.mark.parametrize("effort", [QUICK, Effort()])
@pytest.mark.parametrize("network", [False, True])
def test_a_kernel_that_works_in_bursts_reads_its_mean(seconds, period, extra, effort, network):
    kernel = Kernel(seconds, slow=lambda call: extra * (call % period == 0))
    done = Simulation((Kernel(seconds), kernel), effort=effort, network=network).run()
    assert time_of(done) == pytest.approx(seconds + extra / period, rel=0.03)
    assert [record.flags for record in done.cases[0].records.values()] == [set(), {"bursts"}]


def stalling(period, seconds=3e-5, stall=0.25):
    return Kernel(seconds, slow=lambda call: stall * (call % period == 0))


@pytest.mark.parametrize(
    ("period", "effort"),
    [(2000, Effort()), (3000, QUICK), (2000, Effort(gated=True)), (30_000, Effort(gated=True))],
)
def test_a_rare_stall_that_recurs_is_counted(period, effort):
    done = Simulation((Kernel(3e-5), stalling(period)), effort=effort).run()
    assert done.ratio().value == pytest.approx(1 + 0.25 / period / 3e-5, rel=0.03)


def test_the_machines_short_stalls_do_not_hide_the_codes_long_ones():
    kernel = Kernel(
        3e-5, slow=lambda call: 0.25 * (call % 2000 == 0) + 0.004 * (call**2 % 997 == 4)
    )
    done = Simulation((Kernel(3e-5), kernel), effort=Effort(rounds=3)).run()
    assert done.ratio().value == pytest.approx((3e-5 + 0.25 / 2000 + 0.008 / 997) / 3e-5, rel=0.03)


@pytest.mark.parametrize("worker", [1, 2, 5])
@pytest.mark.parametrize("period", [20, 400])
def test_stalls_in_one_worker_move_nothing(worker, period):
    calls = []

    def slow(call):
        calls.append(call)
        return 0.25 * (call % period == 0 and calls.count(1) == worker)

    done = Simulation((CALM, Kernel(3e-4, slow=slow)), effort=Effort(rounds=5, gated=True)).run()
    assert time_of(done) == pytest.approx(3e-4, rel=0.001)


def test_rounds_that_ended_before_a_stall_was_known_are_taken_again():
    workers = []

    def slow(call):
        workers.extend([None] * (call == 1))
        # In the first worker, the first stall happens to be due after the last call.
        return 0.25 * (call % 300 == (299 if len(workers) == 1 else 10))

    done = Simulation((CALM, Kernel(0.001, slow=slow)), effort=Effort(rounds=4)).run()
    assert (done.rounds, len(workers)) == ([4], 5)
    assert time_of(done) == pytest.approx(0.001 + 0.25 / 300, rel=0.01)


def test_slow_calls_while_others_had_the_machine_are_not_bursts():
    kernel = Kernel(0.001, slow=lambda call: 0.02 * (call**2 % 23 == 2 and call % 3 > 0))
    alone, crowded = (Simulation(kernel, effort=Effort(rounds=3)) for _ in range(2))
    crowded.load = Load(seconds=1.0, other_seconds=1.0)
    assert time_of(alone.run()) > 0.0018
    assert time_of(crowded.run()) == pytest.approx(0.001, rel=0.01)


def test_samples_that_a_pause_slowed_do_not_count():
    done = Simulation(Kernel(3e-4), effort=Effort(rounds=8), disturbed_samples=0.35).run()
    assert time_of(done) == pytest.approx(3e-4, rel=0.01)
    assert done.cases[0].records["b"].flags == set()


def test_a_round_that_starts_slowly_goes_on_until_it_has_settled():
    calls = []

    def slow_start(call):
        calls.append(call)
        return 0.002 * (call < 30 and calls.count(1) > 1)

    done = Simulation((CALM, Kernel(2e-4, slow=slow_start)), effort=Effort(rounds=4), network=True)
    done.run()
    assert time_of(done) == pytest.approx(2e-4, rel=0.01)


def test_a_worker_that_is_slow_for_good_counts_as_slow():
    done = Simulation(Kernel(2e-4, 0.5), effort=Effort(rounds=100), network=True).run()
    assert stdev(round_logs(done.cases[0].records["b"].samples)) == pytest.approx(0.5, rel=0.2)


@pytest.mark.parametrize(("effort", "rounds"), [(QUICK, 1), (Effort(rounds=4), 4)])
def test_fixed_rounds_are_fixed(effort, rounds):
    assert Simulation(CALM, NOISY, Kernel(2.0), effort=effort).run().rounds == [rounds] * 3


def test_a_calm_row_stops_and_a_noisy_one_goes_on_to_its_interval():
    runs = [Simulation(CALM, NOISY, effort=Effort(interval=0.08), seed=s).run() for s in range(5)]
    calm, noisy = zip(*(done.rounds for done in runs), strict=True)
    assert max(calm) == 5 < 15 < fmean(noisy)
    assert fmean(done.ratio(1).half_width for done in runs) < 0.1
    assert [done.scheduler.shortfall() for done in runs] == [[]] * 5


def test_a_budget_is_kept_and_what_it_cost_is_said():
    done = Simulation(NOISY, NOISY, effort=Effort(interval=0.04, budget=8)).run()
    assert 7 < done.clock < 8.5
    assert "raise --budget" in done.scheduler.shortfall()[0]
    assert Simulation(NOISY, effort=Effort(budget=0.01)).run().rounds == [3]


def test_an_interval_that_no_rounds_can_reach_is_named():
    done = Simulation(NOISY, effort=Effort(interval=0.02)).run()
    assert "cannot reach" in done.scheduler.shortfall()[0]


def test_rounds_follow_a_layers_share_of_its_network():
    layers = [Kernel(0.004, 0.05), *[Kernel(2e-5, 0.05)] * 7]
    runs = [Simulation(*layers, network=True, seed=seed).run().rounds for seed in range(5)]
    large, *small = map(fmean, zip(*runs, strict=True))
    assert large > 1.5 * fmean(small)


def test_a_default_run_takes_longer_only_if_it_is_noisy():
    calm, noisy = (
        Simulation(*[Kernel(0.002, noise)] * 30, network=True).run() for noise in (0.01, 0.2)
    )
    assert calm.clock + 10 < noisy.clock < calm.clock + 20
    assert min(calm.rounds) >= 2


def test_default_intervals_hold():
    runs = [Simulation(Kernel(0.02, 0.06), seed=seed).run().ratio() for seed in range(300)]
    assert fmean(ratio.low <= 1 <= ratio.high for ratio in runs) >= 0.93


def test_a_run_that_is_interrupted_again_and_again_ends_when_one_that_is_not_would():
    whole = Simulation(NOISY, NOISY, NOISY, effort=Effort(interval=0.035)).run()
    pieces = Simulation(NOISY, NOISY, NOISY, effort=Effort(interval=0.035))
    for _ in range(20):
        pieces.stop_at = pieces.clock + 25
        with suppress(KeyboardInterrupt):
            pieces.run()
            break
    assert whole.clock > 50
    assert pieces.clock == pytest.approx(whole.clock, rel=0.1)


def test_a_retest_gives_fresh_rounds_to_the_doubtful_alone():
    done = Simulation(NOISY, NOISY, effort=Effort(rounds=3)).run()
    done.scheduler.retest(lambda first: done.cases[1:] if first else [], 0.05)
    assert [case.retest_from for case in done.cases] == [None, 3]
    assert done.rounds[0] == 3
    assert done.rounds[1] > 3 + 5


def test_a_case_that_stays_in_doubt_is_measured_on_until_the_budget_is_spent():
    done = Simulation(NOISY, effort=Effort(budget=60, gated=True)).run()
    assert done.clock < 25
    done.scheduler.retest(lambda first: done.cases, 0.2)
    assert done.cases[0].retests > 1
    assert 50 < done.clock < 62


@pytest.mark.parametrize(("first_seconds", "calls"), [(2.0, 0), (2.6, 1)])
def test_a_workers_first_call_is_a_sample_only_if_it_was_like_later_ones(first_seconds, calls):
    done = Simulation(Kernel(2.0), effort=Effort(rounds=1)).run()
    side = done.cases[0].sides(done.targets)[1]
    side.first, done.requests = Usage(calls=1, seconds=first_seconds), []
    with done.built([side], check=False):
        alternate(done, [sampler := Sampler(done, side, seconds=0.01, watch_seconds=0)])
    assert (sampler.samples, len(done.requests)) == ([pytest.approx(2.0)], calls)


def test_only_a_lone_target_waits_for_a_quiet_machine_and_every_round_notes_its_speed():
    pair, alone = (Simulation(CALM, effort=Effort(rounds=3)) for _ in range(2))
    alone.targets = alone.targets[:1]
    del alone.cases[0].records["b"]
    assert pair.run().waits == 0 < alone.run().waits
    assert pair.cases[0].probe_seconds == alone.cases[0].probe_seconds == [5e-5] * 3
