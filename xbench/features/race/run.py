"""A race is a run whose rows are known only once its contenders have been loaded and proven."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any, cast

from xbench.errors import InputError, unknown
from xbench.features.race.checking import RaceChecker
from xbench.features.race.contender import Contender
from xbench.features.race.matching import TRANSPOSED
from xbench.features.race.modules import paired_modules
from xbench.features.race.planning import CodeCase, Planner, has_gradients
from xbench.features.race.proof import Proof
from xbench.features.race.session import RaceSession
from xbench.features.race.setup import RaceSetup
from xbench.features.race.survey import surveyed
from xbench.host.lock import exclusive_use
from xbench.measure.checkpoint import Checkpoint
from xbench.measure.plan import PlannedRow
from xbench.measure.run import Run
from xbench.results.schema import Document
from xbench.runtime.arrays import save_array
from xbench.runtime.client import UserCode
from xbench.runtime.fleet import Fleet, started

_SESSION = f"{RaceSession.__module__}:{RaceSession.__name__}"


class RaceRun(Run):
    _setup: RaceSetup

    def _plan(self) -> tuple[Sequence[PlannedRow], Any]:
        return [], None

    def _carry_out(self, planned: Sequence[PlannedRow], batches: Any) -> Document:
        setup, options = self._setup, self._setup.options
        with exclusive_use(self._listener.say) as scratch:
            start, echo = monotonic(), self._listener.say if options.verbose else None
            self._listener.progress("starting", None)
            code = {
                target.id: UserCode(
                    _SESSION, entry.saved(scratch).model_dump(), entry.identity.libraries
                )
                for entry, target in zip(setup.entries, setup.targets, strict=True)
            }
            with started(
                setup.targets, setup.plugins, scratch, options.timeout, echo, code
            ) as fleet:
                settled = self._with_started_targets(fleet.records, fleet.failures)
                proof, planner = self._prepared(fleet, scratch)
                planned = planner.rows(setup.selection)
                dtypes = {contender.id: contender.trial.dtype for contender in proof.contenders}
                targets = [replace(target, dtype=dtypes[target.id]) for target in settled.targets]
                for client, target in zip(fleet.clients, targets, strict=True):
                    client.target = target
                settled = replace(settled, benchmarks=[planner.benchmark], targets=targets)
                checkpoint = Checkpoint(settled, planned, fleet.records, start)
                for measurement in checkpoint.measurements.values():
                    for name, failure in cast(CodeCase, measurement.case).failures.items():
                        measurement.records[name].fail(failure)
                if options.layers and not planner.benchmark.graph.nodes:
                    checkpoint.warnings.append("--layers found no module: only a model has them.")
                checker = RaceChecker(proof, not options.unchecked, checkpoint.warnings)
                return self._measure(checkpoint, fleet, checker, scratch)

    def _prepared(self, fleet: Fleet, scratch: Path) -> tuple[Proof, Planner]:
        setup, options, inputs = self._setup, self._setup.options, []
        for number, one in enumerate(setup.tensors.inputs):
            if one.name in setup.tensors.arrays:
                save_array(file := scratch / f"input{number}.npy", setup.tensors.arrays[one.name])
                one = one.model_copy(update={"file": str(file)})
            inputs.append(one)
        self._listener.progress("loading", None)
        contenders = surveyed(
            fleet.clients, inputs, options.dtype or setup.tensors.dtype, options.inference
        )
        _require_known(options.names, [contender for contender in contenders if contender.calls])
        proof = Proof(contenders, options.names)
        train = not options.inference and has_gradients(
            next((c for c in contenders if c.calls), contenders[0])
        )
        self._listener.progress("checking", None)
        proof.share_weights()
        if not options.unchecked:
            proof.run(train and any(phase.has_gradients for phase in setup.selection.phases))
        layers = options.layers or options.layer
        modules = paired_modules(contenders, not options.unchecked) if layers else []
        return proof, Planner(setup.name, contenders, modules, train)


def _require_known(names: dict[str, str], contenders: Sequence[Contender]) -> None:
    def known(some: Sequence[Contender]) -> list[str]:
        weights = (name.split(".") for contender in some for name in contender.weights.described)
        return list(dict.fromkeys(".".join(w[: n + 1]) for w in weights for n in range(len(w))))

    for own, theirs in names.items():
        for name, choices in (
            (own, known(contenders[1:])),
            (theirs.removesuffix(TRANSPOSED), known(contenders[:1])),
        ):
            if name not in choices:
                raise InputError(
                    f"--match {own}={theirs}: {unknown('weight or module', name, choices)}"
                )
