"""Describes the layout of an Equinox model's weights, and guesses which arrays are learned."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import numpy as np

from xbench.plugin import ModelWeight

_PROJECTIONS = {"query_proj": 0, "key_proj": 1, "value_proj": 2, "output_proj": 3}
# Neighbours in a random array are unrelated. In a mask or a table of positions they are not.
_MAX_RANDOM_CORRELATION = 0.5
_MIN_VALUES_TO_CORRELATE = 32


def with_layout(weight: ModelWeight, values: Any, module: Any, parent: Any) -> ModelWeight:
    """Return `weight` with the role and layout that match it across frameworks. `module` holds the
    array, and `parent` holds that module."""
    name = weight.name.rpartition(".")[2]
    rank = len(weight.shape)
    if not type(module).__module__.startswith("equinox.") and not _is_a_layer(module):
        constant = _looks_like_a_table(np.asarray(values, np.float64))
        return replace(weight, buffer=constant, trainable=not constant)
    if isinstance(module, eqx.nn.Embedding):
        return replace(weight, role="table")
    if isinstance(module, eqx.nn.LSTMCell | eqx.nn.GRUCell):
        return _with_cell_layout(
            weight, name, gates=4 if isinstance(module, eqx.nn.LSTMCell) else 3
        )
    if not _is_a_layer(module):
        return weight
    if name == "bias":
        weight = replace(weight, role="bias", output_axes=rank)
    else:
        weight = replace(weight, role="matrix", flipped=isinstance(module, eqx.nn.ConvTranspose))
    if isinstance(parent, eqx.nn.MultiheadAttention):
        return replace(weight, module=weight.module[:-1], places=(_PROJECTIONS[weight.module[-1]],))
    return weight


def _is_a_layer(module: Any) -> bool:
    return isinstance(module, eqx.nn.Linear | eqx.nn.Conv | eqx.nn.ConvTranspose)


def _with_cell_layout(weight: ModelWeight, name: str, gates: int) -> ModelWeight:
    if name == "bias_n":  # A GRU's reset gate scales this bias, so it has its own place.
        return replace(weight, role="bias", places=(3,))
    first = gates if name == "weight_hh" else 0
    places = tuple(range(first, first + gates))
    return replace(weight, role="bias" if name == "bias" else "matrix", places=places)


def _looks_like_a_table(values: Any) -> bool:
    """Guess from its values whether an array is a constant, such as a mask or a position table.
    Equinox does not tell buffers from parameters."""
    distinct = len(np.unique(values))
    if distinct == 1:  # Scales start as ones and biases as zeros, but a matrix does not.
        return bool(np.squeeze(values).ndim > 1)
    if not np.isfinite(values).all() or distinct <= values.size / 2:
        return True
    for axis in (axis for axis, size in enumerate(values.shape) if size > 2):
        along = np.moveaxis(values, axis, 0)
        steps = np.diff(along, axis=0)
        related = np.corrcoef(along[:-1].ravel(), along[1:].ravel())[0, 1] > _MAX_RANDOM_CORRELATION
        ordered = (steps > 0).all() or (steps < 0).all()
        if ordered or (related and values.size >= _MIN_VALUES_TO_CORRELATE):
            return True
    return False
