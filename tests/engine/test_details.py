"""What a failed row leaves to debug it with."""

import pytest

import xbench
from tests.support import TOY, TOY_SUITE, find_row, written, xbench_command


def failing_run(folder, fault, *options):
    arguments = ["--framework", f"toy:env.FAULT={fault}:label=bad", "--plugin", TOY, "--quick"]
    suite, result = written(folder, TOY_SUITE), folder / "r.json"
    finished = xbench_command(
        "run", suite, *arguments, "--timeout", 4, "--output", result, *options
    )
    assert finished.returncode == 1
    return finished.stderr, xbench.load_result(result).rows


@pytest.mark.parametrize(
    ("fault", "phrases"),
    [
        ("raise", ["about to fail", 'raise RuntimeError("no luck")', "in misbehave"]),
        ("segfault", ["Segmentation fault", "in misbehave"]),
        ("hang", ["in misbehave"]),
        ("exit", ["giving up"]),
    ],
)
@pytest.mark.slow
def test_the_row_and_a_log_beside_the_result_say_where_it_failed(fault, phrases, tmp_path):
    said, rows = failing_run(tmp_path, fault)
    details, log = find_row(rows, layer="second")["details"], tmp_path / "r.json.log"
    assert [p for p in phrases if p not in details or p not in log.read_text()] == []
    assert find_row(rows, layer="third")["details"] is None
    assert str(log) in said
    assert "in misbehave" not in said


@pytest.mark.slow
def test_verbose_shows_what_workers_print_and_their_tracebacks(tmp_path):
    said, _ = failing_run(tmp_path, "raise", "--verbose")
    assert "[bad] about to fail" in said
    assert "[bad] RuntimeError: no luck" in said
