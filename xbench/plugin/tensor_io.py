"""The part of an adapter that makes tensors and reads them back."""

from typing import Any

import numpy as np

from xbench.errors import Unsupported
from xbench.ops.base import Array
from xbench.plugin.settings import Settings


class TensorIO:
    """The methods of an adapter that move arrays between NumPy and its framework."""

    def __init__(self, settings: Settings) -> None:
        """Put the target's settings in force. Raise Unsupported if the device is not there."""
        self.settings = settings

    def to_device(self, array: Array, dtype: str) -> Any:
        """Return a tensor of `dtype` on the target's device, which holds a copy of `array`."""
        raise NotImplementedError

    def overwrite(self, tensor: Any, array: Array, dtype: str) -> Any:
        """Write `array` into `tensor` and return that, or return a new tensor if the framework's
        tensors cannot be written."""
        new = self.to_device(array, dtype)
        if isinstance(tensor, np.ndarray) and tensor.flags.writeable:
            tensor[...] = new
            return tensor
        return new

    def to_host(self, tensor: Any) -> Array:
        """Return a tensor's values as a NumPy array. Return bfloat16 values as float32."""
        raise NotImplementedError

    def shares_memory(self, first: Any, second: Any) -> bool:
        """Return whether one tensor is a view of the other."""
        return np.may_share_memory(self.to_host(first), self.to_host(second))

    def dtype_of(self, tensor: Any) -> str:
        """Return the name of a tensor's dtype, such as "float32"."""
        return str(self.to_host(tensor).dtype)

    def device_of(self, tensor: Any) -> str:
        """Return the device that a tensor is really on, such as "cpu", "cuda" or "cuda:1"."""
        return "cpu"

    def cast(self, tensor: Any, dtype: str) -> Any:
        """Convert a tensor to another dtype, differentiably. The mixed dtypes need this method."""
        raise Unsupported("the adapter has no `cast`, which mixed dtypes need")

    def random_key(self, seed: int) -> Any:
        """Return the random state for kernels that take `key`, or None if they need none. A kernel
        that gets a key returns `(output, next_key)`."""
        return None

    def variable(self, tensor: Any) -> Any:
        """Return the tensor, marked as one whose gradient is wanted."""
        return tensor

    def constant(self, tensor: Any) -> Any:
        """Return a weight or a table, marked as one that no call changes. An inference engine may
        pack such a tensor."""
        return tensor

    def weight(self, tensor: Any) -> Any:
        """Return a variable or a constant, marked as a weight that stays in place between calls."""
        return tensor

    def sync(self, outputs: Any) -> None:
        """Wait until all `outputs`, which are nested tuples of tensors, are computed. Copy
        nothing."""
