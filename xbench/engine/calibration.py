"""Small built-in cases that measure a target or its device, rather than a user's layer."""

from collections.abc import Sequence
from contextlib import suppress
from math import ceil, inf
from statistics import median

from xbench.engine.records import Findings
from xbench.engine.waiting import growing, sync_fault
from xbench.engine.workers.client import Client, Failure
from xbench.engine.workers.messages import Build, Call, Loop, Start, WarmUp
from xbench.engine.workers.timing import block_calls
from xbench.graph.device import CPU
from xbench.graph.model import Graph, Node, Tensor
from xbench.graph.phase import Phase
from xbench.host.probe import cpu_peaks
from xbench.lowering.case import Case
from xbench.ops import BUILTIN_OPS
from xbench.ops.base import Op, Shape
from xbench.ops.linear import Dense
from xbench.stats.samples import usual_call

# A float32 tensor of this shape is larger than any cache.
_LARGE_SHAPE = (64, 2**20)
_PRODUCT_SIZES = (1024, 2048, 4096, 8192)
# Each case is timed for about this long. The products stop growing once one call takes longer.
_SECONDS = 0.01
_LEAST_BLOCKS = 3


def _single_layer(op: Op, shape: Shape, phase: Phase = Phase.FORWARD) -> Case:
    tensor = Tensor(shape, needs_gradient=phase.has_gradients)
    return Case(Graph({"input": tensor}, (Node((op.name,), op, ("input",), tensor),)), phase)


def empty_call(phase: Phase) -> Case:
    """Return a ReLU of one value, whose time is the framework's overhead for a call."""
    return _single_layer(BUILTIN_OPS["relu"](), (1, 1), phase)


def memory_sweep() -> Case:
    """Return a ReLU of a huge tensor, which measures bandwidth and evicts all else from the
    caches."""
    return _single_layer(BUILTIN_OPS["relu"](), _LARGE_SHAPE)


def long_product(features: int) -> Graph:
    """Return a dense layer whose work grows with `features`, while its output stays small."""
    inputs = {"input": Tensor((256, features), needs_gradient=False)}
    node = Node(("dense",), Dense(units=256), ("input",), Tensor((256, 256), needs_gradient=True))
    return Graph(inputs, (node,))


def large_product(size: int = _PRODUCT_SIZES[-1]) -> Case:
    """Return a product of square matrices, which measures a device's peak FLOP/s."""
    return _single_layer(Dense(units=size, bias=False), (size, size))


def calibrate(
    clients: Sequence[Client], gradients: bool, cold_cache: bool, findings: Findings
) -> None:
    """Set each worker's first request, and measure each device's peak speeds and each target's
    start-up and empty call."""
    threads = [client.target.threads for client in clients if client.target.device.is_host]
    if threads and CPU not in findings.peaks:
        findings.peaks[str(CPU)] = dict(cpu_peaks(max(threads)))
    phases = [Phase.FORWARD, Phase.BACKWARD] if gradients else [Phase.FORWARD]
    empty = {phase.value: empty_call(phase) for phase in phases}
    for client in clients:
        findings.startups[client.target.id] = _startup(client)
        flush = memory_sweep().encode() if cold_cache else None
        client.start = Start(warm_up_cases=[case.encode() for case in empty.values()], flush=flush)
        if cold_cache:
            client.end_worker()
        found = {phase: _seconds(client, case) for phase, case in empty.items()}
        findings.empty_calls[client.target.id] = {p: s for p, s in found.items() if s}
        if not client.target.device.is_host:
            _examine_device(client, findings)


def _startup(client: Client) -> dict[str, float]:
    """Return the target's seconds to import and to start. Starting includes a first call, which
    starts threads and loads code for all later rows."""
    first_call = 0.0
    with suppress(Failure):
        built = client.ask(Build(case=empty_call(Phase.FORWARD).encode()), patient=True)
        called = client.ask(Call(), patient=True)
        first_call = built.prepare_seconds + built.seconds + called.usage.seconds
    return {
        "import_seconds": client.greeting.get("import_seconds", 0.0),
        "start_seconds": client.start_seconds + first_call,
    }


def _examine_device(client: Client, findings: Findings) -> None:
    """Check that the adapter's `sync` waits for the device and, if so, measure the device's
    peaks."""
    with suppress(Failure):  # The target may lack the kernel.
        fault, fix = sync_fault(client, growing(empty_call(Phase.FORWARD), long_product))
        if fault:
            findings.faults[client.target.id] = f"{fault}. {fix}"
            return
    peaks = findings.peaks.setdefault(str(client.target.device), {})

    def record_peak(case: Case, name: str, work: int) -> float | None:
        if seconds := _seconds(client, case):
            peaks[name] = max(peaks.get(name, 0.0), work / seconds)
        return seconds

    sweep = memory_sweep()
    record_peak(sweep, "bytes_per_second", sweep.bytes)
    for product in map(large_product, _PRODUCT_SIZES):
        if (record_peak(product, "flops_per_second", product.flops) or inf) > _SECONDS:
            break


def _seconds(client: Client, case: Case) -> float | None:
    """Return the seconds of one call, or None if the target cannot run the case. That fails no
    row."""
    try:
        client.ask(Build(case=case.encode()), patient=True)
        client.ask(Call(), patient=True)
        warmed = client.ask(WarmUp(), patient=True)
        guess = usual_call(warmed.blocks) + warmed.prelude_seconds
        calls = block_calls(guess, warmed.block_seconds)
        loop = Loop(blocks=max(ceil(_SECONDS / guess / calls), _LEAST_BLOCKS), calls=calls)
        return median(block.per_call for block in client.ask(loop, patient=True).blocks)
    except Failure:
        return None
