"""The subprocess that writes a repro script, after rebuilding the row's case and target."""

import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter

from xbench.engine.cases import Selection
from xbench.engine.workers.environment import settings_of, target_variables
from xbench.errors import InputError, Unsupported, one_line
from xbench.graph.codec import decode_benchmark
from xbench.graph.phase import Phase
from xbench.host.machine import describe_machine, usable_cpus
from xbench.lowering.backend import Backend
from xbench.lowering.case import Case
from xbench.plugin.discovery import Plugins, missing
from xbench.results.schema import Document, Row
from xbench.spec.targets import Target
from xbench.tools.repro.notes import measured, versions
from xbench.tools.repro.scopes import NotPortable
from xbench.tools.repro.script import ScriptContext, write_script
from xbench.workloads.suite.plan import plan


@dataclass(frozen=True)
class _RestoredRun:
    """Holds the target, plugins, case and environment variables with which a row was measured."""

    target: Target
    plugins: Plugins
    case: Case
    variables: dict[str, str]


def _restore_run(document: Document, row: Row, cache: str) -> _RestoredRun:
    record = document["targets"][0]
    options = document["options"]
    target = TypeAdapter(Target).validate_python({**record["settings"], **record, "dtype": None})
    plugins = Plugins([*options["files"]["plugin"], *filter(None, [target.plugin])])
    stored = next(b for b in document["suite"]["benchmarks"] if b["name"] == row["benchmark"])
    benchmark = decode_benchmark(cast(dict[str, Any], stored), plugins.ops)
    whole = [str(row["layer"])] if row["scope"] == "group" else []
    planned = plan([benchmark], Selection(phases=[Phase(row["phase"])], whole=whole))
    case = {(item.scope, item.layer): item.case for item in planned}[row["scope"], row["layer"]]
    if case.varied:
        raise InputError(
            "a script times one shape, and this row has `vary`; run it with `sweep` in place of "
            "that, and choose a point"
        )
    if case.key != row["key"] and not options.get("data"):
        raise InputError(
            f"this xbench would not compute what the row did; use xbench {document['xbench']}, "
            "or run again"
        )
    machine = document["machine"]
    # A framework's variables may follow the shell's, which must be as they were for the run.
    for name in describe_machine()["environment"]:
        del os.environ[name]
    os.environ.update(machine["environment"])
    own = target_variables(target, plugins.framework(target.framework), settings_of(target, cache))
    # The allocator's settings are the run's, not those of this process.
    variables = {**machine["environment"], **own, **machine["allocator"], **target.env}
    variables = TypeAdapter(dict[str, str]).validate_python(variables)
    return _RestoredRun(target, plugins, replace(case, dtype=row["dtype"]), variables)


def _notes(document: Document, row: Row) -> Iterator[str]:
    target = document["targets"][0]
    machine = document["machine"]
    part = "the whole network" if row["layer"] is None else repr(row["layer"])
    yield f"Row: {part} of {row['benchmark']!r}, {row['phase']}, on {row['target']!r}"
    yield measured(row)
    yield versions(target, machine)


def _warnings(document: Document, installed: object) -> Iterator[str]:
    """Yield a sentence for each way in which the script differs from the run: data or versions."""
    target = document["targets"][0]
    if document["options"].get("data"):
        yield "The run used real data; the script draws random values of the same shapes."
    for name, then, now in (
        ("xbench", document["xbench"], version("xbench-dl")),
        (target["framework"], target["version"], str(installed or "unknown")),
    ):
        if then != now:
            yield f"The run had {name} {then}; the script was written with {now}."


def _answer(document: Document, cache: str) -> dict[str, Any]:
    row = document["rows"][0]
    try:
        run = _restore_run(document, row, cache)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError("its suite or its targets are damaged; restore it, or run again") from None
    if cause := missing(run.plugins.framework(run.target.framework)):
        raise InputError(cause)
    cpus = usable_cpus()  # Read these first, as loading a framework may pin this thread.
    os.environ.update(run.variables)
    backend = Backend.load(run.target.framework, run.plugins, run.target.variants)
    adapter = backend.adapter_class(settings_of(run.target, cache))
    warnings = list(_warnings(document, adapter.describe().get("version")))
    context = ScriptContext(
        notes=[*_notes(document, row), *warnings],
        # The cache only spared later rounds their compiling, and is gone with the run.
        variables={name: value for name, value in run.variables.items() if cache not in value},
        cpus=cpus,
        cold_cache=bool(document["options"].get("cold_cache")),
    )
    script = write_script(run.case, backend, adapter, run.plugins, context)
    return {"script": script, "warnings": warnings}


def main(request: Path, reply: Path) -> None:
    """Read a result with one row and its target from `request`, and write the script or a refusal
    to `reply` as JSON."""
    try:
        answer = _answer(json.loads(request.read_text()), str(request.parent))
    except InputError as error:
        answer = {"refusal": str(error)}
    except Unsupported as error:
        answer = {"refusal": f"{error}; write the script on a machine where the row runs"}
    except NotPortable as error:
        fix = "write the kernel as a plain function that uses only names from its own file"
        answer = {"refusal": f"this row's code cannot be copied, as {error}; {fix}"}
    except Exception as error:  # A framework or a plugin may raise anything.
        answer = {"refusal": f"the target does not load ({one_line(error)}); see `xbench list`"}
    reply.write_text(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
    os._exit(0)  # Unloading a framework would take most of a second.
