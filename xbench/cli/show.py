"""The `xbench show` command, which validates a suite and prints its layers."""

import json
from enum import StrEnum
from typing import Annotated

from xbench.cli import shared
from xbench.cli.importing import ConstantOption, InputOption
from xbench.errors import InputError


class Format(StrEnum):
    """The output formats of `xbench show`."""

    table = "table"
    json = "json"


def show(
    suites: shared.SuitesArgument = None,
    format: Annotated[
        Format, shared.option("--format", "table|json", "Default: table.")
    ] = Format.table,
    only: shared.OnlyOption = None,
    batch: shared.BatchOption = None,
    input: InputOption = None,
    constant: ConstantOption = None,
    plugin: shared.PluginOption = None,
    schema: Annotated[
        bool, shared.option("--schema", None, "Print the JSON Schema of suites instead.")
    ] = False,
) -> None:
    """Validate a suite, and print its layers, shapes, parameters and multiply-adds."""
    from xbench.engine.options import Options
    from xbench.importers.suites import with_models_imported
    from xbench.plugin.discovery import Plugins
    from xbench.spec.targets import check_declared
    from xbench.workloads.suite.setup import chosen_benchmarks, read_suites

    options = Options.read({"only": only, "batch": batch, "plugin": plugin})
    plugins = Plugins(options.plugin)
    if schema:
        from xbench.spec.schema import suite_schema

        shared.print_data(json.dumps(suite_schema(plugins.ops), indent=1) + "\n")
        return
    if not suites:
        raise InputError("no suite is given; try `xbench show cifar10`, or see `xbench list`")
    sources, batch, _ = with_models_imported(suites, input, constant, options.batch, shared.say)
    options = options.model_copy(update={"batch": batch})
    read = read_suites(sources)
    benchmarks = chosen_benchmarks(sources, read, options, plugins)
    for suite in read:
        check_declared(suite)
    if format == Format.json:
        summaries = [benchmark.summary() for benchmark in benchmarks]
        shared.print_data(json.dumps({"benchmarks": summaries}) + "\n")
    else:
        from xbench.report.outline import render_outline

        shared.print_data(render_outline(benchmarks, shared.output_width()))
