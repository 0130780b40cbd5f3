"""What an inference run-time adds to a framework: a file format, and converters that write it."""

import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

from xbench.errors import Unsupported
from xbench.ops.base import Array
from xbench.plugin.model import Model, Use


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """One model to export or to quantize. A converter gets it in the model's own worker."""

    # It takes `inputs` by position and returns a tuple of tensors. For torch it is a Module in
    # inference mode, for other frameworks a function, and for a model file its Path.
    model: Any
    # Examples, as tensors of the model's framework. The file needs to take only these shapes.
    inputs: tuple[Any, ...]
    # The file to write. Its folder is empty, and whatever is left there counts as the model's size.
    output: Path
    # Only for a quantizer: the file in floating point, and batches of inputs to calibrate on.
    float_file: Path | None = None
    calibration: Sequence[tuple[Array, ...]] = ()


@dataclass(frozen=True)
class Converter:
    """A function that takes a `Conversion` and writes its output. If it raises, the target's rows
    are `unsupported`, with that error as the reason."""

    # As "module:function", so that only workers import it.
    function: str
    # The top-level modules that it needs, and what to give `pip install`, if not those names.
    requires: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """Marks a framework as one that runs model files, to which other models can be exported."""

    # The ending of its files, such as ".onnx". Its `xbench_model` hook gets such a file as a Path.
    suffix: str
    # By the name of the framework that the model comes from.
    exporters: Mapping[str, Converter]
    # For the setting `quantize=int8`. The framework must also list `QUANTIZE` among its options.
    quantizer: Converter | None = None


def parameter_name(name: str) -> str:
    """Return a name that Python accepts for a file's input, such as `input_1` for "input.1"."""
    text = re.sub(r"\W", "_", name)
    return text if text.isidentifier() and not keyword.iskeyword(text) else f"_{text}"


class ModelFile(Model):
    """A run-time's file, whose Path is `code`. It keeps its own weights, as it does when deployed.

    A subclass sets `framework`, and defines `inputs` and `bind`.
    """

    training = False
    compiled = True
    flat_outputs = True

    def signature(self) -> Callable[..., Any]:
        def model() -> None: ...

        parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in self._names()]
        model.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return model

    def _names(self) -> list[str]:
        names: list[str] = []
        for name, _, _ in self.inputs():
            text = parameter_name(name)
            names.append(f"{text}_{len(names)}" if text in names else text)
        return names

    def files(self) -> Sequence[Path]:
        """Return this file, and any beside it that hold its weights."""
        return [self.code]

    def require_inference(self, use: Use) -> None:
        """Raise Unsupported for gradients, and for a dtype other than that of the file's inputs."""
        if use.gradients:
            raise Unsupported(f"{self.framework} has no gradients")
        for name, _, dtype in self.inputs():
            if "float" in dtype and dtype != use.dtype:
                raise Unsupported(f"the file takes {name} in {dtype}, not {use.dtype}")

    def by_position(self, run: Callable[[Sequence[Any]], Any]) -> Callable[..., Any]:
        """Return a call that takes the inputs as `signature` says, and gives them to `run` as one
        sequence, in the order of `inputs`."""
        names = self._names()

        def call(*tensors: Any, **named: Any) -> Any:
            if named:
                tensors = (*tensors, *(named[name] for name in names[len(tensors) :]))
            return run(tensors)

        return call
