"""Reach a Ray cluster, or start one that only this machine and this user can reach."""

import logging
import os
import secrets
import signal
import site
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from xbench.errors import InputError, one_line
from xbench.installation import pip_install

_CONNECT_SECONDS = 5.0
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}
_FIX = "give the HOST:PORT that `ray start --head` printed, or `auto`, or `local`"


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Connect to the Ray cluster at `address`, or start one for `local`, and disconnect on exit.
    With `auto`, a connection that the program already has is used and left open."""
    if find_spec("ray") is None:
        raise InputError(f"--ray needs Ray; run: {pip_install('ray')}")
    if address == "auto" and "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    _require_fresh_ray(address)
    if address not in ("local", "auto"):
        _require_listener(address)
    with ExitStack() as stack:
        try:
            with _keeping_sigterm():
                stack.enter_context(local_cluster() if address == "local" else _joined(address))
        except Exception as error:
            fix = "" if address == "local" else f"; {_FIX}"
            raise InputError(f"--ray {address}: {one_line(error)}{fix}") from None
        yield


def _require_fresh_ray(address: str) -> None:
    """Refuse if this process has already used Ray in another way. Ray decides only once, as it is
    imported, whether it stays on loopback."""
    ray = sys.modules.get("ray")
    was_local = _local_token.cache_info().currsize > 0
    if ray and (ray.is_initialized() or was_local != (address == "local")):
        raise InputError(
            f"ray={address!r}: this program has already used Ray otherwise; "
            "call ray.init() yourself and pass ray='auto', or start a new process"
        )


@cache
def _local_token() -> str:
    """Return the local cluster's token. It is cached, as Ray reads it only once in a process."""
    return os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)


def _require_listener(address: str) -> None:
    """Refuse an address at which nothing listens, since Ray would retry it for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except ValueError:
        raise InputError(f"--ray {address!r} is not an address; {_FIX}") from None
    except OSError as error:
        raise InputError(
            f"--ray {address}: nothing answers there ({error.strerror or error}); {_FIX}"
        ) from None


@contextmanager
def _joined(address: str) -> Iterator[None]:
    import ray

    ray.init(address, **_QUIET)
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def local_cluster(**resources: Any) -> Iterator[str]:
    """Start a private Ray cluster on this machine, yield its address, and stop it on exit."""
    variables = {
        # Despite its name, this is what makes Ray listen on loopback alone.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _local_token(),
    }
    with _environment(variables), TemporaryDirectory(prefix="xbench-ray-") as home:
        import ray

        # Even with its statistics off, Ray asks the clouds' metadata servers where it is, unless
        # its home holds this file. Tasks get the real home back.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        real_home = {"env_vars": {"HOME": str(Path.home())}}
        try:
            with _environment({"PYTHONUSERBASE": site.getuserbase(), "HOME": home}):
                context = ray.init(
                    "local",
                    include_dashboard=False,
                    object_store_memory=2**28,
                    runtime_env=real_home,
                    _node_ip_address="127.0.0.1",
                    **_QUIET,
                    **resources,
                )
            yield str(context.address_info["gcs_address"])
        finally:
            ray.shutdown()


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and restore their old values on exit."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Restore the SIGTERM handler on exit, as Ray's own would quit without saying how to resume."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
