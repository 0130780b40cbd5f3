"""The NumPy adapter, and conversions between HostArrays and NumPy's or SciPy's arrays."""

from typing import Any

import numpy as np

from xbench.plugin import Adapter, Arrays, HostArray, Model, Script, Unsupported, Use

_SCRIPT_START = """\
def tensor(array, dtype, varies):
    if hasattr(array, "tocoo"):
        return array.copy()
    return np.array(array.detach() if hasattr(array, "detach") else array, dtype)"""
_SCRIPT_RUN = """\
def run(args, kwargs, variables):
    consumed(model(*args, **kwargs))"""


def _dtype(name: str) -> Any:
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes  # It is slow to import, and every command loads this plugin.

    return np.dtype(getattr(ml_dtypes, name, name))


def _is_extension(dtype: Any) -> bool:
    """Return whether a dtype comes from ml_dtypes and not from NumPy itself, as bfloat16 does."""
    return bool(dtype.type.__module__.startswith("ml_dtypes"))


def holds_numbers(array: Any) -> bool:
    """Return whether an array is plain numbers. A masked array is not, as its mask would be
    lost."""
    is_masked = hasattr(array, "mask")
    return (array.dtype.kind in "biufc" or _is_extension(array.dtype)) and not is_masked


def from_dense(array: Any) -> HostArray:
    strides = tuple(abs(step) // array.itemsize for step in array.strides)
    return HostArray(
        values=np.asarray(array, np.float32 if _is_extension(array.dtype) else None),
        dtype=array.dtype.name,
        shape=array.shape,
        framework="numpy",
        strides=None if array.flags.c_contiguous else strides,
        details={"reversed": [axis for axis, step in enumerate(array.strides) if step < 0]},
    )


def from_sparse(matrix: Any) -> HostArray:
    entries = matrix.tocoo()
    return HostArray(
        values=entries.data,
        dtype=matrix.dtype.name,
        shape=matrix.shape,
        framework="numpy",
        layout=matrix.format,
        indices=np.stack([entries.row, entries.col][-matrix.ndim :]).astype(np.int64),
        # SciPy's matrices multiply with `*`, and its arrays do not.
        details={"matrix": type(matrix).__name__.endswith("_matrix")},
    )


class NumpyArrays(Arrays):
    """Makes the NumPy arrays and SciPy sparse matrices that the user's code is called with."""

    by_reference = True

    def make(self, array: HostArray) -> Any:
        if array.indices is not None:
            return _sparse(array)
        if not array.strides:
            return super().make(array)
        storage = self.adapter.to_device(array.storage(), array.dtype)
        steps = [step * storage.itemsize for step in array.strides]
        made = np.lib.stride_tricks.as_strided(storage, array.shape, steps)
        return self.write(np.flip(made, array.details.get("reversed", ())), array)

    def copy(self, tensor: Any) -> Any:
        return np.copy(tensor, order="K")


def _sparse(array: HostArray) -> Any:
    import scipy.sparse

    if array.values.ndim > 1 or len(array.shape) > 2 or array.indices is None:
        raise Unsupported("SciPy's sparse matrices have two axes, and both are sparse")
    kind = scipy.sparse.coo_matrix if array.details.get("matrix") else scipy.sparse.coo_array
    entries = kind((array.values.astype(array.dtype), tuple(array.indices)), array.shape)
    return entries.asformat(array.layout)


class NumpyAdapter(Adapter):
    """Runs the user's own NumPy functions in a race. It has no kernels and no gradients."""

    index_dtype = "int64"
    arrays = NumpyArrays

    def describe(self) -> dict[str, Any]:
        return {"version": np.__version__}

    def to_device(self, array: Any, dtype: str) -> Any:
        return array.astype(_dtype(dtype))

    def to_host(self, tensor: Any) -> Any:
        return from_dense(np.asarray(tensor)).values

    def dtype_of(self, tensor: Any) -> str:
        return str(tensor.dtype.name)

    def script(self, model: Model, use: Use) -> Script:
        return Script(_SCRIPT_START, _SCRIPT_RUN)
