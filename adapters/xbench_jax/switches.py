"""The arguments by which a Flax model is told whether it trains."""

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
    named = signature(call).parameters
    return {name: training == on for name, on in _MEANS_TRAINING.items() if name in named}


def with_switches(
    own: Mapping[str, bool], call: Callable[..., Any], args: Any, kwargs: Any
) -> dict[str, Any]:
    """The keyword arguments, with those of the switches `own` that the user has not given."""
    given = list(signature(call).parameters)[: len(args)] if own else []
    return {name: on for name, on in own.items() if name not in given} | dict(kwargs)


def without_switches(call: Callable[..., Any]) -> Callable[..., Any]:
    """A function with the parameters that are left for inputs."""
    return partial(call, **switches(call, True))
