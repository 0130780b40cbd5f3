"""A real batch in place of seeded inputs, and the activations that each layer then gets."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from xbench.engine.workers.arrays import save_array
from xbench.errors import InputError
from xbench.graph.benchmark import Benchmark
from xbench.graph.model import Graph, Tensor
from xbench.graph.reference import Reference
from xbench.graph.values import Values
from xbench.ops.base import Array
from xbench.spec.data_files import FORMS, first_samples, read_arrays


def read_batches(file: str, benchmarks: Sequence[Benchmark]) -> dict[str, dict[str, Array]]:
    """By benchmark and input: the first samples of the file, checked against each."""
    arrays = read_arrays(Path(file))
    for benchmark in (benchmark for benchmark in benchmarks if benchmark.varied):
        raise InputError(
            f"{file}: it has one shape, and the benchmark {benchmark.name!r} has `vary`; "
            "drop --data, or choose other benchmarks with --only"
        )
    return {b.name: _fitted(arrays, b.graph, f"{file}: benchmark {b.name!r}") for b in benchmarks}


def _fitted(arrays: Mapping[str, Array], graph: Graph, where: str) -> dict[str, Array]:
    last, first = graph.nodes[-1], next(iter(graph.inputs))
    stored_as = {name: name for name in graph.inputs if name in arrays}
    stored_as.setdefault(first, "x")
    if last.op.traits.loss_target and last.inputs[1] in graph.inputs and "y" in arrays:
        stored_as.setdefault(last.inputs[1], "y")
    if stored_as[first] not in arrays:
        raise InputError(f"{where}: no array x among {', '.join(arrays) or 'none'}; {FORMS}")
    return {
        name: as_input(arrays[key], graph.inputs[name], f"{where}: {key}")
        for name, key in stored_as.items()
    }


def as_input(array: Array, tensor: Tensor, where: str) -> Array:
    if array.dtype.kind not in "fiub":
        raise InputError(f"{where} holds {array.dtype}; save plain numbers")
    if tensor.kind == "int" and array.shape[1:] == (*tensor.shape[1:], 1):
        array = array[..., 0]  # labels are often saved as a column
    array = first_samples(array, tensor.shape, where)
    if not np.isfinite(array).all():
        raise InputError(f"{where} holds NaN or infinity; remove those samples")
    if tensor.kind == "float":
        return array / np.float32(255) if array.dtype == np.uint8 else array.astype(np.float64)
    if tensor.kind == "bool":
        return array.astype(bool)
    if (array % 1).any() or array.min() < 0 or 0 < tensor.limit <= array.max():
        raise InputError(f"{where} must hold whole numbers from 0 to {tensor.limit - 1}")
    return array.astype(np.int64)


def write_activations(
    benchmark: Benchmark, batch: Mapping[str, Array], folder: Path
) -> dict[str, str]:
    """The file of each tensor that a layer reads, from the reference's forward pass."""
    reference = Reference.of(Values(benchmark.graph, benchmark.dtype, benchmark.seed, batch))
    folder.mkdir()
    files = {}
    for number, (name, array) in enumerate(reference.activations.items()):
        narrow = array.dtype == np.float64 and benchmark.dtype != "float64"
        files[name] = str(folder / f"{number}.npy")
        save_array(files[name], array.astype(np.float32) if narrow else array)
    return files
