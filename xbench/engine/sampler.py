"""Take the samples of one case in one round.

A sample is the mean time of a few calls in a row, on one target. A burst is a run of unusually slow
calls. Bursts that recur are part of the code's cost, and the others are noise from the machine.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from math import ceil, inf
from random import Random
from statistics import median, median_high, median_low
from typing import Protocol

from xbench.engine.records import THROTTLED, BurstLoop, Side
from xbench.engine.workers.client import Failure
from xbench.engine.workers.messages import Loop, Request, Timed, WarmUp
from xbench.engine.workers.timing import (
    BLOCK_SECONDS,
    SLOW_CALL_SECONDS,
    WARM_UP_ATTEMPTS,
    block_calls,
)
from xbench.host.load import Load
from xbench.spec.targets import Target
from xbench.stats import samples as stats
from xbench.stats.samples import LONG_SECONDS, TimedBlock, joined

# Samples are short, so that the machine's changes of speed fall on all targets alike, and so that
# there are enough to choose the undisturbed ones from. A few calls even out the code's own jitter.
_SAMPLE_SECONDS = 0.002
_SAMPLE_CALLS = 4
_LONGEST_SAMPLE_SECONDS = 0.01
# A sample starts with this long of wake-up calls, which do not count: the other targets have had
# the caches, and the worker's threads were asleep.
_WAKE_SECONDS = 0.0005
# Sampling goes on for this long while the faster samples disagree.
_UNEVEN_SECONDS = 0.04
# A busy host can keep both cores of a virtual machine on one of its own for a while after a pause.
# So sampling goes on for this long while the samples are much slower than in earlier rounds.
_SETTLING_SECONDS = 0.1
# A case's first round looks for bursts in at least this many calls, if they fit in these seconds.
_LEAST_WATCHED_CALLS = 12
_SECONDS_FOR_LEAST_CALLS = 0.3
# Suspected bursts are confirmed if they come this often, within this many unbroken loops.
_BURSTS_TO_CONFIRM = 3
_MOST_LOOPS = 5
# A wake-up call is expected to be slow. Only one that is slow by more than this may be a burst.
_SLOWEST_WAKE_SECONDS = 0.003
# A burst this long is a stall, which is noted even if it does not recur.
_NOTABLE_STALL_SECONDS = 0.1
# A loop that waits for a stall to recur lasts as long as the stall did, up to this limit.
_LONGEST_LOOP_SECONDS = 0.5
# A throttled device gets these pauses to recover, after each of which the calls are made again.
_RECOVERY_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8)
RECOMPILED = "recompiled inside the clock; the kernel must not change its program between calls"


class Executor(Protocol):
    """The clock, machine and workers that the measuring loop uses. Tests supply a simulated one."""

    targets: list[Target]

    def now(self) -> float: ...

    def pause(self, seconds: float) -> None: ...

    def probe(self, wait: bool) -> float | None:
        """Time a fixed loop on the CPUs, or return None if no target runs on them. With `wait`,
        first let a slow spell of the machine pass."""

    def load_meter(self) -> Callable[[float], Load]:
        """Start measuring the machine's load. Return a function that, given the CPU seconds that
        the workers have used since, returns the load."""

    def fresh_workers(self, seconds_left: float) -> AbstractContextManager[int]:
        """Give each target a fresh worker for one round. Yield the generation of the servers, which
        goes up each time that they are restarted."""

    def built(self, sides: Sequence[Side], check: bool) -> AbstractContextManager[None]:
        """Build the case in each side's worker, and release it on exit. With `check`, verify it
        before timing too. A side that cannot be built has its record marked as failed."""

    def time(self, side: Side, request: Request[Timed]) -> Timed:
        """Send a timing request to the side's worker, and return the reply or raise Failure."""


def alternate(executor: Executor, samplers: list["Sampler"]) -> tuple[Load, float | None]:
    """Take one round's samples of a case, alternating between its targets. Return the machine's
    load meanwhile, and the median time of the speed probe."""
    meter = executor.load_meter()
    # The machine's slow spells cancel between targets, so only a run of one target waits them out.
    wait = len(executor.targets) == 1
    probes = [executor.probe(wait)]
    _each(samplers, Sampler.warm_up)
    # The order is A B B A, so that a steady drift affects all targets alike.
    while waiting := [sampler for sampler in samplers if sampler.needs_sample]:
        probes.append(executor.probe(wait))
        _each(waiting, Sampler.take_sample)
        samplers.reverse()
    probes.append(executor.probe(wait=False))
    _each(samplers, Sampler.look_for_bursts)
    _each(samplers, Sampler.confirm_bursts)
    load = meter(sum(sampler.cpu_seconds for sampler in samplers))
    probe_times = [seconds for seconds in probes if seconds]
    return load, median_high(probe_times) if probe_times else None


def unthrottled(executor: Executor, side: Side, request: Request[Timed]) -> Timed:
    """Send a timing request. While the device is throttled, pause and retry a few times."""
    record = side.record
    reply = executor.time(side, request)
    # A device that has failed to recover once gets no more pauses.
    pauses = () if THROTTLED in record.flags else _RECOVERY_SECONDS
    for seconds in pauses:
        if reply.recompiled or not (reply.device and reply.device.throttled):
            break
        executor.pause(seconds)
        record.readings["retaken"] = (record.readings.get("retaken") or 0) + 1
        reply = executor.time(side, request)
    if reply.device:
        own_workers = sum(t.device.is_same(side.target.device) for t in executor.targets)
        record.note_device(reply.device, own_workers)
    return reply


@dataclass
class Sampler:
    """Collects the samples of one case on one target in one round, and looks for slow calls that
    recur."""

    executor: Executor
    side: Side
    # How long to take samples for, and how long to look for bursts.
    seconds: float
    watch_seconds: float
    # A first guess at the seconds of a call.
    per_call: float = inf
    # For each sample: the mean seconds of a call, and the seconds that the whole sample took.
    samples: list[float] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)
    # Every call that was timed after the memory had settled, in order.
    blocks: list[TimedBlock] = field(default_factory=list)
    replies: list[Timed] = field(default_factory=list)
    burst_loop: BurstLoop | None = None

    def __post_init__(self) -> None:
        self._random = Random(len(self.side.record.samples))

    def _ask(self, request: Request[Timed]) -> list[TimedBlock]:
        reply = unthrottled(self.executor, self.side, request)
        self.replies.append(reply)
        if reply.recompiled:
            self.side.record.flags.add("recompiled")
            raise Failure("error", RECOMPILED)
        return reply.blocks

    @property
    def cpu_seconds(self) -> float:
        """The worker's CPU time from its first request to its last. That includes the gaps between
        requests, in which the worker reads them and its threads still spin."""
        if not self.replies:
            return 0.0
        first, last = self.replies[0], self.replies[-1]
        return last.process_seconds - first.process_seconds + first.usage.cpu_seconds

    @property
    def _seconds_spent(self) -> float:
        return sum(reply.usage.seconds for reply in self.replies)

    @property
    def _cost(self) -> float:
        """The seconds that one call costs the run, with the untimed work before it. Emptying the
        caches can take far longer than the call."""
        return self.per_call + (self.replies[-1].prelude_seconds if self.replies else 0.0)

    @property
    def _block_calls(self) -> int:
        seconds = self.replies[-1].block_seconds if self.replies else BLOCK_SECONDS
        return block_calls(self._cost, seconds)

    @property
    def _is_long(self) -> bool:
        return self.per_call > LONG_SECONDS

    def warm_up(self) -> None:
        """Call until times are steady, and estimate a call's time. A long call also gives a
        sample."""
        first, record = self.side.first, self.side.record
        known_seconds = record.seconds
        # A slow first call is too costly to discard, so it is a sample if earlier rounds agree.
        if (
            first
            and known_seconds
            and SLOW_CALL_SECONDS < first.seconds < stats.CLOSE * known_seconds
        ):
            self.blocks = [TimedBlock(1, first.seconds)]
            record.usage += first
        elif known_seconds and known_seconds > LONG_SECONDS and record.usual_faults < inf:
            for _ in range(WARM_UP_ATTEMPTS):
                self.blocks = self._ask(Loop(blocks=1, calls=1))
                if not self.replies[-1].usage.was_cold(record.usual_faults):
                    break
        else:
            self.blocks = self._ask(WarmUp())
        self.per_call = min(stats.usual_call(self.blocks), known_seconds or inf)
        if self._is_long:
            self.samples = [self.blocks[-1].per_call]
            self.durations = [self.blocks[-1].seconds]

    @property
    def needs_sample(self) -> bool:
        """Whether another sample is due: too few are confirmed, or sampling time is left."""
        if self.side.record.status != "ok":
            return False
        # A single sample may have stalled, unless earlier rounds or the first call confirm it.
        first = self.side.first if self.replies else None
        known_seconds = self.side.record.seconds or (first.seconds if first else 0.0)
        confirmed = bool(self.samples) and self.samples[0] < stats.SLOW * known_seconds
        if len(self.samples) < 2 and not confirmed:
            return True
        # The longest sample counts as a usual one, so that a stall cannot use up the time.
        spent = sum(self.durations) - max(self.durations) + median_low(self.durations)
        return spent + self._cost / 2 < max(self.seconds, self._seconds_if_disturbed)

    @property
    def _seconds_if_disturbed(self) -> float:
        """How long to sample in all if the samples look disturbed, or 0 if they do not."""
        earlier = self.side.record.seconds or inf
        if median(stats.split(self.samples)[0]) > stats.SLOW * earlier:
            return _SETTLING_SECONDS
        return 0.0 if stats.agree(self.samples) else _UNEVEN_SECONDS

    def take_sample(self) -> None:
        """Time a few blocks of calls, after some wake-up calls that do not count in the sample."""
        cost, size = self._cost, self._block_calls
        seconds = min(max(_SAMPLE_SECONDS, _SAMPLE_CALLS * cost), _LONGEST_SAMPLE_SECONDS)
        timed_blocks = max(round(seconds / cost / size), 1)
        wake_blocks = 0
        if cost < _LONGEST_SAMPLE_SECONDS:
            wake_blocks = ceil(_WAKE_SECONDS / cost / size)
            # The number varies, or a periodic burst could always fall among the wake-up calls.
            if self._random.random() < 0.25:
                wake_blocks += 1
        blocks = self._ask(Loop(blocks=wake_blocks + timed_blocks, calls=size))
        self.samples.append(joined(blocks[wake_blocks:]).per_call)
        self.durations.append(self.replies[-1].usage.seconds)
        # The search for bursts sees the wake-up blocks too, but not their expected slowness.
        usual = self.per_call * size
        for block in blocks[:wake_blocks]:
            excused = block.seconds < usual + _SLOWEST_WAKE_SECONDS
            self.blocks.append(
                TimedBlock(size, max(usual, blocks[-1].seconds)) if excused else block
            )
        self.blocks += blocks[wake_blocks:]
        # A sample that is far faster than the first guess shows that the guess came from a stall.
        if self.samples[-1] * stats.SLOW**2 < self.per_call and self._is_long:
            self.per_call = self.samples[-1]

    def _loop(self, calls: float) -> list[TimedBlock]:
        size = self._block_calls
        return self._ask(Loop(blocks=ceil(calls / size), calls=size))

    def look_for_bursts(self) -> None:
        """Go on calling, to catch slow calls that are too rare to fall in the samples."""
        if not self.watch_seconds:
            return
        least = min(_LEAST_WATCHED_CALLS, _SECONDS_FOR_LEAST_CALLS // self._cost)
        if (missing := least - joined(self.blocks).calls) > 0:
            self.blocks += self._loop(missing)
        # The loops double in length, as frequent stalls could make one full loop take very long.
        while (left := self.watch_seconds - self._seconds_spent) > self._cost:
            self.blocks += self._loop(min(left / self._cost, joined(self.blocks).calls))

    def confirm_bursts(self) -> None:
        """If some calls were slow, now or in earlier rounds, see in an unbroken loop if they
        recur."""
        record = self.side.record
        suspect = stats.find_bursts(self.blocks)
        if expected := record.expected_bursts:
            calls, burst_seconds = 2 * expected.period, expected.burst_seconds
        elif suspect:
            calls, burst_seconds = 0, suspect.longest_seconds
        else:
            return
        is_stall = bool(suspect and suspect.longest_seconds > _NOTABLE_STALL_SECONDS)
        if is_stall and not record.stalls:
            # A worker's first stall may come far sooner than its next.
            calls = max(calls, ceil(min(burst_seconds, _LONGEST_LOOP_SECONDS) / self._cost))
        # The machine makes short, irregular bursts all the time. They get only one loop to recur.
        keep_trying = expected or is_stall or (suspect and suspect.regular)
        meter = self.executor.load_meter()
        cpu_seconds = self.cpu_seconds
        blocks: list[TimedBlock] = []
        for _ in range(_MOST_LOOPS):
            blocks += self._loop(max(calls, joined(self.blocks).calls))
            found = stats.find_bursts(blocks, burst_seconds)
            if found and len(found.starts) >= _BURSTS_TO_CONFIRM:
                load = meter(self.cpu_seconds - cpu_seconds)
                taken = max(load.other_seconds, 0) + load.stolen_seconds
                # Irregular bursts count only if other load does not explain them.
                if found.regular or taken < found.extra_seconds / 2:
                    mean = stats.whole_periods(blocks, found).per_call
                    period = joined(blocks).calls // len(found.starts)
                    self.burst_loop = BurstLoop(mean, period, found.longest_seconds)
                    return
                break
            if not (found or keep_trying):
                break
        self.burst_loop = BurstLoop(joined(blocks).per_call)
        if is_stall and suspect:
            record.stalls.append(suspect.longest_seconds)

    def commit(self) -> None:
        """Add this round's samples, resource usage and readings to the target's record."""
        record = self.side.record
        record.add_round(self.samples, self.burst_loop)
        # The first reply is normally the warm-up, so it counts only if it is the only one.
        for reply in self.replies[1:] or self.replies:
            record.add_usage(reply.usage)
            record.note_readings(reply.readings)
            record.latencies.update(dict(reply.latencies))


def _each(samplers: Sequence[Sampler], step: Callable[[Sampler], None]) -> None:
    """Apply a step to each sampler. A target that fails drops out, and the others go on."""
    for sampler in samplers:
        if sampler.side.record.status == "ok":
            with sampler.side.catching_failure():
                step(sampler)
