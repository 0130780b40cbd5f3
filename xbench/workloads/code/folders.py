"""Choose the folders that each contender imports from, when the contenders come from different
copies of a project."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from xbench.host.git import repository_root
from xbench.spec.user_code import package_root
from xbench.workloads.code.entries import CodeEntry
from xbench.workloads.code.isolation import Redirect


def import_roots(project: Path) -> list[str]:
    """Return the folders in which a project may keep its packages: `src`, and its top folder."""
    return [str(folder) for folder in (project / "src", project) if folder.is_dir()]


def with_isolated_imports(entries: Sequence[CodeEntry]) -> list[CodeEntry]:
    """Return the entries with import redirects, so that none imports another's copy of a module."""
    entries = list(map(_with_python_path, entries))
    homes = [_import_folder(entry) for entry in entries]
    found = []
    for entry, home in zip(entries, homes, strict=True):
        rivals = {
            (other, _module_name(rival, other) == _module_name(entry, home))
            for rival, other in zip(entries, homes, strict=True)
            if home and other and other != home
        }
        redirects = [_redirect(home, other, alike) for other, alike in sorted(rivals) if home]
        own = [folder for one in redirects for folder in import_roots(Path(one.own))]
        if redirects:
            entry = entry.with_source(redirects=redirects, folders=[*own, *entry.source.folders])
        found.append(entry)
    return found


def _python_path(entry: CodeEntry) -> list[str]:
    listed = entry.target.env.get("PYTHONPATH", "") if entry.target else ""
    return [str(Path(folder).resolve()) for folder in listed.split(os.pathsep) if folder]


def _with_python_path(entry: CodeEntry) -> CodeEntry:
    """Put the target's PYTHONPATH ahead of the current folder on the entry's import path."""
    return entry.with_source(folders=[*_python_path(entry), *entry.source.folders])


def _import_folder(entry: CodeEntry) -> Path | None:
    """Return the folder from which an entry's code is imported. Return None for a Python object, a
    model file, or a revision's checkout."""
    if entry.pickle or entry.commit or (entry.file and entry.file.suffix != ".py"):
        return None
    if entry.file:
        with suppress(OSError, SyntaxError, ValueError):  # Loading reports the error later.
            return package_root(entry.file)
        return None
    return Path(entry.source.folders[0])


def _module_name(entry: CodeEntry, home: Path | None) -> str:
    """Return the dotted name under which the entry's module is imported from the folder `home`."""
    if entry.file and home:
        return ".".join(entry.file.relative_to(home).with_suffix("").parts)
    return entry.source.where.rpartition(":")[0]


def _redirect(own: Path, other: Path, same_module: bool) -> Redirect:
    """Return a redirect from the top of the other project to the top of the contender's own. The
    tops are their repositories, or else the folders at which their paths diverge."""
    own_top, other_top = repository_root(own), repository_root(other)
    if own_top and other_top and own_top != other_top:
        return Redirect(other=str(other_top), own=str(own_top), whole=same_module)
    while own.name == other.name:
        own, other = own.parent, other.parent
    # A variant in a subfolder may build on the modules above it.
    nested = own.is_relative_to(other) or other.is_relative_to(own)
    return Redirect(other=str(other), own=str(own), whole=same_module and not nested)
