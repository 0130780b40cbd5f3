"""Read a real batch to replace seeded inputs, and compute the activations that each layer gets."""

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
    """Read the first samples of a data file, check that they fit each benchmark, and return them by
    benchmark and by input."""
    arrays = read_arrays(Path(file))
    for benchmark in benchmarks:
        if benchmark.varied:
            raise InputError(
                f"{file}: it has one shape, and the benchmark {benchmark.name!r} has `vary`; "
                "drop --data, or choose other benchmarks with --only"
            )
    return {b.name: _fitted(arrays, b.graph, f"{file}: benchmark {b.name!r}") for b in benchmarks}


def _fitted(arrays: Mapping[str, Array], graph: Graph, where: str) -> dict[str, Array]:
    """Assign a file's arrays to a graph's inputs by name. `x` stands for the first input, and `y`
    for the target of the loss."""
    last = graph.nodes[-1]
    first = next(iter(graph.inputs))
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
    """Validate an array against an input, and convert its first samples to that input's kind. Bytes
    for a floating-point input are scaled to lie from 0 to 1."""
    if array.dtype.kind not in "fiub":
        raise InputError(f"{where} holds {array.dtype}; save plain numbers")
    if tensor.kind == "int" and array.shape[1:] == (*tensor.shape[1:], 1):
        array = array[..., 0]  # Labels are often saved as a column.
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
    """Run the reference's forward pass on a batch, and save each tensor that a layer reads. Return
    the files by the tensor's name."""
    reference = Reference.of(Values(benchmark.graph, benchmark.dtype, benchmark.seed, batch))
    folder.mkdir()
    files = {}
    for number, (name, array) in enumerate(reference.activations.items()):
        narrow = array.dtype == np.float64 and benchmark.dtype != "float64"
        files[name] = str(folder / f"{number}.npy")
        save_array(files[name], array.astype(np.float32) if narrow else array)
    return files
