"""Run tasks on a cluster's nodes: one at a time on each, and again elsewhere if a node is lost."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

import ray
from ray.exceptions import NodeDiedError, RayError, TaskUnschedulableError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from xbench.engine.cluster import orders
from xbench.engine.cluster.orders import Files, Order
from xbench.errors import InputError, one_line
from xbench.installation import install_command

_POLL_SECONDS = 1.0
# After the first node has answered, the others get this long, as a busy node may never answer.
_SURVEY_SECONDS = 120.0
# After this long, the user is told which nodes have yet to answer.
_NOTICE_SECONDS = 30.0
# A node is dropped after two failures in a row, and an order after three failures.
_MOST_NODE_FAILURES = 2
_MOST_ORDER_FAILURES = 3


@dataclass(frozen=True)
class ClusterNode:
    """A machine in a Ray cluster, with the CPUs and GPUs that it offers."""

    id: str
    name: str
    cpus: float
    gpus: float


def usable_nodes(accelerated: bool) -> list[ClusterNode]:
    """Return the live nodes that have CPUs, under unique names. With `accelerated`, keep only the
    nodes with GPUs, if there are any."""
    nodes = [
        ClusterNode(
            n["NodeID"],
            n["NodeManagerHostname"],
            *(n["Resources"].get(r, 0) for r in ("CPU", "GPU")),
        )
        for n in ray.nodes()
        if n["Alive"]
    ]
    nodes = [node for node in nodes if node.cpus]
    # Ray does not count every kind of accelerator. Where it counts none, the adapters decide.
    if accelerated and any(node.gpus for node in nodes):
        nodes = [node for node in nodes if node.gpus]
    if not nodes:
        raise InputError("no node of the Ray cluster offers a CPU; add one with `ray start`")
    hosts = Counter(node.name for node in nodes)
    named = [replace(n, name=f"{n.name}/{n.id[:6]}") if hosts[n.name] > 1 else n for n in nodes]
    return sorted(named, key=lambda node: node.name)


class Dispatcher:
    """Sends work to a Ray cluster's nodes, one task on each at a time, and collects the replies."""

    def __init__(self, files: Files, say: Callable[[str], None]) -> None:
        self._files = ray.put(files)
        self._say = say
        self._running: dict[Any, ClusterNode] = {}
        self.warnings: list[str] = []

    def close(self) -> None:
        """Cancel the tasks that are still running."""
        for task in self._running:
            with suppress(RayError):
                ray.cancel(task, force=True)
        self._running.clear()

    def _start(self, function: Callable[..., Any], order: Order, node: ClusterNode) -> Any:
        # The task reserves the whole node, so that Ray puts no other task beside it.
        remote = ray.remote(
            num_cpus=node.cpus,
            num_gpus=node.gpus,
            max_calls=1,
            max_retries=0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False),
        )
        task = remote(function).remote(order, self._files)
        self._running[task] = node
        return task

    def _finished(self) -> Iterator[tuple[Any, ClusterNode, Any]]:
        """Wait briefly for a task to end, and yield it with its node and its reply or error."""
        for task in ray.wait(list(self._running), timeout=_POLL_SECONDS)[0]:
            try:
                reply = ray.get(task)
            except RayError as error:
                reply = error
            yield task, self._running.pop(task), reply

    def survey(
        self, nodes: Sequence[ClusterNode], order: Order
    ) -> tuple[dict[ClusterNode, Any], dict[ClusterNode, str]]:
        """Ask each node to describe itself. Return the answers, and why each other node gave
        none."""
        answers: dict[ClusterNode, Any] = {}
        silent = dict.fromkeys(nodes, "other work holds it")
        for node in nodes:
            self._start(orders.survey, order, node)
        deadline = float("inf")
        notice = monotonic() + _NOTICE_SECONDS
        while self._running and monotonic() < deadline:
            for _, node, reply in self._finished():
                if isinstance(reply, RayError):
                    silent[node] = _cause(reply)
                else:
                    answers[node] = reply
                    del silent[node]
                    deadline = min(deadline, monotonic() + _SURVEY_SECONDS)
            if monotonic() > notice and self._running:
                waiting = ", ".join(node.name for node in self._running.values())
                self._say(f"Waiting for other work on {waiting} to finish.")
                notice = float("inf")
        self.close()
        return answers, silent

    def measure(
        self, nodes: Sequence[ClusterNode], work: Sequence[Order]
    ) -> Iterator[tuple[int, ClusterNode, Any]]:
        """Run the orders on the nodes, and retry those that fail. For each order that is done,
        yield its position in `work`, its node and the reply."""
        waiting = deque(range(len(work)))
        idle = deque(nodes)
        positions: dict[Any, int] = {}
        failures: Counter[ClusterNode | int] = Counter()
        while self._running or (waiting and idle):
            while waiting and idle:
                position = waiting.popleft()
                positions[self._start(orders.measure, work[position], idle.popleft())] = position
            for task, node, reply in self._finished():
                position = positions.pop(task)
                if not isinstance(reply, RayError):
                    failures[node] = 0
                    idle.append(node)
                    yield position, node, reply
                    continue
                lost = isinstance(reply, NodeDiedError | TaskUnschedulableError)
                if not lost:
                    failures.update([node, position])
                if lost or failures[node] >= _MOST_NODE_FAILURES:
                    self._warn(f"Lost the node {node.name} ({_cause(reply)}); its work is redone.")
                else:
                    idle.append(node)
                if failures[position] < _MOST_ORDER_FAILURES:
                    waiting.appendleft(position)
                else:
                    first = work[position]["benchmarks"][0]
                    self._warn(f"Gave up the benchmarks from {first} on: {_cause(reply)}")

    def _warn(self, text: str) -> None:
        self.warnings.append(text)
        self._say(text)


def _cause(error: Any) -> str:
    """Return a short reason for a task's failure, to follow a node's name in a message."""
    if isinstance(error, NodeDiedError | TaskUnschedulableError):
        return "it is down"
    if "No module named 'xbench" in str(error):  # Ray passes on only the text of this error.
        return f"it lacks this xbench; there, run: {install_command('python')}"
    cause = getattr(error, "cause", None) or error
    return str(cause) if isinstance(cause, InputError) else one_line(cause, 200)
