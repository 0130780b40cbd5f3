"""Describe a network once; check it and time it, layer by layer, in any framework."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xbench.api import Result, check_adapter, explain, load_result, load_suite, race, run, tune
    from xbench.errors import InputError
    from xbench.spec.models import Layer, Network, Suite
    from xbench.tools.profiler.profile import profile

__all__ = [
    "InputError",
    "Layer",
    "Network",
    "Result",
    "Suite",
    "check_adapter",
    "explain",
    "load_result",
    "load_suite",
    "profile",
    "race",
    "run",
    "tune",
]
_HOMES = ("xbench.errors", "xbench.spec.models", "xbench.tools.profiler.profile", "xbench.api")


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `xbench --help` and workers start quickly.
    if name == "__version__":
        from importlib.metadata import version

        return version("xbench-dl")
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(home), name):
            return getattr(module, name)
    raise AttributeError(f"module 'xbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
