"""Pickle the user's functions, models and arguments, so that another process can load them."""

import io
import pickle
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from opcode import opmap
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

import cloudpickle

from xbench.spec.user_code import is_library, is_users

_NO_FILE = "<dynamic-code>"


@contextmanager
def by_value(items: Iterable[Any]) -> Iterator[None]:
    """Within the block, pickle the user's modules that define `items` by value, not by name.

    Such a module may have changed since it was imported, or may not be on the import path.
    """
    with _modules_by_value(map(_module_of, items)):
        yield


def _module_of(item: Any) -> ModuleType | None:
    return sys.modules.get(getattr(item, "__module__", None) or "")


def _file_of(module: ModuleType | None) -> Path | None:
    """Return the file of a module that the user wrote, or None for any other module."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return Path(file).resolve() if module and file and is_users(file, module.__name__) else None


def defining_file(item: Any) -> Path | None:
    """Return the user's file that defines a function, a class, or an object's class."""
    while isinstance(item, partial):
        item = item.func
    return _file_of(_module_of(item))


@contextmanager
def _modules_by_value(modules: Iterable[ModuleType | None]) -> Iterator[None]:
    with ExitStack() as undo:
        for module in filter(None, modules):
            is_registered = module.__name__ in cloudpickle.list_registry_pickle_by_value()
            if _file_of(module) and not is_registered:
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


class Pickled(NamedTuple):
    """A pickle, and the source files from which it holds code."""

    data: bytes
    # The files whose code it holds.
    files: set[Path]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle pickler that can leave arrays out, write library functions by name, and keep
    the file names of the code that it writes."""

    # By id: the number to write in place of an array, and the name to write for a function.
    numbers: Mapping[int, int]
    names: Mapping[int, str]
    # The files from which it has written code.
    files: set[Path]

    def persistent_id(self, value: Any) -> int | None:
        return self.numbers.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.names:
            return resolve_name, (self.names[id(value)],)
        if isinstance(value, CodeType):
            self.files.add(Path(value.co_filename).resolve())
            # cloudpickle leaves out the name of the file, which errors must give.
            make, fields = self.dispatch_table[CodeType](value)
            return make, tuple(
                value.co_filename if isinstance(x, str) and x == _NO_FILE else x for x in fields
            )
        return super().reducer_override(value)


def _library_functions() -> dict[int, str]:
    """Return "module:name" by id for each function of a loaded library whose qualified name has a
    dot, as that of a generated function does."""
    return {
        id(value): f"{name}:{attribute}"
        for name, module in list(sys.modules.items())
        if is_library(getattr(module, "__dict__", {}).get("__file__") or "", name)
        for attribute, value in list(getattr(module, "__dict__", {}).items())
        if type(value) is FunctionType and "." in value.__qualname__
    }


def pickled(value: Any, numbers: Mapping[int, int] = MappingProxyType({})) -> bytes:
    """Pickle a value. `numbers` maps the id of each array to leave out to the number that is
    written in its place."""
    return _pickled(value, numbers).data


def pickled_with_files(value: Any, by_value_files: Collection[Path]) -> Pickled:
    """Pickle a value, and report which files' code the pickle holds. Importable code is only named,
    unless one of `by_value_files` defines it."""
    modules = [
        one
        for one in list(sys.modules.values())
        if by_value_files and _file_of(one) in by_value_files
    ]
    with _modules_by_value(modules):
        return _pickled(value, {})


def _pickled(value: Any, numbers: Mapping[int, int]) -> Pickled:
    def dumped(names: Mapping[int, str]) -> Pickled:
        stream = io.BytesIO()
        pickler = _Pickler(stream)
        pickler.numbers = numbers
        pickler.names = names
        pickler.files = set()
        pickler.dump(value)
        return Pickled(stream.getvalue(), pickler.files)

    # cloudpickle overlooks the globals that the body of a class within a function reads.
    reads = (*cloudpickle.cloudpickle.GLOBAL_OPS, opmap["LOAD_NAME"])
    with patch.object(cloudpickle.cloudpickle, "GLOBAL_OPS", reads):
        try:
            return dumped({})
        except Exception:
            # A function that a library has generated does not know the name that it goes by.
            return dumped(_library_functions())


def unpickled(data: bytes, arrays: Sequence[Any]) -> Any:
    """Load a pickle, and put `arrays` in the places of the arrays that were left out of it."""
    unpickler = pickle.Unpickler(io.BytesIO(data))
    unpickler.persistent_load = arrays.__getitem__  # type: ignore[method-assign]
    return unpickler.load()
