"""The `xbench explain` command, which finds what makes a row of a saved result slow."""

from pathlib import Path
from typing import Annotated

import typer

from xbench.cli import measuring, shared


def explain(
    result: Annotated[Path, typer.Argument(metavar="RESULT", help="A result file.")],
    layer: shared.LayerOption = None,
    only: shared.OnlyOption = None,
    output: measuring.OutputOption = None,
    plugin: shared.PluginOption = None,
    timeout: measuring.TimeoutOption = None,
    verbose: measuring.VerboseOption = False,
) -> None:
    """Find what makes a row slow: the lines of your own code, or a suite's kernels."""
    from xbench.cli.progress import showing_progress
    from xbench.engine.options import Options
    from xbench.report.explanations import distinct_explanations
    from xbench.report.names import for_reading
    from xbench.report.table import render_passages
    from xbench.report.view import View
    from xbench.results import storage
    from xbench.results.overwriting import Kind, recorded_inputs, require_replaceable
    from xbench.tools.explain.start import explainer_for
    from xbench.workloads.code.reopening import RaceCall

    options = Options.read({"plugin": plugin, "timeout": timeout, "verbose": verbose})
    document = storage.read_document(result)
    path = Path(output) if output else None
    # The result is not among the inputs, since it may be updated in place.
    require_replaceable(path, Kind.RESULT, [*options.plugin, *recorded_inputs(document)])
    storage.require_writable(path or Path("reports", "result.json"))
    explainer = explainer_for(document, str(result), only or [], layer or [], options, RaceCall())
    status = 0
    with showing_progress() as listener:
        try:
            explainer.execute(listener)
        except KeyboardInterrupt:
            status = shared.INTERRUPTED
    if passages := distinct_explanations(View(for_reading([document])[0])):
        path = path or storage.new_result_path(document["suite"]["name"])
        try:
            shared.print_text(render_passages(passages, shared.output_width()))
        finally:
            storage.write_document(document, path)
        shared.say(f"Saved {path}")
    raise typer.Exit(status)
