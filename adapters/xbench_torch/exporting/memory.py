"""Which recorded tensor each real one holds, as writes in place change that."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xbench.plugin import Export, ExportedTensor


def as_array(value: Tensor) -> Any:
    value = value.detach().resolve_conj().resolve_neg()
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()


def _storage(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _offsets(tensor: Tensor) -> Any:
    """Where in its storage each value lies."""
    places = np.indices(tensor.shape, sparse=True)
    steps = (place * stride for place, stride in zip(places, tensor.stride(), strict=True))
    return np.broadcast_to(sum(steps, tensor.storage_offset()), tensor.shape)


@dataclass
class _Held:
    # Kept alive, so that its id and its storage stay its own.
    tensor: Tensor
    record: ExportedTensor
    # How many of the writes to its storage the record has seen.
    writes: int


class Memory:
    def __init__(self, export: Export) -> None:
        self._export = export
        self._held: dict[int, _Held] = {}
        self._writes: dict[int, list[tuple[Tensor, ExportedTensor]]] = defaultdict(list)
        # Records whose arrays may be views of a storage.
        self._viewing: dict[int, list[ExportedTensor]] = defaultdict(list)

    def bind(self, tensor: Tensor, record: ExportedTensor) -> None:
        self._held[id(tensor)] = _Held(tensor, record, len(self._writes[_storage(tensor)]))
        self._viewing[_storage(tensor)].append(record)

    def __getitem__(self, tensor: Tensor) -> ExportedTensor:
        """One that was never seen is a constant."""
        if id(tensor) not in self._held:
            self.bind(tensor, ExportedTensor(as_array(tensor)))
        held, writes = self._held[id(tensor)], self._writes[_storage(tensor)]
        for written, new in writes[held.writes :]:
            held.record = self._overlaid(tensor, held.record, written, new)
        held.writes = len(writes)
        return held.record

    def write(self, tensor: Tensor, values: Tensor) -> None:
        new = self[values]
        for record in (*self._viewing.pop(_storage(tensor), ()), new):
            object.__setattr__(record, "array", record.array.copy("K"))
        tensor.copy_(values.clone())
        self._writes[_storage(tensor)].append((tensor, new))

    def _overlaid(
        self, tensor: Tensor, old: ExportedTensor, written: Tensor, new: ExportedTensor
    ) -> ExportedTensor:
        if tensor.is_set_to(written):
            return new
        sources = np.full(tensor.untyped_storage().nbytes() // tensor.itemsize, -1)
        sources[_offsets(written)] = np.arange(written.numel()).reshape(written.shape)
        positions = np.asarray(sources[_offsets(tensor)])
        if (positions < 0).all():
            return old
        array = np.where(positions >= 0, new.array.take(positions), old.array)
        return self._export.step("overlay", [old, new], array, positions=positions)
