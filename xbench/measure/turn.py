"""One case in one round: build it on each target, check it, then let the targets take turns."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from xbench.errors import one_line
from xbench.lowering.case import Case
from xbench.measure.footprint import host_bytes
from xbench.measure.load import LoadMeter
from xbench.measure.machine import available_bytes, usable_cpus
from xbench.measure.processes import Failure, TargetProcess
from xbench.measure.records import Measurement, Record
from xbench.plugin.adapter import Unsupported
from xbench.verify.base import Check, Observation
from xbench.verify.choice import check_for, combined
from xbench.verify.tolerance import Outcome
from xbench.verify.wiring import WiringCheck, disagreements
from xbench.worker.protocol import Message, take_arrays
from xbench.worker.timing import LONG_SECONDS, SLICE_SECONDS

_TINY_SECONDS = 0.0002
_RETAKES = 1
_LARGE_BYTES = 2**30
RECOMPILED = "recompiled inside the clock; the kernel must not change its program between calls"


@dataclass
class _Side:
    """One target's part."""

    process: TargetProcess
    record: Record
    case: Case
    # Replies that hold samples.
    taken: list[Message] = field(default_factory=list)
    # Its first call was its sample.
    done: bool = False
    unweighed: bool = False
    summary: Observation | None = None

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self.record.fail(failure.status, str(failure))


def slices_for(seconds_per_call: float, sampling_seconds: float) -> int:
    if seconds_per_call > LONG_SECONDS:  # its warm-up call was its first sample
        return int(2 * sampling_seconds / seconds_per_call)
    if seconds_per_call < _TINY_SECONDS:  # a slice holds hundreds of its calls
        sampling_seconds /= 2
    return 2 * max(1, round(sampling_seconds / max(seconds_per_call, SLICE_SECONDS) / 2))


def turn_order(slices: Sequence[int]) -> Iterator[int]:
    """A B B A, so that a steady drift falls on all alike."""
    for turn in range(max(slices, default=0)):
        waiting = [index for index, count in enumerate(slices) if count > turn]
        yield from reversed(waiting) if turn % 2 else waiting


class Turns:
    def __init__(
        self,
        processes: Sequence[TargetProcess],
        ensure_worker: Callable[[TargetProcess], None],
        sampling_seconds: float,
    ) -> None:
        self._processes, self._ensure_worker = processes, ensure_worker
        self._sampling_seconds = sampling_seconds
        self._cpus = usable_cpus()[: max(process.target.threads for process in processes)]
        # Retaking is given up while the load stays, or it would only treble the run.
        self._load_stays = False
        self._outcomes: dict[tuple[str, str], Outcome | None] = {}

    def _sides(self, measurement: Measurement) -> list[_Side]:
        live = measurement.live
        return [
            _Side(process, live[process.target.id], measurement.case_for(process.target))
            for process in self._processes
            if process.target.id in live
        ]

    def check(self, measurement: Measurement) -> None:
        """Check the case, and do not time it."""
        self._prepare_all(self._sides(measurement), check=True)

    def take(self, measurement: Measurement) -> None:
        """Add one round to each target's record, or mark it as failed."""
        sides = self._sides(measurement)
        needed = host_bytes([s.case for s in sides], [s.process.target.device for s in sides])
        if not measurement.checked and needed > available_bytes():
            sizes = f"{needed / 1e9:,.1f} GB and {available_bytes() / 1e9:,.1f} GB are free"
            for side in sides:
                side.record.fail("out_of_memory", f"needs at least {sizes}; use a smaller --batch")
            return
        # Going first is a small advantage or handicap, so it goes round.
        shift = measurement.rounds % len(sides)
        sides = sides[shift:] + sides[:shift]
        self._prepare_all(sides, check=not measurement.checked)
        disturbed = self._sample(sides)
        for side in _live(sides):
            with side.failing_alone():
                if side.unweighed:
                    side.record.peak_bytes = side.process.ask("call", weigh=True)["peak_bytes"]
        for side in _live(sides):
            _commit(side, disturbed)
        measurement.checked = True
        for side in sides:
            with suppress(Failure):
                side.process.ask("release", thoroughly=needed > _LARGE_BYTES)

    def _prepare_all(self, sides: list[_Side], check: bool) -> None:
        checks = {side.case.dtype: check_for(side.case) for side in sides} if check else {}
        for side in sides:
            with side.failing_alone():
                self._ensure_worker(side.process)
                try:
                    self._prepare(side, checks.get(side.case.dtype))
                except MemoryError:
                    raise Failure(
                        "out_of_memory", "its reference does not fit; use a smaller --batch"
                    ) from None
                except (
                    ArithmeticError,
                    LookupError,
                    NotImplementedError,
                    TypeError,
                    ValueError,
                ) as error:
                    # A plugin's op brings its own reference, which may be at fault.
                    raise Failure("error", f"its reference failed: {one_line(error)}") from None
        float32 = checks.get("float32")
        if isinstance(float32, WiringCheck) and float32.comparable_across_targets:
            alike = {
                side.process.target.id: side
                for side in _live(sides)
                if side.case.dtype == "float32" and not side.process.target.tf32
            }
            summaries = {target: side.summary or {} for target, side in alike.items()}
            for target, message in disagreements(summaries).items():
                alike[target].record.fail("mismatch", message)

    def _before(self, check: Check, process: TargetProcess) -> Outcome | None:
        key = (process.target.id, check.before_key)
        if key not in self._outcomes:
            try:
                self._outcomes[key] = check.before(partial(_side_run, process), process.target.tf32)
            except Unsupported as reason:
                raise Failure("unsupported", str(reason)) from None
        return self._outcomes[key]

    def _prepare(self, side: _Side, check: Check | None) -> None:
        process, record, tf32 = side.process, side.record, side.process.target.tf32
        before = self._before(check, process) if check else None
        if before:
            _record_check(record, before)
        built = process.ask("build", case=side.case.encode(), checked=bool(check))
        show = check and ("summary" if check.summarized else "arrays")
        first = process.ask("call", show=show, weigh=bool(check) and built["ready"])
        if check:
            replies = [first, *(process.ask("call", show=show) for _ in range(check.calls - 1))]
            observed = [take_arrays(reply["arrays"]) for reply in replies]
            _record_check(record, combined(before, check.judge(observed, tf32)))
            side.summary = observed[0] if check.summarized else None
            record.first_call_seconds = (
                record.first_call_seconds or built["seconds"] + first["seconds"]
            )
            record.peak_bytes = first.get("peak_bytes")
        representative = built["ready"] and first["seconds"] > 2 * LONG_SECONDS
        side.unweighed = bool(check) and not representative
        if representative and not first["cold"]:
            side.taken, side.done = [{**first, "samples": [first["seconds"]]}], True

    def _sample(self, sides: list[_Side]) -> bool:
        """Returns whether other load spoiled even the last attempt."""
        for _ in range(1 if self._load_stays else 1 + _RETAKES):
            waiting = [side for side in _live(sides) if not side.done]
            if not waiting:
                return self._load_stays
            meter = LoadMeter(self._cpus)
            if not meter.disturbed(self._interleave(waiting)):
                self._load_stays = False
                return False
        self._load_stays = True
        return True

    def _interleave(self, sides: list[_Side]) -> float:
        """Returns the CPU time that the workers used."""
        replies = []
        slices = [0] * len(sides)
        for index, side in enumerate(sides):
            with side.failing_alone():
                replies.append(reply := side.process.ask("warm_up"))
                side.taken = [reply] if reply["samples"][0] > LONG_SECONDS else []
                slices[index] = slices_for(reply["samples"][0], self._sampling_seconds)
        for index in turn_order(slices):
            side = sides[index]
            if side.record.status == "ok":
                with side.failing_alone():
                    replies.append(reply := side.process.ask("slice"))
                    side.taken.append(reply)
        return sum(r["usage"]["user_seconds"] + r["usage"]["system_seconds"] for r in replies)


def _live(sides: list[_Side]) -> list[_Side]:
    return [side for side in sides if side.record.status == "ok"]


def _side_run(process: TargetProcess, case: Case, calls: int) -> Observation:
    try:
        return take_arrays(process.ask("side_run", case=case.encode(), calls=calls)["arrays"])
    except Failure as failure:
        if failure.status == "unsupported":
            raise Unsupported(str(failure)) from None
        raise


def _record_check(record: Record, outcome: Outcome) -> None:
    record.check, record.check_error = outcome.check, outcome.error
    if outcome.failure:
        raise Failure("mismatch", outcome.failure)


def _commit(side: _Side, disturbed: bool) -> None:
    record = side.record
    if any(reply.get("recompiled") for reply in side.taken):
        record.flags.add("recompiled")
        record.fail("error", RECOMPILED)
        return
    samples = [seconds for reply in side.taken for seconds in reply["samples"]]
    record.samples.append([float(f"{seconds:.5g}") for seconds in samples])
    for reply in side.taken:
        record.usage.update(Counter(reply["usage"], calls=reply["calls"], seconds=reply["seconds"]))
    if disturbed:
        record.flags.add("load")
