"""Choose benchmarks and layers by name, glob or number."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from xbench.errors import InputError, unknown


def select(
    patterns: Iterable[str], items: Sequence[Sequence[str]], kind: str, lenient: bool = False
) -> set[int]:
    """The positions of the items that match. Each item is given as all the names that it has."""
    names = {name for item in items for name in item}
    chosen: set[int] = set()
    for listed in patterns:
        # A name may hold a comma or a bracket, so it is tried as it stands first.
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
    """A layer answers to its path, to that of each group around it, and to its number."""
    return ["/".join(path[:depth]) for depth in range(len(path), 0, -1)] + [str(number)]
