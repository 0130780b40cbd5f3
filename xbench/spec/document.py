"""Parse YAML into lists and dicts that know their lines.

PyYAML's own loader reads `no` as false, `010` as 8 and `3:2` as 182, lets a repeated key win in
silence, and expands aliases without bound. So values are built here, from its events.
"""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from xbench.errors import InputError, brief
from xbench.spec import limits
from xbench.spec.place import LocatedDict, LocatedList

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_TOO_DEEP = f"nested deeper than the limit of {limits.NESTING}; flatten it"
_NUMBER = re.compile(r"-?\d{1,18}(\.\d{1,18})?", re.ASCII)
_PLAIN_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")
}


@dataclass(frozen=True)
class _Anchored:
    """A value with a YAML anchor, and the size and depth that each alias of it adds."""

    value: Any
    values: int
    depth: int


def parse(text: str, file: str) -> Any:
    """Parse a suite's YAML. Raise InputError, with the line if it is known, if that fails."""
    try:
        return _Builder(text, file).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        if "nesting" in str(error.problem):  # the scanner reads ahead, and has a limit of its own
            raise InputError(f"{file}:{line + 1}: {_TOO_DEEP}") from None
        tabbed = "\t" in "".join(text.split("\n")[line : line + 1])
        fix = "indent with spaces, not tabs" if tabbed else "check indents, brackets and quotes"
        opened = error.context_mark and error.context_mark.line < line
        since = f" {error.context} from line {error.context_mark.line + 1}" if opened else ""  # type: ignore[union-attr]
        raise InputError(
            f"{file}:{line + 1}: not valid YAML ({error.problem}{since}); {fix}"
        ) from None
    except yaml.YAMLError as error:
        raise InputError(f"{file}: not valid YAML ({' '.join(str(error).split())})") from None


def _scalar(text: str) -> Any:
    """Convert a plain scalar to None, a bool or a number, if it would print as it was typed.

    Any other scalar stays text, for the suite's models to convert.
    """
    if text in _WORDS:
        return _WORDS[text]
    if _NUMBER.fullmatch(text):
        number = float(text) if "." in text else int(text)
        if str(number) == text:
            return number
    return text


class _Builder:
    """Builds a document from PyYAML's events, within the limits on size and nesting."""

    def __init__(self, text: str, file: str) -> None:
        self._next = _Loader(text).get_event
        self._file = file
        self._anchors: dict[str, _Anchored] = {}
        self._values = 0
        self._deepest = 0

    def document(self) -> Any:
        found = None
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, 0)
                if value is not None and found is not None:
                    raise self._error(event, "a second document starts here; keep one suite a file")
                found = found if value is None else value
        return found

    def _error(self, event: Any, problem: str) -> InputError:
        return InputError(f"{self._file}:{event.start_mark.line + 1}: {problem}")

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > limits.NESTING:
            raise self._error(event, _TOO_DEEP)
        if self._values > limits.VALUES:
            raise self._error(
                event,
                f"more than the limit of {limits.VALUES:,} values, aliases expanded; "
                "use repeat and blocks, or split the suite",
            )

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"alias *{event.anchor} needs a finished anchor before it")
            anchored = self._anchors[event.anchor or ""]
            self._count(event, anchored.values, depth + anchored.depth)
            return anchored.value
        if event.tag and event.tag not in _PLAIN_TAGS:
            raise self._error(event, f"the tag {brief(event.tag)} is not allowed; remove it")
        values_before, deepest_before, self._deepest = self._values, self._deepest, 0
        self._count(event, 1, depth)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            text = self._text(event)
            value = text if event.style or event.tag else _scalar(text)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(depth + 1)
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            values = self._values - values_before
            self._anchors[event.anchor] = _Anchored(value, values, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _text(self, event: yaml.ScalarEvent) -> str:
        if "\ufffd" in event.value:
            raise self._error(event, f"{brief(event.value)} is not UTF-8; save the file as UTF-8")
        return event.value

    def _list(self, depth: int) -> LocatedList:
        items = LocatedList()
        items.lines = {}
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            items.lines[len(items)] = event.start_mark.line + 1
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> LocatedDict:
        mapping = LocatedDict()
        mapping.lines = {}
        merged = []
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be a plain word; check the brackets here")
            key, value = self._text(event), self._value(self._next(), depth)
            if key == "<<":
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(source, dict) for source in merged):
                    raise self._error(event, "<< takes a mapping, or a list of them")
            elif key in mapping:
                first = mapping.lines[key]
                raise self._error(
                    event, f"key {brief(key)} is repeated from line {first}; keep one"
                )
            else:
                mapping[key], mapping.lines[key] = value, event.start_mark.line + 1  # type: ignore[union-attr]
        for source in merged:
            for key in [key for key in source if key not in mapping]:
                mapping[key], mapping.lines[key] = source[key], source.lines[key]
        return mapping
