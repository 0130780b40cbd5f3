"""Give an exported file the inputs and the nested output of the model that it was made from."""

import ast
from dataclasses import replace
from typing import Any

from xbench.errors import Unsupported
from xbench.plugin.model import Model
from xbench.workloads.code.dtypes import kind_of
from xbench.workloads.code.nesting import arrays_in
from xbench.workloads.code.results import ResultNode, rebuild_result
from xbench.workloads.code.trial import ExportedFiles
from xbench.workloads.code.worker.drawing import DrawnArguments, FilledArguments


def for_export(drawn: DrawnArguments, file: Model) -> DrawnArguments:
    """Adapt a model's arguments to its exported file, which takes the arrays alone, by position.
    All other arguments are built into the file."""
    declared = file.inputs()
    if len(declared) != len(drawn.arrays):
        raise Unsupported(
            f"its export takes {len(declared)} of the {len(drawn.arrays)} inputs; leave out any "
            "that the model does not use"
        )
    arrays = []
    for array, (_, _, dtype) in zip(drawn.arrays, declared, strict=True):
        # An exporter may narrow 64-bit integers, and drops the strides.
        dtype = dtype if kind_of(dtype) == kind_of(array.host.dtype) == "int" else array.host.dtype
        arrays.append(replace(array, host=replace(array.host, dtype=dtype, strides=None)))
    names = [array.name for array in arrays]
    return DrawnArguments(
        arrays, lambda tensors: FilledArguments(dict(zip(names, tensors, strict=True)), tensors, {})
    )


class _Text(str):
    """A stand-in for a value in the original model's output that is known only by its repr."""

    def __repr__(self) -> str:
        return str(self)


def nested_like_source(output: Any, files: ExportedFiles) -> Any:
    """Nest an exported file's flat output like the original model's, if the array counts agree."""
    arrays = arrays_in(output)
    if len(arrays) != sum(leaf.kind == "array" for leaf in files.output.leaves()):
        return list(arrays)
    remaining = iter(arrays)

    def value_of(leaf: ResultNode) -> Any:
        if leaf.kind == "array":
            return next(remaining)
        if leaf.name in files.numbers:
            return ast.literal_eval(files.numbers[leaf.name])
        return _Text(leaf.text)

    return rebuild_result(files.output, value_of)
