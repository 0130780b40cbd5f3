"""The OpenVINO adapter, which runs only model files."""

from typing import Any

import openvino

from xbench.plugin import Adapter


class OpenVinoAdapter(Adapter):
    """Holds a race's data as the NumPy arrays that OpenVINO takes and returns."""

    index_dtype = "int64"
    pools_memory = True

    def describe(self) -> dict[str, Any]:
        return {"version": openvino.get_version().partition("-")[0]}

    def to_device(self, array: Any, dtype: str) -> Any:
        return array.astype(dtype, order="C")

    def to_host(self, tensor: Any) -> Any:
        return tensor
