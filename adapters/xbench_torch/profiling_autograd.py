"""Time each autograd node for the module that made it.

The graph is only observed. A module's backward hooks would add nodes to it, fail on in-place ops,
and cannot tell interleaved branches apart.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import torch

from xbench.plugin import Recorder

# Autograd numbers nodes as it makes them. A mark is a number and the span that owns the nodes from
# that number on.
Mark = tuple[int, Any]

_next_number = torch.autograd._get_sequence_nr
_MAX_NESTING = 6


def tensors_in(value: Any, depth: int = _MAX_NESTING, seen: Any = None) -> Iterator[Any]:
    """Yield the tensors nested in sequences, mappings and objects' attributes, to `depth`
    levels."""
    seen = {} if seen is None else seen
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and not callable(value) and id(value) not in seen:
        seen[id(value)] = value
        if isinstance(value, Mapping):
            parts: Iterable[Any] = value.values()
        elif isinstance(value, list | tuple):
            parts = value
        elif fields := getattr(value, "__dataclass_fields__", None):
            parts = (getattr(value, name, None) for name in fields)
        else:
            parts = getattr(value, "__dict__", {}).values()
        for part in parts:
            yield from tensors_in(part, depth - 1, seen)


def _nodes_in(values: Iterable[Any]) -> Iterator[Any]:
    """Yield the autograd node that made each tensor in `values`, or None for a leaf."""
    for tensor in tensors_in(list(values)):
        # Some stale views raise on `grad_fn`, which is no error while nothing uses them.
        with suppress(RuntimeError):
            yield tensor.grad_fn


class AutogradHooks:
    """Puts timing hooks on autograd nodes. Each hook is freed with its node."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._timers: WeakSet[_NodeTimer] = WeakSet()
        self._tag = object()

    def watch(self, ends: Iterable[Any], marks: Sequence[Mark]) -> None:
        """Time the nodes that lead to `ends` and were made since the first mark."""
        numbers = [number for number, _ in marks]
        made = range(numbers[0], _next_number())
        # Autograd runs the newest node first, so nothing comes between the nodes of one call.
        run = object()
        waiting = [(node, None) for node in ends]
        while waiting:
            node, consumer = waiting.pop()
            if node is None:
                continue
            if (number := node._sequence_nr()) in made:
                if self._tag not in node.metadata:
                    call = marks[bisect_right(numbers, number) - 1][1]
                    self._timers.add(_NodeTimer(self, node, self._tag, call, run))
                    waiting += [(source, call) for source, _ in node.next_functions]
            # The node that adds to a parameter's `.grad` has no number, and may outlive the call.
            elif consumer and _accumulates(node) and self._tag not in node.metadata:
                self._timers.add(_NodeTimer(self, node, self._tag, consumer, None))

    def release(self) -> None:
        """Remove the hooks from all nodes that are still alive."""
        for timer in list(self._timers):
            timer.remove()


def _accumulates(node: Any) -> bool:
    """Return whether an autograd node is the one that adds to a parameter's `.grad`."""
    return isinstance(getattr(node, "variable", None), torch.nn.Parameter)


class _NodeTimer:
    """A pair of hooks that reports when one autograd node starts and ends. It holds no reference to
    the node, which would keep the graph alive."""

    def __init__(
        self, gradients: AutogradHooks, node: Any, tag: object, call: Any, run: Any
    ) -> None:
        self._gradients = gradients
        self._tag = tag
        self._call = call
        self._run = run
        self._op = node.name()
        self._metadata = node.metadata
        self._metadata[tag] = True
        self._handles = node.register_prehook(self._start), node.register_hook(self._end)
        self._span = None
        self._first = 0

    def _start(self, output_gradients: Any) -> None:
        self._first = _next_number()
        run = (self._run, torch._C._current_graph_task_id()) if self._run else None
        self._span = self._gradients.recorder.enter_backward(self._call, self._op, run)

    def _end(self, input_gradients: Any, output_gradients: Any) -> None:
        self._gradients.recorder.leave(self._span)
        # With `create_graph`, a gradient has a gradient of its own.
        if torch.is_grad_enabled():
            self._gradients.watch(_nodes_in(input_gradients), [(self._first, self._call)])

    def remove(self) -> None:
        del self._metadata[self._tag]
        for handle in self._handles:
            handle.remove()


class NodeOwners:
    """Tracks which module's call made which autograd nodes, during one outermost call."""

    def __init__(self, gradients: AutogradHooks) -> None:
        self._gradients = gradients
        self._open: list[Mark] = []
        self._marks: list[Mark] = []
        self._ends: list[Any] = []

    def open(self, span: Any) -> None:
        """Note that a module's call starts, so that new nodes belong to its `span`."""
        self._open.append((_next_number(), span))
        self._marks.append(self._open[-1])

    def close(self, results: Iterable[Any]) -> None:
        """Note that the innermost call ends. After the outermost one, put timers on the nodes."""
        first, _ = self._open.pop()
        if _next_number() != first:
            self._ends += _nodes_in(results)
        if self._open:
            self._marks.append((_next_number(), self._open[-1][1]))
        else:
            ends, marks = self._ends, self._marks
            self._ends = []
            self._marks = []
            self._gradients.watch(ends, marks)
