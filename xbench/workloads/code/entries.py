"""From SOURCE@TARGET, or from objects in Python, to each contender's source and target."""

import hashlib
import json
import os
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import cloudpickle

from xbench.engine.options import Options
from xbench.engine.workers.environment import settings_of, target_variables
from xbench.errors import InputError, brief, one_line
from xbench.graph.codec import Json
from xbench.host.machine import default_threads, usable_cpus
from xbench.plugin.discovery import Plugins
from xbench.spec.targets import Target, resolve_targets
from xbench.spec.user_code import is_onnx, is_users, names_code
from xbench.workloads.code.loading import Identity, Source, model_of

_FORMS = "write FILE.py:NAME, module:NAME or FILE.onnx, and then any @TARGET"
_DEFAULT_FRAMEWORK = "torch"
# A row's time limit is not meant for importing a library.
_LEAST_LOADING_SECONDS = 60.0


@dataclass(frozen=True)
class Entry:
    name: str
    # As it was written; empty for an object.
    text: str
    source: Source
    pickle: bytes | None = None
    # The target as it was written, if it was.
    spec: str | None = None
    target: Target | None = None
    identity: Identity = field(default_factory=Identity)

    def saved(self, folder: Path) -> Source:
        if self.pickle is None:
            return self.source
        file = Path(mkdtemp(dir=folder), "contender.pickle")
        file.write_bytes(self.pickle)
        return self.source.model_copy(update={"where": str(file)})

    @property
    def digest(self) -> str:
        """It changes with the code."""
        found = hashlib.sha256(self.pickle or b"")
        for file in [self.source.where] if is_onnx(self.source.where) else self.identity.files:
            with Path(file).open("rb") as stream:
                found.update(hashlib.file_digest(stream, "sha256").digest())
        return found.hexdigest()[:16]


def read_entries(given: Any, plugins: Plugins) -> list[Entry]:
    if isinstance(given, Mapping):
        entries = [_entry(item, plugins, str(name)) for name, item in given.items()]
    else:
        items = given if isinstance(given, list | tuple) else [given]
        entries = [_entry(item, plugins) for item in items]
        # Two revisions of a file have the same names in them.
        files = Counter(name for name, _ in {(e.name, e.source.where) for e in entries})
        entries = [replace(e, name=e.text) if e.text and files[e.name] > 1 else e for e in entries]
    if not entries:
        raise InputError(f"no contender is given; {_FORMS}")
    return entries


def _entry(item: Any, plugins: Plugins, name: str = "") -> Entry:
    spec = None
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], str):
        item, spec = item
    if isinstance(item, str | os.PathLike):
        return _written(os.fspath(item) + (f"@{spec}" if spec else ""), plugins, name)
    name = name or str(getattr(item, "__name__", type(item).__name__)).strip(
        "<>"
    ) + f"@{spec}" * bool(spec)
    model = model_of(item, plugins)
    if not (model or callable(item)):
        raise InputError(f"{name}: {brief(item)} is neither a function nor a model; give one")
    try:
        pickled = _pickled(item)
    except Exception as error:
        raise InputError(
            f"{name}: it cannot be sent to a worker ({one_line(error)}); give a function that "
            "makes it, or put it in a file and give FILE.py:NAME"
        ) from None
    folders = [str(Path(folder).resolve()) for folder in sys.path]
    folders = [folder for folder in folders if is_users(folder, "") and Path(folder).is_dir()]
    source = Source(name=name, where="", pickled=True, folders=folders, plugins=plugins.files)
    return Entry(name, "", source, pickled, spec or (model.framework if model else None))


def _pickled(item: Any) -> bytes:
    """What the user's own module defines goes by value, as a script's would: it may have changed
    since it was imported, or not be on the import path."""
    module = sys.modules.get(getattr(item, "__module__", None) or "")
    file = getattr(module, "__file__", None)
    if not (module and file and is_users(file, module.__name__)):
        return bytes(cloudpickle.dumps(item))
    cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(item))
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _written(text: str, plugins: Plugins, name: str) -> Entry:
    # A folder's name may hold an @, and so may a target's settings.
    splits = [(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == "@"]
    for where, spec in [*splits, (text, None)]:
        file, _, function = where.rpartition(":")
        if is_onnx(where):
            if not Path(where).is_file():
                raise InputError(f"{where}: there is no such file; check the path")
            short, found = Path(where).name, str(Path(where).resolve())
        elif names_code(where):
            short = function
            found = f"{Path(file).resolve()}:{function}" if file.endswith(".py") else where
        else:
            continue
        if spec == "":
            raise InputError(f"{text}: no target follows the @; name one, as in @jax")
        source = Source(name=where, where=found, folders=[str(Path.cwd())], plugins=plugins.files)
        default = "onnxruntime" if is_onnx(where) else None
        return Entry(name or short + f"@{spec}" * bool(spec), text, source, spec=spec or default)
    raise InputError(f"{text}: not a contender; {_FORMS}")


def _target(entry: Entry, spec: str, options: Options, plugins: Plugins) -> Target:
    if "," in spec:
        raise InputError(f"{entry.name}: a contender has one target; give it again for another")
    device, threads = options.device, options.threads or default_threads()
    (target,) = resolve_targets([spec], [], plugins, device, threads)
    for key in target.variants:
        raise InputError(f"{entry.name}: a race runs your code, not xbench's kernels; drop {key}")
    # Unless the user says otherwise, code gets its inputs as they are written.
    layout = target.layout if "layout=" in spec else "channels_first"
    return replace(target, id=target.id if "label=" in spec else entry.name, layout=layout)


def identified(entries: Sequence[Entry], options: Options, plugins: Plugins) -> list[Entry]:
    """Each with its target. The user's code runs only in other processes."""
    entries = [
        replace(e, target=_target(e, e.spec, options, plugins)) if e.spec and not e.target else e
        for e in entries
    ]
    identities = _identities(entries, max(options.timeout, _LEAST_LOADING_SECONDS), plugins)
    found, seen = [], Counter[str]()
    for entry, identity in zip(entries, identities, strict=True):
        if identity.refusal:
            raise InputError(identity.refusal)
        target = entry.target or _target(
            entry, identity.framework or _DEFAULT_FRAMEWORK, options, plugins
        )
        if identity.framework not in ("", target.framework):
            raise InputError(
                f"{entry.source.name}: it is a model for {identity.framework}, and cannot run on "
                f"{target.framework}; write @{identity.framework}, or race a port of it"
            )
        seen[target.id] += 1
        name = target.id if seen[target.id] == 1 else f"{target.id}#{seen[target.id]}"
        found.append(replace(entry, target=replace(target, id=name), identity=identity))
    return found


def _identities(entries: Sequence[Entry], timeout: float, plugins: Plugins) -> list[Identity]:
    """One that crashes or hangs here does so in its worker too, where that is reported."""
    # Contenders from one file share a process, unless their environments differ.
    groups: dict[str, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        target, file = entry.target, entry.source.where.rpartition(":")[0]
        groups[repr([file, target and (target.framework, target.python, target.env)])].append(index)
    with TemporaryDirectory(prefix="xbench-") as scratch:
        replies = [Path(scratch, f"{index}.json") for index in range(len(entries))]

        def identify(group: list[int]) -> None:
            while group:
                asked = {
                    str(replies[i]): entries[i].saved(Path(scratch)).model_dump() for i in group
                }
                _ask(entries[group[0]].target, asked, scratch, timeout, plugins)
                group = [index for index in group if not replies[index].exists()][1:]

        with ThreadPoolExecutor(len(usable_cpus())) as pool:
            list(pool.map(identify, groups.values()))
        return [
            Identity.model_validate_json(r.read_bytes()) if r.exists() else Identity()
            for r in replies
        ]


def _ask(target: Target | None, asked: Json, cache: str, timeout: float, plugins: Plugins) -> None:
    variables = {}
    if target:
        settings = settings_of(target, cache, user_code=True)
        variables = target_variables(target, plugins.framework(target.framework), settings)
    with suppress(OSError, subprocess.TimeoutExpired):
        subprocess.run(
            [
                (target and target.python) or sys.executable,
                "-P",
                "-m",
                "xbench.workloads.code.loading",
            ],
            input=json.dumps(asked).encode(),
            env={**os.environ, **variables},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=timeout,
            check=False,
        )
