"""Time each op's gradient on a GradientTape for the layer that ran the op.

The tape is only observed. Markers around a layer would change the order in which gradients are
summed, and the tape interleaves the ops of different layers between such markers.

An op callback and the op's gradient function are handed the very same tuple of attributes, so its
identity links the two.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import backprop, imperative_grad, record
from tensorflow.python.framework import op_callbacks

from xbench.plugin import Recorder

Function = Callable[..., Any]

# Custom gradients and tf.function calls give their backward function to these functions.
_RECORDERS = ("record_operation", "record_operation_backprop_only")
_MIN_OPS_BEFORE_PRUNING = 256


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute of `owner` within the context, and restore it on exit."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def _gradients_through(wrapper: Function) -> Iterator[None]:
    """Within the context, make tapes call `wrapper(plain, op, attributes, ...)` for each op."""
    plain = backprop._gradient_function
    try:
        with replaced(backprop, "_gradient_function", partial(wrapper, plain)):
            pywrap_tfe.TFE_Py_RegisterGradientFunction(backprop._gradient_function)
            yield
    finally:
        pywrap_tfe.TFE_Py_RegisterGradientFunction(plain)


@contextmanager
def _ops_shown_to(callback: Function) -> Iterator[None]:
    """Within the context, call `callback` for each op that TensorFlow runs."""
    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


@cache
def tape_is_observable() -> bool:
    """Return whether an op and its gradient still get the same tuple of attributes. TensorFlow does
    not promise this, and without it backward would silently read zero."""
    seen: list[Any] = []
    linked = []

    def gradient(plain: Function, op: str, attributes: Any, *rest: Any) -> Any:
        linked.append(any(attributes is other for other in seen))
        return plain(op, attributes, *rest)

    x = tf.constant(1.0)
    with _ops_shown_to(lambda *op, **_: seen.append(op[2])), tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.square(x)
    with _gradients_through(gradient):
        tape.gradient(y, x)
    return linked == [True]


class _TapeThreadState(threading.local):
    """Holds, for each thread, which layer is running and whether a backward pass is under way."""

    # The span of the layer whose ops are running, and the number of `gradient` calls under way.
    call: Any = None
    depth = 0


class TapeHooks:
    """Times each op's gradient on a GradientTape, and charges it to the layer that ran the op."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._thread = _TapeThreadState()
        # This maps the id of an op's attributes to the attributes, which keep the id in use, and
        # the span that owns the op.
        self._owners: dict[int, tuple[Any, Any]] = {}
        self._prune_at = _MIN_OPS_BEFORE_PRUNING
        # This count changes whenever something other than the model's gradients may have run.
        self._run = 0

    @property
    def running(self) -> bool:
        """Whether this thread is inside a tape's `gradient` call."""
        return self._thread.depth > 0

    @contextmanager
    def observed(self) -> Iterator[None]:
        """Within the context, patch TensorFlow's tapes so that each op's gradient is timed."""
        whole = partial(self._differentiate, imperative_grad.imperative_grad)
        first, second = (partial(self._record, getattr(record, name)) for name in _RECORDERS)
        with (
            _gradients_through(self._op_gradient),
            replaced(imperative_grad, "imperative_grad", whole),
            replaced(record, _RECORDERS[0], first),
            replaced(record, _RECORDERS[1], second),
        ):
            yield

    @contextmanager
    def claimed_by(self, call: Any) -> Iterator[None]:
        """Charge the gradients of the ops that run in this context to the span `call`."""
        outer = self._thread.call
        self._thread.call = call
        try:
            if outer is None and record.could_possibly_record():
                with _ops_shown_to(self._claim):
                    yield
            else:
                yield
        finally:
            self._thread.call = outer

    def _claim(self, op: str, inputs: Any, attributes: Any, *rest: Any, **named: Any) -> None:
        """Note that the running layer owns an op, and forget ops that no tape holds any more."""
        if attributes:
            self._owners[id(attributes)] = attributes, self._thread.call
        if len(self._owners) > self._prune_at:
            # A tuple has no weak references, so count who else holds it: a tape, or nobody.
            unheld = _reference_count(([], None))
            self._owners = {k: v for k, v in self._owners.items() if _reference_count(v) > unheld}
            self._prune_at = 2 * len(self._owners) + _MIN_OPS_BEFORE_PRUNING

    def _record(
        self,
        plain: Function,
        op_type: Any,
        output_tensors: Any,
        input_tensors: Any,
        backward_function: Any,
        *rest: Any,
        **named: Any,
    ) -> Any:
        timed = partial(self._timed, self._thread.call, op_type, backward_function)
        return plain(op_type, output_tensors, input_tensors, timed, *rest, **named)

    def _differentiate(self, plain: Function, *arguments: Any, **named: Any) -> Any:
        self._run += 1
        self._thread.depth += 1
        try:
            return plain(*arguments, **named)
        finally:
            self._thread.depth -= 1

    def _op_gradient(self, plain: Function, op: str, attributes: Any, *rest: Any) -> Any:
        _, call = self._owners.get(id(attributes), (None, None))
        return self._timed(call, op, plain, op, attributes, *rest)

    def _timed(self, call: Any, op: Any, gradient: Function, *arguments: Any) -> Any:
        """Run an op's `gradient` function, and report its time for the span `call`, if any."""
        if call is None:
            self._run += 1
            return gradient(*arguments)
        name = op.decode(errors="replace") if isinstance(op, bytes) else str(op)
        span = self._recorder.enter_backward(call, name, self._run)
        try:
            # Under an outer tape, a gradient has a gradient of its own.
            with self.claimed_by(call):
                return gradient(*arguments)
        finally:
            self._recorder.leave(span)


def _reference_count(entry: tuple[Any, Any]) -> int:
    return sys.getrefcount(entry[0])
