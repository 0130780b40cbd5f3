"""An executor with no processes: a fake clock, and kernels that only say how long a call takes."""

from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from math import exp
from random import Random

from xbench.engine import calibration
from xbench.engine.effort import Effort
from xbench.engine.records import Measurement, Record, RowRole
from xbench.engine.scheduler import Allowance, Scheduler
from xbench.engine.workers.messages import SingleCalls, Timed, WarmUp
from xbench.engine.workers.timing import Timer
from xbench.engine.workers.usage import Usage
from xbench.graph.phase import Phase
from xbench.host.load import Load
from xbench.spec.targets import Target
from xbench.stats.intervals import estimate
from xbench.stats.rounds import paired_logs
from xbench.stats.samples import TimedBlock

BUILD_SECONDS, CHECK_SECONDS, ROUND_SECONDS = 0.05, 0.5, 0.2


class Kernel:
    """`noise` is a worker's: the standard deviation of its log time. `slow` gives the extra
    seconds of a worker's so-manieth call."""

    def __init__(self, seconds, noise=0.0, slow=lambda call: 0.0, prelude=0.0):
        self.seconds, self.noise, self.slow, self.prelude = seconds, noise, slow, prelude


class Simulation:
    targets = [Target(name, "toy", "eager", "cpu", 1) for name in "ab"]

    def __init__(self, *cases, effort=None, network=False, seed=0, disturbed_samples=0.0):
        """A case is a kernel for each target, or one for both. `disturbed_samples` is the share of
        requests that run at half speed, as after a pause."""
        self.clock, self.random, self.effort = 0.0, Random(seed), effort or Effort()
        self.disturbed_samples, self.load = disturbed_samples, Load()
        self.kernels = [case if isinstance(case, tuple) else (case, case) for case in cases]
        self.requests, self.allowance, self.stop_at = [], Allowance(), None
        self.waits = 0
        empty = calibration.empty_call(Phase.FORWARD)
        self.cases = [
            Measurement(
                replace(empty, seed=i),
                str(i),
                {"a": Record(), "b": Record()},
                [
                    RowRole("net", "net", False, True)
                    if network
                    else RowRole(str(i), str(i), True, False, True)
                ],
            )
            for i in range(len(cases))
        ]

    def run(self):
        self.allowance.spent = self.clock
        self.scheduler = Scheduler(self, [self.cases], self.effort, self.allowance, self._progress)
        self.scheduler.run()
        return self

    def _progress(self, name):
        if self.stop_at and self.clock > self.stop_at:
            raise KeyboardInterrupt

    @property
    def rounds(self):
        return [case.rounds for case in self.cases]

    def ratio(self, index=0):
        case = self.cases[index]
        logs = paired_logs(case.records["b"].samples, case.records["a"].samples)
        return estimate(logs, case.pilot)

    def now(self):
        return self.clock

    def pause(self, seconds):
        self.clock += seconds

    def probe(self, wait):
        self.waits += wait
        return 5e-5

    def load_meter(self):
        return lambda worker_seconds: self.load

    def fresh_workers(self, seconds_left):
        self.clock += ROUND_SECONDS
        return nullcontext(0)

    @contextmanager
    def built(self, sides, check):
        self.clock += BUILD_SECONDS + check * CHECK_SECONDS
        self._calls = Counter()
        self._timers = {side: self._timer(side) for side in sides}
        yield

    def _timer(self, side):
        kernel = self.kernels[side.case.seed]["ab".index(side.target.id)]
        seconds = kernel.seconds * exp(self.random.gauss(0, kernel.noise))

        def call():
            self._calls[side] += 1
            self.clock += seconds * self._slowed + kernel.slow(self._calls[side])

        def prelude():
            self.clock += kernel.prelude

        return Timer(call, id, self.now, lambda: 0, prelude if kernel.prelude else None)

    def time(self, side, request):
        self.requests.append(side.target.id)
        self._slowed = 2 if self.random.random() < self.disturbed_samples else 1
        timer = self._timers[side]
        start, calls = self.clock, timer.calls
        if isinstance(request, WarmUp):
            blocks = timer.warm_up()
        elif isinstance(request, SingleCalls):
            timer.loop(request.untimed, 1)
            blocks = [TimedBlock(1, seconds) for seconds in timer.loop(request.calls, 1)]
        else:
            blocks = [
                TimedBlock(request.calls, s) for s in timer.loop(request.blocks, request.calls)
            ]
        usage = Usage(timer.calls - calls, self.clock - start)
        return Timed(blocks=blocks, usage=usage, prelude_seconds=timer.prelude_seconds)
