"""How much fast convolutions lose in float32, as an accelerator's autotuner may choose one.

python -m benchmarks.winograd
"""

from itertools import product
from typing import Any

import numpy as np

from xbench.verify.tolerance import relative_error

_POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2, 3, -3, 1 / 3, -1 / 3, 3 / 2)
# The sides of a tile's output, and of the kernel.
_SIZES = ((4, 3), (6, 3), (4, 5), (6, 5), (9, 5))
_OVER_CHANNELS = "tcij,kcij->tkij"


def winograd(tiles: Any, weight: Any) -> Any:
    side, kernel = tiles.shape[-1], weight.shape[-1]

    def powers(count: int) -> Any:
        """At each point, and at infinity."""
        return np.vstack([np.vander(_POINTS[: side - 1], count, True), np.eye(count)[-1]])

    exact = (powers(side - kernel + 1).T, powers(kernel), np.linalg.inv(powers(side)).T)
    a, g, b = (matrix.astype(np.float32) for matrix in exact)
    return a @ np.einsum(_OVER_CHANNELS, b @ tiles @ b.T, g @ weight @ g.T) @ a.T


def fft(tiles: Any, weight: Any) -> Any:
    sides, kept = tiles.shape[2:], tiles.shape[-1] - weight.shape[-1] + 1
    spectra = np.fft.rfft2(tiles), np.fft.rfft2(weight, sides).conj()
    return np.fft.irfft2(np.einsum(_OVER_CHANNELS, *spectra), sides)[..., :kept, :kept]


def main() -> None:
    normal = np.random.default_rng(0).standard_normal
    for (output, kernel), channels in product(_SIZES, (32, 512)):
        side = output + kernel - 1
        tiles = normal((40, channels, side, side), np.float32)
        weight = normal((8, channels, kernel, kernel), np.float32)
        windows = np.lib.stride_tricks.sliding_window_view(
            tiles.astype(float), weight.shape[2:], (2, 3)
        )
        true = np.einsum("tcijab,kcab->tkij", windows, weight, optimize=True)
        errors = (
            f"{f.__name__} {relative_error(f(tiles, weight), true):.1e}" for f in (winograd, fft)
        )
        print(f"kernel {kernel}, tile {side}, {channels} channels:", *errors)


if __name__ == "__main__":
    main()
