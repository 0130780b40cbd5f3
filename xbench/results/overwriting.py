"""Decide which files an output may replace."""

import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any

from xbench.errors import InputError
from xbench.results.schema import FORMAT, Document
from xbench.spec.user_code import is_onnx, names_code

# xbench recognizes the scripts and the suites that it wrote by these openings.
SCRIPT_OPENING = '"""Time one call, as xbench did.'
SUITE_COMMENT = "Imported from {} by `xbench import`."

_SOURCE_SUFFIXES = (".py", ".yaml", ".yml")
_OPENING_BYTES = 4096


class Kind(Enum):
    """What a file holds, as far as that decides whether an output may overwrite the file."""

    RESULT = auto()
    SCRIPT = auto()
    SUITE = auto()
    # A report, a trace, a log, or a file that xbench did not write.
    OTHER = auto()


def require_replaceable(
    path: str | os.PathLike[str] | None,
    kind: Kind,
    inputs: Iterable[object] = (),
    option: str = "--output",
) -> None:
    """Raise InputError if writing an output of this `kind` to `path` would destroy a file.

    Call this before the work. `inputs` are the paths and the SOURCE arguments that the command
    reads; values of other types are ignored.
    """
    if path is None:
        return
    # The writer resolves the path too, so missing/../model.py is model.py.
    file = Path(os.path.realpath(path))
    if not os.path.isfile(file):  # noqa: PTH113  (Path.is_file may raise)
        return
    refusal = f"{os.fspath(path)}: this would overwrite"
    if any(_is_same(file, read) for source in inputs for read in _files_of(source)):
        raise InputError(f"{refusal} an input; choose another {option}")
    try:
        found = _kind_of(file)
        empty = file.stat().st_size == 0
    except OSError as error:
        raise InputError(
            f"{refusal} a file that cannot be read ({error.strerror}); choose another {option}"
        ) from None
    if found is kind and kind is not Kind.OTHER:
        return
    if empty and _is_same(file, "/dev/stdout"):  # the shell has just created it for a redirect
        return
    if found is Kind.RESULT:
        raise InputError(f"{refusal} a result; choose another {option}")
    fix = f"delete it, or choose another {option}"
    if kind is Kind.RESULT and not empty:
        raise InputError(f"{refusal} a file that is not an xbench result; {fix}")
    for name in (Path(path).name, file.name):
        if name.lower().endswith(_SOURCE_SUFFIXES):
            writer = "xbench" if found is Kind.OTHER else "this command"
            raise InputError(f"{refusal} a Python or YAML file that {writer} did not write; {fix}")


def recorded_inputs(document: Document) -> list[object]:
    """Return the sources, plugins and data files that the result's run read."""
    options = document["options"]
    found: list[object] = []
    # Damaged options are reported by the code that needs them.
    with suppress(KeyError, TypeError, AttributeError):
        found += options["files"]["plugin"]
        found += [target.get("plugin") for target in options["targets"]]
        found += [options["files"]["data"], *options["sources"]]
        found += options.get("race", {}).get("files", ())
    return found


def is_result(path: str | os.PathLike[str]) -> bool:
    with suppress(OSError, ValueError):  # the code that reads the file reports the error
        return Path(path).is_file() and _kind_of(Path(path)) is Kind.RESULT
    return False


def _kind_of(file: Path) -> Kind:
    """Tell from a file's text whether xbench wrote it as a result, a script or a suite."""
    with file.open("rb") as stream:
        opening = stream.read(_OPENING_BYTES).removeprefix(BOM_UTF8)
    # A damaged result counts too, so the JSON is not parsed.
    format_key = rb'"format"\s*:\s*"%b"' % FORMAT.encode()
    if opening.lstrip().startswith(b"{") and re.search(format_key, file.read_bytes()):
        return Kind.RESULT
    text = opening.decode(errors="replace").replace("\r\n", "\n")
    if text.startswith(SCRIPT_OPENING):
        return Kind.SCRIPT
    # A long name wraps the comment onto indented lines.
    comment = text.replace("\n#   ", " ").partition("\n")[0]
    before, after = SUITE_COMMENT.split("{}")
    if comment.startswith(f"# {before}") and comment.endswith(after):
        return Kind.SUITE
    return Kind.OTHER


def _is_same(file: Path, other: str | Path) -> bool:
    try:
        return file.samefile(other)
    except (OSError, ValueError):  # `other` is not a file, so it cannot be lost
        return False


def _files_of(source: object) -> Iterator[Path]:
    """Yield every file that a path or a SOURCE argument may refer to, without running any of the
    user's code."""
    if not isinstance(source, str | os.PathLike):
        return
    text = os.fspath(source)
    yield Path(text)
    if is_onnx(text):
        yield from _external_data(Path(text))
    elif names_code(text):
        where = text.rpartition(":")[0]
        yield Path(where)
        for folder in (".", *sys.path):
            module = Path(folder, *where.split("."))
            yield Path(f"{module}.py")
            yield module / "__init__.py"


def _external_data(model: Path) -> list[Path]:
    """Return the files in which an ONNX model keeps its external tensors."""
    try:
        import onnx

        message = onnx.load(model, format="protobuf", load_external_data=False)
    except Exception:  # the code that loads the model reports the error
        return []
    return [model.parent / location for location in set(_locations(message))]


def _locations(message: Any) -> Iterator[str]:
    """Yield the external data location of every tensor in an ONNX protobuf message.

    Tensors also occur in attributes, subgraphs and functions, so every field is searched.
    """
    if message.DESCRIPTOR.name == "TensorProto":
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            is_single = hasattr(value, "ListFields")
            parts = [value] if is_single else value
            for part in parts:
                yield from _locations(part)
