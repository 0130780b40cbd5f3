"""Handles switches: the arguments, such as `train`, that tell a Flax model whether it trains."""

from collections.abc import Callable, Mapping
from functools import partial
from inspect import signature
from typing import Any

_MEANS_TRAINING = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


def switches(call: Callable[..., Any], training: bool) -> dict[str, bool]:
    """Return the keyword arguments that put `call` in training or in inference mode."""
    named = signature(call).parameters
    return {name: training == on for name, on in _MEANS_TRAINING.items() if name in named}


def with_switches(
    own: Mapping[str, bool], call: Callable[..., Any], args: Any, kwargs: Any
) -> dict[str, Any]:
    """Return `kwargs`, plus each switch in `own` that the user's arguments do not set."""
    given = list(signature(call).parameters)[: len(args)] if own else []
    return {name: on for name, on in own.items() if name not in given} | dict(kwargs)


def without_switches(call: Callable[..., Any]) -> Callable[..., Any]:
    """Return `call` with its training switches filled in, so that only its inputs are required."""
    return partial(call, **switches(call, True))
