"""A worker's part in comparing run-times: convert its model, run batches, and measure its
memory."""

import gc
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from tempfile import mkdtemp
from time import perf_counter
from typing import Any

import numpy as np

from xbench.engine.workers.arrays import save_arrays
from xbench.engine.workers.memory import host_peak_bytes, release_free_memory
from xbench.engine.workers.usage import resident_bytes
from xbench.errors import Unsupported
from xbench.graph.device import Device
from xbench.host.machine import int8_can_overflow
from xbench.lowering.observation import finished
from xbench.ops.base import Array
from xbench.plugin.runtime import Conversion, ModelFile
from xbench.plugin.source_lines import Frame
from xbench.spec.user_code import users_line
from xbench.workloads.code.lines.following import SourceFilter
from xbench.workloads.code.nesting import arrays_in, is_number, leaves
from xbench.workloads.code.results import is_output
from xbench.workloads.code.runtimes import messages as m
from xbench.workloads.code.trial import Trial
from xbench.workloads.code.worker.call import CodeCall

# The outputs of many batches, such as a language model's logits, could fill the memory.
_MAX_VALUES = 2**25
# Exporters print their messages in colour.
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def convert(request: m.Convert, call: CodeCall, scratch: Path) -> m.Converted:
    """Run the requested exporter or quantizer on the worker's model. Raises Unsupported if that
    fails, with the op and the user's line if they are known."""
    model = call.code.model
    inputs = tuple(call.operands.tensors)
    output = call.plain_function(*inputs)
    numbers = {name: repr(np.asarray(x).item()) for name, x in leaves(output) if is_number(x)}
    float_file = Path(request.float_file) if request.float_file else None
    if isinstance(model, ModelFile):
        exportable = _copied(model.files(), scratch)
        float_file = exportable if float_file == model.code else float_file
    else:
        exportable = call.adapter.exportable(
            model.code, lambda *tensors: _arrays_of(call.plain_function(*tensors))
        )
    job = Conversion(
        model=exportable,
        inputs=inputs,
        output=Path(request.output),
        float_file=float_file,
        calibration=[_host_inputs(call, number) for number in request.batches],
        int8_can_overflow=int8_can_overflow(),
    )
    start = perf_counter()
    try:
        resolve_name(request.converter)(job)
    except MemoryError:
        raise
    except Exception as error:
        raise Unsupported(_error_message(error, job, call)) from None
    return m.Converted(seconds=perf_counter() - start, numbers=numbers)


def _arrays_of(output: Any) -> tuple[Any, ...]:
    if not (arrays := arrays_in(output)):
        raise Unsupported("it returns no array")
    return arrays


def _copied(files: Sequence[Path], scratch: Path) -> Path:
    """Copy a model's files under `scratch`, and return the main one. Quantizers write beside their
    input, and ONNX's refuses the links of a download cache."""
    folder = Path(mkdtemp(dir=scratch))
    home = files[0].parent
    for file in files:
        copy = folder / file.relative_to(home)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return folder / files[0].name


def _host_inputs(call: CodeCall, batch: int) -> tuple[Array, ...]:
    """Return one batch of inputs as NumPy arrays, in the dtypes of the example inputs, which may be
    narrower than those that were drawn."""
    pairs = zip(call.draw_batch(batch).arrays, call.operands.tensors, strict=True)
    return tuple(
        np.asarray(array.host.values, call.adapter.to_host(example).dtype, order="C")
        for array, example in pairs
    )


def _error_message(error: BaseException, job: Conversion, call: CodeCall) -> str:
    """Return a short message for a converter's error: its root cause, and the op and the source
    line if they can be found."""
    chain = [error]
    while (cause := chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    # An exporter wraps the real error in pages of advice.
    first_paragraph = _COLOURS.sub("", str(chain[-1])).strip().split("\n\n")[0]
    reason = " ".join(first_paragraph.split())[:300]
    if not isinstance(chain[-1], Unsupported):
        reason = f"{type(chain[-1]).__name__}: {reason}"
    text = " ".join(str(one) for one in reversed(chain)).replace("::", ".")
    stacks: Mapping[str, Sequence[Frame]] = {}
    if not isinstance(job.model, Path):
        with suppress(Exception):  # The model may be what cannot be traced.
            stacks = call.adapter.op_stacks(job.model, job.inputs)
    named = [(found.start(), op) for op in stacks if (found := _mention(op, text))]
    place = users_line(chain[-1])
    if place or not named:
        return f"{place}{reason}"
    op = min(named)[1]
    return f"{op}{_place(stacks[op], call)}: {reason}"


def _mention(op: str, text: str) -> re.Match[str] | None:
    return re.search(rf"(?<!\w){re.escape(op)}(?!\w)", text)


def _place(stack: Sequence[Frame], call: CodeCall) -> str:
    """Return " at FILE:LINE" for the innermost frame of the model's own code, whether the user or a
    library wrote it. Return "" if the stack has none."""
    source = SourceFilter(call.adapter.line_profiler())
    frame = next((f for f in reversed(stack) if source.role(f.file, f.function) == "source"), None)
    return f" at {frame.file}:{frame.line}" if frame else ""


def run_batches(request: m.RunBatches, call: CodeCall, scratch: Path) -> m.BatchOutputs:
    """Call the model on each requested batch, and save its outputs stacked along a new first
    axis."""
    call.build()
    start = perf_counter()
    found: list[dict[str, Array]] = []
    for number in request.batches:
        results = call.results(finished(call, call.take_batch(number)))
        found.append({k: np.array(array) for k, array in results.arrays.items() if is_output(k)})
        values = len(found) * sum(array.size for array in found[0].values())
        is_late = request.seconds and perf_counter() > start + request.seconds
        if len(found) >= 2 and request.seconds and (is_late or values > _MAX_VALUES):
            break
    # An output whose size follows the data cannot be stacked.
    alike = [k for k in found[0] if len({one[k].shape for one in found if k in one}) == 1]
    stacked = {label: np.stack([one[label] for one in found]) for label in alike}
    return m.BatchOutputs(arrays=save_arrays(stacked, scratch), count=len(found))


def footprint(trial: Trial, new_call: Callable[[Trial], CodeCall]) -> m.Footprint:
    """Load and call the model, and return its precision, memory and file size. The memory is what
    stays allocated afterwards, plus the peak that a further call adds for each caller."""
    release_free_memory()
    before = resident_bytes()
    call = new_call(trial)
    run = call.build()
    for one in call.calls_of_callers() or [run]:
        call.before_call()
        finished(call, one)
    gc.collect()
    release_free_memory()
    held = resident_bytes() - before
    call.before_call()
    peak = host_peak_bytes(lambda: finished(call, run), watched=False)
    is_known = peak is not None and Device(call.adapter.settings.device).is_host
    model = call.code.model
    files = model.files() if isinstance(model, ModelFile) else ()
    return m.Footprint(
        precision=call.precision,
        memory_bytes=max(held, 0) + (peak or 0) * max(trial.callers, 1) if is_known else None,
        model_bytes=sum(file.stat().st_size for file in files) or None,
    )
