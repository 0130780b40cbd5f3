"""Check a benchmark's key-value caches before it runs."""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import prod

from xbench.errors import InputError
from xbench.graph.benchmark import Benchmark
from xbench.graph.dtypes import item_bytes
from xbench.host.machine import available_bytes
from xbench.ops.attention import Attention, Rotary
from xbench.spec.targets import Target

# The reference holds a layer's caches as they were, as they become, and by token, in float64.
_REFERENCE_BYTES = 3 * 8


def require_room(benchmarks: Sequence[Benchmark], targets: Sequence[Target]) -> None:
    """Raise InputError if a benchmark's key-value caches do not fit in the free host memory."""
    for benchmark in benchmarks:
        graph = benchmark.graph
        sizes = [prod(graph.weights[name].shape) for name in graph.caches]
        each = sum(item_bytes(t.dtype or benchmark.dtype) for t in targets if t.device.is_host)
        needed = sum(sizes) * each + 2 * max(sizes, default=0) * _REFERENCE_BYTES
        if sizes and needed > (free := available_bytes()):
            raise InputError(
                f"benchmark {benchmark.name!r}: its caches need {needed / 1e9:,.1f} GB for the "
                f"targets and the check, and {free / 1e9:,.1f} GB are free; use a smaller "
                "`cache` or --batch, or fewer targets"
            )


def misplaced_tokens(benchmarks: Sequence[Benchmark]) -> Iterator[str]:
    """Yield a warning for each benchmark whose rotary offset differs from its attention's cache
    length, so that the new tokens do not follow the cached ones."""
    for benchmark in benchmarks:
        ops = {node.name: node.op for node in benchmark.graph.nodes}
        found = (
            f"In {benchmark.name}, {source} has offset {rotary.offset} and {node.name} has a cache "
            f"of {node.op.cache}. Make them equal for a step that continues those tokens."
            for node in benchmark.graph.nodes
            if isinstance(node.op, Attention) and node.op.cache is not None
            for source in node.inputs
            if isinstance(rotary := ops.get(source), Rotary) and rotary.offset != node.op.cache
        )
        yield from islice(found, 1)
