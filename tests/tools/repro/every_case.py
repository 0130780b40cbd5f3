"""Write and run the script of many cases in one process, and hold each against xbench's own call.

Usage: every_case.py FRAMEWORK MODE DTYPE BENCHMARK_GLOBS FOLDER. It prints JSON.
"""

import json
import os
import runpy
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path

import numpy as np

import xbench.tools.conformance
from xbench.engine.cases import Selection
from xbench.engine.options import Options
from xbench.lowering.backend import Backend
from xbench.lowering.runnable import Runnable
from xbench.plugin import Adapter, Settings, Unsupported
from xbench.plugin.discovery import Plugins
from xbench.tools.repro.script import ScriptContext, write_script
from xbench.workloads.suite.plan import plan
from xbench.workloads.suite.setup import chosen_benchmarks, read_suites


def planned_rows(plugins, only, phase):
    """Each op's row of that phase (backward also runs forward), and the networks as wholes."""
    sources = [Path(xbench.tools.conformance.__file__).with_name("cases.yaml")]
    benchmarks = chosen_benchmarks(sources, read_suites(sources), Options(only=only), plugins)
    first_of_op = {}
    for row in plan(benchmarks, Selection()):
        if not row.benchmark.is_network:
            first = first_of_op.setdefault(row.op, row.benchmark) is row.benchmark
            every_phase = (
                row.op in ("batch_norm", "dropout") or not row.case.graph.output.needs_gradient
            )
            if only or (first and (row.case.phase == phase or every_phase)):
                yield row
        elif row.case.phase == "step" or row.op == "feed":
            yield row


def layout(array):
    strides = [stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1]
    return array.shape, np.argsort(strides).tolist()


def compare_with_xbench(script, case, backend, adapter):
    """The script's arrays must lie as xbench's do, and with xbench's values give its results."""
    arrays = []

    def spy(owner, method, position, handle):
        original = getattr(owner, method)

        def spied(*arguments):
            # What a feeder moves later on is no new array.
            if owner.building:
                arguments = list(arguments)
                arguments[position] = handle(arguments[position], arguments[-1])
            return original(*arguments)

        setattr(owner, method, spied)

    def record(array, dtype):
        arrays.append((array, dtype))
        return array

    def replay(array, dtype):
        expected, expected_dtype = arrays.pop(0)
        assert (layout(array), dtype) == (layout(expected), expected_dtype)
        if array.size > 100 and array.dtype.kind == "f":
            assert 0.6 < array.std(dtype=float) / expected.std(dtype=float) < 1.6
        return expected

    results, runnable = [], None
    for owner, handle in ((adapter, record), (script["adapter"], replay)):
        owner.building = True
        for method, position in (("to_device", 0), ("feeder", 1)):
            if hasattr(owner, method):
                spy(owner, method, position, handle)
        try:
            if runnable is None:
                runnable = Runnable(case, adapter, backend.kernels)
                call = runnable.build()
            else:
                call = script["build"]()
        finally:
            owner.building = False
            for method in ("to_device", "feeder"):
                vars(owner).pop(method, None)
        call()  # the second call shows whether state and weights are handed on
        results.append({k: v.copy() for k, v in runnable.read(call()).items()})
    assert not arrays
    for label, expected in results[0].items() if not case.graph.random else ():
        np.testing.assert_array_equal(results[1][label], expected, label)
    return call


def main(framework, mode, dtype, only, folder):
    plugins = Plugins()
    # With a cache, a script does not compile again what xbench's own call just has.
    layout = plugins.framework(framework).layout
    settings = Settings(mode, layout=layout, cache=str(Path(folder, "cache")))
    if environment := plugins.framework(framework).environment:
        os.environ.update(environment(settings))
    backend = Backend.load(framework, plugins)
    adapter = backend.adapter_class(settings)
    report = {"ran": [], "unsupported": [], "faults": {}}
    phase = "forward" if type(adapter).record is Adapter.record else "backward"
    for number, row in enumerate(planned_rows(plugins, only or [], phase)):
        # A rate at which an update that is not handed on would show.
        case = replace(row.case, dtype=dtype, learning_rate=0.01)
        path = Path(folder, f"script{number}.py")
        try:
            path.write_text(write_script(case, backend, adapter, plugins, ScriptContext()))
            script = runpy.run_path(str(path))["main"].__globals__
            call = compare_with_xbench(script, case, backend, adapter)
            script["build"] = lambda call=call: call
            script.update(SLICE_SECONDS=0)
            with redirect_stdout(StringIO()) as printed:
                script["main"](0)
            assert float(printed.getvalue().removesuffix(" ms per call\n")) > 0
        except Unsupported:
            report["unsupported"].append(row.op or row.benchmark.name)
        except Exception as error:
            report["faults"][f"{row} ({path})"] = f"{type(error).__name__}: {error}"[:500]
        else:
            report["ran"].append(row.op or row.benchmark.name)
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
