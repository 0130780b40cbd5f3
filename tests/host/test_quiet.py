"""Waiting for a quiet machine, on a fake clock."""

import pytest

from xbench.host.quiet import QuietWaiter, loop_seconds


class Machine:
    """`slowdown` gives, for each time, how many times longer the fixed loop takes."""

    def __init__(self, slowdown):
        self.clock, self.slowdown, self.met = 0.0, slowdown, []
        self._waiter = QuietWaiter(lambda: slowdown(self.clock), lambda: self.clock, self.pause)

    def pause(self, seconds):
        self.clock += seconds

    def take_samples(self, count):
        for _ in range(count):
            self._waiter.wait()
            self.met.append(self.slowdown(self.clock))
            self.pause(0.1)
        return self


def test_a_steady_machine_is_never_waited_for():
    assert Machine(lambda time: 1.0).take_samples(100).clock == pytest.approx(10)


def test_samples_avoid_short_slow_spells():
    machine = Machine(lambda time: 2.0 if time % 2 > 1.7 else 1.0).take_samples(200)
    assert set(machine.met) == {1.0}


def test_a_machine_that_stays_slow_costs_at_most_a_fifth_of_the_run():
    machine = Machine(lambda time: 2.0 if time > 5 else 1.0).take_samples(200)
    assert 20 < machine.clock < 20 / 0.8 + 0.1


def test_a_moment_of_higher_speed_is_not_waited_for_again():
    machine = Machine(lambda time: 0.5 if 3 < time < 3.1 else 1.0).take_samples(100)
    assert machine.clock == pytest.approx(10)


def test_the_loop_runs_on_this_machine():
    assert 0 < loop_seconds(2) < 1
