"""Choose the search that fits a workload."""

from xbench.engine.setup import Setup
from xbench.engine.startup import Listener
from xbench.errors import InputError
from xbench.tools.tune.layers import SuiteTuneRun
from xbench.tools.tune.own_code import RaceTuneRun
from xbench.tools.tune.run import TuneRun
from xbench.workloads.code.workload import CodeWorkload

_NOT_FOR_A_SEARCH = ("against", "ray", "resume", "unchecked", "fail_above", "quick", "rounds")


def tune_run(setup: Setup, listener: Listener, always_save: bool, lower_precision: bool) -> TuneRun:
    for name in _NOT_FOR_A_SEARCH:
        if getattr(setup.options, name, None):
            setup.resources.close()
            raise InputError(f"`tune` does not take --{name.replace('_', '-')}; drop it")
    kind = RaceTuneRun if isinstance(setup.workload, CodeWorkload) else SuiteTuneRun
    return kind(setup, listener, always_save, lower_precision)
