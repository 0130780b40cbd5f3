"""Describe a network once; check it and time it, layer by layer, in any framework."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xbench.api import (
        InputError,
        Layer,
        Network,
        Result,
        Suite,
        load_result,
        load_suite,
        profile,
        run,
    )

__all__ = [
    "InputError",
    "Layer",
    "Network",
    "Result",
    "Suite",
    "load_result",
    "load_suite",
    "profile",
    "run",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `xbench --help` and workers start quickly.
    if name == "__version__":
        from importlib.metadata import version

        return version("xbench-dl")
    if name not in __all__:
        raise AttributeError(f"module 'xbench' has no attribute {name!r}")
    from xbench import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
