"""Build a suite's case on each target, and compare its calls with the float64 reference.

Results that have passed are known by their checksum, so later rounds seldom need the reference.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from traceback import format_exc

from xbench.engine.checking import Checker
from xbench.engine.records import Record, Side, live
from xbench.engine.workers import messages as m
from xbench.engine.workers.arrays import take_arrays
from xbench.engine.workers.client import Client, Failure
from xbench.engine.workers.memory import release_free_memory
from xbench.engine.workers.timing import SLOW_CALL_SECONDS
from xbench.errors import Unsupported, one_line
from xbench.graph.values import Draw
from xbench.lowering.case import Case
from xbench.spec.targets import Target
from xbench.verify.oracle import Observation, PassedCall
from xbench.verify.tolerance import Outcome, tolerance
from xbench.workloads.suite.checks.base import Check
from xbench.workloads.suite.checks.choice import (
    check_for,
    is_whole,
    layers_of,
    second_draw,
    wide_case,
)
from xbench.workloads.suite.checks.wiring import WiringCheck
from xbench.workloads.suite.compile_cache import CompileCaches
from xbench.workloads.suite.footprint import host_bytes

# A plugin's op brings its own reference, which may be at fault.
_REFERENCE_ERRORS = (ArithmeticError, LookupError, NotImplementedError, TypeError, ValueError)


class _Checks:
    """A cache of one case's checks by dtype and draw, so that targets share their references."""

    def __init__(self) -> None:
        self._made: dict[tuple[str, Draw], Check] = {}

    def of(self, case: Case, draw: Draw = "usual") -> Check:
        if (case.dtype, draw) not in self._made:
            made = check_for(case) if draw == "usual" else self.of(case).on(draw)
            self._made[case.dtype, draw] = made
        return self._made[case.dtype, draw]

    @contextmanager
    def computing(self, wanted: Iterable[tuple[Case, Draw]]) -> Iterator[None]:
        """Compute the `wanted` references on another thread while the block compiles in workers."""
        # An error is left in its future. It comes again when the check asks for that reference.
        with ThreadPoolExecutor(1) as thread:
            for case, draw in wanted:
                thread.submit(self.of(case, draw).reference)
            try:
                yield
            except KeyboardInterrupt:
                thread.shutdown(cancel_futures=True)
                raise


class SuiteChecker(Checker):
    """The checker that compares the calls of a suite's rows with the float64 reference."""

    def __init__(self, clients: Sequence[Client]) -> None:
        super().__init__(clients)
        # The outcome of each check's extra, untimed cases, by target and `before_key`.
        self._outcomes: dict[tuple[str, str], Outcome | None] = {}
        # The record of every layer that was checked, by `_layer_key`.
        self._layers: dict[tuple[str, str], Record] = {}
        self._caches = CompileCaches()

    def _layer_key(self, target: Target, case: Case) -> tuple[str, str]:
        """Return the key under which a layer's check on a target is remembered, so it runs once."""
        return target.id, case.key

    def host_bytes(self, sides: Sequence[Side[Case]]) -> int:
        return host_bytes([side.case for side in sides], [side.target.device for side in sides])

    def untimed(self, sides: Sequence[Side[Case]]) -> None:
        """Run all the checks of a first round on a case that is not timed."""
        self.before_timing(sides)
        self.together({side: m.WarmUp() for side in live(sides)})
        self.after_timing(sides)
        self.together({side: m.Release(collect=False, trim=False) for side in live(sides)})
        self.after_release(sides, first_round=True)

    def before_timing(self, sides: Sequence[Side[Case]]) -> None:
        self._require_layers(sides)
        checks = _Checks()
        before_outcomes, built = {}, {}
        draws = [(s.case, draw) for s in live(sides) for draw in ("usual", second_draw(s.case))]
        with ExitStack() as caches:
            with checks.computing(draws):
                for side in live(sides):
                    if not is_whole(side.case):
                        key = self._layer_key(side.target, replace(side.case, files={}))
                        self._layers[key] = side.record
                    with self._recording_errors(side):
                        earlier = map(check_for, side.case.at_each_shape[:-1])
                        each = chain(earlier, [checks.of(side.case)])
                        before_outcomes[side] = [self._before(side, check) for check in each]
                        client = self._clients[side.target.id]
                        caches.enter_context(self._caches.for_first_call(client, side.case))
                        built[side] = self._build(side, checked=True)
            # A first call is timed, so it has the machine to itself.
            for side in live(sides):
                with self._recording_errors(side):
                    self._first_calls(
                        side, built[side], checks.of(side.case), before_outcomes[side]
                    )
        for side in live(sides):
            with self._recording_errors(side):
                self._second_draw(side, checks)
        # The float32 targets must also agree with each other on a whole network.
        float32_sides = [s for s in live(sides) if s.case.dtype == "float32" and not s.target.tf32]
        summaries = [side.record.passed["usual"].summary for side in float32_sides]
        for side, summary in zip(float32_sides, summaries, strict=True):
            if isinstance(check := checks.of(side.case), WiringCheck):
                with self._recording_errors(side):
                    if (outcome := check.blame(summary, summaries)).failure:
                        raise self._failure(side, outcome, 1)

    def after_timing(self, sides: Sequence[Side[Case]]) -> None:
        checks = _Checks()
        asked = {}
        for side in live(sides):
            passed = {} if side.case.graph.random else side.record.passed
            asked[side] = m.Recheck(
                draw=second_draw(side.case),
                show=_shown(checks.of(side.case)),
                known={draw: seen.checksum for draw, seen in passed.items()},
            )
        for side, reply in self.together(asked).items():
            if reply.arrays:
                with self._recording_errors(side):
                    self._later_call(side, checks, reply)

    def after_release(self, sides: Sequence[Side[Case]], first_round: bool) -> None:
        """In the first round, check a layer on wide inputs if its timed call could not take them.

        That needs a separate case. During the timing it would displace the timed case, and before
        the timing it would fill the compile cache and spoil the time of the first call.
        """
        if not first_round:
            return
        checks = _Checks()
        cases = {side: wide for side in live(sides) if (wide := wide_case(side.case))}
        for side, case in cases.items():
            self._caches.note(self._clients[side.target.id], case)
        with checks.computing((case, "usual") for case in cases.values()):
            runs = {side: m.SideRun(case=case.encode(), calls=1) for side, case in cases.items()}
            replies = self.together(runs)
        for side, reply in replies.items():
            with self._recording_errors(side):
                outcome = checks.of(cases[side]).judge(
                    [take_arrays(reply.arrays)], _has_tf32_limits(side)
                )
                if outcome.failure:
                    raise self._failure(side, outcome, 1, "wide")

    @contextmanager
    def _recording_errors(self, side: Side[Case]) -> Iterator[None]:
        """Turn any error in checking one target, including the reference's, into its row's
        failure."""
        with side.catching_failure():
            try:
                yield
            except Unsupported as reason:
                failure = reason.__cause__
                raise failure if isinstance(failure, Failure) else reason from None
            except MemoryError:
                message = "its reference does not fit; use a smaller --batch"
                raise Failure("out_of_memory", message) from None
            except _REFERENCE_ERRORS as error:
                message = f"its reference failed: {one_line(error)}"
                client = self._clients[side.target.id]
                raise client.failure("error", message, None, format_exc()) from None

    def _require_layers(self, sides: Sequence[Side[Case]]) -> None:
        """Check each layer of a network or group, whether or not the layer has a row. A layer that
        fails makes the whole fail."""
        for layers in zip(*(layers_of(side.case) for side in sides), strict=True):
            cases = {s: layer for s, layer in zip(sides, layers, strict=True) if s in live(sides)}
            unchecked = {
                key: Side(side.target, Record(), case)
                for side, (_, case) in cases.items()
                if (key := self._layer_key(side.target, case)) not in self._layers
            }
            if unchecked:
                self.untimed(list(unchecked.values()))
            for side, (name, case) in cases.items():
                layer = self._layers[self._layer_key(side.target, case)]
                if layer.status != "ok":
                    side.record.fail(layer.failure_of_whole(name, case.phase))

    def _first_calls(
        self,
        side: Side[Case],
        built: m.Built,
        last: Check,
        before_outcomes: Sequence[Outcome | None],
    ) -> None:
        """Make a case's first calls, and check them. With `vary` they are the first pass over the
        shapes: each shape has its own check, and `last` is that of the last shape."""
        client, record = self._clients[side.target.id], side.record
        tf32 = _has_tf32_limits(side)
        shapes = side.case.at_each_shape
        first = self._first_call(side, built, _shown(last))
        seconds = record.readings["first_call_seconds"] or 0.0
        errors = []
        for index, (case, before) in enumerate(zip(shapes, before_outcomes, strict=True)):
            check = last if case is side.case else check_for(case)
            call = m.Call(show=_shown(check), shape=index if case.varied else None)
            if index:
                first = client.ask(call)
                seconds += first.usage.seconds
            replies = [first, *(client.ask(call) for _ in range(check.calls - 1))]
            observed = [take_arrays(reply.arrays) for reply in replies]
            outcome = check.judge(observed, tf32)
            if before:
                outcome = replace(outcome, check=before.check, error=before.error)
            self._record_outcome(side, _with_shape_in_message(outcome, case), first.number)
            if outcome.error is not None:
                errors.append(outcome.error)
        record.check_error = max(errors, default=None)
        if tf32 and not side.target.tf32 and max(errors, default=0) > tolerance("float32"):
            record.flags.add("coarse")
        record.passed = {
            "usual": PassedCall(first.checksum, observed[0] if check.summarized else {})
        }
        if side.case.varied:
            record.readings.setdefault("first_pass_seconds", seconds)
            record.readings.setdefault("compilations", first.compilations)

    def _before(self, side: Side[Case], check: Check) -> Outcome | None:
        """Run a check's extra, untimed cases once for each target, and record the outcome."""
        if (key := (side.target.id, check.before_key)) not in self._outcomes:
            self._outcomes[key] = check.before(partial(self._side_run, side), side.target.tf32)
            if is_whole(check.case):  # The reference has held all weights in float64.
                release_free_memory()
        if outcome := self._outcomes[key]:
            self._record_outcome(side, _with_shape_in_message(outcome, check.case))
        return outcome

    def _side_run(self, side: Side[Case], case: Case, calls: int) -> Observation:
        """Build another case on the same target, call it `calls` times, and return its results."""
        client = self._clients[side.target.id]
        self._caches.note(client, case)
        try:
            return take_arrays(client.ask(m.SideRun(case=case.encode(), calls=calls)).arrays)
        except Failure as failure:
            if failure.status == "unsupported":
                raise Unsupported(str(failure)) from failure
            raise

    def _second_draw(self, side: Side[Case], checks: _Checks) -> None:
        """Check the built call on other values in the same buffers, which exposes cached
        results."""
        client = self._clients[side.target.id]
        draw = second_draw(side.case)
        client.ask(m.Refill(draw=draw))
        is_slow = side.first and side.first.seconds > SLOW_CALL_SECONDS
        if is_slow and draw == "new" and not side.case.files:
            return  # The timed calls get these values, and the last of them is checked.
        show = _shown(checks.of(side.case))
        for index, case in enumerate(side.case.at_each_shape[:-1]):
            reply = client.ask(m.Call(show=show, shape=index))
            self._judge_later(side, check_for(case).on(draw), reply, {})
        self._later_call(side, checks, client.ask(m.Call(show=show, keep=True)))
        client.ask(m.Refill(draw="usual"))

    def _later_call(self, side: Side[Case], checks: _Checks, reply: m.Called) -> None:
        self._judge_later(side, checks.of(side.case, reply.draw), reply, side.record.passed)

    def _judge_later(
        self, side: Side[Case], check: Check, reply: m.Called, passed: dict[Draw, PassedCall]
    ) -> None:
        """Check a call after the first. Raise Failure if it is wrong, or else add it to
        `passed`."""
        observed = take_arrays(reply.arrays)
        outcome = check.judge_later(observed, reply.checksum, passed, _has_tf32_limits(side))
        # Wide inputs may be more than a dtype can take, and the usual ones have passed.
        if outcome.failure or (outcome.doubt and reply.draw != "wide"):
            raise self._failure(
                side, _with_shape_in_message(outcome, check.case), reply.number, reply.draw
            )
        passed.setdefault(
            reply.draw, PassedCall(reply.checksum, observed if check.summarized else {})
        )

    def _record_outcome(self, side: Side[Case], outcome: Outcome, call: int | None = None) -> None:
        """Store a check's outcome in the row's record, and raise Failure unless the check
        passed."""
        side.record.check, side.record.check_error = outcome.check, outcome.error
        if outcome.from_float is not None:
            side.record.readings["quantization_error"] = outcome.from_float
        if outcome.failure or outcome.doubt:
            raise self._failure(side, outcome, call)


def _has_tf32_limits(side: Side[Case]) -> bool:
    """Return whether a row is checked with TF32's looser limits.

    Besides TF32 targets, this covers a float32 5×5 convolution on an accelerator: an autotuner may
    pick Winograd's method with tiles that lose as many digits. Smaller tiles and FFTs stay within
    float32's limit.
    """
    case = side.case
    op = next((node.op for node in case.graph.nodes), None)
    window = (getattr(op, "kernel", None), getattr(op, "stride", None))
    winograd = window == ((5, 5), (1, 1)) and case.flops > 0 and not is_whole(case)
    return side.target.tf32 or (
        winograd and case.dtype == "float32" and not side.target.device.is_host
    )


def _with_shape_in_message(outcome: Outcome, case: Case) -> Outcome:
    """Add the input shapes to a failure's message, if the case varies its shapes."""
    if not (case.varied and outcome.failure):
        return outcome
    shapes = " and ".join(str(list(tensor.shape)) for tensor in case.graph.inputs.values())
    return replace(outcome, failure=f"on input {shapes}, {outcome.failure}")


def _shown(check: Check) -> m.Shown:
    """Return what a worker must send for this check: whole arrays, or only their summaries."""
    return "summary" if check.summarized else "arrays"
