import pytest

from tests.support import DATA, written
from xbench import InputError
from xbench.engine.options import Options
from xbench.workloads.suite.setup import set_up


def targets(*frameworks, suite="cifar10", **options):
    return set_up([suite], Options.read({"frameworks": frameworks, **options})).targets


def test_ids_hold_the_full_name_and_the_sorted_settings():
    found = targets(
        "tf:xla,torch,torch", "torch:threads=1:dtype=bfloat16", "torch", "jax:label=new"
    )
    assert [target.id for target in found] == [
        "tensorflow:compile",
        "torch",
        "torch#2",
        "torch:dtype=bfloat16:threads=1",
        "torch#3",
        "new",
    ]
    assert [target.mode for target in found[::5]] == ["compile", "compile"]


def test_every_installed_framework_is_the_default():
    assert [target.id for target in targets()][:3] == ["torch", "jax", "tensorflow"]


def test_a_target_beats_a_flag():
    assert [t.device for t in targets("torch,torch:device=cpu", device="cuda")] == ["cuda", "cpu"]


def test_a_suite_names_targets_whose_values_hold_commas():
    plain, tuned = targets(suite=DATA / "suite-v1.yaml")
    assert (plain.id, tuned.id, tuned.env) == ("plain", "tuned", {"XLA_FLAGS": "--a=1,--b=2"})
    assert targets("tuned", suite=DATA / "suite-v1.yaml") == [tuned]


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("troch", "did you mean 'torch'"),
        ("torch:compiled", "did you mean 'compile'"),
        ("torch:bfloat16", "write dtype=bfloat16"),
        ("torch:thread=1", "did you mean 'threads'"),
        ("torch:threads=0", "greater than or equal to 1"),
        ("torch:threads=9999", "CPUs here"),
        ("torch:plugin=absent.py", "no such plugin file"),
        ("torch:python=/absent/python", "python3 -m venv"),
    ],
)
def test_a_bad_target_gets_its_fix(text, fix):
    with pytest.raises(InputError, match=fix):
        targets(text)


def test_a_framework_that_is_not_installed_gets_its_command(tmp_path):
    plugin = written(
        tmp_path,
        "from xbench.plugin import Framework, hookimpl\n"
        "@hookimpl\n"
        "def xbench_frameworks():\n"
        "    return [Framework(name='far', adapter='a:B', requires=['far'], packages=['far-ml'])]",
        "far.py",
    )
    with pytest.raises(
        InputError, match=r"far is not installed; run: .*python.* -m pip install far-ml"
    ):
        targets("far", plugin=plugin)
