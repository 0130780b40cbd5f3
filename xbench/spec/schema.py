"""A JSON Schema of suites, for editors. It comes from the classes that validate them."""

from typing import Any

from pydantic import BaseModel

from xbench.graph.codec import Ops
from xbench.spec.expansion import Wiring
from xbench.spec.models import BenchmarkSpec, Input, Suite, TargetSpec

Schema = dict[str, Any]

_ARGUMENT = {"type": "string", "pattern": r"\$"}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _properties(model: type[BaseModel]) -> Schema:
    properties: Schema = model.model_json_schema().get("properties", {})
    return {
        key: {k: v for k, v in value.items() if k != "title"} for key, value in properties.items()
    }


def _or_argument(properties: Schema) -> Schema:
    """Inside a block, any value may be a $argument."""
    return {key: {"anyOf": [value, _ARGUMENT]} for key, value in properties.items()}


def _object(properties: Schema, *required: str, closed: bool = True) -> Schema:
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return schema | ({"additionalProperties": False} if closed else {})


def _by_op(ops: Ops, common: Schema) -> Schema:
    """The keys that are allowed depend on `op`. A Layer's sweep may supply them."""
    cases = []
    for name, op in ops.items():
        required = [key for key, field in op.model_fields.items() if field.is_required()]
        keys = {**dict.fromkeys([*common, "op"], True), **_ref_properties(name, op.model_fields)}
        allowed = _object(keys) | {"anyOf": [{"required": required}, {"required": ["sweep"]}]}
        cases.append({"if": {"properties": {"op": {"const": name}}}, "then": allowed})
    return _object({**common, "op": {"enum": list(ops)}}, "op", closed=False) | {"allOf": cases}


def _ref_properties(op: str, keys: Any) -> Schema:
    return {key: _ref(f"{op}/properties/{key}") for key in keys}


def _by_key(key: str, then: Schema, otherwise: Schema) -> Schema:
    return {"if": {"type": "object", "required": [key]}, "then": then, "else": otherwise}


def suite_schema(ops: Ops) -> Schema:
    shape = _properties(Input)["shape"]
    given = {"anyOf": [shape, _object(_properties(Input), "shape")]}
    names = {"type": ["array", "string"], "items": {"type": ["string", "number"]}}
    wiring = {**_or_argument(_properties(Wiring)), "inputs": names}
    layers = {"type": "array", "minItems": 1, "items": _ref("entry")}
    inputs = {"anyOf": [{"type": "object", "additionalProperties": given}, names]}
    benchmark = {**_properties(BenchmarkSpec), "input": given, "inputs": inputs}
    losses = [name for name, op in ops.items() if op.traits.loss_target]
    network = _object(
        {**benchmark, "layers": layers, "loss": {"enum": [*losses, "none", None]}}, "layers"
    )
    group = _object({**wiring, "layers": layers}, "layers")
    use = _object({**wiring, "block": {"type": "string"}}, "block", closed=False)
    bare = {"type": "string", "examples": list(ops)}
    entry = _by_key("op", _by_op(ops, wiring), _by_key("block", use, {"anyOf": [bare, group]}))
    block = _object({"args": {"type": "object"}, "layers": layers}, "layers")
    options = {"additionalProperties": {"type": ["string", "number", "boolean"]}}
    target = {
        "anyOf": [{"type": "string"}, _object(_properties(TargetSpec), "framework") | options]
    }
    suite = {
        **_properties(Suite),
        "targets": {"type": ["array", "object"], "items": target, "additionalProperties": target},
        "blocks": {"type": "object", "additionalProperties": {"anyOf": [block, layers]}},
        "benchmarks": {
            "type": "array",
            "minItems": 1,
            "items": _by_key("op", _by_op(ops, benchmark), network),
        },
    }
    attributes = {name: {"properties": _or_argument(_properties(op))} for name, op in ops.items()}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "xbench suite",
        **_object(suite, "benchmarks"),
        "definitions": {"entry": entry, **attributes},
    }
