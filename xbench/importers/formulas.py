"""Recognize an activation that a source builds from simpler ops, such as GELU from erf.

Steps that combine one tensor with numbers are a function of that tensor. Evaluating the function
on a grid identifies it, however the formula is bracketed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from xbench.ops import BUILTIN_OPS
from xbench.ops.base import MASKING, Array
from xbench.plugin.export import ExportedTensor, Step

_WIDE = np.geomspace(1e-6, 1e12, 200)
_GRID = np.concatenate([np.linspace(-8, 8, 321), _WIDE, -_WIDE])
# This allows for constants rounded to float32. The two GELUs differ by 200 times this.
_TOLERANCE = 1e-6
# These may be part of a longer formula, but are never replaced themselves.
_KEPT = ("relu", "relu6", "sigmoid", "tanh", "softplus")
_RECOGNIZED: tuple[tuple[str, dict[str, Any]], ...] = (
    ("relu", {}),
    ("relu6", {}),
    ("gelu", {}),
    ("gelu", {"approximate": True}),
    ("silu", {}),
    ("hardswish", {}),
    ("sigmoid", {}),
    ("mish", {}),
)


def _erf(x: Array) -> Any:
    from scipy.special import erf  # slow to import

    return erf(x)


def _activation(op: str) -> Callable[..., Array]:
    return lambda x, **attributes: BUILTIN_OPS[op](**attributes).forward([x], {})


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda *terms: sum(terms),
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "neg": np.negative,
    "exp": np.exp,
    "erf": _erf,
    "clip": lambda x, low, high: np.clip(x, low, high),
    "hardsigmoid": lambda x, slope, offset: np.clip(slope * x + offset, 0, 1),
    **{op: _activation(op) for op in _KEPT},
}


class Formulas:
    """Finds chains of elementwise steps that equal a known activation. It must see steps in
    order."""

    def __init__(self) -> None:
        # For each tensor, its values on the grid as a function of each earlier tensor that
        # determines it. The nearest earlier tensor comes last.
        self._curves: dict[ExportedTensor, dict[ExportedTensor, Array]] = {}

    def recognized(self, step: Step) -> Step | None:
        """Return an activation or a `scale` step that can replace this step, if there is one."""
        varying = [x for x in step.inputs if x is not None and x.varies]
        if step.op not in _FUNCTIONS or not varying or not _is_pointwise(step):
            return None
        known = {x: {**self._curves.get(x, {}), x: _GRID} for x in varying}
        curves = self._curves[step.output] = {}
        for root in list(known[varying[0]])[-12:]:
            if all(root in known[x] for x in varying):
                operands = [known[x][root] if x.varies else x.array.item() for x in step.inputs]
                with np.errstate(all="ignore"):
                    curves[root] = _FUNCTIONS[step.op](*operands, **step.attributes)
        if step.op in _KEPT:
            return None
        for root, curve in reversed(curves.items()):
            for op, attributes in _RECOGNIZED:
                wanted = _activation(op)(_GRID, **attributes)
                tolerance = _TOLERANCE * np.maximum(abs(wanted), np.minimum(abs(_GRID), 1))
                if (abs(curve - wanted) <= tolerance).all():
                    return Step(op, (root,), step.output, attributes, step.site)
        return _as_scale(step) if len(varying) == 1 else None


def _is_pointwise(step: Step) -> bool:
    """Return whether a step combines only floats of the output's shape and constant scalars."""
    return all(
        x.shape == step.output.shape and x.array.dtype.kind == "f"
        if x.varies
        else x.origin == "constant" and x.array.size == 1 and abs(x.array.item()) < MASKING
        for x in step.inputs
    )


def _as_scale(step: Step) -> Step | None:
    """Return a `scale` step for a negation, or for arithmetic with one constant."""
    x = next(x for x in step.inputs if x.varies)
    x_is_first = step.inputs[0].varies
    match step.op, [float(n.array.item()) for n in step.inputs if not n.varies]:
        case "neg", []:
            factor, offset = -1.0, 0.0
        case "add", [number]:
            factor, offset = 1.0, number
        case "sub", [number]:
            factor, offset = (1.0, -number) if x_is_first else (-1.0, number)
        case "mul", [number]:
            factor, offset = number, 0.0
        case "div", [number] if x_is_first and number:
            factor, offset = 1 / number, 0.0
        case _:
            return None
    return Step("scale", (x,), step.output, {"factor": factor, "offset": offset}, step.site)
