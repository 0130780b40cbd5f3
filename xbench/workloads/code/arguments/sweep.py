"""Parse --arg and --sweep, and list the points of a sweep."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any

from xbench.errors import InputError, brief
from xbench.spec.place import Place
from xbench.spec.sweep import sweep_points

# A comma that is outside any brackets.
_SEPARATOR = re.compile(r",(?![^(\[]*[)\]])")


@dataclass(frozen=True)
class SweepPoint:
    """One combination of a sweep's values."""

    values: dict[str, Any]
    # The same values as numbers and texts, which a result can store.
    labels: dict[str, Any]


def literal(text: str) -> Any:
    """Return the value of a Python literal, or the text itself if it is not a literal."""
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _assignments(texts: Sequence[str], flag: str, example: str) -> dict[str, str]:
    """Parse NAME=VALUE texts into a dict. `flag` and `example` appear in errors."""
    found = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (equals and name.strip().isidentifier()):
            raise InputError(f"{flag} {brief(text)}: write it as in {flag} {example}")
        if name.strip() in found:
            raise InputError(f"{flag} {name.strip()} is given twice; drop one")
        found[name.strip()] = value
    return found


def read_keywords(texts: Sequence[str]) -> dict[str, Any]:
    return {name: literal(text) for name, text in _assignments(texts, "--arg", "k=5").items()}


def read_sweep(texts: Sequence[str]) -> dict[str, list[Any]]:
    return {
        name: [literal(item.strip()) for item in _SEPARATOR.split(text) if item.strip()]
        for name, text in _assignments(texts, "--sweep", "n=256,4096").items()
    }


def _label(value: Any) -> Any:
    """Return a number or a text that stands for a swept value in a result."""
    if isinstance(value, int | str) or (isinstance(value, float) and isfinite(value)):
        return value
    if isinstance(value, list | tuple):
        return "x".join(str(_label(item)) for item in value) or "()"
    return str(getattr(value, "__name__", value))


def _listed(values: Any) -> Sequence[Any]:
    return values if isinstance(values, list | tuple | range) else [values]


def sweep_texts(sweep: Mapping[str, Any]) -> list[str]:
    """Format a sweep as the NAME=A,B texts that the command line takes."""
    return [
        f"{name}={','.join(str(_label(value)) for value in _listed(values))}"
        for name, values in sweep.items()
    ]


def points_of(sweep: Mapping[str, Any]) -> list[SweepPoint]:
    """Return every combination of a sweep's values. An empty sweep has one point, which sets
    nothing."""
    labels = {name: list(map(_label, _listed(values))) for name, values in sweep.items()}
    # Suites sweep over numbers and texts alone, so any other value goes by its label.
    objects = {
        (name, str(label)): value
        for name, values in sweep.items()
        for label, value in zip(labels[name], _listed(values), strict=True)
    }
    return [
        SweepPoint({name: objects.get((name, str(v)), v) for name, v in point.items()}, point)
        for point in sweep_points(labels, Place("--sweep"))
    ]
