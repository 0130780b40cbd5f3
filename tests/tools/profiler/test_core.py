"""The core, on a toy framework whose device works only when it is waited for."""

import json
import subprocess
import sys
from contextlib import contextmanager
from threading import Thread

import pytest

import xbench
from tests.tools.profiler.clock import CLOCK, clocked, totals
from xbench.errors import InputError
from xbench.plugin import Probe


class Toy:
    def __init__(self, cost, **children):
        self.cost, self.children = cost, children


class ToyProbe(Probe):
    queued = 0

    def children(self, module):
        return module.children.items()

    def samples(self, inputs):
        return inputs

    def sync(self):
        CLOCK.tick(self.queued)
        self.queued = 0

    @contextmanager
    def attached(self, recorder):
        self.recorder = recorder
        yield

    def call(self, module, batch=4, callees=None):
        span = self.recorder.enter(module, batch)
        self.queued += module.cost
        for child in module.children.values() if callees is None else callees:
            self.call(child)
        self.recorder.leave(span)
        return span

    def gradient(self, call, cost, run=None):
        span = self.recorder.enter_backward(call, "op", run)
        self.queued += cost
        self.recorder.leave(span)


@pytest.fixture
def probe():
    return ToyProbe(Toy(1, group=Toy(2, a=Toy(4), b=Toy(8)), head=Toy(5)))


def loader(count, cost):
    for _ in range(count):
        CLOCK.tick(cost)
        yield 4


def test_every_moment_is_charged_once(probe):
    with clocked(probe) as profile:
        for batch in profile.data(loader(2, 7)):
            probe.gradient(probe.call(probe.model, batch), 20)
            # An optimizer's kernels are still queued when the next batch is asked for.
            probe.queued += 3
    assert totals(profile) == {
        "": (2, 40, 40),
        "group": (2, 28, 0),
        "group.a": (2, 8, 0),
        "group.b": (2, 16, 0),
        "head": (2, 10, 0),
    }
    group = profile.rows[1]
    assert (group["forward_own_seconds"], group["share"], group["seconds_per_sample"]) == (
        4,
        0.35,
        3.5,
    )
    assert (profile.model_seconds, profile.data_seconds, profile.total_seconds) == (80, 14, 100)
    assert "Of 100 s: model 80 s (80%), data 14 s (14%), the rest 6.0 s (6%)." in str(profile)


@pytest.mark.parametrize(("runs", "first"), [("aa", 11), ("ab", 1), ((None, None), 1)])
def test_a_gap_between_gradients_counts_only_within_a_run(probe, runs, first):
    with clocked(probe) as profile:
        head, group = (probe.call(probe.model.children[name]) for name in ("head", "group"))
        probe.gradient(head, 1, runs[0])
        CLOCK.tick(10)
        probe.gradient(group, 100)
        probe.gradient(group, 2, runs[1])
    assert (totals(profile)["head"][2], totals(profile)["group"][2]) == (first, 102)


def test_a_model_called_by_the_loader_is_not_data_time(probe):
    def playing():
        CLOCK.tick(3)
        yield probe.call(probe.model)

    with clocked(probe) as profile:
        list(profile.data(playing()))
    assert (profile.model_seconds, profile.data_seconds) == (20, 3)


def test_shared_borrowed_and_recursive_modules_add_up():
    shared, lent = Toy(1), Toy(10)
    model = Toy(0, a=Toy(0, s=shared), b=Toy(0, s=shared), lent=lent)
    probe = ToyProbe(model)
    with clocked(probe) as profile:
        probe.call(model)
        probe.call(model.children["a"], callees=[lent])
        probe.call(lent, callees=[lent])
    assert {layer: row[:2] for layer, row in totals(profile).items()} == {
        "": (1, 42),
        "a": (2, 11),
        "a.s": (1, 1),
        "a.(lent)": (1, 10),
        "b": (1, 1),
        "b.s": (1, 1),
        "lent": (3, 30),
    }


@pytest.mark.parametrize(("batch", "expected"), [(None, None), (10, 2)])
def test_time_per_sample_needs_every_batch_size(probe, batch, expected):
    with clocked(probe, batch=batch) as profile:
        probe.call(probe.model, 4)
        probe.call(probe.model, None)
    assert profile.rows[0]["seconds_per_sample"] == expected
    assert ("give `batch`" in str(profile)) == (batch is None)


def test_other_threads_are_left_out_and_it_says_so(probe):
    with clocked(probe) as profile:
        probe.call(probe.model)
        thread = Thread(target=probe.call, args=[probe.model])
        thread.start()
        thread.join()
    assert totals(profile)[""] == (1, 20, 0)
    assert "other threads are left out: 1." in str(profile)


def test_no_calls_give_a_message_and_no_tree(probe):
    with pytest.warns(UserWarning, match="No call of the model"), clocked(probe) as profile:
        pass
    assert str(profile).startswith("No call of the model")
    with pytest.raises(InputError, match="runs once"), profile:
        pass


def test_the_tree_prints_with_and_without_colour(probe, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    with clocked(probe) as profile:
        probe.call(probe.model)
    assert str(profile).splitlines()[:4] == [
        "module   type  calls  forward  total   share    own  per sample",
        "Toy      Toy       1     20 s   20 s  100.0%  1.0 s       5.0 s",
        "  group  Toy       1     14 s   14 s   70.0%  2.0 s       3.5 s",
        "    a    Toy       1    4.0 s  4.0 s   20.0%  4.0 s       1.0 s",
    ]
    for color in (None, False):
        profile.print(color=color)
        assert capsys.readouterr().out == f"{profile}\n"
    profile.print(color=True)
    assert "\x1b[31m20.0%" in capsys.readouterr().out


def test_names_stay_text(tmp_path, capsys):
    name = '[red]"x"\x1b[2J\n:smile:'
    probe = ToyProbe(Toy(1, **{name: Toy(2)}))
    with clocked(probe, tmp_path / "t.json") as profile:
        probe.call(probe.model)
    profile.print(color=False)
    assert r'[red]"x"\x1b[2J\n:smile:' in capsys.readouterr().out
    assert json.loads((tmp_path / "t.json").read_text())["traceEvents"][1]["name"] == name


def test_the_trace_is_saved_even_if_the_loop_raises(tmp_path):
    probe = ToyProbe(Toy(1, a=Toy(2)))
    with pytest.raises(KeyError), clocked(probe, tmp_path / "t.json") as profile:
        for _ in profile.data(loader(2, 7)):
            probe.gradient(probe.call(probe.model), 5)
            raise KeyError
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [(e["name"], e["cat"], e["ph"], e["ts"], e["dur"]) for e in events] == [
        ("data", "data", "X", 0, 7e6),
        ("Toy", "forward", "X", 7e6, 3e6),
        ("a", "forward", "X", 8e6, 2e6),
        ("Toy", "backward", "X", 10e6, 5e6),
    ]


def test_bad_input(probe):
    with pytest.raises(InputError, match="give a torch"):
        xbench.profile(len)
    with pytest.raises(InputError, match="whole number above 0"):
        xbench.profile(len, batch=0)
    with pytest.raises(InputError, match="no path"):
        xbench.profile(len, trace=True)
    with pytest.raises(InputError, match="has no batches"):
        clocked(probe).data(3)


def test_asking_the_plugins_imports_no_framework():
    code = (
        "import sys, xbench\ntry: xbench.profile(3)\nexcept xbench.InputError: "
        "print({'torch', 'jax', 'keras', 'tensorflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
