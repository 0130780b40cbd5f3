"""The LiteRT adapter, which runs only model files."""

from importlib import import_module
from importlib.metadata import version
from typing import Any

from xbench.plugin import Adapter, Settings


class LiteRtAdapter(Adapter):
    """Holds a race's data as the NumPy arrays that LiteRT takes and returns."""

    pools_memory = True

    @classmethod
    def preload(cls, settings: Settings) -> None:
        import_module("ai_edge_litert.interpreter")

    def describe(self) -> dict[str, Any]:
        return {"version": version("ai-edge-litert")}

    def to_device(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype, order="C")

    def to_host(self, tensor: Any) -> Any:
        return tensor
