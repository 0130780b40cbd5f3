"""Read Linux's /proc and /sys. A file that is not there, as on another system, reads as empty."""

from pathlib import Path

ROOT = Path("/")


def read(path: str) -> str:
    try:
        return (ROOT / path.lstrip("/")).read_text().strip()
    except OSError:
        return ""


def counts(path: str) -> dict[str, int]:
    """Return the numbers in a file whose lines each hold a name and a number, by name."""
    return {name: int(value) for name, value in map(str.split, read(path).splitlines())}
