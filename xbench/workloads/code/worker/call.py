"""Make a trial's call of the user's code, and read all that it gave and changed."""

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
from xbench.workloads.code.worker.drawing import Drawn, needs_64_bits
from xbench.workloads.code.worker.exported import as_the_sources
from xbench.workloads.code.worker.generation import timing_first_item
from xbench.workloads.code.worker.loaded import LoadedCode
from xbench.workloads.code.worker.operands import Operands
from xbench.workloads.code.worker.program import FlatCall, OtherOutputs, as_tuple
from xbench.workloads.code.worker.reading import ArrayCollector
from xbench.workloads.code.worker.readout import Readout
from xbench.workloads.code.worker.state import Snapshot


class CodeCall(Work):
    """The whole of a contender, or one call of one of its modules."""

    def __init__(
        self,
        adapter: Adapter,
        code: LoadedCode,
        trial: Trial,
        draw: Callable[..., Drawn],
        module: ModulePath = (),
        watcher: Watcher | None = None,
    ) -> None:
        """`draw(kind)` gives the arguments. For a whole contender it also takes `batch_number`."""
        super().__init__(adapter)
        self.callers = 0 if trial.eager else trial.callers
        self.code, self.trial, self._draw = code, trial, draw
        drawn, arrays = draw(trial.draw), code.arrays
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
        return dict(self._bound.tensors(self.state))

    @property
    def precision(self) -> str:
        return self._bound.precision

    def plain_function(self, *tensors: Any) -> Any:
        """Call the code on these in place of its operands, with its weights as constants."""
        _, args, kwargs = self.operands.drawn.fill(tensors)
        if not self._bound.pure:
            return self._bound.call(*args, **kwargs)
        weights = tuple(self._bound.weights.values())
        return self._bound.call(weights, self._bound.state, *args, **kwargs)[0]

    def draw_batch(self, number: int) -> Drawn:
        return self._draw("usual", batch_number=number)

    def take_batch(self, number: int) -> Call:
        """The built call, on another batch."""
        self.operands.refill(self.draw_batch(number))
        return self.next_call()

    def _note_start(self, draw: Draw) -> None:
        self.readout = Readout(self.code, self.trial, self.operands, self.model_tensors)
        # On other values, code may write where it did not on the usual ones.
        self.read_only = self.operands.read_only if draw == "usual" else {}

    @property
    def runs_as_written(self) -> bool:
        return self.code.runs_as_written(self.adapter, self.trial.effects)

    @property
    def _is_direct(self) -> bool:
        """Whether nothing stands between the clock and the user's function."""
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
        return FlatCall(self._function, self._bound, self.operands, self.code.arrays, self.trial)

    def _wait_for_all(self, output: Any) -> None:
        """Work may also be pending on what the call has left in its arguments or its closure."""
        effects, pending = self.trial.effects, arrays_in(output)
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
        try:
            self._compile_program()
        except OtherOutputs as found:
            self._fit_gradients(found)
            self._compile_program()

    def _fit_gradients(self, found: OtherOutputs | None = None) -> None:
        """Make the outputs' gradients anew, and undo the call that was cut short."""
        if found is None or found.forms is None:
            self.flat.measure(self.state)
        else:
            self.flat.expect(found.forms)
        self.operands.refill(self.operands.drawn)
        self._reset_state()

    def _compile_program(self) -> None:
        # Where tensors record their own history, the user's function is compiled already.
        adapter = self.code.eager if self.code.arrays.by_reference else self.adapter
        program, phase = self.flat.program(self.state), self.trial.phase
        if phase is Phase.STEP:
            self._compiled = adapter.step(program)
        elif phase is Phase.FORWARD:
            arguments = program.variables, program.fixed, program.state
            as_is = self.code.model.compiled
            self._compiled = (
                program.function if as_is else adapter.compile(program.function, *arguments)
            )
        else:
            self._backward = self._backward_call(adapter, program)

    def _backward_call(self, adapter: Adapter, program: Any) -> Call:
        def record() -> None:
            self._recorded, self._saved = adapter.record(program)
            adapter.sync((self._recorded,))

        record()
        if not adapter.single_use_record:
            return adapter.backward(program, self._saved)
        self.prelude = record
        return lambda: adapter.backward(program, self._saved)()

    def _take_operands(self) -> None:
        program = self.flat.program(self.state)
        self._inputs = program.variables, program.fixed
        self._gradient = (program.output_gradient,) if self.trial.phase.has_gradients else ()

    def _flat_call(self) -> Call:
        if not self.trial.phase.runs_forward:
            return self._backward
        self._take_operands()
        count = len(self.state)

        def call() -> Any:
            try:
                results = self._compiled(*self._inputs, self.state, *self._gradient)
            except OtherOutputs as found:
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
        """A contender's private state is its own cache, unless the baseline keeps state too."""
        return self.trial.effects.rewind if self.trial.resets_private else "nothing"

    def _renew(self) -> None:
        if self._rewind == "all":
            self._reset_state()
        elif self._rewind == "numbers" and self.code.private:
            self.code.private.restore_numbers()
        output, self._output = self._output, None
        self.operands.renew(output)
        if not self._is_direct:
            self._take_operands()

    def _reset_state(self) -> None:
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
        """It also sets the state back. Backward stays as it is."""
        if not self.trial.phase.runs_forward:
            return self.build() if self.prelude else self._backward
        drawn, self._output = self._draw(draw), None
        fits = drawn.fits(self.operands.drawn)
        self.operands.refill(drawn)
        self._reset_state()
        if fits and not self._is_direct and self.flat.has_open_sizes:
            self._fit_gradients()
        self._note_start(draw)
        return self.next_call() if fits else self.build()

    def next_call(self) -> Call:
        """The call on the operands as they are now."""
        return self._direct_call(self._function) if self._is_direct else self._flat_call()

    def go_on(self, draw: Draw) -> Call:
        """A further call on other values, from the state that earlier calls have left."""
        kept = self.trial.effects.overwritten.keys() - self.trial.scratch
        self.operands.go_on(self._draw(draw), kept)
        return self.next_call()

    def observe(self) -> dict[str, Array]:
        """Make the trial's calls, and read the last."""
        results = finished(self, self.build())
        for draw in self.trial.then:
            call = self.go_on(draw)
            self.readout.note_new_values()
            results = finished(self, call)
        return self.read(results)

    def gives_view(self, results: Any) -> bool:
        """In a whole contender, a view is an honest saving."""
        if not self.trial.call or self.trial.effects.overwritten:
            return False
        if self.trial.phase.runs_forward:
            made, given = arrays_in(self.output_of(results)), tuple(self.operands.tensors)
        else:
            count = sum(map(self.operands.varies, self.operands.drawn.arrays))
            made, given = arrays_in(tuple(results[:count])), as_tuple(self.flat.output_gradient)
        return any(self.adapter.shares_memory(a, b) for a in made for b in given)

    def output_of(self, results: Any) -> Any:
        """What the user's function returned; or its arrays alone, if a compiler traced it."""
        if self._is_direct:
            return results
        output, _, concrete = self.flat.unpack(results[0], results[-1])
        return output if self.runs_as_written else list(map(concrete, arrays_in(output)))

    def read(self, results: Any) -> dict[str, Array]:
        return self.results(results).packed()

    def results(self, results: Any) -> Results:
        phase, recorder = self.trial.phase, ArrayCollector(self.code.reader)
        output, named, concrete = results, self.operands.filled.named, lambda leaf: leaf
        if not phase.runs_forward:
            output = self._recorded
        elif not self._is_direct:
            output, named, concrete = self.flat.unpack(results[0], results[-1])
        if self.trial.exported:
            output = as_the_sources(output, self.trial.exported)
        axes = {output.name: output.axes for output in self.trial.outputs}
        structure = Structure(
            output=recorder.output(output, concrete, axes),
            arguments=self.readout.changed_arguments(recorder, named, concrete)
            if phase.runs_forward
            else {},
            state=self.readout.state(recorder),
        )
        for label, tensor in recorder.on_device.items():
            self._require_on_device(label, tensor)
        gradients = {}
        if phase.has_gradients:
            gradients = self.readout.gradients(
                results[1] if phase.runs_forward else results, self.flat.weights
            )
        return Results(structure, recorder.arrays | gradients)
