"""The hooks that a plugin may implement."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pluggy

from xbench.ops.base import Op
from xbench.plugin.arrays import HostArray
from xbench.plugin.export import Export
from xbench.plugin.framework import Framework, Variant
from xbench.plugin.model import Model
from xbench.plugin.profiling import Probe

hookimpl = pluggy.HookimplMarker("xbench")
_hookspec = pluggy.HookspecMarker("xbench")


@dataclass(frozen=True, kw_only=True)
class ReportFormat:
    name: str
    # Given the contents of each result file, it returns the report.
    render: Callable[[Sequence[Any]], str | bytes]
    # The endings of output files that imply this format, such as ".tex".
    suffixes: tuple[str, ...] = ()


@_hookspec
def xbench_frameworks() -> Iterable[Framework] | None:
    """Frameworks to offer as targets."""


@_hookspec
def xbench_ops() -> Iterable[type[Op]] | None:
    """New ops, each with its reference."""


@_hookspec
def xbench_kernels(framework: str) -> Mapping[str, Callable[..., Any]] | None:
    """Kernels to add to that framework's adapter, or to use in place of its own."""


@_hookspec
def xbench_variants(framework: str) -> Iterable[Variant] | None:
    """Other ways to write that framework's kernels, for targets to choose and `tune` to try."""


@_hookspec
def xbench_report_formats() -> Iterable[ReportFormat] | None:
    """New values for `xbench report --format`."""


@_hookspec
def xbench_probe(model: Any) -> Probe | None:
    """How `xbench.profile` is to watch this model; None if it is another framework's."""


@_hookspec
def xbench_exporter(model: object) -> Callable[[Export], None] | None:
    """If `model` is this framework's: a function that records it, for `xbench import`."""


@_hookspec
def xbench_model(model: object) -> Model | None:
    """How `xbench race` is to call this model; None if it is another framework's."""


@_hookspec
def xbench_array(value: object) -> HostArray | None:
    """This array among a race's arguments or results; None if it is another framework's."""
