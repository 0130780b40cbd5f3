"""Run the stages of an import, from a source model to a suite that has been checked against it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from xbench.errors import InputError, brief
from xbench.importers.naming import NameTree, clean
from xbench.importers.proof import ImportErrors, prove
from xbench.importers.sources import model_from, read_onnx
from xbench.importers.translation import translate
from xbench.importers.views import AcrossBatch
from xbench.importers.writing import input_keys, suite_text
from xbench.ops import BUILTIN_OPS
from xbench.plugin.discovery import Plugins
from xbench.plugin.export import Export
from xbench.results.overwriting import SUITE_COMMENT
from xbench.spec.inputs import read_constants, read_inputs
from xbench.spec.loader import parse_suite
from xbench.spec.models import Suite
from xbench.spec.resolve import resolve
from xbench.spec.user_code import is_onnx

_DEFAULT_BATCH = 8


@dataclass(frozen=True)
class Imported:
    """The result of an import: the suite, its YAML text, and how closely it matches the source."""

    text: str
    suite: Suite
    proof: ImportErrors
    layers: int
    params: int
    frozen_params: int
    source_params: int
    # The ways in which the suite differs from the source, though it computes the same.
    notes: list[str]
    # Whether one sample of the suite is the source's whole batch.
    holds_batch: bool
    # The notes, and any reasons why the suite may run at another speed than its source.
    remarks: list[str]
    # The batch at which the source does the work of the suite.
    source_batch: int

    @property
    def summary(self) -> str:
        frozen = f" and {self.frozen_params:,} frozen ones" if self.frozen_params else ""
        count = self.proof.gradients
        gradients = (
            f" {count:,} gradient{'s agree' if count > 1 else ' agrees'} too." if count else ""
        )
        return (
            f"{self.layers:,} layers, {self.params:,} parameters{frozen} (the source has "
            f"{self.source_params:,}). Proven: the output is within {self.proof.output_error:.1e} "
            f"of the source's, and all {self.proof.tensors:,} compared tensors within "
            f"{self.proof.worst_error:.1e}.{gradients}"
        )


def import_source(
    source: str | Path, input: Any = None, batch: int | None = None, constant: Any = None
) -> Imported:
    """Import an ONNX file, or the model that module:function returns."""
    new_export = _export_factory(str(source), input, constant)
    if is_onnx(source):
        return _import(new_export, partial(read_onnx, Path(source)), Path(source).stem, batch)
    model = model_from(str(source))
    exporter = exporter_for(model)
    if exporter is None:
        raise new_export().error(
            f"it returns {_described(model)}; make it return a torch.nn.Module, or time it as it "
            "is with `xbench race`"
        )
    del model  # so that the exporter can widen its weights one at a time
    return _import(new_export, exporter, str(source).rpartition(":")[2], batch)


def import_model(
    model: Any, input: Any = None, batch: int | None = None, constant: Any = None
) -> Imported:
    """Import a live model, of a framework whose plugin can export it."""
    exporter, name = exporter_for(model), type(model).__name__
    if exporter is None:
        raise InputError(
            f"{brief(model)} is not a suite; give a path, a name, a Suite, a Network, a Layer "
            "or a torch.nn.Module"
        )
    return _import(_export_factory(name, input, constant), exporter, name, batch)


def exporter_for(model: Any) -> Any:
    """Return a plugin's function that records this model's steps, or None if there is none."""
    return next((found for _, found in Plugins().ask("xbench_exporter", model=model)), None)


def _export_factory(source: str, input: Any, constant: Any) -> Callable[..., Export]:
    """Return a function that makes an empty Export, with the user's inputs and constants."""
    return partial(
        Export, source, read_inputs(input, scalars=True), constants=read_constants(constant)
    )


def _described(value: Any) -> str:
    plain = value is None or isinstance(value, str | int | float)
    return brief(value) if plain else f"an object of type {type(value).__name__}"


def _import(
    new_export: Callable[..., Export],
    exporter: Callable[[Export], None],
    name: str,
    batch: int | None,
) -> Imported:
    """Record a model and convert it, in the first of three ways that works.

    The first tracks the batch axis through the model. The second records a single sample. The
    third treats the model's whole batch as one sample of the suite.
    """

    def recorded(**settings: Any) -> Export:
        export = new_export(**settings)
        exporter(export)
        return export

    export = recorded()
    fixed = export.fixed_batch
    size = batch or (export.batch if fixed else _DEFAULT_BATCH)
    if export.per_sample:
        with suppress(AcrossBatch):
            return _convert(export, name, size, tracked=True)
        if not fixed:
            with suppress(InputError):  # a batch norm in training refuses a batch of 1
                export = recorded(batch=1)
        if export.batch == 1 and export.per_sample:
            return _convert(export, name, size, tracked=False)
    if not fixed:
        export = recorded(batch=size, fixed_batch=True)
    export.notes.append(
        "The model's samples cannot be kept apart, so one sample of the suite holds its whole "
        "input. A larger `batch` runs copies of the model side by side."
    )
    return _convert(
        export, name, batch if fixed and batch else 1, tracked=False, holds_batch=not fixed
    )


def _convert(
    export: Export, name: str, batch: int, tracked: bool, holds_batch: bool = False
) -> Imported:
    """Translate the recorded steps, write them as a suite, and check it against the source."""
    translation = translate(export, tracked)
    tree = NameTree(translation.inputs, translation.layers)
    inputs = input_keys(translation.inputs, translation.layers, export.bounds)
    settings = {
        "name": clean(name),
        "batch": batch,
        **({} if export.dtype == "float32" else {"dtype": export.dtype}),
        "train": export.train,
    }
    # The text is parsed like any other suite, so that the check covers what is written.
    suite = parse_suite(suite_text(tree, inputs, settings), Path(f"{export.source} (imported)"))
    graph = resolve(suite, BUILTIN_OPS)[0][0].graph
    proof = prove(export, translation, tree, suite)
    notes = list(translation.notes)
    source_params = sum(tensor.array.size for tensor in export.parameters)
    trained = sum(tensor.array.size for tensor in export.parameters if not tensor.frozen)
    if graph.params != trained:
        notes.append(
            f"The suite has {graph.params:,} parameters where the source has {trained:,}. "
            "It holds only the weights that an output needs."
        )
    remarks = list(notes)
    if translation.fused:
        remarks.append(
            f"The source spells out {', '.join(translation.fused)}. The suite times each "
            "framework's own kernels for that, which may be faster."
        )
    comments = [SUITE_COMMENT.format(Path(export.source).name), *remarks]
    text = suite_text(tree, inputs, settings, comments)
    return Imported(
        text=text,
        suite=suite,
        proof=proof,
        layers=len(graph.nodes),
        params=graph.params,
        frozen_params=graph.frozen_params,
        source_params=source_params,
        notes=notes,
        holds_batch=holds_batch,
        remarks=remarks,
        source_batch=export.batch if holds_batch else batch,
    )
