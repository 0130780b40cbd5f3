"""Converts a race's arguments and results between TensorFlow and NumPy-backed HostArrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from xbench.plugin import Arrays, HostArray, Unsupported


def host_array(value: Any) -> HostArray | None:
    """Return a TensorFlow tensor or variable as a HostArray, and None for text or anything else."""
    is_sparse = isinstance(value, tf.SparseTensor)
    if not (is_sparse or isinstance(value, tf.Tensor | tf.Variable)) or value.dtype == tf.string:
        return None
    values = (value.values if is_sparse else value).numpy()
    return HostArray(
        values=np.asarray(values, np.float32 if value.dtype == tf.bfloat16 else None),
        dtype=value.dtype.name,
        shape=tuple(value.shape),
        framework="tensorflow",
        layout="coo" if is_sparse else "dense",
        indices=value.indices.numpy().T if is_sparse else None,
        details={"variable": isinstance(value, tf.Variable)},
    )


class TensorFlowArrays(Arrays):
    """Makes and rewrites the TensorFlow tensors and variables that the user's code is called
    with."""

    def make(self, array: HostArray) -> Any:
        if array.indices is None:
            tensor = super().make(array)
            return tf.Variable(tensor) if array.details.get("variable") else tensor
        if array.values.ndim > 1:
            raise Unsupported("TensorFlow's sparse tensors have no dense axes")
        values = self.adapter.to_device(array.values, array.dtype)
        return tf.sparse.reorder(tf.SparseTensor(array.indices.T, values, array.shape))

    def write(self, tensor: Any, array: HostArray) -> Any:
        if not isinstance(tensor, tf.Variable):
            return self.make(array)
        tensor.assign(self.adapter.to_device(array.values, array.dtype))
        return tensor

    def why_untraceable(self, function: Callable[..., Any], *arguments: Any) -> str | None:
        try:
            tf.function(function, autograph=False).get_concrete_function(*arguments)
        except Exception as error:
            return f"tf.function cannot trace it ({type(error).__name__})"
        return None
