"""Render the page that lists every op, with its attributes and the frameworks that run it."""

import inspect
import json

from pydantic.fields import FieldInfo

from xbench.ops import FAMILIES
from xbench.plugin.discovery import Plugins
from xbench.tools.doctor.inventory import support, take_inventory

_INTRO = """# Ops

`make docs` writes this page from the code.

`kernel`, `stride`, `dilation` and `padding` take one number or one per axis, height first.
`padding` also takes `valid`, `same` (output = ceil(size / stride), the odd cell at the end), `full`
(kernel − 1) or `[[before, after], ...]`. A pool's `stride` defaults to its kernel. In `attention`,
`kv_heads` defaults to `heads`, and `scale` to 1/√head size. An `axis` counts the batch as 0.

Ops on several inputs broadcast as NumPy does, with the batch kept first. They take one kind of
value: floats, ids or masks, between which `cast` converts. A binary op takes a number as `other` in
place of its second input. Any op with weights takes `freeze`: true, or a list of the weights that
are not trained.

An op that is not defined everywhere, such as `log`, is timed and checked on values from its domain.
Values at a kink, and ties whose winner frameworks choose differently, are left out too.

"Partly" means that one of the gaps below applies. A row that meets a gap is `unsupported`.
ONNX Runtime has no gradients.
"""


def _attribute(name: str, field: FieldInfo) -> str:
    """Return an attribute's name, followed by its default if it has one."""
    if field.is_required():
        return f"`{name}`"
    default = field.default
    while isinstance(default, tuple):
        default = default[0] if default else None
    shown = json.dumps(default).strip('"')
    return f"`{name}` ({shown})"


def _listed(names: tuple[str, ...]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def ops_page(plugins: Plugins) -> str:
    """Return the page, with a table for each family of ops and one of the frameworks' gaps."""
    inventory = take_inventory(plugins)
    names = [entry.framework.name for entry in inventory]
    lines = [_INTRO.rstrip()]
    for title, ops in FAMILIES.items():
        lines += ["", f"## {title}", ""]
        lines.append(f"| op | attributes (defaults) | {' | '.join(names)} | what it computes |")
        lines.append("| --- " * (len(names) + 3) + "|")
        for op in ops:
            own = (item for item in op.model_fields.items() if item[0] != "freeze")
            attributes = ", ".join(_attribute(key, field) for key, field in own)
            supported = " | ".join(support(entry, op.name) for entry in inventory)
            text = " ".join((inspect.getdoc(op) or "").split()).replace(" * ", " × ")
            lines.append(f"| `{op.name}` | {attributes} | {supported} | {text} |")
    lines += ["", "## Known gaps", "", "| framework | ops | gap |", "| --- | --- | --- |"]
    lines += [
        f"| {entry.framework.name} | {_listed(gap.ops) or 'all'} | {gap.reason} |"
        for entry in inventory
        for gap in entry.framework.gaps
    ]
    return "\n".join(lines) + "\n"
