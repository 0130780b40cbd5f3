"""Arrays pass from a worker to the main process as files in the scratch folder."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from xbench.errors import InputError
from xbench.host import scratch
from xbench.ops.base import Array

_file_numbers = count()


@dataclass(frozen=True)
class SavedArray:
    """The .npy file that holds an array, and the order in which its axes were written."""

    file: str
    # The file's axis i is the array's axis axes[i].
    axes: list[int]


def save_array(file: str | Path, array: Array) -> None:
    """Write a .npy file. Unlike `np.save`, say why a write failed, in an InputError."""
    dense = np.asarray(array, order="C")
    try:
        with Path(file).open("wb") as stream:
            header = np.lib.format.header_data_from_array_1_0(dense)
            np.lib.format.write_array_header_1_0(stream, header)
            stream.write(dense.reshape(-1).view(np.uint8).data)
    except OSError as error:
        Path(file).unlink(missing_ok=True)
        raise InputError(scratch.unwritable(error)) from None


def save_arrays(arrays: Mapping[str, Array], folder: Path) -> dict[str, SavedArray]:
    saved: dict[str, SavedArray] = {}
    try:
        for label, array in arrays.items():
            # Writing an array in the order in which it lies in memory is many times faster.
            axes = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
            file = folder / f"{os.getpid()}-{next(_file_numbers)}.npy"
            save_array(file, array.transpose(axes))
            saved[label] = SavedArray(str(file), axes)
    except InputError:
        take_arrays(saved)  # This frees the disk, so that smaller rows may still fit.
        raise
    return saved


def take_arrays(saved: Mapping[str, SavedArray]) -> dict[str, Array]:
    """Load saved arrays, and delete their files. A mapped file's contents last as long as its
    array."""
    arrays = {}
    for label, entry in saved.items():
        file = Path(entry.file)
        array = np.load(file, mmap_mode="r" if file.stat().st_size > 2**20 else None)
        arrays[label] = np.asarray(array).transpose(np.argsort(entry.axes).astype(int))
        file.unlink()
    return arrays
