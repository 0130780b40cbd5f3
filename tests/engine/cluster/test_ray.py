"""Real Ray clusters on this machine's loopback."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import psutil
import pytest

import xbench
from tests.support import (
    TOY,
    TOY_SUITE,
    XBENCH,
    assert_refused,
    wait_until,
    written,
    xbench_command,
)

SWEEP = """
train: false
benchmarks:
  - {name: stuck, op: tanh, input: [8]}
  - {name: net, input: [8], layers: [relu, {op: dense, name: fc, units: 3}], sweep: {batch: 1..4}}
"""


class Cluster:
    def __init__(self, folder):
        self.folder, self.nodes, self.runs = folder, [], []
        self.env = {
            **os.environ,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            # Ray then takes seconds to call a node dead, not a minute.
            "RAY_health_check_period_ms": "1000",
        }
        script, address = Path(__file__).with_name("head.py"), folder / "address"
        self.head = subprocess.Popen(
            [sys.executable, script, address], stdin=subprocess.PIPE, env=self.env
        )
        wait_until(lambda: address.exists() and address.read_text())
        self.address = address.read_text()

    def add_node(self, **variables):
        """Each has a lock of its own, as a machine would."""
        name = f"node{len(self.nodes)}"
        command = [sys.executable, Path(__file__).with_name("node.py"), self.address]
        own = {"XBENCH_LOCK": str(self.folder / f"{name}.lock")}
        with (log := self.folder / f"{name}.log").open("w") as output:
            node = psutil.Popen(
                command, env=self.env | own | variables, stdout=output, stderr=output
            )
        self.nodes.append(node)
        wait_until(lambda: "joined" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node

    def run(self, *arguments):
        command = [*XBENCH, "run", *map(str, arguments), "--ray", self.address]
        self.runs.append(
            subprocess.Popen(
                command, env=self.env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            )
        )
        return self.runs[-1]

    def close(self):
        for run in self.runs:
            run.kill()
        for node in self.nodes:
            kill(node)
        self.head.communicate(timeout=120)


def kill(node):
    with suppress(psutil.NoSuchProcess):
        for process in [node, *node.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    node.wait()


@pytest.fixture
def cluster(tmp_path):
    started = Cluster(tmp_path)
    yield started
    started.close()


def signs(folder, name):
    (folder / name).mkdir()
    return folder / name


def stuck_run(cluster, folder):
    """Whichever node gets the first benchmark waits inside it, at its own SIGNS."""
    targets = "toy,toy:env.FAULT=wait:label=waits"
    options = [
        "--framework",
        targets,
        "--plugin",
        TOY,
        "--rounds",
        2,
        "--output",
        folder / "r.json",
    ]
    return cluster.run(written(folder, SWEEP), *options)


def nodes_by_benchmark(result):
    nodes = {}
    for row in result.rows:
        nodes.setdefault(row["benchmark"], set()).add(row["node"])
    assert {len(names) for names in nodes.values()} == {1}
    return {benchmark: names.pop() for benchmark, names in nodes.items()}


@pytest.mark.slow
def test_two_nodes_share_a_run_and_a_lost_ones_work_is_redone(cluster, tmp_path):
    folders = [signs(tmp_path, name) for name in "ab"]
    nodes = [cluster.add_node(SIGNS=str(folder)) for folder in folders]

    # One node is held in the first benchmark until the other has done the rest.
    def held_run():
        for file in [*tmp_path.glob("[ab]/*"), *tmp_path.glob("r.json")]:
            file.unlink()
        run, saved = stuck_run(cluster, tmp_path), tmp_path / "r.json"
        wait_until(
            lambda: (
                list(tmp_path.glob("[ab]/reached"))
                and "batch=4" in str(json.loads(saved.read_text())["rows"])
            )
        )
        return run, next(i for i, folder in enumerate(folders) if (folder / "reached").exists())

    run, held = held_run()
    (folders[held] / "go").touch()
    assert run.wait(300) == 0, run.stderr.read()
    whole = xbench.load_result(tmp_path / "r.json")
    before = nodes_by_benchmark(whole)
    assert before["stuck"] != before["net[batch=4]"]

    run, held = held_run()
    (folders[1 - held] / "go").touch()
    kill(nodes[held])
    assert run.wait(300) == 0, run.stderr.read()
    redone = xbench.load_result(tmp_path / "r.json")
    assert len(set(nodes_by_benchmark(redone).values())) == 1
    assert list(nodes_by_benchmark(redone)) == ["stuck", *(f"net[batch={n}]" for n in range(1, 5))]
    assert redone["complete"]
    assert len(redone.rows) == len(whole.rows) == 2 * 13
    assert {(row["status"], len(row["samples"])) for row in redone.rows} == {("ok", 2)}
    assert all(row["ratio_low"] for row in redone.rows if row["target"] == "waits")


@pytest.mark.slow
def test_a_run_that_loses_every_node_is_resumed_on_equal_ones(cluster, tmp_path):
    folder = signs(tmp_path, "a")
    node = cluster.add_node(SIGNS=str(folder))
    run = stuck_run(cluster, tmp_path)
    wait_until((folder / "reached").exists)
    kill(node)
    assert run.wait(300) == 1
    said = run.stderr.read()
    assert "Lost the node" in said
    assert "To finish: xbench run --resume" in said

    (folder / "go").touch()
    cluster.add_node(SIGNS=str(folder))
    cluster.add_node(SIGNS=str(folder), TOY_VERSION="2.0")
    run = cluster.run("--resume", tmp_path / "r.json")
    assert run.wait(300) == 0, run.stderr.read()
    result = xbench.load_result(tmp_path / "r.json")
    assert (result["complete"], len(result.rows)) == (True, 26)
    assert any("its toy version is 2.0, not 1.0" in warning for warning in result.warnings)


@pytest.mark.slow
def test_a_local_cluster_stays_on_loopback_and_ends_with_its_run(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((4, 8), np.float32))
    target = f"toy:env.FAULT=wait:env.SIGNS={tmp_path}"
    options = [
        "--framework",
        target,
        "--plugin",
        TOY,
        "--quick",
        "--output",
        "r.json",
        "--data",
        "x.npy",
    ]
    command = [
        *XBENCH,
        "run",
        written(tmp_path, TOY_SUITE),
        *options,
        "--host-profile",
        "--ray",
        "local",
    ]
    run = psutil.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    try:
        wait_until(lambda: (tmp_path / "reached").exists() or run.poll() is not None)
        assert run.poll() is None, run.stderr.read()
        family, addresses = [run, *run.children(recursive=True)], set()
        for process in family:
            with suppress(psutil.NoSuchProcess):
                addresses |= {
                    end.ip for c in process.net_connections() for end in (c.laddr, c.raddr) if end
                }
        assert addresses
        assert all(ip_address(a.removeprefix("::ffff:")).is_loopback for a in addresses), addresses
        run.send_signal(signal.SIGTERM)
        assert run.wait(120) == 130
    finally:
        kill(run)
    wait_until(
        lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in family)
    )

    (tmp_path / "go").touch()
    assert xbench_command("run", "--resume", "r.json", cwd=tmp_path).returncode == 0
    result = xbench.load_result(tmp_path / "r.json")
    assert {(row["status"], row["node"]) for row in result.rows} == {("ok", socket.gethostname())}
    profiles = {profile["file"] for profile in result["host_profiles"]}
    assert profiles == {file.name for file in tmp_path.glob("*.prof")}
    assert len(profiles) == 3


@pytest.mark.slow
def test_a_wrong_address_is_refused_at_once():
    with socket.socket() as unused:  # bound and not listening, so that it is nobody else's
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(xbench.InputError, match="nothing answers there"):
            xbench.run("cifar10", "torch", ray=address)
    finished = xbench_command("run", "cifar10", "--ray", "no-port", "--output", os.devnull)
    assert_refused(finished, "is not an address")


@pytest.mark.slow
def test_a_local_run_does_not_import_ray_and_an_imported_ray_is_not_called_local(tmp_path):
    program = f"""
import sys, xbench
xbench.run({str(written(tmp_path, TOY_SUITE))!r}, "toy", plugin={str(TOY)!r}, quick=True)
assert "ray" not in sys.modules
import ray, pytest
with pytest.raises(xbench.InputError, match="already used Ray"):
    xbench.run("cifar10", "torch", ray="local")
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
