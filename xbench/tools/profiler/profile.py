"""`xbench.profile`, and the object that it returns."""

import os
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

from rich.console import Console
from rich.text import Text

from xbench.errors import InputError, brief
from xbench.plugin.discovery import Plugins
from xbench.plugin.profiling import Probe
from xbench.results.overwriting import Kind, require_replaceable
from xbench.results.storage import require_writable, write_atomically, write_document
from xbench.tools.profiler.printing import NEVER_CALLED, render_profile
from xbench.tools.profiler.result import as_result
from xbench.tools.profiler.rows import ProfileRow, rows_of, total_seconds
from xbench.tools.profiler.timeline import Timeline
from xbench.tools.profiler.trace import render_trace

Batch = TypeVar("Batch")


def profile(
    model: Any,
    *,
    trace: str | PathLike[str] | None = None,
    batch: int | None = None,
    depth: int | None = None,
) -> "Profile":
    """Time each module of `model` during a `with` block.

    `trace` names a file for a Chrome/Perfetto trace, written when the block ends. `batch` is the
    number of samples in a call, where that is not the first axis of the model's first tensor.
    `depth` is the deepest level of modules that is printed.
    """
    if batch is not None and (type(batch) is not int or batch < 1):
        raise InputError(f"batch={brief(batch)} is no batch size; give a whole number above 0")
    _require_depth(depth)
    if trace is not None and not isinstance(trace, str | PathLike):
        raise InputError(f"trace={brief(trace)} is no path; give one such as 'trace.json'")
    probe = _probe_for(model)
    _require_fit(probe)
    # Absolute, since the loop may change folders.
    path = None if trace is None else Path(trace).absolute()
    if path:
        require_replaceable(path, Kind.OTHER, option="`trace`")
        require_writable(path, "`trace`")
    return Profile(probe, Timeline(probe, batch, keep_spans=bool(path)), path, depth)


class Profile:
    """What `xbench.profile` gathers. It prints as the module tree."""

    def __init__(
        self, probe: Probe, timeline: Timeline, trace: Path | None = None, depth: int | None = None
    ) -> None:
        self._probe, self._timeline, self._trace, self._depth = probe, timeline, trace, depth
        self._undo: ExitStack | None = None

    def __enter__(self) -> Self:
        if self._undo:
            raise InputError("a profile runs once; call xbench.profile again for another")
        _require_fit(self._probe)
        with ExitStack() as undo:
            undo.enter_context(self._probe.attached(self._timeline))
            self._timeline.start()
            undo.callback(self._timeline.stop)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._undo:
            self._undo.close()
        # A framework may have wrapped the refusal in an error of its own, or swallowed it.
        if isinstance(error, Exception | None):
            self._require_sound()
        if self._trace and not self._timeline.refusal:
            # The block itself may have saved something there.
            require_replaceable(self._trace, Kind.OTHER, option="`trace`")
            write_atomically(self._trace, render_trace(self._timeline), "`trace`")
        if error is None and not any(place.calls for place in self._timeline.tree.root.walk()):
            warnings.warn(NEVER_CALLED, stacklevel=2)

    def data(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """The items of `batches`. The time spent waiting for them counts as data time."""
        if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
            raise InputError(f"{brief(batches)} has no batches; give what the loop runs over")
        return self._awaited(batches)

    def _awaited(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        span = self._timeline.enter_part("data")
        try:
            for item in batches:
                self._timeline.leave(span)
                yield item
                span = self._timeline.enter_part("data")
        finally:
            self._timeline.leave(span)

    @property
    def rows(self) -> list[ProfileRow]:
        """One for each module, the model first."""
        self._require_sound()
        return rows_of(self._timeline)

    @property
    def model_seconds(self) -> float:
        return total_seconds(self.rows[0])

    @property
    def data_seconds(self) -> float | None:
        """The wait for batches. None unless the loop ran over `data`, or a torch DataLoader."""
        return self._timeline.parts.get("data")

    @property
    def loss_seconds(self) -> float | None:
        """From the model's return to its first gradient. None if no gradient was taken."""
        return self._timeline.parts.get("loss")

    @property
    def clipping_seconds(self) -> float | None:
        """None if no gradient was clipped by the framework's own functions."""
        return self._timeline.parts.get("clipping")

    @property
    def optimizer_seconds(self) -> float | None:
        """Its updates, and clearing the gradients. None if no optimizer ran."""
        return self._timeline.parts.get("optimizer")

    @property
    def total_seconds(self) -> float:
        """The whole `with` block."""
        return self._timeline.seconds

    def print(self, color: bool | None = None, depth: int | None = None) -> None:
        """Print the tree; by default in colour on a terminal, unless NO_COLOR is set."""
        _require_depth(depth)
        if color is None and os.environ.get("NO_COLOR"):
            color = False
        if color:
            console = Console(force_terminal=True, color_system="standard", no_color=False)
        else:
            console = Console(color_system="auto" if color is None else None)
        console.print(self._text(depth), soft_wrap=True)

    def __repr__(self) -> str:
        return self._text().plain

    def save(self, path: str | PathLike[str]) -> None:
        """Write a result, for `xbench report`."""
        if not self.rows[0]["calls"]:
            raise InputError(f"{path}: there is nothing to save. {NEVER_CALLED}")
        require_replaceable(path, Kind.RESULT, option="path")
        write_document(as_result(self._timeline), Path(path))

    def _text(self, depth: int | None = None) -> Text:
        depth = self._depth if depth is None else depth
        return render_profile(self._timeline, shutil.get_terminal_size().columns, depth)

    def _require_sound(self) -> None:
        if self._timeline.refusal:
            raise InputError(self._timeline.refusal) from None


def _probe_for(model: Any) -> Probe:
    plugins = Plugins()
    for name, probe in plugins.ask("xbench_probe", model=model):
        if isinstance(probe, Probe):
            return probe
        plugins.broken[name] = f"xbench_probe returned {brief(probe)}, not a Probe"
    broken = "".join(f". The plugin {n!r} is broken: {why}" for n, why in plugins.broken.items())
    raise InputError(
        f"{brief(model)} is not a model that can be profiled; give a torch, Flax NNX or Keras "
        f"model itself, not its class, a function or a compiled function{broken}"
    )


def _require_fit(probe: Probe) -> None:
    if obstacle := probe.obstacle():
        raise InputError(obstacle)


def _require_depth(depth: int | None) -> None:
    if depth is not None and (type(depth) is not int or depth < 0):
        raise InputError(f"depth={brief(depth)} is no depth; give a whole number, such as 2")
