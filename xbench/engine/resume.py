"""Resume an interrupted run, if nothing that its samples depend on has changed."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import Any, TypeVar

from xbench.engine.options import Options
from xbench.engine.setup import Setup
from xbench.errors import InputError
from xbench.host.machine import IDENTITY, describe_machine
from xbench.plugin.discovery import Plugins
from xbench.results.schema import Document
from xbench.results.storage import read_document
from xbench.spec.targets import Target

# These options may differ from the first attempt's, since they change no sample.
_FREE_OPTIONS = {"resume", "output", "timeout", "budget", "verbose", "calls"}
Given = TypeVar("Given", bound=Options)


def refusal(file: str | None, what: str, then: Any, now: Any) -> InputError:
    """Return the error for a run that cannot be resumed because `what` has changed."""
    return InputError(
        f"{file}: cannot be resumed, as its {what} was {then} and is now {now}; "
        "restore that, or start a new run"
    )


def require_same_setting(document: Document, file: str) -> None:
    """Refuse to resume a run that another version of xbench or another kind of machine began."""
    if document["xbench"] != version("xbench-dl"):
        raise refusal(file, "xbench version", document["xbench"], version("xbench-dl"))
    machine = describe_machine()
    if document["options"].get("ray"):
        return  # A cluster's run checks its nodes instead.
    for key in (*IDENTITY, "environment"):
        if document["machine"].get(key) != machine[key]:
            raise refusal(file, f"machine's {key}", document["machine"].get(key), machine[key])


def reopened(given: Given, workload_keys: Sequence[str] = ()) -> tuple[Setup, Given]:
    """Read the result that `--resume` names. Return its setup, without a workload, and its options.

    `workload_keys` are the keys that the workload has stored among the options.
    """
    file = str(given.resume)
    document = read_document(file)
    if "bisect" in document:
        finish = shlex.join(["xbench", "bisect", "--resume", file])
        raise InputError(f"{file}: it is the result of a bisection; finish it with {finish}")
    require_same_setting(document, file)
    setup, stored = stored_setup(document, file, type(given), workload_keys)
    as_typed = stored.model_copy(update={"data": document["options"].get("data")})
    options = _merged(file, as_typed, given).model_copy(update={"data": stored.data})
    return replace(setup, options=options), options


def stored_setup(
    document: Document, file: str, options_type: type[Given], workload_keys: Sequence[str]
) -> tuple[Setup, Given]:
    """Rebuild the setup of the run that wrote a result, without its workload, and its options."""
    with refusing_damage(file):
        stored = dict(document["options"])
        targets = [Target(**target) for target in stored.pop("targets")]
        files = stored.pop("files")
        origins = stored.pop("sources")
        for key in workload_keys:
            stored.pop(key, None)
        options = options_type.read(stored).model_copy(update={"data": files["data"]})
        plugins = Plugins(files["plugin"])
    name, command = document["suite"]["name"], document["command"]
    tunings = {
        target["id"]: target["tuning"] for target in document["targets"] if "tuning" in target
    }
    setup: Setup[Any] = Setup(
        name, origins, None, targets, options, plugins, command, previous=document
    )
    return replace(setup, tunings=tunings), options


@contextmanager
def refusing_damage(file: str | None) -> Iterator[None]:
    """Turn errors from reading a result's stored options or suite into an InputError."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{file}: its options or suite are damaged; start a new run") from None


def _merged(file: str, stored: Given, given: Options) -> Given:
    """Return the stored options with the newly given ones. Refuse a change that affects samples."""
    changes = given.model_dump(exclude_defaults=True)
    # A cluster may have come back at another address.
    for key in changes.keys() - _FREE_OPTIONS - ({"ray"} if stored.ray else set()):
        then = getattr(stored, key)
        now = changes[key]
        if then != now and not (isinstance(now, list) and ",".join(then) == ",".join(now)):
            raise refusal(file, f"option {key}", then, now)
    return stored.model_copy(update={"output": file, **changes})
