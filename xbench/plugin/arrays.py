"""How the arrays among a race's arguments and results pass from one framework to another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from xbench.errors import Unsupported
from xbench.ops.base import Array
from xbench.plugin.tensor_io import TensorIO


@dataclass(frozen=True, kw_only=True)
class HostArray:
    """An array of any framework, as NumPy values and what else it takes to make it again."""

    # Floating point that NumPy lacks, such as bfloat16, is held as float32.
    values: Array
    dtype: str
    shape: tuple[int, ...]
    # The framework that it came from.
    framework: str = ""
    # "dense"; a sparse format such as "coo" or "csr"; or "key", for a random key's data.
    layout: str = "dense"
    # In elements. None stands for row-major order with no gaps.
    strides: tuple[int, ...] | None = None
    # Of a sparse array: the place of each of `values`, as [sparse axes, stored values].
    indices: Array | None = None
    # None in a framework whose arrays do not say whether their gradient is wanted.
    requires_grad: bool | None = None
    # What else its own framework needs to make it again.
    details: Mapping[str, Any] = field(default_factory=dict)

    def storage(self) -> Array:
        """The values as they lie in memory under `strides`, with zeros in the gaps."""
        strides = self.strides or ()
        length = 1 + sum((size - 1) * step for size, step in zip(self.shape, strides, strict=True))
        flat = np.zeros(length, self.values.dtype)
        steps = [step * flat.itemsize for step in strides]
        np.lib.stride_tricks.as_strided(flat, self.shape, steps)[...] = self.values
        return flat


class Arrays:
    """Makes and rewrites the tensors that the user's code is called with.

    This class serves any adapter, for dense arrays. A subclass adds what its framework has beyond
    those. It is made once in a worker, after the user's file has been read.
    """

    # True if compiling and differentiating follow the tensors themselves, as in torch. False if
    # they call a function with stand-ins for its arguments, as in JAX.
    by_reference: ClassVar[bool] = False
    # True if a complex gradient is the conjugate of torch's, as in JAX.
    conjugates_gradients: ClassVar[bool] = False

    def __init__(self, adapter: TensorIO) -> None:
        self.adapter = adapter

    def begin(self, default_float64: bool, has_64_bits: bool) -> None:
        """Put the user's own default dtypes back in force, after `Adapter.begin`.

        With `default_float64`, new tensors are to be float64. `has_64_bits` says that some
        argument needs 64 bits.
        """

    def make(self, array: HostArray) -> Any:
        """A tensor that holds a copy of the array. Raise Unsupported if there is no such kind."""
        if array.layout == "key":
            raise Unsupported("it is a random key of JAX's")
        if array.layout != "dense":
            raise Unsupported("it is sparse")
        return self.adapter.to_device(array.values, array.dtype)

    def write(self, tensor: Any, array: HostArray) -> Any:
        """A tensor that holds the array: this very one, if it can be written to."""
        if array.layout != "dense":
            return self.make(array)
        return self.adapter.overwrite(tensor, array.values, array.dtype)

    def variable(self, tensor: Any) -> Any:
        """Mark a tensor as one whose gradient is wanted."""
        return self.adapter.variable(tensor)

    def copy(self, tensor: Any) -> Any:
        """A copy that a call may overwrite or use up. Gradients flow through it."""
        return self.adapter.to_device(self.adapter.to_host(tensor), self.adapter.dtype_of(tensor))

    def is_deleted(self, tensor: Any) -> bool:
        """Whether a call has used the tensor up, as JAX does with a donated argument."""
        return False

    def why_untraceable(self, function: Callable[..., Any], *arguments: Any) -> str | None:
        """Why the adapter's compiler cannot take a function that runs eagerly, if it cannot."""
        return None

    def gradient_of(self, tensor: Any) -> Any:
        """The gradient that a backward pass has left on the tensor, or None."""
        return None

    def set_gradient(self, tensor: Any, gradient: Any) -> None:
        """Put back what `gradient_of` gave."""
