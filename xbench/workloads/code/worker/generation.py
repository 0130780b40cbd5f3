"""Measure code that generates: the time to its first item, and how many tokens it makes."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from time import perf_counter
from typing import Any

import numpy as np

from xbench.ops.base import Array
from xbench.workloads.code.results import ResultNode, Results


def timing_first_item(
    call: Callable[[], Iterable[Any]], sync: Callable[[Any], None], seconds: list[float]
) -> Callable[[], list[Any]]:
    """Return a call that runs a generator to its end, and appends the time of its first item to
    `seconds`. The call waits for the device to finish that item, as a user would."""

    def consume() -> list[Any]:
        start = perf_counter()
        items = iter(call())
        found = list(islice(items, 1))
        if found:
            sync(found[0])
            seconds.append(perf_counter() - start)
        found.extend(items)
        return found

    return consume


def generated_tokens(results: Results, inputs: Sequence[Array], yields: bool) -> int | None:
    """Count the tokens that a call has made. None if it does not seem to generate any.

    That needs a prompt: an input of whole numbers, with one row for each sample or one row in all.
    """
    prompt = next((x for x in inputs if x.dtype.kind in "iu" and x.ndim in (1, 2)), None)
    if prompt is None:
        return None
    prompt = np.atleast_2d(prompt)
    output = results.structure.output
    if yields:
        return _tokens_in_items([_ids(item, results) for item in output.items.values()], prompt)
    ids = _ids(output, results)
    if ids is None or ids.ndim > 2:
        return None
    has_rows = ids.ndim == 2
    ids = np.atleast_2d(ids)
    if len(ids) != len(prompt):
        return None
    if _continues(ids, prompt):
        return ids.size - prompt.size
    # Ids without the prompt count only if their shape differs, or they may be per-token labels.
    takes_only_ids = all(x.dtype.kind in "iub" for x in inputs)
    return ids.size if takes_only_ids and has_rows and ids.shape != prompt.shape else None


def _ids(node: ResultNode, results: Results) -> Array | None:
    """Return a result's first array, or the numbers of a plain list, if these are integers."""
    found = [leaf for leaf in node.leaves() if leaf.label]
    if found and all(leaf.kind == "number" and not leaf.shape for leaf in found):
        values = np.array([results.arrays[leaf.label] for leaf in found])
    elif found:
        values = results.arrays[found[0].label]
    else:
        return None
    return values if values.dtype.kind in "iu" else None


def _continues(ids: Array, start: Array) -> bool:
    """Return whether each row of `ids` begins with that row of `start`, and is longer."""
    if ids.ndim != 2 or len(ids) != len(start) or ids.shape[1] <= start.shape[1]:
        return False
    return bool(np.array_equal(ids[:, : start.shape[1]], start))


def _tokens_in_items(items: Sequence[Array | None], prompt: Array) -> int:
    """Count the new tokens in a generator's items. An item holds either new tokens or all tokens so
    far. Any other item, such as text, counts as one token for each row of the prompt."""
    total, so_far = 0, prompt
    for ids in items:
        if ids is None:
            total += len(prompt)
        elif _continues(np.atleast_2d(ids), so_far):
            total += ids.size - so_far.size
            so_far = np.atleast_2d(ids)
        elif not np.array_equal(np.atleast_2d(ids), prompt):  # Streamers echo the prompt first.
            total += ids.size
    return total
