"""xbench tune"""

from functools import partial
from typing import Annotated

from xbench.cli import measuring, shared
from xbench.cli.importing import ConstantOption, InputOption
from xbench.cli.shared import By, option

_OWN_OPTIONS = ("suites", "input", "constant", "lower_precision", "depth", "by")


def tune(
    suites: shared.SuitesArgument = None,
    frameworks: shared.FrameworkOption = None,
    budget: Annotated[
        float | None,
        option("--budget", "SECONDS", "For the search and the final run together. Default: 300."),
    ] = None,
    output: measuring.OutputOption = None,
    lower_precision: Annotated[
        bool, option("--lower-precision", None, "Also try bfloat16, TF32 and fast maths.")
    ] = False,
    only: shared.OnlyOption = None,
    batch: shared.BatchOption = None,
    input: InputOption = None,
    constant: ConstantOption = None,
    dtype: measuring.DtypeOption = None,
    inference: measuring.InferenceOption = False,
    device: shared.DeviceOption = None,
    threads: shared.ThreadsOption = None,
    timeout: measuring.TimeoutOption = None,
    plugin: shared.PluginOption = None,
    verbose: measuring.VerboseOption = False,
    depth: shared.DepthOption = None,
    by: shared.ByOption = By.layer,
) -> None:
    """Search each target's options and kernel variants, then time it as written and tuned."""
    given = {key: value for key, value in locals().items() if key not in _OWN_OPTIONS}

    from xbench.engine.options import Options
    from xbench.launch import settle
    from xbench.tools.tune.run import TuneRun

    setup = settle(suites or [], input, constant, Options.read(given), shared.say)
    measuring.measure(setup, depth, by, False, partial(TuneRun, lower_precision=lower_precision))
