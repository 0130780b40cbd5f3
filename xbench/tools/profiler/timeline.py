"""The profiler's clock: it charges each moment to a module, to another part, or to nothing."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from threading import get_ident
from time import perf_counter
from typing import Any, Literal, NoReturn

from xbench.errors import InputError
from xbench.plugin.profiling import Part, Probe
from xbench.tools.profiler.tree import ModuleNode, ModuleTree

Phase = Literal["forward", "backward"] | Part


@dataclass(eq=False, slots=True)
class Span:
    phase: Phase
    # None for a part of the step that lies outside the model.
    place: ModuleNode | None
    # Set for the gradient of one op; None for a module's call.
    op: str | None = None
    run: object = None
    start: float = 0.0
    end: float = 0.0
    # Up to this moment its time is charged; and the seconds charged to all spans by then.
    settled: float = 0.0
    charged: float = 0.0


class Timeline:
    """The `Recorder` that probes report to. It keeps sums alone, unless `keep_spans` is set."""

    def __init__(
        self,
        probe: Probe,
        batch: int | None = None,
        keep_spans: bool = False,
        clock: Callable[[], float] = perf_counter,
    ) -> None:
        self.tree = ModuleTree(probe)
        self.spans: list[Span] = []
        # None once a call of the model has shown no batch size.
        self.samples: int | None = 0
        # By part, for those that were seen.
        self.parts: dict[str, float] = {}
        # It starts when the model returns, and is the loss if a gradient of the model follows.
        self._since_model: Span | None = None
        self.calls_on_other_threads = 0
        self.refusal: str | None = None
        self.started = 0.0
        self._stopped = 0.0
        self.probe, self._batch, self._keep_spans, self._clock = probe, batch, keep_spans, clock
        # None unless it is running.
        self._thread: int | None = None
        self._open: list[Span] = []
        self._charged = 0.0
        self._last_of_run: Span | None = None
        self._latest_places: dict[int, ModuleNode] = {}

    def start(self) -> None:
        self.started = self._now()
        self._thread = get_ident()

    def stop(self) -> None:
        self._thread = None
        self._open.clear()
        self._stopped = self._now()

    @property
    def seconds(self) -> float:
        return (self._stopped if self._thread is None else self._now()) - self.started

    def enter(self, module: Any, inputs: Any, in_backward: bool = False) -> Span | None:
        if self._thread is None:
            return None
        # A device's backward pass may have a thread of its own, which the loop waits for.
        if not in_backward:
            if get_ident() != self._thread:
                self.calls_on_other_threads += module is self.tree.root.module
                return None
            self._drop_failed()
        caller = self._open[-1].place if self._open and self._open[-1].op is None else None
        place = self._latest_places.get(id(module)) if in_backward and not caller else None
        place = place or self.tree.place(module, caller)
        if place is None:
            return None
        if not in_backward:
            place.calls += 1
            self._since_model = None
            self._latest_places[id(module)] = place
            if place is self.tree.root and not caller and self.samples is not None:
                batch = self._batch or self.probe.samples(inputs)
                self.samples = None if batch is None else self.samples + batch
        return self._begin(Span("backward" if in_backward else "forward", place))

    def enter_backward(self, call: Span, op: str, run: object = None) -> Span | None:
        if self._thread is None:
            return None
        if loss := self._since_model:
            self._since_model = None
            if (now := self._now()) > loss.start:
                self._settle(loss, now)
                self.spans += [loss] if self._keep_spans else []
        span = self._begin(Span("backward", call.place, op, run))
        if run is not None and self._last_of_run and self._last_of_run.run == run:
            # Between two ops the framework sums gradients and frees what the first had saved.
            self._settle(self._last_of_run, span.start)
            self._last_of_run, span.charged = None, self._charged
        return span

    def enter_part(self, part: Part) -> Span | None:
        if get_ident() != self._thread:
            return None
        self._drop_failed()
        # What a module calls is its own time, and an iterator may wrap another.
        if any(span.phase in ("forward", part) for span in self._open):
            return None
        return self._begin(Span(part, None))

    def leave(self, span: Span | None, output: Any = None) -> None:
        if span is None or span not in self._open:
            return
        del self._open[self._open.index(span) :]
        self._settle(span, self._now())
        if span.place and span.place.shape is None:
            span.place.shape = _first_shape(output)
        if span.phase == "forward" and not any(other.place for other in self._open):
            start, charged = span.end, self._charged
            self._since_model = Span("loss", None, start=start, settled=start, charged=charged)
        if span.run is not None:
            self._last_of_run = span
        if self._keep_spans:
            self.spans.append(span)

    def refuse(self, reason: str) -> NoReturn:
        self.refusal = reason
        raise InputError(reason)

    def _now(self) -> float:
        self.probe.sync()
        return self._clock()

    def _begin(self, span: Span) -> Span:
        self._open.append(span)
        span.charged = self._charged
        span.start = span.settled = self._now()
        return span

    def _settle(self, span: Span, now: float) -> None:
        """Charge `span` with the time up to `now` that no span within it has taken."""
        own = max(now - span.settled - (self._charged - span.charged), 0.0)
        self._charged += own
        span.end, span.settled, span.charged = now, now, self._charged
        if span.place is None:
            self.parts[span.phase] = self.parts.get(span.phase, 0.0) + own
        elif span.phase == "forward":
            span.place.forward += own
        else:
            span.place.backward += own

    def _drop_failed(self) -> None:
        """A gradient that raised was never left, and nobody knows when it ended."""
        while self._open and self._open[-1].op is not None:
            self._open.pop()


def _first_shape(output: Any) -> list[int] | None:
    items = list(output.values()) if isinstance(output, Mapping) else output
    if isinstance(items, list | tuple):
        return next((shape for shape in map(_first_shape, items) if shape is not None), None)
    with suppress(AttributeError, RuntimeError, TypeError):  # it is no tensor, or a ragged one
        return [int(size) for size in output.shape]
    return None
