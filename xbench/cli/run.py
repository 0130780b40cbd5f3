"""xbench run"""

import shlex
from dataclasses import replace
from typing import Annotated

import typer

from xbench.cli import shared
from xbench.cli.importing import InputOption
from xbench.cli.shared import By, Texts, option

_STYLE_OPTIONS = ("suites", "input", "depth", "by", "details")


def run(
    suites: shared.SuitesArgument = None,
    frameworks: shared.FrameworkOption = None,
    output: Annotated[
        str | None,
        option("--output", "FILE", "The result. Default: a new, dated file under reports/."),
    ] = None,
    only: shared.OnlyOption = None,
    layer: shared.LayerOption = None,
    phase: Annotated[
        Texts,
        option(
            "--phase",
            "P,P",
            "forward, backward, step; on request backward_input, backward_weights.",
        ),
    ] = None,
    whole: Annotated[
        Texts, option("--whole", "GROUP,...", "Also time these groups as one call each.")
    ] = None,
    batch: shared.BatchOption = None,
    input: InputOption = None,
    dtype: Annotated[
        str | None,
        option(
            "--dtype",
            "DTYPE",
            "float32, float64, bfloat16, float16, mixed_bfloat16 or mixed_float16.",
        ),
    ] = None,
    device: shared.DeviceOption = None,
    threads: shared.ThreadsOption = None,
    rounds: Annotated[int | None, option("--rounds", "N", "Exactly N rounds.")] = None,
    quick: Annotated[
        bool, option("--quick", None, "One short round: no intervals, no verdicts.")
    ] = False,
    interval: Annotated[
        str | None, option("--interval", "5%", "The half-width to aim for.")
    ] = None,
    budget: Annotated[
        float | None, option("--budget", "SECONDS", "The time allowed for reaching it.")
    ] = None,
    timeout: Annotated[
        float | None,
        option("--timeout", "SECONDS", "The limit for one row's build or call. Default: 600."),
    ] = None,
    data: Annotated[
        str | None, option("--data", "FILE", "A real batch: .npz (x, y), .npy or CIFAR-10 binary.")
    ] = None,
    plugin: shared.PluginOption = None,
    host_profile: Annotated[
        bool, option("--host-profile", None, "Also profile each target's Python calls.")
    ] = False,
    cold_cache: Annotated[
        bool, option("--cold-cache", None, "Empty the device's caches before every call.")
    ] = False,
    resume: Annotated[
        str | None, option("--resume", "RESULT", "Finish an interrupted run.")
    ] = None,
    depth: shared.DepthOption = None,
    by: shared.ByOption = By.layer,
    details: shared.DetailsOption = False,
) -> None:
    """Check, time, print the table and save the result."""
    given = {key: value for key, value in locals().items() if key not in _STYLE_OPTIONS}

    from xbench.cli.progress import showing_progress
    from xbench.importers.suites import with_models_imported
    from xbench.measure.options import Options
    from xbench.measure.resume import resumed
    from xbench.measure.run import Run
    from xbench.measure.setup import command_line, set_up
    from xbench.report.sections import Style
    from xbench.report.table import render_table
    from xbench.report.view import View
    from xbench.results.schema import FAILED

    options = Options.read(given)
    sources = with_models_imported(suites or [], input, shared.say)
    setup = resumed(sources, options) if resume else set_up(sources, options)
    if sources != (suites or []) and not resume:  # models, which the command names as typed
        inputs = "".join(f" --input {shlex.quote(given)}" for given in input or ())
        setup = replace(setup, command=command_line(suites or [], options) + inputs)
    with showing_progress() as listener:
        running = Run(setup, listener, always_save=True)
        try:
            document = running.execute()
        except KeyboardInterrupt:
            if running.document:
                finish = shlex.join(["xbench", "run", "--resume", str(running.path)])
                shared.say(f"Interrupted; the rows so far are saved. To finish: {finish}")
            raise typer.Exit(shared.INTERRUPTED) from None
    for warning in document["warnings"]:
        shared.say(f"warning: {warning}")
    style = Style(depth, by.value, details)
    shared.print_text(render_table(View(document), style, shared.output_width()))
    shared.say(f"Saved {running.path}")
    if any(row["status"] in FAILED for row in document["rows"]):
        raise typer.Exit(shared.ROW_FAILED)
