"""Tests of the suite language: what suites resolve to, and the JSON Schema for editors."""

import json

import jsonschema
import pytest
import yaml

import xbench
from tests.support import DATA, ROOT, written
from xbench.ops import BUILTIN_OPS
from xbench.spec.loader import bundled_suites, read_suite
from xbench.spec.resolve import resolve
from xbench.spec.schema import suite_schema
from xbench.tools.conformance.kit import CASES


def summaries(source, **overrides):
    suite = source if isinstance(source, xbench.Suite) else read_suite(source)
    return [b.summary() for family in resolve(suite, BUILTIN_OPS, overrides) for b in family]


def shapes(summary):
    return {layer["name"]: layer["output_shape"] for layer in summary["layers"]}


@pytest.mark.parametrize(
    ("suite", "batch", "params", "giga_macs"),
    [
        ("cifar10", 128, 185_482, 0.02143),
        ("nested", 1000, 2_405_110, 0.002425),
        ("alexnet", 128, 61_100_840, 0.714),
        ("overfeat", 128, 145_920_872, 2.80),
        ("vgg11", 64, 132_863_336, 7.609),
        ("googlenet", 128, 6_998_552, 1.58),
        ("resnet18", 32, 11_689_512, 1.814),
        ("resnet50", 32, 25_557_032, 4.089),
        ("mobilenet_v2", 32, 3_504_872, 0.301),
        ("vit_b16", 8, 86_567_656, 17.564),
        ("gpt2", 4, 124_439_808, 32.83),
    ],
)
def test_bundled_networks_have_their_published_size(suite, batch, params, giga_macs):
    (summary,) = summaries(suite)
    assert (summary["name"], summary["batch"], summary["params"]) == (suite, batch, params)
    assert sum(layer["params"] for layer in summary["layers"]) == params
    assert summary["macs"] / batch / 1e9 == pytest.approx(giga_macs, rel=0.01)


def test_a_stored_suite_of_version_1_still_says_the_same():
    found = {summary["name"]: summary for summary in summaries(DATA / "suite-v1.yaml")}
    assert shapes(found["small"]) == {
        "conv1": [16, 8, 12, 12],
        "relu_1": [16, 8, 12, 12],
        "block/0/a": [16, 8, 12, 12],
        "block/0/sum": [16, 8, 12, 12],
        "block/1/a": [16, 8, 12, 12],
        "block/1/sum": [16, 8, 12, 12],
        "flatten_1": [16, 1152],
        "head/up": [16, 20],
        "head/down": [16, 10],
        "loss": [],
    }
    assert list(found)[1:5] == [
        "wide[batch=2;filters=4]",
        "wide[batch=2;filters=6]",
        "wide[batch=3;filters=4]",
        "wide[batch=3;filters=6]",
    ]
    assert shapes(found["tied[input.1=7;hidden.units=4]"])["head"] == [16, 7, 9]
    assert found["tied[input.1=7;hidden.units=4]"]["params"] == 9 * 4 + 4 * 4 + 4


def test_a_flag_beats_the_benchmark_and_its_sweep():
    found = summaries(DATA / "suite-v1.yaml", batch=5)
    assert {summary["batch"] for summary in found} == {5}
    assert [s["name"] for s in found[1:3]] == ["wide[filters=4]", "wide[filters=6]"]


def test_a_sweep_reaches_repeats_and_the_arguments_of_blocks(tmp_path):
    text = (DATA / "suite-v1.yaml").read_text()
    sweep = "    sweep: {block.repeat: [3], head.width: [7]}\n  - name: wide"
    found = shapes(summaries(written(tmp_path, text.replace("  - name: wide", sweep)))[0])
    assert "block/2/sum" in found
    assert found["head/up"] == [16, 14]


def test_specs_built_in_code_equal_those_in_yaml(tmp_path):
    text = "benchmarks: [{name: n, input: [6], layers: [{op: dense, units: 3}, relu], loss: mse}]"
    layers = [xbench.Layer(op="dense", units=3), "relu"]
    network = xbench.Network(name="n", input=(6,), layers=layers, loss="mse")
    assert summaries(xbench.Suite(benchmarks=[network])) == summaries(written(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "output", "params"),
    [
        ("i3x128,k96x11,b64", [64, 96, 118, 118], 34_944),
        ("i3x128,k96x11", [128, 96, 118, 118], 34_944),
        ("i3x80x15,k32x3x7,b256,s2x1", [256, 32, 9, 39], 2_048),
    ],
)
def test_one_off_convolutions_put_the_width_first(text, output, params):
    (summary,) = summaries(text)
    assert (shapes(summary), summary["params"]) == ({text: output}, params)


def test_the_shipped_schema_is_current_and_accepts_every_suite():
    schema = json.loads((ROOT / "suites" / "schema.json").read_text())
    assert schema == json.loads(json.dumps(suite_schema(BUILTIN_OPS))), "run `make docs`"
    validator = jsonschema.Draft7Validator(schema)
    for path in [*bundled_suites().values(), CASES, DATA / "suite-v1.yaml"]:
        # Editors read 1e-6 as a number, where PyYAML does not.
        validator.validate(yaml.safe_load(path.read_text().replace("1e-6", "1.0e-6")))
    for layer in (
        {"op": "dense", "unit": 3},
        {"op": "dense"},
        {"op": "dens"},
        {"op": "dense", "units": 0},
        {"op": "relu", "units": 3},
        {"op": "relu", "batch": 3},
        {"op": "batch_norm", "momentum": 2},
    ):
        assert not validator.is_valid({"benchmarks": [{"input": [4], "layers": [layer]}]})
    assert validator.is_valid({"benchmarks": [{"op": "dense", "sweep": {"units": [1, 2]}}]})
    assert not validator.is_valid({"benchmarks": [{"op": "relu", "repeat": 2}]})
