"""Pairs of programs that test the check which comes before a race.

`mistakes.MISTAKES` holds pairs that the check must refuse, and `rewrites.REWRITES` holds pairs
that it must accept. A model wrote them without reading or running the check.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Pair:
    """Two programs and their inputs.

    Each program is a function, or a function without arguments that returns a model or a
    function, or a tuple of one of these and a target such as "jax".
    """

    name: str
    baseline: Any
    contender: Any
    # These keywords for `xbench.race` give the inputs. They never loosen the check.
    options: dict[str, Any]
    # Where several results are right, this gets both with NumPy arrays and says if they agree.
    same: Callable[[Any, Any], bool] | None = None
