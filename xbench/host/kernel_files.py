"""Linux's /proc and /sys. A file that is not there, as on another system, reads as empty."""

from pathlib import Path

ROOT = Path("/")


def read(path: str) -> str:
    try:
        return (ROOT / path.lstrip("/")).read_text().strip()
    except OSError:
        return ""


def counts(path: str) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, read(path).splitlines())}
