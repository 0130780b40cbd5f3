import pytest

import xbench
from tests.support import DATA, TOY, find_row
from xbench import Layer
from xbench.engine import calibration
from xbench.engine.records import Measurement, Record
from xbench.engine.warnings import flag, warnings_for
from xbench.engine.workers.usage import Usage
from xbench.host.load import Load
from xbench.spec.targets import Target


@pytest.mark.parametrize(
    ("seconds", "usage", "dtype", "expected"),
    [
        (10.0, {}, None, set()),
        (1.5, {}, None, {"dispatch"}),
        (0.01, {}, None, {"dispatch", "impossible"}),
        (10.0, {}, "float16", {"float16"}),
        (
            10.0,
            {"page_faults": 9999, "system_seconds": 5, "user_seconds": 5},
            None,
            {"page_faults"},
        ),
        (10.0, {"user_seconds": 40}, None, {"threads"}),
    ],
)
def test_each_doubt_is_flagged(seconds, usage, dtype, expected):
    record = Record(samples=[[seconds]], usage=Usage(calls=1, seconds=seconds, **usage))
    target = Target("t", "toy", "eager", "cpu", threads=2, dtype=dtype)
    flag(Measurement(calibration.large_product(), "it", {"t": record}), target, {"forward": 1.0})
    assert record.flags == expected


def test_drift_is_a_common_trend_over_rounds():
    row = {**xbench.load_result(DATA / "result-v1.json").rows[0], "flags": []}
    assert warnings_for([{**row, "samples": [[1.0], [1.2], [1.1], [1.2], [1.0]]}]) == []
    (warning,) = warnings_for([{**row, "samples": [[1.0], [1.0], [1.1], [1.3], [1.3]]}])
    assert "drifted by +30%" in warning


def test_a_missing_sync_shows_as_a_time_that_no_hardware_allows():
    layer = Layer(name="it", op="dense", input=[1024], units=1024, batch=1024, train=False)
    result = xbench.run(layer, "toy,toy:env.FAULT=no_sync:label=lazy", plugin=TOY, quick=True)
    assert "impossible" not in find_row(result.rows, target="toy")["flags"]
    assert any("Faster than the hardware" in text and "sync" in text for text in result.warnings)


def test_page_faults_and_peak_memory_are_counted():
    layer = Layer(name="it", op="tanh", input=[8], train=False)
    calm, hungry = xbench.run(layer, "toy,toy:env.FAULT=page_faults", plugin=TOY, quick=True).rows
    assert calm["page_faults"] < 1 < hungry["page_faults"]
    assert calm["peak_bytes"] < 2**22
    assert hungry["peak_bytes"] == pytest.approx(2**26, rel=0.1)


def test_a_warning_tells_equal_layers_of_two_benchmarks_apart():
    row = {**xbench.load_result(DATA / "result-v1.json").rows[0], "flags": ["load"]}
    (warning,) = warnings_for([{**row, "benchmark": name, "samples": []} for name in "ab"])
    assert "(a conv1 forward on torch, b conv1 forward on torch)" in warning


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        ({}, set()),
        ({"other_seconds": 0.9}, {"load"}),
        ({"stolen_seconds": 0.9}, {"steal"}),
        ({"other_seconds": 0.1, "stolen_seconds": 0.1}, set()),
        # The system counts in ticks, which over many short readings add up to this much by chance.
        ({"other_seconds": 0.3, "readings": 100}, set()),
    ],
)
def test_other_programs_are_told_from_a_hosts_stolen_time(load, expected):
    record = Record(samples=[[10.0]], usage=Usage(calls=1, seconds=10.0, user_seconds=10.0))
    measurement = Measurement(calibration.large_product(), "it", {"t": record})
    measurement.load = Load(seconds=1.0, cpu_seconds=2.0, **load)
    flag(measurement, Target("t", "toy", "eager", "cpu", threads=2), {})
    assert record.flags == expected


def test_a_stall_in_most_rounds_is_warned_of():
    usage = Usage(calls=1, seconds=10.0, user_seconds=10.0)
    once, always = (Record(samples=[[10.0]] * 3, usage=usage, stalls=[0.25] * n) for n in (1, 3))
    for record in (once, always):
        measurement = Measurement(calibration.large_product(), "it", {"t": record})
        flag(measurement, Target("t", "toy", "eager", "cpu", threads=2), {})
    assert (once.flags, always.flags) == (set(), {"stall"})
    assert always.readings["stall_seconds"] == 0.25


def test_dispatch_is_warned_of_only_where_it_decides_the_answer():
    rows = xbench.load_result(DATA / "result-v1.json").rows

    def warnings(*layers):
        return warnings_for([{**r, "flags": ["dispatch"] * (r["layer"] in layers)} for r in rows])

    assert warnings("flatten", "relu4", "loss") == []
    assert "Dispatch overhead" in warnings("conv1", "conv2")[0]
