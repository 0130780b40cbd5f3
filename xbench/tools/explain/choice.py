"""Choose which rows of a result to explain, and which target to compare each with."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xbench.engine.cases import FEED
from xbench.errors import InputError
from xbench.graph.phase import Phase, without_overlap
from xbench.results.row_filter import RowFilter
from xbench.results.schema import Document, Row, without_sources

# Rows are chosen until there are this many, or until they make this share of the gap.
_MAX_ROWS = 3
_ENOUGH_SHARE = 0.8


@dataclass(frozen=True)
class Question:
    """Holds a row to explain, and the same row on the target that it is compared with."""

    row: Row
    # The same row on the target to compare with, or None if there is no such time.
    other: Row | None

    @property
    def seconds(self) -> float:
        """The difference between the two rows' times, or the row's own time if it stands alone."""
        other_seconds = self.other["seconds"] if self.other else None
        return abs((self.row["seconds"] or 0) - (other_seconds or 0))


def questions(document: Document, only: Sequence[str], layers: Sequence[str]) -> list[Question]:
    """Return the rows to explain: all that `layers` names, or else those with the largest gaps."""
    wanted = RowFilter(only, layers).on([document])
    timed = [row for row in document["rows"] if row["status"] == "ok" and wanted(row)]
    # Code that compiles in each call has no time, and its user needs to know the line.
    is_race = "race" in document["options"]
    recompiling = [
        Question(row, None)
        for row in document["rows"]
        if is_race and row["status"] == "error" and "recompiled" in row["flags"] and wanted(row)
    ]
    if timed and all(row.get("shapes") for row in timed):
        raise InputError(
            "an explanation is of one shape, and these rows have `vary`; run them with `sweep` in "
            "place of that"
        )
    timed = [row for row in timed if not row.get("shapes")]
    if is_race:
        # The whole model's lines cover its modules, and the code between them too.
        rows = [row for row in timed if row["scope"] == "network" and not layers] or timed
        groups = [[phase] for phase in reversed(Phase) if phase in {row["phase"] for row in rows}]
    else:
        rows = [row for row in timed if row["scope"] == "layer" and row["op"] != FEED] or timed
        groups = [list(map(Phase, without_overlap(list({row["phase"] for row in rows}))))]
    found = [
        question
        for phases in groups
        for question in _questions_for(
            document, [r for r in rows if r["phase"] in phases], bool(layers)
        )
    ]
    found += recompiling
    if not found:
        raise InputError("no row there has a time to explain; choose another --layer, or run again")
    return found


def _questions_for(document: Document, rows: Sequence[Row], everything: bool) -> list[Question]:
    places = {_place(row, row["target"]): row for row in rows}
    found = []
    for target, other in _pairs(document):
        own = [row for row in places.values() if row["target"] == target]
        paired = [Question(row, places.get(_place(row, other))) for row in own]
        paired = [question for question in paired if question.other] or paired
        found += _largest(paired, everything)
    return found


def _place(row: Row, target: str | None) -> tuple[object, ...]:
    return row["benchmark"], row["layer"], row["phase"], target


def _pairs(document: Document) -> Iterator[tuple[str, str | None]]:
    """Yield each target's id with the id to compare it with: the baseline, or the tuned baseline
    for a tuned target, or None if there is only one target."""
    baseline, *rivals = without_sources(document)["targets"]
    tuned = {t["tuning"]["of"]: t["id"] for t in rivals if "tuning" in t}.get(baseline["id"])
    if not rivals:
        yield baseline["id"], None
    for rival in rivals:
        if "tuning" in rival and rival["id"] != tuned:
            yield rival["id"], tuned
        elif "tuning" not in rival or len(rivals) == 1:
            yield rival["id"], baseline["id"]


def _largest(asked: Sequence[Question], everything: bool) -> list[Question]:
    """Return the rows with the largest gaps, or all rows if `everything` is set. Equal layers count
    together, and only the first of them is returned."""
    equal: dict[str, list[Question]] = defaultdict(list)
    for question in asked:
        equal[question.row["key"]].append(question)
    gaps = {key: sum(question.seconds for question in same) for key, same in equal.items()}
    chosen: list[str] = []
    for key in sorted(gaps, key=lambda key: -gaps[key]):
        enough = sum(gaps[k] for k in chosen) > _ENOUGH_SHARE * sum(gaps.values())
        if everything or not (enough or len(chosen) == _MAX_ROWS):
            chosen.append(key)
    return [equal[key][0] for key in chosen]
