"""A race's whole check, with the workers' real sessions in this process and without the timing."""

import sys
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from types import SimpleNamespace
from unittest.mock import patch

import torch

from xbench.engine.records import Record, Side
from xbench.engine.workers import messages
from xbench.engine.workers.client import Client, Failure
from xbench.engine.workers.environment import settings_of
from xbench.engine.workers.session import _failed
from xbench.errors import InputError
from xbench.lowering.backend import Backend
from xbench.workloads.code.setup import set_up_race
from xbench.workloads.code.worker.session import RaceSession

_USUAL_SWITCHES = (True, torch.float32, False)


def _switches():
    """What a worker sets for its whole process."""
    jax = sys.modules.get("jax")
    return torch.is_grad_enabled(), torch.get_default_dtype(), jax and jax.config.jax_enable_x64


def _set_switches(switches):
    torch.set_grad_enabled(switches[0])
    torch.set_default_dtype(switches[1])
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_enable_x64", bool(switches[2]))


class LocalClient(Client):
    def __init__(self, target, plugins, folder, code):
        self.target, self._plugins, self._code = target, plugins, code
        self._folder, self._session, self.failure_logs = Path(mkdtemp(dir=folder)), None, []

    def _post(self, request):
        if not self._session:
            self._switches = _USUAL_SWITCHES
            backend = Backend.load(self.target.framework, self._plugins)
            settings = settings_of(self.target, str(self._folder), True)
            ops, source = self._plugins.ops, self._code.argument
            self._session = RaceSession(backend, settings, ops, self._folder, source)
        self._request = messages.decode(messages.encode(request))

    def _collect(self, patient):
        _set_switches(self._switches)
        try:
            return messages.decode(messages.encode(self._session.answer(self._request)))
        except Exception as error:
            reply = _failed(error, self._session.described)
        finally:
            self._switches = _switches()
        if reply.status == "error":
            self.end_worker()
        raise self.failure(reply.status, reply.message, reply.fault, reply.traceback)

    def failure(self, status, message, fault=None, traceback=""):
        return Failure(status, message, fault, traceback)

    def end_worker(self):
        self._session = None

    renew_server = end_worker

    def with_empty_cache(self):
        return nullcontext()


def _inspect(questions, *others):
    answers = []
    for question in questions:
        try:
            answers.append(question.answer(set(sys.modules)))
        except InputError as error:
            answers.append(error)
    return answers


@contextmanager
def _frameworks_put_back():
    path, finders, threads = list(sys.path), list(sys.meta_path), torch.get_num_threads()
    no_bytecode = sys.dont_write_bytecode
    try:
        yield
    finally:
        sys.path[:], sys.meta_path[:], sys.dont_write_bytecode = path, finders, no_bytecode
        torch.set_num_threads(threads)
        _set_switches(_USUAL_SWITCHES)


@dataclass
class Checked:
    # By the contender's name, and by phase.
    records: dict
    warnings: list
    benchmarks: list
    rows: list

    @property
    def statuses(self):
        return {
            name: " ".join(record.status for record in phases.values())
            for name, phases in self.records.items()
        }

    def message(self, name, phase="forward"):
        return self.records[name][phase].message

    @property
    def problems(self):
        records = (record for phases in self.records.values() for record in phases.values())
        return [record.details or record.message for record in records if record.status != "ok"]


def checked(contenders, calls=3, **options):
    """Take the options of `xbench.race`. `calls` stand for the timed ones."""
    with (
        _frameworks_put_back(),
        TemporaryDirectory() as scratch,
        patch("xbench.workloads.code.entries.inspect", _inspect),
        patch("xbench.workloads.code.arguments.benchmarks.inspect", _inspect),
        patch("xbench.workloads.code.setup.ThreadPoolExecutor", _AtOnce),
        patch("xbench.workloads.code.entries.ThreadPoolExecutor", _AtOnce),
    ):
        setup = set_up_race(contenders, {"threads": 1, **options})
        code = setup.workload.worker_code(Path(scratch))
        clients = [LocalClient(t, setup.plugins, scratch, code[t.id]) for t in setup.targets]
        fleet = SimpleNamespace(clients=clients, folder=Path(scratch), plugins=setup.plugins)
        plan, checker = setup.workload.prepare(fleet, lambda text: None)
        records = {client.target.id: {} for client in clients}
        for row in plan.rows:
            for side in _check_row(row, clients, checker, calls):
                name = " ".join(filter(None, [row.layer, row.case.phase]))
                name = f"{row.benchmark.name} {name}" if row.benchmark.sweep else name
                records[side.target.id][name] = side.record
        return Checked(records, plan.warnings, plan.benchmarks, plan.rows)


def _check_row(row, clients, checker, calls):
    sides = [Side(c.target, Record(), row.case.on_target(c.target.id, None)) for c in clients]
    for client, side in zip(clients, sides, strict=True):
        client.end_worker()
        if failure := row.failures.get(side.target.id):
            side.record.fail(failure)
    checker.before_timing(sides)
    for client, side in zip(clients, sides, strict=True):
        if side.record.status == "ok":
            with side.catching_failure():
                client.ask(messages.Loop(blocks=1, calls=calls))
    checker.after_timing(sides)
    checker.after_release(sides, first_round=True)
    return sides


class _AtOnce(nullcontext):
    """The user's code seeds global generators, so in one process it must take turns."""

    def __init__(self, workers):
        super().__init__(self)

    map = staticmethod(map)

    def submit(self, function, *args):
        result = function(*args)
        return SimpleNamespace(result=lambda: result)
