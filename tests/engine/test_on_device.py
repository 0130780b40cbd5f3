"""Queued calls, throttling and energy, on a fake clock."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.engine.simulation import Kernel, Simulation
from xbench.engine.calibration import large_product
from xbench.engine.effort import Effort
from xbench.engine.on_device import disagreement
from xbench.engine.records import Record, Side
from xbench.engine.workers import accelerator
from xbench.engine.workers.timing import Timer, block_calls
from xbench.plugin import Adapter, DeviceState, KernelRun, Settings
from xbench.spec.targets import Target
from xbench.stats.samples import usual_call

SYNC_SECONDS = 2e-5


class Lazy:
    """It computes only what is waited for."""

    def __init__(self, seconds):
        self.seconds, self.now, self.most_held = seconds, 0.0, 0

    def call(self):
        return self.seconds

    def sync(self, pending):
        pending = pending if isinstance(pending, tuple) else (pending,)
        self.most_held = max(self.most_held, len(pending))
        self.now += sum(pending) + SYNC_SECONDS

    def timer(self, calls_per_sync=1):
        timer = Timer(self.call, self.sync, lambda: self.now, lambda: 0)
        block = accelerator.block_seconds(replace(timer, call=lambda: 0.0))
        return replace(timer, calls_per_sync=calls_per_sync, block_seconds=block)


class InOrder(Lazy):
    queued = 0.0

    def call(self):
        self.queued += self.seconds

    def sync(self, pending):
        self.now, self.queued = self.now + self.queued + SYNC_SECONDS, 0.0


@pytest.mark.parametrize("seconds", [3e-6, 5e-5, 4e-4, 0.01])
@pytest.mark.parametrize(("device", "calls_per_sync"), [(InOrder, None), (Lazy, 1000)])
def test_a_layer_is_not_charged_a_sync(seconds, device, calls_per_sync):
    timer = device(seconds).timer(calls_per_sync)
    calls = block_calls(usual_call(timer.warm_up()), timer.block_seconds)
    assert seconds <= timer.loop(1, calls)[0] / calls < 1.04 * seconds


def test_a_lazy_device_computes_every_call_and_holds_few_results():
    device = Lazy(1.0)
    assert device.timer(4).loop(1, 10) == [pytest.approx(10 + 3 * SYNC_SECONDS)]
    assert device.most_held == 4


class Throttled(Simulation):
    """Three times as slow for a stretch of the clock."""

    def time(self, side, request):
        hot = self.start < self.clock < self.stop
        reply = super().time(side, request)
        blocks = [block._replace(seconds=block.seconds * (1 + 2 * hot)) for block in reply.blocks]
        return reply.model_copy(update={"blocks": blocks, "device": DeviceState(throttled=hot)})


@pytest.mark.parametrize(("stop", "slowed"), [(1.9, 1), (1e9, 3)])
def test_throttled_samples_are_retaken_or_else_flagged(stop, slowed):
    simulation = Throttled(Kernel(0.001), effort=Effort(rounds=3))
    simulation.start, simulation.stop = 0.5, stop
    records = simulation.run().cases[0].records.values()
    assert any(record.readings.get("retaken") for record in records)
    for record in records:
        assert record.seconds == pytest.approx(0.001 * slowed)
        assert ("throttled" in record.flags) == (slowed > 1)


@pytest.mark.parametrize("seconds", [5e-5, 0.003, 0.5])
def test_energy_is_counted_between_steps_of_a_slow_counter(seconds):
    device = InOrder(seconds)

    def read():
        return DeviceState(joules=1e6 + 200 * 0.1 * (device.now // 0.1))

    assert accelerator.joules(read, device.timer(None), seconds) == pytest.approx(
        200 * seconds, rel=0.1
    )
    assert accelerator.joules(lambda: DeviceState(joules=5.0), device.timer(None), seconds) is None


def test_without_events_the_profilers_kernels_count_once_where_they_overlap():
    adapter = Adapter(Settings("eager"))
    assert adapter.device_seconds(tuple, 0) is None
    spans = [(10, 12), (0, 3), (2, 4), (1, 2)]
    adapter.profile_kernels = lambda call: [KernelRun("k", *span) for span in spans]
    assert adapter.device_seconds(tuple, 0) == 6


def test_the_two_clocks_must_agree():
    side = Side(Target("t", "t", "eager", "chip", 1), Record(), large_product(1024))
    assert disagreement(side, 1e-3, 9e-4) is disagreement(side, 1e-3, 1e-4) is None
    assert "`sync`" in disagreement(side, 1e-4, 1e-3)
    assert "on the CPU" in disagreement(side, 1e-3, 0.0)


@pytest.mark.parametrize(
    ("reasons", "megahertz", "throttled"),
    [
        (0x1, 300, False),
        (0x4, 1500, False),
        (0x4, 900, True),
        (0x20, 1900, True),
        (0x8, 1000, True),
    ],
)
def test_nvmls_readings(monkeypatch, reasons, megahertz, throttled):
    import pynvml

    import xbench_nvml

    def lacking(handle):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(xbench_nvml, "_handle", lambda index: index)
    for name, query in {
        "ClockInfo": lambda handle, clock: megahertz,
        "MaxClockInfo": lambda handle, clock: 1980,
        "CurrentClocksThrottleReasons": lambda handle: reasons,
        "PowerUsage": lambda handle: 90_000,
        "FieldValues": lambda handle, ids: [
            SimpleNamespace(nvmlReturn=0, value=SimpleNamespace(uiVal={186: 250_000}[ids[0]]))
        ],
        "TotalEnergyConsumption": lacking,
        "ComputeRunningProcesses": lambda handle: ["one", "two"],
        "MemoryInfo": lambda handle: SimpleNamespace(used=1, total=4),
    }.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", query)
    assert xbench_nvml.gpu_state(0) == DeviceState(
        clock_hertz=megahertz * 1e6, watts=250, throttled=throttled, processes=2, memory_used=0.25
    )
