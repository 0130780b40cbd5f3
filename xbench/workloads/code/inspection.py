"""The questions that are put to the user's code before any worker starts.

They ask which framework a contender needs, and what the function of `--args` returns. Each is
answered in a separate process, which `inspector.py` starts.
"""

import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

from xbench.errors import InputError, brief
from xbench.plugin.discovery import Plugins
from xbench.plugin.model import DeclaredInput, Model
from xbench.plugin.runtime import ModelFile
from xbench.spec.user_code import is_users, located
from xbench.workloads.code.arguments.given import Arguments, split_arguments
from xbench.workloads.code.loading import (
    Source,
    enter_source,
    find_code,
    load,
    seed_imported,
    takes_nothing,
)

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class CodeIdentity:
    """What loading a contender reveals about it: its framework, imports, inputs and parameters."""

    # The framework is empty for a plain function.
    framework: str = ""
    is_factory: bool | None = None
    libraries: list[str] = field(default_factory=list)
    # The user's files that it read.
    files: list[str] = field(default_factory=list)
    inputs: list[DeclaredInput] = field(default_factory=list)
    # The names of the parameters that can be given by position.
    parameters: list[str] = field(default_factory=list)
    takes_nothing: bool = False


@dataclass(frozen=True)
class Identify:
    """A request to load a contender and report its framework, imports, inputs and parameters."""

    source: Source

    def answer(self, before: set[str]) -> CodeIdentity:
        """Load the contender and describe it. `before` names the modules imported beforehand."""
        try:
            model, is_factory = load(self.source, Model)
            inputs: list[DeclaredInput] = [
                (name, None if shape is None else list(shape), dtype)
                for name, shape, dtype in model.inputs()
            ]
            model_files = model.files() if isinstance(model, ModelFile) else []
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{self.source.name}: it cannot be read ({located(error)})") from None
        parameters = []
        with suppress(Exception):  # Some models have no signature, or none until they are built.
            wanted = signature(model.signature()).parameters.values()
            parameters = [one.name for one in wanted if one.kind in _POSITIONAL]
        libraries, files = imported_since(before)
        for file in model_files:
            if not file.is_file():
                raise InputError(f"{self.source.name}: its weights are missing; put {file} there")
        files = [str(file) for file in model_files] or files
        is_plain = not model.framework and takes_nothing(model.code)
        return CodeIdentity(
            model.framework, is_factory, libraries, files, inputs, parameters, is_plain
        )


@dataclass(frozen=True)
class MadeArguments:
    """The arguments that the function of --args returned, and the modules that it imported."""

    # The swept names that are parameters of the function.
    taken: list[str]
    # For each point of the sweep: the arguments under two seeds.
    draws: list[tuple[Arguments, Arguments]]
    libraries: list[str]
    files: list[str]


@dataclass(frozen=True)
class MakeArguments:
    """A request to call the function of --args under two seeds, for each point of the sweep."""

    source: Source
    # The values of each point of the sweep, pickled.
    points: bytes

    def answer(self, before: set[str]) -> MadeArguments:
        """Load the function and call it. `before` names the modules imported beforehand."""
        plugins = Plugins(self.source.plugins)
        enter_source(self.source)
        function = find_code(self.source)
        points = pickle.loads(self.points)
        if not callable(function):
            raise InputError(
                f"--args {self.source.name}: it is {brief(function)}; name a function that returns "
                "the arguments"
            )
        taken = [name for name in points[0] if name in signature(function).parameters]
        made: dict[bytes, tuple[Arguments, Arguments]] = {}
        draws = []
        for point in points:
            own = {name: point[name] for name in taken}
            if (key := repr(own).encode()) not in made:
                made[key] = (
                    self._call(function, own, 0, plugins),
                    self._call(function, own, 1, plugins),
                )
            draws.append(made[key])
        return MadeArguments(taken, draws, *imported_since(before))

    def _call(
        self, function: Any, values: Mapping[str, Any], seed: int, plugins: Plugins
    ) -> Arguments:
        seed_imported(plugins, seed)
        try:
            made = function(**values)
        except (Exception, SystemExit) as error:
            raise InputError(f"--args {self.source.name}: {located(error)}; fix that") from None
        if isinstance(made, Mapping) and all(isinstance(key, str) for key in made):
            return split_arguments((), made, plugins, users_folders())
        if not isinstance(made, tuple | list):
            raise InputError(
                f"--args {self.source.name}: it returns a {type(made).__name__}; return a tuple of "
                "arguments, as in `return (x,)`, or a dict of keyword arguments"
            )
        return split_arguments(made, {}, plugins, users_folders())


def users_folders() -> list[str]:
    """Return the folders on the import path that hold the user's code, and not libraries."""
    folders = (str(Path(folder).resolve()) for folder in sys.path)
    return [folder for folder in folders if is_users(folder, "") and Path(folder).is_dir()]


def imported_since(before: set[str]) -> tuple[list[str], list[str]]:
    """Return the names of the library modules, and the files of the user's own modules, that are
    imported now and are not named in `before`."""
    files = {
        name: file
        for name, module in list(sys.modules.items())
        if module and name not in before
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        if Path(file).is_absolute()
    }
    own = {name for name, file in files.items() if is_users(file, name)}
    # A package comes after what it imports, and must be imported before them.
    libraries = sorted((name for name in files if name not in own), key=lambda n: n.count("."))
    return libraries, sorted(files[name] for name in own)
