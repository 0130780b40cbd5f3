"""From a source to a proven suite."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xbench.errors import InputError, brief
from xbench.features.importers.naming import Tree, clean
from xbench.features.importers.proof import Proof, prove
from xbench.features.importers.sources import model_from, read_onnx
from xbench.features.importers.translation import translate
from xbench.features.importers.writing import suite_text
from xbench.ops import BUILTIN_OPS
from xbench.plugin.discovery import Plugins
from xbench.plugin.export import Export
from xbench.spec.inputs import read_inputs
from xbench.spec.loader import parse_suite
from xbench.spec.models import Suite
from xbench.spec.resolve import resolve
from xbench.spec.user_code import is_onnx

_DEFAULT_BATCH = 8


@dataclass(frozen=True)
class Imported:
    text: str
    suite: Suite
    proof: Proof
    layers: int
    params: int
    source_params: int
    # Where the suite is not quite the source, though it computes the same.
    notes: list[str]

    @property
    def summary(self) -> str:
        return (
            f"{self.layers:,} layers, {self.params:,} parameters (the source has "
            f"{self.source_params:,}). Proven: the output is within {self.proof.output_error:.1e} "
            f"of the source's, and all {self.proof.tensors:,} compared tensors within "
            f"{self.proof.worst_error:.1e}."
        )


def import_source(source: str | Path, input: Any = None, batch: int | None = None) -> Imported:
    """An ONNX file, or module:function."""
    export = Export(str(source), read_inputs(input))
    if is_onnx(source):
        read_onnx(Path(source), export)
        return _convert(export, Path(source).stem, batch)
    model = model_from(str(source))
    exporter = exporter_for(model)
    if exporter is None:
        raise export.error(f"it returns {_described(model)}; make it return a torch.nn.Module")
    exporter(export)
    return _convert(export, str(source).rpartition(":")[2], batch)


def import_model(model: Any, input: Any = None, batch: int | None = None) -> Imported:
    """A live model, of a framework whose plugin can export it."""
    exporter = exporter_for(model)
    if exporter is None:
        raise InputError(
            f"{brief(model)} is not a suite; give a path, a name, a Suite, a Network, a Layer "
            "or a torch.nn.Module"
        )
    export = Export(type(model).__name__, read_inputs(input))
    exporter(export)
    return _convert(export, export.source, batch)


def exporter_for(model: Any) -> Any:
    return next((found for _, found in Plugins().ask("xbench_exporter", model=model)), None)


def _described(value: Any) -> str:
    plain = value is None or isinstance(value, str | int | float)
    return brief(value) if plain else f"an object of type {type(value).__name__}"


def _convert(export: Export, name: str, batch: int | None) -> Imported:
    translation = translate(export)
    tree = Tree(translation.inputs, translation.layers)
    settings = {
        "name": clean(name),
        "batch": batch or (export.batch if export.fixed_batch else _DEFAULT_BATCH),
        **({} if export.dtype == "float32" else {"dtype": export.dtype}),
        "train": export.train,
    }
    # What is proven is the text, read back as any suite is.
    text = suite_text(tree, translation.inputs, settings)
    suite = parse_suite(text, Path(f"{export.source} (imported)"))
    graph = resolve(suite, BUILTIN_OPS)[0][0].graph
    proof = prove(export, translation, tree, suite)
    notes = list(translation.notes)
    source_params = sum(tensor.array.size for tensor in export.parameters)
    if graph.params != source_params:
        notes.append(
            f"The suite has {graph.params:,} parameters where the source has {source_params:,}. "
            "A suite leaves out those that no output needs, and trains every weight that it holds."
        )
    origin = Path(export.source).name
    comments = [f"Imported from {origin} by `xbench import`.", *notes]
    text = suite_text(tree, translation.inputs, settings, comments)
    return Imported(text, suite, proof, len(graph.nodes), graph.params, source_params, notes)
