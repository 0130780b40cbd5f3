"""Compare an adapter's optimizer with the reference, over a few steps on a small layer."""

import numpy as np

from xbench.graph.benchmark import OptimizerName
from xbench.graph.model import Graph, Node, Tensor
from xbench.graph.phase import Phase
from xbench.graph.reference import Reference, widened
from xbench.lowering.case import Case
from xbench.lowering.work import update_label
from xbench.ops import BUILTIN_OPS
from xbench.ops.linear import Dense
from xbench.plugin.adapter import Optimizer
from xbench.verify.deviation import Limit, deviation
from xbench.workloads.suite.checks.base import SideRun

# Adam's first step is only the gradient's sign, so its moments show from the second on.
_STEPS = 3
_LEARNING_RATE = 0.1
_LIMITS = {"float64": Limit(1e-6), "float32": Limit(1e-3)}


def check_optimizer(name: OptimizerName, dtype: str, run: SideRun) -> str | None:
    """Train a small layer on a target and in NumPy. Return a message if the updates differ."""
    output = Tensor((8, 4), needs_gradient=True)
    nodes = (
        Node(("dense",), Dense(units=4), ("input",), output),
        Node(("tanh",), BUILTIN_OPS["tanh"](), ("dense",), output),
    )
    graph = Graph({"input": Tensor((8, 6))}, nodes)
    case = Case(graph, Phase.STEP, dtype, optimizer=name, learning_rate=_LEARNING_RATE)
    values = case.values
    optimizer = Optimizer(name, _LEARNING_RATE)
    start = {weight: widened(values.weight(weight)) for weight in graph.trainable}
    weights = dict(start)
    means = {weight: np.zeros_like(array) for weight, array in start.items()}
    squares = dict(means)
    beta1, beta2 = optimizer.betas
    for step in range(1, _STEPS + 1):
        reference = Reference(graph, {"input": values.input("input")}, weights)
        for weight, change in reference.gradients(values.output_gradient()).items():
            if name == "adamw":
                means[weight] = beta1 * means[weight] + (1 - beta1) * change
                squares[weight] = beta2 * squares[weight] + (1 - beta2) * change**2
                spread = np.sqrt(squares[weight] / (1 - beta2**step)) + optimizer.eps
                decay = optimizer.weight_decay * weights[weight]
                change = means[weight] / (1 - beta1**step) / spread + decay
            weights[weight] = weights[weight] - _LEARNING_RATE * change
    observed = run(case, _STEPS)
    for weight, before in start.items():
        label = f"the {name} update of a {weight}"
        change = observed[update_label(weight)] - before
        if found := deviation(label, change, weights[weight] - before, _LIMITS[dtype]):
            return found
    return None
