"""Write a new adapter's package, under a name that is safe in TOML, in Python and in a target."""

import re
from pathlib import Path
from string import Template

from xbench.errors import InputError, brief
from xbench.plugin.discovery import Plugins
from xbench.plugin.framework import API_VERSION
from xbench.results.storage import write_atomically

_TEMPLATE = Path(__file__).with_name("template")


def write_package(given: str, output: str | None) -> tuple[str, Path]:
    """Write a new adapter's package, and return the framework's name and the package's folder. No
    file is overwritten."""
    name = given.lower().removeprefix("xbench-")
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 30:
        raise InputError(
            f"{brief(given)} cannot name an adapter; use up to 30 letters, digits and single "
            "dashes, starting with a letter, as in my-chip"
        )
    folder = Path(output or f"xbench-{name}")
    files = _files(name, folder)
    for file in files:
        # Writing resolves the path too, so missing/../README.md would replace README.md.
        if file.is_symlink() or file.resolve().exists():
            raise InputError(f"{file}: this would overwrite it; choose another --output")
    # `dl` would give the package xbench's own name.
    taken = {"dl", *(n for f in Plugins().suite_frameworks.values() for n in (f.name, *f.aliases))}
    if name.replace("_", "-") in {other.lower().replace("_", "-") for other in taken}:
        raise InputError(f"the name {name!r} is taken; choose another, such as my-{name}")
    for file, text in files.items():
        write_atomically(file, text.encode())
    return name, folder


def _files(name: str, folder: Path) -> dict[Path, str]:
    module = "xbench_" + name.replace("-", "_")
    adapter = "".join(map(str.capitalize, re.split("[-_]", name))) + "Adapter"
    values = {"name": name, "module": module, "adapter": adapter, "api": API_VERSION}
    files = {}
    for source in sorted(_TEMPLATE.rglob("*.in")):
        parts = [module if p == "package" else p for p in source.relative_to(_TEMPLATE).parts]
        text = Template(source.read_text(encoding="utf-8")).substitute(values)
        files[folder.joinpath(*parts).with_suffix("")] = text
    return files
