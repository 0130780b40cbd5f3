"""The search, on histories whose speeds are known."""

from itertools import accumulate
from operator import mul

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xbench.tools.bisect.search import BisectionSearch, UnusableRevision


class History:
    """`factors` says, by commit, how much slower it is than the one before."""

    def __init__(self, count, factors, broken=(), new_outputs=(), wrong_once=None):
        self.times = list(accumulate((factors.get(n, 1) for n in range(count)), mul))
        self.broken, self.new_outputs, self.wrong_once = broken, new_outputs, wrong_once
        self.races = set()
        self.search = BisectionSearch([str(n) for n in range(count)], self.race, 0.1, {})

    def race(self, before, after, care):
        before, after = int(before), int(after)
        for commit in {before, after}.intersection(self.broken):
            raise UnusableRevision(str(commit), "it does not import")
        self.races.add((before, after, care))
        if any(before < commit <= after for commit in self.new_outputs):
            return {"speed": None, "ratio": None, "differs": "mismatch"}
        ratio = self.times[after] / self.times[before]
        if self.wrong_once and before < self.wrong_once <= after and care != "confirming":
            ratio *= 2
        speed = "changed" if max(ratio, 1 / ratio) > 1.1 else "same"
        return {"speed": speed, "ratio": ratio, "differs": None}

    def findings(self):
        return [(f["kind"], int(f["before"]), int(f["after"])) for f in self.search.run()]


@given(st.integers(2, 200), st.data())
def test_every_slowdown_is_found_and_no_other_in_few_races(count, data):
    commits = st.integers(1, count - 1)
    factors = data.draw(st.dictionaries(commits, st.sampled_from([1.5, 3]), max_size=3))
    history = History(count, factors)
    assert history.findings() == [("step", n - 1, n) for n in sorted(factors)]
    assert len(history.races) <= 6 + len(factors) * 2 * count.bit_length()
    assert {(n - 1, n, "confirming") for n in factors} <= history.races


def test_a_slowdown_and_its_later_fix_both_show():
    assert History(64, {10: 2, 40: 0.5}).findings() == [("step", 9, 10), ("step", 39, 40)]


def test_a_step_at_a_commit_that_does_not_import_is_a_range():
    history = History(64, {31: 2}, broken={31, 32})
    (finding,) = history.search.run()
    assert (finding["before"], finding["between"], finding["after"]) == ("30", ["31", "32"], "33")
    assert history.search.skipped.keys() == {"31", "32"}


def test_an_end_that_does_not_import_cannot_be_skipped():
    with pytest.raises(UnusableRevision):
        History(8, {}, broken={7}).findings()


def test_a_gradual_change_is_no_step_also_beside_one():
    drift = dict.fromkeys(range(1, 32), 1.02)
    assert History(64, drift).findings() == [("gradual", 0, 63)]
    assert History(64, drift | {50: 2}).findings() == [("gradual", 0, 49), ("step", 49, 50)]


def test_other_outputs_are_reported_as_that_and_hide_no_step():
    history = History(64, {21: 2}, new_outputs={20})
    assert history.findings() == [("differs", 19, 20), ("step", 20, 21)]


def test_a_step_that_a_new_race_does_not_confirm_is_dropped():
    assert History(64, {}, wrong_once=17).findings() == []
