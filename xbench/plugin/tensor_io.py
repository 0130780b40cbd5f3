"""The part of an adapter that makes tensors and reads them back."""

from typing import Any

import numpy as np

from xbench.errors import Unsupported
from xbench.ops.base import Array
from xbench.plugin.settings import Settings


class TensorIO:
    """Moves arrays between NumPy and one framework. It is the base class of `Adapter`."""

    def __init__(self, settings: Settings) -> None:
        """Put the settings in force. Raise Unsupported if the device is not there."""
        self.settings = settings

    def to_device(self, array: Array, dtype: str) -> Any:
        """A tensor that holds a copy of `array`."""
        raise NotImplementedError

    def overwrite(self, tensor: Any, array: Array, dtype: str) -> Any:
        """A tensor that holds `array`: this very one, if the framework's tensors can be written."""
        new = self.to_device(array, dtype)
        if isinstance(tensor, np.ndarray) and tensor.flags.writeable:
            tensor[...] = new
            return tensor
        return new

    def to_host(self, tensor: Any) -> Array:
        """The tensor's values; bfloat16 as float32."""
        raise NotImplementedError

    def shares_memory(self, first: Any, second: Any) -> bool:
        """Whether one tensor is a view of the other."""
        return np.may_share_memory(self.to_host(first), self.to_host(second))

    def dtype_of(self, tensor: Any) -> str:
        return str(self.to_host(tensor).dtype)

    def device_of(self, tensor: Any) -> str:
        """Where it really is: one of the framework's devices, with or without an index."""
        return "cpu"

    def cast(self, tensor: Any, dtype: str) -> Any:
        """The tensor in another dtype, differentiably. The mixed dtypes need it."""
        raise Unsupported("the adapter has no `cast`, which mixed dtypes need")

    def random_key(self, seed: int) -> Any:
        """State for kernels that take `key`. Such a kernel returns `(output, next_key)`."""
        return None

    def variable(self, tensor: Any) -> Any:
        """Mark a tensor as one whose gradient is wanted."""
        return tensor

    def constant(self, tensor: Any) -> Any:
        """Mark a weight or a table that no call changes. An inference engine may pack it."""
        return tensor

    def weight(self, tensor: Any) -> Any:
        """Mark a variable or a constant as a weight, which stays in place from call to call."""
        return tensor

    def sync(self, outputs: Any) -> None:
        """Return when all `outputs` (nested tuples of tensors) are computed. Copy nothing."""
