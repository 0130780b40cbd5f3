"""Make a contender's model, or the user's function for its arguments, in this process."""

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
    # As the user knows it.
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
    # What keeps it from another contender's modules, and the files that it may still share.
    redirects: list[Redirect] = []
    shared: list[str] = []
    # If it runs in a checkout: the folder to run in, and the revision as the user knows it.
    working_folder: str | None = None
    revision: str | None = None
    # Whether it is a function that makes the contender. None until that has been tried.
    is_factory: bool | None = None


def seed_all(function_model: type[Model], seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    function_model.seed(seed)


def seed_imported(plugins: Plugins, seed: int) -> None:
    """Seed each framework that is imported. A port may build its source in another one."""
    seed_all(Model, seed)
    for name, framework in plugins.frameworks.items():
        if name in sys.modules:
            adapter = framework.adapter
            adapter_class = resolve_name(adapter) if isinstance(adapter, str) else adapter
            adapter_class.function_model.seed(seed)


def model_of(code: Any, plugins: Plugins) -> Model | None:
    answers = (model for _, model in plugins.ask("xbench_model", model=code))
    return next((model for model in answers if isinstance(model, Model)), None)


def enter(source: Source) -> None:
    """Make this process the source's own."""
    # Importing would otherwise leave __pycache__ folders in the user's working tree.
    sys.dont_write_bytecode = True
    if source.working_folder and Path(source.working_folder).is_dir():
        os.chdir(source.working_folder)
    isolate(source.redirects, source.shared)
    forget_installed_copies(source.project_folders)


def find_code(source: Source) -> Any:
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
    """Return the contender, and whether the source is a factory that made it."""
    enter(source)
    try:
        return _loaded(source, function_model)
    except InputError as error:
        if not source.revision:
            raise
        # The checkout will be gone by the time that this is read.
        message = str(error).replace(source.redirects[0].own + os.sep, "")
        raise InputError(
            f"at the revision {brief(source.revision)}: {message}, or give another revision"
        ) from None


def _loaded(source: Source, function_model: type[Model]) -> tuple[Model, bool]:
    # What the user's file or factory draws is then the same in every worker.
    plugins = Plugins(source.plugins)
    seed_imported(plugins, 0)
    function_model.seed(0)
    code = find_code(source)
    seed_imported(plugins, 0)
    function_model.seed(0)
    made = None if model_of(code, plugins) else _made_by(code, source, plugins)
    code = code if made is None else made
    if model := model_of(code, plugins):
        return model, made is not None
    if not callable(code):
        raise InputError(
            f"{source.name}: it is {brief(code)}; name a function, or a function without "
            "arguments that returns a model"
        )
    return function_model(code), made is not None


def _made_by(code: Any, source: Source, plugins: Plugins) -> Any:
    """The model or function that it returns. None if it is itself the contender."""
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
    try:
        parameters = signature(code).parameters.values()
    except (TypeError, ValueError):
        return False
    return all(p.default is not p.empty or p.kind is Parameter.VAR_KEYWORD for p in parameters)
