"""Find what the user names: an ONNX file, or a function that returns a model."""

import importlib
import sys
from contextlib import redirect_stdout
from functools import reduce
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from xbench.errors import InputError, one_line, unknown
from xbench.plugin.export import Export


def is_onnx(source: object) -> bool:
    return isinstance(source, str | Path) and str(source).lower().endswith(".onnx")


def read_onnx(path: Path, export: Export) -> None:
    if missing := [name for name in ("onnx", "onnxruntime") if find_spec(name) is None]:
        raise export.error(
            f"reading ONNX needs more packages; run: pip install {' '.join(missing)}"
        )
    from xbench.features.importers.onnx_reader import read

    read(path, export)


def model_from(source: str) -> Any:
    """Call module:function, or FILE.py:function."""
    where, _, name = source.rpartition(":")
    if not where or not all(part.isidentifier() for part in name.split(".")):
        raise InputError(
            f"{source}: not a model; give a file that ends in .onnx, or module:function for a "
            "function that returns a torch.nn.Module"
        )
    folder = Path.cwd()
    if where.endswith(".py"):
        folder, where = Path(where).resolve().parent, Path(where).stem
    # It stays there, since a model may import more when it is called.
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    # Standard output is for xbench's own data.
    with redirect_stdout(sys.stderr):
        function = _function(source, where, name)
        try:
            return function()
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{source}: calling {name}() raised {one_line(error)}; it must return a model, "
                "and take no arguments"
            ) from None


def _function(source: str, where: str, name: str) -> Any:
    try:
        module = importlib.import_module(where)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}."):
            raise InputError(
                f"{source}: no module named {where!r} is installed or in this folder; check the "
                "name, or run from the module's folder"
            ) from None
        raise InputError(
            f"{source}: importing {where} raised {one_line(error)}; mend that"
        ) from None
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        functions = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{source}: {unknown('function', name, functions)}") from None
