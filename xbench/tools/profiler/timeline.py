"""The profiler's clock, which charges time to modules and to the other parts of a step."""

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
    """One timed interval of a profile: a module's call, an op's gradient, or a part of the step."""

    phase: Phase
    # This is None for a part of the step that lies outside the model.
    node: ModuleNode | None
    # The name of the op whose gradient this is, or None for any other span.
    op: str | None = None
    run: object = None
    start: float = 0.0
    end: float = 0.0
    # The span's time has been charged up to this moment.
    charged_until: float = 0.0
    # The seconds that had been charged to all spans by that moment.
    total_charged: float = 0.0


class Timeline:
    """The `Recorder` that probes report to, which sums the time of each module and part of a step.

    With `keep_spans`, it also keeps every span, for a trace.
    """

    def __init__(
        self,
        probe: Probe,
        batch: int | None = None,
        keep_spans: bool = False,
        clock: Callable[[], float] = perf_counter,
    ) -> None:
        self.tree = ModuleTree(probe)
        self.spans: list[Span] = []
        # The samples that the model was given, or None once a call has shown no batch size.
        self.samples: int | None = 0
        # The seconds of each part of the step that was seen, such as "data".
        self.parts: dict[str, float] = {}
        # This span starts when the model returns. It is the loss if the model's gradient follows.
        self._possible_loss: Span | None = None
        self.calls_on_other_threads = 0
        self.refusal: str | None = None
        self.started = 0.0
        self._stopped = 0.0
        self.probe = probe
        self._batch = batch
        self._keep_spans = keep_spans
        self._clock = clock
        # The id of the profiled thread, or None unless the profile is running.
        self._thread: int | None = None
        self._open: list[Span] = []
        self._total_charged = 0.0
        self._last_of_run: Span | None = None
        self._latest_nodes: dict[int, ModuleNode] = {}

    def start(self) -> None:
        self.started = self._now()
        self._thread = get_ident()

    def stop(self) -> None:
        self._thread = None
        self._open.clear()
        self._stopped = self._now()

    @property
    def seconds(self) -> float:
        """The seconds from the profile's start to its stop, or to now if it is still running."""
        return (self._stopped if self._thread is None else self._now()) - self.started

    def enter(self, module: Any, inputs: Any, in_backward: bool = False) -> Span | None:
        if self._thread is None:
            return None
        # A device's backward pass may have a thread of its own, which the loop waits for.
        if not in_backward:
            if get_ident() != self._thread:
                if module is self.tree.root.module:
                    self.calls_on_other_threads += 1
                return None
            self._drop_failed()
        caller = self._open[-1].node if self._open and self._open[-1].op is None else None
        node = self._latest_nodes.get(id(module)) if in_backward and not caller else None
        node = node or self.tree.node_for(module, caller)
        if node is None:
            return None
        if not in_backward:
            node.calls += 1
            self._possible_loss = None
            self._latest_nodes[id(module)] = node
            if node is self.tree.root and not caller and self.samples is not None:
                batch = self._batch or self.probe.samples(inputs)
                self.samples = None if batch is None else self.samples + batch
        return self._begin(Span("backward" if in_backward else "forward", node))

    def enter_backward(self, call: Span, op: str, run: object = None) -> Span | None:
        if self._thread is None:
            return None
        if loss := self._possible_loss:
            self._possible_loss = None
            if (now := self._now()) > loss.start:
                self._charge(loss, now)
                if self._keep_spans:
                    self.spans.append(loss)
        span = self._begin(Span("backward", call.node, op, run))
        if run is not None and self._last_of_run and self._last_of_run.run == run:
            # Between two ops the framework sums gradients and frees what the first had saved.
            self._charge(self._last_of_run, span.start)
            self._last_of_run = None
            span.total_charged = self._total_charged
        return span

    def enter_part(self, part: Part) -> Span | None:
        if get_ident() != self._thread:
            return None
        self._drop_failed()
        # A part inside a module's call is the module's own time. A part inside the same part,
        # as when one iterator wraps another, is already being timed.
        if any(span.phase in ("forward", part) for span in self._open):
            return None
        return self._begin(Span(part, None))

    def leave(self, span: Span | None, output: Any = None) -> None:
        if span is None or span not in self._open:
            return
        del self._open[self._open.index(span) :]
        self._charge(span, self._now())
        if span.node and span.node.shape is None:
            span.node.shape = _first_shape(output)
        if span.phase == "forward" and not any(other.node for other in self._open):
            self._possible_loss = Span(
                "loss",
                None,
                start=span.end,
                charged_until=span.end,
                total_charged=self._total_charged,
            )
        if span.run is not None:
            self._last_of_run = span
        if self._keep_spans:
            self.spans.append(span)

    def refuse(self, reason: str) -> NoReturn:
        self.refusal = reason
        raise InputError(reason)

    def _now(self) -> float:
        """Wait for the device, and then read the clock."""
        self.probe.sync()
        return self._clock()

    def _begin(self, span: Span) -> Span:
        self._open.append(span)
        span.total_charged = self._total_charged
        span.start = span.charged_until = self._now()
        return span

    def _charge(self, span: Span, now: float) -> None:
        """Charge `span` with the time up to `now` that no span within it has taken."""
        own = max(now - span.charged_until - (self._total_charged - span.total_charged), 0.0)
        self._total_charged += own
        span.end = span.charged_until = now
        span.total_charged = self._total_charged
        if span.node is None:
            self.parts[span.phase] = self.parts.get(span.phase, 0.0) + own
        elif span.phase == "forward":
            span.node.forward += own
        else:
            span.node.backward += own

    def _drop_failed(self) -> None:
        """Discard open gradient spans. Their ops raised, so the time at which they ended is
        unknown."""
        while self._open and self._open[-1].op is not None:
            self._open.pop()


def _first_shape(output: Any) -> list[int] | None:
    """Return the shape of the first tensor in a nested output, or None if there is no tensor."""
    items = list(output.values()) if isinstance(output, Mapping) else output
    if isinstance(items, list | tuple):
        return next((shape for shape in map(_first_shape, items) if shape is not None), None)
    with suppress(AttributeError, RuntimeError, TypeError):  # not a tensor, or a ragged one
        return [int(size) for size in output.shape]
    return None
