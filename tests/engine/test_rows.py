import pytest

import xbench
from tests.support import TOY
from xbench.engine.options import Options
from xbench.engine.records import Measurement, Record
from xbench.engine.rows import build_rows
from xbench.workloads.suite.setup import set_up


def compiled_row(eager_rounds, compiled_rounds):
    options = Options.read({"frameworks": "torch,torch:compile", "phase": "forward"})
    setup = set_up(["i3x8,k2x3,b4"], options)
    (item,) = setup.workload.rows
    records = {
        "torch": Record(samples=[[s] for s in eager_rounds], readings={"first_call_seconds": 0.1}),
        "torch:compile": Record(
            samples=[[s] for s in compiled_rounds], readings={"first_call_seconds": 6.0005}
        ),
    }
    measurements = {item.identity: Measurement(item.case, "it", records)}
    eager, compiled = build_rows([item], measurements, setup.targets)
    assert (eager["compile_seconds"], eager["break_even_calls"]) == (None, None)
    return compiled


def test_figures_beyond_time():
    row = compiled_row([0.003] * 3, [0.001] * 3)
    assert row["compile_seconds"] == pytest.approx(5.9995)
    assert row["break_even_calls"] == 3000
    assert row["seconds_per_sample"] == pytest.approx(0.00025)
    assert row["flops_per_second"] == pytest.approx(2 * 4 * 2 * 36 * 27 / 0.001)


@pytest.mark.parametrize("compiled", [[0.004] * 3, [0.002, 0.004, 0.002]])
def test_compiling_never_pays_off_without_a_clear_gain(compiled):
    assert compiled_row([0.003] * 3, compiled)["break_even_calls"] is None


@pytest.mark.slow
def test_a_rows_key_does_not_depend_on_where_its_dtype_was_set():
    layer = xbench.Layer(name="it", op="relu", input=[4], train=False)
    plain, by_target = xbench.run(layer, "toy,toy:dtype=float64", plugin=TOY, quick=True).rows
    (by_flag,) = xbench.run(layer, "toy", dtype="float64", plugin=TOY, quick=True).rows
    assert plain["key"] != by_target["key"] == by_flag["key"]
