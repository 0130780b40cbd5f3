"""Every adapter against the reference, on the one table of awkward cases."""

import pytest

import xbench
from tests.support import QUICK_XLA

# Compiling every case for every setting would take too long, so some settings get these.
IMAGES = ["conv2d uneven*", "conv2d depthwise", "*pool2d ceil", "*norm", "image*", "axes*"]
MIXED = ["conv3d dilated", "batch_norm", "layer_norm", "embedding", "attention", "gru", "dropout"]
FEW = ["max_pool2d", "dropout", "lstm", "tied weights"]

TARGETS = {
    "torch": [],
    "torch:layout=channels_first": [],
    "torch:dtype=float64": [],
    "torch:dtype=bfloat16": [],
    "torch:dtype=float16": [],
    "torch:dtype=mixed_bfloat16": [],
    "torch:dtype=mixed_float16": MIXED,
    "torch:compile": ["conv2d", "dropout", "lstm"],
    "jax": [],
    "jax:layout=channels_first": IMAGES,
    "jax:dtype=float64": ["attention", "gelu", "batch_norm"],
    "jax:dtype=float16": MIXED,
    "jax:dtype=mixed_bfloat16": [*MIXED, "mse"],
    "jax:eager": FEW,
    # Which of the two is the default depends on the processor.
    "tensorflow:env.TF_ENABLE_ONEDNN_OPTS=0": [],
    "tensorflow:env.TF_ENABLE_ONEDNN_OPTS=1": [],
    "tensorflow:eager": [],
    "tensorflow:layout=channels_first": IMAGES,
    "tensorflow:dtype=float64": [],
    "tensorflow:dtype=float16": MIXED,
    "tensorflow:dtype=mixed_bfloat16": [*MIXED, "mse"],
    "tensorflow:compile": FEW,
    "onnxruntime": [],
}
QUICK = ("torch:dtype=mixed_float16", "jax:dtype=float64", "tensorflow:dtype=float16")
PINNED = {"fed[feed=pinned]"}
FEED_GAPS = {*PINNED, "fed[feed=in_place]"}
TORCH_16_BITS = {*PINNED, "local_response_norm", "local_response_norm narrow"}
QUANTIZED = {"dense int8", "dense int4", "conv1d int8", "conv2d int8", "conv3d int8"}
# With oneDNN, which depends on the processor, TensorFlow refuses fewer.
TENSORFLOW = {
    *FEED_GAPS,
    "conv1d int8",
    "conv3d int8",
    "conv2d dilated and strided",
    "conv2d groups",
    "conv3d groups",
    "conv_transpose2d dilated",
    "conv_transpose2d groups",
}
# A target that is not here may refuse nothing.
MAY_REFUSE = {
    "torch": PINNED,
    "torch:layout=channels_first": PINNED,
    "torch:dtype=float64": PINNED | QUANTIZED,
    "torch:dtype=bfloat16": {*TORCH_16_BITS, "fed[feed=zero_copy]"},
    "torch:dtype=mixed_bfloat16": {*TORCH_16_BITS, "fed[feed=zero_copy]"},
    "torch:dtype=float16": {*TORCH_16_BITS, "trained[optimizer=adamw]"},
    "torch:compile": {"lstm"},
    "jax": FEED_GAPS,
    "onnxruntime": {*PINNED, "attention dropout"},
    "tensorflow:env.TF_ENABLE_ONEDNN_OPTS=0": TENSORFLOW,
    "tensorflow:env.TF_ENABLE_ONEDNN_OPTS=1": TENSORFLOW,
    "tensorflow:eager": TENSORFLOW,
    "tensorflow:dtype=float64": {*TENSORFLOW, *QUANTIZED, "upsample bilinear"},
    "tensorflow:layout=channels_first": {
        "avg_pool2d ceil",
        "axes of an image",
        "conv2d depthwise",
        "conv2d uneven same",
        "image to dense",
        "local_response_norm",
        "max_pool2d ceil",
    },
}


def assert_conforms(target, only):
    """Returns the cases that it refuses in its first dtype."""
    # Other dtypes have targets of their own, so one target is enough for the kit's sample of them.
    single = target != "torch" and "dtype" not in target
    found = xbench.check_adapter(f"{target}:dtype=float32" if single else target, only)
    assert found.passed, str(found)
    rows = [row for row in found.rows if row["dtype"] == found.rows[0]["dtype"]]
    if target.startswith("onnxruntime"):
        rows = [row for row in rows if row["phase"] == "forward"]
    assert {row["status"] for row in rows if row["case"] == "sync"} == {"ok"}
    assert sum(row["status"] == "ok" for row in rows) > len(rows) / 2
    return {row["case"] for row in rows if row["status"] == "unsupported"}


@pytest.mark.parametrize(
    "target", [pytest.param(t, marks=[pytest.mark.slow] * (t not in QUICK)) for t in TARGETS]
)
def test_conforms(target, monkeypatch):
    if target.startswith("jax"):
        monkeypatch.setenv("XLA_FLAGS", QUICK_XLA)
    refused = assert_conforms(target, TARGETS[target])
    assert refused <= MAY_REFUSE.get(target, set())


@pytest.mark.slow
def test_tensorflow_runs_a_grouped_convolution_forward_whatever_follows_it():
    conv = {"op": "conv2d", "filters": 4, "kernel": 3, "groups": 2}
    layers = [conv, {**conv, "bias": False}, "batch_norm"]
    network = xbench.Network(name="it", input=[6, 8, 8], layers=layers, train=False)
    assert {row["status"] for row in xbench.run(network, "tf", quick=True).rows} == {"ok"}


@pytest.mark.slow
def test_a_3d_convolution_with_stride_and_dilation_is_no_error_in_tensorflow():
    # The kit leaves it out, since adapters of the first release raise on it.
    layer = xbench.Layer(op="conv3d", input=[2, 5, 6, 5], filters=2, kernel=2, dilation=2, stride=2)
    rows = xbench.run(layer, "tf", quick=True).rows
    assert rows and {row["status"] for row in rows} <= {"ok", "unsupported"}


@pytest.mark.slow
def test_eager_jax_compiles_nothing_for_later_steps_of_adamw():
    dense = {"op": "dense", "units": 4}
    network = xbench.Network(name="it", input=[8], layers=[dense], loss="mse", optimizer="adamw")
    (row,) = xbench.run(network, "jax:eager", phase="step", quick=True).rows
    assert (row["status"], row["message"]) == ("ok", None)
