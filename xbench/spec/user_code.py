"""Load the code that FILE.py:NAME or module:NAME names, and locate errors in it."""

import ast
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

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_onnx(source: object) -> bool:
    return isinstance(source, str | Path) and str(source).lower().endswith(".onnx")


def names_code(source: str) -> bool:
    """Return whether a text has the form FILE.py:NAME or module:NAME."""
    where, _, name = source.rpartition(":")
    return bool(where) and all(part.isidentifier() for part in name.split("."))


def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def is_library(file: str, module: str) -> bool:
    """Return whether a file belongs to Python itself, an installed package or xbench."""
    ours = module.partition(".")[0] in ("xbench", "__main__") and "xbench" in Path(file).parts
    pythons_own = _STANDARD_LIBRARY in file or file.startswith("<frozen")
    return ours or module.startswith("xbench_") or pythons_own or is_installed(file)


def is_users(file: str, module: str) -> bool:
    """Return whether the user wrote a file: it is neither a library's nor generated."""
    return not (is_library(file, module) or file.startswith("<"))


def located(error: BaseException) -> str:
    """Format an error on one line, with the innermost line of user code that led to it."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{users_line(error)}{type(error).__name__}: {error.msg}"
    return users_line(error) + one_line(error)


def users_line(error: BaseException) -> str:
    """Return "FILE:LINE: " for the innermost line of user code that led to an error, or ""."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: "
    places = [
        f"{frame.f_code.co_filename}:{line}: "
        for frame, line in walk_tb(error.__traceback__)
        if is_users(frame.f_code.co_filename, frame.f_globals.get("__name__", ""))
    ]
    return places[-1] if places else ""


def named_code(source: str) -> Any:
    """Import and return the object that FILE.py:NAME or module:NAME names."""
    where, _, name = source.rpartition(":")
    is_file = where.endswith(".py")
    if is_file and not Path(where).is_file():
        raise InputError(f"{source}: there is no file {where}; check the path")
    try:
        if is_file:
            module = _import_file(Path(where).resolve())
        else:
            if str(Path.cwd()) not in sys.path:
                _prepend_to_path(Path.cwd())
            module = importlib.import_module(where)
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


def _prepend_to_path(folder: Path) -> None:
    """Put a folder first on sys.path. It stays, as the code may import more when called."""
    if str(folder) not in sys.path[:1]:
        sys.path.insert(0, str(folder))


def package_root(file: Path) -> Path:
    """Return the folder that must be on sys.path to import the file as its author does."""
    root = file.parent
    # A package needs no __init__.py, but a relative import shows how deep the file lies.
    imports = (
        n for n in ast.walk(ast.parse(file.read_bytes(), file)) if isinstance(n, ast.ImportFrom)
    )
    for _ in range(max((node.level for node in imports), default=0)):
        root = root.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    return root


def _import_file(file: Path) -> ModuleType:
    """Import a file as a module of its package, or by itself if that is not possible."""
    root = package_root(file)
    _prepend_to_path(root)
    if root == file.parent:
        return _import_standalone(file)
    # A script in a package may still import its neighbours by their plain names.
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    steps = [step for step in file.with_suffix("").relative_to(root).parts if step != "__init__"]
    package = sys.modules.get(steps[0])
    is_taken = package and str(root / steps[0]) not in getattr(package, "__path__", ())
    if is_taken or "." in file.stem:
        return _import_standalone(file)
    return importlib.import_module(".".join(steps))


def _import_standalone(file: Path) -> ModuleType:
    """Import a file by itself, under its own name unless another module has that name."""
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
    """Call the user's model-building function, and turn any failure into an InputError."""
    try:
        return function()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{source}: calling {source.rpartition(':')[2]}() raised {located(error)}; it must "
            "return a model, and take no arguments"
        ) from None
