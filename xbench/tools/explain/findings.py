"""Describe the measurements of a suite's row in sentences, each of which rests on those alone."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain

from xbench.engine.workers.messages import KernelTime
from xbench.graph.dtypes import DTYPES, item_bytes
from xbench.graph.phase import Phase
from xbench.report.numbers import duration, quantity
from xbench.results.schema import Finding
from xbench.tools.explain.study import Study, Timing, worse_half

# A cause must account for at least one of these shares of a gap, depending on its kind.
_MAJOR_SHARE = 0.5
_NOTABLE_SHARE = 0.3
# One side leaves threads idle if it keeps fewer than this share of the other's busy.
_IDLE_SHARE = 0.7
_MAX_KERNELS_NAMED = 2
_HALVES = {Phase.BACKWARD_INPUT: "input gradient", Phase.BACKWARD_WEIGHTS: "weight gradient"}
Peaks = Mapping[str, Mapping[str, float]]


def findings(study: Study, peaks: Peaks) -> list[Finding]:
    """Return the sentences that explain a row: its time, then the causes, then other facts."""
    whole = study.whole
    problems = [_finding("problem", text) for text in study.problems]
    for target, record in zip(study.targets, whole.records, strict=True):
        if record.status != "ok":
            return [
                _finding(
                    "problem", f"It now fails in {target.id}: {record.status}: {record.message}"
                )
            ]
    if len(study.targets) > 1 and not study.has_gap:
        return [_finding("time", f"{_times(study)}: no clear difference."), *problems]
    inside = list(chain(_wider_dtype(study) or _copies(study), _dispatch(study)))
    explained = any(finding["cause"] for finding in inside)
    found = [
        *inside,
        *_halves(study),
        *_threads(study, explained),
        *_experiment_findings(study),
        *_roofline(study, peaks),
    ]
    found.sort(key=lambda finding: not finding["cause"])
    return [_finding("time", f"{_times(study)}."), *found, *problems]


def _finding(topic: str, text: str, cause: bool = False) -> Finding:
    return {"topic": topic, "text": text, "cause": cause}


def _per_target(study: Study, texts: list[str]) -> str:
    return " and ".join(f"{text} in {t.id}" for text, t in zip(texts, study.targets, strict=True))


def _durations(study: Study, seconds: list[float]) -> str:
    return _per_target(study, list(map(duration, seconds)))


def _times(study: Study) -> str:
    text = f"Measured again, it takes {_durations(study, study.whole.seconds)}"
    return f"{text}, a ratio of {study.whole.ratio}" if len(study.targets) > 1 else text


def _batch_note(study: Study, timing: Timing) -> str:
    return f" at batch {timing.case.batch}" if timing.case.batch != study.whole.case.batch else ""


def _seconds_in(study: Study, chosen: Callable[[KernelTime, int], bool]) -> list[float]:
    """Return each target's seconds per call in the `chosen` kernels.

    A profiler slows calls, so the kernels' share of the profile is applied to the unprofiled time.
    """
    return [
        seconds * sum(k.seconds for k in profile.kernels or () if chosen(k, side)) / profile.seconds
        if profile
        else 0.0
        for side, (profile, seconds) in enumerate(
            zip(study.profiles, study.whole.seconds, strict=True)
        )
    ]


def _share_of_gap(study: Study, seconds: list[float]) -> float:
    """Return the share of the row's gap, at most 1, that the two targets' `seconds` account for."""
    return min((seconds[0] - seconds[-1]) / study.whole.gap, 1.0) if study.has_gap else 0.0


def _kernel_cause(
    study: Study, topic: str, what: str, chosen: Callable[[KernelTime, int], bool], min_share: float
) -> list[Finding]:
    """Return a finding that blames the `chosen` kernels, if they make `min_share` of the gap."""
    seconds = _seconds_in(study, chosen)
    slower = study.profiles[0]
    if not slower or (share := _share_of_gap(study, seconds)) < min_share:
        return []
    names = list(dict.fromkeys(k.name for k in slower.kernels or () if chosen(k, 0)))
    text = f"{what} ({', '.join(names[:_MAX_KERNELS_NAMED])}) "
    text += f"take {duration(seconds[0])} in {study.targets[0].id}"
    if study.profiles[-1]:
        text += f" and {duration(seconds[-1])} in {study.targets[-1].id}"
    return [_finding(topic, f"{text}: {share:.0%} of the gap.", cause=True)]


def _copies(study: Study) -> list[Finding]:
    what = "Kernels that only copy memory"
    return _kernel_cause(study, "copy", what, lambda kernel, side: kernel.copies, _NOTABLE_SHARE)


def _wider_dtype(study: Study) -> list[Finding]:
    asked = [study.whole.measured.case_for(target).dtype for target in study.targets]

    def is_wider(kernel: KernelTime, side: int) -> bool:
        return kernel.dtype in DTYPES and item_bytes(kernel.dtype) > item_bytes(asked[side])

    slower = study.profiles[0]
    kernels = (slower.kernels if slower else None) or ()
    used = next((kernel.dtype for kernel in kernels if is_wider(kernel, 0)), "")
    what = f"The layer is in {asked[0]}, but kernels in the wider dtype {used}"
    return _kernel_cause(study, "dtype", what, is_wider, _MAJOR_SHARE)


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
    if (share := _share_of_gap(study, seconds)) >= _MAJOR_SHARE:
        yield _finding(
            "dispatch", f"{text}: {share:.0%} of the gap.{_python_hotspot(study)}", cause=True
        )
    elif all(study.profiles):
        yield _finding("dispatch", f"{text}.")


def _python_hotspot(study: Study) -> str:
    """Return a sentence that names the Python function with much of the gap, or an empty string."""
    slower, faster = study.functions[0], study.functions[-1]
    extra = {name: seconds - faster.get(name, 0.0) for name, seconds in slower.items()}
    name = max(extra, key=extra.__getitem__, default=None)
    if not (name and faster and extra[name] > _NOTABLE_SHARE * study.whole.gap):
        return ""
    return f" Under cProfile, {name} takes {duration(slower[name])} a call."


def _halves(study: Study) -> Iterator[Finding]:
    case = study.whole.case
    worse = worse_half(study)
    if case.phase is Phase.BACKWARD and not case.graph.differentiable_inputs:
        yield _finding(
            "weight_gradient", "Its input needs no gradient, so all this is the weight gradient."
        )
    for phase, half in study.halves.items():
        name = _HALVES[phase]
        text = f"The {name} takes {_durations(study, half.seconds)}{_batch_note(study, half)}"
        if study.has_gap:
            text += f", a ratio of {half.ratio}"
        if half is worse:
            text += ": most of the gap"
        yield _finding(name.replace(" ", "_"), f"{text}.", cause=half is worse)


def _threads(study: Study, explained: bool) -> Iterator[Finding]:
    usages = [record.usage for record in study.whole.records]
    if not all(t.device.is_host and u.seconds for t, u in zip(study.targets, usages, strict=True)):
        return
    busy = [usage.cpu_seconds / usage.seconds for usage in usages]
    counts = [f"{n:.1f} of {t.threads}" for n, t in zip(busy, study.targets, strict=True)]
    text = f"The threads that are busy, on average, are {_per_target(study, counts)}."
    idle = study.has_gap and busy[0] < _IDLE_SHARE * busy[-1] and busy[-1] > 1 / _IDLE_SHARE
    # Idle cores are a cause if they account for half of the ratio, on a log scale.
    if idle and not explained and (busy[-1] / busy[0]) ** 2 > study.whole.ratio.value:
        yield _finding("threads", f"{study.targets[0].id} leaves cores idle. {text}", cause=True)
    elif max(target.threads for target in study.targets) > 1:
        yield _finding("threads", text)


def _experiment_findings(study: Study) -> Iterator[Finding]:
    """Yield findings on which changes to the batch, settings or attributes moved the ratio."""
    whole, small, reference = study.whole, study.small, study.reference
    if small and small.ratio.differs_from(whole.ratio):
        yield _finding("batch", f"The ratio is {small.ratio}{_batch_note(study, small)}.")
    if not reference:
        return
    phase = reference.case.phase
    before = reference.ratio
    subject = f"The {_HALVES[phase]}'s ratio" if phase in _HALVES else "The ratio"
    steady = []
    for experiment, timing in sorted(study.outcomes, key=lambda pair: pair[1].ratio.value):
        if timing.ratio.differs_from(before):
            text = f"{subject}{_batch_note(study, reference)} goes from {before} to {timing.ratio} "
            text += f"{experiment.condition}: {_durations(study, timing.seconds)}."
            # A ratio also falls where the faster side slows down, which leaves the gap as it was.
            closes = timing.ratio.value < before.value and timing.gap < _MAJOR_SHARE * reference.gap
            yield _finding(experiment.topic, text, cause=closes)
        else:
            steady.append(experiment.condition)
    if steady:
        yield _finding("unmoved", f"{subject} does not clearly move {'; '.join(steady)}.")


def _roofline(study: Study, peaks: Peaks) -> Iterator[Finding]:
    """Yield a finding that compares the call's FLOP/s or bytes per second with the machine's."""
    case = study.whole.case
    own = peaks.get(study.targets[0].device, {})
    if not {"flops_per_second", "bytes_per_second"} <= own.keys():
        return
    rate, bandwidth = own["flops_per_second"], own["bytes_per_second"]
    if case.flops / rate > case.bytes / bandwidth:
        topic, work, peak, unit = "arithmetic", case.flops, rate, "FLOP/s"
    else:
        topic, work, peak, unit = "memory", case.bytes, bandwidth, "B/s"
    reached = _per_target(
        study, [quantity(work / seconds, unit) for seconds in study.whole.seconds]
    )
    yield _finding(
        topic,
        f"At best, {topic} limits a call of this size. It reaches {reached}, where a plain test "
        f"of this machine reaches {quantity(peak, unit)}.",
    )
