"""Call an exported file as its source is called: with its inputs, and for its nested output."""

import ast
from dataclasses import replace
from typing import Any

from xbench.errors import Unsupported
from xbench.plugin.model import Model
from xbench.workloads.code.dtypes import kind_of
from xbench.workloads.code.nesting import arrays_in
from xbench.workloads.code.results import ResultNode, rebuilt
from xbench.workloads.code.trial import ExportedFiles
from xbench.workloads.code.worker.drawing import Drawn, Filled


def for_export(drawn: Drawn, file: Model) -> Drawn:
    """An exported file takes the arrays by position. All other arguments are built into it."""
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
    return Drawn(
        arrays, lambda tensors: Filled(dict(zip(names, tensors, strict=True)), tensors, {})
    )


class _Text(str):
    """Stands for a value of the source's output that is known only by its repr."""

    def __repr__(self) -> str:
        return str(self)


def as_the_sources(output: Any, files: ExportedFiles) -> Any:
    """Return the file's flat output with the structure of its source's, if the counts agree."""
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

    return rebuilt(files.output, value_of)
