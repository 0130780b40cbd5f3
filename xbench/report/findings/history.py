"""Follow the rows of the newest result back through earlier results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from xbench.errors import InputError, brief
from xbench.host.machine import IDENTITY
from xbench.report.answer import setting_text
from xbench.results.schema import Document, Row

# A row's benchmark, scope, layer, phase and target.
Name = tuple[str, str, str | None, str, str]


@dataclass(frozen=True)
class Track:
    """The rows of one layer, group or network across several runs."""

    title: str
    # Whether this is a network or a group, and not a single layer.
    whole: bool
    # By target and phase: the row in each run, or None.
    rows: Mapping[tuple[str, str], Sequence[Row | None]]

    @property
    def seconds(self) -> float:
        """The longest time of any of the track's rows, in any run."""
        return max((r["seconds"] or 0 for rows in self.rows.values() for r in rows if r), default=0)


@dataclass(frozen=True)
class History:
    """Several runs of the same benchmarks, with a track of rows for each layer, group or network,
    and notes on what changed between the runs."""

    # The oldest run comes first.
    runs: Sequence[Document]
    tracks: Sequence[Track]
    notes: Sequence[str]


def _name(row: Row) -> Name:
    return row["benchmark"], row["scope"], row["layer"], row["phase"], row["target"]


def _same_work(row: Row, other: Row) -> bool:
    return (row["key"], row["dtype"]) == (other["key"], other["dtype"])


def _described(document: Document) -> str:
    return f"{brief(document['suite']['name'])} of {document['created']}"


def find_history(documents: Sequence[Document]) -> History:
    """Match the newest result's rows with the earlier rows that have the same name and work.

    Raise InputError if no earlier result has such a row.
    """
    *earlier, newest = sorted(documents, key=lambda document: document["created"])
    current = {_name(row): row for row in newest["rows"]}
    runs, indexes, notes = [], [], []
    for document in earlier:
        named = [row for row in document["rows"] if _name(row) in current]
        same = {_name(row): row for row in named if _same_work(row, current[_name(row)])}
        if not same:
            notes.append(f"Left out {_described(document)}: no row in common with the newest run.")
            continue
        runs.append(document)
        indexes.append(same)
        if len(same) < len(named):
            notes.append(
                f"Left out {len(named) - len(same)} of the rows of run {len(runs)}: "
                "they computed something else under the same name."
            )
    if not runs:
        raise InputError(
            f"the newest result, {_described(newest)}, has no row in common with the others "
            "(the same work, under the same name, on the same target); "
            "give results of one suite, or report each alone"
        )
    runs.append(newest)
    indexes.append(current)
    for number in range(1, len(runs)):
        if changed := changes(runs[number - 1], runs[number]):
            notes.append(f"From run {number} to {number + 1}: {'; '.join(changed)}.")
    return History(runs, list(_tracks(current, indexes)), notes)


def _tracks(current: Mapping[Name, Row], indexes: Sequence[Mapping[Name, Row]]) -> Iterator[Track]:
    found: dict[tuple[str, str, str | None], dict[tuple[str, str], list[Row | None]]] = {}
    for name, row in current.items():
        series = [index.get(name) for index in indexes]
        found.setdefault(name[:3], {})[row["target"], row["phase"]] = series
    for (benchmark, scope, layer), rows in sorted(found.items(), key=lambda f: f[0][1] == "layer"):
        what = {"network": "the whole network", "group": f"{layer}, one call"}.get(scope, layer)
        title = benchmark if what == benchmark else f"{benchmark}: {what}"
        yield Track(title, scope != "layer", rows)


def same_machine(one: Document, other: Document) -> bool:
    return all(one["machine"].get(key) == other["machine"].get(key) for key in IDENTITY)


def changes(old: Document, new: Document) -> list[str]:
    """Describe how two runs differ in machine, timing method, versions and settings."""
    pairs = [
        (f"machine {key}", old["machine"].get(key), new["machine"].get(key))
        for key in (*IDENTITY, "environment")
    ]
    pairs.append(("cold_cache", old["options"].get("cold_cache"), new["options"].get("cold_cache")))
    pairs.append(("timing method", old.get("timing", 1), new.get("timing", 1)))
    before = {target["id"]: target for target in old["targets"]}
    for now in new["targets"]:
        if then := before.get(now["id"]):
            pairs.append((f"{now['id']} version", then["version"], now["version"]))
            pairs += [
                (f"{now['id']} {key}", then["settings"].get(key), now["settings"].get(key))
                for key in then["settings"] | now["settings"]
            ]
    return [f"{what} {setting_text(a)} → {setting_text(b)}" for what, a, b in pairs if a != b]
