"""Decide which contenders are exported, and on which target each one's source runs."""

from collections.abc import Sequence
from dataclasses import replace

from xbench.errors import InputError, OtherFramework
from xbench.graph.device import CPU
from xbench.plugin.discovery import Plugins, missing, missing_for
from xbench.plugin.framework import EAGER
from xbench.spec.targets import Target, is_quantized
from xbench.workloads.code.entries import CodeEntry, sibling_of


def with_sources(
    entries: Sequence[CodeEntry], default: str | None, plugins: Plugins
) -> list[CodeEntry]:
    """Return the entries, with a `source_target` for each one that must be converted first.

    A plain function is exported only if it also races on another framework, or if `default`, the
    framework of its arguments, says what it is written in. Raises InputError for a model that
    cannot run on its target.
    """
    found: list[CodeEntry] = []
    for entry in entries:
        assert entry.target
        own = entry.identity.framework
        target = entry.target
        runtime = plugins.framework(target.framework).runtime
        sibling = sibling_of(entry, entries, plugins)
        if runtime and not own and sibling:
            own = sibling.framework
        elif runtime and not own and default in runtime.exporters:
            own = default or ""
        if own in ("", target.framework) and not is_quantized(target):
            found.append(entry)
            continue
        if not runtime:
            raise OtherFramework(
                f"{entry.source.name}: it is a model for {own}, and cannot run on "
                f"{target.framework}; write @{own}, or race a port of it"
            )
        if not own:
            raise InputError(
                f"{entry.name}: only an exported model or a file can be quantized; add the "
                f"function's own framework, as in --framework torch,{entry.spec}"
            )
        _require_converters(target, own, plugins)
        if not (sibling and sibling.framework == own):
            sibling = _hidden_source(entry, own, found, plugins)
        found.append(replace(entry, source_target=sibling))
    return found


def _require_converters(target: Target, source: str, plugins: Plugins) -> None:
    """Raise InputError if the source framework, the exporter or the quantizer is not installed."""
    runtime = plugins.framework(target.framework).runtime
    assert runtime
    if target.python:  # Its worker says what it lacks.
        return
    quantizer = runtime.quantizer if is_quantized(target) else None
    converters = [runtime.exporters.get(source), quantizer]
    problems = [missing(plugins.framework(source)), *(missing_for(c) for c in converters if c)]
    if problem := next(filter(None, problems), None):
        raise InputError(f"target {target.id!r}: {problem}")


def _hidden_source(
    entry: CodeEntry, own: str, earlier: Sequence[CodeEntry], plugins: Plugins
) -> Target:
    """Return a target that runs the model as it is written on framework `own`, for the export and
    its check alone. It gets no rows, and is shared with `earlier` entries of the same code."""
    assert entry.target
    framework = plugins.framework(own)
    target = entry.target
    source = Target(
        id=f"{entry.source.name} on {own}",
        framework=own,
        mode=EAGER if EAGER in framework.modes else framework.modes[0],
        device=target.device if target.device.kind in framework.devices else CPU,
        threads=target.threads,
        layout=target.layout,
        dtype=None if target.dtype == "float32" else target.dtype,
        python=target.python,
        env=target.env,
    )
    others = [one for one in earlier if one.source_target]
    for other in others:
        assert other.source_target
        if other.has_same_code(entry) and replace(other.source_target, id=source.id) == source:
            return other.source_target
    is_taken = any(one.source_target and one.source_target.id == source.id for one in others)
    return replace(source, id=f"{source.id} #{len(others) + 1}") if is_taken else source
