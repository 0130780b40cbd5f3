"""Load a contender, or another of the user's functions, into the current process."""

import os
import pickle
import random
import sys
from inspect import Parameter, signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from xbench.errors import InputError, brief
from xbench.plugin.discovery import Plugins
from xbench.plugin.model import Model
from xbench.spec.user_code import located, made_by, named_code
from xbench.workloads.code.isolation import (
    Redirect,
    forget_installed_copies,
    isolate,
    moved_folders,
)
from xbench.workloads.code.results import FrozenModel


class Source(FrozenModel):
    """Where a piece of the user's code is, and how a process must be set up to import it."""

    # The name to show in messages.
    name: str
    # A model file, FILE.py:NAME or module:NAME; or a file from cloudpickle.
    where: str
    is_model_file: bool = False
    pickled: bool = False
    # Where the user's own modules are.
    folders: list[str] = []
    # Where its repository keeps packages, if it must not use an installed copy of them.
    project_folders: list[str] = []
    plugins: list[str] = []
    # The redirects keep it from another contender's modules, except for the shared files.
    redirects: list[Redirect] = []
    shared: list[str] = []
    # If it runs in a checkout: the folder to run in, and the revision as the user knows it.
    working_folder: str | None = None
    revision: str | None = None
    # Whether it is a function that makes the contender. None until that has been tried.
    is_factory: bool | None = None


def seed_all(function_model: type[Model], seed: int) -> None:
    """Seed the random generators of Python, NumPy and the framework of `function_model`."""
    random.seed(seed)
    np.random.seed(seed)
    function_model.seed(seed)


def seed_imported(plugins: Plugins, seed: int) -> None:
    """Seed Python, NumPy and every imported framework. One framework is not enough, since a ported
    model may first build its original in another."""
    seed_all(Model, seed)
    for name, framework in plugins.frameworks.items():
        if name in sys.modules:
            adapter = framework.adapter
            adapter_class = resolve_name(adapter) if isinstance(adapter, str) else adapter
            adapter_class.function_model.seed(seed)


def model_of(code: Any, plugins: Plugins) -> Model | None:
    """Return `code` wrapped as a Model by the first plugin that recognizes it, or None."""
    answers = (model for _, model in plugins.ask("xbench_model", model=code))
    return next((model for model in answers if isinstance(model, Model)), None)


def enter_source(source: Source) -> None:
    """Set this process's working folder and import redirects for loading `source`."""
    # Importing would otherwise leave __pycache__ folders in the user's working tree.
    sys.dont_write_bytecode = True
    if source.working_folder and Path(source.working_folder).is_dir():
        os.chdir(source.working_folder)
    isolate(source.redirects, source.shared)
    forget_installed_copies(source.project_folders)


def find_code(source: Source) -> Any:
    """Put the source's folders on the import path, and return the object that the source names. For
    a model file, return its path."""
    folders = moved_folders([*source.folders, *source.project_folders], source.redirects)
    sys.path[:] = dict.fromkeys([*folders, *sys.path])
    if not source.pickled:
        return Path(source.where) if source.is_model_file else named_code(source.where)
    try:
        return pickle.loads(Path(source.where).read_bytes())
    except Exception as error:
        raise InputError(
            f"{source.name}: a worker cannot rebuild it ({located(error)}); give a function that "
            "makes it, or put it in a file and give FILE.py:NAME"
        ) from None


def load(source: Source, function_model: type[Model]) -> tuple[Model, bool]:
    """Load a contender. Return its model, and whether the source is a factory that made it."""
    enter_source(source)
    try:
        return _load_model(source, function_model)
    except InputError as error:
        if not source.revision:
            raise
        # The checkout will be gone by the time that this is read.
        message = str(error).replace(source.redirects[0].own + os.sep, "")
        raise InputError(
            f"at the revision {brief(source.revision)}: {message}, or give another revision"
        ) from None


def _load_model(source: Source, function_model: type[Model]) -> tuple[Model, bool]:
    # Seeding makes the user's file and factory draw the same values in every worker.
    plugins = Plugins(source.plugins)
    seed_imported(plugins, 0)
    function_model.seed(0)
    code = find_code(source)
    seed_imported(plugins, 0)
    function_model.seed(0)
    made = None if model_of(code, plugins) else _call_factory(code, source, plugins)
    code = code if made is None else made
    if model := model_of(code, plugins):
        return model, made is not None
    if not callable(code):
        raise InputError(
            f"{source.name}: it is {brief(code)}; name a function, or a function without "
            "arguments that returns a model"
        )
    return function_model(code), made is not None


def _call_factory(code: Any, source: Source, plugins: Plugins) -> Any:
    """Call `code` if it is a factory, and return the model or function that it makes. Return None
    if `code` is itself the contender."""
    if source.is_factory or isinstance(code, type):
        return made_by(source.name, code)
    if source.is_factory is False or not takes_nothing(code):
        return None
    try:
        made = made_by(source.name, code)
    except InputError:
        if not signature(code).parameters:
            raise
        return None
    return made if callable(made) or model_of(made, plugins) else None


def takes_nothing(code: Any) -> bool:
    """Return whether `code` can be called without arguments and has no `*args`."""
    try:
        parameters = signature(code).parameters.values()
    except (TypeError, ValueError):
        return False
    return all(p.default is not p.empty or p.kind is Parameter.VAR_KEYWORD for p in parameters)
