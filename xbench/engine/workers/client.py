"""Start, message, log and end the processes of one target: its server and its workers."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from time import monotonic, sleep
from typing import Any, cast

from xbench.engine.workers.channel import PROTOCOL, SHOW_STACKS, Channel
from xbench.engine.workers.environment import settings_of, target_variables
from xbench.engine.workers.log import WorkerLog
from xbench.engine.workers.messages import Failed, Reply, Request, Start, Started, decode, encode
from xbench.errors import InputError
from xbench.graph.codec import Json
from xbench.host import scratch
from xbench.host.machine import available_bytes, out_of_memory_kills, usable_cpus
from xbench.installation import install_command
from xbench.lowering.faults import Fault
from xbench.plugin.discovery import Plugins, packages_of
from xbench.plugin.settings import Settings
from xbench.results.schema import Status
from xbench.spec.targets import Target

_START_SECONDS = 300.0
# While a reply is awaited, the log and the machine's free memory are checked this often.
_POLL_SECONDS = 0.25
# A worker that has timed out gets this long to print its stacks.
_STACKS_SECONDS = 0.1
_MOST_LOGS_KEPT = 50
# Below this a machine starts to thrash, long before its kernel ends anything.
_LEAST_FREE_BYTES = 2**28
# These settings of a target may differ between the workers of one server.
_PER_WORKER_SETTINGS = ("device", "options", "variants")


class Failure(Exception):
    """The error of a request to a worker. It fails one row on one target, and the run goes on."""

    def __init__(
        self, status: Status, message: str, fault: Fault | None = None, details: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.fault = fault
        self.details = details


@dataclass(frozen=True)
class UserCode:
    """The user's own code, which a target's workers run in place of a suite's layers."""

    # A subclass of Session, as "module:Class", and the last argument of its constructor.
    session: str
    argument: Json
    # The server imports these, so that each worker need not.
    libraries: Sequence[str] = ()


class Client:
    """The main process's handle on one target's server and its current worker.

    The worker is suspended except while it answers a request, because idle thread pools spin.
    """

    def __init__(
        self,
        target: Target,
        plugins: Plugins,
        folder: Path,
        timeout: float,
        echo: Callable[[str], None] | None = None,
        code: UserCode | None = None,
    ) -> None:
        """Start the server without waiting for it. `echo` gets each line that the processes
        print."""
        self._plugins = plugins
        self._folder = folder
        self._framework = plugins.framework(target.framework)
        # The process id of the current worker, if there is one.
        self._pid: int | None = None
        # The server's first message, which is empty until the server is ready.
        self.greeting: Json = {}
        # Whether its workers are forked, and so gain from what the server has imported.
        self.forks = False
        self.begin_run(target, timeout, echo, code)
        self._start_server()

    def begin_run(
        self,
        target: Target,
        timeout: float,
        echo: Callable[[str], None] | None,
        code: UserCode | None,
    ) -> None:
        """Reset the client for a new run. Compiled code is deleted, and only the server is kept."""
        self.target = target
        self._code = code
        self._code_is_new = True
        # These are the time limits for a row's request, and for set-up.
        self.timeout = timeout
        self.start_timeout = max(timeout, _START_SECONDS)
        self._echo = (lambda line: echo(f"[{self.target.id}] {line}")) if echo else None
        self._log = WorkerLog(self._folder / "log", self._echo)
        # The output of each worker that failed.
        self.failure_logs: list[str] = []
        # The first request of every fresh worker, and the description that the latest one returned.
        self.start = Start()
        self.description: Json = {}
        # The settings in that description that the user's code changed as it was loaded.
        self.changed_settings: Json = {}
        self.start_seconds = 0.0
        for subfolder in self._folder.glob("*/"):
            shutil.rmtree(subfolder, ignore_errors=True)
        (self._folder / "cache").mkdir(parents=True, exist_ok=True)

    def _settings_and_variables(self, target: Target) -> tuple[Settings, dict[str, str]]:
        settings = settings_of(target, str(self._folder / "cache"), bool(self._code))
        return settings, target_variables(target, self._framework, settings)

    @property
    def _config(self) -> Json:
        """The first message to a server or a spawned worker, which says what to load."""
        target = self.target
        return {
            "protocol": PROTOCOL,
            "framework": target.framework,
            "settings": asdict(self._settings_and_variables(target)[0]),
            "variants": target.variants,
            "code": asdict(self._code) if self._code else None,
            "plugins": [*self._plugins.files, *filter(None, [target.plugin])],
            "own_plugin": target.plugin,
            "folder": str(self._folder),
        }

    def can_serve(self, target: Target, code: UserCode | None) -> bool:
        """Return whether this client's server can run `target` too, because the two targets differ
        only in settings that each worker applies for itself."""
        own = self.target
        chosen = {key: getattr(own, key) for key in _PER_WORKER_SETTINGS}
        return (
            replace(target, id=own.id, **chosen) == own
            and code == self._code
            # A server starts no device, but may import other modules for the CPU.
            and target.device.is_host == own.device.is_host
            and self._settings_and_variables(target)[1] == self._settings_and_variables(own)[1]
        )

    def _start_server(self) -> None:
        target = self.target
        _, variables = self._settings_and_variables(target)
        ours, theirs = socket.socketpair()
        python = target.python or sys.executable
        arguments = [
            "-P",
            "-u",
            "-m",
            "xbench.engine.workers.server",
            str(theirs.fileno()),
            str(os.getpid()),
        ]
        with theirs, self._log.file.open("ab") as log:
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
        self._control = Channel(ours)
        self.greeting = {}
        with suppress(OSError):  # it has died already, which `_wait_until_ready` explains
            if hasattr(os, "sched_setaffinity"):
                os.sched_setaffinity(self._server.pid, usable_cpus()[: target.threads])
            self._control.send({**self._config, "role": "server"})

    def _wait_until_ready(self) -> None:
        """Wait for the server's greeting. Raise Failure if it cannot load xbench or the
        framework."""
        if self.greeting:
            return
        python = self.target.python or sys.executable
        fix = f"run: {install_command(python, *packages_of(self._framework))}"
        try:
            greeting = self._control.receive(self.start_timeout)
        except (EOFError, TimeoutError):
            self._log.relay()
            output = self._log.last_line()
            if "xbench" in output or "python -h" in output or "-h' for more" in output:
                raise Failure("error", f"{python} cannot start xbench{output}; {fix}") from None
            raise Failure("error", f"its process did not start{output}") from None
        self._log.relay()
        if greeting["protocol"] != PROTOCOL:
            raise Failure(
                "error", f"{python} has xbench {greeting['protocol']}, not {PROTOCOL}; {fix}"
            )
        if "failure" in greeting:
            raise Failure("error", greeting["failure"])
        self.greeting = greeting

    def renew_server(self) -> None:
        """Restart the server without waiting for it, so that later workers get new memory
        addresses."""
        self.close()
        self._start_server()

    @contextmanager
    def with_empty_cache(self) -> Iterator[None]:
        """Set the compile cache aside, so that the next worker compiles from scratch. On exit,
        merge the old files back in."""
        cache = self._folder / "cache"
        if not any(path.is_file() for path in cache.rglob("*")):
            yield
            return
        self.end_worker()  # it holds compiled code in memory too
        aside = cache.rename(self._folder / "cache-aside")
        cache.mkdir()
        try:
            yield
        finally:
            # The files are moved, as a copy would write into libraries that the worker has loaded.
            shutil.copytree(aside, cache, copy_function=os.replace, dirs_exist_ok=True)
            shutil.rmtree(aside)

    def _fork(self) -> None:
        """Have the server start a worker, and connect to it. A dead server is restarted first."""
        if self._server.poll() is not None:
            self.renew_server()
        self._wait_until_ready()
        self._log.clear()
        self._kills_before = out_of_memory_kills()
        ours, theirs = socket.socketpair()
        self._worker = Channel(ours)
        try:
            with theirs:
                chosen = {key: getattr(self.target, key) for key in _PER_WORKER_SETTINGS}
                code = self._code if self._code_is_new else None
                self._control.send(
                    {**chosen, "code": asdict(code) if code else None}, theirs.fileno()
                )
            started = self._control.receive(_START_SECONDS)
            self._pid = started["pid"]
            self.forks = started["forked"]
            self._code_is_new = False
            if not self.forks:
                self._worker.send({**self._config, "role": "worker"})
        except (EOFError, OSError):
            self._worker.close()
            self._kill_server()
            raise Failure("error", f"its server died{self._log.last_line()}") from None

    def ask(self, request: Request[Reply], patient: bool = False) -> Reply:
        """Send a request to the worker, and return its reply or raise Failure. With `patient`, the
        longer time limit for set-up applies in place of a row's."""
        self._post(request)
        return cast(Reply, self._collect(patient))

    def _begin_start(self) -> None:
        self._fork()
        self._post(self.start)

    def _finish_start(self) -> None:
        try:
            reply = self._collect(patient=True)
        except Failure:
            self.end_worker()
            if not self.start.warm_up_cases:
                raise
            # A kernel that crashes in a warm-up case must cost only its own rows.
            self.start = Start(flush=self.start.flush)
            self._begin_start()
            self._finish_start()
        else:
            started = cast(Started, reply)
            self.description = started.description
            self.start_seconds = started.seconds

    def _post(self, request: Request[Any]) -> None:
        """Resume the worker and send it a request. If there is no worker, start one for a request
        that needs no earlier state."""
        if request.opens and self._pid is None:
            self._begin_start()
            self._finish_start()
        if self._pid is None:
            raise Failure("error", "its worker is gone")
        self._signal(signal.SIGCONT)
        with suppress(ConnectionError):  # it has died, which `_collect` explains
            self._worker.send(encode(request))

    def _collect(self, patient: bool) -> object:
        """Wait for the worker's reply, and suspend the worker. Raise Failure if the request
        failed."""
        timeout = self.start_timeout if patient else self.timeout
        try:
            reply = decode(self._await_reply(timeout))
        except EOFError:
            raise self._crash_failure() from None
        finally:
            self._signal(signal.SIGSTOP)
            self._log.relay()
        if isinstance(reply, Failed):
            if reply.status in ("error", "out_of_memory"):
                self.end_worker()  # its framework may be in any state
            raise self.failure(reply.status, reply.message, reply.fault, reply.traceback)
        return reply

    def failure(
        self, status: Status, message: str, fault: Fault | None = None, traceback: str = ""
    ) -> Failure:
        """Return a Failure with the traceback and the end of the worker's log as its details, and
        keep the log for the run's log file."""
        if status == "unsupported":
            return Failure(status, message, fault)
        self._log.relay()
        if self._echo:
            for line in traceback.splitlines():
                self._echo(line)
        if status == "error" and "TMPDIR" not in message and scratch.is_full(self._folder):
            message = f"{scratch.unwritable()}. Then: {message}"
        tail = self._log.tail()
        if (traceback or tail) and len(self.failure_logs) < _MOST_LOGS_KEPT:
            self.failure_logs.append(
                f"== {self.target.id}: {status}: {message}\n{self._log.text()}{traceback}"
            )
        parts = [traceback.rstrip(), f"The end of the worker's log:\n{tail}" if tail else ""]
        return Failure(status, message, fault, "\n\n".join(filter(None, parts)) or None)

    def _signal(self, number: int) -> None:
        if self._pid is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, number)

    def _await_reply(self, timeout: float) -> Json:
        """Return the worker's next message. End the worker if time or the machine's memory runs
        out."""
        deadline = monotonic() + timeout
        while (left := deadline - monotonic()) > 0:
            with suppress(TimeoutError):
                return self._worker.receive(min(left, _POLL_SECONDS))
            self._log.relay()
            if available_bytes() < _LEAST_FREE_BYTES:
                self.end_worker()
                raise self.failure(
                    "out_of_memory", "the machine's memory ran out; use a smaller --batch"
                )
        with suppress(ProcessLookupError):
            os.kill(cast(int, self._pid), SHOW_STACKS)
        sleep(_STACKS_SECONDS)
        self.end_worker()
        raise self.failure(
            "timeout", f"no answer in {timeout:g} s; raise --timeout, or use a smaller --batch"
        )

    def _crash_failure(self) -> Failure:
        """Clean up after a worker that died, and return a Failure that says how it died."""
        code = self.end_worker()
        if code == -signal.SIGKILL and out_of_memory_kills() > self._kills_before:
            return self.failure(
                "out_of_memory", "the system killed the worker; use a smaller --batch"
            )
        how = f"exit status {code}" if code >= 0 else signal.strsignal(-code)
        return self.failure("error", f"the worker crashed ({how}){self._log.last_line()}")

    def end_worker(self) -> int:
        """End the worker, if there is one. Return its exit code, which is negative for a signal."""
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
        """End the worker and the server."""
        self._control.close()
        if self._pid is not None:
            self._worker.close()
            with suppress(subprocess.TimeoutExpired):  # the server ends and reaps its worker
                self._server.wait(2)
                self._pid = None
        self._kill_server()


def start_workers(clients: Sequence[Client]) -> dict[str, Failure]:
    """Give each client a fresh worker, all in parallel. Return the failures, by target id."""
    failures: dict[str, Failure] = {}
    for client in clients:
        client.end_worker()
    for step in (Client._begin_start, Client._finish_start):
        for client in clients:
            try:
                if client.target.id not in failures:
                    step(client)
            except Failure as failure:
                failures[client.target.id] = failure
    return failures


def ask_together(asked: Mapping[Client, Request[Reply]]) -> dict[Client, Reply | Failure]:
    """Send each client its request, and return each reply or Failure. The workers run at the same
    time, so this is only for work that is not timed."""
    replies: dict[Client, Reply | Failure] = {}
    for client, request in asked.items():
        try:
            client._post(request)
        except Failure as failure:
            replies[client] = failure
    for client in [client for client in asked if client not in replies]:
        try:
            replies[client] = cast(Reply, client._collect(patient=False))
        except Failure as failure:
            replies[client] = failure
    return replies
