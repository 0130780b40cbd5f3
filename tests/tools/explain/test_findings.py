"""From made-up measurements to what is said about them."""

from dataclasses import replace
from random import Random
from types import SimpleNamespace

import pytest

import xbench
from xbench.engine.trials import measurement
from xbench.engine.workers.messages import KernelTime, Listed
from xbench.engine.workers.usage import Usage
from xbench.graph.phase import HALVES_OF_BACKWARD, Phase
from xbench.lowering.case import Case
from xbench.ops import BUILTIN_OPS
from xbench.spec.resolve import resolve
from xbench.spec.targets import Target
from xbench.tools.explain.experiments import experiments
from xbench.tools.explain.findings import findings
from xbench.tools.explain.ratios import Ratio
from xbench.tools.explain.study import Study, StudyRunner, Timing

TARGETS = [Target(name, "toy", "eager", "cpu", 2) for name in ("slow", "fast")]
PEAKS = {"cpu": {"flops_per_second": 1e11, "bytes_per_second": 1e10}}
PRODUCT = KernelTime("product", "float32", False, 1.0, 1)


def case_of(**keys):
    ((benchmark,),) = resolve(xbench.Suite(benchmarks=[xbench.Layer(**keys)]), BUILTIN_OPS)
    return Case(benchmark.graph, Phase.BACKWARD)


CASE = case_of(op="conv2d", input=[32, 8, 8], filters=32, kernel=3, padding="full", batch=8)


def timing(slow, fast, busy=(2, 2), case=CASE):
    measured = measurement(case, "", TARGETS)
    for record, seconds, cores in zip(measured.records.values(), (slow, fast), busy, strict=True):
        record.samples, record.usage = [[seconds]] * 5, Usage(1, 1.0, cores)
    return Timing(measured)


def study(slow, *kernels, busy=(2, 2), **others):
    profiles = [Listed(kernels=list(kernels), seconds=slow), Listed(kernels=[PRODUCT], seconds=1)]
    return Study(TARGETS, timing(slow, 1, busy), profiles, [{}, {}], **others)


def causes(made):
    return [finding["topic"] for finding in findings(made, PEAKS) if finding["cause"]]


def taking(seconds, **changes):
    return PRODUCT._replace(seconds=seconds, **changes)


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        (study(1.05, taking(1.05)), []),
        (study(3, taking(3)), []),
        (study(3, PRODUCT, taking(2, name="move", copies=True), busy=(1, 2)), ["copy"]),
        (study(3, taking(2, dtype="float64"), taking(1, dtype="float64", copies=True)), ["dtype"]),
        (study(3, PRODUCT, busy=(1.3, 2)), ["dispatch"]),
        (study(2, taking(2), busy=(1, 2)), ["threads"]),
        (study(30, taking(30), busy=(1, 2)), []),
    ],
)
def test_each_cause_is_told_from_the_others(made, expected):
    assert causes(made) == expected


def test_a_gradient_is_a_cause_only_if_its_ratio_stands_out():
    def halves(*times):
        return dict(zip(HALVES_OF_BACKWARD, (timing(*pair) for pair in times), strict=True))

    assert causes(study(5, taking(5), halves=halves((1, 0.5), (4, 0.5)))) == ["weight_gradient"]
    assert causes(study(5, taking(5), halves=halves((4, 0.5), (1, 0.5)))) == ["input_gradient"]
    assert causes(study(5, taking(5), halves=halves((1, 0.2), (4, 0.8)))) == []


def test_an_experiment_is_a_cause_only_if_it_closes_the_gap():
    tried = {experiment.condition: experiment for experiment in experiments(CASE, TARGETS)}
    outcomes = [
        (tried["with `padding: valid`"], timing(3, 1)),
        (tried["with both in float64"], timing(80, 40)),
        (tried["with `bias: false`"], timing(38, 1)),
    ]
    made = study(39, taking(39), reference=timing(39, 1), outcomes=outcomes)
    assert causes(made) == ["padding"]
    texts = {finding["topic"]: finding["text"] for finding in findings(made, PEAKS)}
    assert texts["padding"].startswith("The ratio goes from 39") and "to 3.0" in texts["padding"]
    assert "`bias: false`" in texts["unmoved"] and "float64" in texts["dtype"]


def test_memory_is_told_from_arithmetic():
    moved = Study(TARGETS[:1], timing(1, 1, case=case_of(op="relu", input=[99])), [None], [{}])
    del moved.whole.measured.records["fast"]
    assert "memory" in [finding["topic"] for finding in findings(moved, PEAKS)]
    assert "arithmetic" in [finding["topic"] for finding in findings(study(3, taking(3)), PEAKS)]


def test_each_experiment_changes_one_thing():
    tried = list(experiments(CASE, TARGETS))
    assert [e.topic for e in tried] == ["threads", "layout", "dtype", "padding", "padding", "bias"]
    assert [e.case.output_shape[2] for e in tried] == [10, 10, 10, 6, 8, 10]
    assert [replace(t, id="") for t in tried[0].targets] == [
        replace(t, id="", threads=1) for t in TARGETS
    ]


def test_noise_is_seldom_a_gap_though_it_is_looked_at_after_every_round():
    def is_ever_a_gap(seed, noise, shift=0.0):
        random = Random(seed)
        logs = [random.gauss(shift, noise) for _ in range(10)]
        return any(Ratio(logs[:n]).is_gap for n in range(1, 11))

    for noise in (0.05, 0.2):
        assert sum(is_ever_a_gap(seed, noise) for seed in range(1000)) <= 10
    assert sum(is_ever_a_gap(seed, 0.2, 0.7) for seed in range(1000)) > 990


@pytest.mark.parametrize(
    ("workers", "listed", "left"),
    [
        ([1.05, 1], 1.05, 1),
        ([0.6, 1.5, 0.95, 1], 0.95, 1),
        ([2, 1.3, 0.5, 3, 1], 1.3, 1),
    ],
)
def test_the_profile_is_of_the_worker_most_like_the_row(workers, listed, left):
    row, speeds = 0.125, list(workers)

    def ask(request):
        return Listed(kernels=[taking(row * speeds[0])], seconds=row * speeds[0])

    def take_round(cases, progress, checker):
        for record in (record for case in cases for record in case.records.values()):
            record.samples.append([row])

    client = SimpleNamespace(ask=ask, end_worker=lambda: speeds.pop(0))
    trials = SimpleNamespace(fleet=SimpleNamespace(by_id={"slow": client}), take_round=take_round)
    made = StudyRunner(trials, "", {"slow": row}, print).study(CASE, TARGETS[:1])
    assert made.profiles[0].kernels == [taking(row * listed)]
    assert len(speeds) == left
