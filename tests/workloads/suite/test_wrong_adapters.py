import pytest

import xbench
from tests.support import PLUGINS, TOY, find_row, statuses
from xbench import Layer, Network

CONV = Layer(name="it", op="conv2d", input=[3, 9, 9], filters=4, kernel=3, padding=1, batch=8)
LARGE = Layer(name="it", op="conv2d", input=[64, 32, 32], filters=64, kernel=5, padding=2, batch=40)
DROPOUT = Layer(name="it", op="dropout", input=[100], rate=0.3)


def wrong(fault):
    return f"torch:plugin={PLUGINS / 'wrong_torch.py'}:env.FAULT={fault}:label={fault}"


@pytest.mark.parametrize(
    ("layer", "check", "faults"),
    [
        (
            CONV,
            "exact",
            {
                "weight gradient": ("backward", "gradient of conv2d.weight is off by 0.01 "),
                "input gradient": ("backward", "gradient of input is off by 0.01 "),
                "bias gradient": ("backward", "gradient of conv2d.bias is off by 0.01 "),
                "transposed kernel": ("forward", "output is off by"),
                "bfloat16 inside": ("forward", "output is off by"),
                "one sample": ("forward", "output is off by"),
            },
        ),
        (
            LARGE,
            "projected",
            {
                "weight gradient": ("backward", "gradient of conv2d.weight is off by 0.01 "),
                "one sample": ("forward", "at [2, "),
            },
        ),
        (Layer(name="it", op="gelu", input=[256]), "exact", {"tanh gelu": ("forward", "output")}),
        (
            DROPOUT,
            "properties",
            {
                "unscaled dropout": ("forward", "output is off by 0.3"),
                "no dropout": ("forward", "keeps 100.0% of values, not 70.0%"),
                "same mask": ("forward", "the same mask on every call"),
                "other mask": ("backward", "gradient of input is off by"),
            },
        ),
        (
            Layer(name="it", op="batch_norm", input=[3, 4, 4]),
            "exact",
            {"stale statistics": ("forward", "updated batch_norm.running_")},
        ),
    ],
    ids=["convolution", "large convolution", "gelu", "dropout", "batch norm"],
)
@pytest.mark.slow
def test_a_wrong_kernel_is_caught_and_gets_no_number(layer, check, faults):
    rows = xbench.run(layer, ["torch", *map(wrong, faults)], quick=True).rows
    honest = [(row["status"], row["check"]) for row in rows if row["target"] == "torch"]
    assert honest == [("ok", check)] * 2
    for fault, (phase, message) in faults.items():
        row = find_row(rows, target=fault, phase=phase)
        assert row["status"] == "mismatch"
        assert message in row["message"]
        assert (row["seconds"], row["ratio"], row["samples"]) == (None, None, [])


@pytest.mark.slow
def test_a_network_fails_on_its_wiring_or_with_one_of_its_layers():
    layers = [
        {"op": "conv2d", "name": "conv", "filters": 3, "kernel": 3, "padding": 1},
        {"op": "add", "name": "add", "inputs": ["input", "conv"]},
    ]
    network = Network(name="net", input=[3, 6, 6], layers=layers)
    rows = xbench.run(
        network, ["torch", wrong("wiring"), wrong("bfloat16 inside")], quick=True
    ).rows
    assert set(statuses(rows, "torch").values()) == {"ok"}
    assert statuses(rows, "wiring") == {"conv": "ok", "add": "ok", None: "mismatch"}
    assert find_row(rows, target="bfloat16 inside", phase="step")["status"] == "mismatch"


def test_a_network_passes_no_number_on_when_only_float32_is_wrong():
    network = Network(name="net", input=[8], layers=["relu", "tanh"], train=False)
    rows = xbench.run(network, "toy,toy:env.FAULT=dtype:label=bad", plugin=TOY, quick=True).rows
    assert statuses(rows, "bad") == {"relu_1": "ok", "tanh_1": "mismatch", None: "mismatch"}


def test_a_wrong_baseline_gives_nobody_a_ratio():
    layer = Layer(name="it", op="tanh", input=[8], train=False)
    rows = xbench.run(layer, "toy:env.FAULT=wrong,toy", plugin=TOY, quick=True).rows
    assert [(row["status"], row["ratio"]) for row in rows] == [("mismatch", None), ("ok", None)]


@pytest.mark.slow
@pytest.mark.parametrize(("feed", "lie"), [("new", "shares the array's"), ("zero_copy", "copies")])
def test_a_feed_must_share_or_copy_as_it_says(feed, lie):
    layer = Layer(name="it", op="relu", input=[8], feed=feed, train=False)
    rows = xbench.run(layer, "toy,toy:env.FAULT=feed:label=liar", plugin=TOY, quick=True).rows
    assert find_row(rows, target="toy", layer="feed")["status"] == "ok"
    assert lie in find_row(rows, target="liar", layer="feed", status="mismatch")["message"]
