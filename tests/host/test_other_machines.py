"""Containers, batch systems, ARM, gVisor and macOS, from the files that each would show."""

import os
import sys
from pathlib import Path

import psutil
import pytest

import xbench
from tests.support import TOY, other_environment, written
from xbench.host import cgroups, kernel_files, machine
from xbench.host.load import LoadMeter

MACHINES = Path(__file__).with_name("machines")
GIB = 2**30


@pytest.fixture
def on(monkeypatch):
    def move_to(name):
        monkeypatch.setattr(kernel_files, "ROOT", MACHINES / name)
        machine.cpu_name.cache_clear()

    yield move_to
    machine.cpu_name.cache_clear()


@pytest.mark.parametrize(
    ("name", "cores", "free"),
    [
        ("docker_v2", 0.5, GIB),
        ("docker_v1", 1.0, GIB // 2),
        ("slurm_v1", None, 3 * GIB),
        ("systemd_v2", 0.75, GIB),
        ("gvisor", None, None),
    ],
)
def test_the_tightest_limit_holds(on, name, cores, free):
    on(name)
    assert min(cgroups.cpu_quotas(), default=None) == cores
    assert min(cgroups.free_bytes(), default=None) == free
    assert machine.default_threads() == (1 if cores else len(os.sched_getaffinity(0)))
    assert 0 < machine.available_bytes() <= (free or psutil.virtual_memory().total)


@pytest.mark.parametrize(
    ("name", "cores"),
    [
        ("graviton2", "(implementer 0x41, part 0xd0c)"),
        ("big_little", "(implementer 0x41, part 0xd05; implementer 0x41, part 0xd0b)"),
        ("gvisor", "unknown (family 6, model 143)"),
        ("power9", "POWER9, altivec supported"),
        ("risc_v", "sifive,p550"),
        ("ibm_z", "(machine = 3931)"),
        ("loongarch", "Loongson-3A6000"),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these files")
def test_processors_without_a_name_are_told_apart(on, name, cores):
    on(name)
    assert machine.describe_machine()["cpu"].endswith(cores)


@pytest.mark.parametrize(
    ("architecture", "flags", "overflows"),
    [
        ("x86_64", "avx2 avx512f", True),
        ("x86_64", "avx2 avx512f avx512_vnni", False),
        ("x86_64", "avx2 avx_vnni", False),
        ("aarch64", "asimd", False),
    ],
)
def test_int8_overflows_only_on_x86_without_vnni(architecture, flags, overflows, monkeypatch):
    monkeypatch.setattr(machine.platform, "machine", lambda: architecture)
    monkeypatch.setattr(machine, "read", lambda path: f"flags\t\t: {flags}")
    assert machine.int8_can_overflow() is overflows


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these files")
def test_gvisors_zeros_are_not_a_busy_machine(monkeypatch):
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(MACHINES / "gvisor" / "proc"))
    clock = iter([0.0, 10.0])
    monkeypatch.setattr("xbench.host.load.perf_counter", lambda: next(clock))
    load = LoadMeter([0, 1]).read()
    assert load.seconds == 10 and not (load.busy or load.has_steal)


@pytest.mark.slow
def test_a_worker_is_spawned_within_its_virtual_environment(tmp_path):
    """On macOS, an environment's Python starts the one outside, and names itself in a variable."""
    other_environment(env := tmp_path / "env")
    outside = Path(sys.executable).resolve()
    script = f'#!/bin/sh\n__PYVENV_LAUNCHER__="{env}/bin/python" exec "{outside}" "$@"\n'
    (launcher := written(tmp_path, script, "python")).chmod(0o755)
    target = f"toy:python={launcher}:env.TOY_SPAWNS=1"
    layer = xbench.Layer(op="tanh", input=[8], train=False)
    assert xbench.run(layer, target, plugin=TOY, quick=True).rows[0]["status"] == "ok"


OWN_THREADS = """
import os, torch
from concurrent.futures import ThreadPoolExecutor
from xbench.plugin import hookimpl

def relu(x):
    torch.ones(2**20).sum()  # starts OpenMP's threads
    with ThreadPoolExecutor(1) as pool:
        assert len(pool.submit(os.sched_getaffinity, 0).result()) == torch.get_num_threads()
    return x.relu()

@hookimpl
def xbench_kernels(framework):
    return {"relu": relu}
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins threads")
def test_a_kernels_own_threads_may_use_every_core(tmp_path):
    target = f"torch:plugin={written(tmp_path, OWN_THREADS, 'threads.py')}"
    (row,) = xbench.run(xbench.Layer(op="relu", input=[8], train=False), target, quick=True).rows
    assert (row["status"], row["message"]) == ("ok", None)
