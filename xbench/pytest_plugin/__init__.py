"""The pytest plugin that provides the fixture `race`.

Every pytest run imports this file, so it imports the rest of xbench only when a test uses the
fixture.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from xbench.engine.workers.pool import ServerPool
    from xbench.pytest_plugin.fixture import Race

# The lines that a test's races add to the table at the end of the session.
_LINES = pytest.StashKey[list[dict[str, str]]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("xbench")
    group.addoption(
        "--xbench-against",
        metavar="REV",
        help="Race each lone contender against itself at this git revision.",
    )
    group.addoption("--xbench-output", metavar="FOLDER", help="Save each race's result here.")


@pytest.fixture(scope="session")
def _xbench_pool() -> "Iterator[ServerPool]":
    """Keep the targets' server processes alive from one race to the next."""
    from xbench.engine.workers.pool import ServerPool

    with ServerPool() as pool:
        yield pool


@pytest.fixture
def race(request: pytest.FixtureRequest, _xbench_pool: "ServerPool") -> "Race":
    """Check and time contenders, as `xbench.race` does. A failing row or gate fails the test."""
    from xbench.pytest_plugin.fixture import Race

    return Race(request.node, _xbench_pool, request.node.stash.setdefault(_LINES, []))


def pytest_collection_finish(session: pytest.Session) -> None:
    """Under pytest-xdist, make each test that races run alone."""
    is_xdist_worker = hasattr(session.config, "workerinput")
    if is_xdist_worker and any(map(uses_race, session.items)):
        from xbench.pytest_plugin.alone import RacesRunAlone

        session.config.pluginmanager.register(RacesRunAlone(session.config, uses_race))


def uses_race(item: pytest.Item) -> bool:
    return "_xbench_pool" in getattr(item, "fixturenames", ())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Any:
    """Move a test's lines of the summary table onto its report."""
    report = (yield).get_result()
    # pytest-xdist carries a report's attributes to the process that prints.
    if lines := item.stash.get(_LINES, None):
        report.xbench_lines = lines.copy()
        lines.clear()


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """Print the table of all races, if there were any."""
    reports = (report for listed in terminalreporter.stats.values() for report in listed)
    if lines := [line for report in reports for line in getattr(report, "xbench_lines", ())]:
        from xbench.pytest_plugin.summary import print_summary

        print_summary(terminalreporter, lines)
