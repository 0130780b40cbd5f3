"""Make a contender's model, in a process of its own.

Run as a program, it says which framework that needs.
"""

import json
import os
import pickle
import random
import sys
from inspect import Parameter, signature
from pathlib import Path
from typing import Any

import numpy as np

from xbench.errors import InputError, brief
from xbench.plugin.discovery import Plugins
from xbench.plugin.model import Model
from xbench.spec.user_code import is_onnx, is_users, located, made_by, named_code
from xbench.workloads.code.trial import Facts


class Source(Facts):
    # As the user knows it.
    name: str
    # An ONNX file, FILE.py:NAME or module:NAME; or a file from cloudpickle.
    where: str
    pickled: bool = False
    # Where the user's own modules are.
    folders: list[str] = []
    plugins: list[str] = []


class Identity(Facts):
    # Empty for a plain function.
    framework: str = ""
    libraries: list[str] = []
    # The user's files that it read.
    files: list[str] = []
    inputs: list[tuple[str, list[int | None], str]] = []
    refusal: str | None = None


def seed_all(function_model: type[Model], seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    function_model.seed(seed)


def model_of(code: Any, plugins: Plugins) -> Model | None:
    answers = (model for _, model in plugins.ask("xbench_model", model=code))
    return next((model for model in answers if isinstance(model, Model)), None)


def load(source: Source, function_model: type[Model]) -> Model:
    sys.path[:0] = [folder for folder in source.folders if folder not in sys.path]
    # Weights that the user's file draws are then the same in every worker.
    seed_all(function_model, 0)
    plugins, code = Plugins(source.plugins), _code(source)
    if not model_of(code, plugins) and (isinstance(code, type) or _takes_nothing(code)):
        code = made_by(source.name, code)
    if model := model_of(code, plugins):
        return model
    if not callable(code):
        raise InputError(
            f"{source.name}: it gives {brief(code)}; name a function of tensors, or a function "
            "without arguments that returns a model"
        )
    return function_model(code)


def _code(source: Source) -> Any:
    if not source.pickled:
        return Path(source.where) if is_onnx(source.where) else named_code(source.where)
    try:
        return pickle.loads(Path(source.where).read_bytes())
    except Exception as error:
        raise InputError(
            f"{source.name}: a worker cannot rebuild it ({located(error)}); give a function that "
            "makes it, or put it in a file and give FILE.py:NAME"
        ) from None


def _takes_nothing(code: Any) -> bool:
    try:
        parameters = signature(code).parameters.values()
    except (TypeError, ValueError):
        return False
    return all(p.default is not p.empty or p.kind is Parameter.VAR_KEYWORD for p in parameters)


def _identify(source: Source, before: set[str]) -> Identity:
    try:
        model = load(source, Model)
        inputs = [(name, list(shape), dtype) for name, shape, dtype in model.inputs()]
    except InputError as error:
        return Identity(refusal=str(error))
    except Exception as error:
        return Identity(refusal=f"{source.name}: it cannot be read ({located(error)})")
    new = {
        name: vars(module).get("__file__")
        for name, module in list(sys.modules.items())
        if module and name not in before
    }
    files = {
        name: file
        for name, file in new.items()
        if isinstance(file, str) and Path(file).is_absolute()
    }
    own = {name for name, file in files.items() if is_users(file, name)}
    return Identity(
        framework=model.framework,
        # A package comes after what it imports, and must be imported before them.
        libraries=sorted((name for name in files if name not in own), key=lambda n: n.count(".")),
        files=sorted(files[name] for name in own),
        inputs=inputs,
    )


def _main() -> None:
    Plugins()
    before = set(sys.modules)
    for file, source in json.load(sys.stdin).items():
        Path(file).write_text(_identify(Source(**source), before).model_dump_json())


if __name__ == "__main__":
    _main()
    os._exit(0)  # unloading a framework takes most of a second
