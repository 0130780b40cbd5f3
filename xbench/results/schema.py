"""What a result file holds. Keys may be added within a version; none is removed or changed."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired

from pydantic import ConfigDict, Field, with_config
from typing_extensions import TypedDict

from xbench.results.metrics import Metric, declared_on
from xbench.stats.intervals import Verdict

FORMAT = "xbench-result"
VERSION = 1
# How times are taken. It goes up with each change that can move them; 1 if a result has none.
TIMING = 2
# For a total with set-up, where a run's options give no `calls`.
DEFAULT_CALLS = 1000

Status = Literal["ok", "mismatch", "unsupported", "error", "timeout", "out_of_memory"]
# The flag of a row whose result is its operand's memory.
VIEW = "view"
# The check of a row that was timed without a proof.
UNCHECKED = "none"
# The checks of the user's own code: as closely as rounding allows, or as the user has asked.
BY_BASELINE, BY_TOLERANCE, BY_CUSTOM = "baseline", "tolerance", "custom"
FAILED: tuple[Status, ...] = ("mismatch", "error", "timeout", "out_of_memory")
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]

_open = with_config(ConfigDict(extra="allow"))


@_open
class Kernel(TypedDict):
    """Its time and count are per call."""

    name: str
    seconds: float
    calls: float


@_open
class Finding(TypedDict):
    # What it is about, such as `weight_gradient`.
    topic: str
    text: str
    # It accounts for much of a gap. Other findings only describe the row.
    cause: bool
    # The source line that it is about, if any.
    file: NotRequired[str]
    line: NotRequired[int]


@_open
class Location(TypedDict):
    file: str
    line: int


@_open
class SourceLine(Location):
    """One line of the user's own code. Its times and counts are per call."""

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
    """Calls per second, of all callers together."""
    return float((row.get("concurrency") or 1) / row["seconds"])


@_open
class Row(TypedDict):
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
    # Of a function that yields.
    items: NotRequired[int | None]
    items_per_second: NotRequired[
        Annotated[
            float | None, Metric("rate", formula=lambda r: r["items"] and r["items"] * _rate(r))
        ]
    ]
    first_item_seconds: NotRequired[Annotated[float | None, Metric("seconds")]]
    # Of a race with a run-time in it.
    precision: NotRequired[str | None]
    export_seconds: NotRequired[float | None]
    model_bytes: NotRequired[int | None]
    memory_bytes: NotRequired[int | None]
    # As `quantization_error`, for a lower precision that the run-time chose by itself.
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
    # Such as `p99`: those that the calls were too few for.
    rough_percentiles: NotRequired[list[str] | None]
    # With `vary`: the calls of a pass. Times, FLOPs, bytes and tokens are their means.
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
    # Of the run's `calls`, with set-up; and the calls at which that equals the baseline's.
    total_seconds: NotRequired[float | None]
    equal_total_calls: NotRequired[int | None]
    # Of an accelerator: a call by its own timer and in energy, its sensors' medians while the row
    # was timed, and how many samples were taken again because it was throttled.
    device_seconds: NotRequired[Annotated[float | None, Metric("seconds")]]
    joules: NotRequired[Annotated[float | None, Metric("joules")]]
    clock_hertz: NotRequired[Annotated[float | None, Metric("rate")]]
    watts: NotRequired[Annotated[float | None, Metric("rate")]]
    retaken: NotRequired[Annotated[int | None, Metric("calls")]]


METRICS = declared_on(Row)
EXPLAINED_FIELDS = ("kernels", "findings", "lines")
MEASURED_FIELDS = [name for name in Row.__annotations__ if name not in EXPLAINED_FIELDS]


def view_against_copy(row: Row, other: Row) -> bool:
    return (VIEW in row["flags"]) != (VIEW in other["flags"])


def row_name(row: Row, with_benchmark: bool) -> str:
    layer = row["layer"] if row["layer"] != row["benchmark"] else None
    parts = [row["benchmark"] if with_benchmark or not layer else None, layer, row["phase"]]
    return " ".join(filter(None, parts))


@_open
class Change(TypedDict):
    # As a target is written, such as `layout=channels_first`.
    setting: str
    # For one that was kept, what to change in one's own code. For another, why it was dropped.
    text: str


@_open
class Tuning(TypedDict):
    # The id of the target as written.
    of: str
    spec: str
    kept: list[Change]
    dropped: list[Change]
    # False if the time ran out with candidates left.
    finished: bool
    # For the user's own code: the lines of Python that make those changes.
    program: NotRequired[list[str]]


@_open
class TargetRecord(TypedDict):
    id: str
    framework: str
    version: str
    # What was really in force.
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
    # It runs the model that the suite was imported from, as that is written.
    is_source: NotRequired[bool]
    # Only within a report, whose `id` is a short name: the id in the file.
    full_id: NotRequired[str]


@_open
class LayerRecord(TypedDict):
    name: str
    op: str
    output_shape: list[int]
    params: int
    macs: int


@_open
class NodeRecord(TypedDict):
    path: list[str]
    output: NotRequired[dict[str, Any]]


@_open
class GraphRecord(TypedDict):
    nodes: list[NodeRecord]
    inputs: NotRequired[dict[str, dict[str, Any]]]


@_open
class BenchmarkRecord(TypedDict):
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
    # Only of the user's own code: whether its modules were in training mode.
    training: NotRequired[bool]
    # Likewise: by phase, how many outputs, gradients, changed arguments and buffers were compared.
    compared: NotRequired[dict[str, dict[str, int]]]


@_open
class SuiteRecord(TypedDict):
    name: str
    benchmarks: list[BenchmarkRecord]


@_open
class ProfiledFunction(TypedDict):
    name: str
    calls: float
    own_seconds: float


@_open
class HostProfile(TypedDict):
    """Counts and times are per iteration."""

    benchmark: str
    layer: str | None
    phase: str
    target: str
    iterations: int
    calls: float
    seconds: float
    functions: list[ProfiledFunction]
    file: str | None


@_open
class SpeedChange(TypedDict):
    """A confirmed change of speed between two revisions. The ratio is the later one's time over
    the earlier one's."""

    before: str
    after: str
    ratio: Positive


@_open
class PairResult(TypedDict):
    """What one race of two revisions showed."""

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


@_open
class BisectFinding(TypedDict):
    kind: FindingKind
    before: str
    after: str
    between: list[str]
    result: PairResult


@_open
class Bisection(TypedDict):
    # The command's arguments; and until it is complete, the folder that it runs in.
    request: dict[str, Any]
    folder: str | None
    threshold: float
    # Commit hashes or versions, oldest first; and what to call those that were tried.
    revisions: list[str]
    titles: dict[str, str]
    skipped: dict[str, str]
    # Each race so far, by its two revisions and its kind.
    races: dict[str, PairResult]
    findings: list[BisectFinding]


@_open
class Document(TypedDict):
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
    # Of `xbench bisect`.
    steps: NotRequired[list[SpeedChange]]
    bisect: NotRequired[Bisection]


def without_sources(document: Document) -> Document:
    """The result without the targets that run an imported model itself."""
    ids = {target["id"] for target in document["targets"] if target.get("is_source")}
    kept = document.copy()
    kept["targets"] = [target for target in document["targets"] if target["id"] not in ids]
    kept["rows"] = [row for row in document["rows"] if row["target"] not in ids]
    return kept
