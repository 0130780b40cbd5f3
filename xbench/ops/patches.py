"""Convolution as a matrix product over image patches (im2col), and its two gradients."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xbench.ops.attributes import Pairs
from xbench.ops.base import Array, Shape
from xbench.ops.windows import dilated, interior, kernel_cells, window_counts

# Patches are built for a few samples at a time, so that they roughly fit in the CPU's cache.
_PATCH_VALUES = 2**20


@dataclass(frozen=True)
class Patches:
    """The geometry of one convolution, with methods for its output and its gradients.

    Images are [batch, channels, ...], and weights are [filters, channels / groups, ...].
    """

    image: Shape
    kernel: Shape
    stride: Shape
    padding: Pairs
    dilation: Shape
    groups: int

    @property
    def counts(self) -> Shape:
        """The number of windows along each spatial axis."""
        span = dilated(self.kernel, self.dilation)
        return window_counts(self.image[2:], span, self.stride, self.padding)

    def convolve(self, x: Array, weight: Array) -> Array:
        matrix = self._matrix(weight).swapaxes(1, 2)
        y = np.empty((len(x), *self.counts, len(weight)))
        for samples in self._chunks():
            products = self._columns(x[samples]) @ matrix
            y[samples] = products.swapaxes(0, 1).reshape(y[samples].shape)
        return np.moveaxis(y, -1, 1)

    def image_gradient(self, dy: Array, weight: Array) -> Array:
        sizes = self.image[2:]
        padded = [n + sum(pair) for n, pair in zip(sizes, self.padding, strict=True)]
        depth = weight.shape[1]
        dx = np.zeros((len(dy), *padded, self.groups, depth))
        matrix = self._matrix(weight)
        cells = list(kernel_cells(self.kernel, self.stride, self.dilation, self.counts))
        for samples in self._chunks():
            columns = (self._rows(dy[samples]) @ matrix).swapaxes(0, 1)
            columns = columns.reshape(-1, *self.counts, self.groups, len(cells), depth)
            for index, cell in enumerate(cells):
                dx[samples, *cell] += columns[..., index, :]
        dx = dx.reshape(len(dy), *padded, -1)
        return np.moveaxis(dx[:, *interior(sizes, self.padding)], -1, 1)

    def weight_gradient(self, x: Array, dy: Array) -> Array:
        total = sum(
            self._rows(dy[samples]).swapaxes(1, 2) @ self._columns(x[samples])
            for samples in self._chunks()
        )
        return np.moveaxis(np.reshape(total, (dy.shape[1], *self.kernel, -1)), -1, 1)

    def _chunks(self) -> Iterator[slice]:
        per_sample = prod(self.counts) * prod(self.kernel) * self.image[1]
        step = max(1, _PATCH_VALUES // per_sample)
        return (slice(start, start + step) for start in range(0, self.image[0], step))

    def _matrix(self, weight: Array) -> Array:
        """Reshape the weight to [groups, filters of a group, values of a patch]."""
        return np.moveaxis(weight, 1, -1).reshape(self.groups, len(weight) // self.groups, -1)

    def _rows(self, dy: Array) -> Array:
        """Reshape the output gradient to [groups, windows, filters of a group]."""
        filters = dy.shape[1] // self.groups
        return np.moveaxis(dy, 1, -1).reshape(-1, self.groups, filters).swapaxes(0, 1)

    def _columns(self, x: Array) -> Array:
        """Return the image's patches as [groups, windows, values of a patch]."""
        axes = len(self.kernel)
        padded = np.pad(np.moveaxis(x, 1, -1), ((0, 0), *self.padding, (0, 0)))
        padded = padded.reshape(*padded.shape[:-1], self.groups, -1)
        span = dilated(self.kernel, self.dilation)
        view = sliding_window_view(padded, span, axis=tuple(range(1, axes + 1)))
        strided = (slice(None, None, s) for s in self.stride)
        spaced = (slice(None, None, d) for d in self.dilation)
        view = np.moveaxis(view[:, *strided, :, :, *spaced], (axes + 1, axes + 2), (0, -1))
        return view.reshape(self.groups, len(x) * prod(self.counts), -1)
