"""Reports each layer call of a Keras model on TensorFlow to `xbench.profile`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, wraps
from math import prod
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common.symbolic_scope import in_symbolic_scope
from keras.src.optimizers.base_optimizer import BaseOptimizer

from xbench.plugin import Probe, Recorder, reported_as
from xbench_tensorflow.profiling_tape import TapeHooks, replaced, tape_is_observable

_EAGER_ADVICE = (
    "a graph does not call its layers one by one; call the model eagerly, and for `fit`, "
    "`evaluate` or `predict` compile it with run_eagerly=True"
)


class KerasProbe(Probe):
    """Lists a Keras model's layers, and reports their forward and backward work to a recorder."""

    separator = "/"
    framework = "tensorflow"

    def obstacle(self) -> str | None:
        if (backend := keras.backend.backend()) != "tensorflow":
            return f"this Keras model runs on {backend}; set KERAS_BACKEND=tensorflow"
        for layer in self.model._flatten_layers():
            if isinstance(layer.call, tf.types.experimental.PolymorphicFunction):
                return f"the layer {layer.name!r} is compiled by tf.function, and {_EAGER_ADVICE}"
        if not tf.executing_eagerly():
            return f"the profile is inside a tf.function, and {_EAGER_ADVICE}"
        if not tape_is_observable():
            return (
                f"tensorflow {tf.__version__} does not show which op a gradient belongs to; "
                "upgrade xbench"
            )
        return None

    def children(self, module: Any) -> Iterable[tuple[str, Any]]:
        if isinstance(module, keras.Model):
            layers = module.layers
        else:
            layers = module._flatten_layers(include_self=False, recursive=False)
        return [(one.name, one) for one in layers if not isinstance(one, keras.layers.InputLayer)]

    def samples(self, inputs: Any) -> int | None:
        shapes = (getattr(value, "shape", []) for value in keras.tree.flatten(inputs))
        return next((shape[0] for shape in shapes if len(shape)), None)

    def parameters(self, module: Any) -> int:
        return sum(prod(weight.shape) for weight in module.trainable_weights)

    def sync(self) -> None:
        # On the CPU an eager op returns only when it is done, unless that was turned off.
        if self._has_accelerator or not tf.config.experimental.get_synchronous_execution():
            tf.test.experimental.sync_devices()

    @cached_property
    def _has_accelerator(self) -> bool:
        return any(device.device_type != "CPU" for device in tf.config.list_logical_devices())

    @contextmanager
    def attached(self, recorder: Recorder) -> Iterator[None]:
        gradients = TapeHooks(recorder)
        plain = keras.Layer.__call__

        # Keras has no hooks. Wrapping the base class leaves the model itself untouched.
        @wraps(plain)
        def call(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            span = self._enter(recorder, layer, (args, kwargs), gradients.running)
            if span is None:
                return plain(layer, *args, **kwargs)
            output = None
            try:
                with gradients.claimed_by(span):
                    output = plain(layer, *args, **kwargs)
            finally:
                recorder.leave(span, output)
            return output

        with (
            replaced(keras.Layer, "__call__", call),
            gradients.observed(),
            reported_as("optimizer", recorder, BaseOptimizer, "apply"),
            reported_as("clipping", recorder, BaseOptimizer, "_clip_gradients"),
            reported_as("clipping", recorder, tf, "clip_by_global_norm"),
        ):
            yield

    def _enter(self, recorder: Recorder, layer: Any, inputs: Any, in_backward: bool) -> Any:
        """Start a span for a layer's call, or return None if the call is not to be counted."""
        # Keras finds shapes by calls that compute nothing.
        if in_symbolic_scope() or any(
            isinstance(value, keras.KerasTensor) for value in keras.tree.flatten(inputs)
        ):
            return None
        if tf.executing_eagerly():
            return recorder.enter(layer, inputs, in_backward)
        if any(layer is own for own in self.model._flatten_layers()):
            recorder.refuse(
                f"the layer {layer.name!r} ran inside a tf.function, and {_EAGER_ADVICE}"
            )
        return None
