"""Intercepts each call of the modules of a Flax NNX or Equinox model."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any
from unittest.mock import patch


@contextmanager
def intercepted(modules: Iterable[Any], around: Callable[..., Any]) -> Iterator[None]:
    """Within the context, turn each call of a module into `around(module, args, kwargs, plain)`.

    The classes are patched, as NNX has no hooks and Python looks up `__call__` on the class.
    """

    def wrapped(kind: type, plain: Any) -> Any:
        @wraps(plain)
        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            run = partial(plain, module)
            # A subclass that calls its base class's `__call__` is not calling another module.
            return (
                around(module, args, kwargs, run) if type(module) is kind else run(*args, **kwargs)
            )

        return call

    plain = {type(module): type(module).__call__ for module in modules if callable(module)}
    with ExitStack() as undo:
        for kind, call in plain.items():
            undo.enter_context(patch.object(kind, "__call__", wrapped(kind, call)))
        yield
