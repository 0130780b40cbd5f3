import pytest

import xbench
from tests.support import assert_refused, written, xbench_command

MODELS = """
def raises():
    raise RuntimeError("no\\nweights")

def number():
    return 3

def small():
    import torch

    print("building")
    return torch.nn.Linear(4, 2)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models.py").write_text(MODELS)
    (tmp_path / "broken.py").write_text("import absent_dependency")
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        ("absent:build", "no module named 'absent'"),
        ("broken:build", "absent_dependency"),
        ("models:smal", "did you mean 'small'"),
        ("models:raises", "RuntimeError: no weights"),
        ("models.py:number", "it returns 3"),
        ("models", "module:function"),
        ("absent.onnx", "cannot be read"),
    ],
)
def test_a_bad_source_gives_one_line(folder, source, phrase):
    finished = xbench_command("import", source, "--input=4", "--output=suite.yaml", cwd=folder)
    assert_refused(finished, source, phrase)
    assert finished.stderr.count("\n") == 1
    assert not (folder / "suite.yaml").exists()


def test_the_output_cannot_replace_a_model(folder):
    finished = xbench_command("import", "models:small", "--output=models.py", cwd=folder)
    assert_refused(finished, "--output")
    assert (folder / "models.py").read_text() == MODELS


@pytest.mark.slow
def test_a_function_in_the_current_folder(folder):
    finished = xbench_command("import", "models:small", "--input=4", "--output=s.yaml", cwd=folder)
    assert finished.returncode == 0, finished.stderr
    assert "10 parameters" in finished.stdout
    assert "building" not in finished.stdout
    assert xbench.load_suite(folder / "s.yaml").name == "small"


def test_a_suite_takes_no_input():
    with pytest.raises(xbench.InputError, match="drop it"):
        xbench.run("cifar10", input=(3, 32, 32))


@pytest.mark.slow
def test_run_imports_a_function_in_one_step(folder):
    options = ["--input=4", "--batch=3", "--framework=torch", "--quick", "--output=r.json"]
    finished = xbench_command("run", "models.py:small", *options, cwd=folder)
    assert finished.returncode == 0, finished.stderr
    rows = xbench.load_result(folder / "r.json").rows
    assert {(row["status"], row["batch"]) for row in rows} == {("ok", 3)}


def test_an_import_turns_usage_reports_off(tmp_path):
    names = ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT")
    source = f"import os\ndef build():\n    raise ValueError([os.environ[n] for n in {names}])\n"
    written(tmp_path, source, "model.py")
    arguments = ("import", "model.py:build", "--input", "4", "--output", "model.yaml")
    finished = xbench_command(*arguments, cwd=tmp_path, env=dict.fromkeys(names, ""))
    assert_refused(finished, "['1', '1']")
