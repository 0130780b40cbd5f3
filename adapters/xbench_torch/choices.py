"""Lists the options and variants that a torch target may choose, without importing torch."""

from xbench.plugin import Option, Variant

_ATTENTION = "The kernel behind scaled_dot_product_attention."

OPTIONS = (
    Option(
        name="compile_mode",
        values=("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"),
        help="The mode of torch.compile.",
        modes=("compile",),
    ),
    Option(
        name="dynamic",
        values=("auto", "true", "false"),
        help="For `vary`: the `dynamic` of torch.compile.",
        modes=("compile",),
        varying_only=True,
    ),
    Option(
        name="onednn",
        values=("true", "false"),
        help="Use oneDNN's kernels where torch has them.",
        devices=("cpu",),
    ),
    Option(
        name="attention_backend",
        values=("auto", "flash", "math"),
        help=_ATTENTION,
        devices=("cpu",),
        ops=("attention",),
    ),
    Option(
        name="attention_backend",
        values=("auto", "flash", "math", "efficient", "cudnn"),
        help=_ATTENTION,
        devices=("cuda", "rocm"),
        ops=("attention",),
    ),
)

ADVICE = {
    "mode=compile": "Wrap the model in torch.compile.",
    "mode=eager": "Leave out torch.compile.",
    "compile_mode": 'Pass mode="{value}" to torch.compile.',
    "dynamic": "Pass dynamic={value} to torch.compile.",
    "onednn=false": "Set torch.backends.mkldnn.enabled = False.",
    "attention_backend": "Choose the {value} back end with torch.nn.attention.sdpa_kernel.",
    "layout=channels_first": "Leave the model and its inputs in torch.contiguous_format.",
    "layout=channels_last": "Move the model and its inputs to torch.channels_last.",
    "threads": "Call torch.set_num_threads({value}).",
}

VARIANTS = (
    Variant(
        name="pad_first",
        ops=("conv1d", "conv2d", "conv3d"),
        kernel="xbench_torch.variants:pad_first",
        help="Pad with F.pad, and convolve without padding.",
        when=lambda op, shapes: any(map(any, op.padding)),
    ),
    Variant(
        name="linear",
        ops=("conv1d", "conv2d", "conv3d"),
        kernel="xbench_torch.variants:linear",
        help="Write a convolution whose kernel is one cell as F.linear over the channels.",
        when=lambda op, shapes: max(op.kernel) == op.groups == 1 and not any(map(any, op.padding)),
    ),
    Variant(
        name="written_out",
        ops=("attention",),
        kernel="xbench_torch.variants:written_out",
        help="Write the two products and the softmax out, in place of the fused call.",
        when=lambda op, shapes: len(shapes) < 4 and not op.dropout and op.kv_heads == op.heads,
    ),
)
