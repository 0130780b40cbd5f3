"""Run a bisection: search, save after each race, and finally time all tried revisions together."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import chdir
from copy import deepcopy
from pathlib import Path
from time import monotonic
from typing import Any, cast

from xbench.engine.options import Options
from xbench.engine.resume import refusing_damage, require_same_setting
from xbench.engine.run import Run
from xbench.engine.setup import as_flags
from xbench.engine.startup import Listener
from xbench.engine.workers.pool import ServerPool
from xbench.errors import InputError
from xbench.host import scratch
from xbench.host.machine import available_bytes
from xbench.results.comparison.thresholds import Thresholds
from xbench.results.overwriting import Kind, require_replaceable
from xbench.results.schema import MEASURED_FIELDS, Bisection, Document, PairResult, Row
from xbench.results.storage import new_result_path, read_document, require_writable, write_document
from xbench.tools.bisect.histories import Commits, Releases, RevisionHistory
from xbench.tools.bisect.pairs import read_pair
from xbench.tools.bisect.search import BisectionSearch, RaceKind, UnusableRevision

_DEFAULT_THRESHOLD = "10%"
_OWN_OPTIONS = ("source", "from", "to", "package", "fail_above", "budget")
_ROUGH_ROUNDS = 6
_LAST_RUN_ROUNDS = 5
# A careful race may take this many times as long as a rough one, and at least so many seconds.
_CAREFUL_TIME_FACTOR = 5
_MIN_CAREFUL_SECONDS = 20.0
# A target's processes hold about this much memory before they run anything.
_TARGET_BYTES = 2**29
# A skipped revision's rows copy these fields from the rows that were measured.
_ROW_IDENTITY_FIELDS = (
    *("benchmark", "scope", "layer", "op", "phase", "sweep", "batch", "dtype", "output_shape"),
    *("params", "flops", "bytes", "key"),
)


class Bisect:
    """Runs or resumes one `xbench bisect` command.

    After `execute`, even an interrupted one, the file at `path` holds any progress made.
    """

    def __init__(self, given: Mapping[str, Any], listener: Listener) -> None:
        """Validate `given`, which holds the command's arguments by the names of their flags."""
        request = {k: value for k, value in given.items() if not (value is None or value is False)}
        output = request.pop("output", None)
        resume = request.pop("resume", None)
        self._listener = listener
        self._start = monotonic()
        self._verbose = request.pop("verbose", False)
        # Until the search ends, the latest race's document is saved as the result.
        self._document = _read_for_resume(resume, request) if resume else None
        self._state = self._document["bisect"] if self._document else _new_state(request)
        if self._document:
            self._start -= self._document["wall_seconds"]
        self.path = Path(output or resume).absolute() if output or resume else None
        self.saved = bool(resume)
        self._rough_seconds = 0.0
        read = [request.get(name) for name in ("source", "args", "compare_by", "data")]
        require_replaceable(output, Kind.RESULT, [*read, *request.get("plugin", ())])
        require_writable(self.path or Path("reports", "result.json"))

    def execute(self) -> Document:
        if self._document and self._document["complete"]:
            self._listener.say("This bisection is complete; there is nothing to resume.")
            return self._save(self._document)
        state = self._state
        with chdir(state["folder"] or "."), scratch.folder() as folder, ServerPool() as pool:
            self._pool = pool
            self._history = history = _history(state["request"], self._verbose, folder)
            if not state["revisions"]:
                request = state["request"]
                state["revisions"] = history.between(request["from"], request.get("to"))
            search = BisectionSearch(
                state["revisions"], self._race, state["threshold"], state["skipped"]
            )
            try:
                state["findings"] = search.run()
            except UnusableRevision as unusable:
                option = "--from" if unusable.revision == state["revisions"][0] else "--to"
                raise InputError(
                    f"{option} {history.title(unusable.revision)} cannot be used: {unusable.cause}"
                ) from None
            return self._save(self._last_run())

    def _race(self, before: str, after: str, race_kind: RaceKind) -> PairResult:
        """Race two revisions and save the outcome, or return the outcome that is already saved."""
        state = self._state
        label = self._history.label
        key = f"{before} {after} {race_kind}"
        if key not in state["races"]:
            doing = "Confirming" if race_kind == "confirming" else "Racing"
            self._listener.say(f"{doing} {label(after)} against {label(before)}")
            state["titles"] |= {one: self._history.title(one) for one in (before, after)}
            document = self._run_pair(before, after, race_kind)
            if race_kind == "rough":
                self._rough_seconds = document["wall_seconds"]
            state["races"][key] = read_pair(document, state["threshold"])
            self._save({**document, "complete": False})
        return state["races"][key]

    def _effort(self, race_kind: RaceKind) -> dict[str, Any]:
        """Return the run options that set how long this kind of race measures."""
        request = self._state["request"]
        threshold = self._state["threshold"]
        if race_kind == "rough" or "rounds" in request:
            return {"rounds": request.get("rounds", _ROUGH_ROUNDS)}
        seconds = max(_CAREFUL_TIME_FACTOR * self._rough_seconds, _MIN_CAREFUL_SECONDS)
        return {"interval": min(threshold, 0.5), "budget": request.get("budget", seconds)}

    def _run(
        self, revisions: Sequence[str], effort: dict[str, Any], pool: ServerPool | None
    ) -> Document:
        return Run(self._history.set_up(revisions, effort, pool), self._listener).execute()

    def _run_pair(self, before: str, after: str, race_kind: RaceKind) -> Document:
        """Time two revisions against each other. Raises UnusableRevision if either also fails
        alone."""
        pool = None if race_kind == "confirming" else self._pool
        try:
            document = self._run([before, after], self._effort(race_kind), pool)
        except InputError:
            self._require_usable(before)
            self._require_usable(after)
            raise
        for revision in (before, after):
            label = self._history.label(revision)
            own = {row["status"] for row in document["rows"] if row["target"] == label}
            if own.isdisjoint({"ok", "mismatch"}):
                self._require_usable(revision)
        return document

    def _require_usable(self, revision: str) -> None:
        try:
            rows = self._run([revision], {"rounds": 1}, self._pool)["rows"]
        except InputError as error:
            raise UnusableRevision(revision, str(error)) from None
        if not any(row["status"] == "ok" for row in rows):
            raise UnusableRevision(revision, f"{rows[0]['status']}: {rows[0]['message']}")

    def _last_run(self) -> Document:
        """Time the tried revisions together for the result, as ratios hold only within one run."""
        state = self._state
        warnings = []
        tried = [one for one in state["revisions"] if one in state["titles"]]
        usable = [one for one in tried if one not in state["skipped"]]
        rows = self._document["rows"] if self._document else []
        each = _TARGET_BYTES + max(3 * (r["peak_bytes"] or 0) + 16 * r["params"] for r in rows)
        if len(usable) * each > available_bytes():
            named = {one[end] for one in state["findings"] for end in ("before", "after")}
            usable = [one for one in usable if one in {usable[0], usable[-1], *named}]
            warnings.append("All revisions would not fit in memory, so only some have rows.")
        self._listener.say(f"Timing {len(usable)} revisions together")
        rounds = state["request"].get("rounds", _LAST_RUN_ROUNDS)
        document = self._run(usable, {"rounds": rounds}, self._pool)
        document["warnings"] += warnings
        for revision, cause in state["skipped"].items():
            commit = None if "package" in state["request"] else revision
            _add_failed_target(document, self._history.label(revision), commit, cause)
        order = {self._history.label(revision): index for index, revision in enumerate(tried)}
        document["targets"].sort(key=lambda target: order[target["id"]])
        return document

    def _save(self, document: Document) -> Document:
        state = self._state
        document["command"] = _command_line(state["request"])
        document["wall_seconds"] = round(monotonic() - self._start, 1)
        document["steps"] = [
            {"before": one["before"], "after": one["after"], "ratio": one["result"]["ratio"] or 1.0}
            for one in state["findings"]
            if one["kind"] == "step"
        ]
        document["bisect"] = {**state, "folder": None} if document["complete"] else state
        self.path = self.path or new_result_path("bisect")
        self._document = document
        write_document(document, self.path)
        self.saved = True
        return document


def _new_state(request: dict[str, Any]) -> Bisection:
    if not ("source" in request and "from" in request):
        raise InputError(
            "give a SOURCE or a suite, and where to begin: xbench bisect model.py:build --from v1.0"
        )
    thresholds = Thresholds.from_flag(request.get("fail_above", _DEFAULT_THRESHOLD))
    if not thresholds.time or thresholds.memory is not None:
        raise InputError("--fail-above: bisect looks for steps in time; give their size, as 10%")
    if Options.read({name: request.get(name) for name in ("rounds", "budget")}).rounds == 1:
        raise InputError("--rounds 1 gives no intervals, so no step could be confirmed; give more")
    return Bisection(
        request=request,
        folder=str(Path.cwd()),
        threshold=thresholds.time,
        revisions=[],
        titles={},
        skipped={},
        races={},
        findings=[],
    )


def _read_for_resume(file: str, request: Mapping[str, Any]) -> Document:
    document = read_document(file)
    if "bisect" not in document:
        raise InputError(f"{file}: it is no bisection; finish it with xbench run --resume")
    if not document["complete"]:
        require_same_setting(document, file)
    state = document["bisect"]
    for name, value in request.items():
        if state["request"].get(name) != value:
            raise InputError(f"{file}: it was begun with another {name}; give --resume alone")
    with refusing_damage(file):
        _new_state(state["request"])
    if not (document["complete"] or Path(state["folder"] or ".").is_dir()):
        raise InputError(f"{file}: it was begun in {state['folder']}, which is gone; begin anew")
    return document


def _history(request: Mapping[str, Any], verbose: bool, folder: Path) -> RevisionHistory:
    options = {key: value for key, value in request.items() if key not in _OWN_OPTIONS}
    options["verbose"] = verbose
    if "package" in request:
        return Releases(request["source"], options, folder, request["package"])
    return Commits(request["source"], options, folder)


def _command_line(request: Mapping[str, Any]) -> str:
    options = {key: value for key, value in request.items() if key != "source"}
    return shlex.join(["xbench", "bisect", request["source"], *as_flags(options)])


def _add_failed_target(document: Document, label: str, commit: str | None, cause: str) -> None:
    """Add a target for a skipped revision to the result, with rows that give the error."""
    first = document["targets"][0]
    target = deepcopy(first)
    target.update({"id": label, "revision": commit, "empty_call_seconds": {}, "libraries": {}})
    target["version"] = first["version"] if commit else "unknown"
    document["targets"].append(target)
    failed = {"target": label, "status": "error", "message": cause, "flags": [], "samples": []}
    for row in [row for row in document["rows"] if row["target"] == first["id"]]:
        place = {name: value for name, value in row.items() if name in _ROW_IDENTITY_FIELDS}
        empty = dict.fromkeys(name for name in MEASURED_FIELDS if name in Row.__required_keys__)
        document["rows"].append(cast(Row, empty | place | failed))
