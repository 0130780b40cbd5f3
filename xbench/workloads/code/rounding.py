"""Round an input or a weight to a trial's dtype, and perturb it slightly if the trial asks."""

import numpy as np

from xbench.graph.dtypes import representable
from xbench.graph.values import normal
from xbench.ops.base import Array
from xbench.workloads.code.trial import Trial

_HASH_FACTOR = 0x9E3779B1


def value_hashes(array: Array, seed: int = 0) -> Array:
    """Return a well-mixed 32-bit hash of each value in an array. Equal values get equal hashes."""
    bits = np.ascontiguousarray(array, np.float32).reshape(-1).view(np.uint32)
    mixed = (bits ^ np.uint32(seed * _HASH_FACTOR % 2**32)) * np.uint32(_HASH_FACTOR)
    mixed = (mixed ^ (mixed >> np.uint32(15))) * np.uint32(_HASH_FACTOR)
    return np.asarray(mixed.reshape(array.shape))


def rounded(trial: Trial, name: str, array: Array, dtype: str, seeded: bool) -> Array:
    """Round an array to `dtype`, and then perturb each value by the share `trial.nudge`.

    For a complex array, `dtype` is that of the real part. `seeded` is false for the user's values.
    """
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
            # Ties and whole numbers in the user's values are deliberate, as in a symmetric matrix
            # or a mask of ones, so they are preserved.
            steps = np.where(value_hashes(np.abs(array), trial.nudge_seed + 1) >> 31, 1, -1)
            steps = steps * (array != np.round(array))
        return np.asarray(array * (1 + trial.nudge * np.asarray(steps, np.float64)))
