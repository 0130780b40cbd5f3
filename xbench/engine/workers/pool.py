"""Processes that outlive a run, so that the next run need not import its frameworks again."""

import os
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol, Self

from xbench.host import scratch

# Each idle server holds a framework's memory.
_MOST_IDLE = 8
# pytest sets this anew for each test, and no framework reads it.
_HARMLESS_VARIABLE = "PYTEST_CURRENT_TEST"


class Process(Protocol):
    """A process that the pool can keep, and close when it is no longer wanted."""

    def close(self) -> None: ...


class ServerPool:
    """Keeps idle servers from one run to the next. A server runs none of the user's code, so no run
    sees another's state."""

    def __init__(self) -> None:
        self._resources = ExitStack()
        self.folder = self._resources.enter_context(scratch.folder())
        self._idle: list[tuple[object, Process]] = []
        # The modules that the user's code has needed so far, by its framework.
        self.libraries: dict[str, dict[str, None]] = defaultdict(dict)
        # The longest that servers have taken to start.
        self.start_seconds = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def take(self, kind: object) -> Any:
        """Remove and return an idle process that was kept under an equal `kind`, or return None."""
        wanted = _with_surroundings(kind)
        for index, (key, _) in enumerate(self._idle):
            if key == wanted:
                return self._idle.pop(index)[1]
        return None

    def keep(self, kind: object, process: Process) -> None:
        """Keep an idle process under the key `kind`, and close the oldest if there are too many."""
        self._idle.append((_with_surroundings(kind), process))
        while len(self._idle) > _MOST_IDLE:
            self._idle.pop(0)[1].close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()
        self._resources.close()


def _with_surroundings(kind: object) -> object:
    """Add the environment and the working folder to a key, as a process keeps those it began
    with."""
    variables = {name: value for name, value in os.environ.items() if name != _HARMLESS_VARIABLE}
    return kind, variables, Path.cwd()
