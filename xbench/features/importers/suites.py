"""Let a model stand wherever a suite does."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from xbench.errors import InputError, brief
from xbench.spec.models import Suite
from xbench.spec.user_code import is_onnx


def with_models_imported(
    sources: Sequence[Any], input: Any, say: Callable[[str], None]
) -> list[str | Path | Suite]:
    """The sources, with a proven suite in place of each ONNX file and each live model."""
    models = [is_onnx(s) or not isinstance(s, str | Path | Suite) for s in sources]
    if not any(models):
        if input is not None:
            raise InputError(
                f"--input {brief(input)} is for an ONNX file or a torch module; a suite gives "
                "its own input, so drop it"
            )
        return list(sources)
    from xbench.features.importers.conversion import import_model, import_source

    suites = list(sources)
    for index in [index for index, is_model in enumerate(models) if is_model]:
        source = sources[index]
        imported = (import_source if is_onnx(source) else import_model)(source, input)
        say(f"Imported {imported.suite.name}: {imported.summary}")
        for note in imported.notes:
            say(f"note: {note}")
        suites[index] = imported.suite
    return suites
