"""Round an input or a weight to a trial's dtype, and nudge it if the trial says so."""

import numpy as np

from xbench.graph.dtypes import representable
from xbench.graph.values import normal
from xbench.ops.base import Array
from xbench.workloads.code.trial import Trial

_HASH_FACTOR = 0x9E3779B1


def value_hashes(array: Array, seed: int = 0) -> Array:
    """32 well-mixed bits for each value, which are equal where the values are."""
    bits = np.ascontiguousarray(array, np.float32).reshape(-1).view(np.uint32)
    mixed = (bits ^ np.uint32(seed * _HASH_FACTOR % 2**32)) * np.uint32(_HASH_FACTOR)
    mixed = (mixed ^ (mixed >> np.uint32(15))) * np.uint32(_HASH_FACTOR)
    return np.asarray(mixed.reshape(array.shape))


def rounded(trial: Trial, name: str, array: Array, dtype: str, seeded: bool) -> Array:
    """`dtype` is that of the real part."""
    if np.iscomplexobj(array):
        found = np.empty(array.shape, np.complex128)
        found.real = rounded(trial, name, array.real, dtype, seeded)
        found.imag = rounded(trial, f"{name} imag", array.imag, dtype, seeded)
        return found
    with np.errstate(all="ignore"):
        array = np.asarray(array)
        array = representable(array.reshape(-1), dtype).reshape(array.shape)
        if not trial.nudge:
            return array
        if seeded:
            steps = np.sign(normal(f"nudge {trial.nudge_seed} {name}", array.shape))
        else:
            # The user's ties and whole numbers are meant: a mask of ones, or a symmetric matrix.
            steps = np.where(value_hashes(np.abs(array), trial.nudge_seed + 1) >> 31, 1, -1)
            steps = steps * (array != np.round(array))
        return np.asarray(array * (1 + trial.nudge * np.asarray(steps, np.float64)))
