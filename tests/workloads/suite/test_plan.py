import pytest

from xbench import InputError, Layer, Suite
from xbench.engine.options import Options
from xbench.workloads.suite.setup import set_up


def planned(*sources, **given):
    options = Options.read({"frameworks": "torch", **given})
    setup = set_up(sources, options)
    return setup.workload.rows


def test_cifar10_has_its_rows_and_costs():
    rows = {(row.layer, row.case.phase): row.case for row in planned("cifar10")}
    assert len(rows) == 32
    assert rows["conv2", "forward"].flops == 3_171_942_400
    assert rows["conv2", "backward"].flops == 2 * 3_171_942_400
    assert rows["conv1", "backward"].variables == ["conv2d.weight", "conv2d.bias"]
    assert rows[None, "step"].flops == sum(case.flops for (layer, _), case in rows.items() if layer)


def test_equal_layers_are_measured_once():
    rows = [row for row in planned("resnet50", phase="forward") if row.op == "conv2d"]
    assert (len(rows), len({row.identity for row in rows})) == (53, 23)


def test_benchmarks_are_chosen_by_number_name_or_glob_and_one_offs_always_run():
    rows = planned("i3x8,k2x3", "convnet", "feed", only=["1,L5", "class*"], phase="forward")
    names = list(dict.fromkeys(row.benchmark.family for row in rows))
    assert names == ["i3x8,k2x3", "L1", "L5", "classifier"]


def test_choosing_layers_leaves_out_the_whole_network():
    rows = planned("nested", layer="features,5", phase="backward_weights")
    assert [row.layer for row in rows] == ["features/conv", "features/dense", "head"]


def test_a_group_is_timed_as_one_call_on_request():
    rows = [row for row in planned("nested", whole="features") if row.scope == "group"]
    assert [(row.layer, row.case.phase, len(row.case.graph.nodes)) for row in rows] == [
        ("features", "forward", 4),
        ("features", "backward", 4),
    ]


def test_a_feed_counts_in_the_whole_network_and_not_in_its_layers():
    rows = planned("feed", only="classifier[feed=new]", phase="forward")
    assert [(row.layer, row.case.feed) for row in rows] == [
        ("feed", "new"),
        ("flatten_1", "resident"),
        ("dense", "resident"),
        ("loss", "resident"),
        (None, "new"),
    ]


def test_two_suites_may_share_a_benchmarks_name():
    suites = [Suite(name=n, benchmarks=[Layer(name="x", op="relu", input=[2])]) for n in "ab"]
    assert [row.layer for row in planned(*suites, phase="forward")] == ["a/x", "b/x"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"only": "6"}, "no benchmark number 6"),
        ({"layer": "L11"}, "did you mean 'L1'"),
        ({"whole": "x"}, "unknown group"),
        ({"phase": "step"}, "a Layer has no step"),
        ({"phase": "backwards"}, "did you mean 'backward'"),
        ({"interval": "5"}, "such as 5%"),
        ({"quick": True, "rounds": 3}, "drop one"),
        ({"round": 3}, "did you mean 'rounds'"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        planned("convnet", **options)


def test_inference_overrides_the_suite():
    setup = set_up(["cifar10"], Options.read({"frameworks": "torch", "inference": True}))
    rows = setup.workload.rows
    assert {row.case.phase for row in rows} == {"forward"}
    assert not any(row.case.graph.random for row in rows)
