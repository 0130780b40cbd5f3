"""Read each accelerator's own timer and energy counter, and check the host's times by that timer.

This pass comes after the rounds, as a profiler that was once attached slows every later call.
"""

from collections.abc import Callable, Sequence

from xbench.engine.records import Measurement, Side, live
from xbench.engine.sampler import Executor, unthrottled
from xbench.engine.warnings import impossible
from xbench.engine.workers.client import Failure
from xbench.engine.workers.messages import OnDevice, WarmUp

# A call cannot end before its work does. So the device's time may exceed the host's only by this
# factor and this slack, which cover the noise of two clocks.
_MOST_OVER_HOST = 2.0
_CLOCK_SLACK_SECONDS = 2e-5
_NO_WORK_SECONDS = 1e-12


def time_on_devices(
    executor: Executor, measurements: Sequence[Measurement], on_progress: Callable[[str], None]
) -> None:
    """Record each case's device time on every accelerator, and the energy of whole benchmarks."""
    targets = [target for target in executor.targets if not target.device.is_host]
    if not (pending := [m for m in measurements if m.sides(targets)]):
        return
    with executor.fresh_workers(0.0):
        for m in pending:
            on_progress(f"device time of {m.name}")
            sides = m.sides(targets)
            with executor.built(sides, check=not m.checked):
                for side in live(sides):
                    with side.catching_failure():
                        _measure(executor, side, energy=m.is_whole)
            m.checked = True


def _measure(executor: Executor, side: Side, energy: bool) -> None:
    record, case = side.record, side.case
    executor.time(side, WarmUp())
    request = OnDevice(seconds=record.seconds or 1.0, energy=energy)
    readings = unthrottled(executor, side, request).readings
    seconds = readings["device_seconds"]
    if seconds is not None and (cause := disagreement(side, request.seconds, seconds)):
        raise Failure("mismatch", cause)
    for name, value in readings.items():
        record.readings[name] = None if value is None else value / case.shapes


def disagreement(side: Side, by_host: float, by_device: float) -> str | None:
    """Return why the device's timer shows that the host's time is wrong, or None if they agree."""
    if by_device > _MOST_OVER_HOST * by_host + _CLOCK_SLACK_SECONDS:
        return (
            f"a call takes {by_device * 1e6:,.0f} µs on the device, and the clock stopped after "
            f"{by_host * 1e6:,.0f} µs; fix the adapter's `sync`, which must wait for the device"
        )
    if side.case.flops and impossible(side.case, side.target, by_device or _NO_WORK_SECONDS):
        return (
            "the device's timer saw almost none of its work, so it probably ran on the CPU; "
            "fix the kernel, or declare a `Gap`"
        )
    return None
