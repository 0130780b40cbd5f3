"""Present the user's contenders to the engine as a workload, and run a race's stages in order."""

import pickle
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

from xbench.engine.checking import Checker
from xbench.engine.workers.client import Client, UserCode
from xbench.engine.workers.fleet import Fleet
from xbench.engine.workload import Plan, Workload
from xbench.errors import InputError, brief
from xbench.plugin.discovery import Plugins
from xbench.workloads.code.arguments.benchmarks import RaceBenchmark
from xbench.workloads.code.check.counterparts import pair_outputs
from xbench.workloads.code.check.proof import Proof
from xbench.workloads.code.check.rules import Rules
from xbench.workloads.code.check.timed import RaceChecker
from xbench.workloads.code.contender import Contender, working_contenders
from xbench.workloads.code.entries import CodeEntry
from xbench.workloads.code.loading import find_code
from xbench.workloads.code.modules import paired_modules
from xbench.workloads.code.options import RaceOptions, listed
from xbench.workloads.code.planning import Planner
from xbench.workloads.code.runtimes.comparing import add_footprints, add_runtimes
from xbench.workloads.code.source_files import digests_of
from xbench.workloads.code.survey import Surveyor
from xbench.workloads.code.trial import Trial
from xbench.workloads.code.weights.sharing import require_known
from xbench.workloads.code.worker.session import RaceSession

_SESSION = f"{RaceSession.__module__}:{RaceSession.__name__}"


@dataclass(frozen=True)
class CodeWorkload(Workload):
    """The workload of a race: the user's contenders, and the sets of arguments to call them
    with."""

    options_type = RaceOptions

    entries: Sequence[CodeEntry]
    benchmarks: Sequence[RaceBenchmark]
    options: RaceOptions
    # The floating-point dtype that the user has asked for, if any.
    dtype: str | None
    # The function of --compare-by.
    comparer: CodeEntry | None
    # The files that the function of --args has read.
    args_files: Sequence[str]
    # What --resume needs.
    record: dict[str, Any]

    def case_ids(self) -> dict[str, list[str]]:
        self._compare_function  # noqa: B018  (Loading the function refuses a wrong name early.)
        return {benchmark.name: [benchmark.name] for benchmark in self.benchmarks}

    @cached_property
    def _compare_function(self) -> Callable[[Any, Any], Any] | None:
        """The user's function of --compare-by, loaded into this process. None if none was given."""
        if not self.comparer:
            return None
        pickled = self.comparer.pickle
        with patch.object(sys, "dont_write_bytecode", True):
            found: object = pickle.loads(pickled) if pickled else find_code(self.comparer.source)
        if not callable(found):
            name = self.comparer.source.name
            raise InputError(f"--compare-by {name}: it is {brief(found)}; name a function")
        return found

    def files(self) -> list[str]:
        found = [*self.args_files, *(file for entry in self.entries for file in entry.files)]
        if self.comparer and self.comparer.file:
            found.append(str(self.comparer.file))
        if self.options.ray:
            # Code may import its neighbours when it is called.
            folders = {Path(file).parent for file in found if file.endswith(".py")}
            found += [str(file) for folder in folders for file in folder.glob("*.py")]
        return list(dict.fromkeys(found))

    def stored(self) -> dict[str, Any]:
        return {"race": self.record}

    def worker_code(self, scratch: Path) -> dict[str, UserCode]:
        found = {}
        for entry in self.entries:
            if not entry.target:
                continue
            source = entry.saved(scratch).model_dump()
            code = UserCode(_SESSION, source, entry.identity.libraries)
            found[entry.target.id] = code
            if entry.source_target:
                # A run-time's start-up and memory must not hold the libraries of the source.
                found[entry.target.id] = replace(code, libraries=())
                found.setdefault(entry.source_target.id, code)
        return found

    def remember_files(self, files: Iterable[str | Path | None]) -> None:
        """Store a hash of each source file in the result, so that later commands such as `explain`
        can refuse code that has changed."""
        checkouts = [entry.source.redirects[0].own for entry in self.entries if entry.commit]
        self.record["files"] = digests_of(files, checkouts) | self.record["files"]

    def prepare(self, fleet: Fleet, progress: Callable[[str], None]) -> tuple[Plan, Checker]:
        return self.prepare_on(fleet.clients, fleet, progress)

    def prepare_on(
        self, clients: Sequence[Client], fleet: Fleet, progress: Callable[[str], None]
    ) -> tuple[Plan, RaceChecker]:
        """Check the contenders on `clients`, of which the first is the baseline. Return the plan of
        their rows, and the checker of their timed calls."""
        options = self.options
        records = []
        rows = []
        warnings: list[str] = []
        proofs = {}
        proven: dict[str, tuple[Proof, bool]] = {}
        for benchmark in self.benchmarks:
            progress(f"checking {benchmark.name}" if benchmark.sweep else "checking")
            if benchmark.arguments_name not in proven:
                found = self._check_benchmark(benchmark, clients, fleet, warnings, progress)
                proven[benchmark.arguments_name] = found
            proof, train = proven[benchmark.arguments_name]
            self.remember_files(file for one in proof.contenders for file in one.files)
            timed = [one for one in proof.contenders if not one.hidden]
            if any(one.runs_file or one.source for one in timed):
                add_footprints(timed, benchmark.callers)
            wanted = options.layers or options.layer
            modules = paired_modules(timed, not options.unchecked) if wanted else []
            if options.layers and not modules:
                warnings.append("--layers found no module: only a model has them.")
            planner = Planner(benchmark, proof.contenders, modules, train)
            records.append(planner.record(proof.compared))
            rows += planner.rows(options.selection)
            proofs[benchmark.name] = proof
        plan = Plan(records, rows, list(dict.fromkeys(warnings)))
        return plan, RaceChecker(clients, proofs, not options.unchecked, plan.warnings)

    def _check_benchmark(
        self,
        benchmark: RaceBenchmark,
        clients: Sequence[Client],
        fleet: Fleet,
        warnings: list[str],
        progress: Callable[[str], None],
    ) -> tuple[Proof, bool]:
        """Survey, check and export one benchmark's contenders. Return the check, and whether they
        have gradients.

        The code is checked as it is written first, so that an export gets the baseline's weights.
        """
        options = self.options
        fresh = benchmark.fresh.saved(fleet.folder) if benchmark.fresh else None
        trial = Trial(arguments=benchmark.arguments.saved(fleet.folder), fresh=fresh)
        sources = self._source_clients(clients, fleet)
        as_written = list(dict.fromkeys(sources.get(client, client) for client in clients))
        inference = options.inference or bool(sources or options.concurrency)
        fixed_modes = [e.target.id for e in self.entries if e.target and e.has_explicit_mode]
        rules = Rules(
            options.tolerance, listed(options.outputs), self._compare_function, benchmark.in_place
        )
        surveyor = Surveyor(as_written, trial, fixed_modes, warnings)
        surveyor.load(self.dtype, benchmark.arguments.dtype, inference)
        surveyor.call_forward()
        if contenders := working_contenders(surveyor.contenders):
            require_known(options.names, contenders)
            pair_outputs(contenders, rules)
        train = not inference and surveyor.call_step()
        proof = Proof(surveyor.contenders, options.names, rules)
        if not options.unchecked:
            proof.run(train and any(phase.has_gradients for phase in options.selection.phases))
        by_client = {one.client: one for one in surveyor.contenders}
        for contender in surveyor.contenders:
            contender.hidden = contender.client not in clients
        exported = [
            Contender(
                client,
                trial.but(fixed_precision=bool(client.target.dtype or self.dtype)),
                source=by_client[source],
            )
            for client, source in sources.items()
        ]
        add_runtimes(proof, exported, fleet, not options.unchecked, warnings, progress)
        return proof, train

    def _source_clients(self, clients: Sequence[Client], fleet: Fleet) -> dict[Client, Client]:
        """Map each client that runs an export to the client that runs the model as it is
        written."""
        by_id = {client.target.id: client for client in clients}
        found = {}
        for entry in self.entries:
            if entry.target and entry.source_target and entry.target.id in by_id:
                source = by_id.get(entry.source_target.id) or fleet.helper(entry.source_target)
                found[by_id[entry.target.id]] = source
        return found

    def pack(self, benchmarks: Collection[str]) -> bytes:
        chosen = [benchmark for benchmark in self.benchmarks if benchmark.name in benchmarks]
        return pickle.dumps(replace(self, benchmarks=chosen))

    @classmethod
    def unpack(
        cls, packed: bytes, options: Any, plugins: Plugins, local: Callable[[str], str]
    ) -> Self:
        sent: Self = pickle.loads(packed)
        return replace(
            sent,
            entries=[_with_local_paths(entry, plugins, local) for entry in sent.entries],
            benchmarks=[benchmark.with_folders(local) for benchmark in sent.benchmarks],
            options=options,
            comparer=sent.comparer and _with_local_paths(sent.comparer, plugins, local),
            args_files=[],
        )


def _with_local_paths(entry: CodeEntry, plugins: Plugins, local: Callable[[str], str]) -> CodeEntry:
    """Return the entry with its paths translated by `local`, for a machine that has copies of its
    files."""
    source = entry.source
    redirects = [
        one.model_copy(update={"other": local(one.other), "own": local(one.own)})
        for one in source.redirects
    ]
    entry = entry.with_source(
        where=local(source.where) if entry.file else source.where,
        folders=list(map(local, source.folders)),
        project_folders=list(map(local, source.project_folders)),
        plugins=plugins.files,
        redirects=redirects,
        shared=list(map(local, source.shared)),
        working_folder=source.working_folder and local(source.working_folder),
    )
    return replace(entry, identity=replace(entry.identity, files=[]))
