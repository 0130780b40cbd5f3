"""The user's options for how a race compares results."""

import ast
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from xbench.errors import InputError, brief
from xbench.results.schema import BY_BASELINE, BY_CUSTOM, BY_TOLERANCE
from xbench.spec.user_code import located
from xbench.workloads.code.results import ResultNode, Results, rebuild_result


@dataclass(frozen=True)
class Rules:
    """The options for comparing a contender with the baseline, such as --tolerance and
    --outputs."""

    # The relative L2 error that a tensor may have.
    tolerance: float | None = None
    # If given, only these outputs count.
    outputs: Sequence[str] = ()
    # The user's own comparison of two outputs.
    same: Callable[[Any, Any], Any] | None = None
    # The arguments that contenders may overwrite.
    in_place: frozenset[str] = frozenset()
    # One side is an exported file, which gives a flat list of arrays.
    flat: bool = False
    # One side keeps the unbiased variance in its running statistics, and the other the biased.
    other_variance: bool = False

    @property
    def check(self) -> str:
        """The name of the kind of check, as a row stores it."""
        if self.same:
            return BY_CUSTOM
        return BY_TOLERANCE if self.tolerance else BY_BASELINE

    @property
    def is_exact(self) -> bool:
        """True if neither --tolerance nor --compare-by loosens the check."""
        return self.check == BY_BASELINE

    def may_overwrite(self, name: str) -> bool:
        """Return whether --in-place names this argument, or a container that holds it."""
        return any(f"{name}.".startswith(f"{allowed}.") for allowed in self.in_place)


def user_says_same(same: Callable[[Any, Any], Any], expected: Results, observed: Results) -> bool:
    """Ask the user's --compare-by function whether two outputs agree. Raises InputError if the
    function returns no bool, or raises anything but an AssertionError."""
    try:
        answer = same(*(as_python(one.structure.output, one) for one in (expected, observed)))
    except AssertionError:  # The user called a function such as `assert_allclose`.
        return False
    except Exception as error:
        raise InputError(f"--compare-by: {located(error)}; it gets NumPy arrays") from None
    if not (
        isinstance(answer, bool)
        or (getattr(answer, "shape", None) == () and "bool" in str(answer.dtype))
    ):
        raise InputError(f"--compare-by: the function returned {brief(answer)}; return a bool")
    return bool(answer)


def as_python(node: ResultNode, results: Results) -> Any:
    """Rebuild a contender's nested output, with NumPy arrays in place of its framework's
    tensors."""

    def value_of(leaf: ResultNode) -> Any:
        if leaf.kind == "array":
            return np.array(results.arrays[leaf.label])
        if leaf.kind == "number":
            return results.arrays[leaf.label].tolist()
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(leaf.text)
        return leaf.text

    return rebuild_result(node, value_of)
