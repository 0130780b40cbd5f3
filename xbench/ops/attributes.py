"""Pydantic types for the attributes of ops. They accept forms such as "128", 3x32x32 and Same."""

import re
from math import isfinite, isnan
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    WithJsonSchema,
)

MOST_AXES = 8
_LARGEST = 2**40
_SEPARATOR = re.compile(r"\s*[xX×,*]\s*|\s+")

Pairs = tuple[tuple[int, int], ...]
PaddingMode = Literal["constant", "reflect", "replicate", "circular"]
PaddingName = Literal["valid", "same", "full"]


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d{1,2}", value):
        return float(value)
    return value


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return _SEPARATOR.split(value.strip("()[] ,"))
    return value if isinstance(value, list | tuple) else [value]


def folded(value: Any) -> Any:
    """Normalize a keyword to lower case, with _ for -. Return other values unchanged."""
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


_LIST_SCHEMA = WithJsonSchema(
    {"type": ["integer", "string", "array"], "items": {"type": ["integer", "string"]}}
)
_NUMBERS_SCHEMA = WithJsonSchema({"type": ["number", "string", "array"]})

Integer = Annotated[int, Field(ge=-_LARGEST, le=_LARGEST), BeforeValidator(_not_boolean)]
Count = Annotated[int, Field(ge=1, le=_LARGEST), BeforeValidator(_not_boolean)]
Natural = Annotated[int, Field(ge=0, le=_LARGEST), BeforeValidator(_not_boolean)]
Real = Annotated[float, BeforeValidator(_not_boolean)]


def _extended(value: Any) -> float:
    number = float(str(_not_boolean(value)).lower().replace(".inf", "inf"))
    if isnan(number):
        raise ValueError("should be a number")
    return number


# A real number or infinity. JSON can hold infinity only as text.
Extended = Annotated[
    float,
    PlainValidator(_extended),
    PlainSerializer(lambda number: number if isfinite(number) else str(number), when_used="json"),
    WithJsonSchema({"type": ["number", "string"]}),
]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_boolean)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_not_boolean)]
Rate = Annotated[float, Field(ge=0, lt=1), BeforeValidator(_not_boolean)]

_AXES = Field(min_length=1, max_length=MOST_AXES)
Counts = Annotated[tuple[Count, ...], _AXES, BeforeValidator(_as_list), _LIST_SCHEMA]
Naturals = Annotated[tuple[Natural, ...], _AXES, BeforeValidator(_as_list), _LIST_SCHEMA]
Integers = Annotated[tuple[Integer, ...], _AXES, BeforeValidator(_as_list), _LIST_SCHEMA]
Factors = Annotated[tuple[Positive, ...], _AXES, BeforeValidator(_as_list), _NUMBERS_SCHEMA]

_NATURAL: TypeAdapter[int] = TypeAdapter(Natural)


def _pairs(value: Any) -> Pairs:
    """Parse padding as a (before, after) pair for each axis."""
    try:
        pairs = []
        for axis in _as_list(value):
            before, after = axis if isinstance(axis, list | tuple) else (axis, axis)
            pairs.append((_NATURAL.validate_python(before), _NATURAL.validate_python(after)))
    except ValueError:
        raise ValueError(
            "should be a number from 0 up, one per axis, or [[before, after], ...]"
        ) from None
    return tuple(pairs)


def _padding(value: Any) -> Any:
    if folded(value) in ("valid", "same", "full"):
        return folded(value)
    try:
        return _pairs(value)
    except ValueError as error:
        raise ValueError(f"{error}, or one of valid, same, full") from None


_PADDING_SCHEMA = WithJsonSchema(
    {"anyOf": [{"enum": ["valid", "same", "full"]}, {"type": ["integer", "string", "array"]}]}
)
Padding = Annotated[Any, PlainValidator(_padding), _PADDING_SCHEMA]
PairList = Annotated[Any, PlainValidator(_pairs), WithJsonSchema({"type": ["integer", "array"]})]
