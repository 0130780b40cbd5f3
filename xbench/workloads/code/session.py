"""A contender's worker."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from xbench.engine.workers import messages as m
from xbench.engine.workers.arrays import save_array
from xbench.engine.workers.session import Session
from xbench.graph.codec import Json, Ops
from xbench.graph.phase import Phase
from xbench.lowering.backend import Backend
from xbench.lowering.work import Work
from xbench.plugin.adapter import Adapter, Unsupported
from xbench.plugin.framework import EAGER, Settings
from xbench.plugin.model import Model
from xbench.spec.user_code import located
from xbench.workloads.code.loading import Source, load
from xbench.workloads.code.nesting import Arguments, arguments_for, mapped
from xbench.workloads.code.runnable import CodeRunnable, operand_of
from xbench.workloads.code.tracing import Captured, Tracer
from xbench.workloads.code.trial import Load, Loaded, Trace, Traced, Trial, Weights
from xbench.workloads.code.values import TrialValues


class RaceSession(Session):
    def __init__(
        self, backend: Backend, settings: Settings, ops: Ops, folder: Path, source: Json
    ) -> None:
        super().__init__(backend, settings, ops, folder)
        self._source = Source(**source)
        self._loaded: tuple[Model, Arguments] | None = None
        self._captured: dict[int, Captured] = {}

    def described(self, error: Exception) -> str:
        return located(error)

    def answer(self, request: m.Message) -> m.Message:  # type: ignore[override]
        if isinstance(request, Load):
            return self._save_weights(request.trial)
        if isinstance(request, m.Recheck):
            self._kept.clear()  # the check needs running statistics as they were at first
        trial = request.case.get("trial") if isinstance(request, m.SideRun) else None
        try:
            if not isinstance(request, Trace):
                return super().answer(request)
            tracer = self._traced(request.trial, Tracer(self._adapter, False, request.activate))
            return Traced(calls=tracer.calls, activated=tracer.activated)
        except Exception as error:
            if trial and trial["tentative"]:
                raise Unsupported(located(error)) from None
            raise

    @cached_property
    def _eager(self) -> Adapter:
        settings = self._adapter.settings
        if settings.mode == EAGER or EAGER not in self._backend.framework.modes:
            return self._adapter
        return self._backend.adapter_class(replace(settings, mode=EAGER))

    def _model(self, trial: Trial) -> tuple[Model, Arguments]:
        if not self._loaded:
            adapter, values = self._eager, TrialValues(trial.but(nudge=0.0))
            adapter.begin("float32")
            model = load(self._source, adapter.function_model)
            arguments = arguments_for(model.signature(), trial.inputs, self._source.name)
            tensors = []
            for one in trial.inputs:
                operand = operand_of(one, trial.but(precision="float32"), adapter, model)
                array = operand.placement.to_target(values.input(one))
                tensors.append(adapter.to_device(array, operand.dtype))
            model.build(*mapped(arguments, lambda slot: tensors[slot.index]))
            model.weights()
            self._loaded = model, arguments
        return self._loaded

    def _save_weights(self, trial: Trial) -> Loaded:
        model, _ = self._model(trial)
        described = {weight.name: weight for weight in model.weights()}
        files = {name: str(self._folder / f"weight{n}.npy") for n, name in enumerate(described)}
        for name, file in files.items():
            save_array(file, model.read(name))
        weights = Weights(described=described, files=files)
        return Loaded(weights=weights, training=model.training, strided=model.strided)

    def _traced(self, trial: Trial, tracer: Tracer) -> Tracer:
        model, arguments = self._model(trial)
        whole = trial.but(phase=Phase.FORWARD, outputs=[], call=0)
        runnable = CodeRunnable(self._eager, model, whole, arguments, watcher=tracer)
        call = runnable.build()
        tracer.call((), model.code, runnable.tensors, {}, lambda: call()[0])
        return tracer

    def _prepared(self, case: Json) -> Work:
        if "trial" not in case:
            return super()._prepared(case)
        trial = Trial(**case["trial"])
        if trial.call and not self._captured:
            real = Trial(
                **dict.fromkeys(("own_dtype", "dtype", "precision"), trial.own_dtype),
                inputs=trial.inputs,
                match=trial.match,
                training=trial.training,
                dropout=False,
            )
            self._captured = self._traced(real, Tracer(self._adapter, True, [])).captured
        model, arguments = self._model(trial)
        adapter = self._eager if trial.eager else self._adapter
        captured = self._captured[trial.call] if trial.call else None
        return CodeRunnable(adapter, model, trial, arguments, captured)
