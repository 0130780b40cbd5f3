"""Compute what a case should give, and how far rounding alone can move those values.

Most results lie well within a fixed limit. Only for one that does not is the case's own rounding
noise estimated, since that runs the reference several times more.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from math import hypot, prod, sqrt

import numpy as np

from xbench.graph.dtypes import compute_dtype, item_bytes, largest, rounding
from xbench.graph.reference import Reference, has_backward, widened
from xbench.graph.values import steepness
from xbench.host.machine import available_bytes
from xbench.lowering.case import Case
from xbench.lowering.work import OUTPUT, gradient_label, update_label
from xbench.ops.attention import Attention
from xbench.ops.base import MASKING, Array
from xbench.ops.quantization import Quantizable
from xbench.verify.deviation import Limit
from xbench.verify.oracle import Observation, Oracle, compare
from xbench.verify.tolerance import HEADROOM, SUM_NOISE, Outcome, rms
from xbench.workloads.suite.checks.numerical import numerical_deviation

# In each set of three runs, every value moves up, moves down and stays.
_NOISE_RUNS = 9
# So few values may all lie in a function's flat tail.
_FEW_VALUES = 64
# Rounding a float64 by its own last place would drown in the reference's own rounding.
_FLOAT64_PERTURBATION = 2**12
_SMALLEST_FLOAT16 = 2.0**-24
_SATURATED = 4.0


def _perturbed(array: Array, precision: str, run: int, perturbation: float) -> Array:
    """Move each value of an array up or down in its last place, or leave it. Equal values stay
    equal and zeros stay zero, so that no tie is broken and no kink is crossed."""
    if array.dtype.kind != "f":
        return array
    narrow = np.array(array, np.float32, ndmin=1)
    # A hash of each value's bits picks its direction, so that equal values move alike.
    mixed = (narrow.view(np.uint32) ^ np.uint32(0x9E3779B9 * (run // 3) % 2**32)) * np.uint32(
        0x85EBCA6B
    )
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0xC2B2AE35)
    steps = (((mixed >> 16) + run) % 3).astype(precision) - 1
    moved = np.array(array, precision, ndmin=1)
    return np.reshape(moved + moved * steps * (2 * perturbation), array.shape)


def _perturbation_size(precision: str) -> float:
    """Return the relative size of the perturbation for a reference that runs in `precision`."""
    return rounding(precision) * (_FLOAT64_PERTURBATION if precision == "float64" else 1)


class Expectation(Oracle):
    """The float64 reference results of a suite's case, and estimates of their rounding noise."""

    def __init__(self, case: Case, opposite: "Expectation | None" = None) -> None:
        """If `opposite` is given, reuse its results with the sign flipped. It must be the same
        backward pass with the output gradient negated."""
        self.case, self.dtype, self._opposite = case, case.dtype, opposite

    @cached_property
    def tensors(self) -> dict[str, Array]:
        """The expected output, updated state and gradients, under the labels that a worker gives
        them. There are no gradients if an op has no `backward`."""
        if self._opposite:
            return {label: -array for label, array in self._opposite.tensors.items()}
        return self._computed(widened, "float64")

    def _computed(self, change: Callable[[Array], Array], precision: str) -> dict[str, Array]:
        """Run the reference in `precision`, with `change` applied to each operand."""
        case, graph, values = self.case, self.case.graph, self.case.values
        self._require_memory()
        inputs = {name: change(values.input(name)) for name in graph.inputs}
        if not graph.nodes:
            return inputs
        # A quantized weight is the same integers everywhere, which no rounding moves.
        of_weights = partial(widened, precision=precision) if graph.quantized else change
        weights = {name: of_weights(values.weight(name)) for name in graph.weights}
        found = {}
        with np.errstate(all="ignore"):
            reference = Reference(graph, inputs, weights, precision)
            if case.phase.runs_forward:
                found[OUTPUT] = reference.output
                found |= {update_label(name): new for name, new in reference.next_state().items()}
            if case.variables and has_backward(graph):
                gradients = reference.gradients(change(values.output_gradient()))
                found |= {gradient_label(name): gradients[name] for name in case.variables}
        return found

    def _require_memory(self) -> None:
        """Raise MemoryError if the reference would not fit, so that only this row fails and the
        system does not kill the whole run."""
        graph = self.case.graph
        values = sum(tensor.size for tensor in graph.tensors.values())
        values += sum(prod(weight.shape) for weight in graph.weights.values())
        if values * item_bytes("float64") > available_bytes():
            raise MemoryError

    @cached_property
    def _sensitivity(self) -> dict[str, Array]:
        """How far each expected value moves, in roundings, when the operands are perturbed and the
        reference runs in float32. A deep network may magnify that beyond measure, so a float64 case
        also gets runs in float64."""
        if self._opposite:
            return self._opposite._sensitivity
        squares = dict.fromkeys(self.tensors, np.zeros(()))
        precisions = ("float32", "float64") if self.case.dtype == "float64" else ("float32",)
        for precision in precisions:
            # An activation may add to its input, and be rounded onto a kink.
            coarse = self._elementwise and item_bytes(self.case.dtype) == 2
            perturbation = rounding(self.case.dtype) if coarse else _perturbation_size(precision)
            for run in range(_NOISE_RUNS):
                change = partial(
                    _perturbed, precision=precision, run=run, perturbation=perturbation
                )
                found = self._computed(change, precision)
                for label, expected in self.tensors.items():
                    if expected.dtype.kind != "f":
                        continue
                    with np.errstate(all="ignore"):
                        moved = np.nan_to_num(found[label] - expected, posinf=0, neginf=0)
                        squares[label] = squares[label] + np.square(moved / perturbation)
        return {label: np.sqrt(total / _NOISE_RUNS) for label, total in squares.items()}

    @property
    def _elementwise(self) -> bool:
        return all(node.op.elementwise for node in self.case.graph.nodes)

    @property
    def _fills(self) -> bool:
        """True if the last op may write a given number into its output, such as a mask's -inf."""
        return any(node.op.traits.fills for node in self.case.graph.nodes[-1:])

    def _sum_noise(self, size: int, of_matrix: bool = False) -> float:
        """Return the noise, in roundings, of a tensor of `size` values that are each a long sum."""
        graph = self.case.graph
        macs = graph.macs if of_matrix else 0
        terms = max(macs, *(tensor.size for tensor in graph.tensors.values()))
        return SUM_NOISE * sqrt(max(terms // size - 1, 0))

    def operand_size(self, label: str) -> float:
        """Return the magnitude of the terms that may have cancelled in a tensor: 1, or 0 for the
        gradient of a scalar output."""
        is_gradient = label.startswith(gradient_label(""))
        return 1.0 if not is_gradient or self.case.graph.output.shape else 0.0

    def _intermediate_error(self, label: str) -> Array | float:
        """Return the error, in roundings, that a layer's usual formulas make in intermediate steps.
        Perturbing the operands does not show this error, as the true result stays the same."""
        case, values = self.case, self.case.values
        node, *others = case.graph.nodes
        if others or not node.inputs or label.startswith(update_label("")):
            return 0.0
        x = widened(values.input(node.inputs[0]))
        op = node.op
        of_input = label == gradient_label(node.inputs[0])
        names = {local: node.weight_name(local) for local in case.graph.node_weights(node)}

        def weights() -> dict[str, Array]:
            return {local: widened(values.weight(name)) for local, name in names.items()}

        if isinstance(op, Quantizable) and op.quantization_scheme == "int8":
            return op.tie_rounding_error(x, weights()) / rounding(case.dtype)
        if op.traits.standardizes:
            scale, mean = op.traits.standardizes(op, x, weights())
            if of_input:
                return np.asarray(scale * (1 + mean))
            summed = sqrt(x.size / self.tensors[label].size) * rms(mean)
            if label == OUTPUT:
                return mean
            is_weight_gradient = label == gradient_label(names.get("weight", ""))
            return summed * (1.0 if is_weight_gradient else 0.0)
        if op.traits.holds_scores and case.draw == "wide" and label != OUTPUT:
            # Where a softmax saturates, the rounding of keys times values is left. At a tie a
            # gradient peaks, and rounded scores take it off the peak.
            spread = steepness(case.graph, node) * rms(x) ** 2
            lost = spread * np.hypot(1, self.tensors[label] / 8)
            return np.hypot(lost, self._recomputed_score_noise.get(label, 0.0))
        if isinstance(op, Attention) and case.draw == "wide" and item_bytes(case.dtype) == 2:
            # TensorFlow's products give the scores in 16 bits.
            inputs = [widened(values.input(name)) for name in node.inputs]
            return op.rounded_score_error(inputs, weights())
        if op.traits.image_weight and of_input:
            # TensorFlow adds up a strided convolution's terms in the dtype itself.
            terms = case.graph.macs / x.size
            return SUM_NOISE / 2 * sqrt(terms) * rms(self.tensors[label])
        if op.traits.undoes_exponential and label != OUTPUT:
            return np.asarray(rms(x) * np.hypot(self.tensors[label], rms(self.tensors[label])))
        if op.traits.running_sum:
            length = x.shape[op.arguments([x.shape])["axis"]]
            return SUM_NOISE * sqrt(length) * rms(self.tensors[label])
        if op.traits.gated and case.draw == "wide" and label != OUTPUT:
            return sqrt(rms(x)) if of_input else rms(x)
        if op.elementwise and of_input and x.shape == node.output.shape:
            # Terms cancel in an activation's slope, as in 1 - tanh², until it is exactly zero.
            return np.asarray(
                np.abs(values.output_gradient()) * np.minimum(np.abs(x), _SATURATED) / 2
            )
        return 0.0

    @cached_property
    def _recomputed_score_noise(self) -> dict[str, Array]:
        """The noise, in roundings, that recomputed scores add to attention's gradients, by label. A
        fused backward sums each score anew, in float32 or wider. Its probabilities then differ from
        those of forward, so terms that should cancel no longer do."""
        node, values = self.case.graph.nodes[0], self.case.values
        if item_bytes(self.case.dtype) == 2 or not isinstance(node.op, Attention):
            return {}
        inputs = [widened(values.input(name)) for name in node.inputs]
        spreads = node.op.gradient_rounding_error(widened(values.output_gradient()), inputs)
        summed = hypot(1, SUM_NOISE * sqrt(inputs[0].shape[-1] / node.op.heads))
        found: dict[str, Array] = {}
        for name, spread in zip((node.inputs * 3)[:3], spreads, strict=True):
            label = gradient_label(name)
            found[label] = np.hypot(found.get(label, 0.0), summed * spread)
        return found

    def noise(self, label: str, limit: Limit, tf32: bool = False) -> Array:
        """Return the standard deviation that rounding gives each value of a correct tensor."""
        case, expected, moved = self.case, self.tensors[label], self._sensitivity[label]
        if self._fills:
            expected, moved = (
                np.where(np.abs(expected) < MASKING, a, 0) for a in (expected, moved)
            )
        of_matrix = expected.ndim > 1 and label in map(gradient_label, case.graph.weights)
        shared = self._sum_noise(expected.size, of_matrix) * max(rms(expected), limit.least_size)
        if case.draw == "wide" or (self._elementwise and expected.size < _FEW_VALUES):
            shared = hypot(shared, self.operand_size(label))
        first = case.graph.nodes[0]
        if first.op.traits.gated and item_bytes(case.dtype) > 2:
            # A gate's sum is rounded at each term, where moving the operands rounds it once.
            moved = moved * hypot(1, SUM_NOISE * sqrt(case.graph.input_shapes(first)[0][-1]))
        # A single value may barely move by chance, so each gets at least the median.
        moved = np.hypot(np.maximum(moved, np.median(moved)), self._intermediate_error(label))
        rounded = rounding(case.dtype, tf32) * np.hypot(moved, shared)
        return np.asarray(rounded + self._underflow(label, expected))

    def _underflow(self, label: str, expected: Array) -> Array | float:
        """Return the error of values that lie, or have a factor, below float16's normal range."""
        graph = self.case.graph
        if compute_dtype(self.case.dtype) != "float16":
            return 0.0
        if not label.startswith(gradient_label("")):
            return _SMALLEST_FLOAT16
        # A mean passes 1/n back to each of its terms, which is rounded before it is multiplied.
        # A large gradient cannot have come from so small a factor.
        terms = max(tensor.size for tensor in graph.tensors.values()) / graph.output.size
        sizes = np.abs(expected)
        factor = max(1 / terms, np.median(sizes[sizes > 0]) / HEADROOM if sizes.any() else 0.0)
        return np.asarray(_SMALLEST_FLOAT16 * (1 + sizes / factor / 2))

    def overflow(self) -> str | None:
        """Return why the true values are undefined or do not fit the dtype, or None if they fit."""
        case = self.case
        with np.errstate(all="ignore"):
            arrays = {**self.tensors, **Reference.of(case.values).activations}
            sizes = {name: np.abs(a).max() for name, a in arrays.items() if a.dtype.kind == "f"}
        for name, size in sorted(sizes.items(), key=lambda item: item[0] in self.tensors):
            if np.isnan(size):
                return f"{name} is not defined on the values that it gets; give the input a `range`"
            if not size < largest(case.dtype) / HEADROOM:
                return (
                    f"the true values do not fit {compute_dtype(case.dtype)}: {name} reaches "
                    f"{size:.2g}; use a wider dtype"
                )
        return None

    def pairs(self, observed: Observation) -> Iterator[tuple[str, Array, Array]]:
        """Yield the label, observed values and expected values of each tensor that was observed.
        Only a case's first call shows the statistics that it updates."""
        for label, expected in self.tensors.items():
            if label == OUTPUT and label in observed and self._fills and expected.dtype.kind == "f":
                yield label, *self._unmasked(observed[label], expected)
            elif label in observed:
                yield label, observed[label], expected

    def judge(
        self, check: str, observed: Observation, limits: Callable[[str], Limit], tf32: bool
    ) -> Outcome:
        """Compare a call's results with the reference, using finite differences for the gradients
        if an op has no `backward`."""
        outcome = compare(self, observed, limits, tf32).outcome(check)
        if not outcome.failure and self.case.variables and not has_backward(self.case.graph):
            found = numerical_deviation(
                self.case, observed, partial(self._numerical_tolerance, limits, tf32)
            )
            if found:
                return Outcome(check, outcome.error, found)
        return outcome

    def _unmasked(self, actual: Array, expected: Array) -> tuple[Array, Array]:
        """Zero both arrays where both hold a mask's huge value, which would drown all the
        others."""
        huge = np.sign(expected) * actual >= min(MASKING, largest(self.case.dtype) / 2)
        masked = huge & (np.abs(expected) >= MASKING)
        return np.where(masked, 0, actual), np.where(masked, 0, expected)

    def _numerical_tolerance(self, limits: Callable[[str], Limit], tf32: bool, name: str) -> float:
        """Return the relative error allowed for a gradient that has no reference to estimate its
        noise from."""
        graph = self.case.graph
        shape = (graph.inputs if name in graph.inputs else graph.weights)[name].shape
        summed = self._sum_noise(prod(shape), len(shape) > 1 and name in graph.weights)
        return hypot(limits(gradient_label(name)).share, rounding(self.case.dtype, tf32) * summed)
