"""The layout of a result file. Keys may be added within a version; none is removed or changed."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from xbench.results.metrics import Metric, declared_on
from xbench.stats.intervals import Verdict

FORMAT = "xbench-result"
VERSION = 1
# The version of the timing method. It rises with each change that can move times. A result
# without the key has version 1.
TIMING = 2
# The number of calls in a total with set-up, if a run's options give no `calls`.
DEFAULT_CALLS = 1000

Status = Literal["ok", "mismatch", "unsupported", "error", "timeout", "out_of_memory"]
# The flag of a row whose output shares its input's memory.
VIEW = "view"
# The `check` of a row that was timed without being checked.
UNCHECKED = "none"
# The checks of the user's own code: within rounding, within --tolerance, or by --compare-by.
BY_BASELINE = "baseline"
BY_TOLERANCE = "tolerance"
BY_CUSTOM = "custom"
FAILED: tuple[Status, ...] = ("mismatch", "error", "timeout", "out_of_memory")
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]

# Unknown keys are kept, since a later release may add some.
_allow_extra_keys = with_config(ConfigDict(extra="allow"))


@_allow_extra_keys
class Kernel(TypedDict):
    """A kernel that the profiler saw, with its time and its count per call of the row."""

    name: str
    seconds: float
    calls: float


@_allow_extra_keys
class Finding(TypedDict):
    """One statement that `xbench explain` makes about a row."""

    # What it is about, such as `weight_gradient`.
    topic: str
    text: str
    # Whether it accounts for much of the gap between two targets. Others only describe the row.
    cause: bool
    # The source line that it is about, if any.
    file: NotRequired[str]
    line: NotRequired[int]


@_allow_extra_keys
class Location(TypedDict):
    """A line in a source file."""

    file: str
    line: int


@_allow_extra_keys
class SourceLine(Location):
    """The profile of one line of the user's own code. Times and counts are per call of the row."""

    seconds: float
    backward_seconds: NotRequired[float]
    function: NotRequired[str]
    text: NotRequired[str]
    # How often it runs; None where a compiler hides that.
    calls: NotRequired[float | None]
    kernels: NotRequired[list[Kernel]]
    # The lines with which it shares kernels.
    fused_with: NotRequired[list[Location]]


def _rate(row: Mapping[str, Any]) -> float:
    """Return a row's calls per second, counting all simultaneous callers together."""
    return float((row.get("concurrency") or 1) / row["seconds"])


@_allow_extra_keys
class Row(TypedDict):
    """The measurement of one layer, group or network, in one phase, on one target.

    docs/reference/results.md describes every field.
    """

    benchmark: str
    scope: Literal["layer", "group", "network"]
    layer: str | None
    op: str | None
    phase: str
    target: str
    status: Status
    message: str | None
    sweep: dict[str, Any]
    batch: int
    dtype: str
    output_shape: list[int]
    params: int
    flops: int
    bytes: int
    seconds: Positive | None
    seconds_low: Positive | None
    seconds_high: Positive | None
    seconds_per_sample: Annotated[
        float | None, Metric("seconds", ("per", "sample"), lambda r: 1 / _rate(r) / r["batch"])
    ]
    flops_per_second: Annotated[
        float | None, Metric("rate", ("", "FLOP/s"), lambda r: r["flops"] / r["seconds"] or None)
    ]
    bytes_per_second: Annotated[
        float | None, Metric("rate", formula=lambda r: r["bytes"] / r["seconds"])
    ]
    ratio: Positive | None
    ratio_low: Positive | None
    ratio_high: Positive | None
    verdict: Verdict | None
    check: str | None
    check_error: float | None
    first_call_seconds: Annotated[float | None, Metric("seconds", ("first", "call"))]
    compile_seconds: Annotated[
        float | None,
        Metric(
            "seconds",
            ("", "compile"),
            chart=("compile", "Compile time: the first call, less a later one"),
        ),
    ]
    break_even_calls: Annotated[int | None, Metric("calls", ("beats eager", "after"))]
    peak_bytes: Annotated[
        int | None, Metric("bytes", ("peak", "memory"), chart=("memory", "Peak memory of a call"))
    ]
    page_faults: float | None
    # With the flag `bursts` or `stall`: how long such a slow call takes.
    stall_seconds: NotRequired[Annotated[float | None, Metric("seconds")]]
    flags: list[str]
    key: str
    node: str | None
    pilot_rounds: int | None
    samples: list[Annotated[list[Positive], Field(min_length=1)]]
    set_aside: NotRequired[list[list[float]]]
    probe_seconds: NotRequired[list[Positive] | None]
    servers: NotRequired[Annotated[float, Field(ge=1)]]
    retest_from: NotRequired[Annotated[int, Field(ge=1)] | None]
    retests: NotRequired[Annotated[int, Field(ge=1, le=30)] | None]
    details: NotRequired[str | None]
    kernels: NotRequired[list[Kernel] | None]
    findings: NotRequired[list[Finding] | None]
    lines: NotRequired[list[SourceLine] | None]
    quantization_error: NotRequired[Annotated[float | None, Metric("share")]]
    tokens: NotRequired[float | None]
    tokens_per_second: NotRequired[
        Annotated[
            float | None,
            Metric("rate", formula=lambda r: r["tokens"] and r["tokens"] * _rate(r)),
        ]
    ]
    # With --concurrency: how many threads call at once. `seconds` is then what each waits.
    concurrency: NotRequired[int | None]
    calls_per_second: NotRequired[Annotated[float | None, Metric("rate", formula=_rate)]]
    # These are set for a function that yields.
    items: NotRequired[int | None]
    items_per_second: NotRequired[
        Annotated[
            float | None, Metric("rate", formula=lambda r: r["items"] and r["items"] * _rate(r))
        ]
    ]
    first_item_seconds: NotRequired[Annotated[float | None, Metric("seconds")]]
    # These are set in a race that includes a run-time.
    precision: NotRequired[str | None]
    export_seconds: NotRequired[float | None]
    model_bytes: NotRequired[int | None]
    memory_bytes: NotRequired[int | None]
    # The same as `quantization_error`, for a lower precision that the run-time chose by itself.
    precision_error: NotRequired[float | None]
    top1_agreement: NotRequired[float | None]
    calibration: NotRequired[Literal["data", "random"] | None]
    # Pairs of a time, and how many single calls took it.
    latencies: NotRequired[
        list[Annotated[list[Positive], Field(min_length=2, max_length=2)]] | None
    ]
    p50_seconds: NotRequired[Positive | None]
    p90_seconds: NotRequired[Positive | None]
    p99_seconds: NotRequired[Positive | None]
    # The percentiles for which too few calls were timed, such as `p99`.
    rough_percentiles: NotRequired[list[str] | None]
    # With `vary`: the number of calls in a pass. Times, FLOPs, bytes and tokens are their means.
    shapes: NotRequired[int | None]
    first_pass_seconds: NotRequired[Annotated[float | None, Metric("seconds")]]
    later_pass_seconds: NotRequired[
        Annotated[
            float | None,
            Metric("seconds", formula=lambda r: r["shapes"] and r["shapes"] * r["seconds"]),
        ]
    ]
    compilations: NotRequired[Annotated[int | None, Metric("calls")]]
    build_seconds: NotRequired[Annotated[float | None, Metric("seconds")]]
    first_result_seconds: NotRequired[float | None]
    # The time of set-up plus the run's number of `calls`.
    total_seconds: NotRequired[float | None]
    # The number of calls at which this target's total equals the baseline's.
    equal_total_calls: NotRequired[int | None]
    # On an accelerator: a call's time by the device's timer, its energy, the sensors' medians while
    # the row was timed, and how many samples were retaken because the device was throttled.
    device_seconds: NotRequired[Annotated[float | None, Metric("seconds")]]
    joules: NotRequired[Annotated[float | None, Metric("joules")]]
    clock_hertz: NotRequired[Annotated[float | None, Metric("rate")]]
    watts: NotRequired[Annotated[float | None, Metric("rate")]]
    retaken: NotRequired[Annotated[int | None, Metric("calls")]]


METRICS = declared_on(Row)
EXPLAINED_FIELDS = ("kernels", "findings", "lines")
MEASURED_FIELDS = [name for name in Row.__annotations__ if name not in EXPLAINED_FIELDS]


def view_against_copy(row: Row, other: Row) -> bool:
    """Return whether exactly one of the two rows returns a view of its input, and not a copy."""
    return (VIEW in row["flags"]) != (VIEW in other["flags"])


def row_name(row: Row, with_benchmark: bool) -> str:
    """Return a label such as "cifar10 conv1 forward". A whole network or a single-layer benchmark
    always gets the benchmark's name."""
    layer = row["layer"] if row["layer"] != row["benchmark"] else None
    parts = [row["benchmark"] if with_benchmark or not layer else None, layer, row["phase"]]
    return " ".join(filter(None, parts))


@_allow_extra_keys
class Change(TypedDict):
    """A setting that `xbench tune` tried, and then kept or dropped."""

    # The setting as it is spelled in a target, such as `layout=channels_first`.
    setting: str
    # What to change in one's own code if the setting was kept, or else why it was dropped.
    text: str


@_allow_extra_keys
class Tuning(TypedDict):
    """The outcome of `xbench tune` for one target: the settings that it kept and dropped."""

    # The id of the untuned target.
    of: str
    spec: str
    kept: list[Change]
    dropped: list[Change]
    # False if the time ran out with candidates left.
    finished: bool
    # For the user's own code: the lines of Python that make those changes.
    program: NotRequired[list[str]]


@_allow_extra_keys
class TargetRecord(TypedDict):
    """A target as a result stores it: the framework, its version and the settings in force."""

    id: str
    framework: str
    version: str
    # The settings that were really in force.
    settings: dict[str, Any]
    libraries: dict[str, Any]
    # The time of a call that computes nothing, by phase.
    empty_call_seconds: dict[str, float]
    import_seconds: NotRequired[float]
    start_seconds: NotRequired[float]
    # The commit of its code, with `+dirty` for uncommitted changes. None outside git.
    revision: NotRequired[str | None]
    spec: NotRequired[str]
    tuning: NotRequired[Tuning]
    # Whether the target runs the original model that the suite was imported from.
    is_source: NotRequired[bool]
    # The id in the file. It is set only inside a report, where `id` holds a short name.
    full_id: NotRequired[str]


@_allow_extra_keys
class LayerRecord(TypedDict):
    """The stored summary of one layer: its op, output shape, parameters and multiply-adds."""

    name: str
    op: str
    output_shape: list[int]
    params: int
    macs: int


@_allow_extra_keys
class NodeRecord(TypedDict):
    """A stored node of a benchmark's graph. Only the keys that reports rely on are declared."""

    path: list[str]
    output: NotRequired[dict[str, Any]]


@_allow_extra_keys
class GraphRecord(TypedDict):
    """A benchmark's stored graph, which has no nodes for the user's own code."""

    nodes: list[NodeRecord]
    inputs: NotRequired[dict[str, dict[str, Any]]]


@_allow_extra_keys
class BenchmarkRecord(TypedDict):
    """A resolved benchmark as a result stores it, with its layers and its graph."""

    name: str
    family: str
    batch: int
    dtype: str
    is_network: bool
    train: bool
    sweep: dict[str, Any]
    layers: list[LayerRecord]
    graph: GraphRecord
    params: NotRequired[int]
    # Only for the user's own code: whether its modules were in training mode.
    training: NotRequired[bool]
    # Only for the user's own code: by phase, how many outputs, gradients, changed arguments and
    # buffers were compared.
    compared: NotRequired[dict[str, dict[str, int]]]


@_allow_extra_keys
class SuiteRecord(TypedDict):
    """The name and the resolved benchmarks of the suite that a run measured."""

    name: str
    benchmarks: list[BenchmarkRecord]


@_allow_extra_keys
class ProfiledFunction(TypedDict):
    """A Python function's number of calls and own time, per iteration of a host profile."""

    name: str
    calls: float
    own_seconds: float


@_allow_extra_keys
class HostProfile(TypedDict):
    """The Python profile of one row, from `--host-profile`. Counts and times are per iteration."""

    benchmark: str
    layer: str | None
    phase: str
    target: str
    iterations: int
    calls: float
    seconds: float
    functions: list[ProfiledFunction]
    file: str | None


@_allow_extra_keys
class SpeedChange(TypedDict):
    """A confirmed change of speed between two revisions. The ratio is the later one's time over
    the earlier one's."""

    before: str
    after: str
    ratio: Positive


@_allow_extra_keys
class PairResult(TypedDict):
    """The outcome of one race between two revisions in a bisection."""

    # None if no row has a time on both sides.
    speed: Literal["same", "changed", "unclear"] | None
    # The row that changed most, and its ratio.
    row: str | None
    ratio: Positive | None
    ratio_low: Positive | None
    ratio_high: Positive | None
    # How their outputs differ, if they do.
    differs: str | None


FindingKind = Literal["step", "gradual", "unclear", "differs"]


@_allow_extra_keys
class BisectFinding(TypedDict):
    """A pair of revisions between which speed or outputs changed, or noise hid the answer."""

    kind: FindingKind
    before: str
    after: str
    between: list[str]
    result: PairResult


@_allow_extra_keys
class Bisection(TypedDict):
    """The state of `xbench bisect`: its request, its races so far and its findings."""

    # The command's arguments.
    request: dict[str, Any]
    # The folder that the bisection runs in, until it is complete.
    folder: str | None
    threshold: float
    # Commit hashes or versions, oldest first.
    revisions: list[str]
    # The display name of each revision that was tried.
    titles: dict[str, str]
    # The reason for each revision that was skipped.
    skipped: dict[str, str]
    # Each race so far, by its two revisions and its kind.
    races: dict[str, PairResult]
    findings: list[BisectFinding]


@_allow_extra_keys
class Document(TypedDict):
    """The whole content of a result file. docs/reference/results.md describes every key."""

    format: str
    version: int
    xbench: str
    created: str
    command: str
    complete: bool
    wall_seconds: float
    machine: dict[str, Any]
    # What `--resume` needs to go on.
    options: dict[str, Any]
    # Times of fixed pieces of work, taken before each round, by the piece's name.
    probe: dict[str, list[Positive]]
    # The measured FLOP/s and bytes per second, by device.
    peaks: dict[str, dict[str, Positive]]
    suite: SuiteRecord
    warnings: list[str]
    targets: list[TargetRecord]
    rows: list[Row]
    host_profiles: NotRequired[list[HostProfile]]
    timing: NotRequired[int]
    # The time that the whole run may take, once that is settled.
    allowed_seconds: NotRequired[float | None]
    # These are set by `xbench bisect`.
    steps: NotRequired[list[SpeedChange]]
    bisect: NotRequired[Bisection]


def without_sources(document: Document) -> Document:
    """Return a copy of the result without the targets that run an imported model's original, and
    without their rows."""
    ids = {target["id"] for target in document["targets"] if target.get("is_source")}
    kept = document.copy()
    kept["targets"] = [target for target in document["targets"] if target["id"] not in ids]
    kept["rows"] = [row for row in document["rows"] if row["target"] not in ids]
    return kept
