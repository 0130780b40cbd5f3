"""Finds the line of the user's code that each XLA kernel comes from, forward and backward."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from itertools import zip_longest
from typing import Any
from unittest.mock import patch

import jax
from jax._src import source_info_util
from jax._src.interpreters import ad
from jax.extend.backend import get_backend

from xbench.plugin import Activity, ClockMarks, Frame, LineProfiler, Origin
from xbench_jax.hlo import Hlo
from xbench_jax.kernel_runs import CONTAINER, KernelEvent, kernel_events, profiled

# The kind of activity for each named range on the host, in JAX's profile.
_ON_HOST: dict[str, Any] = {
    "np.asarray(jax.Array)": "wait",
    "trace_to_jaxpr_dynamic": "compile",
    "lower_sharding_computation": "compile",
}
_GRADIENT = "xbench gradient "


@cache
def keep_sources() -> None:
    """Make JAX record the whole Python stack of each op. Call this before any device starts."""
    # An eager op then runs while its own line does.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_traceback_in_locations_limit", -1)
    # JAX gives the ops of a `custom_vjp`'s backward the stack of its forward call, not their own.
    plain = ad.primitive_transposes[ad.custom_lin_p]

    def with_own_stacks(*args: Any, **kwargs: Any) -> Any:
        unset = source_info_util.SourceInfo(None, source_info_util.current_name_stack())
        with patch.object(source_info_util._source_info_context, "context", unset):
            return plain(*args, **kwargs)

    ad.primitive_transposes[ad.custom_lin_p] = with_own_stacks


class JaxLineProfiler(LineProfiler):
    """Records a call's kernels with JAX's profiler, so that `explain` can charge them to lines."""

    packages = ("jax", "jaxlib", "flax", "equinox", "keras")
    layer_packages = ("flax.nnx.nn", "flax.linen", "equinox.nn", "keras.src.layers")

    def record(self, call: Callable[[], Any]) -> Iterable[Activity]:
        marks = ClockMarks(jax.profiler.TraceAnnotation)
        gradients: list[Any] = []

        def marked_call() -> None:
            marks.mark()
            with _marking_eager_gradients(gradients):
                call()
            marks.mark()

        data = profiled(marked_call)
        hosts = [plane for plane in data.planes if plane.name.startswith("/host")]
        on_host = [event for plane in hosts for line in plane.lines for event in line.events]
        ranges = [(int(e.start_ns), int(e.end_ns)) for e in on_host if e.name == ClockMarks.NAME]
        seconds = marks.converter(ranges)
        launches: dict[Any, float] = {}
        for event in on_host:
            start, end = seconds(event.start_ns), seconds(event.end_ns)
            if event.name in _ON_HOST:
                again = event.name == "trace_to_jaxpr_dynamic"
                yield Activity(_ON_HOST[event.name], event.name, start, end, resumed=again)
            elif event.name.startswith(_GRADIENT):
                origin = Origin(_stack(gradients[int(event.name.removeprefix(_GRADIENT))]), True)
                yield Activity("region", event.name, start, end, (origin,), backward=True)
            elif "Launch" in event.name:
                launches[dict(event.stats).get("correlation_id")] = start
        yield from _kernels(list(kernel_events(data)), seconds, launches)


@contextmanager
def _marking_eager_gradients(tracebacks: list[Any]) -> Iterator[None]:
    """Mark each op of an eager backward pass in the profile, and add its traceback to the list.

    JAX enters `user_context` with the forward op's traceback as it comes to each op.
    """
    plain = source_info_util.user_context

    @contextmanager
    def marked(traceback: Any, *, name_stack: Any = None) -> Iterator[None]:
        with plain(traceback, name_stack=name_stack):
            if traceback is None or "transpose" not in str(name_stack):
                yield
                return
            tracebacks.append(traceback)
            with jax.profiler.TraceAnnotation(f"{_GRADIENT}{len(tracebacks) - 1}"):
                yield

    with patch.object(source_info_util, "user_context", marked):
        yield


def _stack(traceback: Any) -> tuple[Frame, ...]:
    frames = reversed(traceback.frames)
    return tuple(Frame(f.file_name, f.line_num, f.function_name.rpartition(".")[2]) for f in frames)


def _kernels(
    events: Sequence[KernelEvent], seconds: Callable[[int], float], launches: dict[Any, float]
) -> Iterator[Activity]:
    """Yield an Activity for each kernel run, with the source lines that its program names."""
    programs: dict[tuple[str, int], set[str]] = defaultdict(set)
    for event in events:
        programs[_program_of(event)].add(event.name)
    describe = {
        program: cache(
            partial(_describe_kernel, _find_program(program[0], names), len(programs) == 1)
        )
        for program, names in programs.items()
    }
    for event, following in zip_longest(events, events[1:]):
        # XLA makes one kernel of a small loop. Other loops show the kernels inside them.
        if CONTAINER.match(event.name) and following and following.start_ns < event.end_ns:
            continue
        launch = event.stats.get("correlation_id")
        yield replace(
            describe[_program_of(event)](event.name),
            start=seconds(event.start_ns),
            end=seconds(event.end_ns),
            caused_at=launches.get(launch) if launch else None,
        )


def _program_of(event: KernelEvent) -> tuple[str, int]:
    return event.stats.get("hlo_module", ""), event.stats.get("program_id", 0)


def _find_program(module: str, kernels: set[str]) -> Hlo | None:
    """Return the live compiled program that is named `module` and has all these kernels."""
    for executable in get_backend().live_executables():
        if executable.hlo_modules()[0].name == module:
            hlo = Hlo(executable.get_hlo_text())
            if kernels <= hlo.instructions.keys():
                return hlo
    return None


def _describe_kernel(hlo: Hlo | None, is_whole_call: bool, name: str) -> Activity:
    """Return an Activity without times for the kernel `name`: its kind, label and origins."""
    if hlo is None:
        return Activity("kernel", name.partition(".")[0])
    kernel = hlo.instructions[name]
    kind: Any = "kernel"
    if hlo.only_copies(kernel):
        kind = "cast" if "convert" in hlo.opcodes(kernel) else "copy"
    # An eager op is compiled once for all lines, and remembers only the first that used it.
    origins = hlo.origins(kernel) if is_whole_call or not hlo.is_from_one_line else ()
    return Activity(kind, hlo.label(kernel, numbered=False), origins=origins)
