"""Each row of the table of rarer features in the manual's section on kernels."""

from inspect import Parameter, Signature

import pytest

from tests.lowering.building import KERNELS, layer_case, toy
from xbench.errors import Unsupported
from xbench.lowering.codegen import generate

IMAGE = {"input": [4, 6, 6]}
TOKENS = {"input": [3, 8]}
QKV = {"q": [3, 8], "k": [4, 8], "v": [4, 8]}
MASKED = {"heads": 2, "inputs": {**QKV, "mask": [3, 4]}}
RECURRENT = {"inputs": {"x": [3, 4]}, "units": 3}
HIDDEN = {"x": [3, 4], "h": [3]}

# The op, its plain use, the change that uses a rarer feature, and that feature's keyword.
FEATURES = [
    ("max_pool1d", {"input": [4, 6], "kernel": 2}, {"dilation": 2}, "dilation"),
    ("max_pool2d", {**IMAGE, "kernel": 2}, {"dilation": [1, 2]}, "dilation"),
    ("max_pool3d", {"input": [2, 4, 4, 4], "kernel": 2}, {"dilation": 2}, "dilation"),
    ("pad", {**IMAGE, "padding": [0, 1, 1]}, {"mode": "reflect"}, "padding_mode"),
    ("layer_norm", TOKENS, {"axes": [1, 2]}, "axes"),
    ("layer_norm", TOKENS, {"bias": False}, "axes"),
    ("layer_norm", TOKENS, {"elementwise_affine": False}, "axes"),
    ("rms_norm", TOKENS, {"axes": 1}, "axes"),
    ("rms_norm", TOKENS, {"elementwise_affine": False}, "axes"),
    ("batch_norm", IMAGE, {"affine": False}, "affine"),
    ("group_norm", {**IMAGE, "groups": 2}, {"affine": False}, "affine"),
    ("attention", MASKED, {"inputs": {**QKV, "mask": [2, 3, 4]}}, "head_mask"),
    ("attention", {"heads": 2, "inputs": QKV}, {"inputs": {**QKV, "v": [4, 6]}}, "value_size"),
    ("rotary", {**TOKENS, "heads": 2}, {"offset": 9}, "offset"),
    ("rotary", {**TOKENS, "heads": 2}, {"offset": 9}, "cos"),
    ("rnn", RECURRENT, {"bias": False}, "biased"),
    ("gru", RECURRENT, {"bias": False}, "biased"),
    ("lstm", RECURRENT, {"bias": False}, "biased"),
    ("rnn", RECURRENT, {"inputs": HIDDEN}, "from_state"),
    ("gru", RECURRENT, {"inputs": HIDDEN}, "from_state"),
    ("lstm", RECURRENT, {"inputs": {**HIDDEN, "c": [3]}}, "from_state"),
    ("lstm", RECURRENT, {"last_cell": True}, "last_cell"),
]
each_feature = pytest.mark.parametrize(
    ("op", "plain", "rare", "keyword"), FEATURES, ids=[f"{f[0]}-{f[3]}" for f in FEATURES]
)


def taking(*keywords):
    """Return a kernel that takes these keywords, and `**weights`."""

    def kernel(): ...

    named = [Parameter(keyword, Parameter.KEYWORD_ONLY) for keyword in keywords]
    kernel.__signature__ = Signature([*named, Parameter("weights", Parameter.VAR_KEYWORD)])
    return kernel


def source(layer, **kernels):
    return generate(layer_case(**layer), toy(), {**KERNELS, **kernels}).source


@each_feature
def test_a_feature_is_unsupported_without_its_keyword(op, plain, rare, keyword):
    with pytest.raises(Unsupported, match=f"kernel for {op} does not take `.*{keyword}"):
        source({"op": op, **plain, **rare}, **{op: taking()})


@each_feature
def test_a_kernel_that_takes_the_keyword_gets_it(op, plain, rare, keyword):
    assert f" {keyword}=" in source({"op": op, **plain, **rare}, **{op: taking(keyword)})


@each_feature
def test_the_plain_use_of_an_op_needs_no_keyword(op, plain, rare, keyword):
    written = source({"op": op, **plain}, **{op: taking()})
    assert f"{op}(" in written
    assert f" {keyword}=" not in written


def test_one_keyword_does_not_opt_in_to_another_feature():
    layer = {"op": "lstm", **RECURRENT, "bias": False, "last_cell": True}
    with pytest.raises(Unsupported, match="does not take `last_cell`"):
        source(layer, lstm=taking("biased", "from_state"))


def test_a_convolutions_padding_mode_needs_the_keyword_of_pad():
    layer = {"op": "conv2d", **IMAGE, "filters": 2, "kernel": 3, "padding": 1}
    assert "pad(" not in source(layer, pad=taking())
    layer["padding_mode"] = "reflect"
    with pytest.raises(Unsupported, match="kernel for pad does not take `padding_mode`"):
        source(layer, pad=taking())
    assert "conv2d(pad(input0, padding_mode='reflect')" in source(layer, pad=taking("padding_mode"))
