"""The machinery for one pass over the recorded steps, which may replace each of them."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from xbench.importers.drafting import COPYING, PARTS, REARRANGING
from xbench.importers.formulas import Formulas
from xbench.ops.base import Array, Shape
from xbench.plugin.export import ExportedTensor, Site, Step, result_of


class Steps:
    """The steps that a rewriting pass has produced so far, with ways to look up and add steps."""

    def __init__(self, steps: Sequence[Step], outputs: Sequence[ExportedTensor]) -> None:
        # The steps so far, rewritten, in an order in which they can run.
        self.producers: dict[ExportedTensor, Step] = {}
        self.readers = Counter([*outputs, *(x for step in steps for x in step.inputs)])
        self.formulas = Formulas()
        self.site = Site()

    def producer(self, tensor: ExportedTensor, *ops: str) -> Step | None:
        """Return the step that produces the tensor, if its op is one of `ops`. Skip any copies."""
        step = self.producers.get(tensor)
        # A copy between the steps of a pattern becomes part of its op.
        while step and (step.op in COPYING or _changes_nothing(step)):
            step = self.producers.get(step.inputs[0])
        return step if step and step.op in ops else None

    def sole_producer(self, tensor: ExportedTensor, *ops: str) -> Step | None:
        """Return the tensor's producer, if its op is one of `ops` and the tensor has one reader."""
        return self.producer(tensor, *ops) if self.readers[tensor] == 1 else None

    def is_stored(self, tensor: ExportedTensor) -> bool:
        """Return whether the tensor is a parameter or a constant, at most rearranged or sliced."""
        while (step := self.producers.get(tensor)) and step.op in (*REARRANGING, *PARTS):
            tensor = step.inputs[0]
        return not (step or tensor.varies)

    def add(
        self, op: str, inputs: Sequence[Any], array: Array, **attributes: Any
    ) -> ExportedTensor:
        """Add a step whose result is `array`, and return its output. A constant needs no step."""
        output = result_of(inputs, array)
        if output.origin != "constant":
            self.producers[output] = Step(op, tuple(inputs), output, attributes, self.site)
        return output

    def reshape(self, x: ExportedTensor, shape: Shape) -> ExportedTensor:
        return self.add("reshape", [x], x.array.reshape(shape))

    def swapped(self, x: ExportedTensor) -> ExportedTensor:
        """Add a step that swaps the last two axes of x."""
        *outer, rows, columns = range(len(x.shape))
        return self.add("transpose", [x], x.array.swapaxes(-1, -2), axes=(*outer, columns, rows))

    def slice(self, x: ExportedTensor, axis: int, cut: slice) -> ExportedTensor:
        return self.add("slice", [x], x.array[(slice(None),) * axis + (cut,)], cuts={axis: cut})


def _changes_nothing(step: Step) -> bool:
    return step.op == "reshape" and step.inputs[0].shape == step.output.shape


# A rewrite returns a new step for the same output, a tensor with the same values, or None to
# leave the step unchanged.
Rewrite = Callable[[Steps, Step], Step | ExportedTensor | None]


def rewritten(
    steps: Sequence[Step], outputs: Sequence[ExportedTensor], rewrite: Rewrite
) -> list[Step]:
    """Apply `rewrite` to each step, and return the resulting steps that the outputs need."""
    graph = Steps(steps, outputs)
    for step in steps:
        graph.site = step.site
        found = rewrite(graph, step) or step
        if isinstance(found, ExportedTensor):
            found = Step("reshape", (found,), step.output, {}, step.site)
        graph.producers[step.output] = found
    wanted, needed = set(outputs), []
    for step in reversed(graph.producers.values()):
        if step.output in wanted:
            wanted.update(step.inputs)
            needed.append(step)
    return needed[::-1]
