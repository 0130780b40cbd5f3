"""The `xbench race` command, which checks and times the user's own functions or models."""

from typing import Annotated

import typer

from xbench.cli import measuring, shared
from xbench.cli.shared import By, Texts, option

_STYLE_OPTIONS = ("sources", "depth", "by", "details")

InputOption = Annotated[
    Texts,
    option(
        "--input",
        "[NAME=]SHAPE[:DTYPE]",
        "An input, without the batch: 3,224,224 or ids=128:int64.",
    ),
]
TensorOption = Annotated[
    Texts, option("--tensor", "[NAME=]SHAPE[:DTYPE]", "An argument with no batch: w=512,512.")
]
BatchOption = Annotated[int | None, option("--batch", "N", "Default: 8.")]
DataOption = Annotated[
    str | None,
    option("--data", "FILE", "Real inputs: an .npz with arrays by name, or an .npy."),
]
ArgsOption = Annotated[
    str | None,
    option("--args", "SOURCE", "A function that returns the arguments, as a tuple or a dict."),
]
ArgOption = Annotated[
    Texts, option("--arg", "NAME=VALUE", "A keyword argument: a Python literal, or else text.")
]
SweepOption = Annotated[
    Texts,
    option(
        "--sweep",
        "NAME=A,B",
        "A benchmark for each value of a parameter of --args, of batch, or of a keyword.",
    ),
]
InPlaceOption = Annotated[
    Texts, option("--in-place", "NAME", "Contenders may overwrite this argument; or its index.")
]
ToleranceOption = Annotated[
    str | None, option("--tolerance", "2%", "Results may differ by this relative L2 error.")
]
OutputsOption = Annotated[
    Texts, option("--outputs", "A,B", "Compare only these outputs, by key or index.")
]
CompareByOption = Annotated[
    str | None,
    option("--compare-by", "SOURCE", "A function same(expected, got) that compares outputs."),
]
MatchOption = Annotated[
    Texts, option("--match", "NAME=BASELINE_NAME", "Pair weights or modules by hand.")
]
UncheckedOption = Annotated[
    bool, option("--unchecked", None, "Give ratios without a proof, and say so.")
]
InferenceOption = Annotated[
    bool, option("--inference", None, "Models in inference mode, and forward rows only.")
]


def race(
    sources: Annotated[
        Texts,
        typer.Argument(
            metavar="SOURCE[@TARGET]...",
            help="FILE.py:NAME, module:NAME, or an .onnx, .xml, .pte or .tflite file. "
            "NAME is a function, or one "
            "without arguments that returns a model. The first is the baseline.",
            show_default=False,
        ),
    ] = None,
    input: InputOption = None,
    tensor: TensorOption = None,
    batch: BatchOption = None,
    data: DataOption = None,
    args: ArgsOption = None,
    arg: ArgOption = None,
    sweep: SweepOption = None,
    frameworks: Annotated[
        Texts,
        option(
            "--framework",
            "T,T",
            "Run each SOURCE that names no target on each of these. "
            "A model is exported to a run-time.",
        ),
    ] = None,
    concurrency: Annotated[
        Texts,
        option("--concurrency", "1,2,4", "A benchmark for each number of simultaneous callers."),
    ] = None,
    in_place: InPlaceOption = None,
    tolerance: ToleranceOption = None,
    outputs: OutputsOption = None,
    compare_by: CompareByOption = None,
    against: Annotated[
        str | None,
        option("--against", "REV", "Race one SOURCE against itself at this git revision."),
    ] = None,
    layers: Annotated[bool, option("--layers", None, "Also time each module of a model.")] = False,
    layer: Annotated[
        Texts, option("--layer", "A,B", "Time only these modules, by name or glob.")
    ] = None,
    match: MatchOption = None,
    unchecked: UncheckedOption = False,
    inference: InferenceOption = False,
    output: measuring.OutputOption = None,
    phase: measuring.PhaseOption = None,
    dtype: measuring.DtypeOption = None,
    device: shared.DeviceOption = None,
    threads: shared.ThreadsOption = None,
    rounds: measuring.RoundsOption = None,
    quick: measuring.QuickOption = False,
    interval: measuring.IntervalOption = None,
    budget: measuring.BudgetOption = None,
    timeout: measuring.TimeoutOption = None,
    plugin: shared.PluginOption = None,
    host_profile: measuring.HostProfileOption = False,
    cold_cache: measuring.ColdCacheOption = False,
    latency: measuring.LatencyOption = None,
    calls: measuring.CallsOption = None,
    resume: measuring.ResumeOption = None,
    ray: measuring.RayOption = None,
    fail_above: measuring.FailAboveOption = None,
    title: shared.TitleOption = None,
    verbose: measuring.VerboseOption = False,
    depth: shared.DepthOption = None,
    by: shared.ByOption = By.layer,
    details: shared.DetailsOption = False,
) -> None:
    """Check and time your own functions or models against each other."""
    given = {key: value for key, value in locals().items() if key not in _STYLE_OPTIONS}

    from xbench.launch import prepare_race

    measuring.measure(prepare_race(sources or [], given), depth, by, details)
