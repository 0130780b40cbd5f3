"""Have workers export and quantize each contender's model, exporting once for each run-time."""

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
class _ConvertedFile:
    """A converted model file, the time that converting took, and the plain numbers among the
    model's outputs, which the file does not return."""

    file: str
    seconds: float
    numbers: dict[str, str]


class Exporter:
    """The maker of run-time files for one set of arguments. A plain target and an int8 target of
    the same run-time share one export."""

    def __init__(self, fleet: Fleet, progress: Callable[[str], None]) -> None:
        self._fleet = fleet
        self._plugins = fleet.plugins
        self._progress = progress
        self._plain: dict[object, _ConvertedFile | Failure] = {}

    def export(self, contender: Contender, batches: Batches) -> None:
        """Export a contender's model, quantize it if its target asks, and point its trial at the
        files. Raises Failure if they cannot be made."""
        source = contender.source
        target = contender.client.target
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
        timed = plain
        seconds = plain.seconds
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
        # An export is called as its source is, but has neither state nor weights to be given.
        contender.trial = source.trial.but(
            exported=files,
            match=Match(),
            effects=Effects(),
            state={},
            by_value=[],
            fixed_precision=contender.trial.fixed_precision,
        )

    def _plain_file(self, contender: Contender, source: Contender) -> _ConvertedFile:
        """Return the source model as an unquantized file for the contender's run-time."""
        framework, own = contender.client.target.framework, source.client.target.framework
        runtime = self._plugins.framework(framework).runtime
        assert runtime
        if own == framework:  # It is the user's own file, which is only to be quantized.
            return _ConvertedFile(source.loaded.model_files[0], 0.0, {})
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
    ) -> _ConvertedFile:
        """Run an exporter, or a quantizer of `float_file`, in a worker that has the source
        model."""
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
        return _ConvertedFile(str(output), reply.seconds, reply.numbers)

    def _client_for(self, contender: Contender, source: Contender) -> Client:
        """Return the client in which to convert. That is the source's, unless the run-time has an
        environment of its own, where its converters are too."""
        own, theirs = contender.client.target, source.client.target
        if own.python == theirs.python and own.env.items() <= theirs.env.items():
            return source.client
        name = f"{source.id}, for {contender.id}"
        target = replace(theirs, id=name, python=own.python, env=theirs.env | own.env)
        return self._fleet.helper(target, like=source.id)


def _require_exportable(contender: Contender, source: Contender) -> None:
    """Raise Failure if the source model has failed, or does something that a file cannot do."""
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
