"""A real batch in place of seeded inputs, and the activations that each layer then gets."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from xbench.errors import InputError
from xbench.graph.benchmark import Benchmark
from xbench.graph.model import Graph, Tensor
from xbench.graph.reference import Reference
from xbench.graph.values import Values
from xbench.ops.base import Array
from xbench.runtime.arrays import save_array

_CIFAR_IMAGE = (3, 32, 32)
_CIFAR_RECORD = 1 + 3 * 32 * 32
_FORMS = "give an .npz with arrays x and y, an .npy, or a CIFAR-10 binary batch"


def read_batches(file: str, benchmarks: Sequence[Benchmark]) -> dict[str, dict[str, Array]]:
    """By benchmark and input: the first samples of the file, checked against each."""
    arrays = read_arrays(Path(file))
    for benchmark in (benchmark for benchmark in benchmarks if benchmark.varied):
        raise InputError(
            f"{file}: it has one shape, and the benchmark {benchmark.name!r} has `vary`; "
            "drop --data, or choose other benchmarks with --only"
        )
    return {b.name: _fitted(arrays, b.graph, f"{file}: benchmark {b.name!r}") for b in benchmarks}


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            start = file.read(6)
        if start == b"\x93NUMPY":
            return {"x": np.load(path, mmap_mode="r", allow_pickle=False)}
        if start.startswith(b"PK"):
            with np.load(path, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive.files}
        if start[:1] == b"\x80":
            raise ValueError("pickle")
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error}); {_FORMS}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        pickled = any(word in str(error).lower() for word in ("pickle", "python objects"))
        cause = "holds pickles, which can run code" if pickled else f"is damaged ({error})"
        raise InputError(f"{path}: {cause}; {_FORMS}") from None
    if not size or size % _CIFAR_RECORD:
        raise InputError(f"{path}: not a known kind of data; {_FORMS}")
    records = np.memmap(path, np.uint8, "r").reshape(-1, _CIFAR_RECORD)
    return {"x": records[:, 1:].reshape(-1, *_CIFAR_IMAGE), "y": records[:, 0]}


def _fitted(arrays: Mapping[str, Array], graph: Graph, where: str) -> dict[str, Array]:
    last, first = graph.nodes[-1], next(iter(graph.inputs))
    stored_as = {name: name for name in graph.inputs if name in arrays}
    stored_as.setdefault(first, "x")
    if last.op.traits.loss_target and last.inputs[1] in graph.inputs and "y" in arrays:
        stored_as.setdefault(last.inputs[1], "y")
    if stored_as[first] not in arrays:
        raise InputError(f"{where}: no array x among {', '.join(arrays) or 'none'}; {_FORMS}")
    return {
        name: as_input(arrays[key], graph.inputs[name], f"{where}: {key}")
        for name, key in stored_as.items()
    }


def as_input(array: Array, tensor: Tensor, where: str) -> Array:
    batch, *sample = tensor.shape
    if array.dtype.kind not in "fiub":
        raise InputError(f"{where} holds {array.dtype}; save plain numbers")
    if tensor.kind == "int" and array.shape[1:] == (*sample, 1):
        array = array[..., 0]  # labels are often saved as a column
    if not array.ndim or list(array.shape[1:]) != sample:
        swapped = array.ndim > 2 and [array.shape[-1], *array.shape[1:-1]] == sample
        fix = "move the channels to axis 1" if swapped else "change the data or the input's shape"
        raise InputError(f"{where} has shape {list(array.shape)}, not {list(tensor.shape)}; {fix}")
    if len(array) < batch:
        fix = f"use --batch {len(array)}" if len(array) else "add some"
        raise InputError(
            f"{where} has {len(array)} samples, fewer than the batch of {batch}; {fix}"
        )
    array = np.array(array[:batch])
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
