"""The separate pass that profiles each target's Python calls."""

import glob
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

from xbench.engine.cases import PlannedRow
from xbench.engine.records import Measurement
from xbench.engine.workers.client import Client, Failure
from xbench.engine.workers.messages import Build, Call, ProfileHost
from xbench.results.schema import HostProfile
from xbench.results.storage import write_atomically


def profile_stem(result: Path) -> str:
    """Return the start of the names of a result's .prof files."""
    return result.stem[:80]


def profiles_beside(result: Path) -> list[Path]:
    """Return the existing .prof files that a run which saves to `result` may replace."""
    return sorted(result.parent.glob(f"{glob.escape(profile_stem(result))}.[0-9]*.prof"))


def take_host_profiles(
    planned: Sequence[PlannedRow],
    measurements: Mapping[str, Measurement],
    clients: Sequence[Client],
    scratch: Path,
    result: Path | None,
) -> tuple[list[HostProfile], list[str]]:
    """Profile each benchmark on each target. Return the profiles, and a warning for each that
    failed. The .prof files go beside `result`, if that is a file."""
    # Of a network, only the last whole row is profiled. That is its step, if it has one.
    wholes = {item.benchmark.name: item for item in planned if item.scope == "network"}
    profiles, warnings = [], []
    profiled = [item for item in planned if wholes.get(item.benchmark.name, item) is item]
    for number, item in enumerate(profiled):
        measurement = measurements[item.identity]
        for position, client in enumerate(clients):
            target = client.target
            temporary = scratch / "host.prof"
            if target.id not in measurement.live:
                continue
            try:
                client.ask(Build(case=measurement.case_for(target).encode()))
                client.ask(Call())
                profile = client.ask(ProfileHost(file=str(temporary))).profile
            except Failure as failure:
                warnings.append(f"No host profile of {item} on {target.id}: {failure}")
                continue
            finally:
                client.end_worker()
            file = None
            if result and result.is_file():
                label = re.sub(r"[^\w]+", "-", f"{str(item)[:60]} {target.id[:40]}")
                file = f"{profile_stem(result)}.{number + 1}.{position + 1}.{label}.prof"
                write_atomically(result.with_name(file), temporary.read_bytes())
            where = {
                "benchmark": item.benchmark.name,
                "layer": item.layer,
                "phase": item.case.phase.value,
            }
            profiles.append(
                cast(HostProfile, {**where, "target": target.id, **profile, "file": file})
            )
    return profiles, warnings
