"""What xbench knows about a framework without importing it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from xbench.plugin.adapter import Adapter
from xbench.plugin.runtime import Runtime
from xbench.plugin.settings import Settings

API_VERSION = 1
# The mode that runs op by op, and compiles no whole function.
EAGER = "eager"


@dataclass(frozen=True, kw_only=True)
class Option:
    """A switch of the framework's, which a target may set. An empty field matches everything."""

    name: str
    # The first is what the framework does by itself.
    values: tuple[str, ...]
    help: str
    modes: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    # It matters only to benchmarks that have one of these ops.
    ops: tuple[str, ...] = ()
    lowers_precision: bool = False
    # It matters only to benchmarks with `vary`.
    varying_only: bool = False


# A run-time with a quantizer lists this among its options.
QUANTIZE = Option(
    name="quantize",
    values=("none", "int8"),
    help="In a race: quantize the model with the run-time's own quantizer.",
    lowers_precision=True,
)


@dataclass(frozen=True, kw_only=True)
class Variant:
    """Another way to write some ops, which a target may choose."""

    name: str
    ops: tuple[str, ...]
    # The function, or "module:function" so that only workers import the framework.
    kernel: Callable[..., Any] | str
    # What to write in one's own code.
    help: str
    # Given the op and the shapes of its inputs. Other layers keep the usual kernel.
    when: Callable[[Any, Any], bool] | None = None


@dataclass(frozen=True, kw_only=True)
class Gap:
    """Something that a framework cannot do. An empty field matches everything."""

    reason: str
    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()
    backward_only: bool = False
    # Given the op and the shapes of its inputs.
    when: Callable[[Any, Any], bool] | None = None
    # For a gap that depends on the build: a pattern in the error that the framework then raises.
    # The op is tried, and such an error makes the row unsupported.
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Framework:
    name: str
    # The class, or "module:Class" so that only workers import the framework.
    adapter: type[Adapter] | str
    # The first is the default.
    modes: tuple[str, ...] = (EAGER,)
    # The layout of a target that names none.
    layout: Literal["channels_last", "channels_first"] = "channels_last"
    aliases: tuple[str, ...] = ()
    mode_aliases: Mapping[str, str] = field(default_factory=dict)
    # Top-level modules that it needs, and what to give `pip install`, if not those names.
    requires: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    gaps: tuple[Gap, ...] = ()
    # Variables to set before the framework is imported.
    environment: Callable[[Settings], Mapping[str, str]] | None = None
    # False if a process that has imported the framework cannot safely be forked.
    forkable: bool = True
    # When no target is named, the highest comes first and so is the baseline.
    priority: int = 0
    options: tuple[Option, ...] = ()
    # What to write in one's own code for a setting, by "name=value" or by name. In the text,
    # {value} stands for the value.
    advice: Mapping[str, str] = field(default_factory=dict)
    # The kinds of device that it can run on. The default is `cpu`, or without that the first.
    devices: tuple[str, ...] = ("cpu", "cuda")
    # False if it has no kernels, and runs only the user's own functions. Another plugin's
    # framework of the same name then takes its place.
    runs_suites: bool = True
    # Variables that its `LineProfiler` needs. They are set only while `explain` runs.
    profiling_environment: Mapping[str, str] = field(default_factory=dict)
    # The lines of Python that make a user's program run as a tuned target does.
    program_lines: Callable[["Retuning"], Sequence[str]] | None = None
    # For an inference run-time: its files, and how other frameworks' models are exported to it.
    runtime: Runtime | None = None


@dataclass(frozen=True, kw_only=True)
class Retuning:
    """The settings that `tune` has changed for the user's own code."""

    # The new value of each, as a target writes it: `{"mode": "compile", "threads": "1"}`.
    changes: Mapping[str, str]
    # All the settings of the tuned target.
    settings: Settings
    # What to call the code: `model`, or a function's name.
    name: str
    is_model: bool
    # The names of the arguments that are images.
    images: Sequence[str]
