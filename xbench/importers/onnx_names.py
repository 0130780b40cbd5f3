"""Work out which of the original model's modules each ONNX node belongs to."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from xbench.plugin.export import Site


def kind(node: Any) -> str:
    """Return a node's op type, with its domain in front unless that is the standard one."""
    return str(node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}")


def sites(graph: Any) -> Iterator[Site]:
    """Yield, for each node, its enclosing modules and the words that errors use for it."""
    stored = {tensor.name: tensor.name for tensor in graph.initializer}
    scopes = []
    for node in graph.node:
        if node.input and node.input[0] in stored:
            stored |= dict.fromkeys(node.output, stored[node.input[0]])
        weight = next((stored[name] for name in node.input[1:2] if name in stored), "")
        scopes.append(_scope(node, "" if node.op_type == "Reshape" else weight))
    before: tuple[str, ...] = ()
    for index, (node, scope) in enumerate(zip(graph.node, scopes, strict=True)):
        if scope is None:
            # The node goes into the group that its named neighbours have in common.
            after = next((later for later in scopes[index:] if later is not None), ())
            pairs = zip(before[:-1], after[:-1], strict=False)
            scope = tuple(name for name, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        else:
            before = scope
        place = repr(node.name) if node.name else f"node {index + 1} (output {node.output[:1]})"
        yield Site(scope, kind(node), place)


def _scope(node: Any, weight: str) -> tuple[str, ...] | None:
    """Return a node's enclosing modules, from its metadata, its name or its weight's name.

    Return None if none of these tells.
    """
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            modules = re.findall(r"'([^']*)'", entry.value)[:-1]
            return tuple(filter(None, modules[-1].split("."))) if modules else ()
    if re.fullmatch(rf"(n|node_?|(node_)?{re.escape(node.op_type)}_)\d+|", node.name):
        stem = re.sub(r"[._/](w|weights?|scale|kernel|s|b|bias)(_\d+)?$", "", weight)
        return tuple(filter(None, re.split(r"[/.]", stem))) if stem != weight else None
    parts = [part for part in node.name.split("/") if part]
    if "/" in node.name and parts and re.fullmatch(rf"{re.escape(node.op_type)}(_\d+)?", parts[-1]):
        parts.pop()
    # torch writes layer1.0 within layer1 as /layer1/layer1.0.
    own = [
        part.removeprefix(f"{parent}.") for parent, part in zip(["", *parts], parts, strict=False)
    ]
    return tuple(name for part in own for name in part.split(".") if name)
