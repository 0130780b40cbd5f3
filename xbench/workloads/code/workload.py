"""The user's contenders, as the engine takes them."""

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
from xbench.spec.user_code import is_onnx
from xbench.workloads.code.arguments.benchmarks import RaceBenchmark
from xbench.workloads.code.check.counterparts import pair_outputs
from xbench.workloads.code.check.proof import Proof
from xbench.workloads.code.check.rules import Rules
from xbench.workloads.code.check.timed import RaceChecker
from xbench.workloads.code.contender import able
from xbench.workloads.code.entries import Entry
from xbench.workloads.code.loading import find_code
from xbench.workloads.code.modules import paired_modules
from xbench.workloads.code.options import RaceOptions, listed
from xbench.workloads.code.planning import Planner
from xbench.workloads.code.source_files import digests_of
from xbench.workloads.code.survey import Surveyor
from xbench.workloads.code.trial import Trial
from xbench.workloads.code.weights.sharing import require_known
from xbench.workloads.code.worker.session import RaceSession

_SESSION = f"{RaceSession.__module__}:{RaceSession.__name__}"


@dataclass(frozen=True)
class CodeWorkload(Workload):
    options_type = RaceOptions

    entries: Sequence[Entry]
    benchmarks: Sequence[RaceBenchmark]
    options: RaceOptions
    # The floating point that the user has asked for, if any.
    dtype: str | None
    # The function of --compare-by.
    comparer: Entry | None
    # The files that the function of --args has read.
    args_files: Sequence[str]
    # What --resume needs.
    record: dict[str, Any]

    def case_ids(self) -> dict[str, list[str]]:
        self._same  # noqa: B018  (Loading it refuses a name that is not there.)
        return {benchmark.name: [benchmark.name] for benchmark in self.benchmarks}

    @cached_property
    def _same(self) -> Callable[[Any, Any], Any] | None:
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
            # Code may import its neighbours when it is called. An ONNX file's data lies beside it.
            patterns = {
                (Path(f).parent, f"{Path(f).name}*" if is_onnx(f) else "*.py") for f in found
            }
            found += [str(file) for folder, pattern in patterns for file in folder.glob(pattern)]
        return list(dict.fromkeys(found))

    def stored(self) -> dict[str, Any]:
        return {"race": self.record}

    def worker_code(self, scratch: Path) -> dict[str, UserCode]:
        return {
            e.target.id: UserCode(_SESSION, e.saved(scratch).model_dump(), e.identity.libraries)
            for e in self.entries
            if e.target
        }

    def remember_files(self, files: Iterable[str | Path | None]) -> None:
        """Keep a digest of each in the result, so that it is never explained by other code."""
        checkouts = [entry.source.redirects[0].own for entry in self.entries if entry.commit]
        self.record["files"] = digests_of(files, checkouts) | self.record["files"]

    def prepare(self, fleet: Fleet, progress: Callable[[str], None]) -> tuple[Plan, Checker]:
        return self.prepare_on(fleet.clients, fleet.folder, progress)

    def prepare_on(
        self, clients: Sequence[Client], scratch: Path, progress: Callable[[str], None]
    ) -> tuple[Plan, RaceChecker]:
        """As `prepare`, for some of a fleet's targets. The first is the baseline."""
        options, records, rows, warnings, proofs = self.options, [], [], list[str](), {}
        for benchmark in self.benchmarks:
            progress(f"checking {benchmark.name}" if benchmark.sweep else "checking")
            proof, train = self._proven(benchmark, clients, scratch, warnings)
            self.remember_files(file for one in proof.contenders for file in one.files)
            wanted = options.layers or options.layer
            modules = paired_modules(proof.contenders, not options.unchecked) if wanted else []
            if options.layers and not modules:
                warnings.append("--layers found no module: only a model has them.")
            planner = Planner(benchmark, proof.contenders, modules, train)
            records.append(planner.record(proof.compared))
            rows += planner.rows(options.selection)
            proofs[benchmark.name] = proof
        plan = Plan(records, rows, list(dict.fromkeys(warnings)))
        return plan, RaceChecker(clients, proofs, not options.unchecked, plan.warnings)

    def _proven(
        self,
        benchmark: RaceBenchmark,
        clients: Sequence[Client],
        scratch: Path,
        warnings: list[str],
    ) -> tuple[Proof, bool]:
        """Return the check of one benchmark's contenders, and whether they have gradients."""
        options, fresh = self.options, benchmark.fresh and benchmark.fresh.saved(scratch)
        trial = Trial(arguments=benchmark.arguments.saved(scratch), fresh=fresh)
        fixed_modes = [e.target.id for e in self.entries if e.target and e.names_mode]
        rules = Rules(options.tolerance, listed(options.outputs), self._same, benchmark.in_place)
        surveyor = Surveyor(clients, trial, fixed_modes, warnings)
        surveyor.load(self.dtype, benchmark.arguments.dtype, options.inference)
        surveyor.call_forward()
        if contenders := able(surveyor.contenders):
            require_known(options.names, contenders)
            pair_outputs(contenders, rules)
        train = not options.inference and surveyor.call_step()
        proof = Proof(surveyor.contenders, options.names, rules)
        if not options.unchecked:
            proof.run(train and any(phase.has_gradients for phase in options.selection.phases))
        return proof, train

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
            entries=[_moved(entry, plugins, local) for entry in sent.entries],
            benchmarks=[benchmark.with_folders(local) for benchmark in sent.benchmarks],
            options=options,
            comparer=sent.comparer and _moved(sent.comparer, plugins, local),
            args_files=[],
        )


def _moved(entry: Entry, plugins: Plugins, local: Callable[[str], str]) -> Entry:
    """The entry on a machine that has copies of its files."""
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
