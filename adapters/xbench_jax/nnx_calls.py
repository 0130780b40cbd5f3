"""See each call of an NNX model's modules."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any
from unittest.mock import patch


@contextmanager
def intercepted(modules: Iterable[Any], around: Callable[..., Any]) -> Iterator[None]:
    """Each call becomes `around(module, args, kwargs, plain)`. NNX has no hooks, and Python looks
    for `__call__` on the class."""

    def wrapped(kind: type, plain: Any) -> Any:
        @wraps(plain)
        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            run = partial(plain, module)
            # A subclass's call of its base is no call of a module.
            return (
                around(module, args, kwargs, run) if type(module) is kind else run(*args, **kwargs)
            )

        return call

    plain = {type(module): type(module).__call__ for module in modules if callable(module)}
    with ExitStack() as undo:
        for kind, call in plain.items():
            undo.enter_context(patch.object(kind, "__call__", wrapped(kind, call)))
        yield
