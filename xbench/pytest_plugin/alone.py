"""Keeps other tests from running beside a race under pytest-xdist."""

import fcntl
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest


class RacesRunAlone:
    """A pytest plugin that holds a file lock around each test: an exclusive one for a test that
    races, and a shared one for any other."""

    def __init__(self, config: pytest.Config, uses_race: Callable[[pytest.Item], bool]) -> None:
        self._uses_race = uses_race
        # xdist gives each worker a folder inside the session's folder, where the locks go.
        own_folder = getattr(config.option, "basetemp", None)
        self._folder = Path(own_folder).parent if own_folder else None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        if not (self._folder and self._folder.is_dir()):
            yield
            return
        with (self._folder / "xbench-running.lock").open("a") as running:
            # A waiting race holds the queue's lock, so that other tests cannot keep overtaking it.
            with (self._folder / "xbench-queue.lock").open("a") as queue:
                fcntl.flock(queue, fcntl.LOCK_EX)
                fcntl.flock(running, fcntl.LOCK_EX if self._uses_race(item) else fcntl.LOCK_SH)
            try:
                yield
            finally:  # A process that the test has forked would otherwise keep the lock.
                fcntl.flock(running, fcntl.LOCK_UN)
