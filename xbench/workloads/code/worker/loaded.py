"""The user's code in a worker, and what it takes to call it."""

from dataclasses import dataclass, field
from typing import Any

from xbench.plugin.adapter import Adapter
from xbench.plugin.arrays import Arrays
from xbench.plugin.framework import EAGER
from xbench.plugin.model import Model
from xbench.workloads.code.trial import Effects
from xbench.workloads.code.worker.reading import Reader
from xbench.workloads.code.worker.state import Snapshot


@dataclass
class LoadedCode:
    """A contender's model or function in a worker, with the helpers to call it and read arrays."""

    model: Model
    # The adapter for the target's framework in eager mode.
    eager: Adapter
    arrays: Arrays
    reader: Reader
    # The code's closure and attributes, as they were before the latest trial.
    private: Snapshot | None = None
    # The exported file that stands in for the user's model, if one does.
    file: str | None = None
    # The target's settings that loading the code has changed.
    changed_settings: dict[str, Any] = field(default_factory=dict)

    def runs_as_written(self, adapter: Adapter, effects: Effects) -> bool:
        """Return whether the code is called directly, and not traced on stand-ins by the adapter's
        compiler. Code that uses up (donates) its arguments has compiled itself."""
        is_compiled = self.model.compiled or bool(effects.consumed)
        return is_compiled or self.arrays.by_reference or adapter.settings.mode == EAGER
