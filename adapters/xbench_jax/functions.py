"""A function of JAX's arrays in a race."""

from functools import partial
from typing import Any

import jax

from xbench.plugin import Model


def is_compiled(function: Any) -> bool:
    """Whether its author has compiled it, with `jax.jit` or with a library's version of that."""
    while isinstance(function, partial):
        function = function.func
    return hasattr(function, "lower") or isinstance(function, jax.stages.Compiled)


class JaxFunction(Model):
    def __init__(self, code: Any) -> None:
        super().__init__(code)
        # Another `jit` around it would undo its donated arguments.
        self.compiled = is_compiled(code)
