"""The output of a target's processes. It goes to a file, so that it outlives a crash."""

import os
from collections.abc import Callable
from pathlib import Path

_KEPT_BYTES = 2**16
_TAIL_LINES = 40
# Python's fault handler writes this above the stacks of a process that crashed or hung.
_STACKS = ("Fatal Python error", "Current thread 0x", "Thread 0x")


class WorkerLog:
    """Reads the file to which a target's server and workers print."""

    def __init__(self, file: Path, echo: Callable[[str], None] | None) -> None:
        """Take the log's file, and a function that `relay` calls with each new line."""
        self.file = file
        self._echo = echo
        self._echoed = 0

    def relay(self) -> None:
        """Pass the lines that are new since the last call to the echo function, if there is one."""
        if self._echo:
            with self.file.open("rb") as file:
                file.seek(self._echoed)
                new = file.read()
            self._echoed += len(new)
            for line in new.decode(errors="replace").splitlines():
                self._echo(line)

    def clear(self) -> None:
        self.relay()
        self.file.write_bytes(b"")
        self._echoed = 0

    def text(self) -> str:
        """Return the log's text, or only its end if it is long."""
        with self.file.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _KEPT_BYTES, 0))
            return file.read().decode(errors="replace")

    def tail(self) -> str:
        return "\n".join(self.text().splitlines()[-_TAIL_LINES:])

    def last_line(self) -> str:
        """Return the log's last line as ": line", to append to a message, or "" if there is none. A
        crash's stack dump is skipped, as it says less than the line before it."""
        text = self.text()
        for start in _STACKS:
            text = text.partition(start)[0]
        lines = (line.strip() for line in text.splitlines())
        said = [line for line in lines if line and line[0] not in "@*"]
        return f": {said[-1][:300]}" if said else ""
