"""The commands that install what is missing."""

import json
import shlex
import sys
from importlib.metadata import distribution
from urllib.parse import unquote, urlsplit


def pip_install(*packages: str, python: str = sys.executable) -> str:
    """It names the interpreter, as a bare `pip` may be another environment's."""
    return shlex.join([python, "-m", "pip", "install", *packages])


def install_command(python: str, *others: str) -> str:
    """For this very xbench, and `others`. It names no index, where `xbench` is another project."""
    return pip_install(_origin(), *others, python=python)


def _origin() -> str:
    # pip notes where a package came from, if that was a path or a URL.
    noted = json.loads(distribution("xbench-dl").read_text("direct_url.json") or "{}")
    url: str = noted.get("url", "PATH_OR_GIT_URL_OF_XBENCH")
    if source := noted.get("vcs_info"):
        return f"{source['vcs']}+{url}@{source['commit_id']}"
    return unquote(urlsplit(url).path) if url.startswith("file:") else url
