"""Caches and quantized layers: their references, their checks, and what is refused."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xbench
from tests.support import PLUGINS, assert_refused, find_row, statuses, written, xbench_command
from xbench.graph.reference import Reference
from xbench.graph.values import Values
from xbench.ops import BUILTIN_OPS
from xbench.ops.quantization import LARGEST, quantized_weight
from xbench.spec.resolve import resolve

SERVING = """
batch: 2
train: false
benchmarks:
  - {name: attend, op: attention, inputs: {q: [1, 16], k: [1, 8], v: [1, 8]}, heads: 4,
     kv_heads: 2, causal: true, cache: 200}
  - {name: turn, op: rotary, input: [1, 16], heads: 2, offset: 1024}
  - {name: int8, op: dense, input: [64], units: 32, quantize: int8}
  - {name: int4, op: dense, input: [64], units: 32, quantize: int4}
"""


def decoder(tokens, earlier=None, **more):
    cache = {} if earlier is None else {"cache": earlier}
    layers = [{"op": "embedding", "name": "ids", "vocabulary": 50, "features": 32}]
    for n in "01":
        layers += [
            {"op": "dense", "name": f"x{n}", "units": 32, **more},
            {"op": "rotary", "name": f"r{n}", "heads": 2, "offset": earlier or 0},
            {"op": "attention", "name": f"a{n}", "heads": 2, "causal": True, **cache}
            | {"inputs": [f"r{n}", f"r{n}", f"x{n}"]},
        ]
    return xbench.Network(name="it", input=[tokens], batch=2, train=False, layers=layers)


def graph_of(network):
    return resolve(xbench.Suite(benchmarks=[network]), BUILTIN_OPS)[0][0].graph


@pytest.mark.parametrize("new", [1, 3])
def test_prefill_and_a_step_give_the_last_positions_of_a_full_pass(new):
    values = Values(graph_of(decoder(9)), "float64")
    ids, full = values.input("input"), Reference.of(values).output

    def run(earlier, ids, caches):
        graph = graph_of(decoder(ids.shape[1], earlier))
        return Reference.of(Values(graph, "float64", given={"input": ids, **caches}))

    filled = run(0, ids[:, :-new], {}).next_state()
    with_room = {name: np.pad(x, ((0, 0), (0, new), (0, 0))) for name, x in filled.items()}
    assert len(with_room) == 4
    np.testing.assert_allclose(run(9 - new, ids[:, -new:], with_room).output, full[:, -new:])


@given(st.sampled_from(["int8", "int4"]), st.integers(0, 99), st.floats(1e-3, 1e3))
def test_a_quantized_weight_is_within_half_a_step(scheme, seed, size):
    weight = np.random.default_rng(seed).standard_normal((3, 64), np.float32) * size
    integers, scales = quantized_weight(weight, scheme)
    assert scales.shape == (3, 2 if scheme == "int4" else 1)
    assert np.abs(integers).max() == LARGEST[scheme]
    steps = np.repeat(scales, 64 // scales.shape[1], 1)
    assert (np.abs(integers * steps - weight) <= 0.5001 * steps).all()


@pytest.mark.slow
def test_a_stale_cache_a_wrong_offset_and_a_wrong_scale_are_caught(tmp_path):
    plugin = PLUGINS / "wrong_serving.py"
    wrong = [
        f"torch:plugin={plugin}:env.FAULT={fault}:label={fault}" for fault in ("stale", "late")
    ]
    rows = xbench.run(written(tmp_path, SERVING), ["torch", *wrong], quick=True).rows
    assert set(statuses(rows, "torch").values()) == {"ok"}
    assert set(statuses(rows, "stale").values()) == {"mismatch"}
    assert "_cache is off" in find_row(rows, target="stale", layer="attend")["message"]
    assert "output is off" in find_row(rows, target="late", layer="attend")["message"]
    int8, int4 = (find_row(rows, target="torch", layer=name) for name in ("int8", "int4"))
    assert 0.004 < int8["quantization_error"] < 0.02 < int4["quantization_error"] < 0.15


@pytest.mark.slow
def test_a_quantized_decoder_runs_everywhere_and_says_what_it_could_not_avoid():
    targets = "torch,jax,jax:eager,tf,onnxruntime"
    result = xbench.run(decoder(1, 40, quantize="int8"), targets, quick=True)
    assert {row["status"] for row in result.rows} == {"ok"}
    wholes = [row for row in result.rows if row["scope"] == "network"]
    assert [row["target"] for row in wholes if "cache_copied" in row["flags"]] == ["jax:eager"]
    assert "copies the whole cache" in str(result)
    for row in wholes:
        assert row["tokens_per_second"] == pytest.approx(2 / row["seconds"], rel=1e-3)
        assert 0 < row["quantization_error"] < 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "phrases"),
    [
        ("op: dense, input: [8], units: 4, quantize: int8", ["quantize", "train: false"]),
        ("op: attention, input: [1, 8], heads: 2, cache: 4", ["cache", "train: false"]),
        ("op: dense, input: [8], units: 4, quantize: int4, train: false", ["multiple of 32"]),
        ("op: conv1d, input: [2, 8], filters: 2, kernel: 1, quantize: int4", ["quantize", "int8"]),
        (
            "op: attention, input: [1, 4096], heads: 2, cache: 500000, train: false",
            ["caches need", "smaller `cache`"],
        ),
        (
            "op: attention, input: [1, 4096], heads: 2, cache: 100000000, train: false",
            ["a cache of shape", "over the limit"],
        ),
    ],
)
def test_refusals(tmp_path, layer, phrases):
    suite = written(tmp_path, f"benchmarks: [{{name: it, {layer}}}]")
    assert_refused(xbench_command("run", suite, "--framework", "torch"), "'it'", *phrases)


@pytest.mark.slow
def test_tensorflow_has_an_int8_convolution_of_one_axis():
    window = {"filters": 5, "kernel": 4, "stride": 3, "padding": 2}
    layer = xbench.Layer(op="conv1d", input=[7, 50], quantize="int8", train=False, **window)
    (row,) = xbench.run(layer, "tensorflow", quick=True).rows
    assert (row["status"], row["check"]) == ("ok", "exact")


def test_llm_serving_has_the_size_of_its_model():
    benchmarks = [b for (b,) in resolve(xbench.load_suite("llm_serving"), BUILTIN_OPS)]
    found = {b.name: (b.graph.params, b.graph.tokens, len(b.graph.caches)) for b in benchmarks}
    assert found == {"prefill": (134_515_008, 128, 60), "decode": (134_515_008, 1, 60)}
