"""Models exported to each run-time, with the makers' real converters. Each gets one small model."""

import json
import subprocess
import sys

import numpy as np
import pytest

import xbench
from tests.support import find_row, other_environment, written, xbench_command

pytestmark = pytest.mark.slow
RUNTIMES = ("onnxruntime", "openvino", "executorch", "litert")
MODELS = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.side = nn.Conv2d(3, 8, 3), nn.Linear(8, 8)
        self.last = nn.Linear(8 * 6 * 6, 5)

    def turned(self):
        return self.side.weight

    def forward(self, x):
        h = self.conv(x).relu()
        # This branch is so weak that int8 would hide a fault in it.
        h = h + 0.01 * (h.mean((2, 3)) @ self.turned())[..., None, None]
        return self.last(h.flatten(1))


class Miswritten(Net):
    def turned(self):
        return self.side.weight.T if torch.compiler.is_exporting() else self.side.weight


class Branching(Net):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


def determinant(x):
    return torch.linalg.eigvalsh(x @ x.mT)


def named(x, scale):
    return {"doubled": x * scale, "rest": (x.argmax(1), None, 7)}


class Offset(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 4, 3), nn.Flatten())
        nn.init.constant_(self[0].bias, 1000.0)
"""


@pytest.fixture
def models(tmp_path):
    return written(tmp_path, MODELS, "models.py")


def raced(contenders, frameworks, **options):
    options = {"input": (3, 8, 8), "quick": True, "threads": 1, **options}
    result = xbench.race(contenders, framework=",".join(frameworks), **options)
    return result, {row["target"].partition("@")[2]: row for row in result.rows}


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_right_export_passes_and_a_wrong_one_fails_also_in_int8(runtime, models):
    int8 = f"{runtime}:quantize=int8"
    contenders = {
        "torch": f"{models}:Net",
        "plain": f"{models}:Net@{runtime}",
        "int8": f"{models}:Net@{int8}",
        "wrong": f"{models}:Miswritten@{runtime}",
        "wrong int8": f"{models}:Miswritten@{int8}",
    }
    result = xbench.race(contenders, input=(3, 8, 8), quick=True, threads=1)
    rows = {row["target"]: row for row in result.rows}
    assert [row["status"] for row in rows.values()] == ["ok"] * 3 + ["mismatch"] * 2
    assert [target["id"] for target in result.targets] == list(contenders)
    assert "in its export, output is off by" in rows["wrong"]["message"]
    plain, quantized = rows["plain"], rows["int8"]
    assert plain["ratio"] and plain["export_seconds"] > 0 and plain["model_bytes"] > 4 * 1440
    assert (plain["check"], plain["precision"]) in [
        ("baseline", "float32"),
        ("tolerance", "bfloat16"),
    ]
    assert (quantized["check"], quantized["calibration"]) == ("tolerance", "random")
    assert quantized["precision"].startswith("int8")
    # LiteRT's quantizer loses 11% on this model. The others lose over 7% only if int8 overflows.
    most_error = 0.2 if runtime == "litert" else 0.06
    assert 1e-3 < quantized["quantization_error"] < most_error and quantized["top1_agreement"] > 0.7
    assert any("random inputs" in warning for warning in result.warnings)
    assert "The fastest is" in str(result)


def test_a_failed_export_names_the_op_and_the_line_and_costs_only_its_rows(models):
    _, rows = raced(f"{models}:determinant", ["torch", "onnxruntime", "openvino"], input=(4, 4))
    line = MODELS.splitlines().index("    return torch.linalg.eigvalsh(x @ x.mT)") + 1
    assert rows.pop("torch")["status"] == "ok"
    for row in rows.values():
        assert row["status"] == "unsupported"
        assert "linalg_eig" in row["message"] and f"models.py:{line}" in row["message"]


def test_a_branch_on_the_data_is_not_exported_as_one_of_its_sides(models):
    _, rows = raced(f"{models}:Branching", ["torch", "openvino"])
    line = MODELS.splitlines().index("        return super().forward(x if x.sum() > 0 else -x)") + 1
    assert rows["openvino"]["status"] == "unsupported"
    assert f"models.py:{line}" in rows["openvino"]["message"]


def test_without_its_own_framework_a_model_is_still_checked_against_that(models, tmp_path):
    data = tmp_path / "images.npz"
    np.savez(data, x=np.random.default_rng(0).uniform(0, 50, (64, 3, 8, 8)).astype(np.float32))
    targets = ["onnxruntime:quantize=int8", "openvino:dtype=float32"]
    result, rows = raced(f"{models}:Net", targets, data=data, batch=4)
    assert len(result.targets) == 2
    # Calibrated on standard normal values, these would all be clipped.
    assert (
        rows[targets[0]]["quantization_error"] < 0.05 and rows[targets[0]]["calibration"] == "data"
    )
    exact = rows[targets[1]]
    assert (exact["check"], exact["precision"]) == ("baseline", "float32")
    assert exact["ratio"] and exact["check_error"] < 1e-5


def test_an_output_that_has_lost_its_signal_gets_no_ratio(models):
    _, rows = raced(f"{models}:Offset", ["torch", "onnxruntime:quantize=int8"])
    lost = rows["onnxruntime:quantize=int8"]
    assert (lost["status"], lost["ratio"]) == ("mismatch", None)
    assert "lost the signal" in lost["message"] and lost["quantization_error"] < 0.01


def test_an_export_keeps_the_structure_of_the_output(models):
    options = {"input": (4,), "arg": "scale=2", "outputs": "doubled,rest.0"}
    _, rows = raced(f"{models}:named", ["torch", "openvino"], **options)
    assert rows["openvino"]["status"] == "ok" and rows["openvino"]["ratio"]
    del options["outputs"]
    assert raced(f"{models}:named", ["torch", "openvino"], **options)[1]["openvino"]["ratio"]


OTHERS = """\
def in_keras():
    import keras

    layers = [keras.layers.Conv2D(4, 3, activation="relu"), keras.layers.Flatten()]
    return keras.Sequential([keras.Input((8, 8, 3)), *layers, keras.layers.Dense(5)])


def in_flax():
    from flax import nnx

    rngs = nnx.Rngs(0)
    return nnx.Sequential(nnx.Linear(6, 8, rngs=rngs), nnx.relu, nnx.Linear(8, 3, rngs=rngs))
"""


@pytest.mark.parametrize(
    ("name", "own", "shape", "lacking"),
    [
        ("in_keras", "tensorflow", (8, 8, 3), {"executorch"}),
        ("in_flax", "jax", (6,), {"executorch", "onnxruntime"}),
    ],
)
def test_keras_and_jax_models_go_where_the_makers_offer_a_path(name, own, shape, lacking, tmp_path):
    _, rows = raced(
        f"{written(tmp_path, OTHERS, 'others.py')}:{name}", [own, *RUNTIMES], input=shape
    )
    assert {target: row["status"] for target, row in rows.items()} == {
        target: "unsupported" if target in lacking else "ok" for target in (own, *RUNTIMES)
    }
    assert "takes models from torch" in rows["executorch"]["message"]


SAVING = """\
import sys
from pathlib import Path
from pkgutil import resolve_name

import torch
from models import Net
from xbench.plugin import Conversion

torch.manual_seed(0)
model, inputs = Net().eval().requires_grad_(False), (torch.randn(2, 3, 8, 8),)
for name, suffix in {"openvino": "xml", "executorch": "pte", "litert": "tflite"}.items():
    job = Conversion(model=model, inputs=inputs, output=Path(f"net.{suffix}"))
    resolve_name(f"xbench_{name}.converters:from_torch")(job)
"""


def test_ready_files_race_and_openvino_leaves_no_trace_of_usage_data(models, tmp_path):
    written(tmp_path, SAVING, "save.py")
    subprocess.run([sys.executable, "save.py"], cwd=tmp_path, check=True, capture_output=True)
    (home := tmp_path / "home").mkdir()
    files = ["net.xml", "net.pte", "net.tflite", "net.xml@openvino:quantize=int8"]
    finished = xbench_command(
        *("race", "models.py:Net", *files, "--quick", "--threads", 1, "--output", "out.json"),
        cwd=tmp_path,
        # With telemetry on, the first import would write a client id here.
        env={"HOME": str(home), "OPENVINO_TELEMETRY_OPTOUT": "", "CI": ""},
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert [(row["status"], row["batch"]) for row in rows] == [("ok", 2)] * 5
    sizes = [(tmp_path / name).stat().st_size for name in ("net.xml", "net.bin")]
    assert find_row(rows, target="net.xml")["model_bytes"] == sum(sizes)
    assert not (home / "intel").exists()


def test_a_runtime_may_have_an_environment_of_its_own(models, tmp_path):
    other_environment(tmp_path / "env")
    _, rows = raced(f"{models}:Net", ["torch", f"openvino:python={tmp_path / 'env'}"])
    assert [row["status"] for row in rows.values()] == ["ok", "ok"]
