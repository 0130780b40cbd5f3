"""Implements reductions and cumulative ops in JAX."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from xbench_jax.kernels.shared import Kernel, Sizes, widened

mean: Kernel = lambda x, *, axes, keep_axes: x.mean(axes, keepdims=keep_axes)
prod: Kernel = lambda x, *, axes, keep_axes: x.prod(axes, keepdims=keep_axes)
amax: Kernel = lambda x, *, axes, keep_axes: x.max(axes, keepdims=keep_axes)
amin: Kernel = lambda x, *, axes, keep_axes: x.min(axes, keepdims=keep_axes)
any: Kernel = lambda x, *, axes, keep_axes: x.any(axes, keepdims=keep_axes)
all: Kernel = lambda x, *, axes, keep_axes: x.all(axes, keepdims=keep_axes)
sum: Kernel = lambda x, *, axes, keep_axes: x.sum(axes, keepdims=keep_axes).astype(x.dtype)
logsumexp: Kernel = lambda x, *, axes, keep_axes: jax.nn.logsumexp(x, axes, keepdims=keep_axes)
var: Kernel = lambda x, *, axes, keep_axes, correction: x.var(
    axes, ddof=correction, keepdims=keep_axes
)
std: Kernel = lambda x, *, axes, keep_axes, correction: x.std(
    axes, ddof=correction, keepdims=keep_axes
)
argmax: Kernel = lambda x, *, axis, keep_axes, output_dtype: x.argmax(
    axis, keepdims=keep_axes
).astype(output_dtype)
argmin: Kernel = lambda x, *, axis, keep_axes, output_dtype: x.argmin(
    axis, keepdims=keep_axes
).astype(output_dtype)
cummax: Kernel = lambda x, *, axis: lax.cummax(x, axis)
cummin: Kernel = lambda x, *, axis: lax.cummin(x, axis)


def norm(x: Array, *, axes: Sizes, keep_axes: bool, p: float) -> Array:
    return jnp.linalg.vector_norm(widened(x), axis=axes, keepdims=keep_axes, ord=p).astype(x.dtype)


def _running(scan: Kernel) -> Kernel:
    def kernel(x: Array, *, axis: int) -> Array:
        # In 16 bits, the total would be rounded at every step.
        return scan(widened(x) if x.dtype.itemsize == 2 else x, axis).astype(x.dtype)

    return kernel


cumsum = _running(lax.cumsum)
cumprod = _running(lax.cumprod)
logcumsumexp = _running(lax.cumlogsumexp)
