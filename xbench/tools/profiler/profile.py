"""The function `xbench.profile`, and the `Profile` that it returns."""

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
    """Time each module of a model, forward and backward, during a `with` block.

    Run one step before the block, because a first call builds layers and prepares kernels. The
    model is left as it was found.

    Args:
        model: A torch module, a Flax NNX model or a Keras model on TensorFlow. It must run eagerly.
        trace: A file for a Chrome/Perfetto trace, which is written when the block ends.
        batch: The number of samples in a call, if that is not the first axis of the model's first
            tensor.
        depth: The deepest level of modules to print. The default is all levels.

    Returns:
        A `Profile`, to be used as a context manager, once.

    Raises:
        InputError: The model cannot be profiled, as when it is compiled, or an argument is not
            valid.

    Example:
        >>> import torch
        >>> import xbench
        >>> model = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.ReLU())
        >>> with xbench.profile(model) as profile:
        ...     model(torch.ones(2, 8)).sum().backward()
        >>> [(row["type"], row["calls"]) for row in profile.rows]
        [('Sequential', 1), ('Linear', 1), ('ReLU', 1)]
    """
    if batch is not None and (type(batch) is not int or batch < 1):
        raise InputError(f"batch={brief(batch)} is no batch size; give a whole number above 0")
    _require_depth(depth)
    if trace is not None and not isinstance(trace, str | PathLike):
        raise InputError(f"trace={brief(trace)} is no path; give one such as 'trace.json'")
    probe = _probe_for(model)
    _require_profilable(probe)
    # The path is made absolute, since the loop may change the working directory.
    path = None if trace is None else Path(trace).absolute()
    if path:
        require_replaceable(path, Kind.OTHER, option="`trace`")
        require_writable(path, "`trace`")
    return Profile(probe, Timeline(probe, batch, keep_spans=bool(path)), path, depth)


class Profile:
    """The times that `xbench.profile` gathers. Printing a profile shows the tree of modules.

    Example:
        >>> import torch
        >>> import xbench
        >>> model = torch.nn.Linear(8, 4)
        >>> with xbench.profile(model) as profile:
        ...     for x in profile.data([torch.ones(2, 8)] * 3):
        ...         model(x).sum().backward()
        >>> profile.data_seconds + profile.model_seconds < profile.total_seconds
        True
        >>> profile.save("profile.json")
    """

    def __init__(
        self, probe: Probe, timeline: Timeline, trace: Path | None = None, depth: int | None = None
    ) -> None:
        self._probe = probe
        self._timeline = timeline
        self._trace = trace
        self._depth = depth
        self._undo: ExitStack | None = None

    def __enter__(self) -> Self:
        if self._undo:
            raise InputError("a profile runs once; call xbench.profile again for another")
        _require_profilable(self._probe)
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
            self._raise_if_refused()
        if self._trace and not self._timeline.refusal:
            # The block itself may have saved something there.
            require_replaceable(self._trace, Kind.OTHER, option="`trace`")
            write_atomically(self._trace, render_trace(self._timeline), "`trace`")
        if error is None and not any(node.calls for node in self._timeline.tree.root.walk()):
            warnings.warn(NEVER_CALLED, stacklevel=2)

    def data(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Iterate over batches, and count the time spent waiting for each as data time.

        Args:
            batches: What the loop runs over, such as a data loader.

        Returns:
            An iterator over the same items.

        Raises:
            InputError: `batches` is not iterable.
        """
        if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
            raise InputError(f"{brief(batches)} has no batches; give what the loop runs over")
        return self._timed_batches(batches)

    def _timed_batches(self, batches: Iterable[Batch]) -> Iterator[Batch]:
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
        """One dict for each module, with the model first and each module ahead of its children.

        The keys are `layer` (the path), `name`, `type`, `depth`, `calls`, `params`, `output_shape`,
        `forward_total_seconds`, `backward_total_seconds`, `forward_own_seconds`,
        `backward_own_seconds`, `share` and `seconds_per_sample`. Times are sums over all calls, and
        own times leave out the children's.

        Raises:
            InputError: The profile was refused during the block, as its times would be wrong.
        """
        self._raise_if_refused()
        return rows_of(self._timeline)

    @property
    def model_seconds(self) -> float:
        """The seconds spent in the model, forward and backward, over all calls."""
        return total_seconds(self.rows[0])

    @property
    def data_seconds(self) -> float | None:
        """The seconds spent waiting for batches, or None unless the loop ran over `data` or a torch
        DataLoader."""
        return self._timeline.parts.get("data")

    @property
    def loss_seconds(self) -> float | None:
        """The seconds from the model's return to its first gradient, summed over all steps, or None
        if no gradient was taken."""
        return self._timeline.parts.get("loss")

    @property
    def clipping_seconds(self) -> float | None:
        """The seconds in the framework's own functions that clip gradients, or None if none ran."""
        return self._timeline.parts.get("clipping")

    @property
    def optimizer_seconds(self) -> float | None:
        """The seconds in the optimizer's updates and in clearing gradients, or None if no optimizer
        ran."""
        return self._timeline.parts.get("optimizer")

    @property
    def total_seconds(self) -> float:
        """The seconds that the whole `with` block took."""
        return self._timeline.seconds

    def print(self, color: bool | None = None, depth: int | None = None) -> None:
        """Print the tree of modules with their times.

        Args:
            color: Whether to use colour. By default a terminal gets colour, unless NO_COLOR is set.
            depth: The deepest level of modules to print. The default is what `profile` was given.

        Raises:
            InputError: `depth` is not a whole number of 0 or more.
        """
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
        """Write the profile as a result file, which `xbench report` reads.

        Args:
            path: The file to write. It may replace only an earlier result or an empty file.

        Raises:
            InputError: No call of the model was seen, or `path` holds another kind of file or
                cannot be written.
        """
        if not self.rows[0]["calls"]:
            raise InputError(f"{path}: there is nothing to save. {NEVER_CALLED}")
        require_replaceable(path, Kind.RESULT, option="path")
        write_document(as_result(self._timeline), Path(path))

    def _text(self, depth: int | None = None) -> Text:
        depth = self._depth if depth is None else depth
        return render_profile(self._timeline, shutil.get_terminal_size().columns, depth)

    def _raise_if_refused(self) -> None:
        if self._timeline.refusal:
            raise InputError(self._timeline.refusal) from None


def _probe_for(model: Any) -> Probe:
    """Return the first probe that a plugin offers for the model, or raise InputError."""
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


def _require_profilable(probe: Probe) -> None:
    if obstacle := probe.obstacle():
        raise InputError(obstacle)


def _require_depth(depth: int | None) -> None:
    if depth is not None and (type(depth) is not int or depth < 0):
        raise InputError(f"depth={brief(depth)} is no depth; give a whole number, such as 2")
