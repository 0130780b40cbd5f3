"""Finds where installed packages came from, and writes the commands that install others."""

import json
import shlex
import sys
from importlib.metadata import Distribution, distribution, distributions
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit


def pip_install(*packages: str, python: str = sys.executable) -> str:
    """Return the shell command that installs the packages for an interpreter.

    The command names the interpreter, since a bare `pip` may belong to another environment.
    """
    return shlex.join([python, "-m", "pip", "install", *packages])


def install_command(python: str, *others: str) -> str:
    """Return the shell command that installs this copy of xbench, and `others`, for `python`.

    The command gives xbench by path or URL, since the `xbench` on PyPI is another project.
    """
    return pip_install(_xbench_requirement(), *others, python=python)


def folders_installed_from(parent: Path) -> list[Path]:
    """Return the project folders within `parent` that are installed in this environment."""
    urls = (_direct_url(package).get("url", "") for package in distributions())
    folders = (Path(unquote(urlsplit(url).path)) for url in urls if url.startswith("file:"))
    return sorted(
        {f.resolve() for f in folders if f.is_dir() and f.resolve().is_relative_to(parent)}
    )


def _direct_url(package: Distribution) -> Any:
    """Return pip's record of the path or URL that a package came from, or an empty dict."""
    return json.loads(package.read_text("direct_url.json") or "{}")


def _xbench_requirement() -> str:
    """Return the path or URL that xbench was installed from, or a placeholder if none is known."""
    record = _direct_url(distribution("xbench-dl"))
    url: str = record.get("url", "PATH_OR_GIT_URL_OF_XBENCH")
    if source := record.get("vcs_info"):
        return f"{source['vcs']}+{url}@{source['commit_id']}"
    return unquote(urlsplit(url).path) if url.startswith("file:") else url
