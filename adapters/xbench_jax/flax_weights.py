"""Describes the layout of the weights of Flax's own modules, in both NNX and Linen."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from xbench.plugin import ModelWeight

Path = tuple[str, ...]

_PROJECTIONS = {"query": 0, "key": 1, "value": 2, "out": 3}
# Flax names a cell's dense layers by their source (input or hidden state) and their gate.
_LSTM_PLACES = {"ii": 0, "if": 1, "ig": 2, "io": 3, "hi": 4, "hf": 5, "hg": 6, "ho": 7}
_GRU_PLACES = {"ir": 0, "iz": 1, "in": 2, "hr": 3, "hz": 4, "hn": 5}
_DENSE = ("Linear", "LinearGeneral", "Dense", "DenseGeneral", "DenseParams")


def is_float(value: Any) -> bool:
    return hasattr(value, "dtype") and bool(jnp.issubdtype(value.dtype, jnp.floating))


def _is_flax(module: Any, *kinds: str) -> bool:
    """Return whether `module` is of a Flax class with one of these names, in NNX or in Linen."""
    return any(c.__name__ in kinds and c.__module__.startswith("flax.") for c in type(module).mro())


def describe_weight(
    path: Path, value: Any, trainable: bool, modules: Mapping[Path, Any]
) -> ModelWeight:
    """Describe the Flax variable at `path`, with the layout that matches it across frameworks."""
    module: Any = modules.get(path[:-1])
    name, rank = path[-1], len(value.shape)
    weight = ModelWeight(".".join(path), path[:-1], tuple(value.shape), str(value.dtype), trainable)
    if _is_flax(module, "Embed"):
        return replace(weight, role="table")
    if name == "bias" and _is_flax(module, *_DENSE):
        weight = replace(weight, role="bias", output_axes=rank)
    elif name != "kernel":
        return weight
    elif _is_flax(module, "ConvTranspose") and module.transpose_kernel:
        return replace(weight, role="matrix", axes=(rank - 2, rank - 1, *range(rank - 2)))
    elif _is_flax(module, "Conv", "ConvTranspose"):
        axes = (rank - 1, rank - 2, *range(rank - 2))
        return replace(weight, role="matrix", axes=axes, flipped=_is_flax(module, "ConvTranspose"))
    elif _is_flax(module, *_DENSE):
        features = getattr(module, "out_features", None) or getattr(module, "features", None)
        outputs = len(features) if isinstance(features, tuple | list) else 1
        axes = (*range(rank - outputs, rank), *range(rank - outputs))
        weight = replace(weight, role="matrix", axes=axes, output_axes=outputs)
    if len(path) > 1 and (places := _places(modules.get(path[:-2]), path[-2], name == "bias")):
        return replace(weight, module=path[:-2], places=places)
    return weight


def _places(owner: Any, name: str, is_bias: bool) -> tuple[int, ...]:
    """Return which projection or gates the dense layer `name` computes for `owner`, as numbered
    places. The result is empty unless `owner` is an attention layer or a recurrent cell."""
    if (
        _is_flax(owner, "MultiHeadAttention", "MultiHeadDotProductAttention")
        and name in _PROJECTIONS
    ):
        return (_PROJECTIONS[name],)
    if _is_flax(owner, "SimpleCell"):
        return (int(name.endswith("h") and not is_bias),)
    if not _is_flax(owner, "LSTMCell", "OptimizedLSTMCell", "GRUCell"):
        return ()
    places = _GRU_PLACES if _is_flax(owner, "GRUCell") else _LSTM_PLACES
    start = name.removeprefix("dense_").rstrip("_")
    gates = [(key, place) for key, place in places.items() if key.startswith(start)]
    if is_bias:
        # Input and hidden biases add up and so share a place, except the one that a GRU's reset
        # gate scales.
        return tuple(3 if key == "hn" else place % (len(places) // 2) for key, place in gates)
    return tuple(place for _, place in gates)
