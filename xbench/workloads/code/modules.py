"""Choose the modules that get rows with --layers, and pair them across contenders by the values
that go in and come out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from math import prod

from xbench.graph.phase import Phase
from xbench.ops.base import Shape
from xbench.verify.tolerance import tolerance
from xbench.workloads.code.check.diagnosis import agree, floats
from xbench.workloads.code.contender import Contender, ContenderFailed, working_contenders
from xbench.workloads.code.trial import ModuleCall


@dataclass(frozen=True)
class ModuleUse:
    """One call of a module, in one contender."""

    index: int
    call: ModuleCall
    # The same call, traced in the contender's widest dtype.
    wide: ModuleCall
    # The inputs that depend on a weight, or on an input whose gradient is wanted.
    varying: tuple[int, ...]
    params: int

    @property
    def is_leaf(self) -> bool:
        return self.call.end == self.index + 1

    def has(self, phase: Phase) -> bool:
        """Return whether this module call has anything to compute in `phase`."""
        wanted = (phase.has_input_gradients and self.varying) or (
            phase.has_weight_gradients and self.params
        )
        return not phase.has_gradients or bool(wanted and floats(self.call.outputs))


@dataclass
class Module:
    """A module that gets rows of its own, with its matching call in each contender that has one."""

    path: tuple[str, ...]
    first: ModuleUse
    uses: dict[str, ModuleUse] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return "/".join(self.path)

    @property
    def kind(self) -> str:
        return self.first.call.kind

    @property
    def is_leaf(self) -> bool:
        return self.first.is_leaf

    @property
    def shape(self) -> Shape:
        return self.first.call.outputs[0].shape

    @property
    def params(self) -> int:
        return self.first.params

    @property
    def size(self) -> int:
        """The number of values in the module's weights, inputs and outputs."""
        call = self.first.call
        return self.params + sum(prod(value.shape) for value in (*call.inputs, *call.outputs))


def _uses(contender: Contender) -> list[ModuleUse]:
    """Trace a contender, and return each call of a submodule that has an output."""
    trial = contender.trial.but(dropout=False)
    weights = contender.weights.described.values()
    calls = contender.trace(trial).calls
    wide = (
        calls
        if contender.precision == trial.dtype
        else contender.trace(contender.widest(trial)).calls
    )
    trains = any(weight.trainable for weight in weights)
    # A module's input needs a gradient if it changes when the weights, or else the inputs, do.
    perturbed = trial.but(moved_weights=True) if trains else trial.but(draw="new")
    moved = contender.trace(perturbed).calls
    if not [c.path for c in calls] == [c.path for c in wide] == [c.path for c in moved]:
        wide = moved = calls  # Which modules run depends on the values.
    found = []
    for index, (call, wider, other) in enumerate(zip(calls, wide, moved, strict=True)):
        pairs = enumerate(zip(call.inputs, other.inputs, strict=False))
        varying = [
            n for n, (a, b) in pairs if a.is_float and (a != b or (moved is calls and not n))
        ]
        inside = (w for w in weights if w.trainable and w.module[: len(call.path)] == call.path)
        params = sum(prod(weight.shape) for weight in inside)
        if index and call.outputs:
            found.append(ModuleUse(index, call, wider, tuple(varying), params))
    return found


def _same_work(first: ModuleUse, second: ModuleUse, limit: float) -> bool:
    """Return whether two module calls take and give the same values, to within `limit`."""
    a, b = first.wide, second.wide
    if not agree(a.outputs[0], b.outputs[0], limit) or bool(a.inputs) != bool(b.inputs):
        return False
    # Dropout is off during tracing, so only its name tells it from a module that does nothing.
    drops = {"dropout" in call.kind.lower() for call in (a, b)}
    # Keras pads for a convolution in a layer of its own.
    weighted = first.is_leaf and second.is_leaf and first.params == second.params > 0
    return len(drops) == 1 and (weighted or not a.inputs or agree(a.inputs[0], b.inputs[0], limit))


def paired_modules(contenders: Sequence[Contender], checked: bool) -> list[Module]:
    """Return the modules to time: all those of the first contender, paired with their counterparts,
    and the unpaired innermost modules of the others. Unless `checked`, equal paths also pair."""
    modules: list[Module] = []
    limit = 4 * max(
        (tolerance(one.precision) for one in working_contenders(contenders)), default=0.0
    )
    limit = max(limit, 4 * tolerance("float32"))
    for contender in working_contenders(contenders):
        try:
            uses = _uses(contender)
        except ContenderFailed as dropped:
            contender.fail(Phase.FORWARD, dropped.failure)
            continue
        free = list(uses)
        is_first = not modules
        for module in modules:
            first = module.first
            fitting = [
                use
                for use in free
                if _same_work(first, use, limit)
                or (not checked and use.call.path == first.call.path)
            ]
            if fitting:
                best = min(
                    fitting,
                    key=lambda use: (
                        use.call.path != first.call.path,
                        use.is_leaf != first.is_leaf,
                    ),
                )
                module.uses[contender.id] = best
                free.remove(best)
        covered = [m.uses[contender.id] for m in modules if contender.id in m.uses and m.is_leaf]
        for use in free:
            inside = any(outer.index < use.index < outer.call.end for outer in covered)
            if is_first or (use.is_leaf and not inside):
                modules.append(Module(_unique_path(use, modules), use, {contender.id: use}))
    return modules


def _unique_path(use: ModuleUse, modules: Sequence[Module]) -> tuple[str, ...]:
    """Return a path for a new module that no other has, adding #2 for a second call. A layer's path
    must also not be a prefix of another module's."""
    *outer, last = (part.replace("/", "_") for part in use.call.path)
    taken = {
        m.path[:n]
        for m in modules
        for n in range(1, len(m.path) + 1)
        if use.is_leaf or n == len(m.path)
    }
    names = (last if number == 1 else f"{last}#{number}" for number in count(1))
    return next(path for name in names if (path := (*outer, name)) not in taken)
