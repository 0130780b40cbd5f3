"""Settle what a race is to measure, anew or from an interrupted one."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xbench.engine.options import Options, Texts
from xbench.engine.resume import reopened
from xbench.engine.setup import Setup, command_line, require_cpus, require_rivals
from xbench.errors import InputError
from xbench.plugin.discovery import Plugins
from xbench.workloads.code.entries import Entry, identified, read_entries
from xbench.workloads.code.inputs import Given, given_as, settle_tensors
from xbench.workloads.code.workload import CodeWorkload

_ONLY_FOR_SUITES = ("frameworks", "only", "whole", "ray")


class RaceOptions(Options):
    input: Texts = []
    tensor: Texts = []
    match: Texts = []
    layers: bool = False
    unchecked: bool = False

    @property
    def names(self) -> dict[str, str]:
        """From a contender's names of weights and modules to the baseline's."""
        pairs = [text.partition("=") for listed in self.match for text in listed.split(",")]
        for own, _, theirs in pairs:
            if not (own.strip() and theirs.strip()):
                raise InputError(f"--match {own}: write NAME=BASELINE_NAME, as in dense_1=fc2")
        return {
            own.strip().replace("/", "."): theirs.strip().replace("/", ".")
            for own, _, theirs in pairs
        }


def set_up_race(contenders: Any, given: dict[str, Any]) -> Setup:
    """`given` holds the options."""
    inputs, tensors = given_as(given.get("input"), True), given_as(given.get("tensor"), False)
    match = given.get("match")
    match = (
        [f"{own}={theirs}" for own, theirs in match.items()] if isinstance(match, dict) else match
    )
    options = RaceOptions.read(
        {**given, "input": inputs.texts, "tensor": tensors.texts, "match": match}
    )
    for name in _ONLY_FOR_SUITES:
        if getattr(options, name):
            raise InputError(f"--{name.rstrip('s')} is for suites; drop it from a race")
    if options.resume:
        return _resumed(contenders, options, inputs, tensors)
    plugins = Plugins(options.plugin)
    return _settled(read_entries(contenders, plugins), options, plugins, inputs, tensors)


def _settled(
    entries: Sequence[Entry], options: RaceOptions, plugins: Plugins, inputs: Given, tensors: Given
) -> Setup:
    options.names  # noqa: B018  (it refuses what is malformed)
    if inputs.texts or tensors.texts:  # likewise, before the slow part
        settle_tensors(inputs, tensors, options.data, options.batch, [])
    require_rivals(options, len(entries))
    entries = identified(entries, options, plugins)
    targets = [entry.target for entry in entries if entry.target]
    require_cpus(targets)
    found = settle_tensors(
        inputs, tensors, options.data, options.batch, [e.identity for e in entries]
    )
    values = hashlib.sha256(b"".join(array.tobytes() for array in found.arrays.values()))
    words = [entry.text or f"<{entry.name}>" for entry in entries]
    return Setup(
        name="race",
        sources=[entry.source.where or None for entry in entries],
        workload=CodeWorkload(
            entries,
            found,
            options,
            {
                "digests": [*(entry.digest for entry in entries), values.hexdigest()[:16]],
                "folder": str(Path.cwd()),
            },
        ),
        targets=targets,
        options=options,
        plugins=plugins,
        command=command_line(words, options, "race"),
    )


def _resumed(contenders: Any, given: RaceOptions, inputs: Given, tensors: Given) -> Setup:
    earlier, options = reopened(given, ["race"])
    document, file = earlier.previous, given.resume
    if not document or "race" not in document["options"]:
        raise InputError(f"{file}: it is no race; finish it with xbench run --resume")
    race = document["options"]["race"]
    if not (contenders or all(earlier.sources)):
        raise InputError(
            f"{file}: its contenders are Python objects; "
            "repeat the call of xbench.race with resume="
        )
    entries = read_entries(contenders or earlier.sources, earlier.plugins)
    if len(entries) == len(earlier.targets):
        entries = [
            replace(
                e,
                target=target,
                source=e.source.model_copy(update={"folders": [*e.source.folders, race["folder"]]}),
            )
            for e, target in zip(entries, earlier.targets, strict=True)
        ]
    inputs, tensors = replace(inputs, texts=options.input), replace(tensors, texts=options.tensor)
    setup = _settled(entries, options, earlier.plugins, inputs, tensors)
    if setup.workload.record["digests"] != race["digests"]:
        raise InputError(
            f"{file}: cannot be resumed, as its code or its data has changed; "
            "restore that, or start a new race"
        )
    return replace(setup, command=earlier.command, previous=document)
