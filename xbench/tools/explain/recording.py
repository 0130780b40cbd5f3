"""Add warnings and kernel times to a result, for the explanations of both suites and races."""

from collections import defaultdict

from xbench.engine.startup import Listener
from xbench.engine.workers.fleet import Fleet
from xbench.engine.workers.messages import Listed
from xbench.host.machine import IDENTITY, describe_machine
from xbench.results.schema import Document, Kernel


def warn(document: Document, listener: Listener, warning: str) -> None:
    listener.say(f"warning: {warning}")
    if warning not in document["warnings"]:
        document["warnings"].append(warning)


def warn_if_environment_changed(document: Document, fleet: Fleet, listener: Listener) -> bool:
    """Warn if the machine or a framework's version differs from the one that measured the rows, and
    return whether any does."""
    machine = describe_machine()
    warnings = []
    if any(document["machine"].get(key) != machine[key] for key in IDENTITY):
        warnings.append("The explanations were measured on another machine than the rows.")
    for record in (record for record in document["targets"] if record["id"] in fleet.by_id):
        now = str(fleet.by_id[record["id"]].description.get("version", "unknown"))
        if now != record["version"]:
            then = f"{record['framework']} {record['version']}"
            warnings.append(f"The rows had {then}, and the explanations have {now}.")
    for warning in warnings:
        warn(document, listener, warning)
    return bool(warnings)


def kernel_totals(profile: Listed) -> list[Kernel]:
    """Sum a profile's time and calls by kernel name, and return the totals, costliest first."""
    totals: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for kernel in profile.kernels or ():
        totals[kernel.name][0] += kernel.seconds
        totals[kernel.name][1] += kernel.calls
    return [
        {"name": name, "seconds": float(f"{seconds:.4g}"), "calls": round(calls, 2)}
        for name, (seconds, calls) in sorted(totals.items(), key=lambda item: -item[1][0])
    ]
