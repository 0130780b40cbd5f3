"""Read what a call has changed, and its gradients, in the baseline's names and layout."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from xbench.lowering.work import gradient_label
from xbench.ops.base import Array
from xbench.workloads.code.results import ResultNode
from xbench.workloads.code.trial import Trial
from xbench.workloads.code.weights.values import WeightValues
from xbench.workloads.code.worker.loaded import LoadedCode
from xbench.workloads.code.worker.operands import Operands
from xbench.workloads.code.worker.reading import ArrayCollector, Leaf, dense
from xbench.workloads.code.worker.state import Snapshot, changed


class Readout:
    """A reader of one call's gradients, changed arguments and state. It is made before the call,
    and keeps the initial values to detect changes."""

    def __init__(
        self,
        code: LoadedCode,
        trial: Trial,
        operands: Operands,
        model_tensors: Callable[[], Mapping[str, Any]],
    ) -> None:
        self._code, self._trial, self._operands = code, trial, operands
        self._weights, self._model_tensors = WeightValues(trial), model_tensors
        self.arguments = Snapshot(operands.filled.named, code.reader, code.arrays, private=False)
        self._first_state = self._state(copy=True)

    def note_new_values(self) -> None:
        """Take the operands' current values as the initial ones, so that what xbench itself wrote
        there does not count as a change made by the call."""
        first = self.arguments.first
        written = self.arguments.read(self._operands.unchanged, copy=True)
        first |= {name: leaf for name, leaf in written.items() if name in first}

    def changed_arguments(
        self, collector: ArrayCollector, named: Any, concrete: Callable[[Any], Any]
    ) -> dict[str, ResultNode]:
        """Return the arguments that the call changed, by name. `concrete` maps a compiler's
        stand-in among the arguments to the real array that it became."""
        first = self.arguments.first
        objects = {name: concrete(leaf) for name, leaf in self.arguments.find(named).items()}
        changes = changed(first, self.arguments.read(objects))
        changes |= {name: Leaf(text="removed") for name in first if name not in objects}
        placed = {array.name: array for array in self._operands.drawn.arrays if array.placement}
        nodes = {}
        for name, leaf in changes.items():
            before = first.get(name)
            if name in placed and leaf.values is not None:
                leaf = replace(leaf, values=placed[name].as_written(leaf.values))
                before = None
            nodes[name] = collector.change(name, f"the argument {name}", leaf, before)
        return nodes

    def state(self, collector: ArrayCollector) -> dict[str, ResultNode]:
        """Return the state arrays that are compared, under the baseline's names and in its
        layout."""
        nodes = {}
        for own, leaf in self._state().items():
            name = self._trial.state[own]
            first = self._first_state.get(own)
            before = first and self._in_baseline_layout(own, first)
            nodes[name] = collector.change(name, name, self._in_baseline_layout(own, leaf), before)
        return nodes

    def _state(self, copy: bool = False) -> dict[str, Leaf]:
        names, private = self._trial.state, self._code.private
        found = dict(self._model_tensors()) if names else {}
        if private and names.keys() - found.keys():
            found = private.find(self._code.model.state_holder()) | found
        return self.arguments.read({name: found[name] for name in names if name in found}, copy)

    def _in_baseline_layout(self, own: str, leaf: Leaf) -> Leaf:
        """Give a weight the baseline's layout, as another framework may store it transposed."""
        described = self._trial.match.own.described.get(own)
        if leaf.values is None or not described or described.shape != leaf.shape:
            return leaf
        laid_out = self._weights.in_baseline_layout({own: leaf.values})
        return replace(leaf, values=laid_out.get(self._trial.state[own], leaf.values))

    def gradients(self, gradients: Iterable[Any], weights: Iterable[str]) -> dict[str, Array]:
        """Bring a call's gradients to the host, by label. `gradients` holds those of the
        differentiated operands, and then those of the named `weights`."""

        def values(gradient: Any) -> Array:
            array = dense(self._code.reader.host(gradient))
            return array.conj() if self._code.arrays.conjugates_gradients else array

        remaining = iter(gradients)
        found = {}
        for array in filter(self._operands.varies, self._operands.drawn.arrays):
            if (gradient := next(remaining)) is not None:
                found[array.name] = array.as_written(values(gradient))
        pairs = zip(weights, remaining, strict=True)
        own = {name: values(gradient) for name, gradient in pairs if gradient is not None}
        found |= own if self._trial.call else self._weights.gradients(own)
        return {gradient_label(name): array for name, array in found.items()}
