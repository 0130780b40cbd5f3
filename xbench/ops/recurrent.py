"""Recurrent layers, as in cuDNN: two biases, and the GRU's reset gate after the product."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator

from xbench.ops.activation import sigmoid
from xbench.ops.attributes import Count, folded
from xbench.ops.base import (
    Array,
    Arrays,
    Domain,
    Gradients,
    Shape,
    ShapeError,
    Shapes,
    Traits,
    Weight,
    Weights,
    bias_weight,
    describe,
    fan_in_weight,
    require_axes,
)
from xbench.ops.domains import between
from xbench.ops.shared import Weighted

# It takes the gradients of a step's hidden and cell state. It returns those of the two gate
# products, of the previous hidden state (apart from its product), and of the previous cell state.
StepGradient = Callable[[Array, Array], tuple[Array, Array, Array, Array]]
_WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class Recurrence(Weighted):
    """The base of recurrent layers, which run `_step` over the tokens in one or two directions."""

    traits = Traits(gated=True)
    arity = (1, 2)
    gates: ClassVar[int]

    units: Count
    bidirectional: bool = False
    bias: bool = True

    @property
    def _directions(self) -> dict[str, slice]:
        """The suffix of each direction's weights, and its order of tokens."""
        reverse = {"_reverse": slice(None, None, -1)} if self.bidirectional else {}
        return {"": slice(None), **reverse}

    @property
    def gives_cell(self) -> bool:
        """Whether the output has the final cell state as one more token."""
        return False

    def output_shape(self, shapes: Shapes) -> Shape:
        require_axes(shapes[0], "tokens", "features")
        width = self.units * len(self._directions)
        if len(shapes) not in (1, self.arity[1]):
            raise ShapeError("takes the sequence alone, or with the hidden and the cell state")
        for state in shapes[1:]:
            if state[1:] != (width,):
                raise ShapeError(f"a state is {describe(state)}; make it [{width}]")
        return (shapes[0][0], shapes[0][1] + self.gives_cell, width)

    def arguments(self, shapes: Shapes) -> dict[str, Any]:
        return {**dict(self), "biased": self.bias, "from_state": len(shapes) > 1}

    def input_domain(self, position: int, shapes: Shapes) -> Domain | None:
        return between(-1, 1) if position else None

    def own_weights(self, shapes: Shapes) -> dict[str, Weight]:
        features, rows = shapes[0][2], self.gates * self.units
        one_direction = [
            fan_in_weight((rows, features), features),
            fan_in_weight((rows, self.units), self.units),
        ]
        if self.bias:
            one_direction += [bias_weight(rows), bias_weight(rows)]
        return {
            name + suffix: weight
            for suffix in self._directions
            for name, weight in zip(_WEIGHT_NAMES, one_direction, strict=False)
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
        """Return one token's new hidden state and cell state, and the step's gradient function."""
        raise NotImplementedError

    def _run(
        self, inputs: Arrays, weights: Weights, suffix: str
    ) -> tuple[Array, Array, list[StepGradient]]:
        """Run one direction. Return its hidden states in running order, including the initial one,
        then the last cell state and each step's gradient function."""
        w_ih, w_hh, b_ih, b_hh = (
            weights.get(name + suffix, np.zeros(())) for name in _WEIGHT_NAMES
        )
        x = inputs[0][:, self._directions[suffix]]
        from_input = np.tensordot(x, w_ih, (2, 1)) + b_ih
        given = [self._half(state, suffix) for state in inputs[1:]]
        zeros = np.zeros((len(x), self.units))
        hidden = given[0] if given else zeros
        cell = given[1] if len(given) > 1 else zeros
        states, gradients = [hidden], []
        for token in range(x.shape[1]):
            hidden, cell, gradient = self._step(
                from_input[:, token], hidden @ w_hh.T + b_hh, hidden, cell
            )
            states.append(hidden)
            gradients.append(gradient)
        return np.stack(states, 1), cell, gradients

    def _half(self, both: Array, suffix: str) -> Array:
        """Return one direction's half of the features."""
        return both[..., self.units :] if suffix else both[..., : self.units]

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        outputs = []
        for suffix, order in self._directions.items():
            states, cell, _ = self._run(inputs, weights, suffix)
            parts = [states[:, 1:][:, order]]
            if self.gives_cell:
                parts.append(cell[:, None])
            outputs.append(np.concatenate(parts, 1))
        return np.concatenate(outputs, -1)

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        dx, tokens = np.zeros_like(inputs[0]), inputs[0].shape[1]
        dweights: dict[str, Array] = {}
        dstarts = []
        for suffix, order in self._directions.items():
            part = self._half(dy, suffix)
            x, doutputs = inputs[0][:, order], part[:, :tokens][:, order]
            states, _, gradients = self._run(inputs, weights, suffix)
            dinput = np.empty((*x.shape[:2], self.gates * self.units))
            drecurrent = np.empty_like(dinput)
            dhidden, dcell = np.zeros((len(x), self.units)), part[:, tokens:].sum(1)
            for token in reversed(range(tokens)):
                dinput[:, token], drecurrent[:, token], direct, dcell = gradients[token](
                    dhidden + doutputs[:, token], dcell
                )
                dhidden = direct + drecurrent[:, token] @ weights["weight_hh" + suffix]
            dstarts.append((dhidden, dcell))
            dx += np.tensordot(dinput, weights["weight_ih" + suffix], 1)[:, order]
            steps = ((0, 1), (0, 1))
            dweights |= {
                "weight_ih" + suffix: np.tensordot(dinput, x, steps),
                "weight_hh" + suffix: np.tensordot(drecurrent, states[:, :-1], steps),
                "bias_ih" + suffix: dinput.sum((0, 1)),
                "bias_hh" + suffix: drecurrent.sum((0, 1)),
            }
        dstates = [np.hstack(halves) for halves in zip(*dstarts, strict=True)]
        return [dx, *dstates][: len(inputs)], {name: dweights[name] for name in weights}


class Rnn(Recurrence):
    """A plain recurrence, giving the whole sequence. A second input is its first state."""

    name = "rnn"
    gates = 1

    nonlinearity: Annotated[Literal["tanh", "relu"], BeforeValidator(folded)] = "tanh"

    def _step(
        self, from_input: Array, from_hidden: Array, hidden: Array, cell: Array
    ) -> tuple[Array, Array, StepGradient]:
        total = from_input + from_hidden
        is_tanh = self.nonlinearity == "tanh"
        new = np.tanh(total) if is_tanh else np.maximum(total, 0)

        def gradient(dhidden: Array, dcell: Array) -> tuple[Array, Array, Array, Array]:
            dtotal = dhidden * (1 - new**2 if is_tanh else new > 0)
            return dtotal, dtotal, np.zeros(()), dcell

        return new, cell, gradient


class Lstm(Recurrence):
    """An LSTM, giving the whole sequence. Gates: input, forget, cell, output.

    Two more inputs are its first hidden and cell state. `last_cell` adds the final cell state as
    one more token.
    """

    name = "lstm"
    arity = (1, 3)
    gates = 4

    last_cell: bool = False

    @property
    def gives_cell(self) -> bool:
        return self.last_cell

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
    """A GRU, giving the whole sequence. Gates: reset, update, new. A second input is its state."""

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
