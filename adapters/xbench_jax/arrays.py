"""Converts a race's arguments and results between JAX arrays and NumPy-backed HostArrays."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xbench.plugin import Adapter, Arrays, HostArray


def numpy_values(array: Any) -> Any:
    """Return a dense JAX array in NumPy, widened if NumPy lacks its dtype."""
    values = np.asarray(array)
    if values.dtype.type.__module__ == "numpy":
        return values
    return values.astype(np.float32 if jnp.issubdtype(values.dtype, jnp.floating) else np.int8)


def host_array(value: Any) -> HostArray | None:
    """Return a JAX array, sparse matrix or random key as a HostArray, and None for anything
    else."""
    sparse = sys.modules.get("jax.experimental.sparse")
    if sparse and isinstance(value, sparse.BCOO | sparse.BCSR):
        return _from_sparse(value, sparse)
    if not isinstance(value, jax.Array):
        return None
    found = HostArray(
        values=np.empty(0), dtype=value.dtype.name, shape=value.shape, framework="jax"
    )
    if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        data, kind = np.asarray(jax.random.key_data(value)), str(jax.random.key_impl(value))
        return replace(found, values=data, dtype="uint32", layout="key", details={"impl": kind})
    return replace(found, values=numpy_values(value), details={"weak": value.weak_type})


def _from_sparse(matrix: Any, sparse: Any) -> HostArray:
    compressed = isinstance(matrix, sparse.BCSR)
    entries = matrix.to_bcoo() if compressed else matrix
    if entries.n_batch:
        entries = entries.update_layout(n_batch=0)
    indices = np.asarray(entries.indices, np.int64)
    # JAX pads with entries that lie outside the matrix.
    inside = (indices < matrix.shape[: indices.shape[1]]).all(1)
    return HostArray(
        values=numpy_values(entries.data)[inside],
        indices=indices[inside].T,
        dtype=matrix.dtype.name,
        shape=matrix.shape,
        framework="jax",
        layout="csr" if compressed else "coo",
    )


class JaxArrays(Arrays):
    """Makes the JAX arrays, sparse matrices and random keys that the user's code is called with."""

    conjugates_gradients = True

    def __init__(self, adapter: Adapter) -> None:
        super().__init__(adapter)
        self._user_x64 = jax.config.jax_enable_x64

    def begin(self, default_float64: bool, has_64_bits: bool) -> None:
        jax.config.update("jax_enable_x64", self._user_x64 or default_float64 or has_64_bits)

    def make(self, array: HostArray) -> Any:
        if array.details.get("weak") and not array.shape:
            return jnp.asarray(array.values.item())
        values = self.adapter.to_device(array.values, array.dtype)
        if array.layout == "key":
            return jax.random.wrap_key_data(values, impl=array.details["impl"])
        if array.indices is None:
            return values
        from jax.experimental import sparse

        indices = self.adapter.to_device(array.indices.T, "int32")
        entries = sparse.BCOO((values, indices), shape=array.shape)
        return sparse.BCSR.from_bcoo(entries) if array.layout == "csr" else entries

    def write(self, tensor: Any, array: HostArray) -> Any:
        return self.make(array)

    def copy(self, tensor: Any) -> Any:
        return jax.tree.map(jnp.copy, tensor)

    def why_untraceable(self, function: Callable[..., Any], *arguments: Any) -> str | None:
        try:
            jax.eval_shape(function, *arguments)
        except Exception as error:
            return (
                f"it needs the values of its arrays, which jax.jit hides ({type(error).__name__})"
            )
        return None

    def is_deleted(self, tensor: Any) -> bool:
        is_concrete = isinstance(tensor, jax.Array) and not isinstance(tensor, jax.core.Tracer)
        return is_concrete and bool(tensor.is_deleted())
