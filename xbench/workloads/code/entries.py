"""From SOURCE@TARGET, or from objects in Python, to each contender's source and target."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from xbench.engine.options import Options
from xbench.engine.workers.pool import ServerPool
from xbench.errors import InputError, brief, one_line
from xbench.host.machine import default_threads, usable_cpus
from xbench.plugin.discovery import Plugins
from xbench.spec.targets import Target, is_quantized, resolve_targets
from xbench.spec.user_code import names_code
from xbench.workloads.code.inspection import CodeIdentity, Identify, users_folders
from xbench.workloads.code.inspector import inspect
from xbench.workloads.code.loading import Source, model_of
from xbench.workloads.code.pickling import by_value, defining_file, pickled

_FORMS = "write FILE.py:NAME, module:NAME or a model file such as FILE.onnx, and then any @TARGET"
_DEFAULT_FRAMEWORK = "torch"
# A row's time limit is not meant for importing a library.
_LEAST_LOADING_SECONDS = 60.0


@dataclass(frozen=True)
class CodeEntry:
    """A contender, or another of the user's functions, as it was given."""

    name: str
    # As it was written; empty for an object.
    text: str
    source: Source
    pickle: bytes | None = None
    # The target as it was written, if it was.
    spec: str | None = None
    target: Target | None = None
    identity: CodeIdentity = field(default_factory=CodeIdentity)
    # Of an object: the user's file that defines it.
    origin: Path | None = None
    # The commit, if it runs in a checkout of one.
    commit: str | None = None
    # If it is exported or quantized for its target: the target on which it runs as it is written.
    source_target: Target | None = None

    def has_same_code(self, other: "CodeEntry") -> bool:
        mine, theirs = (one.source.model_dump(exclude={"name", "folders"}) for one in (self, other))
        return mine == theirs and self.pickle == other.pickle

    @property
    def file(self) -> Path | None:
        """The file that its SOURCE names, if that names one."""
        where = self.source.where
        if self.source.is_model_file:
            return Path(where)
        file = where.rpartition(":")[0]
        return Path(file) if file.endswith(".py") else None

    def with_source(self, **changes: Any) -> "CodeEntry":
        return replace(self, source=self.source.model_copy(update=changes))

    def saved(self, folder: Path) -> Source:
        source = self.source.model_copy(update={"is_factory": self.identity.is_factory})
        if self.pickle is None:
            return source
        file = Path(mkdtemp(dir=folder), "contender.pickle")
        file.write_bytes(self.pickle)
        return source.model_copy(update={"where": str(file)})

    @property
    def files(self) -> list[str]:
        if self.source.is_model_file:
            return self.identity.files or [self.source.where]
        return self.identity.files

    @property
    def digest(self) -> str:
        """It changes with the code."""
        found = hashlib.sha256(self.pickle or b"")
        for file in self.files:
            with Path(file).open("rb") as stream:
                found.update(hashlib.file_digest(stream, "sha256").digest())
        return found.hexdigest()[:16]

    @property
    def names_mode(self) -> bool:
        """Whether the user chose the target's mode, and did not leave it to the default."""
        settings = (self.spec or "").split(":")[1:]
        return any("=" not in one or one.startswith("mode=") for one in settings)


def read_entries(given: Any, plugins: Plugins, frameworks: Sequence[str] = ()) -> list[CodeEntry]:
    """Each contender that names no target is entered once for each of `frameworks`."""
    if isinstance(given, Mapping):
        entries = [_entry(item, plugins, str(name)) for name, item in given.items()]
    else:
        entries = [_entry(item, plugins) for item in _listed(given)]
        # Two revisions of a file have the same names in them.
        files = Counter(name for name, _ in {(e.name, e.source.where) for e in entries})
        entries = [replace(e, name=e.text) if e.text and files[e.name] > 1 else e for e in entries]
    if not entries:
        raise InputError(f"no contender is given; {_FORMS}")
    specs = [text.strip() for listed in frameworks for text in listed.split(",") if text.strip()]
    if frameworks and not specs:
        raise InputError("--framework is empty; name a framework, as in --framework torch,jax")
    found, has_code = [], not all(entry.source.is_model_file for entry in entries)
    for entry in entries:
        # Beside other code, a model file stays on its own run-time.
        if specs and not entry.spec and not (entry.source.is_model_file and has_code):
            found += [replace(entry, name=f"{entry.name}@{spec}", spec=spec) for spec in specs]
        else:
            found.append(entry)
    return found


def _listed(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def objects_among(given: Any) -> list[Any]:
    """The contenders that are Python objects, without their targets."""
    items = given.values() if isinstance(given, Mapping) else _listed(given)
    return [_split(item)[0] for item in items]


def _split(item: Any) -> tuple[Any, str | None]:
    has_target = isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], str)
    return item if has_target else (item, None)


def _entry(item: Any, plugins: Plugins, name: str = "") -> CodeEntry:
    item, spec = _split(item)
    if isinstance(item, str | os.PathLike):
        return _written(os.fspath(item) + (f"@{spec}" if spec else ""), plugins, name)
    own_name = str(getattr(item, "__name__", type(item).__name__)).strip("<>")
    name = name or (f"{own_name}@{spec}" if spec else own_name)
    model = model_of(item, plugins)
    if not (model or callable(item)):
        raise InputError(f"{name}: {brief(item)} is neither a function nor a model; give one")
    identity = CodeIdentity(framework=model.framework if model else "")
    return replace(_pickled(item, name, plugins), spec=spec, identity=identity)


def function_entry(item: Any, flag: str, plugins: Plugins) -> CodeEntry:
    """For the function that an option names: as SOURCE, or as an object."""
    if not isinstance(item, str):
        if not callable(item):
            raise InputError(f"{flag}: {brief(item)} is no function; give one, or FILE.py:NAME")
        return _pickled(item, str(getattr(item, "__name__", "function")).strip("<>"), plugins)
    if not names_code(item):
        raise InputError(f"{flag} {item}: not a function's name; write FILE.py:NAME or module:NAME")
    return _written(item, plugins, "")


def _pickled(item: Any, name: str, plugins: Plugins) -> CodeEntry:
    try:
        with by_value([item]):
            data = pickled(item)
    except Exception as error:
        raise InputError(
            f"{name}: it cannot be sent to a worker ({one_line(error)}); give a function that "
            "makes it, or put it in a file and give FILE.py:NAME"
        ) from None
    source = Source(
        name=name, where="", pickled=True, folders=users_folders(), plugins=plugins.files
    )
    return CodeEntry(name, "", source, data, origin=defining_file(item))


def _written(text: str, plugins: Plugins, name: str) -> CodeEntry:
    # A folder's name may hold an @, and so may a target's settings.
    splits = [(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == "@"]
    for where, spec in [*splits, (text, None)]:
        file, _, function = where.rpartition(":")
        runtime = plugins.runtime_for(where)
        # A module's function may be called `xml`.
        if runtime and (Path(where).is_file() or not names_code(where)):
            if not Path(where).is_file():
                raise InputError(f"{where}: there is no such file; check the path")
            # A download cache links each file to a nameless one, far from the model's weights.
            short = Path(where).name
            found = str(Path(where).parent.resolve() / short)
        elif names_code(where):
            short, runtime = function, None
            found = f"{Path(file).resolve()}:{function}" if file.endswith(".py") else where
        else:
            continue
        if spec == "":
            raise InputError(f"{text}: no target follows the @; name one, as in @jax")
        source = Source(
            name=where,
            where=found,
            is_model_file=bool(runtime),
            folders=[str(Path.cwd())],
            plugins=plugins.files,
        )
        name = name or (f"{short}@{spec}" if spec else short)
        identity = CodeIdentity(framework=runtime.name if runtime else "")
        return CodeEntry(name, text, source, spec=spec, identity=identity)
    raise InputError(f"{text}: not a contender; {_FORMS}")


def _target(entry: CodeEntry, spec: str, options: Options, plugins: Plugins) -> Target:
    if "," in spec:
        raise InputError(f"{entry.name}: a contender has one target; give it again for another")
    device, threads = options.device, options.threads or default_threads()
    (target,) = resolve_targets([spec], [], plugins, device, threads)
    for key in target.variants:
        raise InputError(f"{entry.name}: a race runs your code, not xbench's kernels; drop {key}")
    # Unless the user says otherwise, code gets its inputs as they are written.
    layout = target.layout if "layout=" in spec else "channels_first"
    return replace(target, id=target.id if "label=" in spec else entry.name, layout=layout)


def with_known_targets(
    entries: Sequence[CodeEntry], options: Options, plugins: Plugins
) -> list[CodeEntry]:
    """The targets that need no look at the code."""
    found = []
    for entry in entries:
        spec = None if entry.target else entry.spec or entry.identity.framework
        if entry.source.is_model_file and entry.spec and "python=" not in entry.spec:
            _target(
                entry, entry.identity.framework, options, plugins
            )  # That must be installed too.
        found.append(
            replace(entry, target=_target(entry, spec, options, plugins)) if spec else entry
        )
    return found


def sibling_of(entry: CodeEntry, entries: Sequence[CodeEntry], plugins: Plugins) -> Target | None:
    """For an entry on a run-time: a target of the race that runs the same code as it is written,
    and from which it could be exported."""
    own = entry.target
    runtime = plugins.framework(own.framework).runtime if own else None
    if not (own and runtime):
        return None
    for other in entries:
        if not (other.target and other.has_same_code(entry)):
            continue
        theirs = other.target
        if entry.source.is_model_file:
            fits = theirs.framework == entry.identity.framework and not is_quantized(theirs)
        else:
            is_runtime = plugins.framework(theirs.framework).runtime
            fits = theirs.framework in runtime.exporters and not is_runtime
        same_dtype = theirs.dtype == own.dtype or (own.dtype == "float32" and not theirs.dtype)
        if fits and same_dtype and theirs.layout == own.layout:
            return theirs
    return None


def _inspected_on(
    entry: CodeEntry, entries: Sequence[CodeEntry], plugins: Plugins
) -> Target | None:
    """Looking at a model once for each run-time would import its libraries as often."""
    return sibling_of(entry, entries, plugins) or entry.target


def loading_seconds(options: Options) -> float:
    return max(options.timeout, _LEAST_LOADING_SECONDS)


def identified(
    entries: Sequence[CodeEntry],
    options: Options,
    plugins: Plugins,
    scratch: Path,
    pool: ServerPool | None,
) -> list[CodeEntry]:
    """One that crashes or hangs here does so in its worker too, where that is reported."""
    # Contenders from one file share a process, unless their environments differ.
    groups: dict[str, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        target, file = _inspected_on(entry, entries, plugins), entry.source.where.rpartition(":")[0]
        environment = target and (target.framework, target.python, target.env)
        groups[repr([file, environment, entry.source.redirects])].append(index)

    def identify(group: list[int]) -> dict[int, Any]:
        questions = [Identify(entries[index].saved(scratch)) for index in group]
        target = _inspected_on(entries[group[0]], entries, plugins)
        seconds = loading_seconds(options)
        answers = inspect(questions, target, scratch, seconds, plugins, pool)
        return dict(zip(group, answers, strict=True))

    with ThreadPoolExecutor(len(usable_cpus())) as threads:
        answers = {
            i: one for found in threads.map(identify, groups.values()) for i, one in found.items()
        }
    for _, answer in sorted(answers.items()):
        if isinstance(answer, InputError):
            raise answer
    return [replace(e, identity=answers[i] or e.identity) for i, e in enumerate(entries)]


def with_targets(
    entries: Sequence[CodeEntry], default: str | None, options: Options, plugins: Plugins
) -> list[CodeEntry]:
    """A model runs on its own framework, and a function on `default`, unless it names a target."""
    found, seen = [], Counter[str]()
    for entry in entries:
        own = entry.identity.framework
        target = entry.target or _target(
            entry, own or default or _DEFAULT_FRAMEWORK, options, plugins
        )
        seen[target.id] += 1
        name = target.id if seen[target.id] == 1 else f"{target.id}#{seen[target.id]}"
        found.append(replace(entry, target=replace(target, id=name)))
    return found
