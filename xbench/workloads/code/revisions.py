"""Run a contender as it was at another git commit, from a temporary checkout."""

import re
import sys
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

from xbench.errors import InputError, brief
from xbench.host import scratch
from xbench.host.git import GitError, Repository, repository_root, revision_of
from xbench.installation import folders_installed_from
from xbench.plugin.discovery import Plugins
from xbench.spec.user_code import is_users
from xbench.workloads.code.entries import CodeEntry, bare_contenders, read_entries
from xbench.workloads.code.folders import import_roots
from xbench.workloads.code.inspection import users_folders
from xbench.workloads.code.isolation import Redirect
from xbench.workloads.code.loading import model_of
from xbench.workloads.code.pickling import pickled_with_files

BASE = "base"
CHANGE = "change"
_BY_NAME = "define it at the top level of a module that can be imported, or give FILE.py:NAME"


@dataclass(frozen=True)
class Checkout:
    """A temporary copy of a git repository's files at one commit."""

    repository: Repository
    commit: str
    # The revision, as the user knows it.
    name: str
    folder: Path

    @classmethod
    def make(cls, repository: Repository, commit: str, name: str, folder: Path) -> "Checkout":
        """Export a commit into `folder`, and link the working tree's untracked data into it."""
        # The checkout keeps the repository's folder name, which may be the name of a package.
        checkout = cls(repository, commit, name, folder.resolve() / repository.root.name)
        repository.export(commit, checkout.folder)
        checkout._link_untracked_files()
        return checkout

    def _link_untracked_files(self) -> None:
        """Link the working tree's weights, data and generated files into the checkout. They belong
        to no revision, so all revisions share them."""
        ignored = self.repository.untracked(ignored=True)
        data = [p for p in self.repository.untracked(ignored=False) if not _holds_code(p)]
        for path in (*ignored, *data):
            link = self.copy_of(path)
            is_bytecode = path.name == "__pycache__" or path.suffix == ".pyc"
            is_free = not (link.exists() or link.is_symlink())
            if is_free and not is_bytecode and self.has(link.parent):
                link.symlink_to(path)

    def copy_of(self, path: Path) -> Path:
        """Return the path in the checkout that corresponds to a path in the working tree."""
        return self.folder / path.relative_to(self.repository.root)

    def has(self, path: Path) -> bool:
        """Return whether a path exists in the checkout itself, and not by a link out of it."""
        return path.exists() and path.resolve().is_relative_to(self.folder)


def _holds_code(path: Path) -> bool:
    return path.suffix == ".py" or any(path.rglob("*.py"))


def repository_of(entry: CodeEntry, option: str) -> Repository:
    """Return the git repository that holds an entry's code. `option` is named in the error."""
    # A script or a test that lies outside git may still call code of the current repository.
    origin = entry.origin if entry.origin and repository_root(entry.origin) else None
    place = entry.file or origin or Path.cwd()
    try:
        return Repository.holding(place)
    except GitError as error:
        raise InputError(
            f"{option}: {place} is in no git repository that can be read ({error}); run it on "
            "code in a clone, or race two copies as two SOURCEs"
        ) from None


def in_working_tree(entry: CodeEntry, repository: Repository, label: str) -> CodeEntry:
    """Return the entry renamed to `label`, and set to import its project from the repository even
    if a copy is installed."""
    projects = [*folders_installed_from(repository.root), repository.root]
    roots = [folder for project in projects for folder in import_roots(project)]
    spec = entry.spec and re.sub(r":label=[^:]*", "", entry.spec)
    return replace(entry.with_source(project_folders=roots), name=label, spec=spec)


def at_revision(entry: CodeEntry, checkout: Checkout, label: str) -> CodeEntry:
    """Return the entry renamed to `label`, and set to run from the checkout. Raises InputError if
    the revision lacks the entry's file."""
    root = checkout.repository.root
    where = entry.source.where
    if entry.file:
        file = checkout.copy_of(entry.file)
        if not checkout.has(file):
            raise InputError(
                f"{entry.source.name}: the revision {brief(checkout.name)} has no file "
                f"{entry.file.relative_to(root)}; give a revision that has it, or a SOURCE that "
                "is committed in both"
            )
        where = str(file) + where.removeprefix(str(entry.file))
    entry = in_working_tree(entry, checkout.repository, label)
    # The code may read its settings from a relative path.
    folder = Path.cwd()
    if folder.is_relative_to(root):
        folder = checkout.copy_of(folder)
        folder.mkdir(parents=True, exist_ok=True)
    entry = entry.with_source(
        where=where,
        project_folders=[*entry.source.project_folders, *import_roots(checkout.folder)],
        redirects=[Redirect(other=str(root), own=str(checkout.folder))],
        working_folder=str(folder),
        revision=checkout.name,
    )
    return replace(entry, commit=checkout.commit)


def require_own_code(entry: CodeEntry) -> None:
    """Raise InputError if an entry at a revision imports no file from its checkout, since both
    sides would then run the same code."""
    is_loaded = entry.identity.is_factory is not None
    if entry.commit and is_loaded:
        checkout = entry.source.redirects[0].own
        if not any(Path(file).resolve().is_relative_to(checkout) for file in entry.files):
            raise InputError(
                f"{entry.source.name}: it imports nothing from {entry.source.redirects[0].other}, "
                "so every revision would run the same code; name code of that repository"
            )


def recorded_revision(entry: CodeEntry) -> str | None:
    """Return the git revision of an entry's code, for the result to record."""
    files = [Path(file).resolve() for file in (entry.file, entry.origin, *entry.files) if file]
    return entry.commit or revision_of(files)


def base_and_change(
    contenders: Any,
    against: str,
    frameworks: list[str],
    plugins: Plugins,
    resources: ExitStack,
    test_files: Collection[Path] = (),
) -> list[CodeEntry]:
    """Return two entries for a single contender: at the revision `against`, and in the working
    tree.

    `resources` will remove the checkout. Code in `test_files` may be the same on both sides.
    """
    entries = read_entries(contenders, plugins, frameworks)
    if len(entries) != 1:
        raise InputError(
            f"--against races one contender against itself, and {len(entries)} are given; "
            "give one SOURCE, on one target"
        )
    (entry,) = entries
    (item,) = bare_contenders(contenders)
    repository = repository_of(entry, "--against")
    commit = repository.commit(against, "--against")
    checkout = Checkout.make(repository, commit, against, resources.enter_context(scratch.folder()))
    if entry.pickle:
        entry = _from_object(entry, item, checkout, plugins, test_files)
    entry = entry.with_source(shared=list(map(str, test_files)))
    return [at_revision(entry, checkout, BASE), in_working_tree(entry, repository, CHANGE)]


def _from_object(
    entry: CodeEntry, item: Any, checkout: Checkout, plugins: Plugins, test_files: Collection[Path]
) -> CodeEntry:
    """Make the entry of a Python object refer to its code by name, since a pickle would carry the
    working tree's code to the base. Raises InputError if changed code would still be pickled."""
    if model_of(item, plugins):
        raise InputError(
            f"{entry.name}: this model was built by the working tree's code, and the base must "
            "build its own; give the function or the class that builds it"
        )
    file = entry.origin
    name = getattr(item, "__qualname__", "")
    if file and file.is_relative_to(checkout.repository.root) and _is_importable(item, name):
        is_new_test = file in test_files and not _mentions(checkout.copy_of(file), name)
        if not is_new_test:
            source = {"where": f"{file}:{name}", "pickled": False, "folders": users_folders()}
            return replace(entry.with_source(**source), pickle=None)
    data, files = pickled_with_files(item, test_files)
    for file in files.difference(test_files):
        if _differs(file, checkout):
            raise InputError(
                f"{entry.name}: it holds code from {file}, which differs at "
                f"{brief(checkout.name)}, and the base cannot look it up there; {_BY_NAME}"
            )
    return replace(entry, pickle=data)


def _is_importable(item: Any, name: str) -> bool:
    """Return whether `item` can be imported by `name` from its module. Nothing in a script can,
    since importing the script would run it again."""
    module = getattr(item, "__module__", None) or "__main__"
    found = reduce(lambda o, part: getattr(o, part, None), name.split("."), sys.modules.get(module))
    return module != "__main__" and found is item


def _mentions(file: Path, name: str) -> bool:
    """Return whether a file exists, and holds the first part of a dotted name as a word."""
    word = re.escape(name.partition(".")[0]).encode()
    return file.is_file() and bool(re.search(rb"\b%b\b" % word, file.read_bytes()))


def _differs(file: Path, checkout: Checkout) -> bool:
    """Return whether one of the user's files exists in the checkout with other contents."""
    if not (is_users(str(file), "") and file.is_relative_to(checkout.repository.root)):
        return False
    copy = checkout.copy_of(file)
    return file.is_file() and copy.is_file() and copy.read_bytes() != file.read_bytes()
