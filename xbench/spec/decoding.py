"""Decode a suite file to text, whichever encoding and line ends an editor saved it with."""

import json
import re
import unicodedata
from pathlib import Path

from xbench.errors import InputError
from xbench.spec import limits

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
# Text pasted from a README, a web page or a word processor may hold fences and odd spaces.
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_PASTED = str.maketrans({"\xa0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None, "\f": " "})


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); give a suite file") from None
    if len(data) > limits.FILE_BYTES:
        raise InputError(
            f"{path}: larger than the limit of {limits.FILE_BYTES >> 20} MiB; "
            "use repeat, blocks and sweeps, or split the suite"
        )
    # YAML has JSON's encodings. Bytes that do not decode are harmless in a comment; the parser
    # refuses them elsewhere.
    text = data.decode(json.detect_encoding(data), errors="replace").rstrip("\x1a")
    control = _CONTROL.search(text)
    if control:
        line = text.count("\n", 0, control.start()) + 1
        raise InputError(
            f"{path}:{line}: holds binary data ({control.group()!r}); "
            "a suite is a YAML text file, saved as UTF-8"
        )
    text = _FENCE.sub("", re.sub(r"\r+\n", "\n", text).translate(_PASTED))
    return unicodedata.normalize("NFC", text)
