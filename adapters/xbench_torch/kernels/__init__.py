"""Holds a PyTorch kernel for each op. Images are [batch, channels, ...] in either layout, and only
their strides differ."""

from xbench.plugin import kernels_in
from xbench_torch.kernels import (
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
