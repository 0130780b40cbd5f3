"""Look at the user's code before any worker starts, in a process of its own.

It tells which framework a contender needs, and it calls the function that `--args` names.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import Parameter, signature
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from xbench.engine.workers.environment import settings_of, target_variables
from xbench.errors import InputError, brief
from xbench.plugin.discovery import Plugins
from xbench.plugin.model import Model
from xbench.spec.targets import Target
from xbench.spec.user_code import is_users, located
from xbench.workloads.code.arguments.given import Arguments, taken_apart
from xbench.workloads.code.loading import Source, find_code, load, seed_imported, takes_nothing

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Identity:
    # Empty for a plain function.
    framework: str = ""
    is_factory: bool | None = None
    libraries: list[str] = field(default_factory=list)
    # The user's files that it read.
    files: list[str] = field(default_factory=list)
    inputs: list[tuple[str, list[int | None], str]] = field(default_factory=list)
    # Those that can be given by position.
    parameters: list[str] = field(default_factory=list)
    takes_nothing: bool = False


@dataclass(frozen=True)
class Identify:
    source: Source

    def answer(self, before: set[str]) -> Identity:
        try:
            model, is_factory = load(self.source, Model)
            inputs = [(name, list(shape), dtype) for name, shape, dtype in model.inputs()]
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{self.source.name}: it cannot be read ({located(error)})") from None
        parameters = []
        with suppress(Exception):  # Some have no signature, or none until they are built.
            wanted = signature(model.signature()).parameters.values()
            parameters = [one.name for one in wanted if one.kind in _POSITIONAL]
        libraries, files = _imported_since(before)
        is_plain = not model.framework and takes_nothing(model.code)
        return Identity(model.framework, is_factory, libraries, files, inputs, parameters, is_plain)


@dataclass(frozen=True)
class MadeArguments:
    # The swept names that are parameters of the function.
    taken: list[str]
    # For each point of the sweep: the arguments under two seeds.
    draws: list[tuple[Arguments, Arguments]]
    files: list[str]


@dataclass(frozen=True)
class MakeArguments:
    source: Source
    # The values of each point of the sweep, pickled.
    points: bytes

    def answer(self, before: set[str]) -> MadeArguments:
        plugins = Plugins(self.source.plugins)
        function, points = find_code(self.source), pickle.loads(self.points)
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
        return MadeArguments(taken, draws, _imported_since(before)[1])

    def _call(
        self, function: Any, values: Mapping[str, Any], seed: int, plugins: Plugins
    ) -> Arguments:
        seed_imported(plugins, seed)
        try:
            made = function(**values)
        except (Exception, SystemExit) as error:
            raise InputError(f"--args {self.source.name}: {located(error)}; fix that") from None
        if isinstance(made, Mapping) and all(isinstance(key, str) for key in made):
            return taken_apart((), made, plugins, users_folders())
        if not isinstance(made, tuple | list):
            raise InputError(
                f"--args {self.source.name}: it returns a {type(made).__name__}; return a tuple of "
                "arguments, as in `return (x,)`, or a dict of keyword arguments"
            )
        return taken_apart(made, {}, plugins, users_folders())


def users_folders() -> list[str]:
    """Those on the import path that hold no library."""
    folders = (str(Path(folder).resolve()) for folder in sys.path)
    return [folder for folder in folders if is_users(folder, "") and Path(folder).is_dir()]


def _imported_since(before: set[str]) -> tuple[list[str], list[str]]:
    """The names of the libraries' modules, and the files of the user's own."""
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


def inspect(
    questions: Sequence[Identify | MakeArguments],
    target: Target | None,
    scratch: Path,
    timeout: float,
    plugins: Plugins,
) -> list[Any]:
    """Return the answers, from one process in the target's environment.

    An answer is an InputError if the code is at fault, and None if it crashed or hung.
    """
    variables = {}
    if target:
        settings = settings_of(target, str(scratch), user_code=True)
        variables = target_variables(target, plugins.framework(target.framework), settings)
    folder = Path(mkdtemp(dir=scratch))
    files = [folder / str(number) for number in range(len(questions))]
    waiting = dict(zip(map(str, files), questions, strict=True))
    while waiting:
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                [(target and target.python) or sys.executable, "-P", "-c", _PROGRAM],
                input=pickle.dumps(waiting),
                env={**os.environ, **variables},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=timeout,
                check=False,
            )
        # The first that has no answer ended the process.
        waiting = dict([item for item in waiting.items() if not Path(item[0]).exists()][1:])
    return [pickle.loads(file.read_bytes()) if file.exists() else None for file in files]


def answer_all() -> None:
    questions = pickle.load(sys.stdin.buffer)
    Plugins()
    before = set(sys.modules)
    for file, question in questions.items():
        try:
            answer = question.answer(before)
        except InputError as error:
            answer = error
        Path(f"{file}.part").write_bytes(pickle.dumps(answer))
        Path(f"{file}.part").rename(file)
    os._exit(0)  # Unloading a framework takes most of a second.


_PROGRAM = f"from {__name__} import answer_all; answer_all()"
