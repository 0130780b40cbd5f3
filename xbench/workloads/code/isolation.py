"""Keep a contender from importing another contender's copy of the user's modules.

The import path is not enough for that. An editable install, the current folder and the user's own
changes to `sys.path` all lead to one copy of a project, whichever copy the contender came from.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from xbench.spec.user_code import is_installed, is_library, is_users
from xbench.workloads.code.results import FrozenModel


class Redirect(FrozenModel):
    """A rule that modules found under the folder `other` are imported from the folder `own`."""

    other: str
    own: str
    # If `own` is a whole copy of the project, a module that it lacks is not found at all.
    whole: bool = True

    def moved(self, path: Path) -> Path | None:
        """Return the path under `own` that corresponds to a path under `other`. Return None for a
        library's path, and for any other path that is not the other contender's."""
        is_own = path.is_relative_to(self.own) and not Path(self.other).is_relative_to(self.own)
        if is_own or not path.is_relative_to(self.other) or is_library(str(path), ""):
            return None
        return self.own / path.relative_to(self.other)


def _moved(path: str | Path, redirects: Sequence[Redirect]) -> tuple[Path, Redirect] | None:
    """Return the redirected path and the most specific redirect that applies, or None."""
    for redirect in sorted(redirects, key=lambda one: -len(one.other)):
        if moved := redirect.moved(Path(path).resolve()):
            return moved, redirect
    return None


def moved_folders(folders: Sequence[str], redirects: Sequence[Redirect]) -> list[str]:
    """Return the import path `folders`, redirected to the contender's own copy of the project."""
    found = []
    for folder in folders:
        moved = _moved(folder, redirects)
        if moved:
            found.append(str(moved[0]))
        if not (moved and moved[1].whole):
            found.append(folder)
    return found


class _Finder:
    """An import hook that asks Python's other finders for a module, and then substitutes the
    contender's own copy of that module."""

    def __init__(self, redirects: Sequence[Redirect], shared: Sequence[str]) -> None:
        self._redirects = redirects
        self._shared = shared

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = (f for f in _other_finders() if hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if not (spec and spec.origin and spec.has_location) or is_library(spec.origin, name):
            return spec
        spec = self._own_copy(spec, Path(spec.origin))
        built = str(spec.origin) if isinstance(spec.loader, ExtensionFileLoader) else None
        if built and (moved := _moved(built, self._redirects)) and moved[1].whole:
            raise ImportError(
                f"{Path(built).resolve()} was compiled from the other contender's sources; build "
                "each revision in an environment of its own, and race them with @TARGET:python=ENV"
            )
        return spec

    def _own_copy(self, spec: ModuleSpec, file: Path) -> ModuleSpec:
        """Return the spec of the contender's own copy of the module that was found at `file`."""
        place = file.parent if spec.submodule_search_locations is not None else file
        # Redirects apply to the folder on the import path, so that an explicit `import old.layers`
        # still gets the module in `old`.
        import_root = place.parents[min(spec.name.count("."), len(place.parents) - 1)]
        if not (moved := _moved(import_root, self._redirects)):
            return spec
        folder, redirect = moved
        own_file = folder / file.relative_to(import_root)
        if own_file.is_file():
            own = spec_from_file_location(spec.name, own_file)
        else:  # A module may have become a package, or the other way round.
            own = PathFinder.find_spec(
                spec.name, [str(folder / place.parent.relative_to(import_root))]
            )
        if own or not redirect.whole or str(file.resolve()) in self._shared:
            return own or spec
        raise ModuleNotFoundError(
            f"No module named {spec.name!r}: only the other contender's folder has it, as {file}",
            name=spec.name,
        )


def _other_finders() -> list[Any]:
    return [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]


def forget_installed_copies(folders: Sequence[str]) -> None:
    """Unload any installed copy of the packages in `folders`. The server from which this process
    was forked may have imported one."""
    packages = {
        file.parent.name for folder in folders for file in Path(folder).glob("*/__init__.py")
    }
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if package in packages and package != "xbench" and is_installed(_file_of(module)):
            del sys.modules[name]


def _file_of(module: object) -> str:
    return str(getattr(module, "__dict__", {}).get("__file__") or "<none>")


def isolate(redirects: Sequence[Redirect], shared: Sequence[str]) -> None:
    """Apply import redirects to this process. The `shared` files may still be imported from the
    other contender's folder if the contender's own lacks them."""
    if not redirects:
        return
    sys.path[:] = moved_folders(sys.path, redirects)
    sys.meta_path[:] = [_Finder(redirects, shared), *_other_finders()]
    # A plugin may have imported some of the other's modules already.
    for name, module in list(sys.modules.items()):
        file = _file_of(module)
        if is_users(file, name) and Path(file).is_absolute() and _moved(file, redirects):
            del sys.modules[name]
