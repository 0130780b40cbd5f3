"""Answer the main process's requests in the worker that holds one contender."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp

from xbench.engine.workers import messages as m
from xbench.engine.workers.arrays import save_array
from xbench.engine.workers.concurrency import ConcurrentTimer
from xbench.engine.workers.session import Session
from xbench.errors import Unsupported
from xbench.graph.codec import Json, Ops
from xbench.graph.phase import Phase
from xbench.lowering.backend import Backend
from xbench.lowering.observation import observe
from xbench.lowering.work import Work
from xbench.ops.base import Array
from xbench.plugin.adapter import Adapter
from xbench.plugin.discovery import Plugins
from xbench.plugin.framework import EAGER
from xbench.plugin.model import Model, Watcher
from xbench.plugin.runtime import ModelFile
from xbench.plugin.settings import Settings
from xbench.spec.user_code import located
from xbench.workloads.code.inspection import imported_since
from xbench.workloads.code.lines.following import (
    SourceFilter,
    TraceEvent,
    count_runs,
    following_lines,
)
from xbench.workloads.code.lines.messages import LineProfile, ProfileLines
from xbench.workloads.code.lines.profiling import definition_of, profile_lines
from xbench.workloads.code.loading import Source, load
from xbench.workloads.code.runtimes.in_worker import convert, footprint, run_batches
from xbench.workloads.code.runtimes.messages import Convert, MeasureFootprint, RunBatches
from xbench.workloads.code.trial import (
    Draw,
    Effects,
    Loaded,
    LoadModel,
    Survey,
    Surveyed,
    Trace,
    Traced,
    Trial,
    Weights,
)
from xbench.workloads.code.worker.call import CodeCall
from xbench.workloads.code.worker.callers import require_thread_safety
from xbench.workloads.code.worker.describing import DescribeCall, describe_call
from xbench.workloads.code.worker.drawing import DrawnArguments, draw_arguments, needs_64_bits
from xbench.workloads.code.worker.effects import survey
from xbench.workloads.code.worker.exported import for_export
from xbench.workloads.code.worker.loaded import LoadedCode
from xbench.workloads.code.worker.operands import Operands
from xbench.workloads.code.worker.reading import Reader
from xbench.workloads.code.worker.tracing import CapturedCall, Tracer

# The attributes that are copied from the model into the reply to LoadModel.
_MODEL_ATTRIBUTES = (
    "training",
    "holds_modes",
    "unbiased_variance",
    "strided",
    "compiled",
)


@contextmanager
def _unsupported_on_error(tentative: bool) -> Iterator[None]:
    """If `tentative`, turn any error into Unsupported, which does not end the worker."""
    try:
        yield
    except Exception as error:
        if tentative:
            raise Unsupported(located(error)) from None
        raise


class RaceSession(Session):
    """The worker's side of a race: it loads one contender, and answers requests to run it."""

    def __init__(
        self, backend: Backend, settings: Settings, ops: Ops, folder: Path, source: Json
    ) -> None:
        super().__init__(backend, settings, ops, folder)
        self._source = Source(**source)
        self._code: LoadedCode | None = None
        self._first_modules = set(sys.modules)
        self._first_description = self._adapter.describe()
        # The trial that was traced, and the arguments of each module call in it, by index.
        self._captured: tuple[Trial, dict[int, CapturedCall]] | None = None

    def described(self, error: Exception) -> str:
        return located(error)

    def answer(self, request: m.Message) -> m.Message:  # type: ignore[override]
        if isinstance(request, LoadModel):
            return self._save_weights(request.trial)
        if isinstance(request, Survey):
            with _unsupported_on_error(request.trial.tentative):
                found = self._survey(request.trial)
            return found.model_copy(update={"files": imported_since(self._first_modules)[1]})
        if isinstance(request, ProfileLines):
            return self._profile_lines(request.case)
        if isinstance(request, DescribeCall):
            if request.trial.exported or request.trial.callers:
                raise Unsupported("a script neither exports a model nor has several callers")
            return describe_call(
                self._whole_call(self._adapter, request.trial), request.has_args_function
            )
        if isinstance(request, Convert):
            return convert(request, self._whole_call(self._eager, request.trial), self._folder)
        if isinstance(request, RunBatches):
            return run_batches(request, self._call_for(request.trial), self._folder)
        if isinstance(request, MeasureFootprint):
            return footprint(request.trial, self._call_for)
        if isinstance(request, Trace):
            tracer = self._traced(request.trial, capture=False, activate=request.activate)
            # A framework's own files are left out, since its version identifies them.
            source = SourceFilter(self._adapter.line_profiler())
            files = [file for file in tracer.files if not source.is_framework_file(file)]
            return Traced(calls=tracer.calls, activated=tracer.activated, files=sorted(files))
        if isinstance(request, m.Recheck):
            self._kept.clear()  # The check needs the state as it was at first.
            if isinstance(self._timer, ConcurrentTimer) and isinstance(self._runnable, CodeCall):
                require_thread_safety(self._runnable, self._timer.latest_results)
        trial = request.case.get("trial", {}) if isinstance(request, m.SideRun) else {}
        with _unsupported_on_error(trial.get("tentative", False)):
            return super().answer(request)

    @cached_property
    def _eager(self) -> Adapter:
        """The target's adapter in eager mode, or its usual one if the framework has no such
        mode."""
        settings = self._adapter.settings
        if settings.mode == EAGER or EAGER not in self._backend.framework.modes:
            return self._adapter
        return self._backend.adapter_class(replace(settings, mode=EAGER))

    def _loaded(self, trial: Trial) -> LoadedCode:
        """Load the user's code, or reuse it if the file and the weights' shapes are unchanged. A
        model that sizes its weights from its inputs is thus rebuilt for other shapes."""
        shapes = {name: weight.shape for name, weight in trial.match.own.described.items()}
        code, source = self._code, self._source
        if (
            code
            and code.file == trial.model_file
            and shapes == {w.name: w.shape for w in code.model.weights()}
        ):
            return code
        if trial.model_file:
            source = Source(
                name=source.name, where=trial.model_file, is_model_file=True, plugins=source.plugins
            )
        adapter = self._eager
        adapter.begin("float32")
        model, _ = load(source, adapter.function_model)
        sys.path += [folder for folder in trial.arguments.folders if folder not in sys.path]
        arrays = adapter.arrays(adapter)
        plain = Trial(arguments=trial.arguments, exported=trial.exported)
        drawn = self._drawn(plain, model, "usual")
        arrays.begin(False, needs_64_bits(drawn))
        _, args, kwargs = Operands(arrays, drawn, plain).filled
        model.build(args, kwargs)
        model.weights()
        reader = Reader(adapter, self._backend.framework.name, Plugins(self._source.plugins))
        now = self._adapter.describe()
        changed = {key: now[key] for key in now if now[key] != self._first_description.get(key)}
        self._code = LoadedCode(model, adapter, arrays, reader, None, trial.model_file, changed)
        return self._code

    def _drawn(
        self, trial: Trial, model: Model, draw: Draw, batch_number: int = 0
    ) -> DrawnArguments:
        """Draw a trial's arguments on the host, in the form that the model or its export takes."""
        trial = trial.but(batch_number=batch_number) if batch_number else trial
        layout = self._adapter.settings.layout
        drawn = draw_arguments(trial, draw, model, layout, self._source.name)
        return for_export(drawn, model) if trial.exported else drawn

    def _save_weights(self, trial: Trial) -> Loaded:
        """Load the model, save each weight to a file, and describe the model to the main
        process."""
        code = self._loaded(trial)
        model = code.model
        described = {weight.name: weight for weight in model.weights()}
        folder = Path(mkdtemp(dir=self._folder))
        files = {name: str(folder / f"{number}.npy") for number, name in enumerate(described)}
        for name, file in files.items():
            save_array(file, code.model.read(name))
        return Loaded(
            weights=Weights(described=described, files=files),
            by_reference=code.arrays.by_reference,
            model_files=list(map(str, model.files())) if isinstance(model, ModelFile) else [],
            changed_settings=code.changed_settings,
            # An export's output is given the structure of its source's.
            flat_outputs=model.flat_outputs and not trial.exported,
            **{name: getattr(model, name) for name in _MODEL_ATTRIBUTES},
        )

    def _whole_call(
        self, adapter: Adapter, trial: Trial, watcher: Watcher | None = None
    ) -> CodeCall:
        """Prepare a call of the whole contender, and not of one of its modules."""
        code = self._loaded(trial)
        draw = partial(self._drawn, trial, code.model)
        return CodeCall(adapter, code, trial, draw, watcher=watcher)

    def _call_for(self, trial: Trial) -> CodeCall:
        return self._whole_call(self._eager if trial.eager else self._adapter, trial)

    def _survey(self, trial: Trial) -> Surveyed:
        """Call the code eagerly to learn its side effects, and see whether a compiler can trace
        it."""
        watching = trial.effects.model_copy(update={"changes_private": True, "yields": False})
        found = survey(self._whole_call(self._eager, trial.but(effects=watching)))
        if not (found.effects.changes_private or trial.effects.changes_private):
            self._loaded(trial).private = None
        if trial.phase is not Phase.FORWARD:
            return found
        if self._loaded(trial).runs_as_written(self._adapter, found.effects):
            return found.model_copy(update={"untraceable": None})
        if found.untraceable:
            return found
        call = self._whole_call(self._adapter, trial.but(effects=found.effects))
        program = call.flat_call().program(call.state)
        arguments = program.variables, program.fixed, program.state
        cause = call.code.arrays.why_untraceable(program.function, *arguments)
        return found.model_copy(update={"untraceable": cause})

    def _profile_lines(self, case: Json) -> LineProfile:
        code = self._loaded(Trial(**case["trial"]))
        traced: list[TraceEvent] = []
        with ExitStack() as tracing:
            # Compiled code runs its Python lines only while it is traced, so they are counted then.
            if not code.arrays.by_reference:
                source = SourceFilter(self._adapter.line_profiler())
                traced = tracing.enter_context(following_lines(source))
            super().answer(m.Build(case=case))
            super().answer(m.Call())
        entry = None if case["trial"]["call"] else definition_of(code.model.signature())
        return profile_lines(self._timer, self._adapter.line_profiler(), count_runs(traced), entry)

    def _traced(self, trial: Trial, capture: bool, activate: list[int]) -> Tracer:
        """Run one eager forward pass, and return the tracer that recorded its module calls."""
        code = self._loaded(trial)
        tracer = Tracer(code.reader, capture, activate)
        whole = trial.but(phase=Phase.FORWARD, outputs=[], call=0, state={})
        call = self._whole_call(self._eager, whole, tracer)
        run = call.build()
        tracer.call((), code.model.code, call.operands.tensors, {}, lambda: call.output_of(run()))
        return tracer

    def _prepared(self, case: Json) -> Work:
        if "trial" not in case:
            return super()._prepared(case)
        trial = Trial(**case["trial"])
        adapter = self._eager if trial.eager else self._adapter
        if not trial.call:
            return self._whole_call(adapter, trial)
        captured = self._captures(trial)[trial.call]
        # A backward row replays what forward recorded, so it writes to no input.
        writes = captured.writes if trial.phase.runs_forward else {}
        trial = trial.but(effects=Effects(overwritten=writes), state={}, by_value=[])
        draw = partial(captured.drawn, trial)
        return CodeCall(adapter, self._loaded(trial), trial, draw, captured.path)

    def _observed(self, case: Json, calls: int) -> dict[str, Array]:
        work = self._prepared(case)
        return work.observe() if isinstance(work, CodeCall) else observe(work, calls)

    def _captures(self, trial: Trial) -> dict[int, CapturedCall]:
        """Return the arguments of each module call, by index, from a cached forward pass in the
        model's own dtype with dropout off."""
        real = Trial(
            own_dtype=trial.own_dtype,
            dtype=trial.own_dtype,
            precision=trial.own_dtype,
            arguments=trial.arguments,
            args_dtype=trial.args_dtype,
            match=trial.match,
            effects=trial.effects,
            training=trial.training,
            autograd=trial.autograd,
            dropout=False,
        )
        if not self._captured or self._captured[0] != real:
            self._captured = real, self._traced(real, capture=True, activate=[]).captured
        return self._captured[1]
