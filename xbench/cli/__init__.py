"""The command line. Commands import their work when they run, so that --help is quick."""

import errno
import os
import signal
import sys
from typing import Annotated

import typer

from xbench.cli import (
    adapter,
    bisect,
    compare,
    doctor,
    explain,
    importing,
    listing,
    race,
    report,
    repro,
    run,
    show,
    tune,
)
from xbench.cli.shared import BAD_INPUT, INTERRUPTED, discard, print_data, say
from xbench.errors import InputError
from xbench.host.telemetry import NO_TELEMETRY

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run")(run.run)
app.command("race")(race.race)
app.command("explain")(explain.explain)
app.command("tune")(tune.tune)
app.command("show")(show.show)
app.command("report")(report.report)
app.command("compare")(compare.compare)
app.command("bisect")(bisect.bisect)
app.command("repro")(repro.repro)
app.command("import")(importing.import_model)
app.command("list")(listing.list_all)
app.command("doctor")(doctor.doctor)
app.add_typer(adapter.app, name="adapter")


def _print_version(wanted: bool) -> None:
    if wanted:
        import xbench

        print_data(f"xbench {xbench.__version__}\n")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Describe a network once; check it and time it, layer by layer, in any framework."""


def main() -> None:
    """Run the command line, and turn bad input, a full disk and Ctrl-C into exit statuses."""
    # Importing a model runs ONNX Runtime, or the user's code, in this very process.
    os.environ.update(NO_TELEMETRY)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    # A job that is told to stop saves its rows, as on Ctrl-C.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        app(prog_name="xbench")
    except InputError as error:
        say(f"xbench: {error}")
        sys.exit(BAD_INPUT)
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRNOS:
            raise
        discard(sys.stdout)
        where = error.filename or "output"
        say(f"xbench: {where} cannot be written ({error.strerror}); free space there")
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
