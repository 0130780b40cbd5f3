"""The records that describe a framework to xbench, without importing the framework."""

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
    """A switch of a framework, which a target may set as `name=value` and `xbench tune` tries.

    The adapter finds the chosen value in `Settings.options`. If `modes`, `devices` or `ops` is
    empty, the option applies to all of them.

    Attributes:
        name: The option's name in a target.
        values: The allowed values. The first is what the framework does by default.
        help: A sentence that `xbench list` shows.
        modes: The modes in which the option applies.
        devices: The kinds of device on which the option applies.
        ops: The option matters only to benchmarks that have one of these ops.
        lowers_precision: True if the option trades precision for speed. `xbench tune` then tries it
            only with `--lower-precision`.
        varying_only: True if the option matters only to benchmarks with `vary`.

    Example:
        >>> from xbench.plugin import Option
        >>> option = Option(name="fusion", values=("on", "off"), help="Fuse elementwise ops.")
        >>> option.values[0]
        'on'
    """

    name: str
    values: tuple[str, ...]
    help: str
    modes: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    lowers_precision: bool = False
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
    """Another kernel for some ops, which a target chooses as `op=name` and `xbench tune` tries.

    Attributes:
        name: The variant's name in a target: letters, digits, `_`, `.` and `-`.
        ops: The ops that the kernel can compute.
        kernel: The function, or "module:function" so that only workers import the framework.
        help: What a user writes in their own code to get the same effect.
        when: A function of the op and its input shapes that says whether the variant applies. Other
            layers keep the usual kernel.

    Example:
        >>> from xbench.plugin import Variant, hookimpl
        >>> @hookimpl
        ... def xbench_variants(framework):
        ...     kernel = lambda x: x.clamp(min=0)
        ...     clamp = Variant(name="clamp", ops=("relu",), kernel=kernel, help="Use clamp.")
        ...     return [clamp] if framework == "torch" else []
        >>> [variant.name for variant in xbench_variants("torch")]
        ['clamp']
    """

    name: str
    ops: tuple[str, ...]
    kernel: Callable[..., Any] | str
    help: str
    when: Callable[[Any, Any], bool] | None = None


@dataclass(frozen=True, kw_only=True)
class Gap:
    """Something that a framework cannot do. A row that meets a gap is "unsupported".

    A row meets the gap if it matches every field. An empty field matches everything.

    Attributes:
        reason: The message that such a row shows.
        ops: The names of the ops.
        dtypes: The dtypes that are computed in, so "float16" also matches "mixed_float16".
        devices: The kinds of device, such as "cuda".
        modes: The framework's modes.
        layouts: "channels_last" or "channels_first".
        backward_only: True if only the gradient is missing.
        when: A function of the op and its input shapes that says whether the gap applies.
        error: For a gap that depends on the framework's build, a regular expression for the error
            that the framework raises. The op is then tried, and such an error makes the row
            unsupported.

    Example:
        >>> from xbench.plugin import Gap
        >>> gap = Gap(reason="it has no float64 convolution", ops=("conv2d",), dtypes=("float64",))
        >>> gap.devices
        ()
    """

    reason: str
    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()
    backward_only: bool = False
    when: Callable[[Any, Any], bool] | None = None
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Framework:
    """The description of a framework, which the hook `xbench_frameworks` offers as a target.

    Every command loads this description, so making it must not import the framework.

    Attributes:
        name: The framework's name in targets.
        adapter: The `Adapter` class, or "module:Class" so that only workers import the framework.
        modes: The ways in which the framework can run, such as "eager". The first is the default.
        layout: The layout of a target that names none.
        aliases: Other names for the framework, such as "tf".
        mode_aliases: Other names for modes, each with the mode that it stands for.
        requires: The top-level modules that must be installed.
        packages: What to give `pip install`, if that differs from `requires`.
        gaps: What the framework cannot do.
        environment: A function of the target's settings that returns the environment variables to
            set before the framework is imported.
        forkable: False if a process that has imported the framework cannot safely be forked.
        priority: When no target is named, the framework with the highest priority comes first, and
            so is the baseline.
        options: The framework's own switches.
        advice: What a user writes in their own code to get a setting, by "name=value" or by name.
            In the text, `{value}` stands for the value.
        devices: The kinds of device that the framework runs on. The default device is "cpu", or
            without that the first.
        runs_suites: False if the framework has no kernels, and runs only the user's own code.
            Another plugin's framework of the same name then takes its place.
        profiling_environment: The environment variables that the adapter's `LineProfiler` needs.
            They are set only while `explain` runs.
        program_lines: A function that returns the lines of Python which make a user's program run
            as a tuned target does.
        runtime: For an inference run-time, its file format and the exporters to that format.

    Example:
        >>> from xbench.plugin import Framework, hookimpl
        >>> @hookimpl
        ... def xbench_frameworks():
        ...     return [Framework(name="mine", adapter="my_adapter:MyAdapter", requires=("mine",))]
        >>> xbench_frameworks()[0].modes
        ('eager',)
    """

    name: str
    adapter: type[Adapter] | str
    modes: tuple[str, ...] = (EAGER,)
    layout: Literal["channels_last", "channels_first"] = "channels_last"
    aliases: tuple[str, ...] = ()
    mode_aliases: Mapping[str, str] = field(default_factory=dict)
    requires: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    gaps: tuple[Gap, ...] = ()
    environment: Callable[[Settings], Mapping[str, str]] | None = None
    forkable: bool = True
    priority: int = 0
    options: tuple[Option, ...] = ()
    advice: Mapping[str, str] = field(default_factory=dict)
    devices: tuple[str, ...] = ("cpu", "cuda")
    runs_suites: bool = True
    profiling_environment: Mapping[str, str] = field(default_factory=dict)
    program_lines: Callable[["Retuning"], Sequence[str]] | None = None
    runtime: Runtime | None = None


@dataclass(frozen=True, kw_only=True)
class Retuning:
    """The settings that `xbench tune` changed for the user's own code.

    `Framework.program_lines` receives one, and turns it into lines of Python.

    Attributes:
        changes: The new value of each changed setting, as a target writes it, such as `{"mode":
            "compile", "threads": "1"}`.
        settings: All the settings of the tuned target.
        name: What to call the user's code in those lines: "model", or the function's name.
        is_model: True for a model, and False for a plain function.
        images: The names of the arguments that are images.

    Example:
        >>> from xbench.plugin import Retuning, Settings
        >>> def program_lines(tuned):
        ...     if tuned.changes.get("mode") == "compile":
        ...         return [f"{tuned.name} = mine.compile({tuned.name})"]
        ...     return []
        >>> tuned = Retuning(
        ...     changes={"mode": "compile"},
        ...     settings=Settings(mode="compile"),
        ...     name="f",
        ...     is_model=False,
        ...     images=[],
        ... )
        >>> program_lines(tuned)
        ['f = mine.compile(f)']
    """

    changes: Mapping[str, str]
    settings: Settings
    name: str
    is_model: bool
    images: Sequence[str]
