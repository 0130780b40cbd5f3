"""Resolve targets from the command line, or from a suite's `targets`."""

import os
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainValidator

from xbench.errors import InputError, brief, unknown, unknown_device
from xbench.graph.device import CPU, Device
from xbench.graph.dtypes import DTYPES
from xbench.installation import install_command
from xbench.ops.attributes import folded
from xbench.plugin.discovery import Plugins, missing, packages_of
from xbench.plugin.framework import QUANTIZE, Framework, Option
from xbench.plugin.settings import Settings
from xbench.spec.models import Suite, TargetSpec, as_text, place_of
from xbench.spec.place import Place

_SETTINGS = [key for key in TargetSpec.model_fields if key not in ("framework", "env")]


@dataclass(frozen=True)
class Target:
    """A framework with all the settings that it runs under, such as mode, device and threads."""

    id: str
    framework: str
    mode: str
    device: Annotated[Device, PlainValidator(Device)]
    threads: int
    layout: str = "channels_last"
    tf32: bool = False
    # None leaves the dtype to each benchmark.
    dtype: str | None = None
    python: str | None = None
    plugin: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)
    variants: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", Device(self.device))  # files and options hold text

    def encode(self) -> dict[str, Any]:
        unset = [key for key in ("options", "variants") if not getattr(self, key)]
        found = {key: value for key, value in asdict(self).items() if key not in unset}
        return {**found, "device": str(self.device)}

    def spec(self, framework: Framework, threads: int) -> str:
        """Return the target as text for `--framework`, given the default number of threads."""
        usual = Target("", self.framework, "", default_device(framework), threads, framework.layout)
        own = {k: v for k, v in vars(self).items() if k in _SETTINGS and v != getattr(usual, k)}
        mode = own.pop("mode")
        own |= {f"env.{name}": value for name, value in self.env.items()}
        parts = [f"{k}={as_text(v)}" for k, v in {**own, **self.options, **self.variants}.items()]
        if mode != framework.modes[0]:
            parts.append(mode)
        return ":".join([self.framework, *sorted(parts)])


def is_quantized(target: Target) -> bool:
    return target.options.get(QUANTIZE.name, QUANTIZE.values[0]) != QUANTIZE.values[0]


def default_device(framework: Framework) -> Device:
    return CPU if CPU in framework.devices else Device(framework.devices[0])


@dataclass(frozen=True)
class _RequestedTarget:
    """A target as the user wrote it, with its location for errors."""

    spec: TargetSpec
    place: Place
    # Relative paths start here.
    folder: Path = Path()


def resolve_targets(
    requested: Sequence[str],
    suites: Iterable[Suite],
    plugins: Plugins,
    device: str | None,
    threads: int,
    here: bool = True,
) -> list[Target]:
    """Return the `requested` targets, or else those of the suites, or else an empty list.

    If `here` is false, this machine need not have their frameworks and Python interpreters.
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
        settings = {"device": device, "threads": threads, **_settings(request, plugins, here)}
        name = settings.pop("id")
        framework = plugins.framework(settings["framework"])
        settings["device"] = Device(settings["device"] or default_device(framework))
        if (kind := settings["device"].kind) not in framework.devices:
            raise request.place.error(
                unknown_device(kind, framework.devices, f"{framework.name} device")
            )
        seen[name] += 1
        while seen[name] > 1 and f"{name}#{seen[name]}" in seen:
            seen[name] += 1
        if seen[name] > 1:
            name = f"{name}#{seen[name]}"
            seen[name] += 1
        target = Target(name, **settings)
        targets.append(target)
        if problem := unfit_option(framework, target):
            raise request.place.error(problem)
    return targets


def check_declared(suite: Suite) -> None:
    """Refuse a suite's malformed `targets`, whether or not their frameworks are installed."""
    for request in _declared(suite):
        if not request.spec.model_extra:
            continue
        plugins = Plugins()
        if framework := plugins.frameworks.get(request.spec.framework):
            known = [*_SETTINGS, *(option.name for option in framework.options)]
            for key in request.spec.model_extra:
                if key not in known and get_close_matches(key, known, cutoff=0.8):
                    raise request.place.at(key).error(unknown("setting", key, known))


def options_for(framework: Framework, target: Target) -> list[Option]:
    """Return the framework's options that apply in the target's mode and on its device."""
    return [
        option
        for option in framework.options
        if target.mode in (option.modes or framework.modes)
        and target.device.kind in (option.devices or framework.devices)
    ]


def unfit_option(framework: Framework, target: Target) -> str | None:
    """Return why one of the target's options would not take effect, or None if all would."""
    fitting = {option.name: option for option in options_for(framework, target)}
    for name, value in target.options.items():
        if name not in fitting:
            option = next(option for option in framework.options if option.name == name)
            if option.modes and target.mode not in option.modes:
                written = f"{framework.name}:{option.modes[0]}:{name}={value}"
                return f"{name} is for another mode; write {written}"
            return f"{name} is for another device; add device={option.devices[0]}, or drop it"
        if value not in fitting[name].values:
            return unknown(name, value, fitting[name].values)
    if framework.environment and target.options:
        plain = Settings(target.mode, str(target.device))
        usual, own = map(framework.environment, (plain, replace(plain, options=target.options)))
        for name in target.env:
            if usual.get(name) != own.get(name):
                return f"env.{name} would undo one of its options; keep one of the two"
    return None


def _own_settings(
    request: _RequestedTarget, framework: Framework, plugins: Plugins
) -> dict[str, Any]:
    """Sort a target's framework-specific keys into options and kernel variants."""
    found: dict[str, dict[str, str]] = {"options": {}, "variants": {}}
    given = request.spec.model_extra or {}
    variants = plugins.variants(framework.name) if given else {}
    names = [option.name for option in framework.options]
    for key, value in given.items():
        place = request.place.at(key)
        op, at, shape = key.partition("@")
        if key in names:
            values = (
                v for option in framework.options if option.name == key for v in option.values
            )
            found["options"][key] = next((v for v in values if folded(v) == folded(value)), value)
        elif op not in variants:
            raise place.error(unknown("setting", op, [*names, *_SETTINGS, "env.NAME", *variants]))
        elif at and not re.fullmatch(r"[1-9]\d*(x[1-9]\d*)*", shape):
            raise place.error(f"{brief(shape)} is not a shape; write it as in {op}@3x32x32={value}")
        elif value not in variants[op]:
            raise place.error(unknown(f"variant of {op}", value, variants[op]))
        else:
            found["variants"][key] = value
    return found


def _declared(suite: Suite) -> list[_RequestedTarget]:
    """Return the targets that a suite lists under `targets`."""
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
        requests.append(
            _RequestedTarget(spec, at, Path(place.file).parent if place.document else Path())
        )
    return requests


def _nested_env(keys: dict[str, Any]) -> dict[str, Any]:
    """Gather the keys of the form `env.NAME` into one `env` mapping."""
    dotted = {key[4:]: value for key, value in keys.items() if key.startswith("env.")}
    others = {key: value for key, value in keys.items() if not key.startswith("env.")}
    return {"env": dotted, **others} if dotted and "env" not in keys else keys


def _parsed(text: str, place: Place) -> _RequestedTarget:
    """Parse a target's text, such as `torch:compile:device=cuda:1`."""
    # A colon that only digits follow belongs to a device's index, as in cuda:1.
    framework, *parts = (part.strip() for part in re.split(r":(?!\d+\s*(?::|$))", text))
    keys = {"framework": framework}
    for part in parts:
        key, _, value = part.partition("=") if "=" in part else ("mode", "", part)
        if key in ("framework", "env"):
            raise place.error(unknown("setting", key, [*_SETTINGS, "env.NAME"]))
        if key in keys:
            raise place.error(f"{key} is given twice; keep one")
        keys[key] = value
    return _RequestedTarget(place.validate(TargetSpec, _nested_env(keys)), place)


def _settings(request: _RequestedTarget, plugins: Plugins, here: bool) -> dict[str, Any]:
    """Validate a requested target, and return the fields of its Target."""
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
        layouts = ("channels_first", "channels_last")
        if mode in (*DTYPES, *layouts) or Device(mode).kind in framework.devices:
            key = "dtype" if mode in DTYPES else "layout" if mode in layouts else "device"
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
        **{key: value for key, value in given.items() if key in _SETTINGS},
        **_own_settings(request, framework, plugins),
        "id": spec.label or name,
        "framework": framework.name,
        "mode": mode,
        "env": spec.env,
    }


def _interpreter(written: str, request: _RequestedTarget, framework: Framework) -> str:
    """Return the path of the Python interpreter that a target's `python` setting names."""
    # The path is not resolved, since a virtual environment's python links to one outside it.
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
