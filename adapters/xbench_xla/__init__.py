"""Tells from an XLA program's text whether it widens an int8 weight or copies a cache. The JAX and
TensorFlow adapters share this."""

import re
from collections.abc import Callable, Iterator
from math import prod
from typing import NamedTuple

_INSTRUCTION = re.compile(r"%?([\w.-]+) = (\w+)\[([\d,]*)\]\S* ([\w-]+)\(([^)]*)\)(.*)")


class _EntryInstruction(NamedTuple):
    """One instruction in the entry computation of an XLA program."""

    name: str
    dtype: str
    size: int
    opcode: str
    operands: list[str]
    # True if the instruction writes out each value one for one, unlike a product, which sums.
    moves: bool


def _entry_instructions(program: str) -> Iterator[_EntryInstruction]:
    """Yield each instruction of the program's entry computation."""
    entry = program.partition("\nENTRY")[2]
    for name, dtype, sizes, opcode, operands, rest in _INSTRUCTION.findall(entry):
        size = prod(map(int, re.findall(r"\d+", sizes)))
        moves = opcode in ("convert", "copy", "transpose") or "kLoop" in rest
        yield _EntryInstruction(name, dtype, size, opcode, re.findall(r"[\w.-]+", operands), moves)


def _full_copies(
    program: str, chosen: Callable[[_EntryInstruction], bool]
) -> Iterator[_EntryInstruction]:
    """Yield each instruction that writes out a whole new version of a chosen parameter."""
    versions: dict[str, int] = {}
    for instruction in _entry_instructions(program):
        if instruction.opcode == "parameter":
            if chosen(instruction):
                versions[instruction.name] = instruction.size
        elif instruction.size in map(versions.get, instruction.operands):
            if instruction.moves or instruction.opcode == "bitcast":
                versions[instruction.name] = instruction.size
            if instruction.moves:
                yield instruction


def copies_for(kernel: str, program: str) -> bool:
    """Return whether an optimized program copies a whole cache, for `cached_attention`, or widens a
    whole int8 weight, for any other kernel."""
    if kernel == "cached_attention":
        donated = re.findall(r"\((\d+), \{\}, \w+-alias\)", program.partition("\n")[0])
        copies = _full_copies(program, lambda parameter: parameter.operands[0] in donated)
        return any("dynamic-update-slice" not in instruction.name for instruction in copies)
    copies = _full_copies(program, lambda parameter: parameter.dtype == "s8")
    return any(instruction.dtype != "s8" for instruction in copies)
