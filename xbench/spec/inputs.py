"""Parse the --input and --constant options, and their Python counterparts."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from numbers import Integral
from typing import Any

import numpy as np

from xbench.errors import InputError, brief, unknown
from xbench.ops.attributes import MOST_AXES
from xbench.ops.base import Array
from xbench.plugin.export import InputShape

_FORM = "write [NAME=]SHAPE[:DTYPE] without the batch, as in 3,224,224 or ids=128:int64"
_DTYPES = {
    **{name: name for name in ("float32", "float64", "float16", "bfloat16", "int32", "int64")},
    **{"bool": "bool", "float": "float32", "int": "int64", "long": "int64"},
}
# Checking an import holds every activation of a few samples in memory.
_MOST_VALUES = 2**26


def read_inputs(
    given: Any, flag: str = "--input", scalars: bool = False, more_dtypes: Sequence[str] = ()
) -> list[InputShape]:
    """Parse input shapes from a text, a shape, an example batch, or a list or dict of these.

    With `scalars`, a shape may be empty, as that of labels is.
    """
    read = partial(_read_one, flag, scalars, _DTYPES | {name: name for name in more_dtypes})
    if given is None:
        return []
    if isinstance(given, Mapping):
        inputs = [read(item, str(name)) for name, item in given.items()]
    elif isinstance(given, list | tuple) and not any(isinstance(n, Integral) for n in given):
        inputs = [read(item) for item in given]
    else:
        inputs = [read(given)]
    names = [shape.name for shape in inputs if shape.name]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{flag} {name} is given twice; drop one")
    return inputs


def _read_one(
    flag: str, scalars: bool, dtypes: Mapping[str, str], item: Any, name: str = ""
) -> InputShape:
    if hasattr(item, "shape") and hasattr(item, "dtype"):
        text = f"{','.join(map(str, item.shape[1:]))}:{str(item.dtype).rpartition('.')[2]}"
    else:
        text = ",".join(map(str, item)) if isinstance(item, list | tuple) else str(item)
    written, _, rest = text.rpartition("=")
    shape, _, dtype = rest.strip().lower().partition(":")
    sizes = re.split(r"\s*[x×,]\s*|\s+", shape.strip("()[] ,"))
    if scalars and sizes == [""] and (written or dtype):
        sizes = []
    if len(sizes) > MOST_AXES or not all(re.fullmatch(r"[1-9][0-9]{0,9}", n) for n in sizes):
        raise InputError(f"{flag} {brief(text)} is not a shape; {_FORM}")
    if dtype and dtype not in dtypes:
        raise InputError(f"{flag} {brief(text)}: {unknown('dtype', dtype, dtypes)}")
    if prod(map(int, sizes)) > _MOST_VALUES:
        raise InputError(
            f"{flag} {brief(text)} is over the limit of {_MOST_VALUES:,} values a sample; "
            "use a smaller size"
        )
    return InputShape(name or written.strip(), tuple(map(int, sizes)), dtypes.get(dtype, ""))


def read_constants(given: Any) -> dict[str, Array]:
    """Parse constant inputs from NAME=1,2, a list of such texts, or a dict of numbers."""
    if not isinstance(given, Mapping):
        texts = [given] if isinstance(given, str) else given or []
        pairs = (str(text).rpartition("=") for text in texts)
        given = {name.strip(): re.findall(r"[^\s,\[\]()]+", values) for name, _, values in pairs}
    constants = {}
    for name, values in given.items():
        with suppress(TypeError, ValueError):
            array = np.asarray(values)
            constants[name] = array if array.dtype.kind in "fiub" else array.astype(float)
        if not name or name not in constants:
            raise InputError(
                f"--constant {brief(name or values)}: write NAME=VALUES, as in axes=1,2"
            )
    return constants
