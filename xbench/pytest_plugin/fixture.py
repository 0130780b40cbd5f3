"""The object that the pytest fixture `race` gives to a test."""

import re
import sys
import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from xbench.api import Result
from xbench.engine.startup import Listener
from xbench.engine.workers.pool import ServerPool
from xbench.errors import InputError
from xbench.launch import create_run, prepare_race
from xbench.pytest_plugin.summary import summary_lines
from xbench.results.schema import FAILED, Document, row_name
from xbench.workloads.code.reopening import RaceCall
from xbench.workloads.code.setup import set_up_race

_LONGEST_NAME = 150


class Race:
    """A callable that runs a race for one test, and fails the test if a row or the gate fails.

    Each race appends its lines of the session's summary table to `lines`.
    """

    def __init__(self, test: pytest.Item, pool: ServerPool, lines: list[dict[str, str]]) -> None:
        self._test = test
        self._pool = pool
        self._lines = lines
        self._calls = 0

    def __call__(self, *contenders: Any, **options: Any) -> Result:
        """Run a race and return its result. Give the contenders one by one, or as one list or dict,
        with the options of `xbench.race`."""
        __tracebackhide__ = True
        self._calls += 1
        is_collection = len(contenders) == 1 and isinstance(contenders[0], Mapping | list)
        given = contenders[0] if is_collection else list(contenders)
        options = {"output": self._output(), **options}
        if _is_lone(given, options):
            options.setdefault("against", self._test.config.getoption("xbench_against"))
            if options["against"] is None and options.get("fail_above") is not None:
                pytest.skip("there is nothing to race it against; give --xbench-against REV")
        try:
            if options.get("resume"):
                setup = prepare_race(given, options)
            else:
                setup = set_up_race(given, options, self._pool, [self._test.path.resolve()])
            setup = replace(setup, name=self._name)
            document = create_run(setup, Listener(say=partial(print, file=sys.stderr))).execute()
        except InputError as error:
            raise pytest.fail.Exception(f"xbench: {error}", pytrace=False) from None
        self._lines += summary_lines(self._name, document)
        result = Result(document, RaceCall(given, options))
        if problem := _failed_row(document) or _failed_gate(result):
            pytest.fail(f"{problem}\n\n{result}", pytrace=False)
        return result

    @property
    def _name(self) -> str:
        """The race's name: the test's id, with a number for each race after the test's first."""
        return self._test.nodeid + (f" #{self._calls}" if self._calls > 1 else "")

    def _output(self) -> Path | None:
        """Return the file for this race's result under `--xbench-output`, or None without that
        flag."""
        config = self._test.config
        test = self._name
        if not (folder := config.getoption("xbench_output")):
            return None
        # The checksum keeps apart tests whose names differ only in what a file's name cannot hold.
        name = re.sub(r"[^A-Za-z0-9_]+", "-", test).strip("-")[-_LONGEST_NAME:]
        name += f"-{zlib.crc32(test.encode(errors='replace')):08x}"
        return Path(config.invocation_params.dir, folder, f"{name}.json")


def _is_lone(contenders: Any, options: Mapping[str, Any]) -> bool:
    """Return whether the race has only one contender on one target."""
    frameworks = options.get("frameworks") or options.get("framework") or ""
    listed = frameworks if isinstance(frameworks, str) else ",".join(frameworks)
    return len(contenders) == 1 and "," not in listed


def _failed_row(document: Document) -> str | None:
    """Describe the first failed row, or return None. A contender without any `ok` row fails too,
    since nothing about it was checked."""
    passing = {row["target"] for row in document["rows"] if row["status"] == "ok"}
    for row in document["rows"]:
        if row["status"] in FAILED or row["target"] not in passing:
            return f"{row['target']}, {row_name(row, False)}: {row['status']}: {row['message']}"
    return None


def _failed_gate(result: Result) -> str | None:
    """Return the reason if the result has a gate that failed or could not judge, or else None."""
    has_gate = result["options"].get("fail_above") is not None
    return result.reason if has_gate and not result.passed else None
