"""Reports each call of a Flax NNX model's modules to `xbench.profile`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.core import Tracer

from xbench.plugin import Probe, Recorder, reported_as
from xbench_jax.flax_weights import is_float
from xbench_jax.nnx_calls import intercepted

# `nnx.grad` calls a copy of the model. This attribute is copied too, and so identifies it.
_TAG = "_xbench_profile"
_RAN_COMPILED = (
    "the model ran under jit, and compiled code does not call its modules one by one; call it "
    "eagerly, or within jax.disable_jit()"
)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _marked(reached: Callable[[], None], tensors: Any) -> Any:
    """Return `tensors` unchanged. The backward pass calls `reached` when it has their gradients."""
    return tensors


def _on_reaching(reached: Callable[[], None], saved: None, gradients: Any) -> Any:
    reached()
    return (gradients,)


_marked.defvjp(lambda reached, tensors: (tensors, None), _on_reaching)


def _with_mark(tree: Any, reached: Callable[[], None]) -> Any:
    """Return `tree`, marked so that backward calls `reached` when it gets to the traced floats."""
    leaves, structure = jax.tree.flatten(tree, lambda x: isinstance(x, nnx.Module | nnx.Rngs))
    chosen = {id(leaf): leaf for leaf in leaves if isinstance(leaf, Tracer) and is_float(leaf)}
    if not chosen:
        return tree
    marked = dict(zip(chosen, _marked(reached, list(chosen.values())), strict=True))
    return structure.unflatten([marked.get(id(leaf), leaf) for leaf in leaves])


class NnxProbe(Probe):
    """Lists a Flax NNX model's modules, and reports their forward and backward work to a
    recorder."""

    framework = "jax"

    def obstacle(self) -> str | None:
        busy = hasattr(self.model, _TAG)
        return "the model is already being profiled; end that profile first" if busy else None

    def children(self, module: Any) -> Iterable[tuple[str, Any]]:
        found = ((path, child) for path, child in nnx.iter_modules(module) if path)
        named = {".".join(map(str, path)): child for path, child in found}
        # A child has no other module above it. A plain list does not count as a module.
        return [
            (name, child)
            for name, child in named.items()
            if not any(name.startswith(f"{other}.") for other in named)
        ]

    def samples(self, inputs: Any) -> int | None:
        shapes = (getattr(leaf, "shape", ()) for leaf in jax.tree.leaves(inputs))
        return next((int(shape[0]) for shape in shapes if shape), None)

    def parameters(self, module: Any) -> int:
        return sum(int(leaf.size) for leaf in jax.tree.leaves(nnx.state(module, nnx.Param)))

    def sync(self) -> None:
        jax.block_until_ready(jax.live_arrays())

    @contextmanager
    def attached(self, recorder: Recorder) -> Iterator[None]:
        modules = dict(nnx.iter_modules(self.model))
        setattr(self.model, _TAG, id(self))
        try:
            with (
                intercepted(modules.values(), _NnxCallReporter(recorder, modules, id(self)).around),
                reported_as("optimizer", recorder, nnx.Optimizer, "update"),
            ):
                yield
        finally:
            delattr(self.model, _TAG)


class _NnxCallReporter:
    """Reports an NNX model's module calls and their gradients. Backward runs the ops last to first,
    so a mark at each module's inputs and outputs tells whose gradients come next."""

    def __init__(self, recorder: Recorder, modules: dict[Any, Any], tag: int) -> None:
        self._recorder = recorder
        self._modules = modules
        self._tag = tag
        self._originals = {id(module): module for module in modules.values()}
        self._copies: dict[int, Any] = {}
        self._open: list[Any] = []
        self._backward: Any = None

    def _switch_backward_to(self, call: Any) -> None:
        """End the current backward span, and start one for the module call `call`, if any."""
        self._recorder.leave(self._backward)
        self._backward = self._recorder.enter_backward(call, "gradient") if call else None

    def around(self, module: Any, args: Any, kwargs: Any, run: Callable[..., Any]) -> Any:
        """Run one module's call inside a span, with marks on its inputs and its output."""
        is_model = getattr(module, _TAG, None) == self._tag
        if is_model:
            self._copies = {id(m): self._modules.get(path) for path, m in nnx.iter_modules(module)}
        original = self._originals.get(id(module))
        if not original and (self._open or is_model):
            original = self._copies.get(id(module))
        if not original:
            return run(*args, **kwargs)
        # Under jit, even an op on constants gives a tracer.
        if isinstance(jnp.zeros(()) + 0, Tracer):
            return self._recorder.refuse(_RAN_COMPILED) if is_model else run(*args, **kwargs)
        caller = self._open[-1] if self._open else None
        weights = (
            [] if caller else [v for _, v in nnx.iter_graph(module) if isinstance(v, nnx.Param)]
        )
        # The outermost call also marks its weights, to end backward if the inputs have no
        # gradients.
        plain = [weight.get_value() for weight in weights]
        args, kwargs, marked = _with_mark(
            (args, kwargs, plain), partial(self._switch_backward_to, caller)
        )
        changed = [
            (w, old, new)
            for w, old, new in zip(weights, plain, marked, strict=True)
            if new is not old
        ]
        for weight, _, new in changed:
            weight.set_value(new)
        output = None
        span = self._recorder.enter(original, (args, kwargs))
        self._open.append(span)
        try:
            output = run(*args, **kwargs)
        finally:
            self._open.pop()
            self._recorder.leave(span, output)
            for weight, old, _ in changed:
                weight.set_value(old)
        return _with_mark(output, partial(self._switch_backward_to, span))
