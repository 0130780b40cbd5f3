"""Assemble a race's arguments into one benchmark for each point of its sweep."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from xbench.engine.workers.pool import ServerPool
from xbench.errors import InputError, unknown
from xbench.plugin.discovery import Plugins
from xbench.spec.sweep import point_name
from xbench.workloads.code.arguments.given import Arguments, split_arguments
from xbench.workloads.code.arguments.shapes import from_shapes
from xbench.workloads.code.arguments.sweep import SweepPoint, points_of
from xbench.workloads.code.entries import CodeEntry, function_entry, loading_seconds
from xbench.workloads.code.inspection import MadeArguments, MakeArguments, users_folders
from xbench.workloads.code.inspector import inspect
from xbench.workloads.code.options import GivenValues, RaceOptions, listed
from xbench.workloads.code.pickling import pickled

FAMILY = "race"
_BATCH = "batch"
_CONCURRENCY = "concurrency"


@dataclass(frozen=True)
class RaceBenchmark:
    """One set of arguments that all contenders are called with."""

    sweep: dict[str, Any]
    arguments: Arguments
    # What the user's function for the arguments gives under another seed, if that differs.
    fresh: Arguments | None
    # The arguments that contenders may overwrite.
    in_place: frozenset[str]
    # With --concurrency: how many threads call at once.
    callers: int = 0

    @property
    def name(self) -> str:
        return point_name(FAMILY, self.sweep)

    @property
    def arguments_name(self) -> str:
        """The benchmark's name without its number of callers, which benchmarks with the same
        arguments share."""
        own = {k: v for k, v in self.sweep.items() if not (self.callers and k == _CONCURRENCY)}
        return point_name(FAMILY, own)

    def with_folders(self, moved: Callable[[str], str]) -> "RaceBenchmark":
        """Return the benchmark with its import folders translated by `moved`, for another
        machine."""
        folders = list(map(moved, self.arguments.folders))
        return replace(self, arguments=replace(self.arguments, folders=folders))


def _with_batch(point: SweepPoint, options: RaceOptions) -> dict[str, Any]:
    return {_BATCH: options.batch, **point.values} if options.batch else point.values


def call_args_function(
    given: GivenValues,
    options: RaceOptions,
    baseline: CodeEntry,
    plugins: Plugins,
    scratch: Path,
    pool: ServerPool | None,
) -> MadeArguments | None:
    """Call the function of --args in a separate process, for each point of the sweep. Return None
    if the arguments do not come from a function."""
    if given.args is None or isinstance(given.args, tuple | list):
        return None
    entry = function_entry(given.args, "--args", plugins)
    points = [_with_batch(point, options) for point in points_of(given.sweep)]
    question = MakeArguments(entry.saved(scratch), pickled(points))
    # The baseline's own environment has its libraries. Other targets' variables would hide devices.
    target = baseline.target if baseline.target and baseline.target.python else None
    (made,) = inspect([question], target, scratch, loading_seconds(options), plugins, pool)
    if made is None:
        raise InputError(
            f"--args {entry.source.name}: it crashed, or did not return in "
            f"{loading_seconds(options):g} s; call it by itself to see why"
        )
    if isinstance(made, InputError):
        raise made
    assert isinstance(made, MadeArguments)
    return made


def benchmarks_of(
    given: GivenValues,
    options: RaceOptions,
    made: MadeArguments | None,
    entries: Sequence[CodeEntry],
    plugins: Plugins,
) -> list[RaceBenchmark]:
    """Return a benchmark for each point of the sweep and each number of callers.

    Raises InputError for arguments that cannot be made, or cannot be sent to a worker.
    """
    parameters = entries[0].identity.parameters
    is_model = bool(entries[0].identity.framework)
    declared = next((entry.identity.inputs for entry in entries if entry.identity.inputs), [])
    # These swept names shape the arrays. Any other is passed on as a keyword argument.
    if made:
        taken = made.taken
    elif given.args is None:
        taken = [_BATCH]
    else:
        taken = []
    if options.batch and _BATCH not in taken:
        raise InputError(
            "--batch cannot change the arrays of --args; drop it, or give the function a "
            "parameter called batch"
        )

    def split(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        return split_arguments(args, kwargs, plugins, users_folders())

    shared = split(given.args if isinstance(given.args, tuple | list) else (), given.kwargs)
    found = []
    for number, point in enumerate(points_of(given.sweep)):
        draws = [shared]
        if made:
            draws = [arguments.joined(shared) for arguments in made.draws[number]]
        elif given.args is None:
            batch = _batch(_with_batch(point, options))
            inputs = from_shapes(
                given.inputs, given.tensors, options.data, batch, declared, parameters, is_model
            )
            if not any(plugins.framework(e.target.framework).runtime for e in entries if e.target):
                inputs = replace(inputs, samples={})
            draws = [inputs.joined(shared)]
        swept = split((), {name: v for name, v in point.values.items() if name not in taken})
        usual, *others = [draw.joined(swept).with_parameter_names(parameters) for draw in draws]
        if not (usual.names or given.args is not None or entries[0].identity.takes_nothing):
            raise InputError(
                "no input is given; add one without its batch, as in --input 3,224,224, "
                "or give --args"
            )
        fresh = next((other for other in others if other.digest != usual.digest), None)
        in_place = frozenset(map(_argument_namer(usual, parameters), listed(options.in_place)))
        for callers in options.concurrency or [0]:
            labels = {**point.labels, _CONCURRENCY: callers} if callers else point.labels
            found.append(RaceBenchmark(labels, usual, fresh, in_place, callers))
    return found


def _batch(values: Mapping[str, Any]) -> int | None:
    batch = values.get(_BATCH)
    if batch is not None and (type(batch) is not int or batch < 1):
        raise InputError(f"--sweep batch={batch}: a batch is a whole number from 1; give such")
    return batch


def _argument_namer(arguments: Arguments, parameters: Sequence[str]) -> Callable[[str], str]:
    """Return a function that resolves a value of --in-place to an argument's name. The value may be
    that name, the argument's index, or the baseline's parameter for it."""
    names = arguments.names
    unnamed = [one.name for one in arguments.operands if one.origin != "args" and not one.named]
    free = [parameter for parameter in parameters if parameter not in names]
    choices = dict(zip(free, unnamed, strict=False))
    choices |= {name: name for name in [*names, *(one.name for one in arguments.operands)]}

    def name_of(text: str) -> str:
        if text.isdecimal() and int(text) < len(names):
            return names[int(text)]
        if text not in choices:
            raise InputError(f"--in-place {text}: {unknown('argument', text, choices)}")
        return choices[text]

    return name_of
