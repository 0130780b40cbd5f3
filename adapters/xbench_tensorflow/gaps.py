"""Lists what TensorFlow cannot do. Many gaps depend on whether oneDNN is on, so those ops are tried
and recognized by their error message."""

from xbench.plugin import Gap

# A build for ROCm, and the plugin for Apple's GPUs, also call their devices GPU.
ACCELERATORS = ("cuda", "rocm", "mps")
_TRANSPOSED = ("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d", *_TRANSPOSED)
_POOLS = tuple(
    f"{adaptive}{kind}_pool{axes}d"
    for adaptive in ("", "adaptive_")
    for kind in ("max", "avg")
    for axes in (1, 2, 3)
)
_INT8_CONVOLUTIONS = ("conv1d_int8", "conv2d_int8")

GAPS = (
    Gap(
        reason="TensorFlow has no GPU kernel for this, and would run it on the CPU",
        error="Could not satisfy (explicit )?device specification",
    ),
    Gap(
        reason="TensorFlow has no channels-first kernel for this on the CPU",
        ops=(*_CONVOLUTIONS, *_POOLS),
        error=r"only supports? (the )?ND?HWC|support(s|ed for) NHWC|NCHW.* (is )?not supported",
    ),
    Gap(
        reason="TensorFlow has this only channels-last",
        ops=("upsample", "local_response_norm"),
        layouts=("channels_first",),
    ),
    Gap(
        reason="on the CPU, TensorFlow has no dilated transposed convolution, and no gradient "
        "for one that is both strided and dilated",
        ops=_CONVOLUTIONS,
        error="do not yet support dilation",
    ),
    Gap(
        reason="on the CPU, TensorFlow has no 3-D convolution that is both strided and dilated",
        ops=("conv3d",),
        error="only supports dilated rates of 1",
    ),
    Gap(
        reason="TensorFlow has no kernel for this grouped convolution, or its gradient, on the CPU",
        ops=_CONVOLUTIONS,
        error="(?i)grouped conv|must have the same depth|Number of channels in filter"
        "|filter_size does not have enough elements",
    ),
    Gap(
        reason="TensorFlow has no grouped transposed convolution",
        ops=_TRANSPOSED,
        when=lambda op, shapes: op.groups > 1,
    ),
    Gap(
        reason="TensorFlow resizes bilinearly in float32 only",
        ops=("upsample",),
        dtypes=("float64",),
        when=lambda op, shapes: op.method == "bilinear",
    ),
    Gap(
        reason="TensorFlow's int8 convolution has one stride, and no groups or dilation",
        ops=_INT8_CONVOLUTIONS,
        when=lambda op, shapes: len(set(op.stride)) > 1 or max(op.groups, *op.dilation) > 1,
    ),
    Gap(
        reason="TensorFlow's int8 convolution is channels-last",
        ops=_INT8_CONVOLUTIONS,
        layouts=("channels_first",),
    ),
    Gap(
        reason="XLA cannot compile TensorFlow's int8 convolution",
        ops=_INT8_CONVOLUTIONS,
        modes=("compile",),
    ),
    Gap(
        reason="TensorFlow's quantized kernels are for the CPU",
        ops=("dense_int8", *_INT8_CONVOLUTIONS),
        devices=ACCELERATORS,
        modes=("graph", "eager"),
    ),
)
