"""The options that `run`, `race` and `tune` share, and the code that runs and reports them."""

import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from xbench.cli import shared
from xbench.cli.shared import By, Texts, option

if TYPE_CHECKING:
    from xbench.engine.run import Run
    from xbench.engine.setup import Setup
    from xbench.engine.startup import Listener
    from xbench.report.sections import Style
    from xbench.results.schema import Document

OutputOption = Annotated[
    str | None,
    option("--output", "FILE", "The result. Default: a new, dated file under reports/."),
]
PhaseOption = Annotated[
    Texts,
    option(
        "--phase",
        "P,P",
        "forward, backward, step; on request backward_input, backward_weights.",
    ),
]
DtypeOption = Annotated[
    str | None,
    option(
        "--dtype",
        "DTYPE",
        "float32, float64, bfloat16, float16, mixed_bfloat16 or mixed_float16.",
    ),
]
InferenceOption = Annotated[
    bool, option("--inference", None, "As `train: false`: no dropout, forward rows only.")
]
RoundsOption = Annotated[int | None, option("--rounds", "N", "Exactly N rounds.")]
QuickOption = Annotated[
    bool, option("--quick", None, "One short round: no intervals, no verdicts.")
]
IntervalOption = Annotated[str | None, option("--interval", "5%", "The half-width to aim for.")]
BudgetOption = Annotated[
    float | None, option("--budget", "SECONDS", "The time allowed for reaching it.")
]
TimeoutOption = Annotated[
    float | None,
    option("--timeout", "SECONDS", "The limit for one row's build or call. Default: 600."),
]
HostProfileOption = Annotated[
    bool, option("--host-profile", None, "Also profile each target's Python calls.")
]
ColdCacheOption = Annotated[
    bool, option("--cold-cache", None, "Empty the device's caches before every call.")
]
LatencyOption = Annotated[
    int | None, option("--latency", "N", "Also time N single calls, for p50, p90 and p99.")
]
CallsOption = Annotated[
    int | None, option("--calls", "N", "Give the total of N calls with set-up. Default: 1000.")
]
ResumeOption = Annotated[str | None, option("--resume", "RESULT", "Finish an interrupted run.")]
RayOption = Annotated[
    str | None,
    option("--ray", "ADDRESS", "Spread benchmarks over a Ray cluster; `local` starts one."),
]
FailAboveOption = Annotated[
    str | None,
    option(
        "--fail-above",
        "10%,memory=25%",
        "Exit 3 if a target's time or memory is this much above the first's; "
        "4 if that is not ruled out.",
    ),
]
VerboseOption = Annotated[
    bool, option("--verbose", None, "Show what workers print, and their tracebacks.")
]


def measure(
    setup: "Setup",
    depth: int | None,
    by: By,
    details: bool,
    new_run: "Callable[[Setup, Listener], Run] | None" = None,
) -> None:
    """Execute a run with a progress display, print its table, and exit with its status.

    `new_run` creates the run, for a command that needs another kind than the usual one.
    """
    from xbench.cli.progress import showing_progress
    from xbench.launch import create_run
    from xbench.report.names import for_reading
    from xbench.report.sections import Style
    from xbench.report.table import render_table
    from xbench.report.view import View
    from xbench.results.schema import FAILED

    style = Style(depth, by.value, details)
    running = None
    try:
        with showing_progress(style) as listener:
            if new_run:
                running = new_run(setup, listener)
            else:
                running = create_run(setup, listener, always_save=True)
            (document,) = for_reading([running.execute()])
    except KeyboardInterrupt:
        if running and running.document:
            _show_unfinished(for_reading([running.document])[0], style)
            _say_how_to_finish("Interrupted", running.path)
        raise typer.Exit(shared.INTERRUPTED) from None
    for warning in document["warnings"]:
        shared.say(f"warning: {warning}")
    try:
        shared.print_text(render_table(View(document), style, shared.output_width()))
        gate_status = _gate(str(running.path), document)
    finally:
        shared.say(f"Saved {running.path}")
    if not document["complete"]:
        _say_how_to_finish("The nodes left work undone", running.path)
    if gate_status:
        raise typer.Exit(gate_status)
    if not document["complete"] or any(row["status"] in FAILED for row in document["rows"]):
        raise typer.Exit(shared.ROW_FAILED)


def _show_unfinished(document: "Document", style: "Style") -> None:
    """Print an interrupted run's rows so far, or its tuning so far if it has no rows yet."""
    from xbench.report.table import render_passages, render_table
    from xbench.report.tuning import tunings
    from xbench.report.view import View

    view = View(document)
    width = shared.output_width()
    if document["rows"]:
        for warning in document["warnings"]:
            shared.say(f"warning: {warning}")
        shared.print_text(render_table(view, style, width))
    elif found := list(tunings(view)):
        shared.print_text(render_passages(found, width))


def _gate(name: str, document: "Document") -> int:
    """Print the verdict of the run's gate, if it has one, and return the exit status."""
    from xbench.report.comparison import comparison_verdict
    from xbench.report.comparison_text import gate_of

    wording = gate_of(document, name)
    if not (wording and wording.gate):
        return 0
    shared.print_text(comparison_verdict(wording, shared.output_width()))
    return shared.GATE_STATUS[wording.gate.outcome]


def _say_how_to_finish(cause: str, result: object) -> None:
    finish = shlex.join(["xbench", "run", "--resume", str(result)])
    shared.say(f"{cause}; the rows so far are saved. To finish: {finish}")
