"""Locations in a suite, for error messages."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from xbench.errors import InputError, brief, unknown

Model = TypeVar("Model", bound=BaseModel)


class LocatedDict(dict[str, Any]):
    """A YAML mapping that knows the line number of each key."""

    lines: dict[str, int]


class LocatedList(list[Any]):
    """A YAML list that knows the line number of each item."""

    lines: dict[int, int]


@dataclass(frozen=True)
class Place:
    """A location in a suite, as a path of keys and indices, from which errors get their line."""

    file: str
    # The file's contents; None for a suite built in code, which has no lines.
    document: Any = None
    path: tuple[str | int, ...] = ()
    subject: str = ""

    def at(self, *steps: str | int) -> "Place":
        """Return the location that these keys or indices lead to from here."""
        return Place(self.file, self.document, (*self.path, *steps), self.subject)

    def about(self, subject: str) -> "Place":
        """Return the same location with a subject for its errors, such as a benchmark's name."""
        return replace(self, subject=subject)

    def error(self, problem: str) -> InputError:
        where = self.file if self.document is None else f"{self.file}:{self._line()}"
        return InputError(": ".join(filter(None, (where, self.subject, problem))))

    def _line(self) -> int:
        line, value = 1, self.document
        for step in self.path:
            if step not in getattr(value, "lines", ()):
                break
            line, value = value.lines[step], value[step]
        return line

    def validate(self, model: type[Model], data: Any, other_keys: Iterable[str] = ()) -> Model:
        """Validate `data` as a `model`. Raise InputError for the first problem, in plain words."""
        try:
            return model.model_validate(data)
        except ValidationError as error:
            # A misspelt key also leaves one missing; the misspelling is the cause.
            first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        key = str(first["loc"][0]) if first["loc"] else "this"
        problem = explained(first, key, [*model.model_fields, *other_keys])
        raise self.at(*first["loc"]).error(problem)


def explained(error: Any, key: str, known_keys: Iterable[str]) -> str:
    """Reword one of pydantic's validation errors in plain words."""
    if error["type"] == "extra_forbidden":
        return unknown("key", error["loc"][0], known_keys)
    if error["type"] == "missing":
        return f"{key} is missing; add `{key}: ...`"
    if error["type"] in ("literal_error", "enum"):
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return unknown(key, error["input"], choices)
    rule = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    rule = rule.split(", unable to")[0].replace("a valid ", "of type ")
    return f"{key} is {brief(error['input'])}, but {rule[0].lower()}{rule[1:]}"
