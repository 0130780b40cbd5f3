"""Choose benchmarks and layers by name, glob or number."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from xbench.errors import InputError, unknown


def select(
    patterns: Iterable[str], items: Sequence[Sequence[str]], kind: str, lenient: bool = False
) -> set[int]:
    """Return the positions of the items that match a pattern. Each item is a list of its names.

    A pattern that matches nothing is an error, unless `lenient` is set.
    """
    names = {name for item in items for name in item}
    chosen: set[int] = set()
    for listed in patterns:
        # A name may hold a comma or a bracket, so an exact match is tried first.
        for pattern in [listed] if listed in names else map(str.strip, listed.split(",")):
            matching = (
                {pattern} if pattern in names else {n for n in names if fnmatchcase(n, pattern)}
            )
            if not matching and lenient:
                continue
            if not matching and pattern.isdecimal():
                raise InputError(f"there is no {kind} number {pattern}; `xbench show` lists them")
            if not matching:
                raise InputError(unknown(kind, pattern, [item[0] for item in items]))
            chosen |= {index for index, item in enumerate(items) if matching.intersection(item)}
    return chosen


def layer_names(path: Sequence[str], number: int) -> list[str]:
    """Return the names that select a layer: its path, each enclosing group's, and its number."""
    return ["/".join(path[:depth]) for depth in range(len(path), 0, -1)] + [str(number)]
