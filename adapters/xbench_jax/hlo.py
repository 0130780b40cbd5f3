"""Parses XLA's HLO text, to find what each kernel does and which source lines it comes from."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from xbench.plugin import Frame, Origin

_DTYPES = {"f64": "float64", "f32": "float32", "bf16": "bfloat16", "f16": "float16"}
_INSTRUCTION = re.compile(r"^ *(?:ROOT )?%(\S+) = (.*?) ([a-z-]+)\((.*)$", re.MULTILINE)
_COMPUTATION = re.compile(r"^%(\S+) [^\n]*\{$(.*?)^\}", re.MULTILINE | re.DOTALL)
_MOVES = {"copy", "transpose", "convert", "pad", "concatenate", "slice", "reverse"}
_FREE = {"parameter", "constant", "bitcast", "reshape", "tuple", "get-tuple-element"}
# Within a fused kernel, these take about so many times as long as an elementwise op.
_RELATIVE_COSTS = {
    **dict.fromkeys(("dot", "convolution", "sort"), 50.0),
    **dict.fromkeys(("scatter", "gather", "reduce-window"), 10.0),
    **dict.fromkeys(("exponential", "log", "tanh", "power", "sine", "cosine", "erf"), 5.0),
}


@dataclass(frozen=True)
class Instruction:
    """One instruction of an HLO program, split into its parts as text."""

    name: str
    output: str
    opcode: str
    # The instruction's operands and attributes.
    rest: str

    @property
    def operands(self) -> list[str]:
        return re.findall(r"%([\w.-]+)", self.rest.partition(")")[0])


class Hlo:
    """The text of a compiled XLA program, parsed into instructions and their Python stacks."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._bodies = dict(_COMPUTATION.findall(text))
        self.instructions = {found[0]: Instruction(*found) for found in _INSTRUCTION.findall(text)}

    def _body(self, instruction: Instruction) -> str:
        """Return the text of the computation that an instruction calls, or "" if it calls none."""
        called = re.search(r"calls=%([\w.-]+)", instruction.rest)
        return self._bodies.get(called[1], "") if called else ""

    def _parts(self, instruction: Instruction) -> list[Instruction]:
        """Return the ops that a kernel computes, fused or not, without those that cost nothing."""
        fused = [Instruction(*found) for found in _INSTRUCTION.findall(self._body(instruction))]
        return [part for part in fused or [instruction] if part.opcode not in _FREE]

    def opcodes(self, instruction: Instruction) -> set[str]:
        return {part.opcode for part in self._parts(instruction)}

    def only_copies(self, instruction: Instruction) -> bool:
        return self.opcodes(instruction) <= _MOVES

    def label(self, instruction: Instruction, numbered: bool = True) -> str:
        """Return the name to show for a kernel. A library's fusion has a name that says nothing of
        its work, so its ops are added."""
        name = instruction.name if numbered else instruction.name.partition(".")[0]
        if "kind=kCustom" not in instruction.rest:
            return name
        return f"{name} ({', '.join(sorted(self.opcodes(instruction)))})"

    def widest_dtype(self, instruction: Instruction) -> str:
        text = instruction.output + self._body(instruction)
        used = (full for short, full in _DTYPES.items() if re.search(rf"\b{short}\[\d", text))
        return next(used, "")

    def origins(self, instruction: Instruction) -> tuple[Origin, ...]:
        """Return the Python stacks that a kernel comes from, each weighted by its ops' cost. A copy
        that XLA added has none, and takes those of the nearest instruction that has any."""
        for one in self._neighbours(instruction):
            weights: dict[Origin, float] = defaultdict(float)
            # XLA shares a broadcast constant among all the lines that use it.
            parts = [part for part in self._parts(one) if part.opcode != "broadcast"]
            for part in parts:
                if origin := self._origin(part):
                    weights[origin] += _RELATIVE_COSTS.get(part.opcode, 1.0)
            if weights:
                return tuple(origin._replace(weight=weight) for origin, weight in weights.items())
            if origin := self._origin(one):
                return (origin,)
        return ()

    def _neighbours(self, instruction: Instruction) -> Iterator[Instruction]:
        """Yield the instruction, and then those linked to it by data flow, nearest first."""
        found = [instruction]
        seen = {instruction.name}
        for one in found:
            yield one
            for name in (*self._users[one.name], *one.operands):
                if name not in seen and name in self.instructions:
                    seen.add(name)
                    found.append(self.instructions[name])

    @cached_property
    def _users(self) -> dict[str, list[str]]:
        """The names of the instructions that read each instruction's result."""
        users = defaultdict(list)
        for instruction in self.instructions.values():
            for operand in instruction.operands:
                users[operand].append(instruction.name)
        return users

    def _origin(self, instruction: Instruction) -> Origin | None:
        frame = re.search(r"stack_frame_id=(\d+)", instruction.rest)
        if not frame or int(frame[1]) not in self._stacks:
            return None
        backward = re.search(r'op_name="[^"]*transpose\(', instruction.rest)
        return Origin(self._stacks[int(frame[1])], bool(backward))

    @cached_property
    def is_from_one_line(self) -> bool:
        """Whether all the program's ops come from one source line, as for an op run eagerly."""
        origins = filter(None, map(self._origin, self.instructions.values()))
        return len({origin.stack[-1] for origin in origins}) < 2

    def _table(self, name: str) -> dict[int, str]:
        """Return the numbered rows of one of the program's debug tables, such as FileNames."""
        table = self._text.partition(f"\n{name}\n")[2].partition("\n\n")[0]
        rows = (row.partition(" ") for row in table.splitlines())
        return {int(number): rest for number, _, rest in rows}

    @cached_property
    def _stacks(self) -> dict[int, tuple[Frame, ...]]:
        """The Python stack for each `stack_frame_id` in the program, outermost frame first."""
        files, functions = (
            {number: _unquoted(text) for number, text in self._table(name).items()}
            for name in ("FileNames", "FunctionNames")
        )
        frames = {}
        for number, text in self._table("FileLocations").items():
            file, function, line = map(int, re.findall(r"=(\d+)", text)[:3])
            frames[number] = Frame(files[file], line, functions[function].rpartition(".")[2])
        stacks: dict[int, tuple[Frame, ...]] = {}
        no_parent = None
        for number, text in self._table("StackFrames").items():
            location, parent = map(int, re.findall(r"=(\d+)", text))
            # Some releases print each parent's number one too high. The first frame has none.
            no_parent = parent if no_parent is None else no_parent
            stacks[number] = (*stacks.get(parent - no_parent, ()), frames[location])
        return stacks


def _unquoted(text: str) -> str:
    """Decode a name that XLA wrote as a C string, with quotes and escaped bytes."""
    return text[1:-1].encode().decode("unicode_escape").encode("latin-1").decode()
