"""xbench explain"""

from pathlib import Path
from typing import Annotated

import typer

from xbench.cli import measuring, shared
from xbench.errors import InputError


def explain(
    result: Annotated[Path, typer.Argument(metavar="RESULT", help="A result file.")],
    layer: shared.LayerOption = None,
    only: shared.OnlyOption = None,
    output: measuring.OutputOption = None,
    plugin: shared.PluginOption = None,
    timeout: measuring.TimeoutOption = None,
    verbose: measuring.VerboseOption = False,
) -> None:
    """Measure why the rows with the largest gaps differ: kernels, gradients and experiments."""
    from xbench.cli.progress import showing_progress
    from xbench.engine.options import Options
    from xbench.report.explanations import distinct_explanations
    from xbench.report.table import render_passages
    from xbench.report.view import View
    from xbench.results import storage
    from xbench.results.overwriting import Kind, recorded_inputs, require_replaceable
    from xbench.tools.explain.choice import questions
    from xbench.tools.explain.run import Explainer

    options = Options.read({"plugin": plugin, "timeout": timeout, "verbose": verbose})
    document, path = storage.read_document(result), Path(output) if output else None
    if document["options"].keys() & {"race", "profile"}:
        raise InputError(
            f"{result}: it timed your own code, and experiments need a suite's layers; run the "
            "model with `xbench run FILE.py:function`, or add --layers to the race"
        )
    # The result is not among the inputs, since it may be updated in place.
    require_replaceable(path, Kind.RESULT, [*options.plugin, *recorded_inputs(document)])
    storage.require_writable(path or Path("reports", "result.json"))
    try:
        explainer = Explainer(document, questions(document, only or [], layer or []), options)
    except InputError as error:
        raise InputError(f"{result}: {error}") from None
    status = 0
    with showing_progress() as listener:
        try:
            explainer.execute(listener)
        except KeyboardInterrupt:
            status = shared.INTERRUPTED
    if passages := distinct_explanations(View(document)):
        path = path or storage.new_result_path(document["suite"]["name"])
        try:
            shared.print_text(render_passages(passages, shared.output_width()))
        finally:
            storage.write_document(document, path)
        shared.say(f"Saved {path}")
    raise typer.Exit(status)
