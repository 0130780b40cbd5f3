"""Remember which source files a race ran, so that a later command can tell if one has changed."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path


def _digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16]


def digests_of(files: Iterable[str | Path | None], checkouts: Iterable[str]) -> dict[str, str]:
    """Return a hash of each Python file among `files`, by path. Files in `checkouts` are left out,
    since their commit identifies them."""
    paths = {Path(file).resolve() for file in files if file and str(file).endswith(".py")}
    folders = list(checkouts)
    kept = (p for p in paths if p.is_file() and not any(map(p.is_relative_to, folders)))
    return {str(path): _digest(str(path)) for path in sorted(kept)}


def first_change(digests: Mapping[str, str]) -> str | None:
    """Return a message about the first file that no longer matches its hash, or None."""
    for file, digest in digests.items():
        if not Path(file).is_file():
            return f"{file} has been moved or deleted since it was measured"
        if _digest(file) != digest:
            return f"{file} has been edited since it was measured"
    return None
