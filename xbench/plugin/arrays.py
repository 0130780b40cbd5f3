"""The classes that carry a race's arguments and results from one framework to another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from xbench.errors import Unsupported
from xbench.ops.base import Array
from xbench.plugin.tensor_io import TensorIO


@dataclass(frozen=True, kw_only=True)
class HostArray:
    """An array of any framework, held as NumPy values with all that is needed to rebuild it.

    The hook `xbench_array` returns one, and `Arrays.make` turns one into a tensor.

    Attributes:
        values: The values. A float dtype that NumPy lacks, such as bfloat16, is held as float32.
        dtype: The name of the original dtype.
        shape: The original shape.
        framework: The name of the framework that the array came from.
        layout: "dense", a sparse format such as "coo" or "csr", or "key" for a random key's data.
        strides: The strides, in elements. None stands for row-major order with no gaps.
        indices: For a sparse array, the position of each value, as [sparse axes, stored values].
        requires_grad: Whether the gradient is wanted, or None if the framework's arrays do not say.
        details: Anything else that the original framework needs to rebuild the array.

    Example:
        >>> import numpy as np
        >>> from xbench.plugin import HostArray
        >>> array = HostArray(values=np.array([1, 2, 3]), dtype="int64", shape=(3,), strides=(2,))
        >>> array.storage().tolist()
        [1, 0, 2, 0, 3]
    """

    values: Array
    dtype: str
    shape: tuple[int, ...]
    framework: str = ""
    layout: str = "dense"
    strides: tuple[int, ...] | None = None
    indices: Array | None = None
    requires_grad: bool | None = None
    details: Mapping[str, Any] = field(default_factory=dict)

    def storage(self) -> Array:
        """Return the values as they lie in memory under `strides`, with zeros in the gaps."""
        strides = self.strides or ()
        length = 1 + sum((size - 1) * step for size, step in zip(self.shape, strides, strict=True))
        flat = np.zeros(length, self.values.dtype)
        steps = [step * flat.itemsize for step in strides]
        np.lib.stride_tricks.as_strided(flat, self.shape, steps)[...] = self.values
        return flat


class Arrays:
    """The class that makes and rewrites the tensors with which a race calls the user's code.

    The base class handles dense arrays for any adapter. A subclass adds the other kinds that its
    framework has. A worker makes one instance, after it has read the user's file.

    Attributes:
        by_reference: True if compiling and differentiating follow the tensors themselves, as in
            torch. False if they call the function with tracers for its arguments, as in JAX.
        conjugates_gradients: True if a complex gradient is the conjugate of torch's, as in JAX.

    Example:
        >>> import numpy as np
        >>> from xbench.plugin import Adapter, Arrays, HostArray, Settings
        >>> class MyAdapter(Adapter):
        ...     def to_device(self, array, dtype):
        ...         return array.astype(dtype)
        >>> arrays = Arrays(MyAdapter(Settings(mode="eager")))
        >>> arrays.make(HostArray(values=np.ones(2), dtype="float32", shape=(2,)))
        array([1., 1.], dtype=float32)
    """

    by_reference: ClassVar[bool] = False
    conjugates_gradients: ClassVar[bool] = False

    def __init__(self, adapter: TensorIO) -> None:
        """Keep the adapter that makes the tensors, as `self.adapter`."""
        self.adapter = adapter

    def begin(self, default_float64: bool, has_64_bits: bool) -> None:
        """Restore the user's own default dtypes, after `Adapter.begin` has run.

        With `default_float64`, new tensors are to be float64. `has_64_bits` says that some argument
        needs 64 bits.
        """

    def make(self, array: HostArray) -> Any:
        """Return a tensor that holds a copy of the array. Raise Unsupported if the framework has no
        such kind of tensor."""
        if array.layout == "key":
            raise Unsupported("it is a random key of JAX's")
        if array.layout != "dense":
            raise Unsupported("it is sparse")
        return self.adapter.to_device(array.values, array.dtype)

    def write(self, tensor: Any, array: HostArray) -> Any:
        """Write the array into `tensor` and return that, or a new tensor if it cannot be
        written."""
        if array.layout != "dense":
            return self.make(array)
        return self.adapter.overwrite(tensor, array.values, array.dtype)

    def variable(self, tensor: Any) -> Any:
        """Return the tensor, marked as one whose gradient is wanted."""
        return self.adapter.variable(tensor)

    def copy(self, tensor: Any) -> Any:
        """Return a copy that a call may overwrite or use up. Gradients flow through the copy."""
        return self.adapter.to_device(self.adapter.to_host(tensor), self.adapter.dtype_of(tensor))

    def is_deleted(self, tensor: Any) -> bool:
        """Return whether a call has used the tensor up, as JAX does with a donated argument."""
        return False

    def why_untraceable(self, function: Callable[..., Any], *arguments: Any) -> str | None:
        """Return why the adapter's compiler cannot trace a function that runs eagerly, or None if
        the compiler can."""
        return None

    def gradient_of(self, tensor: Any) -> Any:
        """Return the gradient that a backward pass has left on the tensor, or None."""
        return None

    def set_gradient(self, tensor: Any, gradient: Any) -> None:
        """Set a tensor's gradient to one that `gradient_of` returned, or clear it with None."""
