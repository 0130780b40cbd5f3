"""torch, with one fault in one kernel. The file MUTANT says which, and is read for each case.

A fault that changes a value beyond rounding leaves the file MUTANT.changed.
"""

import json
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import xbench_torch
from xbench.plugin import Framework, hookimpl
from xbench_torch.adapter import TorchAdapter

# Of a value's size plus its tensor's.
_ROUNDINGS = 16
_FILE = Path(os.environ.get("MUTANT", ""))


class _Fault:
    def __init__(self, op: str = "", site: str = "", fault: str = "", seed: int = 0) -> None:
        self.op, self.site, self.kind, self._seed = op, site, fault, seed
        self._earlier: dict[Any, Tensor] = {}
        self._calls = 0

    def pick(self, count: int, salt: int = 0) -> int:
        return hash((self._seed, salt)) % count

    def __call__(self, right: Tensor) -> Tensor:
        self._calls += 1
        wrong = torch.atleast_2d(right.detach().clone(memory_format=torch.contiguous_format))
        axis = 1 + self.pick(wrong.ndim - 1)
        match self.kind:
            case "dropped sample":
                wrong[self.pick(len(wrong))] = 0
            case "dropped channel" | "skipped term":
                wrong.select(axis, self.pick(wrong.shape[axis], 1)).zero_()
            case "one value":
                wrong.view(-1)[self.pick(wrong.numel())] *= self.pick(2, 1) - 1
            case "swapped axes":
                wrong = wrong.transpose(axis - 1, axis).reshape(wrong.shape)
            case "wrong edge":
                wrong.select(axis, -1).copy_(wrong.roll(1, axis).select(axis, -1))
            case "scaled":
                wrong *= (0.5, 0.8, 1.25, -1)[self.pick(4)]
            case "clipped tail":
                wrong.clamp_(-8, 8)
            case "stale":
                wrong = self._earlier.setdefault(wrong.shape, wrong).clone()
            case "never cleared":
                wrong = self._earlier[wrong.shape] = wrong + self._earlier.get(wrong.shape, 0)
            case "wrong later":
                wrong *= 1 - (self._calls > 3) / 2
        return wrong.reshape(right.shape)


def _note(right: Tensor, wrong: Tensor) -> Tensor:
    true, rounding = right.detach().double(), torch.finfo(right.dtype).eps / 2
    size = true.abs() + true.square().mean().sqrt()
    if ((wrong.detach() - true).abs() > _ROUNDINGS * rounding * size).any():
        _FILE.with_suffix(".changed").touch()
    return wrong


class _Through(torch.autograd.Function):  # type: ignore[misc]
    """Applies one function on the way forward, and one on the way back."""

    @staticmethod
    def forward(context: Any, x: Tensor, ahead: Any, back: Any) -> Tensor:
        context.back = back
        return ahead(x)

    @staticmethod
    def backward(context: Any, dy: Tensor) -> Any:
        return context.back(dy), None, None


def _mutated(op: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(kernel)
    def mutant(*inputs: Any, **keywords: Any) -> Any:
        fault, operands = Mutant.fault, dict[Any, Any](enumerate(inputs)) | keywords
        names = [
            name
            for name, tensor in operands.items()
            if isinstance(tensor, Tensor) and tensor.is_floating_point()
            if "running" not in str(name) and (tensor.requires_grad or fault.site != "gradient")
        ]

        def run(change: Callable[[Tensor], Tensor]) -> Any:
            name = names[fault.pick(len(names), 2)]
            changed = {**operands, name: change(operands[name])}
            by_position = [changed.pop(position) for position in range(len(inputs))]
            return kernel(*by_position, **changed)

        def noted(right: Tensor) -> Tensor:
            return _note(right, fault(right))

        if op != fault.op or not (names or fault.site == "output"):
            return kernel(*inputs, **keywords)
        if fault.site == "gradient":
            return run(lambda x: _Through.apply(x, torch.clone, noted))
        found = kernel(*inputs, **keywords)
        output, *state = found if isinstance(found, tuple) else (found,)
        if not output.is_floating_point():
            wrong = fault(output.double()).to(output.dtype) if fault.site == "output" else output
            _note(output.double(), wrong.double())
            return wrong
        if fault.site == "output":
            output = _Through.apply(output, noted, torch.clone)
        elif fault.kind == "skipped term":
            other = run(lambda x: _Through.apply(x, fault, torch.clone))
            output = _note(output, other[0] if state else other)
        else:
            written = operands[names[fault.pick(len(names), 2)]].data
            written.copy_(_note(written, fault(written)))
        return (output, *state) if state else output

    return mutant


class Mutant(TorchAdapter):
    kernels = {op: _mutated(op, kernel) for op, kernel in TorchAdapter.kernels.items()}
    fault = _Fault()

    def begin(self, dtype: str) -> None:
        super().begin(dtype)
        Mutant.fault = _Fault(**json.loads(_FILE.read_text()))


@hookimpl
def xbench_frameworks() -> list[Framework]:
    return [Framework(name="mutant", adapter=Mutant, gaps=xbench_torch.xbench_frameworks()[0].gaps)]
