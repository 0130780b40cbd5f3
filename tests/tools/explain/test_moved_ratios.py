"""When a ratio has moved too far since its race for `explain` to name a cause."""

from math import log

import pytest

from xbench.tools.explain.own_code.run import has_moved


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("then", "today", "moved"),
    [
        (2, 3, False),
        (2, 6, True),
        (1100, 2800, False),
        (260, 99, False),
        (1100, 5, True),
        (5, 1100, True),
        (100, 0.01, True),
    ],
)
def test_a_large_gap_that_stays_large_keeps_its_cause(then, today, moved, sign):
    assert has_moved(sign * log(then), sign * log(today)) == moved
