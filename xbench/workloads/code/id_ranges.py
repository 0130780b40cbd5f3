"""Find the valid range of random integer inputs, such as token ids, so that they can span it."""

from collections.abc import Callable, Collection, Sequence
from math import isqrt

import numpy as np

from xbench.errors import Unsupported
from xbench.workloads.code.contender import Contender
from xbench.workloads.code.trial import Operand, SavedArguments
from xbench.workloads.code.weights.matching import owner

# This is the limit for integers that index nothing.
_DEFAULT_LIMIT = 1000


def with_id_limits(lead: Contender, contenders: Sequence[Contender]) -> SavedArguments:
    """Return the race's arguments with an upper limit for each random array of integers. The limits
    are found by calling `lead`, which must already have run on the values 0 and 1."""
    arguments = lead.trial.arguments
    operands = list(arguments.operands)
    tables = _table_sizes(contenders)
    axes = [
        size
        for one in operands
        if one.kind == "float"
        for size in one.shape[one.batched :]
        if size > 1
    ]
    for index, operand in enumerate(arguments.operands):
        if operand.origin != "seeded" or operand.kind != "int" or operand.is_mask:
            continue

        def accepts(limit: int, index: int = index) -> bool:
            tried = [*operands[:index], _limited(operands[index], limit), *operands[index + 1 :]]
            return _runs_on(lead, arguments.model_copy(update={"operands": tried}))

        most = int(np.iinfo(operand.dtype).max) + 1
        too_large = min(max([_DEFAULT_LIMIT, *tables, *axes]) + 1, most)
        if accepts(too_large):
            # It indexes nothing, or its framework does not say when an index is out of range.
            looked_up = _embedding_size(contenders) if index == _first_ids(operands) else None
            limit = looked_up or min([*axes, *tables], default=_DEFAULT_LIMIT)
        else:
            limit = largest_accepted(accepts, too_large, {*tables, *axes})
        operands[index] = _limited(operand, min(limit, most))
    return arguments.model_copy(update={"operands": operands})


def largest_accepted(accepts: Callable[[int], bool], refused: int, likely: Collection[int]) -> int:
    """Return the largest limit that `accepts` allows, by bisecting between 2 and `refused`. The
    `likely` limits are tried first."""
    low, high = 2, refused
    while high - low > 1:
        between = sorted(size for size in likely if low < size < high)
        if between:
            middle = between[-1]
        elif low in likely:
            middle = low + 1
        else:
            middle = min(max(isqrt(low * high), low + 1), high - 1)
        if accepts(middle):
            low = middle
        else:
            high = middle
    return low


def _limited(operand: Operand, limit: int) -> Operand:
    return operand.model_copy(update={"limit": limit})


def _first_ids(operands: Sequence[Operand]) -> int:
    """Return the index of the first integer operand that is not a mask."""
    return next(n for n, one in enumerate(operands) if one.kind == "int" and not one.is_mask)


def _table_sizes(contenders: Sequence[Contender]) -> list[int]:
    weights = (w for contender in contenders for w in contender.weights.described.values())
    return [weight.shape[0] for weight in weights if weight.role == "table"]


def _embedding_size(contenders: Sequence[Contender]) -> int | None:
    """Return the size of the embedding table that receives a model's first integer input, if
    any."""
    for contender in contenders:
        calls = contender.calls
        if not calls:
            continue
        tables = [w for w in contender.weights.described.values() if w.role == "table"]
        ids = next((value for value in calls[0].inputs if "int" in value.dtype), None)
        for table in sorted(tables, key=lambda weight: owner(weight.module, calls)):
            given = calls[owner(table.module, calls)].inputs
            if ids and any(value.quantiles == ids.quantiles for value in given):
                return table.shape[0]
    return None


def _runs_on(lead: Contender, arguments: SavedArguments) -> bool:
    """Return whether the contender runs on these arguments without an index out of range."""
    try:
        results = lead.observe(lead.trial.but(arguments=arguments, eager=True, tentative=True))
    except Unsupported:
        return False
    # JAX answers an index that is out of range with NaN.
    outputs = (
        results.arrays[leaf.label] for leaf in results.structure.output.leaves() if leaf.label
    )
    return lead.loaded.by_reference or not any(np.isnan(array).any() for array in outputs)
