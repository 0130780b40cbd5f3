"""Every adapter against the reference, on the one table of awkward cases."""

import shutil

import pytest

from xbench.conformance.kit import check_target
from xbench.plugin.discovery import Plugins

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
    "tensorflow": [],
    "tensorflow:eager": [],
    "tensorflow:layout=channels_first": IMAGES,
    "tensorflow:dtype=float64": [],
    "tensorflow:dtype=float16": MIXED,
    "tensorflow:dtype=mixed_bfloat16": [*MIXED, "mse"],
    "tensorflow:compile": FEW,
}
FEED_GAPS = {"fed[feed=pinned]", "fed[feed=in_place]"}
# In their default settings, these are all the cases that a framework may refuse.
MAY_REFUSE = {
    "torch": {"fed[feed=pinned]"},
    "jax": FEED_GAPS,
    "tensorflow": {
        *FEED_GAPS,
        "conv2d dilated and strided",
        "conv2d groups",
        "conv3d groups",
        "conv_transpose2d dilated",
        "conv_transpose2d groups",
    },
}


def assert_conforms(target, only):
    outcomes = check_target(target, only)
    failed = {str(row): r.message for row, r in outcomes if r.status not in ("ok", "unsupported")}
    assert failed == {}
    assert all(record.check for _, record in outcomes if record.status == "ok")
    assert sum(record.status == "ok" for _, record in outcomes) > len(outcomes) / 2
    return {row.benchmark.name for row, record in outcomes if record.status == "unsupported"}


@pytest.mark.parametrize("target", TARGETS)
def test_conforms(target):
    refused = assert_conforms(target, TARGETS[target])
    assert refused <= MAY_REFUSE.get(target, refused)


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")
@pytest.mark.parametrize("setting", ["tf32=false", "tf32=true", "dtype=mixed_bfloat16"])
@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
def test_conforms_on_a_gpu(framework, setting):
    if missing := Plugins().framework(framework).missing():
        pytest.skip(missing)
    assert_conforms(f"{framework}:device=cuda:{setting}", [])
