"""The samples of one case in one round. A sample is a short run of one target's calls."""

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
from xbench.engine.workers.timing import BLOCK_SECONDS, DEAR_SECONDS, PATIENT_BLOCKS, block_calls
from xbench.host.load import Load
from xbench.spec.targets import Target
from xbench.stats import samples as stats
from xbench.stats.samples import LONG_SECONDS, TimedBlock, joined

# Samples are short, so that the machine's changes of speed fall on all targets alike, and so that
# there are enough to choose the undisturbed ones from. A few calls even out the code's own jitter.
_SAMPLE_SECONDS, _SAMPLE_CALLS, _LONGEST_SAMPLE_SECONDS = 0.002, 4, 0.01
# Untimed calls open a sample: the other targets have had the caches, and the threads were asleep.
_WAKE_SECONDS = 0.0005
# Sampling goes on for this long while the faster samples disagree.
_UNEVEN_SECONDS = 0.04
# A busy host can keep both cores of a virtual machine on one of its own for a while after a pause.
# So samples that are slow beside the earlier rounds go on for this long.
_SETTLING_SECONDS = 0.1
# A case's first round looks for bursts in so many calls, as far as they fit in so many seconds.
_LEAST_WATCHED_CALLS, _SECONDS_FOR_LEAST_CALLS = 12, 0.3
_MOST_LOOPS, _BURSTS_TO_CONFIRM = 5, 3
# A call that opens a sample is expected to be slow, but not by this much.
_SLOWEST_WAKE_SECONDS = 0.003
_NOTABLE_STALL_SECONDS, _LONGEST_LOOP_SECONDS = 0.1, 0.5
# A throttled device gets these pauses to recover, after each of which the calls are made again.
_RECOVERY_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8)
RECOMPILED = "recompiled inside the clock; the kernel must not change its program between calls"


class Executor(Protocol):
    """All that the loop needs of the world."""

    targets: list[Target]

    def now(self) -> float: ...

    def pause(self, seconds: float) -> None: ...

    def probe(self, wait: bool) -> float | None:
        """Time a fixed loop on the CPUs, if a target runs there. With `wait`, first let a slow
        spell of the machine pass."""

    def load_meter(self) -> Callable[[float], Load]:
        """The load since this call, given the CPU time of the workers."""

    def fresh_workers(self, seconds_left: float) -> AbstractContextManager[int]:
        """One round's. Gives the generation of their servers."""

    def built(self, sides: Sequence[Side], check: bool) -> AbstractContextManager[None]:
        """Within it, each side's worker holds its case, or the side's record has failed."""

    def time(self, side: Side, request: Request[Timed]) -> Timed:
        """Raises Failure."""


def alternate(executor: Executor, samplers: list["Sampler"]) -> tuple[Load, float | None]:
    """Take one round's samples. Return the machine's load meanwhile, and the probe's time."""
    meter = executor.load_meter()
    # Between targets the machine's slow spells cancel, so only a lone one waits for them to pass.
    wait = len(executor.targets) == 1
    probes = [executor.probe(wait)]
    _each(samplers, Sampler.warm_up)
    # A B B A, so that a steady drift falls on all alike.
    while waiting := [sampler for sampler in samplers if sampler.has_time]:
        probes.append(executor.probe(wait))
        _each(waiting, Sampler.take_sample)
        samplers.reverse()
    probes.append(executor.probe(wait=False))
    _each(samplers, Sampler.watch)
    _each(samplers, Sampler.follow_bursts)
    load, known = meter(sum(sampler.cpu_seconds for sampler in samplers)), [*filter(None, probes)]
    return load, median_high(known) if known else None


def unthrottled(executor: Executor, side: Side, request: Request[Timed]) -> Timed:
    """The reply, from a device at full speed if it gets there."""
    record, reply = side.record, executor.time(side, request)
    for seconds in () if THROTTLED in record.flags else _RECOVERY_SECONDS:
        if reply.recompiled or not (reply.device and reply.device.throttled):
            break
        executor.pause(seconds)
        record.readings["retaken"] = (record.readings.get("retaken") or 0) + 1
        reply = executor.time(side, request)
    if reply.device:
        record.note_device(
            reply.device, sum(t.device.is_same(side.target.device) for t in executor.targets)
        )
    return reply


@dataclass
class Sampler:
    """Times one side."""

    executor: Executor
    side: Side
    # How long to take samples for, and how long to look for bursts.
    seconds: float
    watch_seconds: float
    # A first guess at the seconds of a call.
    per_call: float = inf
    # The mean call of each sample, and how long the sample took.
    samples: list[float] = field(default_factory=list)
    durations: list[float] = field(default_factory=list)
    # Every call that was timed after the memory had settled, in order.
    blocks: list[TimedBlock] = field(default_factory=list)
    replies: list[Timed] = field(default_factory=list)
    burst_loop: BurstLoop | None = None

    def __post_init__(self) -> None:
        self._random = Random(len(self.side.record.samples))

    def _ask(self, request: Request[Timed]) -> list[TimedBlock]:
        self.replies.append(reply := unthrottled(self.executor, self.side, request))
        if reply.recompiled:
            self.side.record.flags.add("recompiled")
            raise Failure("error", RECOMPILED)
        return reply.blocks

    @property
    def cpu_seconds(self) -> float:
        """Between the requests too, where the worker reads them and its threads still spin."""
        if not self.replies:
            return 0.0
        first, last = self.replies[0], self.replies[-1]
        return last.process_seconds - first.process_seconds + first.usage.cpu_seconds

    @property
    def _cost(self) -> float:
        """Of one call to the run: emptying the caches before it can take far longer than it."""
        return self.per_call + (self.replies[-1].prelude_seconds if self.replies else 0.0)

    @property
    def _block_calls(self) -> int:
        seconds = self.replies[-1].block_seconds if self.replies else BLOCK_SECONDS
        return block_calls(self._cost, seconds)

    @property
    def _is_long(self) -> bool:
        return self.per_call > LONG_SECONDS

    def warm_up(self) -> None:
        first, record = self.side.first, self.side.record
        known = record.seconds
        # A slow call is too costly to throw away, if being the first did not make it slower.
        if first and known and DEAR_SECONDS < first.seconds < stats.CLOSE * known:
            self.blocks = [TimedBlock(1, first.seconds)]
            record.usage += first
        elif known and known > LONG_SECONDS and record.usual_faults < inf:
            for _ in range(PATIENT_BLOCKS):
                self.blocks = self._ask(Loop(blocks=1, calls=1))
                if not self.replies[-1].usage.was_cold(record.usual_faults):
                    break
        else:
            self.blocks = self._ask(WarmUp())
        self.per_call = min(stats.usual_call(self.blocks), known or inf)
        if self._is_long:
            self.samples, self.durations = [self.blocks[-1].per_call], [self.blocks[-1].seconds]

    @property
    def has_time(self) -> bool:
        if self.side.record.status != "ok":
            return False
        # A lone call may have stalled, unless earlier rounds or the call before it bear it out.
        first = self.side.first if self.replies else None
        known = self.side.record.seconds or (first.seconds if first else 0.0)
        if len(self.samples) < 2 and not (self.samples and self.samples[0] < stats.SLOW * known):
            return True
        # Nor may a stall use up the time.
        spent = sum(self.durations) - max(self.durations) + median_low(self.durations)
        return spent + self._cost / 2 < max(self.seconds, self._seconds_if_disturbed)

    @property
    def _seconds_if_disturbed(self) -> float:
        earlier = self.side.record.seconds or inf
        if median(stats.split(self.samples)[0]) > stats.SLOW * earlier:
            return _SETTLING_SECONDS
        return 0.0 if stats.agree(self.samples) else _UNEVEN_SECONDS

    def take_sample(self) -> None:
        cost, size = self._cost, self._block_calls
        seconds = min(max(_SAMPLE_SECONDS, _SAMPLE_CALLS * cost), _LONGEST_SAMPLE_SECONDS)
        timed = max(round(seconds / cost / size), 1)
        waking = 0
        if cost < _LONGEST_SAMPLE_SECONDS:
            # A varying number, or a burst that comes every so many calls could always fall there.
            waking = ceil(_WAKE_SECONDS / cost / size) + (self._random.random() < 0.25)
        blocks = self._ask(Loop(blocks=waking + timed, calls=size))
        self.samples.append(joined(blocks[waking:]).per_call)
        self.durations.append(self.replies[-1].usage.seconds)
        usual = self.per_call * size
        for block in blocks[:waking]:
            excused = block.seconds < usual + _SLOWEST_WAKE_SECONDS
            self.blocks.append(
                TimedBlock(size, max(usual, blocks[-1].seconds)) if excused else block
            )
        self.blocks += blocks[waking:]
        if self.samples[-1] * stats.SLOW**2 < self.per_call and self._is_long:  # the guess stalled
            self.per_call = self.samples[-1]

    def _loop(self, calls: float) -> list[TimedBlock]:
        size = self._block_calls
        return self._ask(Loop(blocks=ceil(calls / size), calls=size))

    def watch(self) -> None:
        """Go on calling, for slow calls that are too rare to fall in the samples."""
        if not self.watch_seconds:
            return
        least = min(_LEAST_WATCHED_CALLS, _SECONDS_FOR_LEAST_CALLS // self._cost)
        if (lacking := least - joined(self.blocks).calls) > 0:
            self.blocks += self._loop(lacking)
        # In doubling steps, as the code may stall so often that a whole loop would take very long.
        while (
            left := self.watch_seconds - sum(r.usage.seconds for r in self.replies)
        ) > self._cost:
            self.blocks += self._loop(min(left / self._cost, joined(self.blocks).calls))

    def follow_bursts(self) -> None:
        """If some calls were slow, see in an unbroken loop whether they come back."""
        record, suspect = self.side.record, stats.find_bursts(self.blocks)
        if expected := record.expected_bursts:
            calls, size = 2 * expected.period, expected.burst_seconds
        elif suspect:
            calls, size = 0, suspect.longest_seconds
        else:
            return
        is_stall = bool(suspect and suspect.longest_seconds > _NOTABLE_STALL_SECONDS)
        if is_stall and not record.stalls:
            # A worker's first stall may come far sooner than its next.
            calls = max(calls, ceil(min(size, _LONGEST_LOOP_SECONDS) / self._cost))
        # The machine makes short, irregular bursts all the time. They get only one loop to return.
        persist = expected or is_stall or (suspect and suspect.regular)
        meter, cpu_seconds = self.executor.load_meter(), self.cpu_seconds
        blocks: list[TimedBlock] = []
        for _ in range(_MOST_LOOPS):
            blocks += self._loop(max(calls, joined(self.blocks).calls))
            found = stats.find_bursts(blocks, size)
            if found and len(found.starts) >= _BURSTS_TO_CONFIRM:
                load = meter(self.cpu_seconds - cpu_seconds)
                taken = max(load.other_seconds, 0) + load.stolen_seconds
                if found.regular or taken < found.extra_seconds / 2:
                    mean = stats.whole_periods(blocks, found).per_call
                    period = joined(blocks).calls // len(found.starts)
                    self.burst_loop = BurstLoop(mean, period, found.longest_seconds)
                    return
                break
            if not (found or persist):
                break
        self.burst_loop = BurstLoop(joined(blocks).per_call)
        if is_stall and suspect:
            record.stalls.append(suspect.longest_seconds)

    def commit(self) -> None:
        record = self.side.record
        record.add_round(self.samples, self.burst_loop)
        for reply in self.replies[0 if len(self.replies) == 1 else 1 :]:
            record.add_usage(reply.usage)
            record.note_readings(reply.readings)
            record.latencies.update(dict(reply.latencies))


def _each(samplers: Sequence[Sampler], step: Callable[[Sampler], None]) -> None:
    """A side that fails drops out, and the others go on."""
    for sampler in samplers:
        if sampler.side.record.status == "ok":
            with sampler.side.failing_alone():
                step(sampler)
