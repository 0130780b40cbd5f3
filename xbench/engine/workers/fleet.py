"""The processes of a run's targets: start them, learn what is in force in each, and end them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from time import monotonic
from types import MappingProxyType

from xbench.engine.workers.client import Client, Failure, UserCode, start_workers
from xbench.engine.workers.messages import Start
from xbench.engine.workers.pool import ServerPool
from xbench.errors import InputError
from xbench.graph.codec import Json
from xbench.plugin.discovery import Plugins
from xbench.results.schema import TargetRecord
from xbench.spec.targets import Target

_LEAST_START_SECONDS = 30.0
# Each idle server holds a framework's memory.
_MOST_IDLE = 10


class Fleet:
    """The running targets. A search may add more and release them as it goes."""

    def __init__(
        self,
        plugins: Plugins,
        folder: Path,
        timeout: float,
        echo: Callable[[str], None] | None = None,
        code: Mapping[str, UserCode] = MappingProxyType({}),
        pool: ServerPool | None = None,
    ) -> None:
        """`echo` is given what the processes print. `code` is by target id. Servers are taken from
        the `pool`, if there is one, and are left there."""
        self.folder, self.plugins, self._timeout = folder, plugins, timeout
        self._echo, self._code, self._pool = echo, dict(code), pool
        self.by_id: dict[str, Client] = {}
        # Why each target that did not start could not, by its id.
        self.failures: dict[str, str] = {}
        # What each new target's workers are asked first.
        self.opening = Start()
        # When the fleet was made, and how long its latest targets took to start.
        self.created, self.start_seconds = monotonic(), 0.0
        self._idle: list[Client] = []
        self._helpers: dict[str, Client] = {}
        self._numbers = count()

    def __enter__(self) -> "Fleet":
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        for client in (*self.by_id.values(), *self._helpers.values(), *self._idle):
            # After an error, a reply may still be on its way.
            if self._pool and client.forks and not error_type:
                client.end_worker()
                self._pool.keep(self._kind_of_server(client.target), client)
            else:
                client.close()

    def _kind_of_server(self, target: Target) -> object:
        return replace(target, id=""), self.plugins.files, target.id in self._code

    @property
    def clients(self) -> list[Client]:
        return list(self.by_id.values())

    @property
    def records(self) -> list[TargetRecord]:
        return [
            target_record(client.target, client.description | client.changed_settings)
            for client in self.clients
        ]

    def start(self, targets: Iterable[Target], limit: float | None = None) -> dict[str, Failure]:
        """Start those that are not running yet, all at once. Returns why any did not, by its id.

        With a `limit`, no request to them may take longer from now on."""
        new, begun = [], monotonic()
        for target in targets:
            if target.id not in self.by_id:
                new.append(self._client_for(target))
                self.by_id[target.id], new[-1].start = new[-1], self.opening
            if limit:
                client = self.by_id[target.id]
                client.timeout = min(limit, self._timeout)
                client.start_timeout = max(client.timeout, _LEAST_START_SECONDS)
        failures = start_workers(new)
        for name, failure in failures.items():
            self.failures[name] = _with_fix(failure, self.by_id[name].target)
            if failure.status == "unsupported":  # Its worker refused, and its server is sound.
                self.release([name])
            else:
                self.by_id.pop(name).close()
        self.start_seconds = monotonic() - begun
        if self._pool:  # A new server would take as long as the first did.
            self.start_seconds = max(self.start_seconds, self._pool.start_seconds)
            self._pool.start_seconds = self.start_seconds
        return failures

    def share_code(self, target_id: str, like: str) -> None:
        """A target that has yet to start is to run the user's code that another runs."""
        self._code[target_id] = self._code[like]

    def helper(self, target: Target, like: str | None = None) -> Client:
        """Return a client that is never timed, and has no rows. It runs the code that was given
        for its id, or for the id `like`. Its worker starts with its first request."""
        if target.id not in self._helpers:
            self.share_code(target.id, like or target.id)
            self._helpers[target.id] = self._client_for(target)
        return self._helpers[target.id]

    def lift_limit(self, target: Target) -> None:
        if target.id in self.by_id:
            self.by_id[target.id].timeout = self._timeout

    def _client_for(self, target: Target) -> Client:
        code = self._code.get(target.id)
        for client in (client for client in self._idle if client.can_serve(target, code)):
            self._idle.remove(client)
            client.target = target
            return client
        folder = self.folder / f"target{next(self._numbers)}"
        if pool := self._pool:
            if code:
                known = pool.libraries[target.framework]
                known.update(dict.fromkeys(code.libraries))
                code = replace(code, libraries=list(known))
            warm: Client | None = pool.take(self._kind_of_server(target))
            if warm:
                warm.begin_run(target, self._timeout, self._echo, code)
                return warm
            folder = Path(mkdtemp(dir=pool.folder))
        return Client(target, self.plugins, folder, self._timeout, self._echo, code)

    def release(self, ids: Iterable[str]) -> None:
        """Their servers may then serve other targets."""
        for name in [name for name in ids if name in self.by_id]:
            self._idle.append(self.by_id.pop(name))
            self._idle[-1].end_worker()
        while len(self._idle) > _MOST_IDLE:
            self._idle.pop(0).close()


def _with_fix(failure: Failure, target: Target) -> str:
    if failure.status != "unsupported" or target.device.is_host:
        return str(failure)
    return f"{failure}; install a build of it for {target.device.kind}, or use --device cpu"


def require_all(failures: Mapping[str, str]) -> None:
    for target, cause in failures.items():
        raise InputError(f"target {target!r}: {cause}")


def target_record(target: Target, description: Json) -> TargetRecord:
    asked = {key: value for key, value in target.encode().items() if key not in ("id", "framework")}
    reported = {
        key: value for key, value in description.items() if key not in ("version", "libraries")
    }
    return {
        "id": target.id,
        "framework": target.framework,
        "version": str(description.get("version", "unknown")),
        "settings": {**asked, "autotune": False, **reported},
        "libraries": description.get("libraries", {}),
        "empty_call_seconds": {},
    }
