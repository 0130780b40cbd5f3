"""Read and write result files."""

import json
import os
import re
import stat
from datetime import datetime
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from xbench.errors import InputError
from xbench.results.schema import FORMAT, VERSION, Document

_REPORTS = Path("reports")
_NOT_A_RESULT = "give a file that `xbench run` wrote"


@cache
def _validator() -> TypeAdapter[Document]:
    return TypeAdapter(Document)


def read_document(path: str | Path) -> Document:
    """Read and validate a result file. Raise InputError, with advice, if that fails."""
    try:
        data = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); {_NOT_A_RESULT}") from None
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: not complete JSON ({error.msg}); it may be truncated, "
            f"so copy it again, or {_NOT_A_RESULT}"
        ) from None
    except (ValueError, RecursionError):
        raise InputError(f"{path}: not a JSON text; {_NOT_A_RESULT}") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise InputError(f"{path}: not an xbench result (no format {FORMAT!r}); {_NOT_A_RESULT}")
    if isinstance(data.get("version"), int) and data["version"] > VERSION:
        raise InputError(
            f"{path}: has format version {data['version']}, newer than the {VERSION} that this "
            "xbench reads; upgrade xbench"
        )
    try:
        document = _validator().validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        fault: str | None = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    else:
        fault = _inconsistency(document)
    if fault:
        raise InputError(f"{path}: a damaged result ({fault}); restore it, or run again")
    return document


def _inconsistency(document: Document) -> str | None:
    """Describe the first contradiction within a well-typed result, or return None."""
    targets = {target["id"] for target in document["targets"]}
    benchmarks = {benchmark["name"] for benchmark in document["suite"]["benchmarks"]}
    if not targets:
        return "it has no target"
    for index, row in enumerate(document["rows"]):
        if row["target"] not in targets or row["benchmark"] not in benchmarks:
            return f"rows.{index}: its target or benchmark is not listed"
        if row["status"] == "ok" and not (row["seconds"] and row["samples"]):
            return f"rows.{index}: it is ok but has no time"
    return None


def write_document(document: Document, path: str | Path) -> None:
    """Write a result as JSON with one key or one row per line, which is small and still suits diff
    and grep."""
    parts = []
    for key, value in cast(dict[str, Any], document).items():
        if key == "rows":
            text = "[\n" + ",\n".join(map(_compact, value)) + "\n]"
        else:
            text = _compact(value)
        parts.append(f"{_compact(key)}: {text}")
    write_atomically(path, ("{\n" + ",\n".join(parts) + "\n}\n").encode(errors="backslashreplace"))


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def write_atomically(path: str | Path, content: bytes, option: str = "--output") -> None:
    """Write a file so that it holds the old content or the new, even if this process is killed."""
    try:
        if _is_stream(Path(path)):
            Path(path).write_bytes(content)
            return
        temporary = _temporary(Path(path))
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(Path(path).resolve())
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error.strerror, option) from None


def require_writable(path: str | Path, option: str = "--output") -> None:
    """Raise InputError before the work if `path` cannot be written. An existing file is kept."""
    path = Path(path)
    try:
        if path.is_dir():
            raise _unwritable(path, "it is a folder", option)
        if path.exists() and not os.access(path, os.W_OK):
            raise _unwritable(path, "it is read-only", option)
        if not _is_stream(path):
            _temporary(path).touch()
            _temporary(path).unlink()
    except OSError as error:
        raise _unwritable(path, error.strerror, option) from None


def new_result_path(suite_name: str) -> Path:
    """Return a dated path under reports/, and create the file so that no other run takes it."""
    stem = re.sub(r"[^\w+-]+", "-", suite_name).strip("-")[:60] or "result"
    stem += datetime.now().strftime("-%Y%m%d-%H%M%S")
    require_writable(_REPORTS / stem)
    for attempt in count(1):
        suffix = f"-{attempt}" if attempt > 1 else ""
        path = _REPORTS / f"{stem}{suffix}.json"
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            continue
        return path
    raise AssertionError


def _is_stream(path: Path) -> bool:
    """Return whether `path` is a special file, such as /dev/null, that a rename would destroy."""
    return path.exists() and not stat.S_ISREG(path.stat().st_mode)


def _temporary(path: Path) -> Path:
    """Return the path of a temporary file beside `path`, and create its folder if needed."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name[:100]}.{os.getpid()}.tmp")


def _unwritable(path: str | Path, cause: str | None, option: str) -> InputError:
    return InputError(f"{path}: cannot be written ({cause}); choose another {option}")
