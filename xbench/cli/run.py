"""The `xbench run` command, which checks and times the benchmarks of suites."""

from typing import Annotated

from xbench.cli import measuring, shared
from xbench.cli.importing import ConstantOption, InputOption
from xbench.cli.shared import By, Texts, option

_STYLE_OPTIONS = ("suites", "input", "constant", "depth", "by", "details")


def run(
    suites: shared.SuitesArgument = None,
    frameworks: shared.FrameworkOption = None,
    output: measuring.OutputOption = None,
    only: shared.OnlyOption = None,
    layer: shared.LayerOption = None,
    phase: measuring.PhaseOption = None,
    whole: Annotated[
        Texts, option("--whole", "GROUP,...", "Also time these groups as one call each.")
    ] = None,
    batch: shared.BatchOption = None,
    input: InputOption = None,
    constant: ConstantOption = None,
    dtype: measuring.DtypeOption = None,
    inference: measuring.InferenceOption = False,
    device: shared.DeviceOption = None,
    threads: shared.ThreadsOption = None,
    rounds: measuring.RoundsOption = None,
    quick: measuring.QuickOption = False,
    interval: measuring.IntervalOption = None,
    budget: measuring.BudgetOption = None,
    timeout: measuring.TimeoutOption = None,
    data: Annotated[
        str | None, option("--data", "FILE", "A real batch: .npz (x, y), .npy or CIFAR-10 binary.")
    ] = None,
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
    """Check, time, print the table and save the result."""
    given = {key: value for key, value in locals().items() if key not in _STYLE_OPTIONS}

    from xbench.engine.options import Options
    from xbench.launch import prepare_suites

    setup = prepare_suites(suites or [], input, constant, Options.read(given), shared.say)
    measuring.measure(setup, depth, by, details)
