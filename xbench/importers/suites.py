"""Import any models among a run's sources, so that a model can be given wherever a suite can."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from xbench.errors import InputError, brief
from xbench.importers.with_source import ImportedModel
from xbench.plugin.export import InputShape
from xbench.spec.inputs import read_inputs
from xbench.spec.loader import is_file
from xbench.spec.models import Suite
from xbench.spec.user_code import is_onnx, names_code


def _is_named_model(source: Any) -> bool:
    return is_onnx(source) or (
        isinstance(source, str) and names_code(source) and not is_file(source)
    )


def is_own_code(source: Any) -> bool:
    """Return whether a source is a model or a function, or names one, rather than a suite."""
    return _is_named_model(source) or not isinstance(source, str | Path | Suite)


def with_models_imported(
    sources: Sequence[Any],
    input: Any,
    constant: Any,
    batch: int | None,
    say: Callable[[str], None],
) -> tuple[list[str | Path | Suite], int | None, list[ImportedModel]]:
    """Import each model among the sources.

    Return the sources with a suite in place of each model, the batch to run them at, and a
    record of each model.
    """
    models = list(map(is_own_code, sources))
    if not any(models):
        for flag, given in (("--input", input), ("--constant", constant)):
            if given is not None:
                raise InputError(
                    f"{flag} {brief(given)} is for an ONNX file or a torch module; a suite gives "
                    "its own input, so drop it"
                )
        return list(sources), batch, []
    from xbench.importers.conversion import import_model, import_source

    suites = list(sources)
    found = []
    # A suite whose one sample holds the whole batch must not be batched again.
    batch_is_applied = False
    for index in [index for index, is_model in enumerate(models) if is_model]:
        source = sources[index]
        read = import_source if _is_named_model(source) else import_model
        imported = read(source, input, batch, constant)
        say(f"Imported {imported.suite.name}: {imported.summary}")
        for note in imported.remarks:
            say(f"note: {note}")
        suites[index] = imported.suite
        batch_is_applied |= imported.holds_batch and all(models)
        inputs = [_as_text(shape) for shape in read_inputs(input, scalars=True)]
        name = str(imported.suite.benchmarks[0].name or imported.suite.name)
        found.append(ImportedModel(source, name, inputs, imported.source_batch))
    return suites, None if batch_is_applied else batch, found


def _as_text(shape: InputShape) -> str:
    """Format a shape for `--input`. A float dtype is left to the model, unless the shape is
    empty."""
    dtype = shape.dtype if shape.dtype and ("float" not in shape.dtype or not shape.shape) else ""
    name = f"{shape.name}=" if shape.name else ""
    return name + ",".join(map(str, shape.shape)) + (f":{dtype}" if dtype else "")
