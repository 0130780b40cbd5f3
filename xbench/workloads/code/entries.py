"""Read the contenders of a race, given as SOURCE@TARGET or as Python objects, and choose a target
for each."""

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

_SOURCE_FORMS = (
    "write FILE.py:NAME, module:NAME or a model file such as FILE.onnx, and then any @TARGET"
)
_DEFAULT_FRAMEWORK = "torch"
# A row's time limit is not meant for importing a library.
_MIN_LOADING_SECONDS = 60.0


@dataclass(frozen=True)
class CodeEntry:
    """A contender, or the function of --args or --compare-by, as the user gave it: where its code
    is, and which target runs it."""

    name: str
    # The SOURCE[@TARGET] that the user wrote. It is empty for a Python object.
    text: str
    source: Source
    pickle: bytes | None = None
    # The text of the target, if the user named one.
    spec: str | None = None
    target: Target | None = None
    identity: CodeIdentity = field(default_factory=CodeIdentity)
    # For a Python object: the user's file that defines it.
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
        """The Python file or model file that SOURCE names. None for a module name or an object."""
        where = self.source.where
        if self.source.is_model_file:
            return Path(where)
        file = where.rpartition(":")[0]
        return Path(file) if file.endswith(".py") else None

    def with_source(self, **changes: Any) -> "CodeEntry":
        return replace(self, source=self.source.model_copy(update=changes))

    def saved(self, folder: Path) -> Source:
        """Return a source that another process can load, writing any pickle into `folder`."""
        source = self.source.model_copy(update={"is_factory": self.identity.is_factory})
        if self.pickle is None:
            return source
        file = Path(mkdtemp(dir=folder), "contender.pickle")
        file.write_bytes(self.pickle)
        return source.model_copy(update={"where": str(file)})

    @property
    def files(self) -> list[str]:
        """The user's files that were read to load the entry, or the files of a model file."""
        if self.source.is_model_file:
            return self.identity.files or [self.source.where]
        return self.identity.files

    @property
    def digest(self) -> str:
        """A hash of the entry's pickle and files, which changes when its code does."""
        found = hashlib.sha256(self.pickle or b"")
        for file in self.files:
            with Path(file).open("rb") as stream:
                found.update(hashlib.file_digest(stream, "sha256").digest())
        return found.hexdigest()[:16]

    @property
    def has_explicit_mode(self) -> bool:
        """Whether the user chose the target's mode, as in `torch:compile`, and did not leave it to
        the default."""
        settings = (self.spec or "").split(":")[1:]
        return any("=" not in one or one.startswith("mode=") for one in settings)


def read_entries(given: Any, plugins: Plugins, frameworks: Sequence[str] = ()) -> list[CodeEntry]:
    """Return an entry for each contender in `given`, which is one contender, a list, or a mapping
    by name. A contender that names no target gets one entry for each of `frameworks`."""
    if isinstance(given, Mapping):
        entries = [_entry(item, plugins, str(name)) for name, item in given.items()]
    else:
        entries = [_entry(item, plugins) for item in _listed(given)]
        # Two revisions of a file have the same names in them.
        files = Counter(name for name, _ in {(e.name, e.source.where) for e in entries})
        entries = [replace(e, name=e.text) if e.text and files[e.name] > 1 else e for e in entries]
    if not entries:
        raise InputError(f"no contender is given; {_SOURCE_FORMS}")
    specs = [text.strip() for listed in frameworks for text in listed.split(",") if text.strip()]
    if frameworks and not specs:
        raise InputError("--framework is empty; name a framework, as in --framework torch,jax")
    has_code = not all(entry.source.is_model_file for entry in entries)
    found = []
    for entry in entries:
        # Beside other code, a model file stays on its own run-time.
        if specs and not entry.spec and not (entry.source.is_model_file and has_code):
            found += [replace(entry, name=f"{entry.name}@{spec}", spec=spec) for spec in specs]
        else:
            found.append(entry)
    return found


def _listed(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def bare_contenders(given: Any) -> list[Any]:
    """Return each contender in `given` as the user passed it, without its name or paired target."""
    items = given.values() if isinstance(given, Mapping) else _listed(given)
    return [_split_target(item)[0] for item in items]


def _split_target(item: Any) -> tuple[Any, str | None]:
    """Split a pair such as `(model, "jax")` into the contender and its target, which may be
    None."""
    has_target = isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], str)
    return item if has_target else (item, None)


def _entry(item: Any, plugins: Plugins, name: str = "") -> CodeEntry:
    item, spec = _split_target(item)
    if isinstance(item, str | os.PathLike):
        return _parsed_entry(os.fspath(item) + (f"@{spec}" if spec else ""), plugins, name)
    own_name = str(getattr(item, "__name__", type(item).__name__)).strip("<>")
    name = name or (f"{own_name}@{spec}" if spec else own_name)
    model = model_of(item, plugins)
    if not (model or callable(item)):
        raise InputError(f"{name}: {brief(item)} is neither a function nor a model; give one")
    identity = CodeIdentity(framework=model.framework if model else "")
    return replace(_object_entry(item, name, plugins), spec=spec, identity=identity)


def function_entry(item: Any, flag: str, plugins: Plugins) -> CodeEntry:
    """Return an entry for the function that the option `flag` gives as a SOURCE or as an object."""
    if not isinstance(item, str):
        if not callable(item):
            raise InputError(f"{flag}: {brief(item)} is no function; give one, or FILE.py:NAME")
        return _object_entry(item, str(getattr(item, "__name__", "function")).strip("<>"), plugins)
    if not names_code(item):
        raise InputError(f"{flag} {item}: not a function's name; write FILE.py:NAME or module:NAME")
    return _parsed_entry(item, plugins, "")


def _object_entry(item: Any, name: str, plugins: Plugins) -> CodeEntry:
    """Return an entry that carries a Python object to the workers as a pickle."""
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


def _parsed_entry(text: str, plugins: Plugins, name: str) -> CodeEntry:
    """Parse SOURCE[@TARGET], where SOURCE is FILE.py:NAME, module:NAME or a model file."""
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
    raise InputError(f"{text}: not a contender; {_SOURCE_FORMS}")


def _target(entry: CodeEntry, spec: str, options: Options, plugins: Plugins) -> Target:
    """Resolve the target `spec` for one contender, and refuse settings that only suites take."""
    if "," in spec:
        raise InputError(f"{entry.name}: a contender has one target; give it again for another")
    threads = options.threads or default_threads()
    (target,) = resolve_targets([spec], [], plugins, options.device, threads)
    if target.variants:
        key = next(iter(target.variants))
        raise InputError(f"{entry.name}: a race runs your code, not xbench's kernels; drop {key}")
    # Unless the user says otherwise, code gets its inputs as they are written.
    layout = target.layout if "layout=" in spec else "channels_first"
    return replace(target, id=target.id if "label=" in spec else entry.name, layout=layout)


def with_known_targets(
    entries: Sequence[CodeEntry], options: Options, plugins: Plugins
) -> list[CodeEntry]:
    """Return the entries, with each target filled in that is known without loading the code."""
    found = []
    for entry in entries:
        spec = None if entry.target else entry.spec or entry.identity.framework
        if entry.source.is_model_file and entry.spec and "python=" not in entry.spec:
            # This raises an error unless the file's own run-time is installed too.
            _target(entry, entry.identity.framework, options, plugins)
        found.append(
            replace(entry, target=_target(entry, spec, options, plugins)) if spec else entry
        )
    return found


def sibling_of(entry: CodeEntry, entries: Sequence[CodeEntry], plugins: Plugins) -> Target | None:
    """Return a target in the race that runs the same code as `entry` unconverted, so that `entry`
    can be exported from there. Return None if there is none, or `entry` is not on a run-time."""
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
    """Return the target in whose environment to inspect an entry. Exports use their source's, so
    that a model's libraries are not imported again for each run-time."""
    return sibling_of(entry, entries, plugins) or entry.target


def loading_seconds(options: Options) -> float:
    return max(options.timeout, _MIN_LOADING_SECONDS)


def with_identities(
    entries: Sequence[CodeEntry],
    options: Options,
    plugins: Plugins,
    scratch: Path,
    pool: ServerPool | None,
) -> list[CodeEntry]:
    """Load each entry's code in a separate process, and return the entries with what was learned.

    Code that crashes or hangs is passed over here. It will do so again in its worker, where the
    failure is reported.
    """
    # Contenders from one file share a process, unless their environments differ.
    groups: dict[str, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        target = _inspected_on(entry, entries, plugins)
        file = entry.source.where.rpartition(":")[0]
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
    """Return the entries, each with a target and a unique id. Unless an entry names a target, a
    model runs on its own framework, and a function on `default` or else on torch."""
    found = []
    seen = Counter[str]()
    for entry in entries:
        own = entry.identity.framework
        target = entry.target or _target(
            entry, own or default or _DEFAULT_FRAMEWORK, options, plugins
        )
        seen[target.id] += 1
        name = target.id if seen[target.id] == 1 else f"{target.id}#{seen[target.id]}"
        found.append(replace(entry, target=replace(target, id=name)))
    return found
