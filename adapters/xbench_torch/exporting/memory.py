"""Maps each torch tensor to its recorded tensor, and follows writes in place through views."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xbench.plugin import Export, ExportedTensor


def as_array(value: Tensor) -> Any:
    """Return a CPU tensor as a NumPy array, which may share its memory. bfloat16 becomes
    float32."""
    value = value.detach().resolve_conj().resolve_neg()
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()


def _storage(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _offsets(tensor: Tensor) -> Any:
    """Return the offset of each of a tensor's elements in its storage."""
    places = np.indices(tensor.shape, sparse=True)
    steps = (place * stride for place, stride in zip(places, tensor.stride(), strict=True))
    return np.broadcast_to(sum(steps, tensor.storage_offset()), tensor.shape)


@dataclass
class _TrackedTensor:
    """A torch tensor and the recorded tensor that stands for its values."""

    # The tensor is kept alive, so that its id and its storage are not reused.
    tensor: Tensor
    record: ExportedTensor
    # How many of the writes to its storage the record has seen.
    writes: int


class TensorRecords:
    """A map from torch tensors to recorded tensors, which stays right when one is written to."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self._tracked: dict[int, _TrackedTensor] = {}
        self._writes: dict[int, list[tuple[Tensor, ExportedTensor]]] = defaultdict(list)
        # By storage: the records whose arrays may be views of it, and must be copied before a
        # write.
        self._viewing: dict[int, list[ExportedTensor]] = defaultdict(list)

    def bind(self, tensor: Tensor, record: ExportedTensor) -> None:
        self._tracked[id(tensor)] = _TrackedTensor(
            tensor, record, len(self._writes[_storage(tensor)])
        )
        self._viewing[_storage(tensor)].append(record)

    def __getitem__(self, tensor: Tensor) -> ExportedTensor:
        """Return a tensor's record, with all writes applied. An unseen tensor is a constant."""
        if id(tensor) not in self._tracked:
            self.bind(tensor, ExportedTensor(as_array(tensor)))
        tracked, writes = self._tracked[id(tensor)], self._writes[_storage(tensor)]
        for written, new in writes[tracked.writes :]:
            tracked.record = self._overlaid(tensor, tracked.record, written, new)
        tracked.writes = len(writes)
        return tracked.record

    def write(self, tensor: Tensor, values: Tensor) -> None:
        """Copy `values` into `tensor`, and log the write for all views of the same storage."""
        new = self[values]
        for record in (*self._viewing.pop(_storage(tensor), ()), new):
            object.__setattr__(record, "array", record.array.copy("K"))
        tensor.copy_(values.clone())
        self._writes[_storage(tensor)].append((tensor, new))

    def _overlaid(
        self, tensor: Tensor, old: ExportedTensor, written: Tensor, new: ExportedTensor
    ) -> ExportedTensor:
        """Return the record of `tensor`, which was `old`, after `new` was copied into `written`."""
        if tensor.is_set_to(written):
            return new
        sources = np.full(tensor.untyped_storage().nbytes() // tensor.itemsize, -1)
        sources[_offsets(written)] = np.arange(written.numel()).reshape(written.shape)
        positions = np.asarray(sources[_offsets(tensor)])
        if (positions < 0).all():
            return old
        array = np.where(positions >= 0, new.array.take(positions), old.array)
        return self._export.step("overlay", [old, new], array, positions=positions)
