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
    """The clients of all running targets. A search may add targets and release them as it goes."""

    def __init__(
        self,
        plugins: Plugins,
        folder: Path,
        timeout: float,
        echo: Callable[[str], None] | None = None,
        code: Mapping[str, UserCode] = MappingProxyType({}),
        pool: ServerPool | None = None,
    ) -> None:
        """Make an empty fleet. `echo` gets each line that the processes print, and `code` is by
        target id. Servers are taken from the `pool`, if there is one, and are returned to it."""
        self.folder = folder
        self.plugins = plugins
        self._timeout = timeout
        self._echo = echo
        self._code = dict(code)
        self._pool = pool
        self.by_id: dict[str, Client] = {}
        # The reason for each target that did not start, by its id.
        self.failures: dict[str, str] = {}
        # The first request that each new target's workers get.
        self.opening = Start()
        # When the fleet was made, and how long its latest targets took to start.
        self.created = monotonic()
        self.start_seconds = 0.0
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
        """Return the key under which the pool keeps a server for this target."""
        return replace(target, id=""), self.plugins.files, target.id in self._code

    @property
    def clients(self) -> list[Client]:
        return list(self.by_id.values())

    @property
    def records(self) -> list[TargetRecord]:
        """The version and settings of each running target, as a result stores them."""
        return [
            target_record(client.target, client.description | client.changed_settings)
            for client in self.clients
        ]

    def start(self, targets: Iterable[Target], limit: float | None = None) -> dict[str, Failure]:
        """Start the targets that are not running yet, in parallel. Return the failures, by id.

        With a `limit`, no later request to any of `targets` may take more seconds than that.
        """
        new = []
        begun = monotonic()
        for target in targets:
            if target.id not in self.by_id:
                client = self._client_for(target)
                client.start = self.opening
                self.by_id[target.id] = client
                new.append(client)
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
        """Make a target that has yet to start run the same user code as the target `like`."""
        self._code[target_id] = self._code[like]

    def helper(self, target: Target, like: str | None = None) -> Client:
        """Return an extra client that is never timed, and has no rows. It runs the user code that
        was given for its target's id, or for the id `like`. Its worker starts with its first
        request."""
        if target.id not in self._helpers:
            self.share_code(target.id, like or target.id)
            self._helpers[target.id] = self._client_for(target)
        return self._helpers[target.id]

    def lift_limit(self, target: Target) -> None:
        """Give a target the run's usual timeout again, in place of the `limit` given to `start`."""
        if target.id in self.by_id:
            self.by_id[target.id].timeout = self._timeout

    def _client_for(self, target: Target) -> Client:
        """Return a client for the target, reusing an idle or pooled server if one fits."""
        code = self._code.get(target.id)
        for client in self._idle:
            if client.can_serve(target, code):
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
        """End the workers of these targets, and keep their servers idle for other targets to
        use."""
        for name in [name for name in ids if name in self.by_id]:
            self._idle.append(self.by_id.pop(name))
            self._idle[-1].end_worker()
        while len(self._idle) > _MOST_IDLE:
            self._idle.pop(0).close()


def _with_fix(failure: Failure, target: Target) -> str:
    """Return the message of a failure to start, with advice if the target's device is
    unsupported."""
    if failure.status != "unsupported" or target.device.is_host:
        return str(failure)
    return f"{failure}; install a build of it for {target.device.kind}, or use --device cpu"


def require_all(failures: Mapping[str, str]) -> None:
    """Raise InputError for the first target that failed to start, if any did."""
    if failures:
        target, cause = next(iter(failures.items()))
        raise InputError(f"target {target!r}: {cause}")


def target_record(target: Target, description: Json) -> TargetRecord:
    """Return a target's entry in the result: the settings asked for, and those its worker
    reports."""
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
