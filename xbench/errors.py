"""The errors for bad input and for what a framework cannot do, and wording that they share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_MOST_CHOICES_LISTED = 12


class InputError(ValueError):
    """A mistake in a suite, a file or an option. The message names the place and the fix."""


class OtherFramework(InputError):
    """A model was given a target on which it cannot run as it is written."""


class Unsupported(Exception):
    """The framework cannot do this. The message says why, and the row shows it."""


def brief(value: object, width: int = 60) -> str:
    """A value as it is quoted in a message: escaped, and cut if it is long."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def first_names(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def unknown(kind: str, name: object, choices: Iterable[str]) -> str:
    """Say that `name` is not among `choices`, and what was probably meant."""
    by_folded = {choice.casefold(): choice for choice in choices}
    problem = f"unknown {kind} {brief(name)}"
    typed = str(name)[:100].casefold()
    # Swapped letters are likelier than one too many.
    close = sorted(get_close_matches(typed, by_folded), key=lambda c: sorted(c) != sorted(typed))
    if close:
        return f"{problem}; did you mean {by_folded[close[0]]!r}?"
    if not by_folded:
        return f"{problem}; there is none to choose from here"
    listed = list(by_folded.values())
    more = ", ..." if len(listed) > _MOST_CHOICES_LISTED else ""
    return f"{problem}; choose from {', '.join(listed[:_MOST_CHOICES_LISTED])}{more}"


def unknown_device(kind: object, choices: Iterable[str], what: str = "device") -> str:
    """Without a guess: the nearest names to `gpu` are `xpu`, `tpu` and `cpu`."""
    return f"unknown {what} {brief(kind)}; choose from {', '.join(choices)}"


def one_line(error: BaseException, width: int = 400) -> str:
    """An exception from someone else's code, as one line."""
    text = " ".join(str(error).split())
    line = f"{type(error).__name__}: {text}" if text else type(error).__name__
    # A long one often has a stack trace in the middle, and the cause at its end.
    return line if len(line) <= width else f"{line[: width // 3]} ... {line[-2 * width // 3 :]}"
