"""The JSON Schema of suites, for editors. It is derived from the classes that validate suites."""

import json
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, TypeAdapter

from xbench.graph.codec import Ops
from xbench.ops import attributes
from xbench.spec.expansion import Wiring
from xbench.spec.models import BenchmarkSpec, Defaults, Input, Suite, TargetSpec

Schema = dict[str, Any]

_ARGUMENT = {"type": "string", "pattern": r"\$"}
# Apart from `type`, each of these keywords constrains one JSON type and ignores the others.
_TYPE_KEYWORDS = {
    *("type", "items", "pattern"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
# These types give their definitions a name. Any other type is named after its first attribute.
_NAMED_TYPES: dict[str, Any] = {
    "boolean": bool,
    "count": attributes.Count,
    "integer": attributes.Integer,
    "integers": attributes.Integers,
    "natural": attributes.Natural,
    "number": attributes.Real,
    "optional_integers": attributes.Integers | None,
    "optional_number_or_infinity": attributes.Extended | None,
    "padding": attributes.Padding,
    "positive": attributes.Positive,
}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _merged(value: Schema) -> Schema:
    """Shorten an `anyOf` whose branches have different types to one schema with a list of types."""
    branches = value.get("anyOf", [])
    if not branches or not all("type" in b and b.keys() <= _TYPE_KEYWORDS for b in branches):
        return value
    merged = {key: item for key, item in value.items() if key != "anyOf"}
    types = []
    for branch in branches:
        merged |= branch
        types += branch["type"] if isinstance(branch["type"], list) else [branch["type"]]
    if len(set(types)) < len(types) or {"integer", "number"} <= set(types):
        return value
    return merged | {"type": types}


def _properties(model: type[BaseModel]) -> Schema:
    """Return the schema of each of the model's keys, without its title and its default."""
    properties: Schema = model.model_json_schema().get("properties", {})
    return {
        key: _merged({k: v for k, v in value.items() if k not in ("title", "default")})
        for key, value in properties.items()
    }


def _or_argument(value: Schema) -> Schema:
    """Also accept a $argument, which may stand for any value inside a block."""
    branches = value["anyOf"] if value.keys() == {"anyOf"} else [value]
    for branch in branches:
        if "string" in branch.get("type", "") and branch.keys() <= {"type", "items"}:
            return value  # it accepts any text already
    return _merged({"anyOf": [*branches, _ARGUMENT]})


def _object(properties: Schema, *required: str, closed: bool = True) -> Schema:
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return schema | ({"additionalProperties": False} if closed else {})


def _by_key(key: str, then: Schema, otherwise: Schema) -> Schema:
    return {"if": {"type": "object", "required": [key]}, "then": then, "else": otherwise}


def _op_is(names: list[str]) -> Schema:
    return {"properties": {"op": {"enum": names} if len(names) > 1 else {"const": names[0]}}}


def _canonical(schema: Schema) -> str:
    return json.dumps(schema, sort_keys=True)


def _op_definitions(ops: Ops, common_keys: Iterable[str]) -> Schema:
    """Return the definition `op`, which checks an op's attributes, and one for each attribute type.

    Ops whose attributes are the same share one if/then case.
    """
    type_names = {
        _canonical(_merged(TypeAdapter(kind).json_schema())): name
        for name, kind in _NAMED_TYPES.items()
    }
    no_other_keys = {
        "patternProperties": {f"^({'|'.join(['op', *common_keys])})$": True},
        "additionalProperties": False,
    }
    types: Schema = {}
    cases: dict[str, tuple[list[str], Schema]] = {}
    for op_name, op in ops.items():
        properties = {}
        for key, value in _properties(op).items():
            type_name = type_names.setdefault(_canonical(value), f"{op_name}.{key}")
            types[type_name] = _or_argument(value)
            properties[key] = _ref(type_name)
        case = {"properties": properties, **no_other_keys}
        required = [key for key, field in op.model_fields.items() if field.is_required()]
        if required:
            # A sweep may supply the required attributes.
            case |= {"if": _ref("has_sweep"), "else": {"required": required}}
        op_names, _ = cases.setdefault(_canonical(case), ([], case))
        op_names.append(op_name)
    any_op = _object({"op": _ref("op_name")}, "op", closed=False)
    any_op["allOf"] = [{"if": _op_is(names), "then": case} for names, case in cases.values()]
    return {
        "op": any_op,
        "op_name": {"enum": list(ops)},
        "has_sweep": {"required": ["sweep"]},
        **dict(sorted(types.items())),
    }


def _op_with_keys(ops: Ops, keys: Schema, common_keys: Iterable[str]) -> Schema:
    """Return the schema of an op that may have `keys` beside its attributes.

    The definition `op` allows all of `common_keys`, so the others are refused here, except for
    ops that have an attribute of that name.
    """
    rules = [_ref("op")]
    refused = []
    for key in common_keys:
        if key in keys:
            continue
        owners = [name for name, op in ops.items() if key in op.model_fields]
        if owners:
            rules.append({"if": {"required": [key]}, "then": _op_is(owners)})
        else:
            refused.append(key)
    return {"properties": keys, "propertyNames": {"not": {"enum": refused}}, "allOf": rules}


def suite_schema(ops: Ops) -> Schema:
    """Return the JSON Schema (draft 7) of a suite that may use the given ops."""
    input_keys = _properties(Input)
    definitions: Schema = {
        "input": {"anyOf": [input_keys["shape"], _object(input_keys, "shape")]},
        "names": {"type": ["array", "string"], "items": {"type": ["string", "number"]}},
        "layers": {"type": "array", "minItems": 1, "items": _ref("entry")},
    }
    layers = _ref("layers")

    # The keys that any entry of `layers` may have, and those that any benchmark may have.
    wiring_keys = {key: _or_argument(value) for key, value in _properties(Wiring).items()}
    wiring_keys["inputs"] = _ref("names")
    benchmark_keys = _properties(BenchmarkSpec)
    benchmark_keys["input"] = _ref("input")
    benchmark_keys["inputs"] = {
        "anyOf": [{"type": "object", "additionalProperties": _ref("input")}, _ref("names")]
    }
    common_keys = list(wiring_keys | benchmark_keys)
    definitions |= {f"entry.{key}": value for key, value in wiring_keys.items()}
    definitions |= {f"benchmark.{key}": value for key, value in benchmark_keys.items()}
    wiring = {key: _ref(f"entry.{key}") for key in wiring_keys}
    benchmark = {key: _ref(f"benchmark.{key}") for key in benchmark_keys}

    # Any text may name a block. Editors offer the names of the ops.
    bare_names = [_ref("op_name"), {"type": "string"}]
    group = _object({**wiring, "layers": layers}, "layers")
    block_use = _object({**wiring, "block": {"type": "string"}}, "block", closed=False)
    definitions["entry"] = _by_key(
        "op",
        _op_with_keys(ops, wiring, common_keys),
        _by_key("block", block_use, {"anyOf": [*bare_names, group]}),
    )

    losses = [name for name, op in ops.items() if op.traits.loss_target]
    loss = {"enum": [*losses, "none", None]}
    network = _object({**benchmark, "layers": layers, "loss": loss}, "layers")
    definitions["benchmark"] = _by_key("op", _op_with_keys(ops, benchmark, common_keys), network)

    options = {"additionalProperties": {"type": ["string", "number", "boolean"]}}
    target_object = _object(_properties(TargetSpec), "framework") | options
    definitions["target"] = {"anyOf": [{"type": "string"}, target_object]}

    block = _object({"args": {"type": "object"}, "layers": layers}, "layers")
    target = _ref("target")
    suite = {
        **_properties(Suite),
        **{key: benchmark[key] for key in Defaults.model_fields},
        "targets": {"type": ["array", "object"], "items": target, "additionalProperties": target},
        "blocks": {"type": "object", "additionalProperties": {"anyOf": [block, layers]}},
        "benchmarks": {"type": "array", "minItems": 1, "items": _ref("benchmark")},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "xbench suite",
        **_object(suite, "benchmarks"),
        "definitions": definitions | _op_definitions(ops, common_keys),
    }
