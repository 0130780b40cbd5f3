"""Write a contender's call as Python source, for a `repro` script."""

from dataclasses import dataclass

import numpy as np

from xbench.engine.workers.messages import Message, Request
from xbench.plugin.model import Script
from xbench.workloads.code.trial import Operand, Trial
from xbench.workloads.code.worker.call import CodeCall
from xbench.workloads.code.worker.drawing import DrawnArray


class DescribedCall(Message):
    """A worker's reply with the Python source that repeats a contender's call."""

    script: Script
    # An expression for `(args, kwargs)`. None if a function of the user's makes them.
    arguments: str | None


class DescribeCall(Request[DescribedCall]):
    """A request that a worker write a contender's call as Python source."""

    opens = True
    trial: Trial
    has_args_function: bool


@dataclass(frozen=True)
class _Expression:
    """A piece of source code that appears without quotes in the repr of a container."""

    text: str

    def __repr__(self) -> str:
        return self.text


def describe_call(call: CodeCall, has_args_function: bool) -> DescribedCall:
    """Return the script for a call, with an expression for random arguments of the same shapes
    unless the user's --args function makes them."""
    script = call.adapter.script(call.code.model, call.use)
    if has_args_function:
        return DescribedCall(script=script, arguments=None)
    drawn = call.operands.drawn
    expressions = []
    for operand, array in zip(call.trial.arguments.operands, drawn.arrays, strict=True):
        varies = call.operands.varies(array) or (array.varies and call.trial.autograd == "inputs")
        text = f"take({_values(operand, array)}, {array.host.dtype!r}, {varies})"
        expressions.append(_Expression(text))
    _, args, kwargs = drawn.fill(expressions)
    return DescribedCall(script=script, arguments=f"{list(args)!r}, {kwargs!r}")


def _values(operand: Operand, array: DrawnArray) -> str:
    """Return a Python expression that draws random values like those of `array`."""
    values, shape = array.host.values, tuple(array.host.shape)
    if operand.is_mask or operand.kind == "bool":
        return f"mask({shape}, {float(np.mean(values != 0)):.3g})"
    if operand.kind == "int":
        return f"rng.integers({int(values.min())}, {int(values.max())}, {shape}, endpoint=True)"
    if operand.kind == "complex":
        return f"normal({shape}) + 1j * normal({shape})"
    if operand.origin == "data":
        finite = np.nan_to_num(values, posinf=0, neginf=0)
        return f"rng.uniform({float(finite.min()):.4g}, {float(finite.max()):.4g}, {shape})"
    return f"normal({shape})"
