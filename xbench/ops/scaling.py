"""Arithmetic with a fixed number."""

import numpy as np

from xbench.ops.activation import Activation
from xbench.ops.attributes import Real
from xbench.ops.base import Array


class Scale(Activation):
    """factor * x + offset."""

    name = "scale"
    may_be_free = True

    factor: Real = 1.0
    offset: Real = 0.0

    def value(self, x: Array) -> Array:
        return np.asarray(self.factor * x + self.offset)

    def derivative(self, x: Array) -> Array:
        return np.asarray(self.factor)
