"""Find what differs between the two sides of a comparison, apart from their times."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from xbench.host.machine import IDENTITY
from xbench.results.comparison.model import SetupDifference
from xbench.results.schema import Document, TargetRecord

_DEVICE = ("device", "device_name")
# The options that change a row's time and not its key.
_OPTIONS = ("cold_cache", "data")


def between_runs(old: Document, new: Document) -> list[SetupDifference]:
    """List the differences in two runs' machines, xbench releases, timing methods and options."""

    def run(document: Document) -> dict[str, Any]:
        options = {name: document["options"].get(name) for name in _OPTIONS}
        return {
            "xbench": document["xbench"],
            "timing method": document.get("timing", 1),
            **options,
            "plugin": _plugins(document),
        }

    return [
        *_unequal("machine ", old["machine"], new["machine"], IDENTITY),
        *_unequal("", run(old), run(new)),
    ]


def between_targets(old: TargetRecord, new: TargetRecord) -> list[SetupDifference]:
    """List the differences in two targets' frameworks, versions, revisions and settings."""

    def facts(target: TargetRecord) -> dict[str, Any]:
        own = {"framework": target["framework"], "version": target["version"]}
        # Two frameworks have no library in common.
        libraries = target["libraries"] if old["framework"] == new["framework"] else {}
        if old.get("revision") and new.get("revision"):
            own["revision"] = str(target["revision"])
        return {**own, **libraries, **target["settings"]}

    return list(_unequal(f"{new['id']} ", facts(old), facts(new), _DEVICE))


def _plugins(document: Document) -> str | None:
    given = document["options"].get("plugin")
    return ", ".join(map(str, given)) if isinstance(given, list) else None


def _unequal(
    prefix: str, old: Mapping[str, Any], new: Mapping[str, Any], hardware: Collection[str] = ()
) -> Iterator[SetupDifference]:
    """Yield a difference for each key whose values differ, descending into nested dicts.

    The keys in `hardware` are marked as differences of hardware.
    """
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before or {}, dict) and isinstance(after or {}, dict) and (before or after):
            yield from _unequal(f"{prefix}{key}.", before or {}, after or {})
        elif before != after:
            yield SetupDifference(prefix + key, before, after, key in hardware)
