"""What the explanations of suites and of races both add to a result."""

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


def warn_of_other_setting(document: Document, fleet: Fleet, listener: Listener) -> bool:
    """Returns whether the machine or a framework is another than the one that the rows had."""
    machine, warnings = describe_machine(), []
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
    """By name, costliest first."""
    totals: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for kernel in profile.kernels or ():
        totals[kernel.name][0] += kernel.seconds
        totals[kernel.name][1] += kernel.calls
    return [
        {"name": name, "seconds": float(f"{seconds:.4g}"), "calls": round(calls, 2)}
        for name, (seconds, calls) in sorted(totals.items(), key=lambda item: -item[1][0])
    ]
