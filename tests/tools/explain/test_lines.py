"""Charging a call's time to lines, and finding the lines that differ, on made-up times."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xbench.plugin import Activity, ClockMarks, Frame, LineProfiler, Origin
from xbench.tools.explain.own_code.differences import differences
from xbench.tools.explain.own_code.findings import Narrator
from xbench.tools.explain.own_code.profiles import ContenderProfile
from xbench.workloads.code.lines.following import (
    SourceFilter,
    TraceEvent,
    count_runs,
    following_lines,
)
from xbench.workloads.code.lines.ledger import Ledger
from xbench.workloads.code.lines.messages import LineCost, LineProfile, Tally
from xbench.workloads.code.lines.timeline import CallTimeline

FILE = "/project/model.py"
CODE = compile("", FILE, "exec").replace(co_name="forward")
ENTER, LEAVE = -1, -2
SOURCE = SourceFilter(LineProfiler())


def frame(line, function="forward", file=FILE):
    return Frame(file, line, function)


def charged(steps, activities, end, plain_seconds=None):
    events = [TraceEvent(time, CODE, line, 0, 0) for time, line in steps]
    ledger = Ledger(calls=1)
    for charge in CallTimeline(0.0, end, events, activities, SOURCE).charges():
        ledger.add(charge)
    profile = ledger.profile(plain_seconds or end, {})
    return profile, {line.frame.line: line for line in profile.lines}


def test_a_gradient_belongs_to_the_line_of_its_forward_op():
    steps = [(0, ENTER), (0, 1), (2, 2), (3, LEAVE)]
    activities = [
        Activity("kernel", "mm", 0.5, 1.5),
        Activity("region", "mm's gradient", 4, 9, caused_at=1.0, backward=True),
        Activity("kernel", "mm", 5, 8),
    ]
    profile, lines = charged(steps, activities, end=10)
    assert (lines[1].forward_seconds, lines[1].backward_seconds) == (2, 5)
    assert (lines[2].forward_seconds, lines[2].backward_seconds) == (1, 0)
    assert lines[1].kernels == {"mm": Tally(calls=2, seconds=4)}
    assert profile.profiled_seconds == 10


def test_a_hand_written_backward_has_its_own_lines():
    steps = [(0, ENTER), (0, 1), (1, LEAVE), (3, ENTER), (3, 20), (7, LEAVE)]
    region = Activity("region", "Own", 2, 8, caused_at=0.5, backward=True)
    _, lines = charged(steps, [region], end=8)
    assert (lines[1].backward_seconds, lines[20].backward_seconds) == (2, 4)
    assert lines[20].callers == [frame(1)]


def test_fused_lines_share_a_kernel_and_kernels_share_their_overlap():
    fused = (Origin((frame(1),), weight=3), Origin((frame(2),), weight=1))
    activities = [
        Activity("kernel", "fusion", 0, 10, fused),
        Activity("copy", "copy", 6, 10, (Origin((frame(3),)),)),
    ]
    _, lines = charged([], activities, end=10)
    assert [lines[n].seconds for n in (1, 2, 3)] == [6, 2, 2]
    assert lines[1].fused_with == [frame(2)] and lines[3].kinds["copy"].calls == 1


def test_the_profilers_cost_is_taken_from_the_line_of_many_small_ops():
    small = [Activity("kernel", "add", 3e-6 * n, 3e-6 * (n + 1)) for n in range(1000)]
    steps = [(0, ENTER), (0, 1), (3e-3, 2), (4e-3, LEAVE)]
    large = Activity("kernel", "mm", 3e-3, 4e-3)
    _, lines = charged(steps, [*small, large], end=4e-3, plain_seconds=2e-3)
    assert [lines[n].seconds for n in (1, 2)] == pytest.approx([1e-3, 1e-3], rel=0.01)


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(1, 9), st.integers(0, 3))))
def test_the_charges_add_up_to_the_call(kernels):
    activities = [
        Activity("kernel", "k", start, start + length, (Origin((frame(line),)),) if line else ())
        for start, length, line in kernels
    ]
    profile, _ = charged([(2, ENTER), (2, 7), (5, LEAVE)], activities, end=20)
    assert profile.profiled_seconds == pytest.approx(20)


def test_a_statement_over_several_lines_runs_once_and_a_comprehension_is_a_loop():
    text = "def f():\n  total = max(\n    1,\n    2,\n  )\n  return [n for n in range(9)]"
    exec(compile(text, FILE, "exec"), names := {})
    with following_lines(SOURCE) as events:
        names["f"]()
    runs = count_runs(events)
    assert runs[FILE, 2] == (1, 1) and runs[FILE, 6] == (9, 1)


def test_marks_convert_a_profilers_clock(monkeypatch):
    readings = iter([1.0] * 5 + [3.0] * 5)
    monkeypatch.setattr("xbench.plugin.source_lines.perf_counter", lambda: next(readings))
    marks = ClockMarks(lambda name: memoryview(b""))
    marks.mark()
    marks.mark()
    origin = 1_800_000_000 * 10**9
    ranges = [(origin + at - 10, origin + at + 10) for at in [0] * 5 + [2 * 10**9] * 5]
    assert marks.converter(ranges)(origin + 500_001_000) == pytest.approx(1.500001, abs=1e-9)


def cost(line, text, seconds, kernel="mm", calls=1, file=FILE, function="forward", **fields):
    return LineCost(
        frame=frame(line, function, file),
        text=text,
        forward_seconds=seconds,
        kernels={kernel: Tally(calls=calls, seconds=seconds)} if kernel else {},
        **{"runs": calls, "function_calls": 1, **fields},
    )


def side(name, *lines):
    seconds = sum(line.seconds for line in lines)
    profile = LineProfile(seconds=seconds, profiled_seconds=seconds, lines=list(lines))
    return ContenderProfile(name, [profile], seconds)


def named(slow, fast):
    return [one.line.frame.line for one in differences(slow, fast)]


def test_a_new_line_comes_first_even_if_it_is_not_the_costliest_and_numbers_have_moved():
    base = side("base", cost(3, "h = a(x)", 50, file="/base/model.py"))
    change = side("change", cost(4, "h = a(x)", 55), cost(3, "x = f(x)", 20, "mul", calls=256))
    assert named(change, base) == [3]
    (finding,) = Narrator("/project").causes(change, base)
    assert finding["text"].startswith("model.py:3 runs 256 times a call, and takes 80% of the gap")
    assert "inside a Python loop" in finding["text"] and finding["cause"]


def test_equal_lines_are_no_cause_when_all_are_a_little_slower():
    fast, slow = (side("x", cost(1, "a", 10 * k), cost(2, "b", k, "add")) for k in (1, 1.3))
    assert named(slow, fast) == []
    assert not Narrator("/").causes(slow, fast)[0]["cause"]


def test_the_same_kernel_on_larger_operands_is_a_cause():
    assert named(side("a", cost(1, "a", 30)), side("b", cost(1, "a", 10))) == [1]


def test_a_caller_is_blamed_for_calling_a_layer_more_often():
    def inner(calls, caller):
        fields = {"function": "inner", "function_calls": calls, "callers": [frame(caller)]}
        return cost(9, "return fc(x)", 10 * calls, calls=calls, **fields)

    fast = side("fast", cost(1, "y = inner(x)", 0.1, None), inner(1, caller=1))
    slow = side("slow", cost(2, "y = [inner(x) for _ in r]", 0.1, None), inner(4, caller=2))
    assert named(slow, fast) == [2]


def test_a_line_that_replaces_an_equally_slow_one_is_no_cause():
    fast = side("fast", cost(1, "conv(x)", 100, "conv"))
    slow = side("slow", cost(5, "lax.conv(x)", 100, "xla"), cost(6, "x.sort()", 150, "sort"))
    assert named(slow, fast) == [6]
