"""Runs the user's plain JAX function in a race."""

from functools import partial
from typing import Any

import jax

from xbench.plugin import Model


def is_compiled(function: Any) -> bool:
    """Return whether a function is already wrapped in `jax.jit`, or in a library's version of
    it."""
    while isinstance(function, partial):
        function = function.func
    return hasattr(function, "lower") or isinstance(function, jax.stages.Compiled)


class JaxFunction(Model):
    """A plain function of JAX arrays, as a contender in a race."""

    def __init__(self, code: Any) -> None:
        super().__init__(code)
        # Another `jit` around it would undo its donated arguments.
        self.compiled = is_compiled(code)
