"""Write the function of a repro script that makes a case's tensors and returns the call to time.

It does what `Runnable` does in a run, written out for one case, because `Runnable` itself would
bring graphs and seeded values into the script. A test checks that the two agree for every op.
"""

from collections.abc import Iterator
from dataclasses import asdict

from xbench.graph.phase import Phase
from xbench.lowering import feeding
from xbench.lowering.case import Case
from xbench.lowering.codegen import Code, Slot, input_dtype
from xbench.lowering.placement import place_tensor
from xbench.plugin.adapter import Adapter, Optimizer
from xbench.tools.repro.linker import Linker
from xbench.tools.repro.tensors import (
    input_array,
    output_gradient_array,
    quantized_weights,
    slot_array,
)

# The written function binds these names, so no copied code may have them.
LOCALS = (
    *("variables", "fixed", "state", "output_gradient"),
    *("program", "function", "call", "feeds", "record"),
)
_SINGLE_USE_BACKWARD = """
def record():
    program.output, program.saved = adapter.record(program)
    adapter.sync((program.output,))

def call():
    return adapter.backward(program, program.saved)()

call.record = record  # it runs before each call, outside the clock
return call"""


def records_each_call(case: Case, adapter: Adapter) -> bool:
    return adapter.single_use_record and not case.phase.runs_forward


def namespace(values: dict[str, object]) -> str:
    """Return the source of a SimpleNamespace, which stands in for an xbench dataclass in a
    script."""
    return f"SimpleNamespace({', '.join(f'{key}={value!r}' for key, value in values.items())})"


class Driver:
    """Writes the function of a repro script that makes one case's tensors and returns its call.

    `code` is the generated network, or None if the case only feeds inputs. `network` is the name
    that the generated function has in the script.
    """

    def __init__(
        self, case: Case, code: Code | None, network: str, adapter: Adapter, linker: Linker
    ) -> None:
        self._case = case
        self._code = code
        self._network = network
        self._adapter = adapter
        self._linker = linker
        self._fed = [] if case.feed == "resident" else list(case.graph.inputs)

    def source(self, name: str) -> str:
        lines = [f"adapter.begin({self._case.dtype!r})", *self._feeds()]
        if self._code:
            lines += [*self._tensors(self._code), *self._call(self._code)]
        else:
            lines.append("return lambda: tuple([feed() for feed in feeds])")
        return f"def {name}():\n" + "\n".join(f"    {line}".rstrip() for line in lines)

    def _feeds(self) -> Iterator[str]:
        if not self._fed:
            return
        case = self._case
        aligned = self._linker.name(feeding, feeding._aligned.__name__)
        yield "feeds = ("
        for name in self._fed:
            dtype = input_dtype(case, name, self._adapter)
            placement = place_tensor(case.graph.inputs[name], self._adapter)
            array = input_array(name, placement, dtype, case)
            yield f"    adapter.feeder({case.feed!r}, {aligned}({array}), {dtype!r}),"
        yield ")"

    def _tensors(self, code: Code) -> Iterator[str]:
        case = self._case
        if case.phase.has_gradients:
            array = output_gradient_array(place_tensor(case.graph.output, self._adapter), case)
            yield f"output_gradient = adapter.to_device({array}, {case.values.output_dtype!r})"
        groups = {"variables": code.variables, "fixed": code.fixed, "state": code.state}
        for group, slots in groups.items():
            yield f"{group} = (" if slots else f"{group} = ()"
            for slot in slots:
                yield f"    {self._tensor(slot, code)},  # {slot.symbol}: {slot.name!r}"
            if slots:
                yield ")"
        if code.variables:
            yield "variables = tuple(map(adapter.variable, variables))"
        yield "adapter.sync((variables, fixed, state))"

    def _tensor(self, slot: Slot, code: Code) -> str:
        if slot.kind == "key":
            return f"adapter.random_key({self._case.seed + code.state.index(slot)})"
        if slot.kind == "packed":
            return f"adapter.pack({quantized_weights(slot, self._case)})"
        tensor = f"adapter.to_device({slot_array(slot, self._case)}, {slot.dtype!r})"
        marks = type(self._adapter).constant is not Adapter.constant
        constant = marks and slot.kind != "input" and any(slot is other for other in code.fixed)
        return f"adapter.constant({tensor})" if constant else tensor

    def _call(self, code: Code) -> Iterator[str]:
        case = self._case
        arguments = "variables, fixed, state"
        if case.phase is Phase.FORWARD:
            compile = "compile_in_place" if case.graph.caches else "compile"
            yield f"function = adapter.{compile}({self._network}, {arguments})"
        else:
            arguments += ", output_gradient"
            held = ", ".join(f"{name}={name}" for name in arguments.split(", "))
            yield from ("program = SimpleNamespace(", f"    function={self._network}, {held}", ")")
        if records_each_call(case, self._adapter):
            yield from _SINGLE_USE_BACKWARD.splitlines()
            return
        if not case.phase.runs_forward:
            # The output stays alive, as it does in a run.
            yield "program.output, saved = adapter.record(program)"
            yield "adapter.sync((program.output,))"
            yield "return adapter.backward(program, saved)"
            return
        if case.optimizer != "none":
            optimizer = namespace(asdict(Optimizer(case.optimizer, case.learning_rate)))
            yield f"function = adapter.train(program, {optimizer})"
        elif case.phase is Phase.STEP:
            yield "function = adapter.step(program)"
        if code.state or self._fed or case.optimizer != "none":
            yield from self._stateful_call(code, arguments)
        else:
            partial = self._linker.require("from functools import partial")
            yield f"return {partial}(function, {arguments})"

    def _stateful_call(self, code: Code, arguments: str) -> Iterator[str]:
        yield from ("", "def call():", "    nonlocal variables, fixed, state")
        for group, slots in (("variables", code.variables), ("fixed", code.fixed)):
            for index, slot in enumerate(slots):
                if slot.name in self._fed:
                    fed = f"feeds[{self._fed.index(slot.name)}]()"
                    fed = f"adapter.variable({fed})" if group == "variables" else fed
                    yield f"    {group} = (*{group}[:{index}], {fed}, *{group}[{index + 1}:])"
        yield f"    results = function({arguments})"
        yield "    state = results[-1]"
        if self._case.optimizer != "none":
            yield "    variables = results[1]"
        yield from ("    return results", "", "return call")
