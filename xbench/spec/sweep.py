"""Turn a `sweep` or a `vary` into its points."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from xbench.errors import brief
from xbench.spec import limits
from xbench.spec.models import as_text
from xbench.spec.place import Place

_RANGE = re.compile(r"\s*(-?\d{1,18})\s*\.\.\s*(-?\d{1,18})\s*")


def sweep_points(
    sweep: Mapping[str, Any], place: Place, word: str = "sweep", most: int = limits.SWEEP_POINTS
) -> list[dict[str, Any]]:
    """Return every combination of the swept values, with the last key changing fastest."""
    axes = {key: _parts(values, key, place.at(key), word) for key, values in sweep.items()}
    count = prod(sum(map(len, parts)) for parts in axes.values())
    if count > most:
        raise place.error(
            f"the {word} has {count:,} points, over the limit of {most:,}; list fewer values"
        )
    lists = {key: [_normalized(v) for part in parts for v in part] for key, parts in axes.items()}
    for key, values in lists.items():
        if len(set(map(_label, values))) < len(values):
            raise place.at(key).error(f"the {word} of {key} repeats a value; list each once")
    return [dict(zip(lists, point, strict=True)) for point in product(*lists.values())]


def varied_points(vary: Mapping[str, Any], place: Place) -> list[dict[str, Any]]:
    """Return every combination of a `vary`. Axes that one key lists get the same size."""
    return [
        {axis.strip(): size for key, size in point.items() for axis in key.split(",")}
        for point in sweep_points(vary, place, "vary", limits.VARIED_SHAPES)
    ]


def point_name(name: str, point: Mapping[str, Any]) -> str:
    labels = ";".join(f"{key}={_label(value)}" for key, value in point.items())
    return f"{name}[{labels}]" if point else name


def _parts(values: Any, key: str, place: Place, word: str) -> list[Sequence[Any]]:
    """Return one key's values as sequences. A range is not expanded until it has been counted."""
    parts: list[Sequence[Any]] = []
    for value in values if isinstance(values, list | tuple | range) else [values]:
        match = _RANGE.fullmatch(value) if isinstance(value, str) else None
        parts.append(range(int(match[1]), int(match[2]) + 1) if match else [value])
        if not parts[-1] or value is None or isinstance(value, dict):
            raise place.error(f"cannot {word} {key} over {brief(value)}; give a list, or LOW..HIGH")
    if not parts:
        raise place.error(f"the {word} of {key} is empty; give a list, or LOW..HIGH")
    return parts


def _normalized(value: Any) -> Any:
    """Convert a number in quotes or with an exponent, so that it equals the plain number."""
    if isinstance(value, list | tuple):
        return [_normalized(item) for item in value]
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,18}(\.\d*)?([eE][-+]?\d{1,2})?", value):
        return int(float(value)) if float(value).is_integer() else float(value)
    return value


def _label(value: Any) -> str:
    return "x".join(map(_label, value)) if isinstance(value, list) else str(as_text(value))
