"""Profile a race's rows by source line, and add the findings to those rows."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import exp, log
from pathlib import Path
from statistics import fmean
from time import monotonic

from xbench.engine.cases import PlannedRow
from xbench.engine.options import Options
from xbench.engine.startup import Listener, start_up
from xbench.engine.workers.client import Failure
from xbench.engine.workers.fleet import Fleet, require_all
from xbench.engine.workers.messages import ListKernels
from xbench.graph.phase import Phase
from xbench.report.numbers import duration, rounded
from xbench.results.schema import Document, Finding, Row, row_name
from xbench.spec.targets import Target
from xbench.stats.rounds import paired_logs
from xbench.tools.explain.choice import Question
from xbench.tools.explain.own_code.findings import Narrator
from xbench.tools.explain.own_code.profiles import ContenderProfile, only_backward
from xbench.tools.explain.recording import kernel_totals, warn_if_environment_changed
from xbench.workloads.code.lines.messages import LineProfile, ProfileLines
from xbench.workloads.code.planning import CodeCase
from xbench.workloads.code.reopening import RaceCall, stored_race

_MAX_ROUNDS = 3
# Profiling stops early once it has had this many rounds and this much time.
_MIN_ROUNDS = 2
_ENOUGH_SECONDS = 12.0
# Without a verdict, a gap must be this large, and be there in every round.
_MIN_GAP = log(1.1)
# A call that is this many times as fast or as slow as its row is no longer what the row timed.
_MAX_DRIFT = 2.5
# Beyond this ratio, the gap is nearly all of the slower call, whatever the faster one takes.
_LARGE_GAP = log(10)


class RaceExplainer:
    """Profiles the contenders of a race's result by source line, and adds findings to its rows.

    It writes into the document as it goes, so an interrupt keeps the rows that are done.
    """

    def __init__(
        self,
        document: Document,
        name: str,
        asked: Sequence[Question],
        options: Options,
        call: RaceCall,
    ) -> None:
        self._document = document
        self._asked = asked
        has_modules = any(question.row["scope"] != "network" for question in asked)
        changes = options.model_dump(include={"timeout", "verbose"}) | {"output": None}
        if not has_modules:
            changes |= {"layers": False, "layer": []}
        self._setup = stored_race(document, name, call, "explain", changes)
        self._narrator = Narrator(document["options"]["race"]["folder"])
        # Profiles are kept by `id(row)`, since several contenders are compared with one baseline.
        self._rounds: dict[int, list[LineProfile]] = {}

    def execute(self, listener: Listener) -> None:
        setup = self._setup
        names = {question.row["benchmark"] for question in self._asked}
        benchmarks = [one for one in setup.workload.benchmarks if one.name in names]
        workload = replace(setup.workload, benchmarks=benchmarks)
        targets = list(map(self._for_profiling, setup.targets))
        with (
            setup.resources,
            start_up(targets, setup.plugins, setup.options, listener, workload) as fleet,
        ):
            require_all(fleet.failures)
            # The same code has passed its check already, unless a framework has changed.
            if not warn_if_environment_changed(self._document, fleet, listener):
                options = workload.options.model_copy(update={"unchecked": True})
                workload = replace(workload, options=options)
            plan, _ = workload.prepare(fleet, lambda text: listener.progress("loading", None))
            planned = {item.place: item for item in plan.rows}
            for question in self._asked:
                row = question.row
                listener.progress(f"{row_name(row, with_benchmark=True)}: lines", None)
                item = planned.get((row["benchmark"], row["layer"], row["phase"]))
                try:
                    self._explain(question, item, fleet)
                except Failure as failure:
                    row["findings"] = [_finding("problem", f"It cannot be profiled now: {failure}")]

    def _for_profiling(self, target: Target) -> Target:
        needed = self._setup.plugins.framework(target.framework).profiling_environment
        return replace(target, env={**target.env, **needed})

    def _explain(self, question: Question, item: PlannedRow | None, fleet: Fleet) -> None:
        rows = [row for row in (question.row, question.other) if row]
        if not item:
            raise Failure("error", "the code no longer has such a row")
        for row in rows:
            if row["target"] in item.failures:
                raise item.failures[row["target"]]
        self._profile([row for row in rows if id(row) not in self._rounds], item.case, fleet)
        if not question.row["seconds"]:
            # The row has no valid time to share among lines, so only counts are reported.
            side = self._side(question.row, self._rounds[id(question.row)][0].seconds)
            question.row["findings"] = list(self._narrator.compiles(side))
            return
        sides = [self._side(row, row["seconds"] or 0.0) for row in rows]
        for row, side in zip(rows, sides, strict=True):
            row["lines"] = side.stored()
            row["kernels"] = side.kernels() or row.get("kernels")
        found = self._compare(rows, sides) if question.other else []
        has_cause = any(one["cause"] for one in found)
        slowest = max(sides, key=lambda side: side.seconds)
        for row, side in zip(rows, sides, strict=True):
            if side.lines and (side is slowest or not has_cause):
                found += self._narrator.facts(side, found)
            found += _drift_findings(row, self._rounds[id(row)])
        time = " and ".join(f"{duration(side.seconds)} in {side.target}" for side in sides)
        question.row["findings"] = found or [_finding("time", f"A call takes {time}.")]

    def _profile(self, rows: Sequence[Row], case: CodeCase, fleet: Fleet) -> None:
        """Profile the rows by source line. The contenders alternate, with fresh workers each
        round."""
        start = monotonic()
        found: dict[int, list[LineProfile]] = {id(row): [] for row in rows}
        for number in range(_MAX_ROUNDS):
            if number >= _MIN_ROUNDS and monotonic() > start + _ENOUGH_SECONDS:
                break
            for row in rows:
                client = fleet.by_id[row["target"]]
                trial = case.trials[row["target"]]
                # A gradient finds its line by the forward op, which must be in the same profile.
                is_backward = not trial.phase.runs_forward
                trial = trial.but(phase=Phase.STEP) if is_backward else trial
                client.end_worker()
                profile = client.ask(ProfileLines(case={"trial": trial.model_dump()}))
                found[id(row)].append(only_backward(profile) if is_backward else profile)
                if number == 0 and not (is_backward or profile.kernels):
                    with suppress(Failure):  # The lines are useful without the kernels.
                        listed = client.ask(ListKernels(seconds=profile.seconds))
                        row["kernels"] = kernel_totals(listed) or None
                client.end_worker()
        self._rounds |= found

    def _side(self, row: Row, seconds: float) -> ContenderProfile:
        return ContenderProfile(row["target"], self._rounds[id(row)], seconds, self._path_of(row))

    def _path_of(self, row: Row) -> Callable[[str], str]:
        """Return a function that maps a file in a revision's checkout, which will be gone, to the
        file's path in the repository."""
        entries = self._setup.workload.entries
        entry = next(e for e in entries if e.target and e.target.id == row["target"])

        def users_path(file: str) -> str:
            if entry.commit and Path(file).is_relative_to(entry.source.redirects[0].own):
                redirect = entry.source.redirects[0]
                return str(Path(redirect.other, Path(file).relative_to(redirect.own)))
            return file

        return users_path

    def _compare(self, rows: Sequence[Row], sides: Sequence[ContenderProfile]) -> list[Finding]:
        """Return the causes of the gap between two rows, or a finding that there is no clear gap or
        that the ratio has moved since the race."""
        now = [[[one.seconds] for one in self._rounds[id(row)]] for row in rows]
        fresh = paired_logs(*now)
        stored = paired_logs(rows[0]["samples"], rows[1]["samples"])
        has_verdict = rows[0]["verdict"] in ("slower", "faster")
        then = fmean(stored)
        today = log(min(now[0])[0] / min(now[1])[0])
        is_reversed = has_verdict and abs(then) > _MIN_GAP and then * today <= 0
        if is_reversed or has_moved(then, today):
            text = (
                f"The ratio was {rounded(exp(then), 2)} and is {rounded(exp(today), 2)} now, so no "
                "cause is named. Stop other programs, and race the code again."
            )
            return [_finding("problem", text)]
        if has_verdict:
            is_gap = True
        else:
            # The row has no verdict, so the fresh rounds decide, using each side's fastest time.
            sides = [self._side(r, min(times)[0]) for r, times in zip(rows, now, strict=True)]
            gaps = [*fresh, then, today]
            is_gap = min(gaps) > _MIN_GAP or max(gaps) < -_MIN_GAP
        slow, fast = sorted(sides, key=lambda side: -side.seconds)
        if not is_gap:
            text = f"There is no clear gap between {sides[0].target} and {sides[1].target}."
            return [_finding("time", text)]
        return self._narrator.causes(slow, fast) if slow.lines else []


def has_moved(then: float, today: float) -> bool:
    """Return whether a log ratio has changed so much that today's lines may not explain its gap."""
    if min(then, today) > _LARGE_GAP or max(then, today) < -_LARGE_GAP:
        return False
    return abs(then - today) > log(_MAX_DRIFT)


def _drift_findings(row: Row, rounds: Sequence[LineProfile]) -> list[Finding]:
    """Return a warning if a call now takes far more or far less time than its row records."""
    then = row["seconds"] or 0.0
    now = min(profile.seconds for profile in rounds)
    if 1 / _MAX_DRIFT < now / then < _MAX_DRIFT or not Phase(row["phase"]).runs_forward:
        return []
    text = (
        f"A call in {row['target']} now takes {duration(now)}, and its row has {duration(then)}. "
        "The lines have their present shares of the row's time; race it again."
    )
    return [_finding("problem", text)]


def _finding(topic: str, text: str) -> Finding:
    return {"topic": topic, "text": text, "cause": False}
