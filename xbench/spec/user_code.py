"""Find what FILE.py:NAME or module:NAME names, and say where in it an error arose."""

import importlib
import sys
import sysconfig
from functools import reduce
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import Any

from xbench.errors import InputError, one_line, unknown

_LIBRARIES = (sysconfig.get_path("stdlib"), "site-packages", "dist-packages")


def is_onnx(source: object) -> bool:
    return isinstance(source, str | Path) and str(source).lower().endswith(".onnx")


def names_code(source: str) -> bool:
    where, _, name = source.rpartition(":")
    return bool(where) and all(part.isidentifier() for part in name.split("."))


def is_users(file: str, module: str) -> bool:
    """Whether it is neither a library's, nor xbench's, nor generated."""
    ours = module.partition(".")[0] in ("xbench", "__main__") and "xbench" in Path(file).parts
    foreign = ours or module.startswith("xbench_") or any(part in file for part in _LIBRARIES)
    return not foreign and not file.startswith("<")


def located(error: BaseException) -> str:
    """The error on one line, after the last line of the user's own code that led to it."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    places = [
        f"{frame.f_code.co_filename}:{line}: "
        for frame, line in walk_tb(error.__traceback__)
        if is_users(frame.f_code.co_filename, frame.f_globals.get("__name__", ""))
    ]
    return "".join(places[-1:]) + one_line(error)


def named_code(source: str) -> Any:
    where, _, name = source.rpartition(":")
    is_file = where.endswith(".py")
    if is_file and not Path(where).is_file():
        raise InputError(f"{source}: there is no file {where}; check the path")
    # It stays there, since the code may import more when it is called.
    folder = str(Path(where).resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        module = _from_file(Path(where).resolve()) if is_file else importlib.import_module(where)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}."):
            raise InputError(
                f"{source}: no module named {where!r} is installed or in this folder; check the "
                "name, or run from the module's folder"
            ) from None
        raise InputError(f"{source}: importing {where} raised {located(error)}; fix that") from None
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        functions = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{source}: {unknown('function', name, functions)}") from None


def _from_file(file: Path) -> ModuleType:
    """Under its own name, unless another module has that."""
    loaded = sys.modules.get(file.stem)
    if loaded and getattr(loaded, "__file__", None) == str(file):
        return loaded
    spec = spec_from_file_location(
        f"_{file.stem}_{len(sys.modules)}" if loaded else file.stem, file
    )
    assert spec and spec.loader
    sys.modules[spec.name] = module = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise
    return module


def made_by(source: str, function: Any) -> Any:
    """What a function without arguments returns."""
    try:
        return function()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{source}: calling {source.rpartition(':')[2]}() raised {located(error)}; it must "
            "return a model, and take no arguments"
        ) from None
