"""Summarize a result in plain sentences: its answer, its failures and its context."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from xbench.errors import first_names
from xbench.graph.phase import Phase
from xbench.report.agreement import agreement_sentences
from xbench.report.bisection import bisect_answers
from xbench.report.choice import choice_answers, is_lower_precision, is_only_choice
from xbench.report.numbers import duration, is_uninformative, ratio_bounds, ratio_value
from xbench.report.sources import translation_warnings
from xbench.report.view import BenchmarkView, Cell, Line, View
from xbench.results.schema import FAILED, UNCHECKED, Row, row_name

_MAX_ANSWERS = 3
_VERDICT_WORDS = {"slower": "slower", "faster": "faster", "same": "the same", "unclear": "unclear"}


def answers(view: View) -> list[str]:
    """Return the sentences that sum up a result: one for each benchmark, or one for all if they are
    many, with any remarks on the check or on an imported model."""
    if "bisect" in view.document:
        return [*bisect_answers(view.document), *unchecked_warning(view.document["rows"])]
    return [
        *translation_warnings(view),
        *_answers(view),
        *agreement_sentences(view.document),
        *unchecked_warning(view.document["rows"]),
    ]


def unchecked_warning(rows: Iterable[Row]) -> list[str]:
    """Return a warning if any row was timed without a check, and otherwise an empty list."""
    if any(row["check"] == UNCHECKED for row in rows):
        return ["Unchecked: nothing shows that the two sides compute the same."]
    return []


def _answers(view: View) -> list[str]:
    """Return the sentences about speed, with tuned and untuned targets described separately."""
    rows = view.document["rows"]
    if is_only_choice(view) and (len(view.rivals) > 1 or any(map(is_lower_precision, rows))):
        # A long sweep is described by its first and last points.
        many = len(view.benchmarks) > _MAX_ANSWERS
        chosen = [view.benchmarks[0], view.benchmarks[-1]] if many else view.benchmarks
        if found := [text for one in chosen for text in choice_answers(view, one)]:
            return found
    groups = {"As written: ": view.as_written, "Tuned: ": list(view.tuned)}
    if not (view.tuned and view.benchmarks):
        groups = {"": list(view.targets)}
    return [
        start + text for start, targets in groups.items() for text in _of_targets(view, targets)
    ]


def _of_targets(view: View, targets: Sequence[str]) -> list[str]:
    """Return the sentences that compare `targets`, of which the first is the baseline."""
    if len(view.benchmarks) > _MAX_ANSWERS:
        return [_tally(view, targets) if len(targets) > 1 else _costliest(view, targets)]
    return [_answer(view, one, targets) for one in view.benchmarks] or ["Nothing was measured."]


def headline(benchmark: BenchmarkView) -> tuple[str, Line]:
    """Return a subject for a sentence, such as "A step of cifar10", and the table line that best
    represents the benchmark."""
    # A network of identity layers exists only to time the feeding of its input.
    only_fed = benchmark.feed.phases and _has_only_identities(benchmark)
    if benchmark.network.phases and not only_fed:
        line = _supported(benchmark, benchmark.network)
        what = "A step" if Phase.STEP in line.phases else "A forward pass"
        is_lone_race = "training" in benchmark.record and not benchmark.record["sweep"]
        subject = what if is_lone_race else f"{what} of {benchmark.name}"
        return subject, line
    if only_fed or ("feed" in benchmark.record["sweep"] and benchmark.feed.phases):
        return f"Feeding {benchmark.name}", benchmark.feed
    line = _supported(benchmark, benchmark.total)
    if not line.phases:
        line = next(iter(benchmark.groups_as_one_call), benchmark.feed)
        return f"In {benchmark.name}, {line.name}", line
    phases = " plus ".join(line.added_phases)
    if not benchmark.record["is_network"]:
        return f"{benchmark.name}, {phases},", line
    layers = benchmark.layers
    which = layers[0].name if len(layers) == 1 else f"the sum of {len(layers)} layers"
    return f"In {benchmark.name}, {which}, {phases},", line


def _has_only_identities(benchmark: BenchmarkView) -> bool:
    return {layer["op"] for layer in benchmark.record["layers"]} == {"identity"}


def _supported(benchmark: BenchmarkView, line: Line) -> Line:
    """Return the line, reduced to its forward rows if no target supports its other phases."""
    rows = [row for own in line.rows.values() for row in own]
    forward = [row for row in rows if row["phase"] == Phase.FORWARD]
    others = [row for row in rows if row["phase"] != Phase.FORWARD]
    if not forward or any(row["status"] != "unsupported" for row in others):
        return line
    return benchmark.line(line.label, forward, kind=line.kind)


def _answer(view: View, benchmark: BenchmarkView, targets: Sequence[str]) -> str:
    """Return the sentence that gives one benchmark's time in each of the targets."""
    subject, line = headline(benchmark)
    line = line.against(targets[0])
    cells = {target: line.cell(target) or Cell("unfinished") for target in targets}
    base = cells[targets[0]]
    parts = [
        f"{duration(cell.time)} in {view.title(target)}" + _comparison(cell)
        if cell.time
        else f"no valid time in {view.title(target)} ({cell.status.replace('_', ' ')})"
        for target, cell in cells.items()
    ]
    listed = ", ".join(parts[:-1]) + " and " + parts[-1] if len(parts) > 1 else parts[0]
    return f"{subject} takes {listed}{_main_cause(view, benchmark, cells) if base.time else ''}."


def _comparison(cell: Cell) -> str:
    """Return the parenthesis that follows a time, such as " (slower: 13 to 28 times as long)"."""
    if not cell.ratio:
        return (
            " (no ratio, as only one of the two copies its input)" if cell.only_one_copies else ""
        )
    if is_uninformative(cell.ratio):
        return " (unclear: too noisy to compare)"
    bounds = ratio_bounds(cell.ratio)
    if not bounds:
        return f" (about {ratio_value(cell.ratio)} times as long, from one round)"
    words = {"same": "the same within 5%", "unclear": "no clear difference"}
    return (
        f" ({words.get(str(cell.verdict), cell.verdict)}: {bounds[0]} to {bounds[1]} times as long)"
    )


def _main_cause(view: View, benchmark: BenchmarkView, cells: dict[str, Cell]) -> str:
    """Return a clause that names the costliest layer of a lone target, or the layer with the widest
    gap between two targets. Return "" if neither applies."""
    baseline, *rivals = cells
    if len(benchmark.layers) < 2 or baseline != view.baseline:
        return ""
    if not rivals:
        return f"; its costliest layer is {benchmark.by_cost()[0].name}"
    rival = rivals[0]
    if len(rivals) > 1 or cells[rival].verdict not in ("slower", "faster"):
        return ""
    sign = 1 if cells[rival].verdict == "slower" else -1
    gaps = {
        f"{row['layer']} {row['phase']}": sign * row["seconds"] * (1 - 1 / row["ratio"])
        for row in benchmark.total.rows.get(rival, ())
        if row["seconds"] and row["ratio"] and row["verdict"] == cells[rival].verdict
    }
    return f"; the widest gap is in {max(gaps, key=gaps.__getitem__)}" if gaps else ""


def _tally(view: View, targets: Sequence[str]) -> str:
    """Sum up many benchmarks in one sentence, with each target's range of ratios and verdicts."""
    clauses = []
    for rival in targets[1:]:
        cells = [headline(one)[1].against(targets[0]).cell(rival) for one in view.benchmarks]
        ratios = [cell.ratio for cell in cells if cell and cell.ratio]
        if not ratios:
            clauses.append(f"{view.title(rival)} has no valid ratio")
            continue
        low, high = (ratio_value(pick(ratios, key=lambda r: r.value)) for pick in (min, max))
        counts = Counter(str(cell.verdict) for cell in cells if cell and cell.verdict)
        verdicts = ", ".join(
            f"{words} in {counts[v]}" for v, words in _VERDICT_WORDS.items() if counts[v]
        )
        span = f"{view.title(rival)} takes {low} to {high} times as long"
        clauses.append(f"{span} ({verdicts or 'from one round'})")
    opening = f"Against {view.title(targets[0])}, over {len(view.benchmarks)} benchmarks"
    return f"{opening}, {'; '.join(clauses)}."


def _costliest(view: View, targets: Sequence[str]) -> str:
    """Return the sentence for the benchmark that takes longest in the first target."""
    benchmark = max(view.benchmarks, key=lambda b: headline(b)[1].seconds(targets[0]))
    return (
        f"The costliest of {len(view.benchmarks)} benchmarks: {_answer(view, benchmark, targets)}"
    )


def setting_text(value: Any) -> str:
    """Format a setting's value, with "unset" for None and lower case for booleans."""
    if value is None:
        return "unset"
    return str(value).lower() if isinstance(value, bool) else str(value)


def unequal_settings(view: View) -> list[str]:
    """Describe each setting that differs between the untuned targets and may affect the answer.

    The mode and the quantization are left out, since a table's heading already names them.
    """
    differing = view.differences(view.as_written)
    for expected in ("mode", "quantize", "python"):
        differing.pop(expected, None)
    # The path of a target's Python does not matter, but its version does.
    versions = {name: view.targets[name]["libraries"].get("python") for name in view.as_written}
    if len(set(versions.values())) > 1:
        differing["Python"] = versions
    if not any(benchmark.depends_on_layout for benchmark in view.benchmarks):
        differing.pop("layout", None)
    return [
        f"{key} differs: " + ", ".join(f"{setting_text(v)} in {name}" for name, v in values.items())
        for key, values in differing.items()
    ]


def problems(view: View) -> list[str]:
    """Describe the rows that have no time, grouped by cause with failures first, and say so if the
    run is unfinished."""
    causes: dict[tuple[bool, str, str, str], list[str]] = {}
    for row in view.document["rows"]:
        if row["status"] != "ok":
            cause = (
                row["status"] not in FAILED,
                row["status"],
                row["target"],
                row["message"] or "",
            )
            causes.setdefault(cause, []).append(row_name(row, len(view.benchmarks) > 1))
    found = []
    for (_, status, target, message), names in sorted(causes.items(), key=lambda item: item[0][0]):
        found.append(f"{status} in {target}, {first_names(names)}: {message}")
    if not view.document["complete"]:
        command = "bisect" if "bisect" in view.document else "run"
        found.append(f"This run is unfinished; `xbench {command} --resume FILE` finishes it.")
    return found


def context(view: View) -> str:
    """Return one line with the versions, the device, and the settings that all targets share."""
    first = view.targets[view.baseline]["settings"]
    differing = view.differences()
    versions = dict.fromkeys(f"{t['framework']} {t['version']}" for t in view.targets.values())
    threads = "{} thread" if first.get("threads") == 1 else "{} threads"
    shared = [
        text.format(first[key])
        for key, text in (("threads", threads), ("dtype", "{}"), ("layout", "{}"))
        if key in first and key not in differing
    ]
    device = first.get("device_name") or view.document["machine"].get("cpu", "")
    cold = ["cold caches"] if view.document["options"].get("cold_cache") else []
    text = f"{', '.join(versions)} on {device}; {', '.join([*shared, *cold])}"
    return text.rstrip("; ")
