"""Read an ONNX file: run it once, keeping every tensor, and record each node's steps."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from xbench.errors import one_line, unknown
from xbench.features.importers.onnx_names import kind, sites
from xbench.features.importers.onnx_nodes import READERS, Node
from xbench.features.importers.onnx_values import evaluate, fill_stripped_weights
from xbench.features.importers.translation import refusal
from xbench.ops.base import Array
from xbench.plugin.export import Export, ExportedTensor, InputShape

_DTYPES = ("float32", "float64", "float16", "int32", "int64", "bool")
_SHAPE_ONLY = ("Shape", "Size")
# The first operand, of each of these ops, that is a statistic or a setting and not a weight.
_SETTINGS_FROM = {
    "BatchNormalization": 3,
    **dict.fromkeys(("Resize", "Upsample", "Clip", "Pad", "Dropout", "Pow"), 1),
}


def read(path: Path, export: Export) -> None:
    model = _load(path, export)
    graph = model.graph
    feeds = _feeds(graph, export)
    if fill_stripped_weights(graph):
        export.notes.append("The file's weights are constants, so the proof used random ones.")
    fixed = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    outputs = [output.name for output in graph.output]
    places = list(sites(graph))
    try:
        values, returned = evaluate(model, feeds, export.batch, export.notes)
    except Exception as error:
        if problems := [(places[index], "") for index in _unknown_nodes(graph, set(feeds))]:
            raise refusal(export, problems) from None
        raise export.error(
            f"onnxruntime cannot run it ({one_line(error, 240)}); check --input, or export it again"
        ) from None

    tensors = {name: export.add_input(name, x[: export.batch]) for name, x in feeds.items()}
    weights = _weight_names(graph, fixed)
    # Exporters store equal weights once, and hand out copies through Identity.
    copies = {n.output[0]: fixed[n.input[0]] for n in graph.node if _is_copy(n, fixed)}
    for name, array in {**fixed, **copies}.items():
        is_weight = name in weights
        tensors[name] = export.add_parameter(name, array) if is_weight else ExportedTensor(array)
    opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=1)
    wanted = {*outputs, *(name for node in graph.node for name in _operands(node))}
    for proto, site in zip(graph.node, places, strict=True):
        if not _is_copy(proto, fixed):
            export.enter(site.scope, site.op, site.place)
            tensors |= _record(export, proto, opset, tensors, values, wanted)
    for name in outputs:
        export.add_output(tensors[name], returned.get(name, tensors[name].array))


def _record(
    export: Export,
    proto: Any,
    opset: int,
    tensors: Mapping[str, ExportedTensor],
    values: Mapping[str, Array],
    wanted: set[str],
) -> dict[str, ExportedTensor]:
    names = [name for name in proto.output if name]
    read = [tensors[name] for name in _operands(proto) if name in tensors]
    if proto.op_type.startswith(("Random", "Bernoulli", "Multinomial")):
        return {name: export.refuse(export.inputs, values[name]) for name in names}
    if proto.op_type in _SHAPE_ONLY or all(x.origin == "constant" for x in read):
        return {name: ExportedTensor(values[name]) for name in names}
    made: Any = []
    if kind(proto) in READERS:
        attributes = {a.name: helper.get_attribute_value(a) for a in proto.attribute}
        attributes = {k: v.decode() if isinstance(v, bytes) else v for k, v in attributes.items()}
        inputs = [tensors.get(name) for name in proto.input]
        node = Node(export, opset, inputs, [values[name] for name in names], attributes)
        made = READERS[proto.op_type](node)
    found = dict(zip(names, made if isinstance(made, list) else [made], strict=False))
    reason = "an output beside its first is used" if found else ""
    return found | {
        name: export.refuse(read, values[name], reason)
        for name in names
        if name not in found and name in wanted
    }


def _load(path: Path, export: Export) -> Any:
    try:
        model = onnx.load(path, format="protobuf")
    except OSError as error:
        raise export.error(f"cannot be read ({error.strerror}); check the path") from None
    except Exception as error:
        raise export.error(
            f"not a complete ONNX model ({one_line(error, 160)}); it may be truncated, so copy "
            "or export it again"
        ) from None
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise export.error(
            "not a complete ONNX model (it has no nodes, outputs or opset); it may be truncated, "
            "so copy or export it again"
        )
    if model.functions:
        from onnx.inliner import inline_local_functions

        return inline_local_functions(model)
    return model


def _feeds(graph: Any, export: Export) -> dict[str, Array]:
    fixed = {tensor.name for tensor in graph.initializer}
    declared = {value.name: value for value in graph.input if value.name not in fixed}
    if not declared:
        raise export.error("the model has no input; export it with one")
    given = {shape.name: shape for shape in export.requested if shape.name}
    for name in given.keys() - declared.keys():
        raise export.error(f"--input: {unknown('input', name, declared)}")
    unnamed = [shape for shape in export.requested if not shape.name]
    free = [name for name in declared if name not in given]
    if len(unnamed) > len(free):
        raise export.error(f"--input is given too often; the inputs are {', '.join(declared)}")
    given |= dict(zip(free, unnamed, strict=False))
    settled = {name: _settled(value, given.get(name), export) for name, value in declared.items()}
    batches = {batch for batch, _ in settled.values() if batch}
    if len(batches) > 1:
        raise export.error("its inputs differ on their first axis; each must have the batch there")
    export.batch, export.fixed_batch = max(batches, default=export.batch), bool(batches)
    kinds = [helper.tensor_dtype_to_np_dtype(t.data_type).name for t in graph.initializer]
    floats = [d for d in (*(s.dtype for _, s in settled.values()), *kinds) if d.startswith("float")]
    export.dtype = floats[0] if floats and floats[0] in _DTYPES else export.dtype
    return {
        name: export.sample(name, shape.shape, shape.dtype, _vocabulary(graph, name))
        for name, (_, shape) in settled.items()
    }


def _settled(value: Any, given: InputShape | None, export: Export) -> tuple[int, InputShape]:
    """The input's batch (0 if it is free), and the rest of it."""
    name, tensor = value.name, value.type.tensor_type
    known = tensor.elem_type in helper.get_all_tensor_dtypes()
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if known else "no tensor"
    if dtype not in _DTYPES:
        raise export.error(f"input {name!r} holds {dtype}; a suite takes {', '.join(_DTYPES)}")
    if given and given.dtype not in ("", dtype):
        raise export.error(f"input {name!r} holds {dtype}, not {given.dtype}; correct --input")
    sizes = [max(dim.dim_value, 0) for dim in tensor.shape.dim]
    written = ",".join(str(max(d.dim_value, 0) or d.dim_param or "?") for d in tensor.shape.dim[1:])
    if tensor.HasField("shape") and len(sizes) < 2:
        raise export.error(f"input {name!r} needs a batch axis and one more; export it with those")
    if not given and not (sizes and all(sizes[1:])):
        raise export.error(
            f"input {name!r} has a dynamic dimension; give its shape without the batch, as "
            f"--input {name}={written or 'SHAPE'} with a number for each size"
        )
    shape = given.shape if given else tuple(sizes[1:])
    if sizes and (
        len(shape) != len(sizes) - 1
        or any(n not in (0, m) for n, m in zip(sizes[1:], shape, strict=True))
    ):
        raise export.error(
            f"input {name!r} is [{written}] without the batch, not {list(shape)}; correct --input"
        )
    return sizes[0] if sizes else 0, InputShape(name, shape, dtype)


def _vocabulary(graph: Any, name: str) -> int:
    """The rows of the smallest table that this input indexes."""
    rows = {tensor.name: tensor.dims[0] for tensor in graph.initializer if tensor.dims}
    ids, tables = {name}, []
    for node in graph.node:
        if node.op_type == "Gather" and len(node.input) == 2 and node.input[1] in ids:
            tables.append(rows.get(node.input[0], 2))
        elif node.input and node.input[0] in ids and node.op_type not in _SHAPE_ONLY:
            ids.update(node.output)
    return int(min(tables, default=2))


def _is_copy(node: Any, fixed: Mapping[str, Array]) -> bool:
    return bool(node.op_type == "Identity" and node.input[0] in fixed)


def _weight_names(graph: Any, fixed: Mapping[str, Array]) -> set[str]:
    """ONNX marks nothing as trainable. A weight is a stored float tensor that is no setting."""
    arrays = {**fixed, **{n.output[0]: fixed[n.input[0]] for n in graph.node if _is_copy(n, fixed)}}
    return {
        name
        for node in graph.node
        if not _is_copy(node, fixed)
        for name in node.input[: _SETTINGS_FROM.get(node.op_type)]
        if name in arrays and arrays[name].dtype.kind == "f" and arrays[name].ndim
        if arrays[name].size > 1 or node.op_type not in ("Mul", "Div", "Sub")
    }


def _operands(node: Any) -> Iterator[str]:
    """With those that the body of an If or a Loop reads."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _operands(inner)


def _unknown_nodes(graph: Any, varying: set[str]) -> Iterator[int]:
    for index, node in enumerate(graph.node):
        if node.op_type not in _SHAPE_ONLY and not varying.isdisjoint(_operands(node)):
            varying.update(node.output)
            if kind(node) not in READERS:
                yield index
