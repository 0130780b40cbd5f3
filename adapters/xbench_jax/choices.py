"""Lists the options and variants that a JAX target may choose, without importing JAX."""

from collections.abc import Mapping
from math import prod
from typing import Any

from xbench.plugin import Option, Variant

# This environment variable is set in the workers of `explain`, to make JAX keep whole stacks.
KEEP_SOURCES = "XBENCH_JAX_KEEP_SOURCES"

OPTIONS = (
    Option(
        name="ynn_fusion",
        values=("auto", "none", "dot"),
        help="Which ops XLA hands to the YNNPACK library.",
        devices=("cpu",),
    ),
    Option(
        name="vector_width",
        values=("256", "512"),
        help="The width of the vectors that XLA prefers, in bits.",
        devices=("cpu",),
    ),
    Option(
        name="fast_math",
        values=("false", "true"),
        help="Let XLA reorder sums and approximate functions.",
        devices=("cpu",),
        lowers_precision=True,
    ),
    Option(
        name="triton_gemm",
        values=("true", "false"),
        help="Let XLA write matrix products in Triton, beside those of cuBLAS.",
        devices=("cuda",),
    ),
)

_FLAGS = {
    "ynn_fusion": "--xla_cpu_experimental_ynn_fusion_type",
    "vector_width": "--xla_cpu_prefer_vector_width",
    "fast_math": "--xla_cpu_enable_fast_math",
    "triton_gemm": "--xla_gpu_enable_triton_gemm",
}

ADVICE = {
    **{name: f"Add {flag}={{value}} to XLA_FLAGS." for name, flag in _FLAGS.items()},
    "ynn_fusion=none": f"Add {_FLAGS['ynn_fusion']}= to XLA_FLAGS, with nothing after the =.",
    "mode=compile": "Wrap the whole call in jax.jit.",
    "mode=eager": "Leave out jax.jit.",
    "layout=channels_first": "Hold images as NCHW.",
    "layout=channels_last": "Hold images as NHWC.",
    "threads": "Set PJRT_NPROC={value}.",
}


def xla_flags(options: Mapping[str, str]) -> list[str]:
    """Return the XLA flags for a target's options. "auto" gives no flag, and "none" an empty
    one."""
    chosen = {name: value for name, value in options.items() if value != "auto"}
    return [f"{_FLAGS[name]}={value.removeprefix('none')}" for name, value in chosen.items()]


def _is_padded(op: Any, shapes: Any) -> bool:
    return any(map(any, op.padding))


def _suits_patches(op: Any, shapes: Any) -> bool:
    """Return whether a convolution can be written with patches. Each kernel position becomes a
    slice, so a large kernel would take long to compile."""
    return bool(op.groups == 1 and prod(op.kernel) <= 49)


_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")
_MAX_POOLS = ("max_pool1d", "max_pool2d", "max_pool3d")

VARIANTS = (
    Variant(
        name="pad_first",
        ops=_CONVOLUTIONS,
        kernel="xbench_jax.variants:pad_first",
        help="Pad with jnp.pad, and convolve with VALID padding.",
        when=_is_padded,
    ),
    Variant(
        name="padded_weight_gradient",
        ops=_CONVOLUTIONS,
        kernel="xbench_jax.variants:padded_weight_gradient",
        help="With jax.custom_vjp, take only the weight's gradient from jnp.pad and VALID padding.",
        when=_is_padded,
    ),
    Variant(
        name="patches",
        ops=_CONVOLUTIONS,
        kernel="xbench_jax.variants:patches",
        help="Join the input's shifted slices, and multiply them by the weight as a matrix.",
        when=_suits_patches,
    ),
    Variant(
        name="patched_weight_gradient",
        ops=_CONVOLUTIONS,
        kernel="xbench_jax.variants:patched_weight_gradient",
        help="With jax.custom_vjp, sum the weight's gradient from patches, two samples at a time.",
        when=_suits_patches,
    ),
    Variant(
        name="slices",
        ops=_MAX_POOLS,
        kernel="xbench_jax.kernels.windows:max_of_cells",
        help="Take the largest of the input's shifted slices, in place of lax.reduce_window.",
        when=lambda op, shapes: prod(op.kernel) <= 27,
    ),
    Variant(
        name="saved_argmax",
        ops=_MAX_POOLS,
        kernel="xbench_jax.variants:saved_argmax",
        help="With jax.custom_vjp, save which cell of a window won, and send the gradient there.",
        when=lambda op, shapes: prod(op.kernel) <= 27 and max(op.dilation) == 1,
    ),
    Variant(
        name="saved_mask",
        ops=("relu",),
        kernel="xbench_jax.variants:saved_mask",
        help="With jax.custom_jvp, multiply the gradient by x > 0, in place of a select.",
    ),
    Variant(
        name="flat",
        ops=("dense",),
        kernel="xbench_jax.variants:flat",
        help="Reshape the input to a matrix before the product.",
        when=lambda op, shapes: len(shapes[0]) > 2,
    ),
    Variant(
        name="heads_first",
        ops=("attention",),
        kernel="xbench_jax.variants:heads_first",
        help="Move the heads before the tokens, and write the two products and the softmax out.",
        when=lambda op, shapes: len(shapes) < 4 and not op.dropout and op.kv_heads == op.heads,
    ),
)
