"""Which rows of a result to explain, and against which target."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xbench.engine.cases import FEED
from xbench.errors import InputError
from xbench.graph.phase import Phase, without_overlap
from xbench.results.row_filter import RowFilter
from xbench.results.schema import Document, Row, without_sources

_MOST_ROWS, _ENOUGH_SHARE = 3, 0.8


@dataclass(frozen=True)
class Question:
    row: Row
    # None if there is no time to compare it with.
    other: Row | None

    @property
    def seconds(self) -> float:
        """The gap, or else the row's time."""
        return abs((self.row["seconds"] or 0) - ((self.other and self.other["seconds"]) or 0))


def questions(document: Document, only: Sequence[str], layers: Sequence[str]) -> list[Question]:
    wanted = RowFilter(only, layers).on([document])
    timed = [row for row in document["rows"] if row["status"] == "ok" and wanted(row)]
    # Code that compiles in each call has no time, and its user needs to know the line.
    recompiling = [
        Question(row, None)
        for row in (document["rows"] if "race" in document["options"] else ())
        if row["status"] == "error" and "recompiled" in row["flags"] and wanted(row)
    ]
    if timed and not (timed := [row for row in timed if not row.get("shapes")]):
        raise InputError(
            "an explanation is of one shape, and these rows have `vary`; run them with `sweep` in "
            "place of that"
        )
    if "race" in document["options"]:
        # Its lines cover the modules, and the code between them too.
        rows = [row for row in timed if row["scope"] == "network" and not layers] or timed
        groups = [[phase] for phase in reversed(Phase) if phase in {row["phase"] for row in rows}]
    else:
        rows = [row for row in timed if row["scope"] == "layer" and row["op"] != FEED] or timed
        groups = [list(map(Phase, without_overlap(list({row["phase"] for row in rows}))))]
    found = [
        question
        for phases in groups
        for question in _of_rows(document, [r for r in rows if r["phase"] in phases], bool(layers))
    ]
    if not (found := found + recompiling):
        raise InputError("no row there has a time to explain; choose another --layer, or run again")
    return found


def _of_rows(document: Document, rows: Sequence[Row], everything: bool) -> list[Question]:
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
    """Each target with the baseline; a tuned one with the tuned baseline."""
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
    """Equal layers count together, and the first stands for them."""
    equal: dict[str, list[Question]] = defaultdict(list)
    for question in asked:
        equal[question.row["key"]].append(question)
    gaps = {key: sum(question.seconds for question in same) for key, same in equal.items()}
    chosen: list[str] = []
    for key in sorted(gaps, key=lambda key: -gaps[key]):
        enough = sum(gaps[k] for k in chosen) > _ENOUGH_SHARE * sum(gaps.values())
        if everything or not (enough or len(chosen) == _MOST_ROWS):
            chosen.append(key)
    return [equal[key][0] for key in chosen]
