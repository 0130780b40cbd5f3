"""For the adapters that compile with XLA: read from a program whether it widens an int8
weight, or copies a cache."""

import re
from collections.abc import Callable, Iterator
from math import prod
from typing import NamedTuple

_INSTRUCTION = re.compile(r"%?([\w.-]+) = (\w+)\[([\d,]*)\]\S* ([\w-]+)\(([^)]*)\)(.*)")


class _Step(NamedTuple):
    name: str
    dtype: str
    size: int
    opcode: str
    operands: list[str]
    # It writes out each value of its result, where a product's kernel sums.
    moves: bool


def _steps(program: str) -> Iterator[_Step]:
    for name, dtype, sizes, opcode, operands, rest in _INSTRUCTION.findall(
        program.partition("\nENTRY")[2]
    ):
        size = prod(map(int, re.findall(r"\d+", sizes)))
        moves = opcode in ("convert", "copy", "transpose") or "kLoop" in rest
        yield _Step(name, dtype, size, opcode, re.findall(r"[\w.-]+", operands), moves)


def _descendants(program: str, chosen: Callable[[_Step], bool]) -> Iterator[_Step]:
    """The steps that make a whole new version of a chosen parameter."""
    versions: dict[str, int] = {}
    for step in _steps(program):
        if step.opcode == "parameter":
            if chosen(step):
                versions[step.name] = step.size
        elif step.size in map(versions.get, step.operands):
            if step.moves or step.opcode == "bitcast":
                versions[step.name] = step.size
            if step.moves:
                yield step


def copies_for(kernel: str, program: str) -> bool:
    """As `Adapter.copies`, from the text of the optimized program."""
    if kernel == "cached_attention":
        donated = re.findall(r"\((\d+), \{\}, \w+-alias\)", program.partition("\n")[0])
        steps = _descendants(program, lambda parameter: parameter.operands[0] in donated)
        return any("dynamic-update-slice" not in step.name for step in steps)
    steps = _descendants(program, lambda parameter: parameter.dtype == "s8")
    return any(step.dtype != "s8" for step in steps)
