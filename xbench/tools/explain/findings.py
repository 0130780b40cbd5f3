"""Put a study's measurements into words. No sentence rests on anything else."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain

from xbench.engine.workers.messages import KernelTime
from xbench.graph.dtypes import DTYPES, item_bytes
from xbench.graph.phase import Phase
from xbench.report.numbers import duration, quantity
from xbench.results.schema import Finding
from xbench.tools.explain.study import Study, Timing, worse_half

# A cause accounts for at least this share of a gap.
_MOST_OF_IT, _MUCH_OF_IT = 0.5, 0.3
# One side leaves threads idle if it keeps fewer than this share of the other's busy.
_IDLE = 0.7
_MOST_NAMED = 2
_HALVES = {Phase.BACKWARD_INPUT: "input gradient", Phase.BACKWARD_WEIGHTS: "weight gradient"}
Peaks = Mapping[str, Mapping[str, float]]


def findings(study: Study, peaks: Peaks) -> list[Finding]:
    """The row's time first, then the causes."""
    whole = study.whole
    problems = [_fact("problem", text) for text in study.problems]
    for target, record in zip(study.targets, whole.records, strict=True):
        if record.status != "ok":
            return [
                _fact("problem", f"It now fails in {target.id}: {record.status}: {record.message}")
            ]
    if len(study.targets) > 1 and not study.has_gap:
        return [_fact("time", f"{_times(study)}: no clear difference."), *problems]
    inside = list(chain(_wider_dtype(study) or _copies(study), _dispatch(study)))
    explained = any(finding["cause"] for finding in inside)
    found = [
        *inside,
        *_halves(study),
        *_threads(study, explained),
        *_moves(study),
        *_bound(study, peaks),
    ]
    found.sort(key=lambda finding: not finding["cause"])
    return [_fact("time", f"{_times(study)}."), *found, *problems]


def _fact(topic: str, text: str, cause: bool = False) -> Finding:
    return {"topic": topic, "text": text, "cause": cause}


def _each(study: Study, texts: list[str]) -> str:
    return " and ".join(f"{text} in {t.id}" for text, t in zip(texts, study.targets, strict=True))


def _durations(study: Study, seconds: list[float]) -> str:
    return _each(study, list(map(duration, seconds)))


def _times(study: Study) -> str:
    text = f"Measured again, it takes {_durations(study, study.whole.seconds)}"
    return f"{text}, a ratio of {study.whole.ratio}" if len(study.targets) > 1 else text


def _at(study: Study, timing: Timing) -> str:
    return f" at batch {timing.case.batch}" * (timing.case.batch != study.whole.case.batch)


def _seconds_in(study: Study, chosen: Callable[[KernelTime, int], bool]) -> list[float]:
    """For each side. A profiler slows calls, so this is its share of the time without one."""
    return [
        seconds * sum(k.seconds for k in profile.kernels or () if chosen(k, side)) / profile.seconds
        if profile
        else 0.0
        for side, (profile, seconds) in enumerate(
            zip(study.profiles, study.whole.seconds, strict=True)
        )
    ]


def _share(study: Study, seconds: list[float]) -> float:
    """Of the gap."""
    return min((seconds[0] - seconds[-1]) / study.whole.gap, 1.0) if study.has_gap else 0.0


def _kernel_cause(
    study: Study, topic: str, what: str, chosen: Callable[[KernelTime, int], bool], least: float
) -> list[Finding]:
    seconds, slower = _seconds_in(study, chosen), study.profiles[0]
    if not slower or (share := _share(study, seconds)) < least:
        return []
    names = list(dict.fromkeys(k.name for k in slower.kernels or () if chosen(k, 0)))
    text = f"{what} ({', '.join(names[:_MOST_NAMED])}) "
    text += f"take {duration(seconds[0])} in {study.targets[0].id}"
    if study.profiles[-1]:
        text += f" and {duration(seconds[-1])} in {study.targets[-1].id}"
    return [_fact(topic, f"{text}: {share:.0%} of the gap.", cause=True)]


def _copies(study: Study) -> list[Finding]:
    what = "Kernels that only copy memory"
    return _kernel_cause(study, "copy", what, lambda kernel, side: kernel.copies, _MUCH_OF_IT)


def _wider_dtype(study: Study) -> list[Finding]:
    asked = [study.whole.measured.case_for(target).dtype for target in study.targets]

    def is_wider(kernel: KernelTime, side: int) -> bool:
        return kernel.dtype in DTYPES and item_bytes(kernel.dtype) > item_bytes(asked[side])

    kernels = (study.profiles[0] and study.profiles[0].kernels) or ()
    used = next((kernel.dtype for kernel in kernels if is_wider(kernel, 0)), "")
    what = f"The layer is in {asked[0]}, but kernels in the wider dtype {used}"
    return _kernel_cause(study, "dtype", what, is_wider, _MOST_OF_IT)


def _dispatch(study: Study) -> Iterator[Finding]:
    whole = study.whole
    if all(study.profiles):
        inside = _seconds_in(study, lambda kernel, side: True)
        seconds = [max(total - own, 0.0) for total, own in zip(whole.seconds, inside, strict=True)]
        text = (
            f"Dispatch and Python overhead, outside any kernel, take {_durations(study, seconds)}"
        )
    elif study.smallest and whole.case.batch > 2:
        seconds = study.smallest.seconds
        text = "Some cost, such as dispatch or Python overhead, does not shrink with the batch. "
        text += f"At batch 1, a call takes {_durations(study, seconds)}"
    else:
        return
    if (share := _share(study, seconds)) >= _MOST_OF_IT:
        yield _fact("dispatch", f"{text}: {share:.0%} of the gap.{_python(study)}", cause=True)
    elif all(study.profiles):
        yield _fact("dispatch", f"{text}.")


def _python(study: Study) -> str:
    slower, faster = study.functions[0], study.functions[-1]
    extra = {name: seconds - faster.get(name, 0.0) for name, seconds in slower.items()}
    name = max(extra, key=extra.__getitem__, default=None)
    if not (name and faster and extra[name] > _MUCH_OF_IT * study.whole.gap):
        return ""
    return f" Under cProfile, {name} takes {duration(slower[name])} a call."


def _halves(study: Study) -> Iterator[Finding]:
    case, worse = study.whole.case, worse_half(study)
    if case.phase is Phase.BACKWARD and not case.graph.differentiable_inputs:
        yield _fact(
            "weight_gradient", "Its input needs no gradient, so all this is the weight gradient."
        )
    for phase, half in study.halves.items():
        name = _HALVES[phase]
        text = f"The {name} takes {_durations(study, half.seconds)}{_at(study, half)}"
        text += f", a ratio of {half.ratio}" if study.has_gap else ""
        text += ": most of the gap" * (half is worse)
        yield _fact(name.replace(" ", "_"), f"{text}.", cause=half is worse)


def _threads(study: Study, explained: bool) -> Iterator[Finding]:
    usages = [record.usage for record in study.whole.records]
    if not all(t.device.is_host and u.seconds for t, u in zip(study.targets, usages, strict=True)):
        return
    busy = [usage.cpu_seconds / usage.seconds for usage in usages]
    counts = [f"{n:.1f} of {t.threads}" for n, t in zip(busy, study.targets, strict=True)]
    text = f"The threads that are busy, on average, are {_each(study, counts)}."
    idle = study.has_gap and busy[0] < _IDLE * busy[-1] and busy[-1] > 1 / _IDLE
    # It is a cause if it accounts for half of the ratio, on a log scale.
    if idle and not explained and (busy[-1] / busy[0]) ** 2 > study.whole.ratio.value:
        yield _fact("threads", f"{study.targets[0].id} leaves cores idle. {text}", cause=True)
    elif max(target.threads for target in study.targets) > 1:
        yield _fact("threads", text)


def _moves(study: Study) -> Iterator[Finding]:
    whole, small, reference = study.whole, study.small, study.reference
    if small and small.ratio.differs_from(whole.ratio):
        yield _fact("batch", f"The ratio is {small.ratio}{_at(study, small)}.")
    if not reference:
        return
    phase, before = reference.case.phase, reference.ratio
    subject = f"The {_HALVES[phase]}'s ratio" if phase in _HALVES else "The ratio"
    steady = []
    for experiment, timing in sorted(study.outcomes, key=lambda pair: pair[1].ratio.value):
        if timing.ratio.differs_from(before):
            text = f"{subject}{_at(study, reference)} goes from {before} to {timing.ratio} "
            text += f"{experiment.condition}: {_durations(study, timing.seconds)}."
            # A ratio also falls where the faster side slows down, which leaves the gap as it was.
            closes = timing.ratio.value < before.value and timing.gap < _MOST_OF_IT * reference.gap
            yield _fact(experiment.topic, text, cause=closes)
        else:
            steady.append(experiment.condition)
    if steady:
        yield _fact("unmoved", f"{subject} does not clearly move {'; '.join(steady)}.")


def _bound(study: Study, peaks: Peaks) -> Iterator[Finding]:
    case, own = study.whole.case, peaks.get(study.targets[0].device, {})
    if not {"flops_per_second", "bytes_per_second"} <= own.keys():
        return
    rate, bandwidth = own["flops_per_second"], own["bytes_per_second"]
    topic, work, peak, unit = "memory", case.bytes, bandwidth, "B/s"
    if case.flops / rate > case.bytes / bandwidth:
        topic, work, peak, unit = "arithmetic", case.flops, rate, "FLOP/s"
    reached = _each(study, [quantity(work / seconds, unit) for seconds in study.whole.seconds])
    yield _fact(
        topic,
        f"At best, {topic} limits a call of this size. It reaches {reached}, where a plain test "
        f"of this machine reaches {quantity(peak, unit)}.",
    )
