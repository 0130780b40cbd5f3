"""Each op as ONNX nodes. Images are channels-first, and dense weights [in, out]."""

from xbench.plugin import kernels_in
from xbench_onnxruntime.kernels import (
    images,
    indexing,
    linear,
    losses,
    norms,
    pointwise,
    quantized,
    recurrent,
    reductions,
    structure,
    transformers,
)

KERNELS = kernels_in(
    images,
    linear,
    norms,
    recurrent,
    transformers,
    pointwise,
    reductions,
    indexing,
    structure,
    losses,
    quantized,
)
# A plugin that wraps a kernel finds it here by its op's name.
globals().update(KERNELS)
