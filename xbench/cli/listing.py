"""The `xbench list` command, which shows the frameworks, their ops and the bundled suites."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from xbench.cli import shared

if TYPE_CHECKING:
    from xbench.plugin.discovery import Plugins
    from xbench.plugin.framework import Framework
    from xbench.tools.doctor.inventory import Installed


def framework_lines(inventory: "list[Installed]", broken: dict[str, str]) -> list[str]:
    """Return a line for each framework, with its version, modes and devices or the reason why it
    cannot run, and a line for each broken plugin."""
    lines = [
        f"{entry.framework.name} {entry.record['version']}; "
        f"modes: {', '.join(entry.framework.modes)}; devices: {', '.join(entry.framework.devices)}"
        if entry.record
        else f"{entry.framework.name}: {entry.problem}"
        for entry in inventory
    ]
    return lines + [f"{name}: the plugin is broken: {cause}" for name, cause in broken.items()]


def _options(framework: "Framework") -> Iterator[str]:
    for option in framework.options:
        where = [*option.modes, *option.devices]
        if option.lowers_precision:
            where.append("lowers precision")
        limits = f" ({', '.join(where)})" if where else ""
        yield f"{framework.name}:{option.name}={'|'.join(option.values)}{limits}: {option.help}"


def _variants(framework: str, plugins: "Plugins") -> Iterator[str]:
    by_op = plugins.variants(framework)
    # A variant that serves several ops is listed once.
    for variant in dict.fromkeys(v for own in by_op.values() for v in own.values()):
        yield f"{framework}:{'|'.join(variant.ops)}={variant.name}: {variant.help}"


def list_all(plugin: shared.PluginOption = None) -> None:
    """List the frameworks, their ops, options and variants, and the bundled suites."""
    from rich.text import Text

    from xbench.plugin.discovery import Plugins
    from xbench.report.grid import Column, Grid
    from xbench.report.terminal import laid_out, wrapped
    from xbench.spec.loader import bundled_suites, read_suite
    from xbench.tools.doctor.inventory import support, take_inventory

    plugins = Plugins(plugin or [])
    width = shared.output_width()
    inventory = take_inventory(plugins)
    ops = list(plugins.ops)
    usable = [entry for entry in inventory if entry.record]
    columns = [Column("", e.framework.name, [support(e, op) for op in ops], False) for e in usable]
    gaps = [
        f"{entry.framework.name}: {gap.reason}" for entry in usable for gap in entry.framework.gaps
    ]
    suites = [
        f"{name:<13} {read_suite(path).description or ''}"
        for name, path in bundled_suites().items()
    ]

    def paragraph(title: str, texts: list[str], indent: int = 2) -> list[Text]:
        lines = [line for text in texts for line in wrapped(text, width, indent=" " * indent)]
        return [Text(title, "bold"), *lines] if lines else []

    blocks = [
        paragraph("Frameworks", framework_lines(inventory, plugins.broken)),
        list(laid_out(Grid("Ops", [Column("", "op", ops, False), *columns]), width)),
        paragraph("Known gaps", gaps),
        paragraph(
            "Options, with the default first", [t for e in usable for t in _options(e.framework)]
        ),
        paragraph("Variants", [t for e in usable for t in _variants(e.framework.name, plugins)]),
        paragraph("Bundled suites", suites, 14),
    ]
    shared.print_text(Text("\n\n").join(Text("\n").join(block) for block in blocks if block))
