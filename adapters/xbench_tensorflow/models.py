"""Runs the user's plain TensorFlow function in a race."""

from typing import Any
from unittest.mock import patch

import tensorflow as tf

from xbench.plugin import Bound, Model, Use


class TensorFlowFunction(Model):
    """A plain function of TensorFlow tensors, as a contender in a race."""

    def __init__(self, code: Any) -> None:
        super().__init__(code)
        self.compiled = isinstance(code, tf.types.experimental.PolymorphicFunction)

    @classmethod
    def seed(cls, seed: int) -> None:
        tf.random.set_seed(seed)

    def bind(self, adapter: Any, values: Any, use: Use) -> Bound:
        call = self.code
        if adapter.settings.mode != "eager":
            # AutoGraph converts Python's control flow, as it would under a plain `tf.function`.
            autograph = tf.__internal__.autograph
            call = autograph.tf_convert(call, autograph.control_status_ctx())

        def without_dropout(*args: Any, **kwargs: Any) -> Any:
            with patch.object(tf.nn, "dropout", lambda x, *others, **named: x):
                return call(*args, **kwargs)

        return Bound(call if use.dropout else without_dropout)
