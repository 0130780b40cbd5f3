"""The folder in which a run keeps compiled code, logs and the arrays that it checks."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xbench.errors import InputError

_NEARLY_FULL_BYTES = 2**20
# This script goes to the background and waits for a line. If the pipe closes without one, the
# folder's owner was killed. The second `rm` is for what its other processes wrote as they ended.
_REMOVE_IF_KILLED = """
exec 3<&0
{ read line <&3 || { rm -rf "$0"; sleep 2; rm -rf "$0"; }; } &
"""


def unwritable(error: OSError | None = None) -> str:
    """Return the message that says why the scratch folder cannot be written, and what to do."""
    cause = error.strerror if error and error.strerror else "it is full"
    return (
        f"the scratch folder {tempfile.gettempdir()} cannot be written ({cause}); "
        "free space there, or set TMPDIR to another folder"
    )


def is_full(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < _NEARLY_FULL_BYTES


@contextmanager
def folder(prefix: str = "xbench-") -> Iterator[Path]:
    """Yield an empty temporary folder. It is removed afterwards, even if this process is killed."""
    try:
        made = tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True)
    except OSError as error:
        raise InputError(
            f"no scratch folder can be made ({error.strerror}); set TMPDIR to a folder with room"
        ) from None
    theirs, ours = os.pipe()
    try:
        with made as name:
            subprocess.run(
                ["/bin/sh", "-c", _REMOVE_IF_KILLED, name],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            yield Path(name)
    finally:
        os.write(ours, b"removed\n")
        os.close(ours)
        os.close(theirs)
