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
# After the first node has answered, the others get this long. One that other work holds never will.
_SURVEY_SECONDS = 120.0
_PATIENCE_SECONDS = 30.0
# A node that fails twice in a row is at fault; so is an order that fails three times.
_NODE_STRIKES, _ORDER_STRIKES = 2, 3


@dataclass(frozen=True)
class ClusterNode:
    id: str
    name: str
    cpus: float
    gpus: float


def usable_nodes(accelerated: bool) -> list[ClusterNode]:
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
    nodes = [node for node in nodes if accelerated and node.gpus] or nodes
    if not nodes:
        raise InputError("no node of the Ray cluster offers a CPU; add one with `ray start`")
    hosts = Counter(node.name for node in nodes)
    named = [replace(n, name=f"{n.name}/{n.id[:6]}") if hosts[n.name] > 1 else n for n in nodes]
    return sorted(named, key=lambda node: node.name)


class Dispatcher:
    def __init__(self, files: Files, say: Callable[[str], None]) -> None:
        self._files, self._say = ray.put(files), say
        self._running: dict[Any, ClusterNode] = {}
        self.warnings: list[str] = []

    def close(self) -> None:
        for task in self._running:
            with suppress(RayError):
                ray.cancel(task, force=True)
        self._running.clear()

    def _start(self, function: Callable[..., Any], order: Order, node: ClusterNode) -> Any:
        # It takes all of the node, so that Ray puts no other task beside it.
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
        """Each task that ends within a moment, its node, and its reply or its error."""
        for task in ray.wait(list(self._running), timeout=_POLL_SECONDS)[0]:
            try:
                reply = ray.get(task)
            except RayError as error:
                reply = error
            yield task, self._running.pop(task), reply

    def survey(
        self, nodes: Sequence[ClusterNode], order: Order
    ) -> tuple[dict[ClusterNode, Any], dict[ClusterNode, str]]:
        """The nodes' answers, and why each of the others gave none."""
        answers: dict[ClusterNode, Any] = {}
        silent = dict.fromkeys(nodes, "other work holds it")
        for node in nodes:
            self._start(orders.survey, order, node)
        deadline, notice = float("inf"), monotonic() + _PATIENCE_SECONDS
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
        """The position of each order that gets done, its node and the reply."""
        waiting, idle = deque(range(len(work))), deque(nodes)
        positions: dict[Any, int] = {}
        strikes: Counter[ClusterNode | int] = Counter()
        while self._running or (waiting and idle):
            while waiting and idle:
                position = waiting.popleft()
                positions[self._start(orders.measure, work[position], idle.popleft())] = position
            for task, node, reply in self._finished():
                position = positions.pop(task)
                if not isinstance(reply, RayError):
                    strikes[node] = 0
                    idle.append(node)
                    yield position, node, reply
                    continue
                lost = isinstance(reply, NodeDiedError | TaskUnschedulableError)
                strikes.update([] if lost else [node, position])
                if lost or strikes[node] >= _NODE_STRIKES:
                    self._warn(f"Lost the node {node.name} ({_cause(reply)}); its work is redone.")
                else:
                    idle.append(node)
                if strikes[position] < _ORDER_STRIKES:
                    waiting.appendleft(position)
                else:
                    first = work[position]["benchmarks"][0]
                    self._warn(f"Gave up the benchmarks from {first} on: {_cause(reply)}")

    def _warn(self, text: str) -> None:
        self.warnings.append(text)
        self._say(text)


def _cause(error: Any) -> str:
    if isinstance(error, NodeDiedError | TaskUnschedulableError):
        return "it is down"
    if "No module named 'xbench" in str(error):
        return f"it lacks this xbench; there, run: {install_command('python')}"
    cause = getattr(error, "cause", None) or error
    return str(cause) if isinstance(cause, InputError) else one_line(cause, 200)
