import json

import pytest

import xbench
from tests.support import DATA, ROOT, TOY, TOY_SUITE, assert_refused, written, xbench_command
from xbench import InputError, Layer
from xbench.plugin.discovery import Plugins

FRAMEWORK = """
from xbench.plugin import Framework, hookimpl
@hookimpl
def xbench_frameworks():
    return [Framework(name="hollow", adapter="absent_module:Adapter")]
"""
NEW_OP = """
from xbench.plugin import Op, hookimpl

class Power(Op):
    name = "power"
    exponent: int = 2

    def forward(self, inputs, weights):
        return inputs[0] ** self.exponent

    def backward(self, dy, inputs, weights):
        return [dy * self.exponent * inputs[0] ** (self.exponent - 1)], {}

@hookimpl
def xbench_ops():
    return [Power]

@hookimpl
def xbench_kernels(framework):
    return {"power": lambda x, *, exponent: x**exponent} if framework == "torch" else {}
"""


def install(folder, **modules):
    """Make each module a plugin that is found by its entry point."""
    metadata = folder / "plugins-1.0.dist-info"
    metadata.mkdir()
    written(metadata, "Name: plugins\nVersion: 1.0\n", "METADATA")
    written(metadata, "[xbench]\n" + "".join(f"{m} = {m}\n" for m in modules), "entry_points.txt")
    for name, source in modules.items():
        written(folder, source, f"{name}.py")
    return {"PYTHONPATH": str(folder)}


@pytest.mark.slow
def test_broken_plugins_never_stop_the_others(tmp_path):
    env = install(
        tmp_path,
        toy=TOY.read_text(),
        raises="raise OSError('bad wheel')",
        exits="raise SystemExit",
        future="XBENCH_API = 99",
        hollow=FRAMEWORK,
    )
    listed = " ".join(xbench_command("list", env=env).stdout.split())
    for phrase in (
        "toy 1.0",
        "bad wheel",
        "upgrade xbench",
        "No module named 'absent_module'",
        "resnet50",
    ):
        assert phrase in listed
    suite = written(tmp_path, TOY_SUITE)
    finished = xbench_command("run", suite, "--quick", "--only", "first", env=env, cwd=tmp_path)
    assert finished.returncode == 0
    assert "Left out hollow" in finished.stderr
    assert all(name in finished.stdout for name in ("torch eager", "jax compile", "toy eager"))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def f(:", "SyntaxError"),
        ("x = 1", "no hook"),
        (FRAMEWORK.replace("works()", "work()"), "unknown hook"),
    ],
)
def test_a_bad_plugin_file_is_refused(source, cause, tmp_path):
    with pytest.raises(InputError, match=f"p.py: .*{cause}"):
        Plugins([written(tmp_path, source, "p.py")])


def test_a_plugin_adds_an_op_that_is_checked_like_any_other(tmp_path):
    layer = Layer(name="cube", op="power", input=[8], exponent=3)
    plugins = [written(tmp_path, NEW_OP, "p.py"), TOY]
    rows = xbench.run(layer, "torch,toy", plugin=plugins, quick=True).rows
    assert [(row["status"], row["check"]) for row in rows] == [
        ("ok", "exact"),
        ("unsupported", None),
    ] * 2


def test_a_kernel_for_a_misspelt_op_does_not_leave_the_original_racing(tmp_path):
    source = NEW_OP.replace('{"power"', '{"rellu"').replace('"torch"', '"toy"')
    with pytest.raises(InputError, match="did you mean 'relu'"):
        xbench.run("dispatch", f"toy:plugin={written(tmp_path, source, 'p.py')}", plugin=TOY)


FORMAT = (ROOT / "examples" / "my_format.py").read_text()


@pytest.mark.slow
def test_a_packaged_plugin_adds_an_op_and_a_format(tmp_path):
    env = install(tmp_path, power=NEW_OP, lines=FORMAT)
    suite = written(tmp_path, "benchmarks: [{name: square, op: power, input: [8]}]")
    for command in (
        ["run", suite, "--framework", "torch", "--quick", "--output", "r.json"],
        ["report", "r.json", "--output", "r.jsonl"],
    ):
        assert xbench_command(*command, env=env, cwd=tmp_path).returncode == 0
    rows = [json.loads(line) for line in (tmp_path / "r.jsonl").read_text().splitlines()]
    assert [(row["op"], row["status"]) for row in rows] == [("power", "ok")] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('["rows"]', '["rose"]', "raised KeyError"),
        ('return "".join', "return list", "not text"),
        ('name="jsonl"', 'name="csv"', "is taken"),
        ("XBENCH_API = 1", "XBENCH_API = 2", "plugin API 2, and this xbench has 1; upgrade xbench"),
        ("XBENCH_API = 1", "XBENCH_API = 0", "upgrade the plugin"),
    ],
)
def test_a_faulty_format_is_refused_and_overwrites_nothing(old, new, cause, tmp_path):
    plugin, output = (
        written(tmp_path, FORMAT.replace(old, new), "p.py"),
        written(tmp_path, "kept", "r.jsonl"),
    )
    result = DATA / "result-v1.json"
    assert_refused(xbench_command("report", result, "--plugin", plugin, "--output", output), cause)
    assert output.read_text() == "kept"


def test_a_plugins_op_keeps_a_name_that_was_built_in_later(tmp_path):
    source = (ROOT / "examples/my_op.py").read_text().replace('"elu"', '"clone"')
    assert Plugins([str(written(tmp_path, source, "p.py"))]).ops["clone"].__name__ == "Elu"


@pytest.mark.parametrize("name", ["relu", "transpose"])
def test_a_plugin_cannot_replace_an_op_that_xbench_inserts_itself(name, tmp_path):
    plugin = written(tmp_path, NEW_OP.replace('name = "power"', f'name = "{name}"'), "p.py")
    with pytest.raises(InputError, match=f"the name '{name}' is taken"):
        _ = Plugins([plugin]).ops


@pytest.mark.slow
def test_a_plugins_attributes_may_have_everyday_names(tmp_path):
    attributes = dict.fromkeys(("domain", "scheme", "kinds", "caches", "inference_only"), 3)
    fields = "".join(f"    {name}: int = 1\n" for name in attributes)
    plugin = written(tmp_path, NEW_OP.replace("    exponent:", fields + "    exponent:"), "p.py")
    layer = Layer(op="power", input=[8], **attributes)
    result = xbench.run(layer, "torch", plugin=plugin, phase="forward", quick=True)
    assert [row["status"] for row in result.rows] == ["ok"]
