"""What an output may replace: each rule on the guard, and then each command that writes."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import xbench
from tests.support import DATA, TOY, TOY_SUITE, XBENCH, assert_refused, written, xbench_command
from tests.tools.profiler.test_core import Toy, ToyProbe
from xbench.errors import InputError
from xbench.results.overwriting import Kind, require_replaceable
from xbench.tools.profiler import profile as profiler

RESULT = (DATA / "result-v1.json").read_text()
SCRIPT = '"""Time one call, as xbench did. It needs only numpy."""\n'
SUITE = "# Imported from m.onnx by `xbench import`.\nname: m\n"
MODEL = "def net(x):\n    return x\n"
ON_TOY = "--framework toy --plugin toy.plugin"


def contents(folder):
    files = (file for file in folder.iterdir() if file.is_file())
    return {file.name: file.read_bytes() for file in files}


@contextmanager
def refused(folder, phrase):
    before = contents(folder)
    with pytest.raises(InputError, match=phrase):
        yield
    assert contents(folder) == before


def save_onnx(path, in_attribute=False):
    """Its weights are in weights.bin."""
    weights = numpy_helper.from_array(np.arange(12, dtype=np.float32).reshape(4, 3), "w")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    if in_attribute:
        nodes.insert(0, helper.make_node("Constant", [], ["w"], value=weights))
    graph = helper.make_graph(
        nodes,
        "m",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 4])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 3])],
        [] if in_attribute else [weights],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8),
        path,
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
        convert_attribute=True,
    )
    return path


@pytest.mark.parametrize("kind", Kind)
@pytest.mark.parametrize(
    ("name", "content", "replaced_by"),
    [
        ("mine.py", MODEL, []),
        ("MINE.PY", MODEL, []),
        ("__init__.py", "", []),
        ("mine.yaml", TOY_SUITE, []),
        ("mine.Yml", TOY_SUITE, []),
        ("quoting.py", MODEL + SCRIPT, []),
        ("ported.yaml", "# Imported from Caffe.\n# Not by `xbench import`.\n", []),
        ("script.py", SCRIPT, [Kind.SCRIPT]),
        ("suite.yaml", SUITE, [Kind.SUITE]),
        ("windows.yaml", "\ufeff" + SUITE.replace("\n", "\r\n"), [Kind.SUITE]),
        ("result.json", RESULT, [Kind.RESULT]),
        ("result.yaml", RESULT, [Kind.RESULT]),
        ("truncated.json", RESULT[:200], [Kind.RESULT]),
        ("report.md", "# A report\n", [Kind.SCRIPT, Kind.SUITE, Kind.OTHER]),
        ("empty.json", "", list(Kind)),
    ],
    ids=lambda value: value if isinstance(value, str) and re.fullmatch(r"[\w.]+", value) else "",
)
def test_what_replaces_what(name, content, replaced_by, kind, tmp_path):
    file = written(tmp_path, content, name)
    if kind in replaced_by:
        require_replaceable(file, kind)
    else:
        with refused(tmp_path, f"{name}: this would overwrite .*choose another --output"):
            require_replaceable(file, kind)


@pytest.mark.parametrize("spelling", ["data.bin", "soft", "hard", "missing/../data.bin"])
def test_an_input_by_any_name(spelling, tmp_path):
    data = written(tmp_path, "data", "data.bin")
    (tmp_path / "soft").symlink_to(data)
    (tmp_path / "hard").hardlink_to(data)
    with refused(tmp_path, "an input"):
        require_replaceable(tmp_path / spelling, Kind.OTHER, [None, "cifar10", object(), data])


@pytest.mark.parametrize("spelling", ["link.txt", "missing/../mine.py"])
def test_a_source_file_by_any_name(spelling, tmp_path):
    (tmp_path / "link.txt").symlink_to(written(tmp_path, MODEL, "mine.py"))
    with refused(tmp_path, "xbench did not write"):
        require_replaceable(tmp_path / spelling, Kind.OTHER)


@pytest.mark.parametrize(
    ("source", "file"),
    [
        ("pack/timed.py:build", "timed.py"),
        ("pack.timed:build", "timed.py"),
        ("pack:build", "__init__.py"),
    ],
)
def test_the_file_of_a_source_is_an_input(source, file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pack").mkdir()
    script = written("pack", SCRIPT, file)
    with refused(tmp_path / "pack", "an input"):
        require_replaceable(script, Kind.SCRIPT, [source])


@pytest.mark.parametrize("in_attribute", [False, True])
def test_the_external_data_of_a_model_is_an_input(in_attribute, tmp_path):
    model = save_onnx(tmp_path / "m.onnx", in_attribute)
    with refused(tmp_path, "an input"):
        require_replaceable(tmp_path / "weights.bin", Kind.SUITE, [model])
    damaged = written(tmp_path, "no model", "damaged.onnx")
    require_replaceable(written(tmp_path, SUITE), Kind.SUITE, [model, damaged])


@pytest.mark.skipif(os.geteuid() == 0, reason="root reads every file")
def test_a_file_that_cannot_be_read_may_be_anything(tmp_path):
    file = written(tmp_path, RESULT, "result.json")
    file.chmod(0o200)
    with pytest.raises(InputError, match="cannot be read"):
        require_replaceable(file, Kind.OTHER)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A user's folder, with a result of its suite."""
    folder = tmp_path_factory.mktemp("project")
    suite, plugin = written(folder, TOY_SUITE), shutil.copy(TOY, folder / "toy.plugin")
    written(folder, MODEL, "mine.py")
    written(folder, "", "empty.npy")
    written(folder, RESULT, "other.json")
    save_onnx(folder / "m.onnx")
    targets = ["toy", "toy:env.FAULT=slow:label=slow"]
    xbench.run(suite, targets, plugin=plugin, threads=1, quick=True, output=folder / "in.json")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "output", "phrase"),
    [
        (f"run suite.yaml {ON_TOY}", "suite.yaml", "an input"),
        (f"run suite.yaml {ON_TOY}", "toy.plugin", "an input"),
        (f"run suite.yaml {ON_TOY} --data empty.npy", "empty.npy", "an input"),
        (f"run m.onnx {ON_TOY}", "weights.bin", "an input"),
        (f"run mine.py:net {ON_TOY}", "mine.py", "an input"),
        ("run --resume in.json", "suite.yaml", "not an xbench result"),
        (f"tune suite.yaml {ON_TOY}", "mine.py", "not an xbench result"),
        ("race mine.py:net --input 4", "mine.py", "an input"),
        ("explain in.json", "toy.plugin", "an input"),
        ("explain in.json", "mine.py", "not an xbench result"),
        ("report in.json --format csv", "in.json", "an input"),
        ("report in.json --format csv --plugin toy.plugin", "toy.plugin", "an input"),
        ("report in.json --format csv", "suite.yaml", "xbench did not write"),
        ("compare in.json --format table", "in.json", "an input"),
        ("compare in.json --format table", "other.json", "a result"),
        ("compare in.json --format table", "mine.py", "xbench did not write"),
        ("import m.onnx", "weights.bin", "an input"),
        ("import m.onnx", "suite.yaml", "xbench did not write"),
        ("import m.onnx", "in.json", "a result"),
        ("repro in.json", "mine.py", "xbench did not write"),
        ("repro in.json", "toy.plugin", "an input"),
        ("repro in.json", "other.json", "a result"),
    ],
)
def test_each_command_refuses(command, output, phrase, project):
    before = contents(project)
    finished = xbench_command(*command.split(), "--output", output, cwd=project)
    assert_refused(finished, f"{output}: this would overwrite", phrase, "choose another --output")
    assert contents(project) == before


@pytest.mark.slow
def test_import_replaces_its_own_suite_though_a_long_name_wraps_the_comment(tmp_path):
    model = save_onnx(tmp_path / f"{'long' * 30}.onnx")
    for batch in (2, 3):
        finished = xbench_command(
            "import", model, "--batch", batch, "--output=m.yaml", cwd=tmp_path
        )
        assert finished.returncode == 0, finished.stderr
        assert xbench.load_suite(tmp_path / "m.yaml").batch == batch


@pytest.mark.slow
def test_repro_replaces_its_own_script(project, tmp_path):
    script = tmp_path / "row.py"
    for layer in ("first", "second"):
        arguments = ["--only", layer, "--layer", layer, "--framework", "toy", "--output", script]
        finished = xbench_command("repro", project / "in.json", *arguments)
        assert finished.returncode == 0, finished.stderr
        assert layer in script.read_text()


def test_resume_updates_its_result_in_place(project, tmp_path):
    result = shutil.copy(project / "in.json", tmp_path)
    assert xbench.run(resume=result, output=result).rows == xbench.load_result(result).rows


@pytest.mark.slow
def test_explain_updates_its_result_in_place(project, tmp_path):
    result = shutil.copy(project / "in.json", tmp_path)
    finished = xbench_command("explain", result, "--output", result)
    assert finished.returncode == 0, finished.stderr
    assert any("findings" in row for row in xbench.load_result(result).rows)


@pytest.mark.parametrize("name", ["out[1].json.log", "out[1].1.1.first-forward-toy.prof"])
def test_the_files_beside_a_result(name, tmp_path):
    suite, side = written(tmp_path, TOY_SUITE), written(tmp_path, RESULT, name)
    options = {"plugin": TOY, "host_profile": True, "output": tmp_path / "out[1].json"}
    with refused(tmp_path, f"{re.escape(name)}: this would overwrite a result"):
        xbench.run(suite, "toy", **options)
    side.unlink()
    side.symlink_to(suite)
    with refused(tmp_path, f"{re.escape(name)}: this would overwrite an input"):
        xbench.run(suite, "toy", **options)


def test_a_stream_takes_a_result_and_gets_no_files_beside_it(tmp_path):
    (stream := tmp_path / "null").symlink_to(os.devnull)
    options = {"plugin": TOY, "quick": True, "only": "first", "host_profile": True}
    result = xbench.run(written(tmp_path, TOY_SUITE), "toy", output=stream, **options)
    assert [profile["file"] for profile in result["host_profiles"]] == [None]
    assert list(contents(tmp_path)) == ["suite.yaml"]


def test_standard_output_may_be_a_pipe_or_a_new_file_of_any_name(project, tmp_path):
    arguments = ["report", project / "in.json", "--format=csv", "--output=/dev/stdout"]
    piped = xbench_command(*arguments)
    assert "second" in piped.stdout
    with (tmp_path / "rows.yaml").open("wb") as file:
        subprocess.run([*XBENCH, *arguments], stdout=file, check=True)
    assert (tmp_path / "rows.yaml").read_text() == piped.stdout


def test_a_result_is_not_saved_over_an_empty_module(tmp_path):
    module = written(tmp_path, "", "__init__.py")
    with refused(tmp_path, "xbench did not write; delete it, or choose another path"):
        xbench.load_result(DATA / "result-v1.json").save(module)


def test_a_profile_and_its_trace(tmp_path, monkeypatch):
    probe = ToyProbe(model := Toy(1))
    monkeypatch.setattr(profiler, "_probe_for", lambda _: probe)
    mine, trace = written(tmp_path, MODEL, "train.py"), tmp_path / "trace.json"
    with refused(tmp_path, "xbench did not write.*another `trace`"):
        xbench.profile(model, trace=mine)
    for _ in range(2):
        with xbench.profile(model, trace=trace) as profile:
            probe.call(model)
    for file in (mine, trace):
        with refused(tmp_path, "not an xbench result"):
            profile.save(file)
    with pytest.raises(InputError, match="a result"), xbench.profile(model, trace=trace):
        trace.write_text(RESULT)
    assert trace.read_text() == RESULT
    with refused(tmp_path, "a result; choose another `trace`"):
        xbench.profile(model, trace=trace)
