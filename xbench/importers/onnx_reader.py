"""Read an ONNX file: find inputs on which it is defined, and record each node's steps."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from xbench.errors import one_line
from xbench.importers.onnx_inputs import Inputs, weight_names
from xbench.importers.onnx_names import sites
from xbench.importers.onnx_quantized import Dequantized
from xbench.importers.onnx_recording import OnnxRecorder, is_known
from xbench.importers.onnx_values import evaluate, fill_stripped_weights, opsets_of
from xbench.importers.translation import refusal
from xbench.ops.base import Array
from xbench.plugin.export import Export, ExportedTensor, distance


def read(path: Path, export: Export) -> None:
    """Record an ONNX file's inputs, weights, steps and outputs in `export`."""
    model = _load(path, export)
    graph, opsets = model.graph, opsets_of(model)
    inputs = Inputs(graph, export)
    if fill_stripped_weights(graph):
        export.notes.append("The file's weights are constants, so the proof used random ones.")
    stored = {**dict(_stored(graph, path, export)), **inputs.weights}
    # Exporters store equal weights once, and hand out copies through Identity.
    copies = {
        n.output[0]: stored[n.input[0]]
        for n in graph.node
        if n.op_type == "Identity" and n.input[0] in stored
    }
    stored |= copies
    try:
        dequantized = Dequantized(graph, opsets, stored)
    except Exception as error:
        raise export.error(
            f"its quantized weights cannot be read ({one_line(error, 160)}); time the file as it "
            "is with `xbench race`"
        ) from None
    if dequantized.losses:
        raise export.would_lose(list(dict.fromkeys(dequantized.losses)))
    fixed = {**stored, **inputs.constants}
    feeds, returned = _defined_samples(graph, opsets, inputs, fixed, export)
    if dequantized.original:
        own = _values(dequantized.original, opsets, {**fixed, **feeds})
        export.notes += dequantized.notes(max(distance(own[n], y) for n, y in returned.items()))

    traced = slice(export.batch if export.per_sample else None)
    tensors = {
        name: export.add_input(name, x[traced] if x.ndim else x) for name, x in feeds.items()
    }
    tensors |= {name: ExportedTensor(array) for name, array in inputs.constants.items()}
    weights = weight_names(graph, stored)
    for name, array in stored.items():
        tensors[name] = (
            export.add_parameter(name, array) if name in weights else ExportedTensor(array)
        )
    export.quantized |= {tensors[name]: scheme for name, scheme in dequantized.schemes.items()}
    recorder = OnnxRecorder(export, opsets, of_the_file=True)
    for node, site in zip(graph.node, sites(graph), strict=True):
        if node.output[0] not in copies:
            export.enter(site.scope, site.op, site.place)
            try:
                tensors |= recorder.node(node, tensors)
            except Exception as error:
                raise export.error(
                    f"{site.op} at {site.place} cannot be read ({one_line(error, 160)}); time the "
                    "file as it is with `xbench race`"
                ) from None
    for name, array in returned.items():
        export.add_output(tensors[name], array if isinstance(array, np.ndarray) else np.zeros(1))


def _values(nodes: Any, opsets: Mapping[str, int], values: dict[str, Any]) -> dict[str, Any]:
    """Evaluate the nodes in order, adding their outputs to `values`."""
    for node in nodes:
        values |= evaluate(node, opsets, values)
    return values


def _defined_samples(
    graph: Any,
    opsets: Mapping[str, int],
    inputs: Inputs,
    fixed: Mapping[str, Array],
    export: Export,
) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return random inputs from the first range for which the model gives no NaN, and its
    outputs."""
    found, failure = None, ""
    for _ in export.ranges():
        feeds = inputs.samples()
        try:
            values = _values(graph.node, opsets, {**fixed, **feeds})
            found = feeds, {output.name: values[output.name] for output in graph.output}
        except Exception as error:
            failure = failure or one_line(error, 240)
        if found:
            floats = (
                y for y in found[1].values() if getattr(y, "dtype", np.dtype(int)).kind == "f"
            )
            if not any(np.isnan(y).any() for y in floats):
                break
    if found:
        return found
    places = zip(graph.node, sites(graph), strict=True)
    if problems := [(site, "") for node, site in places if not is_known(node, opsets)]:
        raise refusal(export, problems)
    raise export.error(f"onnxruntime cannot run it ({failure}); check --input, or export it again")


def _stored(graph: Any, path: Path, export: Export) -> Iterator[tuple[str, Array]]:
    """Yield the name and the values of each initializer, including external data."""
    for tensor in graph.initializer:
        # The data is read into a copy, since a protobuf message never frees what it has held.
        own = onnx.TensorProto()
        own.CopyFrom(tensor)
        try:
            yield tensor.name, numpy_helper.to_array(own, str(_data_folder(own, path)))
        except Exception as error:
            raise export.error(
                f"the values of {tensor.name!r} cannot be read ({one_line(error, 160)}); keep a "
                "model's data files in its folder"
            ) from None


def _data_folder(tensor: Any, model: Path) -> Path:
    """Return the folder of the tensor's external data, and point the tensor at the real file.

    ONNX refuses links. The Hugging Face cache links a model and its data into one folder.
    """
    for entry in tensor.external_data:
        if entry.key != "location":
            continue
        real: Path = (model.parent / entry.value).resolve()
        if model.is_symlink() and real.parent == model.resolve().parent:
            entry.value = real.name
            return real.parent
    return model.parent


def _load(path: Path, export: Export) -> Any:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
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
