"""The requests and replies with which the main process has workers export and measure a model."""

from xbench.engine.workers.arrays import SavedArray
from xbench.engine.workers.messages import Message, Request
from xbench.workloads.code.trial import Trial


class Converted(Message):
    """A worker's reply after it has exported or quantized a model."""

    seconds: float
    # The numbers among the model's outputs, by name. A file gives only the arrays.
    numbers: dict[str, str] = {}


class Convert(Request[Converted]):
    """A request that a worker export or quantize its model into a run-time's file."""

    opens = True
    trial: Trial
    # The converter is named as "module:function".
    converter: str
    output: str
    # For a quantizer: the file in floating point, and the numbers of the batches to calibrate on.
    float_file: str | None = None
    batches: list[int] = []


class BatchOutputs(Message):
    """A model's outputs on several batches, and the number of batches that it ran."""

    # By label: each output of every batch that there was time for, stacked along a new first axis.
    arrays: dict[str, SavedArray]
    count: int


class RunBatches(Request[BatchOutputs]):
    """A request that a worker call its model on each of these batches. If `seconds` is given, the
    worker may stop early, but not before two batches."""

    opens = True
    trial: Trial
    batches: list[int]
    seconds: float | None = None


class Footprint(Message):
    """The precision in which a model computes, the memory that it needs, and the size of its
    files."""

    # As `Bound.precision` gives it.
    precision: str
    # None on an accelerator, and where the system does not count it.
    memory_bytes: int | None
    # The size of the files that the model runs, or None if it runs none.
    model_bytes: int | None


class MeasureFootprint(Request[Footprint]):
    """A request that a worker load and call its model, and report how much memory that added. The
    figure is valid only in a fresh worker."""

    opens = True
    trial: Trial
