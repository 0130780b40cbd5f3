"""The einsum op, and the parsing of its equations."""

import re
from collections import Counter
from math import prod
from string import ascii_letters
from typing import Any, Self

import numpy as np

from xbench.ops.base import (
    Array,
    Arrays,
    Gradients,
    Op,
    Shape,
    ShapeError,
    Shapes,
    Traits,
    Weights,
    describe,
    sum_to,
)

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


def spelled_out(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Return the letters of each operand and of the output, with any `...` expanded."""
    equation = "".join(equation.split())
    if not re.fullmatch(rf"{_TERM}(,{_TERM})*(->{_TERM})?", equation):
        raise ShapeError("the equation should hold only letters, as in ij,jk->ik")
    given, arrow, output = equation.partition("->")
    terms = given.split(",")
    if len(terms) != len(ranks):
        raise ShapeError(f"the equation has {len(terms)} terms; give as many `inputs`")
    spare = "".join(letter for letter in ascii_letters if letter not in equation)
    # The number of axes that the `...` of each term stands for.
    hidden = [
        max(rank - len(term) + 3, 0) if "..." in term else 0
        for term, rank in zip(terms, ranks, strict=True)
    ]
    most = max(hidden)
    if not arrow:
        once = (letter for letter, n in Counter(given).items() if n == 1 and letter.isalpha())
        output = "..." + "".join(sorted(once))
    terms = [t.replace("...", spare[most - n : most]) for t, n in zip(terms, hidden, strict=True)]
    return terms, output.replace("...", spare[:most])


class Einsum(Op):
    """A sum of products by `equation`, as in `ij,jk->ik`. It may name the batch too, first."""

    name = "einsum"
    arity = (1, None)
    may_be_free = True
    traits = Traits(shared_inputs=None, strided_output=True, strided_gradients=True)

    equation: str

    def resolve(self, shapes: Shapes) -> Self:
        terms, output = spelled_out(self.equation, [len(shape) - 1 for shape in shapes])
        if [len(term) for term in terms] == [len(shape) for shape in shapes]:
            batch = terms[0][0]
            output = output if "->" in self.equation else batch + output.replace(batch, "")
            if any(term.rfind(batch) for term in (*terms, output)):
                raise ShapeError("the batch must come first in every term, or be left out of all")
            terms, output = [term[1:] for term in terms], output[1:]
        sizes: dict[str, int] = {}
        for term, shape in zip(terms, shapes, strict=True):
            if len(term) != len(shape) - 1 or len(set(term)) < len(term):
                raise ShapeError(f"{term!r} needs one letter for each axis of {describe(shape)}")
            for letter, size in zip(term, shape[1:], strict=True):
                if sizes.setdefault(letter, size) != size:
                    raise ShapeError(
                        f"{letter} is both {sizes[letter]} and {size}; make them equal"
                    )
        if not output or len(set(output) & set(sizes)) < len(output):
            raise ShapeError("the output needs one or more of the inputs' letters, each once")
        return self.model_copy(update={"equation": f"{','.join(terms)}->{output}"})

    @property
    def _terms(self) -> list[str]:
        """The letters of each operand, followed by those of the output."""
        return self.equation.replace("->", ",").split(",")

    def _sizes(self, shapes: Shapes) -> dict[str, int]:
        pairs = zip(self._terms, shapes, strict=False)
        return {k: n for term, shape in pairs for k, n in zip(term, shape[1:], strict=True)}

    def output_shape(self, shapes: Shapes) -> Shape:
        return (max(s[0] for s in shapes), *map(self._sizes(shapes).__getitem__, self._terms[-1]))

    def macs(self, shapes: Shapes) -> int:
        """Count the multiply-adds of contracting the operands from left to right."""
        sizes, terms, total = self._sizes(shapes), self._terms, 0
        held = set(terms[0])
        for index, term in enumerate(terms[1:-1], 2):
            total += prod(sizes[letter] for letter in held | set(term))
            held = (held | set(term)) & set("".join(terms[index:]))
        return total * self.output_shape(shapes)[0]

    def arguments(self, shapes: Shapes) -> dict[str, Any]:
        return {"equation": _with_batch(self._terms)}

    def forward(self, inputs: Arrays, weights: Weights) -> Array:
        return np.asarray(np.einsum(_with_batch(self._terms), *inputs, optimize=True))

    def backward(self, dy: Array, inputs: Arrays, weights: Weights) -> Gradients:
        found, terms = [], self._terms
        for index, x in enumerate(inputs):
            # Ones stand in for the input, since it may have a letter that no other term has.
            others = [*inputs[:index], np.ones_like(x), *inputs[index + 1 :], dy]
            dx = np.einsum(_with_batch([*terms, terms[index]]), *others, optimize=True)
            found.append(sum_to(dx, x.shape))
        return found, {}


def _with_batch(terms: list[str]) -> str:
    return f"...{',...'.join(terms[:-1])}->...{terms[-1]}"
