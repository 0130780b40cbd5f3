"""Choose the kind of tuning run that fits a workload: a suite's or a race's."""

from xbench.engine.setup import Setup
from xbench.engine.startup import Listener
from xbench.errors import InputError
from xbench.tools.tune.layers import SuiteTuneRun
from xbench.tools.tune.own_code import RaceTuneRun
from xbench.tools.tune.run import TuneRun
from xbench.workloads.code.workload import CodeWorkload

_REFUSED_OPTIONS = ("against", "ray", "resume", "unchecked", "fail_above", "quick", "rounds")


def tune_run(setup: Setup, listener: Listener, always_save: bool, lower_precision: bool) -> TuneRun:
    for name in _REFUSED_OPTIONS:
        if getattr(setup.options, name, None):
            setup.resources.close()
            raise InputError(f"`tune` does not take --{name.replace('_', '-')}; drop it")
    kind = RaceTuneRun if isinstance(setup.workload, CodeWorkload) else SuiteTuneRun
    return kind(setup, listener, always_save, lower_precision)
