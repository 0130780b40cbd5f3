"""List the commits or releases to bisect, and turn any few of them into the targets of a run."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from xbench.engine.options import Options
from xbench.engine.setup import Setup
from xbench.engine.workers.pool import ServerPool
from xbench.errors import InputError
from xbench.plugin.discovery import Plugins
from xbench.spec.user_code import is_onnx, names_code
from xbench.tools.bisect.releases import Package
from xbench.workloads.code.entries import CodeEntry, read_entries
from xbench.workloads.code.options import read_options
from xbench.workloads.code.revisions import Checkout, at_revision, repository_of
from xbench.workloads.code.setup import race_of, set_up_race
from xbench.workloads.suite.setup import set_up

_SHORT_HASH_LENGTH = 10
_ONE_TARGET = "bisect follows one target through its history; give one, with --framework"


class RevisionHistory(ABC):
    """The base class for a sequence of commits or releases that can be timed against each other."""

    def __init__(self, source: str, options: Mapping[str, Any], folder: Path) -> None:
        """Keep the `options` for every run, and the `folder` for checkouts or environments."""
        self._source = source
        self._options = options
        self._folder = folder

    @abstractmethod
    def between(self, first: str, last: str | None) -> list[str]:
        """Return the revisions from the user's --from to --to, oldest first."""

    @abstractmethod
    def label(self, revision: str) -> str:
        """Return the id of the target that runs this revision."""

    @abstractmethod
    def title(self, revision: str) -> str:
        """Return the text that names the revision in messages and reports."""

    @abstractmethod
    def set_up(
        self, revisions: Sequence[str], effort: Mapping[str, Any], pool: ServerPool | None
    ) -> Setup:
        """Set up a run with one target per revision. Raises InputError if one cannot be loaded."""


def is_code(source: str) -> bool:
    """Return whether the argument names code or an ONNX file (with or without `@target`), and not a
    suite."""
    starts = [source[:at] for at, letter in enumerate(source) if letter == "@"]
    return any(is_onnx(text) or names_code(text) for text in (source, *starts))


def _only_entry(source: str, options: Mapping[str, Any]) -> CodeEntry:
    parsed, _ = read_options(options)
    entries = read_entries([source], Plugins(parsed.plugin), parsed.frameworks)
    if len(entries) > 1:
        raise InputError(_ONE_TARGET)
    return entries[0]


class Commits(RevisionHistory):
    """Runs the user's code at commits of its git repository, each in its own checkout."""

    def __init__(self, source: str, options: Mapping[str, Any], folder: Path) -> None:
        super().__init__(source, options, folder)
        if not is_code(source):
            raise InputError(
                f"{source}: a suite has no code of its own to follow through commits; give "
                "FILE.py:NAME or module:NAME, or bisect a framework's releases with --package"
            )
        self._entry = _only_entry(source, options)
        self._repository = repository_of(self._entry, "bisect")
        self._checkouts: dict[str, Checkout] = {}

    def between(self, first: str, last: str | None) -> list[str]:
        commit = self._repository.commit
        return self._repository.history(commit(first, "--from"), commit(last or "HEAD", "--to"))

    def label(self, revision: str) -> str:
        return revision[:_SHORT_HASH_LENGTH]

    def title(self, revision: str) -> str:
        return f"{self.label(revision)} ({self._repository.subject(revision)})"

    def set_up(
        self, revisions: Sequence[str], effort: Mapping[str, Any], pool: ServerPool | None
    ) -> Setup:
        entries = []
        for commit in revisions:
            label = self.label(commit)
            if commit not in self._checkouts:
                folder = Path(mkdtemp(dir=self._folder))
                self._checkouts[commit] = Checkout.make(self._repository, commit, label, folder)
            entries.append(at_revision(self._entry, self._checkouts[commit], label))
        options, given = read_options({**self._options, **effort})
        return race_of(entries, options, given, Plugins(options.plugin), pool)


class Releases(RevisionHistory):
    """Runs the user's code or a suite with releases of a package, each in its own environment."""

    def __init__(self, source: str, options: Mapping[str, Any], folder: Path, name: str) -> None:
        super().__init__(source, options, folder)
        self._package = Package(name)
        self._pythons: dict[str, Path] = {}
        self._code: str | None = None
        # Setting up with the installed release refuses bad input before anything is downloaded.
        if is_code(source):
            entry = _only_entry(source, options)
            self._code = entry.source.name
            spec = entry.spec or set_up_race([source], options).targets[0].framework
        else:
            spec = self._suite_target()
        self._spec = re.sub(r":(label|python)=[^:]*", "", spec)

    def _suite_target(self) -> str:
        options = Options.read(dict(self._options))
        specs = [spec for listed in options.frameworks for spec in listed.split(",")]
        if not specs and self._package.name in Plugins(options.plugin).frameworks:
            specs = [self._package.name]
        if len(specs) != 1:
            raise InputError(_ONE_TARGET)
        set_up([self._source], options.model_copy(update={"frameworks": specs}))
        return specs[0]

    def between(self, first: str, last: str | None) -> list[str]:
        return self._package.releases(first, last)

    def label(self, revision: str) -> str:
        return revision

    def title(self, revision: str) -> str:
        return f"{self._package.name} {revision}"

    def set_up(
        self, revisions: Sequence[str], effort: Mapping[str, Any], pool: ServerPool | None
    ) -> Setup:
        for release in revisions:
            if release not in self._pythons:
                folder = Path(mkdtemp(dir=self._folder))
                self._pythons[release] = self._package.environment(release, folder)
        specs = [f"{self._spec}:python={self._pythons[one]}:label={one}" for one in revisions]
        options = {**self._options, **effort, "frameworks": None}
        if self._code:
            return set_up_race([f"{self._code}@{spec}" for spec in specs], options, pool)
        setup = set_up([self._source], Options.read({**options, "frameworks": specs}))
        return replace(setup, pool=pool)
