"""The commands `xbench adapter new` and `xbench adapter check`, for authors of adapters."""

import shlex
from typing import Annotated

import typer

from xbench.cli import shared
from xbench.cli.shared import Texts, option

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Start or check an adapter.")


@app.command()
def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The framework's name in targets.")],
    output: Annotated[
        str | None, option("--output", "DIR", "The package's folder. Default: xbench-NAME.")
    ] = None,
) -> None:
    """Write an installable plugin that works as it is: a small NumPy adapter, with its tests."""
    from xbench.tools.scaffold.package import write_package

    name, folder = write_package(name, output)
    # A bare name would make pip look in its index.
    path = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
    shared.say(
        f"Wrote {folder}. Next:\n"
        f"    pip install -e {path}\n"
        f"    xbench run cifar10 --framework {name} --quick\n"
        f"    xbench adapter check {name}"
    )


@app.command()
def check(
    target: Annotated[
        str, typer.Argument(metavar="NAME", help="A framework, or a target such as jax:eager.")
    ],
    only: Annotated[Texts, option("--only", "A,B", "Cases by name or glob, such as conv*.")] = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Check every op, the gradients, the dtypes and sync, and say what to fix."""
    from rich.text import Text

    from xbench.cli.progress import showing_progress
    from xbench.engine.options import Options
    from xbench.report.terminal import wrapped
    from xbench.tools.conformance.kit import check_target

    options = Options.read({"only": only, "plugin": plugin})
    with showing_progress() as listener:
        found = check_target(target, options, lambda case: listener.progress(case, None))
    width = shared.output_width()
    lines: list[Text] = []
    for line in str(found).split("\n"):
        indent = "    " if line.startswith(" ") else ""
        # An empty line wraps to nothing, but must stay.
        lines += list(wrapped(line, width, indent=indent)) or [Text()]
    shared.print_text(Text("\n").join(lines))
    if not found.passed:
        raise typer.Exit(shared.ROW_FAILED)
