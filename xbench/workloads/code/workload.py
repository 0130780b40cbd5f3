"""The user's contenders, as the engine takes them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from xbench.engine.checking import Checker
from xbench.engine.workers.arrays import save_array
from xbench.engine.workers.client import UserCode
from xbench.engine.workers.fleet import Fleet
from xbench.engine.workload import Plan, Workload
from xbench.errors import InputError, unknown
from xbench.workloads.code.checking import RaceChecker
from xbench.workloads.code.contender import Contender
from xbench.workloads.code.entries import Entry
from xbench.workloads.code.inputs import Tensors
from xbench.workloads.code.matching import TRANSPOSED
from xbench.workloads.code.modules import paired_modules
from xbench.workloads.code.planning import Planner, has_gradients
from xbench.workloads.code.proof import Proof
from xbench.workloads.code.session import RaceSession
from xbench.workloads.code.survey import surveyed

_SESSION = f"{RaceSession.__module__}:{RaceSession.__name__}"


@dataclass(frozen=True)
class CodeWorkload(Workload):
    entries: Sequence[Entry]
    tensors: Tensors
    options: Any
    record: dict[str, Any]

    def case_ids(self) -> dict[str, list[str]]:
        return {"race": ["race"]}

    def stored(self) -> dict[str, Any]:
        return {"race": self.record}

    def worker_code(self, scratch: Path) -> dict[str, UserCode]:
        return {
            e.target.id: UserCode(_SESSION, e.saved(scratch).model_dump(), e.identity.libraries)
            for e in self.entries
            if e.target
        }

    def prepare(self, fleet: Fleet, progress: Callable[[str], None]) -> tuple[Plan, Checker]:
        options, inputs = self.options, []
        for number, one in enumerate(self.tensors.inputs):
            if one.name in self.tensors.arrays:
                save_array(
                    file := fleet.folder / f"input{number}.npy", self.tensors.arrays[one.name]
                )
                one = one.model_copy(update={"file": str(file)})
            inputs.append(one)
        progress("loading")
        contenders = surveyed(
            fleet.clients, inputs, options.dtype or self.tensors.dtype, options.inference
        )
        _require_known(options.names, [contender for contender in contenders if contender.calls])
        proof = Proof(contenders, options.names)
        train = not options.inference and has_gradients(
            next((c for c in contenders if c.calls), contenders[0])
        )
        progress("checking")
        proof.share_weights()
        if not options.unchecked:
            proof.run(train and any(phase.has_gradients for phase in options.selection.phases))
        layers = options.layers or options.layer
        modules = paired_modules(contenders, not options.unchecked) if layers else []
        planner = Planner("race", contenders, modules, train)
        plan = Plan([planner.record], planner.rows(options.selection))
        if options.layers and not modules:
            plan.warnings.append("--layers found no module: only a model has them.")
        return plan, RaceChecker(proof, not options.unchecked, plan.warnings)

    def pack(self, benchmarks: Collection[str]) -> Any:
        raise InputError("--ray is for suites; drop it from a race")

    @classmethod
    def unpack(cls, packed: Any, options: Any, plugins: Any, local: Callable[[str], str]) -> Self:
        raise InputError("--ray is for suites; drop it from a race")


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
