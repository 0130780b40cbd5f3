"""Check and time deep-learning code, layer by layer, in several frameworks.

`run` measures a suite of layers and networks, and `race` compares your own functions or models.
Both return a `Result`, which `explain` and `tune` can study further. `profile` times the modules of
a model inside your own training loop.
"""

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
# The modules that define the names above, in the order in which they are searched.
_MODULES = ("xbench.errors", "xbench.spec.models", "xbench.tools.profiler.profile", "xbench.api")


def __getattr__(name: str) -> Any:
    # Names are imported on first use, so that `xbench --help` and workers start quickly.
    if name == "__version__":
        from importlib.metadata import version

        return version("xbench-dl")
    if name in __all__:
        for module_name in _MODULES:
            module = import_module(module_name)
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'xbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
