"""Let a model stand wherever a suite does."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from xbench.errors import InputError, brief
from xbench.spec.loader import is_file
from xbench.spec.models import Suite
from xbench.spec.user_code import is_onnx, names_code


def _is_named_model(source: Any) -> bool:
    return is_onnx(source) or (
        isinstance(source, str) and names_code(source) and not is_file(source)
    )


def with_models_imported(
    sources: Sequence[Any],
    input: Any,
    constant: Any,
    batch: int | None,
    say: Callable[[str], None],
) -> tuple[list[str | Path | Suite], int | None]:
    """The sources, with a proven suite in place of each model; and the batch to run them at."""
    models = [_is_named_model(s) or not isinstance(s, str | Path | Suite) for s in sources]
    if not any(models):
        for flag, given in (("--input", input), ("--constant", constant)):
            if given is not None:
                raise InputError(
                    f"{flag} {brief(given)} is for an ONNX file or a torch module; a suite gives "
                    "its own input, so drop it"
                )
        return list(sources), batch
    from xbench.importers.conversion import import_model, import_source

    suites, applied = list(sources), False
    for index in [index for index, is_model in enumerate(models) if is_model]:
        source = sources[index]
        read = import_source if _is_named_model(source) else import_model
        imported = read(source, input, batch, constant)
        say(f"Imported {imported.suite.name}: {imported.summary}")
        for note in imported.remarks:
            say(f"note: {note}")
        suites[index] = imported.suite
        applied |= imported.holds_batch and all(models)
    return suites, None if applied else batch
