"""The `xbench doctor` command, which says whether this machine is fit to measure on."""

import typer

from xbench.cli import shared
from xbench.cli.listing import framework_lines

# A machine that cannot resolve a difference of this size is too noisy for most comparisons.
_NOISY_RESOLUTION = 0.15


def doctor(
    frameworks: shared.FrameworkOption = None,
    device: shared.DeviceOption = None,
    threads: shared.ThreadsOption = None,
    plugin: shared.PluginOption = None,
) -> None:
    """Say whether this machine is fit to measure on, and how small a difference it resolves."""
    import xbench
    from xbench.cli.progress import showing_progress
    from xbench.engine.options import Options
    from xbench.host.machine import describe_machine
    from xbench.installation import pip_install
    from xbench.plugin.discovery import Plugins
    from xbench.report.terminal import wrapped
    from xbench.tools.doctor.inventory import accelerators, take_inventory
    from xbench.tools.doctor.self_test import ROUNDS, other_load, race_against_itself

    def tell(topic: str, *texts: str) -> None:
        for index, text in enumerate(texts):
            label = topic if index == 0 else ""
            for line in wrapped(f"{label:<12}{text}", shared.output_width(), indent=" " * 12):
                shared.print_text(line)

    options = Options.read(
        {"frameworks": frameworks, "device": device, "threads": threads, "plugin": plugin}
    )
    plugins = Plugins(options.plugin)
    machine = describe_machine()
    tell("Machine", f"{machine['cpu']}, {machine['cpus']} CPUs, {machine['memory_gib']} GiB")
    tell(
        "Software",
        f"xbench {xbench.__version__}, Python {machine['python']}, "
        f"{machine['system']} {machine['release']}",
    )
    tell("Variables", *(f"{name}={value}" for name, value in machine["environment"].items()))
    load = other_load()
    loaded = load.busy
    cores = max(load.other_seconds, 0) / load.seconds
    stolen = f"the host takes {load.stolen_seconds / load.seconds:.1f} cores for other machines"
    load_texts = [f"other programs keep {cores:.1f} cores busy"]
    if load.has_steal:
        load_texts.append(stolen)
    tell("Load", *load_texts)
    inventory = take_inventory(plugins)
    tell("Frameworks", *framework_lines(inventory, plugins.broken))
    tell("Devices", "cpu", *(list(accelerators(plugins)) or ["no framework finds an accelerator"]))

    asked = [target for listed in options.frameworks for target in listed.split(",")]
    targets = asked or [entry.framework.name for entry in inventory if entry.record][:1]
    troubles = [] if targets else [f"no framework runs; run: {pip_install('torch')}"]
    for target in targets:
        with showing_progress() as listener:
            test = race_against_itself(target, options, listener)
        loaded |= test.disturbed
        troubles += test.problems
        if test.resolution is not None:
            tell(
                "Self-test",
                f"{target} against itself: {test.holding_one} of {test.intervals} "
                "intervals hold 1.",
                f"The smallest difference that {ROUNDS} rounds resolve is about "
                f"{test.resolution:.1%}; four times the rounds resolve less than half of that.",
            )
            if test.resolution > _NOISY_RESOLUTION:
                troubles.append("times are noisy; ask for --interval 5%, or try --threads 1")
    if loaded:
        troubles.append("other load would change ratios; stop other programs")
    tell("Verdict", *(troubles or ["this machine is fit to measure on"]))
    if not targets:
        raise typer.Exit(shared.ROW_FAILED)
