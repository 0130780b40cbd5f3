"""Call the user's code in a worker, and read everything that the call returned and changed."""

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

from xbench.graph.phase import Phase
from xbench.lowering.observation import finished
from xbench.lowering.work import Call, Work
from xbench.ops.base import Array
from xbench.plugin.adapter import Adapter
from xbench.plugin.model import ModulePath, Use, Watcher
from xbench.workloads.code.loading import seed_all
from xbench.workloads.code.nesting import arrays_in
from xbench.workloads.code.results import Results, Structure
from xbench.workloads.code.trial import Draw, Trial
from xbench.workloads.code.weights.values import WeightValues
from xbench.workloads.code.worker.drawing import DrawnArguments, needs_64_bits
from xbench.workloads.code.worker.exported import nested_like_source
from xbench.workloads.code.worker.generation import timing_first_item
from xbench.workloads.code.worker.loaded import LoadedCode
from xbench.workloads.code.worker.operands import Operands
from xbench.workloads.code.worker.program import FlatCall, UnexpectedOutputs, as_tuple
from xbench.workloads.code.worker.reading import ArrayCollector
from xbench.workloads.code.worker.readout import Readout
from xbench.workloads.code.worker.state import Snapshot


class CodeCall(Work):
    """A call of a contender, or of one of its modules, that a worker can build, time and read."""

    def __init__(
        self,
        adapter: Adapter,
        code: LoadedCode,
        trial: Trial,
        draw: Callable[..., DrawnArguments],
        module: ModulePath = (),
        watcher: Watcher | None = None,
    ) -> None:
        """Bind the weights and put the arguments on the device. `draw(kind)` returns the arguments;
        for a whole contender it also takes `batch_number`."""
        super().__init__(adapter)
        self.callers = 0 if trial.eager else trial.callers
        self.code, self.trial, self._draw = code, trial, draw
        drawn = draw(trial.draw)
        arrays = code.arrays
        # What the code has cached may be of other weights, or of another dtype.
        if code.private:
            code.private.restore()
        adapter.begin(trial.precision)
        is_float64 = trial.precision == "float64"
        arrays.begin(
            is_float64 and trial.args_dtype != "float64", is_float64 or needs_64_bits(drawn)
        )
        seed_all(adapter.function_model, trial.seed)
        self.use = Use(
            dtype=trial.precision,
            training=trial.training,
            gradients=trial.phase.has_gradients or trial.autograd != "off",
            step=trial.phase.has_gradients,
            dropout=trial.dropout,
            seed=trial.seed,
            module=module,
            watcher=watcher,
            full_precision=trial.eager or trial.fixed_precision,
            callers=self.callers,
        )
        self._bound = code.model.bind(adapter, WeightValues(trial).weight, self.use)
        self._function, self.state = self._bound.call, self._bound.state
        self.operands = Operands(arrays, drawn, trial)
        if trial.effects.changes_private or trial.state:
            held = {id(tensor) for tensor in self.model_tensors().values()}
            code.private = Snapshot(
                code.model.state_holder(), code.reader, arrays, private=True, skip=held
            )
        self._output: Any = None
        self._first_item_seconds: list[float] = []
        self._functions_of_callers: list[Callable[..., Any]] = []
        self._note_start(trial.draw)
        adapter.sync(
            (tuple(self.operands.tensors), tuple(self._bound.weights.values()), self.state)
        )

    def model_tensors(self) -> dict[str, Any]:
        """Return the model's weights and buffers as they are now, by name."""
        return dict(self._bound.tensors(self.state))

    @property
    def precision(self) -> str:
        return self._bound.precision

    def plain_function(self, *tensors: Any) -> Any:
        """Call the user's code on `tensors` in place of its operands, with constant weights."""
        _, args, kwargs = self.operands.drawn.fill(tensors)
        if not self._bound.pure:
            return self._bound.call(*args, **kwargs)
        weights = tuple(self._bound.weights.values())
        return self._bound.call(weights, self._bound.state, *args, **kwargs)[0]

    def draw_batch(self, number: int) -> DrawnArguments:
        return self._draw("usual", batch_number=number)

    def take_batch(self, number: int) -> Call:
        """Load batch `number` into the operands, and return the built call for it."""
        self.operands.refill(self.draw_batch(number))
        return self.next_call()

    def _note_start(self, draw: Draw) -> None:
        """Record the current arguments and state, to detect what the next call changes."""
        self.readout = Readout(self.code, self.trial, self.operands, self.model_tensors)
        # On other values, code may write where it did not on the usual ones.
        self.read_only = self.operands.read_only if draw == "usual" else {}

    @property
    def runs_as_written(self) -> bool:
        return self.code.runs_as_written(self.adapter, self.trial.effects)

    @property
    def _is_direct(self) -> bool:
        """True if the user's function is timed as it is, without a flat program around it."""
        return self.runs_as_written and self.trial.phase is Phase.FORWARD and not self._bound.pure

    def build(self) -> Call:
        code = self.code
        if code.arrays.by_reference and not code.model.compiled:
            self._function = self.adapter.compile(self._bound.call)
        if self.callers:
            self.begin_caller()
            make = self._bound.new_call or (lambda: self._function)
            others = (make() for _ in range(self.callers - 1))
            self._functions_of_callers = [self._function, *others]
        needs_renewal = self.operands.needs_renewal or self._rewind != "nothing"
        if needs_renewal and self.trial.phase.runs_forward:
            self.prelude = self._renew
        if self.trial.phase is Phase.FORWARD and self.runs_as_written:
            self.compiles_ahead = False
        if self._is_direct:
            if not code.arrays.by_reference:
                self.sync = self._wait_for_all
            return self._direct_call(self._function)
        self.flat = self.flat_call()
        self._compile()
        return self._flat_call()

    def flat_call(self) -> FlatCall:
        """Wrap the user's call as a function of flat tuples, which an adapter can compile."""
        return FlatCall(self._function, self._bound, self.operands, self.code.arrays, self.trial)

    def _wait_for_all(self, output: Any) -> None:
        """Wait for the output, and for any arrays that the call left in its arguments or
        closure."""
        effects = self.trial.effects
        pending = arrays_in(output)
        if effects.spoils_arguments:
            pending += arrays_in(self.operands.filled.named)
        if effects.keeps_state and self.code.private:
            pending += arrays_in(self.code.private.replaced_items())
        if effects.consumed or effects.keeps_state:
            pending = tuple(a for a in pending if not self.code.arrays.is_deleted(a))
        self.adapter.sync(pending)

    def calls_of_callers(self) -> list[Call]:
        if self._is_direct:
            return list(map(self._direct_call, self._functions_of_callers))
        return [self._flat_call()] * self.callers

    def take_readings(self) -> dict[str, float | None]:
        if not self._first_item_seconds:
            return {}
        seconds = median(self._first_item_seconds)
        self._first_item_seconds.clear()
        return {"first_item_seconds": seconds}

    def _direct_call(self, function: Callable[..., Any]) -> Call:
        """Return a call of `function` on the operands, with as little overhead as possible."""
        operands = self.operands
        if not (self.prelude or self.trial.effects.yields):
            return partial(function, *operands.filled.args, **operands.filled.kwargs)
        feeds_back = bool(self.trial.effects.consumed)

        def call() -> Any:
            _, args, kwargs = operands.filled
            output = function(*args, **kwargs)
            if feeds_back:
                self._output = output
            return output

        if self.trial.effects.yields:
            return timing_first_item(call, self._wait_for_item, self._first_item_seconds)
        return call

    def _wait_for_item(self, item: Any) -> None:
        self.adapter.sync(arrays_in(item))

    def _compile(self) -> None:
        """Compile the flat program, and retry once if its outputs have unexpected shapes."""
        try:
            self._compile_program()
        except UnexpectedOutputs as found:
            self._fit_gradients(found)
            self._compile_program()

    def _fit_gradients(self, found: UnexpectedOutputs | None = None) -> None:
        """Remake the output gradients to fit the real outputs, and undo the interrupted call."""
        if found is None or found.specs is None:
            self.flat.measure(self.state)
        else:
            self.flat.expect(found.specs)
        self.operands.refill(self.operands.drawn)
        self._reset_state()

    def _compile_program(self) -> None:
        # Where tensors record their own history, the user's function is compiled already.
        adapter = self.code.eager if self.code.arrays.by_reference else self.adapter
        program = self.flat.program(self.state)
        phase = self.trial.phase
        if phase is Phase.STEP:
            self._compiled = adapter.step(program)
        elif phase is Phase.FORWARD:
            arguments = program.variables, program.fixed, program.state
            if self.code.model.compiled:
                self._compiled = program.function
            else:
                self._compiled = adapter.compile(program.function, *arguments)
        else:
            self._backward = self._backward_call(adapter, program)

    def _backward_call(self, adapter: Adapter, program: Any) -> Call:
        """Run the forward pass, and return a call of the backward pass alone."""

        def record() -> None:
            self._recorded, self._saved = adapter.record(program)
            adapter.sync((self._recorded,))

        record()
        if not adapter.single_use_record:
            return adapter.backward(program, self._saved)
        self.prelude = record
        return lambda: adapter.backward(program, self._saved)()

    def _take_operands(self) -> None:
        """Point the compiled call at the current input tensors and output gradient."""
        program = self.flat.program(self.state)
        self._inputs = program.variables, program.fixed
        self._gradient = (program.output_gradient,) if self.trial.phase.has_gradients else ()

    def _flat_call(self) -> Call:
        """Return a call of the compiled program that carries the state from call to call."""
        if not self.trial.phase.runs_forward:
            return self._backward
        self._take_operands()
        count = len(self.state)

        def call() -> Any:
            try:
                results = self._compiled(*self._inputs, self.state, *self._gradient)
            except UnexpectedOutputs as found:
                self._fit_gradients(found)
                self._compile()
                self._take_operands()
                results = self._compiled(*self._inputs, self.state, *self._gradient)
            if count:
                self.state = results[-1][:count]
            return results

        return call

    @property
    def _rewind(self) -> str:
        """How much of the code's closure and attributes is reset before each call. Nothing is,
        unless the baseline keeps state too: a contender's private state is then its own cache."""
        return self.trial.effects.rewind if self.trial.resets_private else "nothing"

    def _renew(self) -> None:
        """Restore the state and the operands that the last call changed, outside the clock."""
        if self._rewind == "all":
            self._reset_state()
        elif self._rewind == "numbers" and self.code.private:
            self.code.private.restore_numbers()
        output, self._output = self._output, None
        self.operands.renew(output)
        if not self._is_direct:
            self._take_operands()

    def _reset_state(self) -> None:
        """Restore the model's state, except random keys, and any private state that counts."""
        if self.trial.resets_private and self.code.private:
            self.code.private.restore()
        self._bound.restore()
        # Random keys go on from where they are, so that dropout differs from call to call.
        first = self._bound.state
        reported = set(map(id, self._bound.tensors(first).values())) if first else set()
        self.state = tuple(
            start if id(start) in reported or "float" in self.adapter.dtype_of(start) else latest
            for start, latest in zip(first, self.state, strict=True)
        )

    def refill(self, draw: Draw) -> Call:
        """Return the call on another draw of inputs, with its state reset. A backward pass keeps
        its inputs."""
        if not self.trial.phase.runs_forward:
            return self.build() if self.prelude else self._backward
        drawn = self._draw(draw)
        self._output = None
        fits = drawn.fits(self.operands.drawn)
        self.operands.refill(drawn)
        self._reset_state()
        if fits and not self._is_direct and self.flat.has_open_sizes:
            self._fit_gradients()
        self._note_start(draw)
        return self.next_call() if fits else self.build()

    def next_call(self) -> Call:
        """Return the built call on the operands as they are now."""
        return self._direct_call(self._function) if self._is_direct else self._flat_call()

    def continue_with(self, draw: Draw) -> Call:
        """Return a further call on other values, from the state that earlier calls have left."""
        kept = self.trial.effects.overwritten.keys() - self.trial.scratch
        self.operands.continue_with(self._draw(draw), kept)
        return self.next_call()

    def observe(self) -> dict[str, Array]:
        """Make the first call and any further ones that the trial lists, and read the last."""
        results = finished(self, self.build())
        for draw in self.trial.then:
            call = self.continue_with(draw)
            self.readout.note_new_values()
            results = finished(self, call)
        return self.read(results)

    def gives_view(self, results: Any) -> bool:
        """Return whether a single module's result shares memory with an operand. For a whole
        contender this is always False, since a view is a fair saving there."""
        if not self.trial.call or self.trial.effects.overwritten:
            return False
        if self.trial.phase.runs_forward:
            made = arrays_in(self.output_of(results))
            given = tuple(self.operands.tensors)
        else:
            count = sum(map(self.operands.varies, self.operands.drawn.arrays))
            made = arrays_in(tuple(results[:count]))
            given = as_tuple(self.flat.output_gradient)
        return any(self.adapter.shares_memory(a, b) for a in made for b in given)

    def output_of(self, results: Any) -> Any:
        """Return the output of the user's function, or only its arrays if a compiler traced it."""
        if self._is_direct:
            return results
        output, _, concrete = self.flat.unpack(results[0], results[-1])
        return output if self.runs_as_written else list(map(concrete, arrays_in(output)))

    def read(self, results: Any) -> dict[str, Array]:
        return self.results(results).packed()

    def results(self, results: Any) -> Results:
        """Bring a call's output, changed arguments, state and gradients to the host."""
        phase = self.trial.phase
        collector = ArrayCollector(self.code.reader)
        output, named, concrete = results, self.operands.filled.named, lambda leaf: leaf
        if not phase.runs_forward:
            output = self._recorded
        elif not self._is_direct:
            output, named, concrete = self.flat.unpack(results[0], results[-1])
        if self.trial.exported:
            output = nested_like_source(output, self.trial.exported)
        axes = {output.name: output.axes for output in self.trial.outputs}
        structure = Structure(
            output=collector.output(output, concrete, axes),
            arguments=self.readout.changed_arguments(collector, named, concrete)
            if phase.runs_forward
            else {},
            state=self.readout.state(collector),
        )
        for label, tensor in collector.on_device.items():
            self._require_on_device(label, tensor)
        gradients = {}
        if phase.has_gradients:
            gradients = self.readout.gradients(
                results[1] if phase.runs_forward else results, self.flat.weights
            )
        return Results(structure, collector.arrays | gradients)
