"""Load each contender and call it once, to learn what it holds, takes and gives."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from math import prod

import numpy as np

from xbench.engine.workers.client import Client, Failure, ask_together
from xbench.errors import InputError
from xbench.graph.dtypes import DTYPES, item_bytes
from xbench.graph.phase import Phase
from xbench.lowering.faults import Fault
from xbench.lowering.placement import channels_last_axes, inverse
from xbench.lowering.work import OUTPUT
from xbench.plugin.adapter import Unsupported
from xbench.verify.oracle import Observation
from xbench.verify.tolerance import relative_error, tolerance
from xbench.workloads.code.contender import Contender
from xbench.workloads.code.judging import is_gradient
from xbench.workloads.code.matching import owner, with_itself
from xbench.workloads.code.nesting import route_text
from xbench.workloads.code.trial import Input, Load, Loaded, Output, Trace, Trial, Value

_ABOUT_INPUTS = re.compile(
    r"shape|size|dimension|broadcast|channels|\brank\b|axis|axes|out of range|positional|dtype",
    re.IGNORECASE,
)
# A kernel that reads float64 as float32 gives other results, not more exact ones.
_SAME_IN_ANY_DTYPE = 0.3


def surveyed(
    clients: Sequence[Client], inputs: list[Input], dtype: str | None, inference: bool
) -> list[Contender]:
    """Raises InputError if the inputs do not fit one of them."""
    contenders = [Contender(client, Trial(inputs=inputs)) for client in clients]
    replies = ask_together({c.client: Load(trial=c.trial) for c in contenders})
    loaded = {c: reply for c in contenders if isinstance(reply := replies[c.client], Loaded)}
    training = not inference and all(reply.training for reply in loaded.values())
    for contender, reply in loaded.items():
        own = contender.client.target.dtype or dtype or _dtype_of(reply)
        dtypes = dict.fromkeys(("own_dtype", "dtype", "precision"), own)
        match = with_itself(reply.weights)
        contender.trial = contender.trial.but(match=match, training=training, **dtypes)
        contender.weights, contender.precision, contender.strided = (
            reply.weights,
            own,
            reply.strided,
        )
    traces = ask_together({c.client: Trace(trial=c.trial) for c in loaded})
    for contender in contenders:
        found = traces.get(contender.client) or replies[contender.client]
        if isinstance(found, Failure):
            contender.fail(Phase.FORWARD, found)
        elif not isinstance(found, Loaded):
            contender.calls = found.calls
    _refuse_bad_input(contenders)
    limit = _id_limit(contenders, inputs)
    ids = next((one for one in inputs if one.kind == "int" and not one.is_mask), None)
    inputs = [one.model_copy(update={"limit": limit}) if one is ids else one for one in inputs]
    for contender in contenders:
        contender.trial = contender.trial.but(inputs=inputs)
    _pair_outputs([c for c in contenders if not c.failures])
    return contenders


def _dtype_of(loaded: Loaded) -> str:
    sizes = Counter[str]()
    for weight in loaded.weights.described.values():
        sizes[weight.dtype] += prod(weight.shape) * (weight.dtype in DTYPES)
    return sizes.most_common(1)[0][0] if sizes.total() else "float32"


def _refuse_bad_input(contenders: Sequence[Contender]) -> None:
    """An error is the inputs' fault if it speaks of them, or if every contender raises one."""
    raised = {
        c: failure
        for c in contenders
        if (failure := c.failure(Phase.FORWARD)) and failure.fault in (Fault.RAISED, Fault.INPUT)
    }
    for contender, failure in raised.items():
        if failure.fault is Fault.INPUT:
            raise InputError(f"{contender.id}: {failure}")
        if len(raised) == len(contenders) or _ABOUT_INPUTS.search(
            str(failure).partition("Error")[2]
        ):
            shapes = ", ".join(f"{one.name} {list(one.shape)}" for one in contender.trial.inputs)
            images = any(one.shape[3:] for one in contender.trial.inputs)
            layout = f", or give {contender.id} a target with :layout=channels_last" * images
            raise InputError(
                f"{contender.id}: {failure}; it was given {shapes}, so check --input{layout}"
            )
    for contender in contenders:
        if contender.calls and not contender.calls[0].outputs:
            raise InputError(f"{contender.id}: it returns no tensor; return what it computes")


def _id_limit(contenders: Sequence[Contender], inputs: Sequence[Input]) -> int:
    """For the first input of ids. Others, such as token types, hold zeros and ones."""
    for contender in (c for c in contenders if c.calls):
        tables = [w for w in contender.trial.match.own.described.values() if w.role == "table"]
        ids = next((v for v in contender.calls[0].inputs if "int" in v.dtype), None)
        for table in sorted(tables, key=lambda weight: owner(weight.module, contender.calls)):
            call = contender.calls[owner(table.module, contender.calls)]
            if ids and any(value.quantiles == ids.quantiles for value in call.inputs):
                return table.shape[0]
    sizes = [n for one in inputs if one.kind == "float" for n in one.shape[one.batched :] if n > 1]
    return min(sizes, default=2)


def _pair_outputs(contenders: Sequence[Contender]) -> None:
    """By name where both have the same names, and else in order."""
    for contender in contenders:
        lead, own = contenders[0], contender.calls[0].outputs
        wanted = {route_text(value.route): value for value in lead.calls[0].outputs}
        named = {route_text(value.route): value for value in own}
        own = [named[name] for name in wanted] if named.keys() == wanted.keys() else own
        contender.trial = contender.trial.but(outputs=own_outputs(own))
        if len(own) != len(wanted):
            counts = f"it gives {len(own)} tensors, and {lead.id} gives {len(wanted)}"
            contender.unlike = f"{counts} ({', '.join(wanted)})"
            continue
        outputs = []
        for value, true in zip(own, own_outputs(list(wanted.values())), strict=True):
            fitting = (
                axes
                for axes in _orders(value, contender, lead)
                if tuple(value.shape[axis] for axis in axes) == true.value.shape
            )
            if (axes := next(fitting, None)) is None:
                shapes = f"{list(value.shape)}, not {list(true.value.shape)}"
                contender.unlike = f"{true.label} has shape {shapes}"
            outputs.append(Output(label=true.label, value=value, axes=axes or _plain(value)))
        contender.trial = contender.trial.but(outputs=outputs)


def _plain(value: Value) -> tuple[int, ...]:
    return tuple(range(len(value.shape)))


def _orders(value: Value, contender: Contender, lead: Contender) -> list[tuple[int, ...]]:
    """An output with an image's axes probably has the layout of its contender's input."""
    pairs = zip(contender.calls[0].inputs, lead.calls[0].inputs, strict=False)
    ranks = {len(ours.shape) for ours, theirs in pairs if ours.shape[2:]}
    moved = [c.client.target.layout == "channels_last" and not c.strided for c in (contender, lead)]
    if moved[0] == moved[1] or len(value.shape) not in ranks:
        return [_plain(value)]
    axes = channels_last_axes(len(value.shape))
    return [inverse(axes) if moved[0] else axes, _plain(value)]


def own_outputs(values: Sequence[Value]) -> list[Output]:
    return [
        Output(
            label=f"{OUTPUT} {route_text(value.route)}" if len(values) > 1 else OUTPUT,
            value=value,
            axes=_plain(value),
        )
        for value in values
    ]


def differ(first: Observation, second: Observation, share: float) -> bool:
    outputs = (label for label in second if not is_gradient(label))
    arrays = (
        [np.nan_to_num(one[label], posinf=0, neginf=0) for one in (first, second)]
        for label in outputs
    )
    return any(relative_error(a, b) > share for a, b in arrays)


def is_random(contender: Contender, trial: Trial) -> bool:
    """Whether its outputs follow the seed."""
    trial = trial.but(eager=True, phase=Phase.FORWARD)
    first, share = contender.observe(trial), tolerance(trial.dtype)
    return differ(contender.observe(trial.but(seed=1)), first, share) and not differ(
        contender.observe(trial), first, share
    )


def widest_precision(contender: Contender, **changes: bool) -> str:
    trial = contender.trial.but(eager=True, **changes)
    own = contender.observe(trial)
    for precision in ("float64", "float32"):
        if item_bytes(precision) > item_bytes(trial.dtype):
            with suppress(Unsupported):
                wider = contender.observe(trial.but(precision=precision, tentative=True))
                if not differ(wider, own, _SAME_IN_ANY_DTYPE):
                    return precision
    return trial.dtype
