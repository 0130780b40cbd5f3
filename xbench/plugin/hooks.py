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
    """A new format for `xbench report`, which the hook `xbench_report_formats` offers.

    Attributes:
        name: The value of `--format` that picks this format.
        render: A function that takes the contents of each result file, and returns the report as
            text or bytes.
        suffixes: The endings of output files that imply this format, such as ".tex".

    Example:
        >>> from xbench.plugin import ReportFormat
        >>> def count_rows(results):
        ...     return f"{sum(len(result['rows']) for result in results)} rows"
        >>> ReportFormat(name="count", render=count_rows).render([{"rows": [{}, {}]}])
        '2 rows'
    """

    name: str
    render: Callable[[Sequence[Any]], str | bytes]
    suffixes: tuple[str, ...] = ()


@_hookspec
def xbench_frameworks() -> Iterable[Framework] | None:
    """Return the frameworks that the plugin offers as targets."""


@_hookspec
def xbench_ops() -> Iterable[type[Op]] | None:
    """Return the plugin's ops: subclasses of `Op`, each with its float64 reference."""


@_hookspec
def xbench_kernels(framework: str) -> Mapping[str, Callable[..., Any]] | None:
    """Return kernels, by op name, to add to the named framework's adapter or to replace its own."""


@_hookspec
def xbench_variants(framework: str) -> Iterable[Variant] | None:
    """Return other ways to write the named framework's kernels, which a target can choose and
    `xbench tune` tries."""


@_hookspec
def xbench_report_formats() -> Iterable[ReportFormat] | None:
    """Return new formats for `xbench report --format`."""


@_hookspec
def xbench_probe(model: Any) -> Probe | None:
    """Return the `Probe` with which `xbench.profile` watches the model, or None if the model
    belongs to another framework."""


@_hookspec
def xbench_exporter(model: object) -> Callable[[Export], None] | None:
    """Return a function that records the model in an `Export` for `xbench import`, or None if the
    model belongs to another framework."""


@_hookspec
def xbench_model(model: object) -> Model | None:
    """Return the `Model` through which a race calls the model, or None if the model belongs to
    another framework."""


@_hookspec
def xbench_array(value: object) -> HostArray | None:
    """Return one of a race's arguments or results as a `HostArray`, or None if the value is not an
    array of the plugin's framework."""
