"""Add exported models to a race, and measure their precision, error, memory and file size."""

from collections.abc import Callable, Sequence

from xbench.engine.workers.client import Failure, ask_together
from xbench.engine.workers.fleet import Fleet
from xbench.graph.phase import Phase
from xbench.spec.targets import is_quantized
from xbench.workloads.code.check.proof import Proof
from xbench.workloads.code.contender import Contender, working_contenders
from xbench.workloads.code.runtimes.accuracy import Batches
from xbench.workloads.code.runtimes.exporting import Exporter
from xbench.workloads.code.runtimes.messages import Footprint, MeasureFootprint
from xbench.workloads.code.trial import LoadModel

_RANDOM_CALIBRATION = (
    "The int8 models were calibrated and tested on random inputs, so their error on real ones "
    "will differ. Give real samples with --data."
)


def add_runtimes(
    proof: Proof,
    exported: Sequence[Contender],
    fleet: Fleet,
    checked: bool,
    warnings: list[str],
    progress: Callable[[str], None],
) -> None:
    """Export each contender in `exported` and add it to `proof`, which has already checked its
    source.

    A file is first checked in full precision, as closely as rounding allows. So a wrong export is a
    mismatch even where int8 would hide it. Only then is the error of a lower precision measured.
    """
    batches = Batches(proof.contenders[0].trial)
    exporter = Exporter(fleet, progress)
    for contender in exported:
        try:
            exporter.export(contender, batches)
            _load(contender)
        except Failure as failure:
            contender.fail(Phase.FORWARD, failure)
        progress(f"checking {contender.id}")
        proof.add_export(contender, checked)
    for contender in working_contenders(proof.contenders):
        if contender.hidden or not contender.runs_file:
            continue
        try:
            _settle_precision(contender, batches, checked)
        except Failure as failure:
            contender.fail(Phase.FORWARD, failure)
    quantized = [one for one in working_contenders(exported) if is_quantized(one.client.target)]
    for contender in quantized:
        contender.row_fields["calibration"] = batches.origin
    if quantized and batches.origin == "random":
        warnings.append(_RANDOM_CALIBRATION)


def _load(contender: Contender) -> None:
    """Load an exported file and run it, since a run-time may find that it lacks an op only then."""
    assert contender.source
    try:
        contender.loaded = contender.client.ask(LoadModel(trial=contender.trial))
        contender.client.ask(MeasureFootprint(trial=contender.trial))
    except Failure as failure:
        if failure.status != "error":
            raise
        message = f"its export does not run: {failure}"
        raise Failure("unsupported", message, None, failure.details) from None
    contender.precision = contender.trial.dtype
    contender.output = contender.source.output
    contender.chosen = contender.source.chosen


def _settle_precision(contender: Contender, batches: Batches, checked: bool) -> None:
    """Record the precision of a contender's timed calls, and its error if that precision is
    lowered.

    A run-time may lower the precision by itself, as OpenVINO does with bfloat16. Raises Failure if
    the output has lost its signal.
    """
    trial = contender.trial
    timed = contender.client.ask(MeasureFootprint(trial=trial)).precision
    full = contender.client.ask(MeasureFootprint(trial=trial.but(eager=True))).precision
    quantized = is_quantized(contender.client.target)
    contender.lowered = quantized or timed != full
    # Not every run-time can tell what its file holds.
    contender.row_fields["precision"] = timed or ("int8" if quantized else trial.dtype)
    if not (contender.lowered and checked):
        return
    accuracy = batches.accuracy(contender)
    field = "quantization_error" if quantized else "precision_error"
    contender.row_fields[field] = accuracy.error
    contender.row_fields["top1_agreement"] = accuracy.top1_agreement
    if accuracy.lost:
        precision = contender.row_fields["precision"]
        fix = "calibrate on real samples with --data" if quantized else "add :dtype=float32"
        if quantized and batches.origin == "data":
            fix = "keep this model in floating point"
        message = f"in {precision} it has lost the signal: {accuracy.lost}; {fix}"
        raise Failure("mismatch", message)


def add_footprints(contenders: Sequence[Contender], callers: int) -> None:
    """Record each contender's memory use and file size, measured in a fresh worker."""
    waiting = working_contenders(contenders)
    for contender in waiting:
        contender.client.end_worker()
    requests = {c.client: MeasureFootprint(trial=c.trial.but(callers=callers)) for c in waiting}
    replies = ask_together(requests)
    for contender in waiting:
        contender.client.end_worker()
        contender.row_fields.setdefault("precision", contender.trial.dtype)
        # One that fails here does so in its first timed call too, which says why.
        if isinstance(found := replies[contender.client], Footprint):
            contender.row_fields["memory_bytes"] = found.memory_bytes
            contender.row_fields["model_bytes"] = found.model_bytes
