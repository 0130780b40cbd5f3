"""Targets: a framework and how it is to run, from the command line or a suite's `targets`."""

import os
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from xbench.errors import InputError, brief, unknown
from xbench.graph.device import Device
from xbench.graph.dtypes import DTYPES
from xbench.installation import install_command
from xbench.plugin.discovery import Plugins, missing, packages_of
from xbench.plugin.framework import Framework
from xbench.spec.models import Suite, TargetSpec, as_text, place_of
from xbench.spec.place import Place

_SETTINGS = [key for key in TargetSpec.model_fields if key not in ("framework", "env")]


@dataclass(frozen=True)
class Target:
    id: str
    framework: str
    mode: str
    device: Device
    threads: int
    layout: str = "channels_last"
    tf32: bool = False
    # None leaves the dtype to each benchmark.
    dtype: str | None = None
    python: str | None = None
    plugin: str | None = None
    env: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", Device(self.device))  # files and options hold text

    def encode(self) -> dict[str, Any]:
        return {**asdict(self), "device": self.device.value}


@dataclass(frozen=True)
class _Request:
    spec: TargetSpec
    place: Place
    # Relative paths start here.
    folder: Path = Path()


def resolve_targets(
    requested: Sequence[str],
    suites: Iterable[Suite],
    plugins: Plugins,
    device: str,
    threads: int,
    here: bool = True,
) -> list[Target]:
    """The `requested` targets, else those of the suites; an empty list if there are neither.

    Unless they are to run `here`, this machine need not have their frameworks and Pythons.
    """
    declared = [request for suite in suites for request in _declared(suite)]
    by_label = {request.spec.label: request for request in declared}
    texts = [text.strip() for listed in requested for text in listed.split(",") if text.strip()]
    if requested and not texts:
        raise InputError("--framework is empty; name a framework, as in --framework torch,jax")
    requests = [by_label.get(text) or _parsed(text, Place(f"target {text!r}")) for text in texts]
    targets = []
    seen: Counter[str] = Counter()
    for request in requests or declared:
        settings = _settings(request, plugins, here)
        name = settings.pop("id")
        seen[name] += 1
        while seen[name] > 1 and f"{name}#{seen[name]}" in seen:
            seen[name] += 1
        if seen[name] > 1:
            name = f"{name}#{seen[name]}"
            seen[name] += 1
        targets.append(Target(name, **{"device": device, "threads": threads, **settings}))
    return targets


def check_declared(suite: Suite) -> None:
    """Refuse malformed `targets`, whether or not their frameworks are here."""
    _declared(suite)


def _declared(suite: Suite) -> list[_Request]:
    place, targets = place_of(suite).at("targets"), suite.targets or []
    if not isinstance(targets, dict | list):
        raise place.error("targets should be a list, or a mapping from names to targets")
    requests = []
    for key, given in targets.items() if isinstance(targets, dict) else enumerate(targets):
        at = place.at(key)
        if isinstance(given, str):
            spec = _parsed(given, at).spec
        elif isinstance(given, dict):
            spec = at.validate(TargetSpec, _nested_env(given))
        else:
            raise at.error(f"{brief(given)} is not a target; write torch:compile, or a mapping")
        spec.label = spec.label or (key if isinstance(key, str) else None)
        requests.append(_Request(spec, at, Path(place.file).parent if place.document else Path()))
    return requests


def _nested_env(keys: dict[str, Any]) -> dict[str, Any]:
    dotted = {key[4:]: value for key, value in keys.items() if key.startswith("env.")}
    others = {key: value for key, value in keys.items() if not key.startswith("env.")}
    return {"env": dotted, **others} if dotted and "env" not in keys else keys


def _parsed(text: str, place: Place) -> _Request:
    framework, *parts = (part.strip() for part in text.split(":"))
    keys = {"framework": framework}
    for part in parts:
        key, _, value = part.partition("=") if "=" in part else ("mode", "", part)
        if key not in _SETTINGS and not key.startswith("env."):
            raise place.error(unknown("setting", key, [*_SETTINGS, "env.NAME"]))
        if key in keys:
            raise place.error(f"{key} is given twice; keep one")
        keys[key] = value
    return _Request(place.validate(TargetSpec, _nested_env(keys)), place)


def _settings(request: _Request, plugins: Plugins, here: bool) -> dict[str, Any]:
    spec, place = request.spec, request.place
    if spec.plugin and not (request.folder / spec.plugin).expanduser().is_file():
        raise place.error(f"no such plugin file: {spec.plugin}; check the path")
    try:
        framework = plugins.framework(spec.framework)
    except InputError as error:
        raise place.error(str(error)) from None
    if here and spec.python is None and (cause := missing(framework)):
        raise place.error(cause)
    mode = framework.mode_aliases.get(spec.mode or "", spec.mode)
    if mode is not None and mode not in framework.modes:
        if mode in (*DTYPES, *Device, "channels_first", "channels_last"):
            key = "dtype" if mode in DTYPES else "layout" if "_" in mode else "device"
            raise place.error(f"{mode} is not a mode; write {key}={mode}")
        raise place.error(unknown(f"{framework.name} mode", mode, framework.modes))
    for name, value in spec.env.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name) or "\0" in value:
            raise place.error(f"env.{name} is not a valid environment variable")

    given = spec.model_dump(exclude_none=True, exclude={"framework", "mode", "label", "env"})
    parts = [f"{key}={as_text(value)}" for key, value in given.items()]
    parts += [f"env.{name}={value}" for name, value in spec.env.items()]
    name = ":".join([framework.name, *sorted([*filter(None, [mode]), *parts])])
    if spec.plugin:
        given["plugin"] = str((request.folder / spec.plugin).expanduser().resolve())
    if spec.python:
        given["python"] = _interpreter(spec.python, request, framework) if here else spec.python
    mode = mode or framework.modes[0]
    return {
        "layout": framework.layout,
        **given,
        "id": spec.label or name,
        "framework": framework.name,
        "mode": mode,
        "env": spec.env,
    }


def _interpreter(written: str, request: _Request, framework: Framework) -> str:
    # Not resolved: an environment's python is a link to the interpreter outside it.
    path = (request.folder / Path(written).expanduser()).absolute()
    path = path / "bin" / "python" if path.is_dir() else path
    found = shutil.which(path) or (None if os.sep in written else shutil.which(written))
    if not found:
        folder = path.parents[1] if path.parent.name == "bin" else path
        folder = Path("other-env") if folder.exists() else folder
        install = install_command(str(folder / "bin" / "python"), *packages_of(framework))
        raise request.place.error(
            f"no Python at {written}; give an environment's bin/python, or make one: "
            f"python3 -m venv {shlex.quote(str(folder))} && {install}"
        )
    return str(found)
