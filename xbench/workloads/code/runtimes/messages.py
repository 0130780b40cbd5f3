"""What the main process asks of workers, to export a model and to compare run-times."""

from xbench.engine.workers.arrays import SavedArray
from xbench.engine.workers.messages import Message, Request
from xbench.workloads.code.trial import Trial


class Converted(Message):
    seconds: float
    # The numbers among the model's outputs, by name. A file gives only the arrays.
    numbers: dict[str, str] = {}


class Convert(Request[Converted]):
    """Write the worker's model as a run-time's file."""

    opens = True
    trial: Trial
    # As "module:function".
    converter: str
    output: str
    # For a quantizer: the file in floating point, and the numbers of the batches to calibrate on.
    float_file: str | None = None
    batches: list[int] = []


class BatchOutputs(Message):
    # By label: each output of every batch that there was time for, stacked along a new first axis.
    arrays: dict[str, SavedArray]
    count: int


class RunBatches(Request[BatchOutputs]):
    """Call the model on each of these batches. With `seconds`, it may stop after two."""

    opens = True
    trial: Trial
    batches: list[int]
    seconds: float | None = None


class Footprint(Message):
    # As `Bound.precision` gives it.
    precision: str
    # None on an accelerator, and where the system does not count it.
    memory_bytes: int | None
    # Of the files that it runs. None if it runs none.
    model_bytes: int | None


class MeasureFootprint(Request[Footprint]):
    """In a fresh worker: load the model, call it, and see how much memory that has added."""

    opens = True
    trial: Trial
