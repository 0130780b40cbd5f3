"""Measure how far a model in a lower precision is from its source model, over many batches."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

import numpy as np

from xbench.engine.workers.arrays import take_arrays
from xbench.ops.base import Array
from xbench.workloads.code.contender import Contender
from xbench.workloads.code.runtimes.messages import RunBatches
from xbench.workloads.code.trial import Trial

# An output with a larger relative error than this has lost its signal.
LARGEST_ERROR = 0.5
# An output has also lost its signal if its change from input to input is this far off, since noise
# then has half of the power.
_LARGEST_ERROR_OF_CHANGES = 0.7
# An output that changes by less than this share of its size shows only float32's rounding.
_MIN_CHANGE = 1e-5
_SEEDED_SAMPLES = 64
_MAX_BATCHES = 128
_TEST_SECONDS = 5.0


@dataclass(frozen=True)
class Accuracy:
    """How closely a model in a lower precision reproduces the outputs of its source model."""

    # The largest relative L2 error of any output.
    error: float
    # For a classifier: the share of samples in which it picks the source's class.
    top1_agreement: float | None
    # Why the output has lost its signal, or None if it is usable.
    lost: str | None


class Batches:
    """A split of the input batches into those that calibrate a quantizer and those that measure the
    error of a lower precision."""

    def __init__(self, trial: Trial) -> None:
        operands = trial.arguments.operands
        batch = next((one.shape[0] for one in operands if one.batched), 1) or 1
        given = [one for one in operands if one.origin != "seeded" and one.batched]
        self.origin = "data" if given or any(x.origin == "args" for x in operands) else "random"
        count = 2 * max(ceil(_SEEDED_SAMPLES / batch), 2)
        if self.origin == "data":
            count = min((one.samples // batch for one in given), default=0)
        numbers = list(range(min(max(count, 2), 2 * _MAX_BATCHES)))
        # Telling how an output changes takes two batches, so too few are not split.
        halves = (numbers[::2], numbers[1::2]) if count >= 4 else (numbers, numbers)
        self.calibration, self.test = halves
        self._expected: dict[Contender, tuple[dict[str, Array], int]] = {}

    def _of_source(self, source: Contender) -> tuple[dict[str, Array], int]:
        """Return the source model's outputs on the test batches, and how many it had time for."""
        if source not in self._expected:
            trial = source.trial.but(eager=True, dropout=False)
            reply = source.client.ask(
                RunBatches(trial=trial, batches=self.test, seconds=_TEST_SECONDS)
            )
            self._expected[source] = take_arrays(reply.arrays), reply.count
        return self._expected[source]

    def to_calibrate(self, source: Contender) -> list[int]:
        """Return the numbers of the batches to calibrate on. A slow model gets fewer."""
        return self.calibration[: self._of_source(source)[1]]

    def accuracy(self, contender: Contender) -> Accuracy:
        """Measure a contender's error against its source model, or against itself in full precision
        if it has no source. Raises Failure if a worker fails."""
        expected, count = self._of_source(contender.source or contender)
        request = RunBatches(trial=contender.trial, batches=self.test[:count])
        return accuracy_of(take_arrays(contender.client.ask(request).arrays), expected)


def _relative(error: Array, size: Array) -> float:
    return float(np.linalg.norm(error) / max(float(np.linalg.norm(size)), 1e-30))


def accuracy_of(outputs: Mapping[str, Array], expected: Mapping[str, Array]) -> Accuracy:
    """Compare outputs with the expected ones. Each array holds one output of several batches,
    stacked along its first axis."""
    worst = 0.0
    lost = None
    for label, true in expected.items():
        if true.dtype.kind != "f" or not true.size:
            continue
        # A mask's infinities say nothing about the rest, as long as both have them.
        finite = np.isfinite(true).all(0)
        true, own = (np.asarray(x[:, finite], np.float64) for x in (true, outputs[label]))
        error = _relative(own - true, true)
        # An output may be nearly constant, so that a small error hides all that the input does.
        true_change, own_change = true - true.mean(0), own - own.mean(0)
        change_error = _relative(own_change - true_change, true_change)
        if not error <= LARGEST_ERROR:
            lost = lost or f"its {label} is off by {error:.0%} (relative L2 error)"
        elif _relative(true_change, true) > _MIN_CHANGE and (
            change_error > _LARGEST_ERROR_OF_CHANGES
        ):
            lost = lost or (
                f"its {label} is off by {error:.2g} (relative L2 error), and the part of it that "
                f"depends on the input by {change_error:.0%}"
            )
        worst = max(worst, error) if np.isfinite(error) else worst
    return Accuracy(worst, _top1_agreement(outputs, expected), lost)


def _top1_agreement(outputs: Mapping[str, Array], expected: Mapping[str, Array]) -> float | None:
    """Return the share of samples in which both sides pick the same class. Return None unless the
    output looks like a classifier's: one array, with a score for each sample and class."""
    if len(expected) != 1:
        return None
    ((label, scores),) = expected.items()
    if scores.dtype.kind != "f" or scores.ndim != 3 or scores.shape[-1] < 2:
        return None
    return float(np.mean(outputs[label].argmax(-1) == scores.argmax(-1)))
