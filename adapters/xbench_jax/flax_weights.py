"""How the weights of Flax's own modules lie, in NNX and Linen alike."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from xbench.plugin import ModelWeight

Path = tuple[str, ...]

_PROJECTIONS = {"query": 0, "key": 1, "value": 2, "out": 3}
_LSTM = {f"{side}{gate}": 4 * (side == "h") + n for side in "ih" for n, gate in enumerate("ifgo")}
_GRU = {f"{side}{gate}": 3 * (side == "h") + n for side in "ih" for n, gate in enumerate("rzn")}


def is_float(value: Any) -> bool:
    return hasattr(value, "dtype") and bool(jnp.issubdtype(value.dtype, jnp.floating))


def _is(module: Any, *kinds: str) -> bool:
    """By name, as NNX and Linen each have a class of that name."""
    return any(c.__name__ in kinds and c.__module__.startswith("flax.") for c in type(module).mro())


def described(path: Path, value: Any, trainable: bool, modules: Mapping[Path, Any]) -> ModelWeight:
    module: Any = modules.get(path[:-1])
    name, rank = path[-1], len(value.shape)
    weight = ModelWeight(".".join(path), path[:-1], tuple(value.shape), str(value.dtype), trainable)
    if _is(module, "Embed"):
        return replace(weight, role="table")
    if name == "bias" and _is(
        module, "Linear", "LinearGeneral", "Dense", "DenseGeneral", "DenseParams"
    ):
        weight = replace(weight, role="bias", output_axes=rank)
    elif name != "kernel":
        return weight
    elif _is(module, "ConvTranspose") and module.transpose_kernel:
        return replace(weight, role="matrix", axes=(rank - 2, rank - 1, *range(rank - 2)))
    elif _is(module, "Conv", "ConvTranspose"):
        axes = (rank - 1, rank - 2, *range(rank - 2))
        return replace(weight, role="matrix", axes=axes, flipped=_is(module, "ConvTranspose"))
    elif _is(module, "Linear", "LinearGeneral", "Dense", "DenseGeneral", "DenseParams"):
        features = getattr(module, "out_features", None) or getattr(module, "features", None)
        outputs = len(features) if isinstance(features, tuple | list) else 1
        axes = (*range(rank - outputs, rank), *range(rank - outputs))
        weight = replace(weight, role="matrix", axes=axes, output_axes=outputs)
    if len(path) > 1 and (places := _places(modules.get(path[:-2]), path[-2], name == "bias")):
        return replace(weight, module=path[:-2], places=places)
    return weight


def _places(owner: Any, name: str, is_bias: bool) -> tuple[int, ...]:
    """For the dense layers inside attention and recurrent cells."""
    if _is(owner, "MultiHeadAttention", "MultiHeadDotProductAttention") and name in _PROJECTIONS:
        return (_PROJECTIONS[name],)
    if _is(owner, "SimpleCell"):
        return (int(name.endswith("h") and not is_bias),)
    if not _is(owner, "LSTMCell", "OptimizedLSTMCell", "GRUCell"):
        return ()
    places = _GRU if _is(owner, "GRUCell") else _LSTM
    start = name.removeprefix("dense_").rstrip("_")
    gates = [(key, place) for key, place in places.items() if key.startswith(start)]
    if is_bias:  # both sides' add up, but for the one that a GRU's reset gate scales
        return tuple(3 if key == "hn" else place % (len(places) // 2) for key, place in gates)
    return tuple(place for _, place in gates)
