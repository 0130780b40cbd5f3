"""The records and base class with which a plugin adds an inference run-time."""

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
    """A request to export or quantize one model. A converter gets it in the model's own worker.

    Attributes:
        model: The model, which takes `inputs` by position and returns a tuple of tensors. For torch
            it is a Module in inference mode, for other frameworks a function, and for a model file
            its Path.
        inputs: Example inputs, as tensors of the model's framework. The file needs to take only
            these shapes.
        output: The file to write. Its folder is empty, and whatever is left there counts as the
            model's size.
        float_file: For a quantizer, the exported file in floating point.
        calibration: For a quantizer, batches of inputs to calibrate on.
        int8_can_overflow: True on an x86 CPU without VNNI, where weights that use all 8 bits can
            overflow the sums in an int8 kernel.

    Example:
        >>> import pickle
        >>> from pathlib import Path
        >>> from xbench.plugin import Conversion
        >>> def export(conversion):
        ...     conversion.output.write_bytes(pickle.dumps(conversion.model))
        >>> export(Conversion(model=divmod, inputs=(7, 2), output=Path("model.pkl")))
        >>> Path("model.pkl").exists()
        True
    """

    model: Any
    inputs: tuple[Any, ...]
    output: Path
    float_file: Path | None = None
    calibration: Sequence[tuple[Array, ...]] = ()
    int8_can_overflow: bool = False


@dataclass(frozen=True)
class Converter:
    """An exporter or a quantizer: a function that takes a `Conversion` and writes its `output`.

    If the function raises, the target's rows are "unsupported", with that error as the reason.

    Attributes:
        function: The function as "module:function", so that only workers import it.
        requires: The top-level modules that must be installed.
        packages: What to give `pip install`, if that differs from `requires`.

    Example:
        >>> from xbench.plugin import Converter
        >>> Converter("my_runtime.export:from_torch", requires=("torch",)).requires
        ('torch',)
    """

    function: str
    requires: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """The part of a `Framework` that makes it a run-time, which runs exported model files.

    Attributes:
        suffix: The ending of the run-time's files, such as ".onnx". The hook `xbench_model` gets
            such a file as a Path.
        exporters: The converters that write such a file, by the name of the framework that the
            model comes from.
        quantizer: The converter for the setting `quantize=int8`. The framework must also list
            `QUANTIZE` among its options.

    Example:
        >>> from xbench.plugin import Converter, Framework, Runtime
        >>> runtime = Runtime(suffix=".mine", exporters={"torch": Converter("mine:from_torch")})
        >>> mine = Framework(name="mine", adapter="mine:Mine", runtime=runtime, runs_suites=False)
        >>> list(mine.runtime.exporters)
        ['torch']
    """

    suffix: str
    exporters: Mapping[str, Converter]
    quantizer: Converter | None = None


def parameter_name(name: str) -> str:
    """Return a name that Python accepts for a file's input, such as `input_1` for "input.1"."""
    text = re.sub(r"\W", "_", name)
    return text if text.isidentifier() and not keyword.iskeyword(text) else f"_{text}"


class ModelFile(Model):
    """A model that is a run-time's file, and keeps its own weights as it does when deployed.

    `self.code` is the file's Path. A subclass sets `framework`, and defines `inputs` and `bind`.

    Example:
        >>> from pathlib import Path
        >>> from xbench.plugin import Bound, ModelFile
        >>> class MyFile(ModelFile):
        ...     framework = "mine"
        ...
        ...     def inputs(self):
        ...         return [("input.1", [None, 4], "float32")]
        ...
        ...     def bind(self, adapter, values, use):
        ...         self.require_inference(use)
        ...         return Bound(self.by_position(lambda tensors: [tensors[0] * 2]))
        >>> import inspect
        >>> inspect.signature(MyFile(Path("model.mine")).signature())
        <Signature (input_1)>
    """

    training = False
    compiled = True
    flat_outputs = True

    def signature(self) -> Callable[..., Any]:
        """Return a function with one parameter for each input of the file."""

        def model() -> None: ...

        parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in self._names()]
        model.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return model

    def _names(self) -> list[str]:
        """Return a distinct Python identifier for each input of the file."""
        names: list[str] = []
        for name, _, _ in self.inputs():
            text = parameter_name(name)
            names.append(f"{text}_{len(names)}" if text in names else text)
        return names

    def files(self) -> Sequence[Path]:
        """Return the model's file, and any files beside it that hold its weights."""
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
