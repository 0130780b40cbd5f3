"""The exit statuses, options and output functions that the commands share."""

import os
import shutil
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from xbench.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

ROW_FAILED = 1
BAD_INPUT = 2
GATE_STATUS = {"passed": 0, "failed": 3, "cannot judge": 4}
INTERRUPTED = 130


class By(StrEnum):
    """The values of `--by`, which orders or groups the layers of a table."""

    layer = "layer"
    op = "op"
    cost = "cost"


def option(name: str, metavar: str | None, text: str, **settings: Any) -> Any:
    """Declare a typer option whose help does not show the default value."""
    return typer.Option(name, metavar=metavar, help=text, show_default=False, **settings)


Texts = list[str] | None
SuitesArgument = Annotated[
    Texts,
    typer.Argument(
        metavar="SUITE...",
        help="A suite or .onnx file, a bundled name, or a one-off convolution: i3x128,k96x11.",
        show_default=False,
    ),
]
FrameworkOption = Annotated[
    Texts,
    option(
        "--framework",
        "T,T",
        "Targets, such as torch,jax:eager. The first is the baseline. Default: all installed.",
    ),
]
OnlyOption = Annotated[Texts, option("--only", "A,B", "Benchmarks, by name, glob or number.")]
LayerOption = Annotated[
    Texts, option("--layer", "A,B", "Layers or groups, by name, glob or number.")
]
BatchOption = Annotated[int | None, option("--batch", "N", "Override the suite's batch.")]
DeviceOption = Annotated[
    str | None, option("--device", "NAME", "Such as cuda, cuda:1 or mps. Default: cpu.")
]
ThreadsOption = Annotated[int | None, option("--threads", "N", "Default: one for each core.")]
PluginOption = Annotated[
    Texts, option("--plugin", "FILE.py", "Load a plugin without packaging it.")
]
DepthOption = Annotated[
    int | None, option("--depth", "N", "Show groups down to this level.", min=1)
]
ByOption = Annotated[
    By, option("--by", "layer|op|cost", "Show layers in order, summed by op, or costliest first.")
]
TitleOption = Annotated[str | None, option("--title", "TEXT", "The heading of the report.")]
DetailsOption = Annotated[
    bool, option("--details", None, "Show each row's memory, FLOP/s and compile time.")
]


def say(text: str) -> None:
    """Print progress, a warning or an error to standard error, with control characters escaped."""
    from xbench.report.numbers import printable

    try:
        print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)
    except OSError:  # the error cannot be reported anywhere, and must not end the run
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Redirect a broken stream to the null device, so that Python does not flush it again, and
    complain, at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    # rich would keep bold and dim under NO_COLOR; this leaves no escape codes at all.
    return Console(stderr=stderr, color_system=None if os.environ.get("NO_COLOR") else "auto")


def output_width() -> int:
    """Return the terminal's width, or in a pipe COLUMNS or 80. The minimum is 40."""
    return max(shutil.get_terminal_size().columns, 40)


def print_text(text: "Text") -> None:
    """Print styled text to standard output, without wrapping its lines again."""
    terminal = console()
    with terminal.capture() as captured:
        terminal.print(text, soft_wrap=True)
    print_data(captured.get())


def print_data(data: str | bytes) -> None:
    """Write text or bytes to standard output. A closed pipe is not an error."""
    try:
        if isinstance(data, bytes):
            sys.stdout.buffer.write(data)
        else:
            sys.stdout.write(data)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        discard(sys.stdout)
    except OSError as error:
        discard(sys.stdout)
        raise InputError(
            f"standard output cannot be written ({error.strerror}); send it elsewhere"
        ) from None
