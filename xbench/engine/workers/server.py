"""A target's server: it imports the framework, runs nothing, and forks a worker on request.

A process keeps its layout of memory and threads for life, so each round needs a fresh one.
Forking makes that cheap.
"""

import faulthandler
import gc
import os
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from time import process_time
from typing import NoReturn

from xbench.engine.workers.channel import PROTOCOL, SHOW_STACKS, Channel
from xbench.engine.workers.forking import die_with_parent, import_for_children
from xbench.engine.workers.heap import shuffle_heap
from xbench.engine.workers.session import Session, serve
from xbench.errors import InputError, one_line
from xbench.graph.codec import Json
from xbench.graph.values import normal_tape
from xbench.host.machine import keeping_cpus
from xbench.installation import pip_install
from xbench.lowering.backend import Backend
from xbench.plugin.discovery import Plugins, missing
from xbench.plugin.settings import Settings


class _Server:
    """Holds an imported framework, and starts and ends workers as the main process asks."""

    def __init__(self, config: Json) -> None:
        self._config = config
        self._settings = Settings(**config["settings"])
        self._plugins = Plugins(config["plugins"])
        name = config["framework"]
        if name not in (*self._plugins.frameworks, *self._plugins.broken):
            raise InputError(
                f"{sys.executable} lacks the plugin for {name}; "
                f"run: {pip_install('PATH_OF_THAT_PLUGIN')}"
            )
        framework = self._plugins.framework(name)
        if cause := missing(framework):
            raise InputError(cause)
        self._forks = framework.forkable and sys.platform == "linux"
        # CPU time, as all targets import at once and may wait for each other.
        start = process_time()
        self.backend = Backend.load(framework.name, self._plugins, config["variants"])
        self._check_own_plugin(config["own_plugin"])
        self.backend.adapter_class.preload(replace(self._settings, options={}))
        self._import_seconds = process_time() - start
        normal_tape()
        self._session_class: Callable[..., Session] = Session
        self._libraries: set[str] = set()
        if code := config["code"]:
            self._session_class = resolve_name(code["session"])
            self._import_for_workers(code["libraries"])

    def _new_session(self) -> Session:
        folder = Path(self._config["folder"])
        code = self._config["code"]
        own = [code["argument"]] if code else []
        return self._session_class(self.backend, self._settings, self._plugins.ops, folder, *own)

    def _choose(
        self, device: str, options: dict[str, str], variants: dict[str, str], code: Json | None
    ) -> None:
        """Set the next worker's device, options, kernel variants and code. A search can so try many
        candidates without importing the framework for each."""
        self._settings = replace(self._settings, device=device, options=options)
        self.backend = replace(self.backend, chosen=variants)
        if code:
            self._config["code"] = code
            self._import_for_workers(code["libraries"])

    def _import_for_workers(self, libraries: list[str]) -> None:
        new = [name for name in libraries if name not in self._libraries]
        self._libraries.update(new)
        self._forks = self._forks and import_for_children(new)

    def _check_own_plugin(self, file: str | None) -> None:
        """Refuse a target's own plugin file if it adds no kernel to this framework."""
        name = self.backend.framework.name
        added = dict(self._plugins.ask("xbench_kernels", framework=name))
        if file and not added.get(file):
            raise InputError(f"{file}: it gives {name} no kernel; return one from xbench_kernels")

    def work(self, channel: Channel) -> NoReturn:
        """Turn this process into a worker: answer requests on the channel, and then exit."""
        try:
            # If memory runs out, let it be a worker that the system ends.
            with suppress(OSError):
                Path("/proc/self/oom_score_adj").write_text("1000")
            shuffle_heap()
            serve(channel, self.backend, self._new_session)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def run(self, control: Channel) -> None:
        """Start and end one worker at a time, until the main process disconnects. A worker is
        reaped only on request, so that no other process can get its id meanwhile."""
        worker = None
        try:
            while True:
                self._choose(**control.receive())
                worker = self._start(control)
                control.send({"pid": worker, "forked": self._forks})
                control.receive()
                code = _end(worker)
                worker = None
                control.send({"code": code})
        except (EOFError, ConnectionError):
            if worker:
                _end(worker)

    def _start(self, control: Channel) -> int:
        """Fork a worker, or spawn one if forking is unsafe, and return its process id."""
        descriptor = control.descriptors.pop()
        server = os.getpid()
        if not self._forks:
            # On macOS, the first of these is the interpreter outside the virtual environment.
            command = [sys.executable, *sys.orig_argv[1:-2], str(descriptor), str(server)]
            self._spawned = subprocess.Popen(command, pass_fds=[descriptor], process_group=0)
            pid = self._spawned.pid
        elif (pid := os.fork()) == 0:
            die_with_parent(server)
            control.close()
            self.work(Channel(socket.socket(fileno=descriptor)))
        else:
            os.setpgid(pid, pid)
        os.close(descriptor)
        return pid

    def greeting(self) -> Json:
        """Return the message that tells the main process that this server is ready."""
        return {
            "protocol": PROTOCOL,
            "ops": list(self.backend.kernels),
            "import_seconds": self._import_seconds,
        }


def _end(worker: int) -> int:
    """Kill a worker's process group, and return the worker's exit code."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(worker, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])


def main(descriptor: int, parent: int) -> None:
    """Load the framework, and then act as a server, or as a spawned worker, on the given socket."""
    die_with_parent(parent)
    # A crash or a hang leaves its Python stacks in the log.
    faulthandler.enable()
    faulthandler.register(SHOW_STACKS)
    channel = Channel(socket.socket(fileno=descriptor))
    config = channel.receive()
    if config.get("protocol") != PROTOCOL:
        channel.send({"protocol": PROTOCOL})
        return
    gc.disable()  # collecting is a fifth of the time that a framework takes to import
    try:
        with keeping_cpus():
            server = _Server(config)
    except Exception as error:
        traceback.print_exc()
        cause = str(error) if isinstance(error, InputError) else f"does not load: {one_line(error)}"
        channel.send({"protocol": PROTOCOL, "failure": cause})
        return
    gc.freeze()  # Otherwise each collection in a worker would scan, and so copy, the framework.
    gc.enable()
    if config["role"] == "worker":
        server.work(channel)
    channel.send(server.greeting())
    server.run(channel)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
    os._exit(0)  # unloading a framework takes most of a second
