"""Where installed packages came from, and the commands that install what is missing."""

import json
import shlex
import sys
from importlib.metadata import Distribution, distribution, distributions
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit


def pip_install(*packages: str, python: str = sys.executable) -> str:
    """It names the interpreter, as a bare `pip` may be another environment's."""
    return shlex.join([python, "-m", "pip", "install", *packages])


def install_command(python: str, *others: str) -> str:
    """For this very xbench, and `others`. It names no index, where `xbench` is another project."""
    return pip_install(_origin(), *others, python=python)


def folders_installed_from(parent: Path) -> list[Path]:
    """The projects within `parent` that have been installed here."""
    urls = (_noted_origin(one).get("url", "") for one in distributions())
    folders = (Path(unquote(urlsplit(url).path)) for url in urls if url.startswith("file:"))
    return sorted(
        {f.resolve() for f in folders if f.is_dir() and f.resolve().is_relative_to(parent)}
    )


def _noted_origin(package: Distribution) -> Any:
    """pip notes where a package came from, if that was a path or a URL."""
    return json.loads(package.read_text("direct_url.json") or "{}")


def _origin() -> str:
    noted = _noted_origin(distribution("xbench-dl"))
    url: str = noted.get("url", "PATH_OR_GIT_URL_OF_XBENCH")
    if source := noted.get("vcs_info"):
        return f"{source['vcs']}+{url}@{source['commit_id']}"
    return unquote(urlsplit(url).path) if url.startswith("file:") else url
