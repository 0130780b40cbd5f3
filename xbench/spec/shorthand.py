"""Parse the shorthand for a single convolution, such as i3x128,k96x11,b64."""

import re

from xbench.errors import InputError
from xbench.spec.models import Layer, Suite
from xbench.spec.place import Place

_FORM = (
    "write iCxSIZE,kFILTERSxSIZE[,bBATCH][,sSTRIDE], as in i3x128,k96x11,b64; "
    "a size may be WIDTHxHEIGHT"
)
# Each part's letter, and how many numbers it may hold.
_PARTS = {"i": (2, 3), "k": (2, 3), "b": (1,), "s": (1, 2)}
_DEFAULT_BATCH = 128


def is_shorthand(text: str) -> bool:
    return bool(re.match(r"[ikbs]\d+[x×,]|i\d+$", text, re.IGNORECASE)) and "." not in text


def shorthand_suite(text: str) -> Suite:
    parts: dict[str, list[int]] = {}
    for part in text.lower().replace("×", "x").replace(" ", "").strip(",").split(","):
        if not re.fullmatch(r"[ikbs][1-9]\d{0,8}(x[1-9]\d{0,8})*", part, re.ASCII):
            raise InputError(f"{text}: cannot read {part!r}; {_FORM}")
        numbers = [int(number) for number in part[1:].split("x")]
        if part[0] in parts or len(numbers) not in _PARTS[part[0]]:
            fault = "is given twice" if part[0] in parts else "has the wrong count of numbers"
            raise InputError(f"{text}: {part!r} {fault}; {_FORM}")
        parts[part[0]] = numbers
    for letter, meaning in (("i", "input"), ("k", "kernel")):
        if letter not in parts:
            raise InputError(f"{text}: the {meaning} ({letter}) is missing; {_FORM}")
    layer = Layer(
        name=text,
        op="conv2d",
        batch=parts.get("b", [_DEFAULT_BATCH])[0],
        input=[parts["i"][0], *_height_first(parts["i"][1:])],
        filters=parts["k"][0],
        kernel=_height_first(parts["k"][1:]),
        stride=_height_first(parts.get("s", [1])),
    )
    suite = Suite(name=text, benchmarks=[layer])
    suite._place = Place(text)
    return suite


def _height_first(sizes: list[int]) -> list[int]:
    """Return [height, width]. The shorthand comes from convnet-benchmarks, which puts width
    first."""
    return [sizes[-1], sizes[0]]
