"""Record an ONNX node as steps, through its reader or its function body, or else refuse it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from xbench.importers import onnx_fused, onnx_layers  # noqa: F401 (they add to READERS)
from xbench.importers.onnx_inputs import SETTINGS_FROM, SHAPE_ONLY
from xbench.importers.onnx_names import kind
from xbench.importers.onnx_nodes import READERS, OnnxNode
from xbench.importers.onnx_values import Opsets, evaluate, operands_of, opsets_of, type_of
from xbench.plugin.export import Export, ExportedTensor

Scope = Mapping[str, ExportedTensor]
# The opset of the nodes that readers create.
_OWN_OPSETS = {"": 21}
_RANDOM = ("Random", "Bernoulli", "Multinomial")


def _schema(node: Any, opsets: Opsets) -> Any:
    version = opsets.get(node.domain, 1)
    if not defs.has(node.op_type, version, node.domain):
        return None
    return defs.get_schema(node.op_type, version, node.domain)


def is_known(node: Any, opsets: Opsets) -> bool:
    """Return whether a node has a reader or a function body, or gives a constant or a shape."""
    schema = _schema(node, opsets)
    has_body = schema and (schema.has_function or schema.has_context_dependent_function)
    fixed = node.op_type in (*SHAPE_ONLY, "Constant", "ConstantOfShape", "Range")
    return bool(kind(node) in READERS or has_body or fixed)


class OnnxRecorder:
    """Evaluates ONNX nodes one at a time, and records each as steps of an Export."""

    def __init__(self, export: Export, opsets: Opsets, of_the_file: bool = False) -> None:
        """Make a recorder. `of_the_file` is False for nodes that only define another node's op."""
        self._export = export
        self._opsets = opsets
        self._of_the_file = of_the_file

    def node(self, proto: Any, scope: Scope) -> dict[str, ExportedTensor]:
        """Record one node, whose operands are in `scope`, and return its outputs by name."""
        export = self._export
        read = {name: scope[name] for name in operands_of(proto) if name in scope}
        held = {name: _unwrapped(x.array) for name, x in read.items()}
        results = {name: _wrapped(y) for name, y in evaluate(proto, self._opsets, held).items()}
        if proto.op_type.startswith(_RANDOM):
            return {n: export.refuse(export.inputs, y, "it is random") for n, y in results.items()}
        used = list(read.values())
        if proto.op_type == "CastLike":  # its second operand gives only a dtype
            used = used[:1]
        if proto.op_type in SHAPE_ONLY or all(x.origin == "constant" for x in used):
            return {name: ExportedTensor(array) for name, array in results.items()}
        if self._of_the_file and proto.op_type in ("Cast", "CastLike"):
            given = scope[proto.input[0]]
            ((name, result),) = results.items()
            if given.varies and _are_different_floats(given.array, result):
                reason = f"from {given.array.dtype} to {result.dtype}, and a suite has one dtype"
                return {name: export.refuse([given], result, reason)}
        settings = proto.input[SETTINGS_FROM.get(proto.op_type, len(proto.input)) :]
        if any(scope[name].varies for name in settings if name):
            made, reason = [], "its settings depend on the input"
        else:
            made = self._steps(proto, scope, [results.get(name) for name in proto.output])
            reason = "an output beside its first is used" if made else ""
        found = {name: x for name, x in zip(proto.output, made, strict=False) if x is not None}
        return {
            n: found.get(n) or export.refuse(list(read.values()), y, reason)
            for n, y in results.items()
        }

    def _steps(self, proto: Any, scope: Scope, results: Sequence[Any]) -> list[Any]:
        """Record a node through its reader, or else its function body, and return its outputs."""
        inputs = [scope.get(name) for name in proto.input]
        if kind(proto) in READERS and any(y is not None and y.size for y in results):
            attributes = {a.name: helper.get_attribute_value(a) for a in proto.attribute}
            attributes = {
                k: v.decode() if isinstance(v, bytes) else v for k, v in attributes.items()
            }

            def rerun(*arrays: Any) -> Any:
                """Evaluate the node with these arrays in place of its first operands."""
                given = {n: scope[n].array for n in proto.input if n} | dict(
                    zip(proto.input, arrays, strict=False)
                )
                return evaluate(proto, self._opsets, given)[proto.output[0]]

            def body(graph: Any, operands: Sequence[ExportedTensor]) -> list[ExportedTensor]:
                stored = {
                    t.name: ExportedTensor(numpy_helper.to_array(t)) for t in graph.initializer
                }
                given = {value.name: x for value, x in zip(graph.input, operands, strict=True)}
                return self._run(
                    graph.node, {**scope, **stored, **given}, [y.name for y in graph.output]
                )

            opset = self._opsets.get("", 1)
            node = OnnxNode(
                self._export, opset, inputs, results, attributes, self._composed, rerun, body
            )
            if (made := READERS[kind(proto)](node)) is not None:
                return made if isinstance(made, list) else [made]
        function = self._function(proto, inputs)
        if function is None:
            return []
        given = {name: x for name, x in zip(function.input, inputs, strict=False) if x is not None}
        nodes = _instance(
            function, proto, _schema(proto, self._opsets), set(function.input) - given.keys()
        )
        inner = OnnxRecorder(self._export, {**self._opsets, **opsets_of(function)})
        return inner._run(nodes, given, function.output)

    def _run(self, nodes: Any, scope: Scope, outputs: Sequence[str]) -> list[Any]:
        scope = dict(scope)
        for node in nodes:
            scope |= self.node(node, scope)
        return [scope.get(name) for name in outputs]

    def _function(self, proto: Any, inputs: Sequence[ExportedTensor | None]) -> Any:
        """Return the function body that defines a node's op in ONNX, or None if it has none."""
        schema, version = _schema(proto, self._opsets), self._opsets.get(proto.domain, 1)

        def nearest(versions: Sequence[int]) -> int:
            return max((n for n in versions if n <= version), default=min(versions))

        if schema and schema.has_context_dependent_function:
            types = [
                (type_of(x.array) if x else onnx.TypeProto()).SerializeToString() for x in inputs
            ]
            text = schema.get_context_dependent_function_with_opset_version(
                nearest(schema.context_dependent_function_opset_versions),
                proto.SerializeToString(),
                types,
            )
        elif schema and schema.has_function:
            text = schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
        else:
            return None
        return onnx.FunctionProto.FromString(text) if text else None

    def _composed(self, op: str, *operands: Any, **attributes: Any) -> ExportedTensor:
        """Record a new ONNX node. A Python float takes the dtype of the first float tensor."""
        dtypes = (x.array.dtype for x in operands if isinstance(x, ExportedTensor))
        like = next((dtype for dtype in dtypes if dtype.kind == "f"), np.float32)
        scope = {
            f"x{n}": x
            if isinstance(x, ExportedTensor)
            else ExportedTensor(np.asarray(x, like if isinstance(x, float) else None))
            for n, x in enumerate(operands)
            if x is not None
        }
        names = ["" if x is None else f"x{n}" for n, x in enumerate(operands)]
        return OnnxRecorder(self._export, _OWN_OPSETS).node(
            helper.make_node(op, names, ["y"], **attributes), scope
        )["y"]


def _are_different_floats(first: Any, second: Any) -> bool:
    return first.dtype != second.dtype and all("float" in x.dtype.name for x in (first, second))


def _instance(function: Any, proto: Any, schema: Any, absent: set[str]) -> Iterator[Any]:
    """Yield the nodes of a function body, with the calling node's attributes filled in."""
    values = {
        name: a.default_value for name, a in schema.attributes.items() if a.default_value.type
    }
    values |= {attribute.name: attribute for attribute in proto.attribute}
    for template in function.node:
        node = helper.make_node(
            template.op_type,
            ["" if n in absent else n for n in template.input],
            template.output,
            domain=template.domain,
        )
        for attribute in template.attribute:
            value = values.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if value is not None:
                node.attribute.append(value)
                node.attribute[-1].name = attribute.name
        yield node


def _wrapped(value: Any) -> Any:
    """Wrap an ONNX sequence in a 0-d object array. Return any other value unchanged.

    A sequence that depends on the input is refused later.
    """
    if not isinstance(value, list):
        return value
    holder = np.empty((), object)
    holder[()] = value
    return holder


def _unwrapped(array: Any) -> Any:
    """Unwrap an ONNX sequence from its 0-d object array. Return any other array unchanged."""
    is_sequence = array.dtype == object and not array.shape and isinstance(array[()], list)
    return array[()] if is_sequence else array
