"""Write a row's script in a subprocess of the target's Python, so this one loads no framework."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from xbench.errors import InputError
from xbench.results.schema import Document, Row

_TIMEOUT_SECONDS = 300


def script_for(document: Document, row: Row) -> tuple[str, list[str]]:
    """Return a row's repro script, and warnings about how the script differs from the run."""
    target = next(target for target in document["targets"] if target["id"] == row["target"])
    python = str(target["settings"].get("python") or sys.executable)
    with TemporaryDirectory(prefix="xbench-repro-") as folder:
        # Frameworks write to standard output, so the answer comes in a file.
        request, reply = Path(folder, "request.json"), Path(folder, "reply.json")
        request.write_text(json.dumps({**document, "rows": [row], "targets": [target]}))
        try:
            finished = subprocess.run(
                [python, "-P", "-m", "xbench.tools.repro.writer", request, reply],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
            )
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise InputError(
                f"the Python of {target['id']}, {python}, cannot be run "
                f"({getattr(error, 'strerror', None) or error}); restore it, or run again"
            ) from None
        if not reply.exists():
            last_error = finished.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(
                f"{python} wrote no script ({last_error or f'exit status {finished.returncode}'}); "
                f"install this version of xbench and {target['framework']} there"
            )
        answer = json.loads(reply.read_text())
    if "refusal" in answer:
        raise InputError(answer["refusal"])
    return answer["script"], answer["warnings"]
