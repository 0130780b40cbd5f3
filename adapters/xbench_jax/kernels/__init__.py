"""Holds a JAX kernel for each op. Convolution weights are [..., in, out], and dense weights are
[in, out]."""

from xbench.plugin import kernels_in
from xbench_jax.kernels import (
    convolutions,
    indexing,
    linear,
    losses,
    norms,
    pointwise,
    pools,
    quantized,
    recurrent,
    reductions,
    resizing,
    structure,
    transformers,
)

KERNELS = kernels_in(
    *(convolutions, pools, resizing, linear, quantized, norms, recurrent, transformers),
    *(pointwise, reductions, indexing, structure, losses),
)
# A plugin that wraps a kernel finds it here by its op's name.
globals().update(KERNELS)
