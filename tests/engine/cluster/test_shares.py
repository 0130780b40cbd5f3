import json

from hypothesis import given
from hypothesis import strategies as st

import xbench
from tests.support import DATA
from xbench.engine.cases import Selection
from xbench.engine.cluster.choice import alike
from xbench.engine.cluster.shares import split
from xbench.engine.options import Options
from xbench.workloads.suite.plan import plan
from xbench.workloads.suite.setup import set_up
from xbench.workloads.suite.workload import SuiteWorkload


def benchmarks_of(points):
    layers = [{"op": "dense", "name": "fc", "units": 2}, "relu"]
    network = xbench.Network(name="net", input=[4], layers=layers, sweep={"batch": f"1..{points}"})
    other = xbench.Layer(name="other", op="relu", input=[4])
    suite = xbench.Suite(name="s", benchmarks=[network, other])
    return set_up([suite], Options(frameworks=["torch"])).workload.benchmarks


@given(st.integers(1, 60), st.integers(1, 9))
def test_every_benchmark_is_in_one_share_and_every_node_gets_work(points, nodes):
    benchmarks = benchmarks_of(points)
    shares = split(SuiteWorkload(benchmarks, Selection()).case_ids(), nodes)
    assert [name for share in shares for name in share.benchmarks] == [b.name for b in benchmarks]
    assert len(shares) >= min(nodes, len(benchmarks))
    assert max(len(share.cases) for share in shares) < 128 + 6


def test_a_share_plans_the_rows_that_the_whole_run_does():
    benchmarks = benchmarks_of(2)
    whole = plan(benchmarks, Selection(["fc,other"]))
    parts = [row for b in benchmarks for row in plan([b], Selection(["fc,other"], lenient=True))]
    assert list(map(str, parts)) == list(map(str, whole))


def survey(cpu="a", targets=2, release=xbench.__version__):
    records = json.loads((DATA / "result-v1.json").read_text())["targets"]
    failures = {record["id"]: "not installed" for record in records[targets:]}
    return {
        "xbench": release,
        "machine": {"cpu": cpu},
        "records": records[:targets],
        "failures": failures,
    }


def test_the_largest_group_of_equal_nodes_that_runs_every_target_is_used():
    surveys = {1: survey("b"), 2: survey(), 3: survey()}
    surveys |= {n: survey(targets=1) for n in (4, 5, 6)} | {
        n: survey(release="9") for n in (7, 8, 9)
    }
    nodes, others = alike(surveys, None)
    assert nodes == [2, 3]
    assert others[1] == "its machine's cpu is b, not a"
    assert others[4] == "jax: not installed"
    assert others[7].startswith("its xbench version is 9")
    assert alike({7: surveys[7]}, None)[0] == []
