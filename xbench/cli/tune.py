"""The `xbench tune` command, which searches for a target's fastest settings."""

from functools import partial
from typing import Annotated

import typer

from xbench.cli import measuring, race, shared
from xbench.cli.importing import ConstantOption
from xbench.cli.shared import By, Texts, option

_OWN_OPTIONS = ("subjects", "lower_precision", "depth", "by")


def tune(
    subjects: Annotated[
        Texts,
        typer.Argument(
            metavar="SUITE...|SOURCE...|RESULT",
            help="Suites; your own code, as `race` takes it; or the result of a race.",
            show_default=False,
        ),
    ] = None,
    frameworks: shared.FrameworkOption = None,
    budget: Annotated[
        float | None,
        option("--budget", "SECONDS", "For the search and the final run together. Default: 300."),
    ] = None,
    output: measuring.OutputOption = None,
    lower_precision: Annotated[
        bool, option("--lower-precision", None, "Also try bfloat16, TF32 and fast maths.")
    ] = False,
    only: shared.OnlyOption = None,
    batch: shared.BatchOption = None,
    input: race.InputOption = None,
    tensor: race.TensorOption = None,
    data: race.DataOption = None,
    args: race.ArgsOption = None,
    arg: race.ArgOption = None,
    in_place: race.InPlaceOption = None,
    tolerance: race.ToleranceOption = None,
    outputs: race.OutputsOption = None,
    compare_by: race.CompareByOption = None,
    match: race.MatchOption = None,
    constant: ConstantOption = None,
    dtype: measuring.DtypeOption = None,
    inference: measuring.InferenceOption = False,
    device: shared.DeviceOption = None,
    threads: shared.ThreadsOption = None,
    timeout: measuring.TimeoutOption = None,
    plugin: shared.PluginOption = None,
    verbose: measuring.VerboseOption = False,
    depth: shared.DepthOption = None,
    by: shared.ByOption = By.layer,
) -> None:
    """Search for the fastest settings of a suite or of your own code, and confirm the gain."""
    given = {key: value for key, value in locals().items() if key not in _OWN_OPTIONS}

    from xbench.launch import prepare_tuning
    from xbench.tools.tune.start import tune_run

    setup, _ = prepare_tuning(subjects or [], given, shared.say)
    new_run = partial(tune_run, always_save=True, lower_precision=lower_precision)
    measuring.measure(setup, depth, by, False, new_run)
