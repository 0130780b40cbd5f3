"""The ExecuTorch adapter, which runs only model files."""

from importlib import import_module
from importlib.metadata import version
from typing import Any

import torch

from xbench.plugin import Adapter, Settings


class ExecuTorchAdapter(Adapter):
    """Sets ExecuTorch's threads, and holds data as the torch tensors that its bindings take."""

    index_dtype = "int64"
    pools_memory = True

    def __init__(self, settings: Settings) -> None:
        from executorch.extension.pybindings import portable_lib

        self.settings = settings
        self._bindings = portable_lib
        portable_lib._unsafe_reset_threadpool(settings.threads)
        # torch only holds the inputs here. Its own threads would spin beside ExecuTorch's.
        torch.set_num_threads(1)

    @classmethod
    def preload(cls, settings: Settings) -> None:
        import_module("executorch.runtime")

    def describe(self) -> dict[str, Any]:
        return {
            "version": version("executorch"),
            "threads": self._bindings._threadpool_get_thread_count(),
            "libraries": {"torch": str(torch.__version__)},
        }

    def to_device(self, array: Any, dtype: str) -> Any:
        return torch.from_numpy(array.copy()).to(getattr(torch, dtype))

    def overwrite(self, tensor: Any, array: Any, dtype: str) -> Any:
        return tensor.copy_(torch.from_numpy(array.copy()))

    def to_host(self, tensor: Any) -> Any:
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()

    def dtype_of(self, tensor: Any) -> str:
        return str(tensor.dtype).removeprefix("torch.")
