"""Read the file that --data names."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from xbench.errors import InputError
from xbench.ops.base import Array, Shape

_CIFAR_IMAGE = (3, 32, 32)
_CIFAR_RECORD = 1 + 3 * 32 * 32
FORMS = "give an .npz with arrays x and y, an .npy, or a CIFAR-10 binary batch"


def read_arrays(path: Path) -> dict[str, Array]:
    """Return the arrays of an .npy or .npz file, or of a CIFAR-10 binary batch, by name."""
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
        raise InputError(f"{path}: cannot be read ({error.strerror or error}); {FORMS}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        pickled = any(word in str(error).lower() for word in ("pickle", "python objects"))
        cause = "holds pickles, which can run code" if pickled else f"is damaged ({error})"
        raise InputError(f"{path}: {cause}; {FORMS}") from None
    if not size or size % _CIFAR_RECORD:
        raise InputError(f"{path}: not a known kind of data; {FORMS}")
    records = np.memmap(path, np.uint8, "r").reshape(-1, _CIFAR_RECORD)
    return {"x": records[:, 1:].reshape(-1, *_CIFAR_IMAGE), "y": records[:, 0]}


def first_samples(array: Array, shape: Shape, where: str) -> Array:
    """Return a batch of `shape` from the start of the array. `where` names the array in errors."""
    batch, *sample = shape
    if not array.ndim or list(array.shape[1:]) != sample:
        swapped = array.ndim > 2 and [array.shape[-1], *array.shape[1:-1]] == sample
        fix = "move the channels to axis 1" if swapped else "change the data or the input's shape"
        raise InputError(f"{where} has shape {list(array.shape)}, not {list(shape)}; {fix}")
    if len(array) < batch:
        fix = f"use --batch {len(array)}" if len(array) else "add some"
        raise InputError(
            f"{where} has {len(array)} samples, fewer than the batch of {batch}; {fix}"
        )
    return np.array(array[:batch])
