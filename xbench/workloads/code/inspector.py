"""Load the user's code in a separate process, to learn about it before any worker starts."""

import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from threading import Lock
from typing import Any, NoReturn

from xbench.engine.workers.channel import Channel
from xbench.engine.workers.environment import settings_of, target_variables
from xbench.engine.workers.forking import die_with_parent, import_for_children
from xbench.engine.workers.pool import ServerPool
from xbench.errors import InputError
from xbench.host.telemetry import NO_TELEMETRY
from xbench.plugin.discovery import Plugins
from xbench.spec.targets import Target
from xbench.workloads.code.inspection import Identify, MakeArguments

_PROGRAM = f"from {__name__} import serve; serve()"
_WATCH_SECONDS = 0.005
# Several threads inspect at once.
_POOL_LOCK = Lock()


class _Inspector:
    """A handle on a process that loads the user's code and answers questions about it. The process
    forks a child for each request, so that it stays clean for reuse."""

    def __init__(self, python: str, variables: Mapping[str, str]) -> None:
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        # These are the libraries that the user's code has imported so far, as an ordered set. They
        # are imported ahead of the next fork, which saves the child that time.
        self.libraries: dict[str, None] = {}
        with theirs:
            self._process = subprocess.Popen(
                [python, "-P", "-c", _PROGRAM, str(theirs.fileno())],
                env={**os.environ, **NO_TELEMETRY, **variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    def ask(self, questions: Path, timeout: float) -> None:
        """Have the process answer the pickled questions in a file, and wait until it is done.

        Raises EOFError if the process has ended, and TimeoutError if it hangs.
        """
        self._channel.send({"questions": str(questions), "libraries": list(self.libraries)})
        self._channel.receive(timeout)

    def close(self) -> None:
        self._channel.close()
        self._process.kill()
        self._process.wait()


def inspect(
    questions: Sequence[Identify | MakeArguments],
    target: Target | None,
    scratch: Path,
    timeout: float,
    plugins: Plugins,
    pool: ServerPool | None,
) -> list[Any]:
    """Answer questions about the user's code in a separate process, in the target's environment.

    An answer is an InputError if the code is at fault, and None if it crashed or hung.
    """
    python = target.python if target and target.python else sys.executable
    variables: dict[str, str] = {}
    if target:
        settings = settings_of(target, str(pool.folder if pool else scratch), user_code=True)
        variables = target_variables(target, plugins.framework(target.framework), settings)
    folder = Path(mkdtemp(dir=scratch))
    kind = ("inspector", python, variables)
    files = [folder / str(number) for number in range(len(questions))]
    waiting = dict(zip(map(str, files), questions, strict=True))

    def answers() -> list[Any]:
        return [pickle.loads(file.read_bytes()) if file.exists() else None for file in files]

    while waiting:
        (folder / "questions").write_bytes(pickle.dumps(waiting))
        with _POOL_LOCK:
            inspector = pool.take(kind) if pool else None
        try:
            inspector = inspector or _Inspector(python, variables)
            inspector.ask(folder / "questions", timeout)
            if pool:
                for answer in answers():
                    inspector.libraries |= dict.fromkeys(getattr(answer, "libraries", ()))
                with _POOL_LOCK:
                    pool.keep(kind, inspector)
                inspector = None
        except (EOFError, OSError):
            pass
        finally:
            if inspector:
                inspector.close()
        # The first question without an answer is the one that ended the process, so it is skipped.
        waiting = dict([item for item in waiting.items() if not Path(item[0]).exists()][1:])
    return answers()


def serve() -> NoReturn:
    """Run the inspecting process, which answers each request in a forked child where forking is
    safe. The loop ends with an EOFError when the main process exits."""
    channel = Channel(socket.socket(fileno=int(sys.argv.pop())))
    imported: set[str] = set()
    Plugins()
    while True:
        request = channel.receive()
        parent = os.getpid()
        new = [name for name in request["libraries"] if name not in imported]
        imported.update(new)
        if not (sys.platform == "linux" and import_for_children(new)):
            _answer_all(Path(request["questions"]))
        if (child := os.fork()) == 0:
            die_with_parent(parent)
            _answer_all(Path(request["questions"]))
        while not os.waitpid(child, os.WNOHANG)[0]:
            with suppress(TimeoutError):
                channel.receive(_WATCH_SECONDS)
        channel.send({})


def _answer_all(questions: Path) -> NoReturn:
    """Write the pickled answer to each question into a file of its own, and exit the process."""
    try:
        waiting = pickle.loads(questions.read_bytes())
        before = set(sys.modules)
        for file, question in waiting.items():
            try:
                answer = question.answer(before)
            except InputError as error:
                answer = error
            Path(f"{file}.part").write_bytes(pickle.dumps(answer))
            Path(f"{file}.part").rename(file)
    finally:
        os._exit(0)  # Unloading a framework takes most of a second.
