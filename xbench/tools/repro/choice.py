"""Select the row of a result that `xbench repro` writes a script for."""

from collections.abc import Iterable, Sequence

from xbench.errors import InputError, unknown
from xbench.graph.phase import Phase
from xbench.plugin.discovery import Plugins
from xbench.results.row_filter import RowFilter
from xbench.results.schema import Document, Row, without_sources

_MAX_LISTED = 8


def chosen_row(
    document: Document, only: str | None, layer: str | None, phase: str | None, target: str | None
) -> Row:
    """Return the one row that the options select, or raise InputError.

    `layer` defaults to the whole network, and `phase` to its step, or else to forward.
    """
    target = _target(document, target)
    wanted = RowFilter(*([given] if given else [] for given in (only, layer, phase))).on([document])
    rows = [row for row in document["rows"] if row["target"] == target and wanted(row)]
    # A group's name means its own row where it has one, not those of its layers.
    rows = [row for row in rows if row["layer"] == layer] or rows
    if not rows:
        raise InputError(f"{target} has no such row; choose another --only, --layer or --phase")
    _require_one((row["benchmark"] for row in rows), "benchmarks", "--only")
    _require_one((row["layer"] or "" for row in rows), "layers", "--layer")
    if phase:
        _require_one((row["phase"] for row in rows), "phases", "--phase")
    row = min(rows, key=lambda row: (row["phase"] != Phase.STEP, row["phase"] != Phase.FORWARD))
    if row["status"] == "unsupported":
        raise InputError(f"{target} cannot run this row ({row['message']}); choose another")
    return row


def chosen_rows(
    document: Document, only: str | None, layer: str | None, phase: str | None, target: str | None
) -> list[Row]:
    """Return the rows of a race that the options select. Without `target`, there is one row for
    each contender that can run it."""
    if target:
        return [chosen_row(document, only, layer, phase, target)]
    supporting = [row["target"] for row in document["rows"] if row["status"] != "unsupported"]
    first = chosen_row(
        document, only, layer, phase, next(iter(supporting), document["targets"][0]["id"])
    )
    place = ("benchmark", "layer", "phase")
    return [
        row
        for row in document["rows"]
        if row["status"] != "unsupported" and all(row.get(key) == first.get(key) for key in place)
    ]


def _target(document: Document, given: str | None) -> str:
    """Return the id of the one target that `given` names, by id, spec or framework."""
    targets = without_sources(document)["targets"]
    ids = [target["id"] for target in targets]
    if given is None:
        _require_one(ids, "targets", "--framework")
    if given is None or given in ids:
        return given or ids[0]
    for target in targets:
        if target.get("spec") == given:
            return target["id"]
    names = {given.casefold()}
    names |= {f.name for f in Plugins().frameworks.values() if given.casefold() in f.aliases}
    matching = [target["id"] for target in targets if target["framework"] in names]
    if not matching:
        raise InputError(unknown("target", given, ids))
    _require_one(matching, "targets", "--framework")
    return matching[0]


def _require_one(names: Iterable[str], kind: str, flag: str) -> None:
    found: Sequence[str] = list(dict.fromkeys(names))
    if len(found) > 1:
        listed = ", ".join(found[:_MAX_LISTED]) + (", ..." if len(found) > _MAX_LISTED else "")
        raise InputError(f"several {kind} fit ({listed}); choose one with {flag}")
