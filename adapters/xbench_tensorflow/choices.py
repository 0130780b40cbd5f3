"""Lists the options and variants that a TensorFlow target may choose, without importing
TensorFlow."""

from xbench.plugin import Option, Variant

OPTIONS = (
    Option(
        name="onednn",
        values=("auto", "true", "false"),
        help="Use oneDNN's kernels. By itself TensorFlow chooses by the processor.",
        devices=("cpu",),
    ),
    Option(
        name="parallel_ops",
        values=("true", "false"),
        help="Let several ops run at once.",
    ),
    Option(
        name="dynamic",
        values=("false", "true"),
        help="For `vary`: trace once, with None for the axes that change.",
        modes=("graph",),
        varying_only=True,
    ),
)

ADVICE = {
    "onednn=true": "Set TF_ENABLE_ONEDNN_OPTS=1.",
    "onednn=false": "Set TF_ENABLE_ONEDNN_OPTS=0.",
    "parallel_ops=false": "Call tf.config.threading.set_inter_op_parallelism_threads(1).",
    "dynamic=true": "Give tf.function an input_signature, with None for the axes that change.",
    "mode=graph": "Wrap the whole call in tf.function, without jit_compile.",
    "mode=compile": "Wrap the whole call in tf.function, with jit_compile=True.",
    "mode=eager": "Leave out tf.function.",
    "layout": 'Give layers data_format="{value}".',
    "threads": "Set the threads of tf.config.threading to {value}.",
}

VARIANTS = (
    Variant(
        name="pad_first",
        ops=("conv2d",),
        kernel="xbench_tensorflow.variants:pad_first",
        help="Pad with tf.pad, and convolve with VALID padding.",
        when=lambda op, shapes: op.groups == 1 and any(map(any, op.padding)),
    ),
    Variant(
        name="einsum",
        ops=("attention",),
        kernel="xbench_tensorflow.variants:einsum",
        help="Write the two products with tf.einsum, without moving the heads.",
        when=lambda op, shapes: len(shapes) < 4 and not op.dropout and op.kv_heads == op.heads,
    ),
)
