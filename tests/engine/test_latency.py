"""Percentiles and totals with set-up, on a fake clock; and how they are shown."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xbench
from tests.engine.simulation import Kernel, Simulation
from tests.support import TOY, assert_refused, find_row, xbench_command
from xbench.engine.effort import Effort
from xbench.engine.first_result import add_startup
from xbench.engine.latency import time_single_calls
from xbench.stats.percentiles import histogram, is_rough, percentile


@pytest.mark.parametrize("seconds", [2e-5, 0.002, 0.2])
def test_a_stall_on_one_call_in_fifty_shows_in_p99_alone(seconds):
    stalling = Kernel(seconds, slow=lambda call: 9 * seconds * (call % 50 == 0))
    simulation = Simulation((Kernel(seconds), stalling), effort=Effort(rounds=3)).run()
    time_single_calls(simulation, simulation.cases, 1000, lambda name: None)
    plain, stalled = (record.latencies for record in simulation.cases[0].records.values())
    assert plain.total() == stalled.total() == 1000
    assert [percentile(plain, p) / seconds for p in (50, 90, 99)] == pytest.approx([1, 1, 1])
    assert [percentile(stalled, p) / seconds for p in (50, 90, 99)] == pytest.approx([1, 1, 10])


@given(st.lists(st.floats(1e-7, 10), min_size=1, max_size=200), st.sampled_from([50, 90, 99]))
def test_percentiles_are_numpys_to_three_digits(seconds, percent):
    expected = np.percentile(seconds, percent, method="inverted_cdf")
    assert percentile(histogram(seconds), percent) == pytest.approx(expected, rel=0.0051)


@pytest.mark.parametrize(("percent", "enough"), [(50, 5), (90, 29), (99, 299)])
def test_the_calls_that_a_percentile_needs(percent, enough):
    assert is_rough(enough - 1, percent) and not is_rough(enough, percent)


def row(seconds, first, ratio=None, spread=0.1):
    interval = {"ratio_low": ratio and ratio - spread, "ratio_high": ratio and ratio + spread}
    times = {"seconds": seconds, "first_call_seconds": first, "build_seconds": 0.25}
    return {**times, "ratio": ratio, **interval}


def test_totals_include_set_up_and_meet_at_the_break_even():
    eager, compiled, unclear = row(0.5, 0.5), row(0.25, 8.25, 0.5), row(0.25, 8.25, 0.5, 0.6)
    for one in (eager, compiled, unclear):
        baseline = None if one is eager else eager
        add_startup(one, {"import_seconds": 1.5, "start_seconds": 0.25}, 32, baseline)
    assert (eager["first_result_seconds"], compiled["first_result_seconds"]) == (2.5, 10.25)
    assert compiled["equal_total_calls"] == 32
    assert eager["total_seconds"] == compiled["total_seconds"] == 18
    assert "equal_total_calls" not in unclear


@pytest.mark.slow
def test_single_calls_reach_the_table_the_page_and_compare(tmp_path):
    layers, sweep = ["relu", "tanh"], {"batch": [1, 4]}
    suite = xbench.Network(name="n", input=[8], train=False, layers=layers, sweep=sweep)
    result = xbench.run(suite, "toy", plugin=TOY, latency=40, calls=77, rounds=2)
    result.save(saved := tmp_path / "result.json")
    whole = find_row(result.rows, scope="network", batch=4)
    assert sum(calls for _, calls in whole["latencies"]) == 40
    assert whole["p50_seconds"] <= whole["p90_seconds"] <= whole["p99_seconds"]
    assert whole["rough_percentiles"] == ["p99"]
    assert find_row(result.rows, op="relu", batch=4)["p50_seconds"] is None
    assert whole["total_seconds"] > whole["first_result_seconds"] > whole["first_call_seconds"]
    assert all(text in str(result) for text in ("Single calls", "~", "With set-up", "77"))
    page = xbench_command("report", saved, "--format", "html").stdout
    assert "single calls" in page and "throughput against latency" in page
    assert "p99" in xbench_command("compare", saved, saved).stdout


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--latency", "--calls"])
def test_no_calls_are_refused(option):
    assert_refused(xbench_command("run", "cifar10", option, "0"), option)
