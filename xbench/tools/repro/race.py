"""Write a script that times the contenders of a race, and needs no xbench."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from textwrap import indent

from xbench.engine.setup import Setup
from xbench.engine.startup import Listener, start_up
from xbench.engine.workers.client import Client, Failure
from xbench.engine.workers.environment import settings_of, target_variables
from xbench.engine.workers.fleet import require_all
from xbench.errors import InputError, all_names
from xbench.results.overwriting import SCRIPT_OPENING
from xbench.results.schema import Document, Row
from xbench.spec.user_code import package_root
from xbench.tools.repro.notes import comment, measured, versions
from xbench.workloads.code.arguments.sweep import points_of, read_keywords, read_sweep
from xbench.workloads.code.entries import CodeEntry, function_entry
from xbench.workloads.code.isolation import moved_folders
from xbench.workloads.code.reopening import RaceCall, stored_race
from xbench.workloads.code.trial import Trial
from xbench.workloads.code.worker.describing import DescribeCall, DescribedCall
from xbench.workloads.code.workload import CodeWorkload

_STANDARD_MODULES = (
    *("atexit", "copy", "dataclasses", "functools", "importlib.util", "inspect", "os", "shutil"),
    *("statistics", "subprocess", "sys", "tempfile"),
)
_IMPORTS = """\
from collections.abc import Iterator, Mapping
from math import inf, nan
from time import perf_counter

import numpy as np"""
_ARGUMENTS = """\
def arguments():
    variables = []

    def take(array, dtype, varies):
        made = tensor(array, dtype, varies)
        if varies:
            variables.append(made)
        return made{copy}

    args, kwargs = {expression}
    return args, kwargs, variables

args, kwargs, variables = arguments()"""
_VALUES_NOTE = "Each contender has its own weights, and inputs are random unless --args makes them."
# This stands in for the folder of the run's compile cache, which a script has no use for.
_CACHE = "<cache>"


def race_script(document: Document, name: str, rows: Sequence[Row]) -> str:
    """Return a script that times a race's contenders. `rows` has one row for each contender to
    include, all of one benchmark and phase."""
    if rows[0]["scope"] != "network":
        raise InputError(
            f"{name}: a script of a race times whole contenders, as a module's inputs come from "
            "the rest of its model; drop --layer"
        )
    changes = {"layers": False, "layer": [], "phase": [], "unchecked": True, "output": None}
    setup = stored_race(document, name, RaceCall(), "repro", changes)
    benchmarks = [one for one in setup.workload.benchmarks if one.name == rows[0]["benchmark"]]
    workload = replace(setup.workload, benchmarks=benchmarks)
    with (
        setup.resources,
        start_up(setup.targets, setup.plugins, setup.options, Listener(), workload) as fleet,
    ):
        require_all(fleet.failures)
        plan, _ = workload.prepare(fleet, lambda text: None)
        cases = {item.case.phase.value: item.case for item in plan.rows}
        # If every contender fails, there is no step, and the forward pass shows the failure.
        trials = cases.get(rows[0]["phase"], plan.rows[0].case).trials
        writer = _ScriptWriter(document, setup, rows[0])
        try:
            parts = [writer.contender(fleet.by_id[r["target"]], trials[r["target"]]) for r in rows]
        except Failure as failure:
            raise InputError(f"{name}: no script can be written, as {failure}") from None
    return writer.script(rows, parts)


class _ScriptWriter:
    """Writes the source of a race's standalone script, with one function for each contender."""

    def __init__(self, document: Document, setup: Setup[CodeWorkload], row: Row) -> None:
        self._document = document
        self._setup = setup
        self._sweep = row["sweep"]
        self._options = setup.workload.options
        self._entries = {e.target.id: e for e in setup.workload.entries if e.target}
        self._home = Path(document["options"]["race"]["folder"])
        self._listed: list[str] = []

    def contender(self, client: Client, trial: Trial) -> str:
        """Return the source of a function that loads one contender and returns its `run` and
        `arguments`. The contender is also added to the script's list."""
        target = client.target
        entry = self._entries[target.id]
        described = client.ask(
            DescribeCall(trial=trial, has_args_function=bool(self._options.args))
        )
        function = f"contender_{len(self._listed) + 1}"
        effects = trial.effects
        framework = self._setup.plugins.framework(target.framework)
        own = target_variables(target, framework, settings_of(target, _CACHE, user_code=True))
        machine = self._document["machine"]
        variables = {**machine["environment"], **own, **machine["allocator"], **target.env}
        fields = {
            "name": target.id,
            "python": target.python,
            "threads": target.threads,
            "renews": bool(effects.overwritten or effects.consumed or effects.spoils_arguments),
            "variables": {key: value for key, value in variables.items() if _CACHE not in value},
        }
        listed = "".join(f"        {key!r}: {value!r},\n" for key, value in fields.items())
        self._listed.append(f"    {{\n        'prepare': {function},\n{listed}    }},\n")
        body = [
            described.script.start,
            "\n".join(self._loading(entry)),
            self._arguments(described, trial, target.framework),
            described.script.run,
            "return run, arguments",
        ]
        text = re.sub(r"\n{3,}", "\n\n", "\n\n".join(body))
        return f"def {function}():\n{indent(text, '    ')}"

    def _loading(self, entry: CodeEntry) -> Iterator[str]:
        """Yield the lines of source that import a contender's code and bind it to `model`."""
        source = entry.source
        path = _path_writer(entry)
        if entry.commit:
            yield f"copy_of_base = checkout({source.redirects[0].other!r}, {entry.commit!r})"
            yield f"os.makedirs({path(str(source.working_folder))}, exist_ok=True)"
        folders = moved_folders([*source.folders, *source.project_folders], source.redirects)
        if entry.file and not source.is_model_file:
            folders.insert(0, str(package_root(entry.file)))
        yield f"sys.path[:0] = [{', '.join(map(path, dict.fromkeys(folders)))}]"
        yield f"os.chdir({path(source.working_folder or str(self._home))})"
        if source.is_model_file:
            yield f"model = {path(source.where)}"
        else:
            call = "()" if entry.identity.is_factory else ""
            yield f"model = load({path(source.where)}, {_module_of(entry)!r}){call}"

    def _arguments(self, described: DescribedCall, trial: Trial, framework: str) -> str:
        expression = described.arguments
        if expression is None:
            options = self._options
            file, _, name = str(options.args).rpartition(":")
            where = f"{self._home / file}:{name}" if file.endswith(".py") else str(options.args)
            maker = function_entry(where, "--args", self._setup.plugins)
            point = next(p for p in points_of(read_sweep(options.sweep)) if p.labels == self._sweep)
            batch = {"batch": options.batch} if options.batch else {}
            values = {**batch, **point.values, **read_keywords(options.arg)}
            made = f"made_by(load({maker.source.where!r}, {_module_of(maker)!r}), {values!r})"
            dtype = None if trial.precision == trial.args_dtype else trial.precision
            dtype = dtype and dtype.removeprefix("mixed_")
            expression = f"converted({made}, take, {dtype!r}, {trial.phase.has_gradients})"
        # Autograd lets no code write to a tensor whose gradient is wanted.
        needs_copy = trial.effects.overwritten and framework == "torch"
        copy = ".clone() if varies else made" if needs_copy else ""
        return _ARGUMENTS.format(expression=expression, copy=copy)

    def script(self, rows: Sequence[Row], contenders: Sequence[str]) -> str:
        targets = {target["id"]: target for target in self._document["targets"]}
        notes = [f"Row: {rows[0]['benchmark']!r}, {rows[0]['phase']}"]
        for row in rows:
            notes.append(f"{row['target']!r}. {measured(row)}")
            notes.append(f"  {versions(targets[row['target']], self._document['machine'])}")
        frameworks = dict.fromkeys(["numpy", *(targets[r["target"]]["framework"] for r in rows)])
        wanted = {
            "args": bool(self._options.args),
            "revision": any(self._entries[row["target"]].commit for row in rows),
        }
        driver = re.sub(
            r"^# if (\w+)\n(.*?)^# end\n",
            lambda part: part[2] if wanted[part[1]] else "",
            files(__package__).joinpath("race_script.py.in").read_text("utf-8"),
            flags=re.MULTILINE | re.DOTALL,
        )
        body = "\n\n\n".join([*contenders, f"CONTENDERS = [\n{''.join(self._listed)}]\n{driver}"])
        used = [m for m in _STANDARD_MODULES if re.search(rf"(?<![\w.]){m}\.\w", body)]
        head = [
            f'{SCRIPT_OPENING} It needs your own code, and {all_names(list(frameworks))}."""',
            comment([*notes, _VALUES_NOTE]),
            "\n".join([*(f"import {module}" for module in used), _IMPORTS]),
        ]
        return "\n\n".join(head) + "\n\n\n" + body


def _path_writer(entry: CodeEntry) -> Callable[[str], str]:
    """Return a function that writes a path as an expression for the script.

    The run's checkout of a revision will be gone, so paths in it lead to the script's checkout.
    """
    checkout = entry.source.redirects[0].own if entry.commit else None

    def expression(path: str) -> str:
        if checkout and Path(path).is_relative_to(checkout):
            return f"copy_of_base + {path.removeprefix(checkout)!r}"
        return repr(path)

    return expression


def _module_of(entry: CodeEntry) -> str | None:
    """Return the module name by which the code is imported, or None for a file in no package."""
    if not entry.file:
        return entry.source.where.rpartition(":")[0]
    root = package_root(entry.file)
    if root == entry.file.parent or "." in entry.file.stem:
        return None
    return ".".join(entry.file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
