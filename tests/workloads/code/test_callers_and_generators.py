"""Several callers at once, and code that generates."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import xbench
from tests.support import find_row
from tests.workloads.code.in_process import checked
from xbench.engine.workers.concurrency import ConcurrentTimer
from xbench.workloads.code.worker import generation


def timer_on_a_fake_clock(callers, meet):
    """Each call takes a second. With `meet` the callers overlap, and without they queue."""
    now, lock = [0.0], threading.Lock()

    def tick():
        now[0] += 1.0

    barrier = threading.Barrier(callers, tick)

    def call():
        if meet:
            barrier.wait(10)
        else:
            with lock:
                tick()

    work = SimpleNamespace(
        callers=callers,
        sync=lambda results: None,
        begin_caller=lambda: None,
        calls_of_callers=lambda: [call] * callers,
    )
    timer = ConcurrentTimer(call, work)
    timer.clock = lambda: now[0]
    return timer


@pytest.mark.parametrize(("meet", "seconds_per_call"), [(True, 1.0), (False, 3.0)])
def test_a_call_takes_what_a_caller_waits(meet, seconds_per_call):
    timer = timer_on_a_fake_clock(3, meet)
    assert timer.loop(2, 5) == [5 * seconds_per_call] * 2
    assert len(timer.take_latencies()) == 2 * 5 * 3


def test_the_first_item_is_timed_without_the_rest(monkeypatch):
    now, seconds = [0.0], []
    monkeypatch.setattr(generation, "perf_counter", lambda: now[0])

    def items():
        for cost in (5.0, 1.0, 1.0):
            now[0] += cost
            yield cost

    def sync(item):
        now[0] += 0.5

    assert generation.timing_first_item(items, sync, seconds)() == [5.0, 1.0, 1.0]
    assert seconds == [5.5]


def each_token(ids):
    for step in range(5):
        yield ids[:, -1] + step


def all_so_far(ids):
    for _ in range(5):
        ids = torch.cat([ids, ids[:, -1:]], 1)
        yield ids


def with_the_prompt(ids):
    return torch.cat([ids, ids[:, :5]], 1)


def as_text(ids):
    yield from "hello"


def labels(ids):
    return ids % 2


@pytest.mark.parametrize(
    ("code", "tokens"),
    [(each_token, 10), (all_so_far, 10), (with_the_prompt, 10), (as_text, 10), (labels, 24)],
)
def test_only_generated_tokens_count(code, tokens):
    found = checked([code], input="12:int64", batch=2)
    assert found.rows[0].case.tokens == tokens


def test_code_with_state_cannot_be_shared_by_callers():
    found = checked([lambda x: x.add_(1)], input=(4,), concurrency=[2])
    assert "callers cannot share" in found.problems[0]


@pytest.mark.parametrize("given", ["0", "1,1", "two", "1000"])
def test_a_bad_number_of_callers_is_refused(given):
    with pytest.raises(xbench.InputError, match="--concurrency"):
        xbench.race([labels], input=(4,), concurrency=given)


@pytest.mark.slow
def test_callers_get_rates_and_percentiles_and_unsafe_code_fails():
    def safe(x):
        time.sleep(0.002)
        return x + 1

    def unsafe(x):
        """Its answer depends on the thread, as if callers overwrote each other's buffer."""
        time.sleep(0.002)
        return x + (1 if threading.current_thread() is threading.main_thread() else 2)

    result = xbench.race([safe, unsafe], args=(np.ones(4),), concurrency="1,3", rounds=2)
    row = find_row(result.rows, target="safe", concurrency=3)
    assert row["calls_per_second"] == pytest.approx(3 / row["seconds"])
    assert row["sweep"] == {"concurrency": 3} and 0.002 <= row["p50_seconds"] <= row["p99_seconds"]
    wrong = find_row(result.rows, target="unsafe", concurrency=3)
    assert wrong["status"] == "mismatch" and "not safe for threads" in wrong["message"]
    assert "Simultaneous callers" in str(result)


@pytest.mark.slow
def test_a_generator_gets_its_first_item_and_its_rates():
    def generate(ids):
        time.sleep(0.004)
        for step in range(5):
            yield ids[:, -1] + step
            time.sleep(0.002)

    result = xbench.race([(generate, "numpy")], input="12:int64", batch=2, quick=True)
    (row,) = result.rows
    assert 0.004 <= row["first_item_seconds"] < row["seconds"]
    assert (row["items"], row["tokens"]) == (5, 10)
    assert row["items_per_second"] == pytest.approx(5 / row["seconds"])
    assert "Generation" in str(result)
