"""The timing loop, on a clock that only the fake device moves."""

import gc

import pytest

from xbench.engine.waiting import waited_and_late
from xbench.engine.workers.messages import Waited
from xbench.engine.workers.timing import Timer, block_calls, wait_and_read
from xbench.stats.samples import joined


class Device:
    """A call returns at once; its work ends when someone waits for it."""

    def __init__(self, seconds, growing_calls=0):
        self.seconds, self.growing_calls = seconds, growing_calls
        self.now = self.calls = self.readings = self.resident = 0
        self.collecting = set()

    def call(self):
        self.calls += 1
        self.collecting.add(gc.isenabled())
        growing = self.calls <= self.growing_calls
        self.resident += growing * 10**9
        return self.seconds * (3 if growing else 1)

    def sync(self, pending):
        self.now += pending

    def clock(self):
        self.readings += 1
        return self.now

    def timer(self, **others):
        return Timer(self.call, self.sync, self.clock, lambda: self.resident, **others)


@pytest.mark.parametrize("seconds", [1e-6, 3e-4, 0.004, 0.03, 2.0])
def test_samples_are_seconds_per_call_with_the_wait_included(seconds):
    device = Device(seconds)
    timer = device.timer()
    assert joined(timer.warm_up()).per_call == pytest.approx(seconds)
    start = device.now
    assert timer.loop(blocks=3, calls=2) == pytest.approx([2 * seconds] * 3)
    assert device.now - start == pytest.approx(6 * seconds)
    assert (timer.calls, device.collecting, gc.isenabled()) == (device.calls, {False}, True)


def test_short_calls_are_timed_in_blocks():
    device = Device(1e-6)
    timer = device.timer()
    timer.warm_up()
    timer.loop(blocks=100, calls=block_calls(1e-6))
    assert device.readings < device.calls / 30


def test_warm_up_lasts_until_memory_stops_growing():
    assert joined(Device(0.002, growing_calls=9).timer().warm_up()).per_call == pytest.approx(0.002)


@pytest.mark.parametrize("seconds", [0.06, 0.4, 2.0])
def test_a_long_call_is_not_sampled_while_its_memory_grows(seconds):
    blocks = Device(seconds, growing_calls=3).timer().warm_up()
    assert joined(blocks).per_call == pytest.approx(seconds)


def test_memory_that_comes_and_goes_is_not_growth():
    device = Device(2.0)
    residents = iter([5e9, 7e9, 5e9, 7e9, 5e9])
    timer = Timer(device.call, device.sync, device.clock, lambda: next(residents))
    timer.warm_up()
    assert device.calls == 2


@pytest.mark.parametrize(("growing_calls", "calls"), [(0, 1), (99, 4)])
def test_a_slow_call_is_not_repeated_for_long(growing_calls, calls):
    device = Device(2.0, growing_calls)
    device.timer().warm_up()
    assert device.calls == calls


def test_emptying_the_caches_stays_outside_the_clock():
    device = Device(1e-4)
    timer = device.timer(prelude=lambda: device.sync(0.002))
    timer.warm_up()
    assert timer.loop(blocks=2, calls=3) == pytest.approx([3e-4] * 2)
    assert device.now == pytest.approx(device.calls * 0.0021)


@pytest.mark.parametrize(("waits", "expected"), [(True, (2.0, 0.0)), (False, (0.0, 2.0))])
def test_work_that_sync_leaves_to_the_reader_is_told_from_the_copy(waits, expected):
    device, pending = Device(2.0), []

    def finish(results=None):
        device.sync(pending.pop() if pending else 0)

    def read(results):
        finish()
        device.sync(0.5)

    timer = Timer(lambda: pending.append(2.0), finish if waits else id, device.clock)
    waited, first, second = wait_and_read(timer, read)
    reply = Waited(seconds=waited, read_seconds=first, reread_seconds=second)
    assert waited_and_late([reply]) == expected
