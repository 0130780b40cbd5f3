"""Converts a race's arguments and results between torch tensors and NumPy-backed HostArrays."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xbench.plugin import Adapter, Arrays, HostArray

_SPARSE_LAYOUTS = {
    name: getattr(torch, f"sparse_{name}") for name in ("coo", "csr", "csc", "bsr", "bsc")
}
_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)


def numpy_values(tensor: Tensor) -> Any:
    """Return a NumPy copy of a dense tensor, widened if NumPy lacks its dtype."""
    if tensor.is_floating_point() and tensor.dtype not in _NUMPY_FLOATS:
        tensor = tensor.float()
    elif tensor.dtype == torch.complex32:
        tensor = tensor.to(torch.complex64)
    # A tensor that has shared its memory with NumPy can no longer be resized, as `out=` does.
    return tensor.detach().to("cpu", copy=True).numpy(force=True)


def host_array(tensor: Tensor) -> HostArray:
    """Return a tensor's values in NumPy, with the strides or sparse indices that rebuild it."""
    plain = tensor.detach()
    if plain.is_quantized:
        plain = plain.dequantize()
    elif plain.is_nested:
        plain = torch.nested.to_padded_tensor(plain, 0)
    elif plain.is_mkldnn:
        plain = plain.to_dense()
    found = HostArray(
        values=np.empty(0),
        dtype=str(plain.dtype).removeprefix("torch."),
        shape=tuple(plain.shape),
        framework="torch",
        requires_grad=tensor.requires_grad,
        details={
            "parameter": isinstance(tensor, torch.nn.Parameter),
            # Such tensors can be read, but one rebuilt from the values would be a plain tensor.
            "native": tensor.is_quantized or tensor.is_nested or tensor.is_mkldnn,
        },
    )
    if plain.layout == torch.strided:
        strides = None if plain.is_contiguous() else plain.stride()
        return replace(found, values=numpy_values(plain), strides=strides)
    layout = str(plain.layout).removeprefix("torch.sparse_")
    entries = plain.to_sparse_coo().cpu()
    blocksize = None
    if layout in ("bsr", "bsc"):
        blocksize = tuple(plain.values().shape[plain.dim() - 1 :][:2])
    details = {"coalesced": entries.is_coalesced(), "blocksize": blocksize}
    return replace(
        found,
        values=numpy_values(entries._values()),
        indices=entries._indices().numpy(),
        layout=layout,
        details={**found.details, **details},
    )


class TorchArrays(Arrays):
    """Makes and rewrites the torch tensors, dense or sparse, that the user's code is called
    with."""

    by_reference = True

    def __init__(self, adapter: Adapter) -> None:
        super().__init__(adapter)
        self._default_dtype = torch.get_default_dtype()

    def begin(self, default_float64: bool, has_64_bits: bool) -> None:
        torch.set_default_dtype(torch.float64 if default_float64 else self._default_dtype)

    def make(self, array: HostArray) -> Any:
        if array.indices is not None:
            tensor = self._sparse(array)
        elif array.strides:
            storage = self.adapter.to_device(array.storage(), array.dtype)
            tensor = storage.as_strided(array.shape, array.strides).detach()
        else:
            tensor = super().make(array)
        return torch.nn.Parameter(tensor, False) if array.details.get("parameter") else tensor

    def _sparse(self, array: HostArray) -> Tensor:
        values = self.adapter.to_device(array.values, array.dtype)
        indices = self.adapter.to_device(np.asarray(array.indices), "int64")
        entries = torch.sparse_coo_tensor(indices, values, array.shape, check_invariants=True)
        if array.details.get("coalesced", True):
            entries = entries.coalesce()
        layout = _SPARSE_LAYOUTS.get(array.layout, torch.sparse_coo)
        if layout == torch.sparse_coo:
            return entries
        return entries.to_sparse(layout=layout, blocksize=array.details.get("blocksize"))

    def write(self, tensor: Tensor, array: HostArray) -> Any:
        if array.layout != "dense" or tensor.shape != array.shape:
            return self.make(array)
        # The user's code may have added the tensor to a graph, by writing to it in place.
        tensor = tensor if tensor.is_leaf else tensor.detach()
        if array.strides and array.strides == tensor.stride():
            # Elements may share memory, as after `expand`, and torch refuses to copy into those.
            storage = array.storage()
            tensor.detach().as_strided(storage.shape, (1,)).copy_(torch.from_numpy(storage))
        else:
            tensor.detach().copy_(torch.from_numpy(array.values))
        return tensor

    def variable(self, tensor: Tensor) -> Tensor:
        return tensor.requires_grad_()

    def copy(self, tensor: Tensor) -> Tensor:
        return tensor.clone()

    def gradient_of(self, tensor: Any) -> Any:
        return tensor.grad if isinstance(tensor, Tensor) and tensor.is_leaf else None

    def set_gradient(self, tensor: Any, gradient: Any) -> None:
        tensor.grad = gradient
