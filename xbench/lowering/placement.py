"""Reorder arrays between the axes as written and the order in which a target holds them."""

from dataclasses import dataclass

import numpy as np

from xbench.graph.model import Graph, Node, Tensor
from xbench.ops.base import Array, Shape
from xbench.plugin.adapter import Adapter


def channels_last_axes(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


def inverse(axes: Shape) -> Shape:
    """Return the permutation of axes that undoes `axes`."""
    return tuple(map(axes.index, range(len(axes))))


@dataclass(frozen=True)
class Placement:
    """Describes how a target lays a tensor out, and converts arrays to and from that layout."""

    # The target's axis i is axis axes[i] as written.
    axes: Shape
    # If not 0, the last axis holds a flattened channels-last image with this many channels.
    flat_channels: int = 0
    # If true, axis 1 is the innermost in memory.
    channels_last_strides: bool = False

    def shape(self, written: Shape) -> Shape:
        return tuple(written[axis] for axis in self.axes)

    def to_target(self, array: Array) -> Array:
        if self.flat_channels:
            grouped = array.reshape(len(array), self.flat_channels, -1)
            array = grouped.swapaxes(1, 2).reshape(array.shape)
        if self.channels_last_strides:
            return np.moveaxis(_dense(np.moveaxis(array, 1, -1)), -1, 1)
        return _dense(array.transpose(self.axes))

    def from_target(self, array: Array) -> Array:
        array = array.transpose(inverse(self.axes))
        if self.flat_channels:
            grouped = array.reshape(len(array), -1, self.flat_channels)
            array = grouped.swapaxes(1, 2).reshape(array.shape)
        return array


def _dense(array: Array) -> Array:
    # Reshaping also gives axes of size 1 their usual strides, from which layouts are guessed.
    return np.ascontiguousarray(array).reshape(-1).reshape(array.shape)


def place_tensor(tensor: Tensor, adapter: Adapter) -> Placement:
    """Return the layout in which the adapter holds an input or an activation."""
    unchanged = tuple(range(len(tensor.shape)))
    if tensor.order == "plain" or adapter.settings.layout != "channels_last":
        return Placement(unchanged)
    if tensor.order == "flat":
        return Placement(unchanged, flat_channels=tensor.channels)
    if adapter.strided:
        return Placement(unchanged, channels_last_strides=True)
    return Placement(channels_last_axes(len(unchanged)))


def place_weight(graph: Graph, node: Node, local_name: str, adapter: Adapter) -> Placement:
    """Return the layout in which the adapter holds one of a layer's weights."""
    rank = len(graph.weights[node.weight_name(local_name)].shape)
    wanted = adapter.weight_axes(node.op.name, local_name)
    axes = wanted or tuple(range(rank))
    if rank < 2 or not node.inputs:
        return Placement(axes)
    source = place_tensor(graph.tensors[node.inputs[0]], adapter)
    strides = adapter.strided and adapter.settings.layout == "channels_last" and not wanted
    return Placement(axes, source.flat_channels, strides and node.op.traits.image_weight)
