"""The main process's handles on a target's server and its worker."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import Any

from xbench.errors import InputError
from xbench.installation import install_command
from xbench.measure.environment import settings_of, target_variables
from xbench.measure.machine import available_bytes, out_of_memory_kills, usable_cpus
from xbench.plugin.discovery import Plugins, packages_of
from xbench.results.schema import Status
from xbench.spec.targets import Target
from xbench.worker.protocol import PROTOCOL, Channel, Message

_START_SECONDS = 300.0
_WATCH_SECONDS = 0.25
# Below this a machine starts to thrash, long before its kernel ends anything.
_LEAST_FREE_BYTES = 2**28


class Failure(Exception):
    """A request failed. It costs one row of one target."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class TargetProcess:
    """The worker runs only while a request is open. Idle thread pools spin, so it is suspended."""

    def __init__(self, target: Target, plugins: Plugins, folder: Path, timeout: float) -> None:
        """Starts the server, and does not wait for it."""
        self.target, self._timeout = target, timeout
        self._plugins, self._folder = plugins, folder
        self._framework = plugins.framework(target.framework)
        self._log = folder / "log"
        self._pid: int | None = None
        self.greeting: Message = {}
        (folder / "cache").mkdir(parents=True)
        self._start_server()

    def _start_server(self) -> None:
        target, cache = self.target, str(self._folder / "cache")
        variables = target_variables(target, self._framework, cache)
        self._config = {
            "protocol": PROTOCOL,
            "framework": target.framework,
            "settings": asdict(settings_of(target, cache)),
            "plugins": [*self._plugins.files, *filter(None, [target.plugin])],
            "own_plugin": target.plugin,
            "folder": str(self._folder),
        }
        ours, theirs = socket.socketpair()
        python = target.python or sys.executable
        arguments = ["-P", "-m", "xbench.worker.server", str(theirs.fileno()), str(os.getpid())]
        with theirs, self._log.open("ab") as log:
            try:
                self._server = subprocess.Popen(
                    [python, *arguments],
                    env={**os.environ, **variables},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is for the main process to handle
                )
            except OSError as error:
                ours.close()
                raise InputError(
                    f"{python}: cannot be run ({error.strerror}); give a Python"
                ) from None
        self._control, self.greeting = Channel(ours), {}
        with suppress(OSError):  # it has died already, which `wait_until_ready` explains
            if hasattr(os, "sched_setaffinity"):
                os.sched_setaffinity(self._server.pid, usable_cpus()[: target.threads])
            self._control.send({**self._config, "role": "server"})

    def wait_until_ready(self) -> None:
        """Raises Failure if the framework cannot be loaded."""
        if self.greeting:
            return
        python = self.target.python or sys.executable
        cure = f"run: {install_command(python, *packages_of(self._framework))}"
        try:
            greeting = self._control.receive(_START_SECONDS)
        except (EOFError, TimeoutError):
            output = self._last_output()
            if "xbench" in output or "python -h" in output or "-h' for more" in output:
                raise Failure("error", f"{python} cannot start xbench{output}; {cure}") from None
            raise Failure("error", f"its process did not start{output}") from None
        if greeting["protocol"] != PROTOCOL:
            raise Failure(
                "error", f"{python} has xbench {greeting['protocol']}, not {PROTOCOL}; {cure}"
            )
        if "failure" in greeting:
            raise Failure("error", greeting["failure"])
        self.greeting = greeting

    @property
    def has_worker(self) -> bool:
        return self._pid is not None

    def ensure_worker(self) -> None:
        if not self.has_worker:
            self.start_worker()

    def start_worker(self) -> None:
        if self._server.poll() is not None:
            self._control.close()
            self._start_server()
        self.wait_until_ready()
        self._log.write_bytes(b"")
        self._kills_before = out_of_memory_kills()
        ours, theirs = socket.socketpair()
        self._worker = Channel(ours)
        try:
            with theirs:
                self._control.send({}, theirs.fileno())
            self._pid = self._control.receive(_START_SECONDS)["pid"]
            if not self.greeting["forks"]:
                self._worker.send({**self._config, "role": "worker"})
        except (EOFError, OSError):
            self._worker.close()
            self._kill_server()
            raise Failure("error", f"its server died{self._last_output()}") from None

    def ask(self, do: str, patient: bool = False, **arguments: Any) -> Message:
        """`patient` is for starting up, which the limit on a row's time does not cover."""
        if self._pid is None:
            raise Failure("error", "its worker is gone")
        timeout = max(self._timeout, _START_SECONDS) if patient else self._timeout
        with self._running():
            try:
                self._worker.send({"do": do, **arguments})
                reply = self._await_reply(timeout)
            except (EOFError, ConnectionError):
                raise self._death() from None
        if "failure" in reply:
            if reply["failure"] in ("error", "out_of_memory"):
                self.end_worker()  # its framework may be in any state
            raise Failure(reply["failure"], reply["message"])
        return reply

    @contextmanager
    def _running(self) -> Iterator[None]:
        self._signal(signal.SIGCONT)
        try:
            yield
        finally:
            self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        if self._pid is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, number)

    def _await_reply(self, timeout: float) -> Message:
        deadline = monotonic() + timeout
        while (left := deadline - monotonic()) > 0:
            with suppress(TimeoutError):
                return self._worker.receive(min(left, _WATCH_SECONDS))
            if available_bytes() < _LEAST_FREE_BYTES:
                self.end_worker()
                raise Failure(
                    "out_of_memory", "the machine's memory ran out; use a smaller --batch"
                )
        self.end_worker()
        raise Failure(
            "timeout", f"no answer in {timeout:g} s; raise --timeout, or use a smaller --batch"
        )

    def _death(self) -> Failure:
        code = self.end_worker()
        if code == -signal.SIGKILL and out_of_memory_kills() > self._kills_before:
            return Failure("out_of_memory", "the system killed the worker; use a smaller --batch")
        how = f"exit status {code}" if code >= 0 else signal.strsignal(-code)
        return Failure("error", f"the worker crashed ({how}){self._last_output()}")

    def _last_output(self) -> str:
        lines = self._log.read_text(errors="replace").splitlines()
        # A native stack trace says less than the line before it.
        said = [line.strip() for line in lines if line.strip() and line.strip()[0] not in "@*"]
        return f": {said[-1][:300]}" if said else ""

    def end_worker(self) -> int:
        """Returns its exit code, which is negative for a signal."""
        if self._pid is None:
            return 0
        try:
            self._control.send({})
            code: int = self._control.receive(_START_SECONDS)["code"]
        except (EOFError, OSError):
            self._kill_server()
            code = -signal.SIGKILL
        self._pid = None
        self._worker.close()
        return code

    def _kill_server(self) -> None:
        self._signal(signal.SIGKILL)
        self._server.kill()
        self._server.wait()

    def close(self) -> None:
        self._control.close()
        if self._pid is not None:
            self._worker.close()
            with suppress(subprocess.TimeoutExpired):  # the server ends and reaps its worker
                self._server.wait(2)
                self._pid = None
        self._kill_server()
