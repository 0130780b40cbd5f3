"""LSTM and GRU, with cuDNN's conventions: two biases, and the GRU's reset after the product."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from xbench.ops.activation import sigmoid
from xbench.ops.attributes import Count
from xbench.ops.base import (
    Array,
    Arrays,
    Gradients,
    Op,
    Shape,
    Shapes,
    Traits,
    Weight,
    Weights,
    bias_weight,
    fan_in_weight,
    require_axes,
)

# From the gradients of a step's hidden and cell state to those of its two gate products and
# of the previous hidden (apart from the product) and cell state.
StepGradient = Callable[[Array, Array], tuple[Array, Array, Array, Array]]
_WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class Recurrence(Op):
    traits = Traits(gated=True)
    gates: ClassVar[int]

    units: Count
    bidirectional: bool = False

    @property
    def _directions(self) -> dict[str, slice]:
        """The suffix of each direction's weights, and its order of tokens."""
        reverse = {"_reverse": slice(None, None, -1)} if self.bidirectional else {}
        return {"": slice(None), **reverse}

    def output_shape(self, shapes: Shapes) -> Shape:
        require_axes(shapes[0], "tokens", "features")
        return (*shapes[0][:2], self.units * len(self._directions))

    def weights(self, shapes: Shapes) -> dict[str, Weight]:
        features, rows = shapes[0][2], self.gates * self.units
        one_direction = (
            fan_in_weight((rows, features), features),
            fan_in_weight((rows, self.units), self.units),
            bias_weight(rows),
            bias_weight(rows),
        )
        return {
            name + suffix: weight
            for suffix in self._directions
            for name, weight in zip(_WEIGHT_NAMES, one_direction, strict=True)
        }

    def macs(self, shapes: Shapes) -> int:
        batch, tokens, features = shapes[0]
        rows = self.gates * self.units * len(self._directions)
        return batch * tokens * rows * (features + self.units)

    def backward_macs(self, shapes: Shapes, inputs: int, weights: bool) -> int:
        # The gradient flows through the hidden state whichever gradients are wanted.
        macs, features = self.macs(shapes), shapes[0][2]
        return macs * weights + macs * (self.units + features * inputs) // (self.units + features)

    def _step(
        self, from_input: Array, from_hidden: Array, hidden: Array, cell: Array
    ) -> tuple[Array, Array, StepGradient]:
        raise NotImplementedError

    def _run(self, x: Array, weights: Weights, suffix: str) -> tuple[Array, list[StepGradient]]:
        w_ih, w_hh, b_ih, b_hh = (weights[name + suffix] for name in _WEIGHT_NAMES)
        from_input = np.tensordot(x, w_ih, (2, 1)) + b_ih
        hidden = cell = np.zeros((len(x), self.units))
        outputs, gradients = [], []
        for token in range(x.shape[1]):
            hidden, cell, gradient = self._step(
                from_input[:, token], hidden @ w_hh.T + b_hh, hidden, cell
            )
            outputs.append(hidden)
            gradients.append(gradient)
        return np.stack(outputs, 1), gradients

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        outputs = [
            self._run(inputs[0][:, order], weights, suffix)[0][:, order]
            for suffix, order in self._directions.items()
        ]
        return np.concatenate(outputs, -1)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        dx = np.zeros_like(inputs[0])
        dweights: dict[str, Array] = {}
        parts = np.split(dy, len(self._directions), -1)
        for (suffix, order), part in zip(self._directions.items(), parts, strict=True):
            x, doutputs = inputs[0][:, order], part[:, order]
            outputs, gradients = self._run(x, weights, suffix)
            dinput = np.empty((*x.shape[:2], self.gates * self.units))
            drecurrent = np.empty_like(dinput)
            dhidden = dcell = np.zeros((len(x), self.units))
            for token in reversed(range(x.shape[1])):
                dinput[:, token], drecurrent[:, token], direct, dcell = gradients[token](
                    dhidden + doutputs[:, token], dcell
                )
                dhidden = direct + drecurrent[:, token] @ weights["weight_hh" + suffix]
            dx += np.tensordot(dinput, weights["weight_ih" + suffix], 1)[:, order]
            steps = ((0, 1), (0, 1))
            dweights |= {
                "weight_ih" + suffix: np.tensordot(dinput, x, steps),
                "weight_hh" + suffix: np.tensordot(drecurrent[:, 1:], outputs[:, :-1], steps),
                "bias_ih" + suffix: dinput.sum((0, 1)),
                "bias_hh" + suffix: drecurrent.sum((0, 1)),
            }
        return [dx], dweights


class Lstm(Recurrence):
    """An LSTM from a zero state, giving the whole sequence. Gates: input, forget, cell, output."""

    name = "lstm"
    gates = 4

    def _step(
        self, from_input: Array, from_hidden: Array, hidden: Array, cell: Array
    ) -> tuple[Array, Array, StepGradient]:
        i, f, g, o = np.split(from_input + from_hidden, 4, -1)
        i, f, g, o = sigmoid(i), sigmoid(f), np.tanh(g), sigmoid(o)
        new_cell = f * cell + i * g
        squashed = np.tanh(new_cell)

        def gradient(dhidden: Array, dcell: Array) -> tuple[Array, Array, Array, Array]:
            dcell = dcell + dhidden * o * (1 - squashed**2)
            di, df = dcell * g * i * (1 - i), dcell * cell * f * (1 - f)
            dg, do = dcell * i * (1 - g**2), dhidden * squashed * o * (1 - o)
            dgates = np.concatenate([di, df, dg, do], -1)
            return dgates, dgates, np.zeros(()), dcell * f

        return o * squashed, new_cell, gradient


class Gru(Recurrence):
    """A GRU from a zero state, giving the whole sequence. Gates: reset, update, new."""

    name = "gru"
    gates = 3

    def _step(
        self, from_input: Array, from_hidden: Array, hidden: Array, cell: Array
    ) -> tuple[Array, Array, StepGradient]:
        input_r, input_z, input_n = np.split(from_input, 3, -1)
        hidden_r, hidden_z, hidden_n = np.split(from_hidden, 3, -1)
        r, z = sigmoid(input_r + hidden_r), sigmoid(input_z + hidden_z)
        n = np.tanh(input_n + r * hidden_n)

        def gradient(dhidden: Array, dcell: Array) -> tuple[Array, Array, Array, Array]:
            dn = dhidden * (1 - z) * (1 - n**2)
            dr, dz = dn * hidden_n * r * (1 - r), dhidden * (hidden - n) * z * (1 - z)
            dinput, drecurrent = np.hstack([dr, dz, dn]), np.hstack([dr, dz, dn * r])
            return dinput, drecurrent, dhidden * z, dcell

        return (1 - z) * n + z * hidden, cell, gradient
