import subprocess
import sys

import pytest

import xbench
from tests.support import PLUGINS, QUICK_XLA, assert_refused, statuses, written, xbench_command
from xbench.plugin.discovery import Plugins
from xbench.plugin.variants import fits
from xbench.spec.loader import read_suite
from xbench.spec.resolve import resolve
from xbench.spec.targets import resolve_targets

TUNABLE = PLUGINS / "tunable.py"
LAYERS = """
batch: 3
benchmarks:
  - {name: full, op: conv2d, input: [3, 7, 6], filters: 4, kernel: [3, 2], padding: full}
  - {name: strided, op: conv2d, input: [4, 8, 9], filters: 2, kernel: 3, stride: 2, padding: same}
  - {name: grouped, op: conv2d, input: [4, 7, 7], filters: 4, kernel: 3, groups: 2, padding: 1}
  - {name: dilated, op: conv1d, input: [2, 9], filters: 3, kernel: 3, dilation: 2, padding: 1,
     bias: false, batch: 4}
  - {name: cube, op: conv3d, input: [2, 4, 3, 4], filters: 2, kernel: 2, padding: 1}
  - {name: one cell, op: conv2d, input: [4, 5, 5], filters: 3, kernel: 1, stride: 2}
  - {name: pool, op: max_pool2d, input: [2, 9, 8], kernel: 3, stride: 2, padding: 1}
  - {name: gaps, op: max_pool1d, input: [2, 12], kernel: 2, stride: 3, ceil_mode: true}
  - {name: uneven, op: max_pool3d, input: [2, 4, 5, 5], kernel: [1, 2, 3], stride: [1, 2, 1]}
  - {name: relu, op: relu, input: [40]}
  - {name: dense, op: dense, input: [5, 6], units: 7}
  - {name: causal, op: attention, input: [6, 8], heads: 2, causal: true}
  - {name: cross, op: attention, heads: 2, inputs: {q: [3, 8], k: [5, 8], v: [5, 4]}}
"""


def target(text, suites=()):
    return resolve_targets([text] if text else [], suites, Plugins(), "cpu", 2)[0]


@pytest.mark.parametrize(
    "text",
    [
        "torch",
        "torch:compile:compile_mode=max-autotune:threads=1",
        "jax:conv2d=patches:conv2d@3x32x32=pad_first:layout=channels_first:ynn_fusion=none",
        "onnxruntime:env.A=b:optimization=basic",
    ],
)
def test_a_spec_is_what_was_parsed(text):
    found = target(text)
    assert found.id == found.spec(Plugins().framework(found.framework), 2) == text


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("torch:compile:compile_mod=default", "did you mean 'compile_mode'"),
        ("torch:compile:compile_mode=max-autotun", "did you mean 'max-autotune'"),
        ("torch:compile_mode=default", "write torch:compile:compile_mode=default"),
        ("torch:attention_backend=cudnn", "choose from auto, flash, math"),
        ("jax:triton_gemm=false", "add device=cuda"),
        ("jax:optimization=basic", "unknown setting 'optimization'"),
        ("jax:conv2d=pad_frist", "did you mean 'pad_first'"),
        ("jax:conv2d@conv1=pad_first", "as in conv2d@3x32x32=pad_first"),
        ("tensorflow:onednn=true:env.TF_ENABLE_ONEDNN_OPTS=0", "would undo"),
    ],
)
def test_a_mistake_is_refused(text, phrase):
    with pytest.raises(xbench.InputError, match=phrase):
        target(text)


@pytest.mark.slow
def test_a_suite_gives_options_as_keys(tmp_path):
    text = "targets: [{framework: torch, onednn: false}]\nbenchmarks: [{op: relu, input: [2]}]"
    assert target("", [read_suite(written(tmp_path, text))]).options == {"onednn": "false"}
    mistyped = written(tmp_path, text.replace("onednn", "onedn"))
    for command in ("show", "run"):
        assert_refused(xbench_command(command, mistyped), "suite.yaml:1", "did you mean 'onednn'")


def test_a_variant_is_checked_and_is_only_for_the_layers_that_it_names_and_fits(tmp_path):
    layers = ", ".join(f"{{name: of {n}, op: relu, input: [{n}]}}" for n in (3, 6, 8))
    suite = written(tmp_path, f"train: false\nbenchmarks: [{layers}]")
    spec = "tunable:engine=quick:relu=absolute:relu@3=clipped:relu@8=clipped"
    result = xbench.run(suite, spec, plugin=TUNABLE, quick=True)
    assert statuses(result.rows) == {"of 3": "mismatch", "of 6": "mismatch", "of 8": "ok"}
    assert any("relu@3=clipped fits no layer" in warning for warning in result.warnings)
    settings = result.targets[0]["settings"]
    assert (settings["options"], settings["variants"]["relu"]) == ({"engine": "quick"}, "absolute")


def test_a_race_takes_no_variant():
    with pytest.raises(xbench.InputError, match="drop relu"):
        xbench.race([(abs, "jax:relu=saved_mask")], input=[4])


@pytest.mark.slow
def test_list_shows_them():
    printed = " ".join(xbench_command("list", "--plugin", TUNABLE).stdout.split())
    assert "tunable:engine=slow|quick: Which engine runs tanh." in printed
    assert "onnxruntime:optimization=all|extended|basic|none" in printed
    assert "jax:relu=saved_mask: With jax.custom_jvp" in printed


def every_variant():
    plugins = Plugins()
    for framework in plugins.frameworks:
        declared = (v for own in plugins.variants(framework).values() for v in own.values())
        for variant in dict.fromkeys(declared):
            yield pytest.param(framework, variant, id=f"{framework}-{variant.name}")


@pytest.mark.slow
@pytest.mark.parametrize(("framework", "variant"), list(every_variant()))
def test_every_variant_passes_the_check(framework, variant, tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", QUICK_XLA)
    suite = written(tmp_path, LAYERS)
    graphs = {b.name: b.graph for (b,) in resolve(read_suite(suite), Plugins().ops)}
    names = [
        name
        for name, graph in graphs.items()
        if graph.nodes[0].op.name in variant.ops and fits(variant, graph, graph.nodes[0])
    ]
    spec = ":".join([framework, *(f"{op}={variant.name}" for op in variant.ops)])
    targets = [spec, f"{spec}:layout=channels_first:dtype=bfloat16"]
    rows = xbench.run(suite, targets, only=names, quick=True).rows
    assert {row["layer"] for row in rows} == set(names) != set()
    failed = [row for row in rows if row["status"] != "ok"]
    assert [r for r in failed if r["status"] != "unsupported" or r["target"] == spec] == []


@pytest.mark.slow
def test_a_repro_script_has_the_variants_and_options(tmp_path):
    layers = "[{op: conv2d, filters: 2, kernel: 3, padding: 1}, relu, {op: max_pool2d, kernel: 2}]"
    suite = written(tmp_path, f"batch: 2\nbenchmarks: [{{input: [2, 6, 6], layers: {layers}}}]")
    spec = "jax:conv2d=patched_weight_gradient:max_pool2d=saved_argmax:ynn_fusion=none"
    xbench.run(suite, spec, phase="step", quick=True, output=tmp_path / "out.json")
    script = xbench_command("repro", tmp_path / "out.json", "--framework", spec).stdout
    assert "lax.scan" in script and "ynn_fusion_type" in script and "import xbench" not in script
    ran = subprocess.run([sys.executable, written(tmp_path, script, "r.py")], capture_output=True)
    assert b"ms per call" in ran.stdout, ran.stderr
