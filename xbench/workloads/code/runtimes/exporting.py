"""Have each exported contender's files written, once for each run-time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

from xbench.engine.workers.client import Client, Failure
from xbench.engine.workers.fleet import Fleet
from xbench.errors import first_names
from xbench.graph.phase import Phase
from xbench.plugin.runtime import Converter
from xbench.spec.targets import is_quantized
from xbench.workloads.code.contender import Contender
from xbench.workloads.code.runtimes.accuracy import Batches
from xbench.workloads.code.runtimes.messages import Convert
from xbench.workloads.code.trial import Effects, ExportedFiles, Match


@dataclass(frozen=True)
class _Written:
    file: str
    seconds: float
    numbers: dict[str, str]


class Exporter:
    """It serves one set of arguments. A plain target and an int8 one share the plain file."""

    def __init__(self, fleet: Fleet, progress: Callable[[str], None]) -> None:
        self._fleet, self._plugins, self._progress = fleet, fleet.plugins, progress
        self._plain: dict[object, _Written | Failure] = {}

    def export(self, contender: Contender, batches: Batches) -> None:
        """Give the contender a trial that runs its files. Raises Failure if they cannot be made."""
        source, target = contender.source, contender.client.target
        runtime = self._plugins.framework(target.framework).runtime
        assert source and runtime
        _require_exportable(contender, source)
        assert source.output
        key = (source, target.framework, target.python, *target.env.items())
        if key not in self._plain:
            try:
                self._plain[key] = self._plain_file(contender, source)
            except Failure as failure:
                self._plain[key] = failure
        plain = self._plain[key]
        if isinstance(plain, Failure):
            raise plain
        timed, seconds = plain, plain.seconds
        if is_quantized(target):
            if not runtime.quantizer:
                raise Failure("unsupported", f"{target.framework} has no quantizer")
            self._progress(f"quantizing for {target.framework}")
            calibration = batches.to_calibrate(source)
            timed = self._convert(contender, source, runtime.quantizer, plain.file, calibration)
            seconds += timed.seconds
        contender.row_fields["export_seconds"] = seconds
        files = ExportedFiles(
            plain=plain.file, timed=timed.file, output=source.output, numbers=plain.numbers
        )
        # It is called as its source is, but has neither weights of its own nor state.
        contender.trial = source.trial.but(
            exported=files,
            match=Match(),
            effects=Effects(),
            state={},
            by_value=[],
            fixed_precision=contender.trial.fixed_precision,
        )

    def _plain_file(self, contender: Contender, source: Contender) -> _Written:
        framework, own = contender.client.target.framework, source.client.target.framework
        runtime = self._plugins.framework(framework).runtime
        assert runtime
        if own == framework:  # It is the user's own file, which is only to be quantized.
            return _Written(source.loaded.model_files[0], 0.0, {})
        if own not in runtime.exporters:
            known = " or ".join(runtime.exporters)
            raise Failure("unsupported", f"{framework} takes models from {known}, and not {own}")
        self._progress(f"exporting to {framework}")
        return self._convert(contender, source, runtime.exporters[own], None, [])

    def _convert(
        self,
        contender: Contender,
        source: Contender,
        converter: Converter,
        float_file: str | None,
        batches: list[int],
    ) -> _Written:
        runtime = self._plugins.framework(contender.client.target.framework).runtime
        assert runtime
        output = Path(mkdtemp(dir=self._fleet.folder), f"model{runtime.suffix}")
        request = Convert(
            trial=source.trial.but(eager=True),
            converter=converter.function,
            output=str(output),
            float_file=float_file,
            batches=batches,
        )
        client = self._client_for(contender, source)
        try:
            reply = client.ask(request)
        except Failure as failure:
            if failure.status in ("timeout", "out_of_memory"):
                raise
            step = "quantizing" if float_file else "the export"
            raise Failure(
                "unsupported", f"{step} fails: {failure}", None, failure.details
            ) from None
        finally:
            client.end_worker()  # Converters patch the framework, and start threads.
        return _Written(str(output), reply.seconds, reply.numbers)

    def _client_for(self, contender: Contender, source: Contender) -> Client:
        """A run-time in an environment of its own has its converters there too."""
        own, theirs = contender.client.target, source.client.target
        if own.python == theirs.python and own.env.items() <= theirs.env.items():
            return source.client
        name = f"{source.id}, for {contender.id}"
        target = replace(theirs, id=name, python=own.python, env=theirs.env | own.env)
        return self._fleet.helper(target, like=source.id)


def _require_exportable(contender: Contender, source: Contender) -> None:
    if failure := source.failure(Phase.FORWARD):
        raise Failure(failure.status, f"its source, {source.id}, fails: {failure}", failure.fault)
    if contender.client.target.layout == "channels_last" and source.loaded.strided:
        raise Failure("unsupported", "a torch model is exported with its own axes; drop layout=")
    effects = source.trial.effects
    changed = [*effects.overwritten, *(a.name for a in source.state.values() if a.evolves)]
    if changed or effects.changes_arguments or effects.keeps_state:
        what = first_names(changed) or "its state"
        raise Failure("unsupported", f"each call changes {what}, which a file cannot do")
    if effects.yields:
        raise Failure("unsupported", "it yields its results, which a file cannot do")
