"""What the scripts have in common."""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, sleep

import psutil

PLUGINS = Path(__file__).with_name("plugins")
XBENCH = [sys.executable, "-m", "xbench"]


@dataclass(frozen=True)
class Finished:
    seconds: float
    # The most resident memory, of all the run's processes together and of any one worker.
    total_bytes: int
    worker_bytes: int


def watched_run(
    arguments: Sequence[str | Path], interval: float = 0.5, program: Sequence[str] = XBENCH
) -> Finished:
    """`xbench run`, with its memory sampled from outside."""
    start, total, worker = perf_counter(), 0, 0
    with psutil.Popen([*program, "run", *arguments], stdout=subprocess.DEVNULL) as main:
        while main.poll() is None:
            with suppress(psutil.Error):
                sizes = [process.memory_info().rss for process in main.children(recursive=True)]
                total, worker = (
                    max(total, main.memory_info().rss + sum(sizes)),
                    max([worker, *sizes]),
                )
            sleep(interval)
    if main.returncode:
        raise SystemExit(f"xbench exited with {main.returncode}")
    return Finished(perf_counter() - start, total, worker)


def output_of(*command: str | Path, status: int = 0, folder: Path | None = None) -> str:
    """Ends the script, with the command's errors, if that exits otherwise."""
    finished = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    if finished.returncode != status:
        sys.exit(f"{' '.join(map(str, command))}: {finished.stderr}")
    return finished.stdout


def seconds_of(*command: str | Path, status: int = 0, folder: Path | None = None) -> float:
    start = perf_counter()
    output_of(*command, status=status, folder=folder)
    return perf_counter() - start
