"""Implements gathers, scatters and sorts in TensorFlow."""

from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from xbench_tensorflow.kernels.shared import Kernel, Sizes, moved


def _along(x: Tensor, ids: Tensor, axis: int) -> Tensor:
    last = len(x.shape) - 1
    return moved(tf.gather(moved(x, axis, -1), moved(ids, axis, -1), batch_dims=last), -1, axis)


def gather(x: Tensor, ids: Tensor, *, axis: int, output_shape: Sizes) -> Tensor:
    x = tf.broadcast_to(x, (*output_shape[:axis], x.shape[axis], *output_shape[axis + 1 :]))
    return _along(x, tf.broadcast_to(ids, output_shape), axis)


def index_select(x: Tensor, ids: Tensor, *, axis: int) -> Tensor:
    if ids.shape[0] == 1:
        return tf.gather(x, ids[0], axis=axis)
    if x.shape[0] == 1:
        return moved(tf.gather(x[0], ids, axis=axis - 1), axis - 1, 0)
    return tf.gather(x, ids, axis=axis, batch_dims=1)


def _scatter_indices(ids: Tensor, shape: Any, axis: int) -> Tensor:
    grids = tf.meshgrid(*(tf.range(size, dtype=ids.dtype) for size in shape), indexing="ij")
    return tf.stack([*grids[:axis], tf.broadcast_to(ids, shape), *grids[axis + 1 :]], -1)


def _by_value(write: Kernel) -> Kernel:
    return lambda x, ids, source, *, axis: write(
        x, _scatter_indices(ids, source.shape, axis), source
    )


def _by_slice(write: Kernel) -> Kernel:
    def kernel(x: Tensor, ids: Tensor, source: Tensor, *, axis: int) -> Tensor:
        places = _scatter_indices(ids, (x.shape[0], ids.shape[1]), 1)
        return moved(write(moved(x, axis, 1), places, moved(source, axis, 1)), 1, axis)

    return kernel


scatter = _by_value(tf.tensor_scatter_nd_update)
scatter_add = _by_value(tf.tensor_scatter_nd_add)
index_copy = _by_slice(tf.tensor_scatter_nd_update)
index_add = _by_slice(tf.tensor_scatter_nd_add)


def topk(x: Tensor, *, k: int, axis: int, largest: bool, indices: bool) -> Tensor:
    values, places = tf.math.top_k(moved(x if largest else -x, axis, -1), k)
    found = tf.cast(places, tf.int64) if indices else values if largest else -values
    return moved(found, -1, axis)


def sort(x: Tensor, *, axis: int, descending: bool) -> Tensor:
    # tf.sort also uses top_k.
    return topk(x, k=x.shape[axis], axis=axis, largest=descending, indices=False)


def argsort(x: Tensor, *, axis: int, descending: bool) -> Tensor:
    return topk(x, k=x.shape[axis], axis=axis, largest=descending, indices=True)
