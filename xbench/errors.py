"""The errors for bad input and for what a framework cannot do, and helpers that word them."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_MOST_CHOICES_LISTED = 12


class InputError(ValueError):
    """The error for a mistake in a suite, a file or an option.

    Its message names the place and the fix. It is a subclass of ValueError.

    Example:
        >>> import xbench
        >>> xbench.load_suite("cifar1")
        Traceback (most recent call last):
        xbench.errors.InputError: ...did you mean 'cifar10'?...
    """


class OtherFramework(InputError):
    """The error for a model that cannot run, as it is written, on the target that it was given."""


class Unsupported(Exception):
    """The error that an adapter or a kernel raises for something that its framework cannot do.

    The row then has the status "unsupported", which is not a failure, and shows the message as the
    reason.

    Example:
        >>> from xbench.plugin import Unsupported
        >>> def to_device(array, dtype):
        ...     if dtype == "bfloat16":
        ...         raise Unsupported("NumPy has no bfloat16")
        ...     return array.astype(dtype)
        >>> to_device(None, "bfloat16")
        Traceback (most recent call last):
        xbench.errors.Unsupported: NumPy has no bfloat16
    """


def brief(value: object, width: int = 60) -> str:
    """Return a value's repr for use in a message, cut to `width` characters."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 3] + "..."


def all_names(names: Sequence[str]) -> str:
    """Join names as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def first_names(names: Sequence[str], most: int = 3) -> str:
    """Join the first `most` names and count the rest, as in "a, b, c and 2 more"."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def unknown(kind: str, name: object, choices: Iterable[str]) -> str:
    """Return a message that `name` is unknown, with the nearest of `choices` or a list of them."""
    by_folded = {choice.casefold(): choice for choice in choices}
    problem = f"unknown {kind} {brief(name)}"
    typed = str(name)[:100].casefold()
    # Prefer a choice with the same letters: swapping two is a likelier typo than adding one.
    close = sorted(get_close_matches(typed, by_folded), key=lambda c: sorted(c) != sorted(typed))
    if close:
        return f"{problem}; did you mean {by_folded[close[0]]!r}?"
    if not by_folded:
        return f"{problem}; there is none to choose from here"
    listed = list(by_folded.values())
    more = ", ..." if len(listed) > _MOST_CHOICES_LISTED else ""
    return f"{problem}; choose from {', '.join(listed[:_MOST_CHOICES_LISTED])}{more}"


def unknown_device(kind: object, choices: Iterable[str], what: str = "device") -> str:
    """Return a message that a device is unknown, with a list of the choices.

    The message suggests no nearest name, since the nearest to `gpu` are `xpu`, `tpu` and `cpu`.
    """
    return f"unknown {what} {brief(kind)}; choose from {', '.join(choices)}"


def one_line(error: BaseException, width: int = 400) -> str:
    """Return an exception's type and message as one line, with its middle cut if it is long."""
    text = " ".join(str(error).split())
    line = f"{type(error).__name__}: {text}" if text else type(error).__name__
    # A long message often has a stack trace in the middle, and the cause at its end.
    return line if len(line) <= width else f"{line[: width // 3]} ... {line[-2 * width // 3 :]}"
