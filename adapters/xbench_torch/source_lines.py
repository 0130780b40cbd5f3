"""Finds the line of the user's code that each torch op comes from, forward and backward."""

import gc
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.autograd.profiler import profile

from xbench.plugin import Activity, ClockMarks, Frame, LineProfiler, Origin

_GRADIENT = "autograd::engine::evaluate_function: "
_COMPILING = "entire_frame_compile"
_COPIES = ("aten::copy_", "aten::cat")
# These ops only copy. In any other op a copy is part of the work, as when a matrix product starts
# from a copy of its bias.
_ONLY_COPYING = re.compile(
    r"aten::(_to_copy|to|type_as|clone|contiguous|reshape|flatten|stack|repeat|\w+_backward)$"
)
_WAITS = ("aten::_local_scalar_dense", "aten::nonzero", "aten::equal")
_TRACEBACK_LINE = re.compile(r'File "(.+)", line (\d+), in (\S+)')
_KERNEL_COMMENT = re.compile(r"# \[Provenance debug handles\] (\S+):(\d+)")


@dataclass
class _ProfiledOp:
    """A time range in torch's profile, linked to the ranges around it and directly within it."""

    name: str
    start: float
    end: float
    event: Any
    parent: "_ProfiledOp | None" = None
    children: list["_ProfiledOp"] = field(default_factory=list)

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2

    @property
    def is_kernel(self) -> bool:
        is_op = "::" in self.name and not self.event.is_user_annotation()
        return is_op and not self.name.startswith(("autograd::", "torch::"))


class TorchLineProfiler(LineProfiler):
    """Records a call's ops with torch's profiler, so that `explain` can charge them to lines."""

    packages = ("torch", "keras")
    layer_packages = ("torch.nn", "keras.src.layers")

    def __init__(self, device_kind: str) -> None:
        self._device_kind = device_kind

    def record(self, call: Callable[[], Any]) -> Iterable[Activity]:
        marks = ClockMarks(torch._C._profiler._RecordFunctionFast)
        device = self._device_kind if self._device_kind in ("cuda", "xpu") else None
        # `torch.profiler` wraps this profiler, and first takes a second to import the compiler.
        with profile(use_device=device, use_kineto=True) as profiler:
            marks.mark()
            call()
            marks.mark()
        # `function_events` would take seconds to build its tree of Python objects.
        events = profiler.kineto_results.events()
        on_host = [event for event in events if event.device_type() == DeviceType.CPU]
        ranges = [(e.start_ns(), e.end_ns()) for e in on_host if e.name() == ClockMarks.NAME]
        seconds = marks.converter(ranges)
        ops = _nest_events(on_host, seconds)
        found = [*_regions(ops), *_compiler_notes()]
        if self._device_kind == "cpu":
            return [*found, *(piece for op in ops if op.is_kernel for piece in _own_work(op))]
        waits = [Activity("wait", op.name, op.start, op.start) for op in ops if op.name in _WAITS]
        return [*found, *waits, *_device_kernels(events, ops, seconds)]

    def generated_lines(self, file: str) -> Mapping[int, Activity]:
        """Return, by line number, the kernel that each line calls in a file that Inductor wrote."""
        stacks = self._kernel_stacks.get(Path(file).stem)
        if stacks is None:
            return {}
        found = {}
        waiting = None  # This holds the comment that announces the next kernel.
        for number, text in enumerate(Path(file).read_text().splitlines(), 1):
            if comment := _KERNEL_COMMENT.search(text):
                waiting = comment
            elif waiting and waiting[1] in text and not text.lstrip().startswith("#"):
                name, tracebacks = waiting[1], stacks.get(f"{waiting[1]}:{waiting[2]}", ())
                origins = tuple(Origin(_stack(traceback)) for traceback in tracebacks)
                # The profiler sees ATen's ops and a device's kernels, and not Inductor's C++.
                kind: Any = "kernel" if name.startswith("cpp_") else "region"
                found[number] = Activity(kind, name, origins=origins)
                waiting = None
        return found

    @cached_property
    def _kernel_stacks(self) -> dict[str, dict[str, list[str]]]:
        """The tracebacks of each Inductor kernel's ops, by the graph's file name and the kernel."""
        inductor = sys.modules.get("torch._inductor.output_code")
        if not inductor:
            return {}
        graphs = (one for one in gc.get_objects() if type(one) is inductor.CompiledFxGraph)
        return {
            graph.cache_key: json.loads(graph.inductor_provenance_stack_traces_str or "{}")
            for graph in graphs
        }


def _stack(traceback: str) -> tuple[Frame, ...]:
    return tuple(Frame(file, int(n), name) for file, n, name in _TRACEBACK_LINE.findall(traceback))


def _nest_events(events: Iterable[Any], seconds: Callable[[int], float]) -> list[_ProfiledOp]:
    """Return the events as ops in order of start, each linked to its parent and its children."""
    ops = [_ProfiledOp(e.name(), seconds(e.start_ns()), seconds(e.end_ns()), e) for e in events]
    ops.sort(key=lambda op: (op.start, -op.end))
    running: dict[int, list[_ProfiledOp]] = defaultdict(list)
    for op in ops:
        stack = running[op.event.start_thread_id()]
        while stack and stack[-1].end <= op.start:
            stack.pop()
        if stack:
            op.parent = stack[-1]
            op.parent.children.append(op)
        stack.append(op)
    return ops


def _regions(ops: Sequence[_ProfiledOp]) -> Iterator[Activity]:
    """Yield the time ranges of compilations and of ops' gradients. A gradient is linked to its
    forward op by the sequence number that autograd gives both."""
    forward_ops: dict[tuple[int, int], _ProfiledOp] = {}
    for op in ops:
        number, forward_thread = op.event.sequence_nr(), op.event.fwd_thread_id()
        if op.name.startswith(_GRADIENT):
            forward = forward_ops.get((forward_thread, number))
            caused_at = forward.middle if forward else None
            yield Activity("region", op.name, op.start, op.end, caused_at=caused_at, backward=True)
        elif op.name.startswith(_COMPILING):
            yield Activity("compile", op.name, op.start, op.end)
        elif number >= 0 and not forward_thread:
            # Ops without a gradient show the number that the next one will get.
            forward_ops[op.event.start_thread_id(), number] = op


def _kind_of(op: _ProfiledOp) -> Any:
    """Classify an op as a "kernel", a "copy", a "cast" or a "wait"."""
    if op.name not in _COPIES:
        return "wait" if op.name in _WAITS else "kernel"
    callers = []
    caller = op.parent
    while caller and caller.is_kernel:
        callers.append(caller.name)
        caller = caller.parent
    if not all(map(_ONLY_COPYING.match, callers)):
        return "kernel"
    return "cast" if "aten::_to_copy" in callers else "copy"


def _own_work(op: _ProfiledOp) -> Iterator[Activity]:
    """Yield the stretches of an op's time that lie outside the ops that it calls."""
    kind = _kind_of(op)
    start = op.start
    for child in op.children:
        yield Activity(kind, op.name, start, child.start, (), op.middle, resumed=start > op.start)
        start = child.end
    yield Activity(kind, op.name, start, op.end, (), op.middle, resumed=bool(op.children))


def _device_kernels(
    events: Iterable[Any], ops: Sequence[_ProfiledOp], seconds: Callable[[int], float]
) -> Iterator[Activity]:
    """Yield each kernel that ran on the accelerator, linked to the op that launched it."""
    launchers = {
        op.event.correlation_id(): op for op in ops if not op.event.linked_correlation_id()
    }
    for event in events:
        if event.device_type() != DeviceType.CPU and not event.is_user_annotation():
            launcher = launchers.get(event.linked_correlation_id())
            yield Activity(
                "copy" if event.name().startswith("Memcpy") else "kernel",
                event.name(),
                seconds(event.start_ns()),
                seconds(event.end_ns()),
                caused_at=launcher.middle if launcher else None,
            )


def _compiler_notes() -> Iterator[Activity]:
    """Yield each graph break and each recompilation that torch.compile has recorded."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    if not dynamo:
        return
    for cause in dynamo.graph_break_reasons:
        stack = tuple(Frame(one.filename, one.lineno, one.name) for one in cause.user_stack)
        yield Activity("graph break", _first_line(cause.reason), origins=(Origin(stack),))
    for code, failures in dynamo.guard_failures.items():
        origin = Origin((Frame(code.co_filename, code.co_firstlineno, code.co_name),))
        for failure in failures:
            yield Activity("recompile", _first_line(failure.reason), origins=(origin,))


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0].partition("  #")[0]
