"""Write a suite as compact YAML: one layer a line, with defaults left out and repeats folded."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from xbench.importers.naming import NameTree
from xbench.importers.views import DraftLayer
from xbench.ops import BUILTIN_OPS

_PER_AXIS = ("kernel", "stride", "dilation", "padding", "output_padding", "size", "scale")
# Some YAML readers take these words for a boolean or for null, so they are quoted.
_WORDS = ("true", "false", "null", "yes", "no", "on", "off", "y", "n")


def input_keys(
    inputs: Sequence[DraftLayer],
    layers: Sequence[DraftLayer],
    bounds: Mapping[str, tuple[float, float]],
) -> dict[DraftLayer, dict[str, Any]]:
    """Return the `dtype` and `range` of each input, where the suite has to state them."""
    found: dict[DraftLayer, dict[str, Any]] = {x: {} for x in inputs}
    for x, keys in found.items():
        readers = [layer for layer in layers if x in layer.inputs]
        if x.kind != "float" or any(r.op == "attention" and x in r.inputs[3:] for r in readers):
            keys["dtype"] = x.kind
        sizes = [reader.attributes.get("vocabulary") for reader in readers]
        if x.name in bounds and bounds[x.name][1] + 1 not in sizes:
            keys["range"] = bounds[x.name]
    return found


def suite_text(
    tree: NameTree,
    inputs: Mapping[DraftLayer, dict[str, Any]],
    settings: Mapping[str, Any],
    comments: Sequence[str] = (),
) -> str:
    lines = [
        line
        for comment in comments
        for line in textwrap.wrap(
            _printable(comment), 100, initial_indent="# ", subsequent_indent="#   "
        )
    ]
    lines += [f"{key}: {_flow(value)}" for key, value in settings.items()]
    lines += ["benchmarks:", f"  - name: {_flow(settings['name'])}"]
    shapes = {
        tree.path(x): {"shape": x.shape, **keys} if keys else x.shape for x, keys in inputs.items()
    }
    key, value = ("input", shapes["input"]) if "input" in shapes else ("inputs", shapes)
    lines += [f"    {key}: {_flow(value)}", "    layers:"]
    lines += _lines([_entry(entry) for entry in tree.entries], "      ")
    return "\n".join(lines) + "\n"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _entry(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of a layer or a group. A group of equal, numbered children becomes a
    repeat."""
    wiring = {key: keys[key] for key in ("inputs", "share") if key in keys}
    if "layer" in keys:
        layer = keys["layer"]
        return {"op": layer.op, "name": keys["name"], **_attributes(layer), **wiring}
    children = [_entry(child) for child in keys["layers"]]
    body = {key: value for key, value in children[0].items() if key != "name"}
    # `repeat` names its instances 0, 1, ..., as the source did.
    if (
        len(children) > 1
        and not body.keys() & {"inputs", "share", "repeat"}
        and all(child == {**body, "name": str(n)} for n, child in enumerate(children))
    ):
        op = {"op": body.pop("op")} if "op" in body else {}
        return {**op, "name": keys["name"], **wiring, "repeat": len(children), **body}
    return {"name": keys["name"], **wiring, "layers": children}


def _attributes(layer: DraftLayer) -> dict[str, Any]:
    """Return the layer's attributes that differ from their defaults, in their shortest form."""
    fields = BUILTIN_OPS[layer.op].model_fields
    written = {}
    for key, value in layer.attributes.items():
        value = _shortest(key, value)
        if fields[key].is_required() or value != _shortest(key, fields[key].default):
            written[key] = value
    return written


def _shortest(key: str, value: Any) -> Any:
    """Return the shortest equivalent form of an attribute's value, such as 3 for [3, 3]."""
    if isinstance(value, float) and abs(value) <= float(np.finfo(np.float32).max):
        # ONNX holds 1e-5 as 9.999999747e-06.
        return float(str(np.float32(value))) if float(np.float32(value)) == value else value
    if not isinstance(value, list | tuple):
        return value
    items = [_shortest("", item) for item in np.array(value).tolist()]
    if key == "padding" and all(before == after for before, after in items):
        items = [before for before, _ in items]
    uniform = items and all(item == items[0] and isinstance(item, int) for item in items)
    return items[0] if key in _PER_AXIS and uniform else items


def _lines(entries: Sequence[Mapping[str, Any]], indent: str) -> Iterator[str]:
    for entry in entries:
        if "op" in entry:
            yield f"{indent}- {_flow(entry)}"
            continue
        for index, (key, value) in enumerate(entry.items()):
            start = f"{indent}{' ' if index else '-'} {key}:"
            yield start if key == "layers" else f"{start} {_flow(value)}"
        yield from _lines(entry["layers"], indent + "    ")


def _flow(value: Any) -> str:
    """Format a value as YAML on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_flow(k)}: {_flow(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, str):
        plain = re.fullmatch(r"[A-Za-z_][\w./-]*", value, re.ASCII) and value.lower() not in _WORDS
        return value if plain else json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and np.isinf(value):
        return repr(value).replace("inf", ".inf")
    if isinstance(value, float):
        # With a point, so that other YAML readers see a number too.
        return re.sub(r"^(-?\d+)e", r"\1.0e", repr(float(value)))
    return str(value).lower()
