"""Take the measurements that explain one row. Both sides pass the check before a ratio counts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import log, log2
from os import devnull
from time import monotonic

from xbench.engine.records import Measurement, Record
from xbench.engine.trials import Trials, measurement
from xbench.engine.workers.client import Failure
from xbench.engine.workers.messages import Build, Call, Listed, ListKernels, ProfileHost, WarmUp
from xbench.graph.phase import HALVES_OF_BACKWARD, Phase
from xbench.lowering.case import Case
from xbench.ops.base import ShapeError
from xbench.spec.targets import Target
from xbench.stats.rounds import paired_logs
from xbench.tools.explain.experiments import Experiment, experiments
from xbench.tools.explain.ratios import Ratio
from xbench.workloads.suite.checking import SuiteChecker

_MIN_ROUNDS = 3
_MAX_ROUNDS = 10
# After its first round, each stage of a study gets about this long.
_STAGE_SECONDS = 6.0
# A slower layer is studied at a smaller batch, as long as that keeps a gap of this ratio.
_QUICK_SECONDS = 0.1
_KEPT_RATIO = 2.0
_MAX_PROFILES = 7
_PROFILING_SECONDS = 1.5
# A worker's speed differs from the next one's, and a busy spell can outlast all its profiles.
# So a quick call that is this far from its row's time is profiled in a new worker.
_MAX_PROFILE_DRIFT = log(1.1)
_MAX_RETRIES = 3


@dataclass
class Timing:
    """Holds the measured times of one case on one or two targets. The target that is slower on the
    original row comes first."""

    measured: Measurement[Case]

    @property
    def case(self) -> Case:
        return self.measured.case

    @property
    def records(self) -> list[Record]:
        return list(self.measured.records.values())

    @property
    def ok(self) -> bool:
        return all(record.status == "ok" and record.samples for record in self.records)

    @property
    def seconds(self) -> list[float]:
        return [record.seconds or 0.0 for record in self.records]

    @property
    def gap(self) -> float:
        """The first target's time minus the last target's, in seconds."""
        return self.seconds[0] - self.seconds[-1]

    @property
    def ratio(self) -> Ratio:
        return Ratio(paired_logs(self.records[0].samples, self.records[-1].samples))


@dataclass
class Study:
    """Holds all the timings, profiles and experiments that were measured to explain one row."""

    targets: Sequence[Target]
    whole: Timing
    # The kernels of each target, or None if its profiler listed none.
    profiles: list[Listed | None] = field(default_factory=list)
    # Each target's seconds per call in each Python function.
    functions: list[dict[str, float]] = field(default_factory=list)
    # These time the row at a smaller batch, and at a batch of one.
    small: Timing | None = None
    smallest: Timing | None = None
    # These time the input's gradient and the weights' gradient separately.
    halves: dict[Phase, Timing] = field(default_factory=dict)
    # The experiments' outcomes are compared with this timing of the unchanged case.
    reference: Timing | None = None
    outcomes: list[tuple[Experiment, Timing]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def has_gap(self) -> bool:
        return len(self.targets) > 1 and self.whole.ok and self.whole.ratio.is_gap


class StudyRunner:
    """Measures one row again to explain its time: it profiles the row, splits backward into its two
    gradients, and runs experiments."""

    def __init__(
        self,
        trials: Trials,
        name: str,
        row_seconds: Mapping[str, float],
        progress: Callable[[str], None],
    ) -> None:
        self._trials = trials
        self._name = name
        self._progress = progress
        self._row_seconds = row_seconds

    def study(self, case: Case, targets: Sequence[Target]) -> Study:
        whole = self._timing(case, targets)
        self._repeat([whole], lambda t: len(targets) > 1 and not t.ratio.is_gap)
        if not whole.ok:
            return Study(targets, whole)
        if whole.gap < 0:
            targets = targets[::-1]
            whole.measured.records = dict(reversed(whole.measured.records.items()))
        study = Study(targets, whole)
        study.profiles = [None] * len(targets)
        study.functions = [{} for _ in targets]
        for side in range(len(targets)):
            self._profile(study, side)
        if study.has_gap or len(targets) == 1:
            reference = self._split_backward(study, self._at_smaller_batch(study))
            if study.has_gap:
                self._experiment(study, reference)
        for side in list(range(len(targets))) * _MAX_RETRIES:
            profile = study.profiles[side]
            quick = whole.seconds[side] < 2 * _QUICK_SECONDS
            if profile and quick and self._distance(targets[side], profile) > _MAX_PROFILE_DRIFT:
                self._profile(study, side)
        return study

    def _timing(self, case: Case, targets: Sequence[Target]) -> Timing:
        return Timing(measurement(case, self._name, targets))

    def _repeat(self, timings: Sequence[Timing], undecided: Callable[[Timing], bool]) -> None:
        """Take rounds until no timing is `undecided`, or the time or the rounds run out. The first
        timing is included for as long as any other is."""
        self._trials.take_round(
            [t.measured for t in timings if not t.ok], self._progress, SuiteChecker
        )
        deadline = monotonic() + _STAGE_SECONDS
        for rounds in range(1, _MAX_ROUNDS):
            pending = [t for t in timings if t.ok and undecided(t)]
            quick = max(timings[0].seconds) < _QUICK_SECONDS * 2
            if len(timings) == 1 and timings[0].ok and quick and rounds < _MIN_ROUNDS:
                pending = list(timings)
            extra_seconds = _STAGE_SECONDS if rounds <= _MIN_ROUNDS else 0.0
            late = monotonic() > deadline + extra_seconds
            if not pending or late or not timings[0].ok:
                return
            cases = dict.fromkeys(t.measured for t in (timings[0], *pending))
            self._trials.take_round(list(cases), self._progress, SuiteChecker)

    def _distance(self, target: Target, profile: Listed) -> float:
        """Return how far a profiled call's time is from the row's time, as an absolute log
        ratio."""
        return abs(log(profile.seconds / self._row_seconds[target.id]))

    def _profile(self, study: Study, side: int) -> None:
        """Profile one target's call several times, and keep the profile nearest to the row's
        time."""
        target = study.targets[side]
        seconds = study.whole.seconds[side]
        self._progress(f"{self._name}: kernels of {target.id}")
        client = self._trials.fleet.by_id[target.id]
        found = [study.profiles[side]]
        try:
            client.ask(Build(case=study.whole.measured.case_for(target).encode()))
            client.ask(Call())
            if seconds < _QUICK_SECONDS:
                client.ask(WarmUp())
                functions = client.ask(ProfileHost(file=devnull)).profile["functions"]
                study.functions[side] = {f["name"]: f["own_seconds"] for f in functions}
            repeats = max(1, min(int(_PROFILING_SECONDS / seconds), _MAX_PROFILES))
            found += [client.ask(ListKernels(seconds=seconds)) for _ in range(repeats)]
        except Failure as failure:
            study.problems.append(f"The profiler of {target.id} failed: {failure}")
        finally:
            client.end_worker()
        listed = [one for one in found if one and one.kernels is not None]
        study.profiles[side] = min(listed, key=partial(self._distance, target), default=None)

    def _at_batch(self, study: Study, batch: int) -> Timing | None:
        """Time the row at a smaller batch, or return None if it cannot run at that batch."""
        case = study.whole.case
        graph = case.graph.with_batch(batch)
        try:
            for node in graph.nodes:
                node.op.resolve(graph.input_shapes(node))
        except ShapeError:
            return None
        if batch >= case.batch or graph.batch != batch:
            return None
        timing = self._timing(replace(case, graph=graph), study.targets)
        self._repeat([timing], lambda t: False)
        return timing if timing.ok else None

    def _at_smaller_batch(self, study: Study) -> Timing:
        """Return the timing to experiment on: a smaller batch's if the row is slow and keeps its
        gap there, or else the row's own."""
        whole = study.whole
        if study.has_gap and None in study.profiles:
            study.smallest = self._at_batch(study, 1)
        fitting = whole.case.batch * _QUICK_SECONDS / whole.seconds[0]
        if study.has_gap and fitting < whole.case.batch / 2:
            study.small = self._at_batch(study, max(2 ** int(log2(max(fitting, 1))), 2))
        return study.small if study.small and study.small.ratio.value > _KEPT_RATIO else whole

    def _split_backward(self, study: Study, timing: Timing) -> Timing:
        """Time the input's and the weights' gradients separately. Return the timing of the one that
        has most of the gap, or else the given timing."""
        cases = [replace(timing.case, phase=phase) for phase in HALVES_OF_BACKWARD]
        if timing.case.phase is not Phase.BACKWARD or not all(case.variables for case in cases):
            return timing
        first, second = halves = [self._timing(case, study.targets) for case in cases]
        self._repeat(halves, lambda t: len(t.ratio.logs) < _MIN_ROUNDS or _undecided(first, second))
        if not (first.ok and second.ok):
            return timing
        study.halves = dict(zip(HALVES_OF_BACKWARD, halves, strict=True))
        return worse_half(study) or timing

    def _experiment(self, study: Study, reference: Timing) -> None:
        tried = []
        for experiment in experiments(reference.case, study.targets):
            if not self._trials.fleet.start(experiment.targets):
                tried.append((experiment, self._timing(experiment.case, experiment.targets)))

        def undecided(timing: Timing) -> bool:
            few = len(timing.ratio.logs) < _MIN_ROUNDS and timing.ratio.may_differ_from(
                reference.ratio
            )
            return few or _undecided(timing, reference)

        self._repeat([reference, *(timing for _, timing in tried)], undecided)
        if reference.ok:
            study.reference = reference
            study.outcomes = [(experiment, timing) for experiment, timing in tried if timing.ok]


def _undecided(one: Timing, other: Timing) -> bool:
    if not (one.ok and other.ok):
        return False
    return one.ratio.may_differ_from(other.ratio) and not one.ratio.differs_from(other.ratio)


def worse_half(study: Study) -> Timing | None:
    """Return the timing of the input's or the weights' gradient, if one of the two has both a
    clearly larger ratio and a larger gap."""
    if not (study.halves and study.has_gap):
        return None
    better, worse = sorted(study.halves.values(), key=lambda half: half.ratio.value)
    return worse if worse.ratio.differs_from(better.ratio) and worse.gap > better.gap else None
