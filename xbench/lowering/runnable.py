"""Put a case's tensors on the device, and build the call that is checked and timed."""

from dataclasses import replace
from functools import partial
from typing import Any

from xbench.graph.dtypes import representable
from xbench.graph.phase import Phase
from xbench.graph.values import Draw, Values
from xbench.lowering.case import Case
from xbench.lowering.codegen import EMPTY, Kernels, Slot, generate, input_dtype, kind_dtype
from xbench.lowering.faults import Fault
from xbench.lowering.feeding import make_feeders
from xbench.lowering.packing import quantized
from xbench.lowering.placement import Placement, place_tensor
from xbench.lowering.work import (
    CACHE_COPIED,
    OUTPUT,
    WIDENED,
    Call,
    Work,
    WrongTensor,
    gradient_label,
    update_label,
)
from xbench.ops.base import Array
from xbench.plugin.adapter import Adapter, Function, Optimizer, Program

_OUTPUT_GRADIENT = "the output's gradient"
_MAX_QUEUED_BYTES = 2**30


class Runnable(Work):
    """Runs a case of one input shape on one adapter. The constructor moves the case's tensors to
    the device."""

    def __init__(
        self, case: Case, adapter: Adapter, kernels: Kernels, variants: Kernels = EMPTY
    ) -> None:
        super().__init__(adapter)
        self.case = case
        adapter.begin(case.dtype)
        self._values = case.values
        # This keeps the backward call as first built, while a check uses another output gradient.
        self._original_backward: tuple[Program, Any, Call] | None = None
        self.feeders = {} if case.feed == "resident" else make_feeders(case, adapter)
        if not case.graph.nodes:
            return
        self.code = generate(case, adapter, kernels, variants)
        self._output_placement = place_tensor(case.graph.output, adapter)
        output_gradient = None
        if case.phase.has_gradients:
            array = self._output_placement.to_target(self._values.output_gradient())
            output_gradient = adapter.to_device(array, self._values.output_dtype)
            self.read_only[_OUTPUT_GRADIENT] = output_gradient
        self._program = Program(
            self.code.function(),
            tuple(map(self._variable, self.code.variables)),
            tuple(map(self._fixed_tensor, self.code.fixed)),
            tuple(map(self._tensor, self.code.state)),
            output_gradient,
        )
        adapter.sync((self._program.variables, self._program.fixed, self._program.state))
        self._prepare_backward()

    def calls_per_sync(self) -> int | None:
        case = self.case
        if self.feeders:  # A queued copy would overlap with the call before it.
            return 1
        # A call may use up the weights and caches that the last one returned.
        if self.adapter.runs_in_order or case.optimizer != "none" or case.graph.caches:
            return super().calls_per_sync()
        return max(_MAX_QUEUED_BYTES // case.bytes, 1)

    def _prepare_backward(self) -> None:
        if not self.case.phase.runs_forward:
            self._record()
            self.prelude = self._record if self.adapter.single_use_record else None

    def _record(self) -> None:
        """Run forward once, and keep what the backward call needs."""
        self._recorded_output, self._saved = self.adapter.record(self._program)
        self.adapter.sync((self._recorded_output,))

    def _variable(self, slot: Slot) -> Any:
        tensor = self._tensor(slot)
        if self.case.optimizer == "none":
            self.read_only[slot.name] = tensor
        variable = self.adapter.variable(tensor)
        return variable if slot.kind == "input" else self.adapter.weight(variable)

    def _fixed_tensor(self, slot: Slot) -> Any:
        if slot.kind == "packed":
            return self.adapter.pack(quantized(slot, self._values))
        tensor = self._tensor(slot)
        held = (
            tensor if slot.kind == "input" else self.adapter.weight(self.adapter.constant(tensor))
        )
        if held is tensor:
            self.read_only[slot.name] = tensor
        return held

    def _tensor(self, slot: Slot) -> Any:
        if slot.kind == "key":
            return self.adapter.random_key(self.case.seed + self.code.state.index(slot))
        if slot.constant is not None:
            array = representable(slot.constant, slot.dtype)
        elif slot.kind == "input":
            array = self._values.input(slot.name)
        else:
            array = self._values.weight(slot.name)
        return self.adapter.to_device(slot.placement.to_target(array), slot.dtype)

    def build(self) -> Call:
        self._call = self._build_call()
        return self._call

    def _build_call(self) -> Call:
        case, adapter = self.case, self.adapter
        if not case.graph.nodes:
            calls = [feeder.call for feeder in self.feeders.values()]
            return lambda: tuple([call() for call in calls])
        program = self._program
        if self.prelude:
            return lambda: adapter.backward(program, self._saved)()
        if not case.phase.runs_forward:
            return adapter.backward(program, self._saved)
        self._arguments: list[Any] = [program.variables, program.fixed, program.state]
        if case.phase is Phase.STEP:
            self._arguments.append(program.output_gradient)
        self._function = self._compiled()
        return self._bind_arguments()

    def _compiled(self) -> Function:
        case, adapter, program = self.case, self.adapter, self._program
        if case.phase is Phase.FORWARD:
            compile = adapter.compile_in_place if case.graph.caches else adapter.compile
            return compile(program.function, program.variables, program.fixed, program.state)
        if case.optimizer == "none":
            return adapter.step(program)
        return adapter.train(program, Optimizer(case.optimizer, case.learning_rate))

    def _bind_arguments(self) -> Call:
        if not self._program.state and not self.feeders and self.case.optimizer == "none":
            return partial(self._function, *self._arguments)
        return self._stateful_call(self._function, self._arguments)

    def refill(self, draw: Draw) -> Call:
        adapter = self.adapter
        values = replace(self.case, draw=draw).values
        if not self.case.phase.runs_forward:
            return self._refill_backward(values)
        for name, feeder in self.feeders.items():
            feeder.host[...] = feeder.placement.to_target(values.input(name))
        if self.feeders:
            return self._call
        for group, slots in enumerate((self.code.variables, self.code.fixed)):
            held = list(self._arguments[group])
            for index, slot in enumerate(slots):
                if slot.kind == "input":
                    array = slot.placement.to_target(values.input(slot.name))
                    new = adapter.overwrite(held[index], array, slot.dtype)
                    if slot.name in self.read_only:
                        self.read_only[slot.name] = new
                    is_new_variable = group == 0 and new is not held[index]
                    held[index] = adapter.variable(new) if is_new_variable else new
            self._arguments[group] = tuple(held)
        return self._bind_arguments()

    def _refill_backward(self, values: Values) -> Call:
        """Return the backward call with the output gradient of `values`."""
        program = self._program
        if values.negated or not self._original_backward:
            array = self._output_placement.to_target(values.output_gradient())
            new = self.adapter.overwrite(program.output_gradient, array, values.output_dtype)
            if new is not program.output_gradient:  # The recording may hold the old gradient.
                self._original_backward = self._original_backward or (
                    program,
                    self._saved,
                    self._call,
                )
                self._program = replace(program, output_gradient=new)
                self._record()
                self.build()
        else:  # A call that is built anew might compile while it is timed.
            self._program, self._saved, self._call = self._original_backward
        self.read_only[_OUTPUT_GRADIENT] = self._program.output_gradient
        return self._call

    @property
    def statistics(self) -> set[str]:
        state = self.code.state if self.case.graph.nodes else ()
        # A cache is written at the same positions each time, so every call can show it.
        return {update_label(s.name) for s in state if s.name not in self.case.graph.caches}

    def flags(self) -> set[str]:
        ops = {node.op.kernel_name: node.op for node in self.case.graph.nodes}
        return {
            CACHE_COPIED if op.cache_weights else WIDENED
            for kernel, op in ops.items()
            if (op.cache_weights or op.quantization_scheme) and self.adapter.copies(kernel)
        }

    def _stateful_call(self, function: Function, arguments: list[Any]) -> Call:
        """Return a call that feeds fresh inputs, and hands its new state on to the next call."""
        trains = self.case.optimizer != "none"
        fed = [
            (group, index, self.feeders[slot.name].call)
            for group, slots in enumerate((self.code.variables, self.code.fixed))
            for index, slot in enumerate(slots)
            if slot.name in self.feeders
        ]

        # `arguments` holds the variables (group 0), the fixed tensors (1) and the state (2).
        def call() -> Any:
            for group, index, feed in fed:
                tensor = feed() if group else self.adapter.variable(feed())
                held = arguments[group]
                arguments[group] = (*held[:index], tensor, *held[index + 1 :])
            results = function(*arguments)
            arguments[2] = results[-1]
            if trains:
                arguments[0] = results[1]
            return results

        return call

    def gives_view(self, results: Any) -> bool:
        nodes, phase = self.case.graph.nodes, self.case.phase
        if len(nodes) != 1 or not nodes[0].op.may_be_free or phase is Phase.STEP:
            return False
        made = results[:1] if phase.runs_forward else results
        shares = self.adapter.shares_memory
        return any(shares(tensor, held) for tensor in made for held in self.read_only.values())

    def read(self, results: Any) -> dict[str, Array]:
        case, graph = self.case, self.case.graph
        if not graph.nodes:
            return {
                name: self._fetch(
                    name,
                    tensor,
                    feeder.placement,
                    graph.inputs[name].shape,
                    input_dtype(case, name, self.adapter),
                )
                for (name, feeder), tensor in zip(self.feeders.items(), results, strict=True)
            }
        gradients: tuple[Any, ...]
        state: tuple[Any, ...]
        if case.phase is Phase.FORWARD:
            output, state = results
            gradients = ()
        elif case.phase is Phase.STEP:
            output, gradients, state = results
        else:
            output, gradients, state = self._recorded_output, results, ()
        if len(gradients) != len(self.code.variables):
            raise WrongTensor(
                f"{len(gradients)} gradients for {len(self.code.variables)} variables"
            )
        if case.phase.runs_forward and len(state) != len(self.code.state):
            raise WrongTensor(f"{len(state)} tensors of state for {len(self.code.state)}")
        label = gradient_label if case.optimizer == "none" else update_label
        found = [(label(s.name), s, t) for s, t in zip(self.code.variables, gradients, strict=True)]
        found += [
            (update_label(slot.name), slot, tensor)
            for slot, tensor in zip(self.code.state, state, strict=False)
            if slot.kind == "weight"
        ]
        kind = graph.output.kind
        floats = kind == "float"
        arrays = {
            OUTPUT: self._fetch(
                OUTPUT,
                output,
                self._output_placement,
                graph.output.shape,
                self._values.output_dtype if floats else kind_dtype(case, kind, self.adapter),
            )
        }
        for name, slot, tensor in found:
            shape = (graph.inputs if slot.kind == "input" else graph.weights)[slot.name].shape
            arrays[name] = self._fetch(name, tensor, slot.placement, shape, slot.dtype)
        return arrays

    def _fetch(
        self, label: str, tensor: Any, placement: Placement, shape: tuple[int, ...], dtype: str
    ) -> Array:
        """Copy a result to the host, with its axes in the written order. Raises WrongTensor if it
        is missing or has the wrong shape, dtype or device."""
        adapter = self.adapter
        if tensor is None:
            raise WrongTensor(f"{label} is missing")
        array = adapter.to_host(tensor)
        for quality, found, expected in (
            (Fault.SHAPE, list(array.shape), list(placement.shape(shape))),
            (Fault.DTYPE, adapter.dtype_of(tensor), dtype),
        ):
            if found != expected:
                raise WrongTensor(f"{label} has {quality} {found}, not {expected}", quality)
        self._require_on_device(label, tensor)
        return placement.from_target(array)
