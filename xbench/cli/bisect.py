"""The `xbench bisect` command, which finds the commits or releases at which speed changed."""

import shlex
from typing import Annotated

import typer

from xbench.cli import measuring, race, shared
from xbench.cli.shared import Texts, option


def bisect(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="SOURCE|SUITE",
            help="Your code, as in `xbench race`; with --package, also a suite.",
            show_default=False,
        ),
    ] = None,
    first: Annotated[
        str | None, option("--from", "REV", "The oldest commit, or the oldest version.")
    ] = None,
    to: Annotated[
        str | None, option("--to", "REV", "The newest. Default: HEAD, or the installed version.")
    ] = None,
    package: Annotated[
        str | None, option("--package", "NAME", "Bisect this package's releases, not commits.")
    ] = None,
    fail_above: Annotated[
        str | None, option("--fail-above", "10%", "The smallest step to report. Default: 10%.")
    ] = None,
    frameworks: Annotated[Texts, option("--framework", "TARGET", "The one target to use.")] = None,
    input: race.InputOption = None,
    tensor: race.TensorOption = None,
    batch: race.BatchOption = None,
    data: race.DataOption = None,
    args: race.ArgsOption = None,
    arg: race.ArgOption = None,
    sweep: race.SweepOption = None,
    in_place: race.InPlaceOption = None,
    tolerance: race.ToleranceOption = None,
    outputs: race.OutputsOption = None,
    compare_by: race.CompareByOption = None,
    match: race.MatchOption = None,
    unchecked: race.UncheckedOption = False,
    inference: race.InferenceOption = False,
    only: shared.OnlyOption = None,
    layer: shared.LayerOption = None,
    phase: measuring.PhaseOption = None,
    dtype: measuring.DtypeOption = None,
    device: shared.DeviceOption = None,
    threads: shared.ThreadsOption = None,
    rounds: Annotated[int | None, option("--rounds", "N", "Exactly N rounds in each race.")] = None,
    budget: Annotated[
        float | None, option("--budget", "SECONDS", "The time for each race that is in doubt.")
    ] = None,
    timeout: measuring.TimeoutOption = None,
    plugin: shared.PluginOption = None,
    output: measuring.OutputOption = None,
    resume: measuring.ResumeOption = None,
    verbose: measuring.VerboseOption = False,
) -> None:
    """Find the commits, or a package's releases, at which speed changed."""
    given = {"from" if key == "first" else key: value for key, value in locals().items()}

    from xbench.engine.startup import Listener
    from xbench.report.bisection import render_bisection
    from xbench.tools.bisect.run import Bisect

    running = Bisect(given, Listener(say=shared.say))
    try:
        document = running.execute()
    except KeyboardInterrupt:
        if running.saved:
            finish = shlex.join(["xbench", "bisect", "--resume", str(running.path)])
            shared.say(f"Interrupted; the races so far are saved. To finish: {finish}")
        raise typer.Exit(shared.INTERRUPTED) from None
    for warning in document["warnings"]:
        shared.say(f"warning: {warning}")
    try:
        shared.print_text(render_bisection(document, shared.output_width()))
    finally:
        shared.say(f"Saved {running.path}")
