"""The command that installs this very xbench into another environment."""

import json
import shlex
from importlib.metadata import distribution
from urllib.parse import unquote, urlsplit


def install_command(python: str, *others: str) -> str:
    """With `others` too. It names no index, where `xbench` is another project."""
    return shlex.join([python, "-m", "pip", "install", _origin(), *others])


def _origin() -> str:
    # pip notes where a package came from, if that was a path or a URL.
    noted = json.loads(distribution("xbench-dl").read_text("direct_url.json") or "{}")
    url: str = noted.get("url", "PATH_OR_GIT_URL_OF_XBENCH")
    if source := noted.get("vcs_info"):
        return f"{source['vcs']}+{url}@{source['commit_id']}"
    return unquote(urlsplit(url).path) if url.startswith("file:") else url
