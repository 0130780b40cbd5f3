"""List the experiments that explain a row. Each changes one thing, on both targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from xbench.graph.model import Graph
from xbench.lowering.case import Case
from xbench.ops.base import ShapeError
from xbench.spec.models import as_text
from xbench.spec.targets import Target

# A changed attribute, such as a smaller stride, may make a layer at most this many times as large.
_MAX_GROWTH = 5


@dataclass(frozen=True)
class Experiment:
    """Describes a copy of a row with one change on both targets, such as one thread or another
    dtype."""

    topic: str
    # This text ends a sentence such as "The ratio is 3 ...".
    condition: str
    case: Case
    targets: Sequence[Target]


def experiments(case: Case, targets: Sequence[Target]) -> Iterator[Experiment]:
    def on_both(**settings: Any) -> list[Target]:
        suffix = " ".join(map(str, settings.values()))
        return [replace(target, id=f"{target.id} with {suffix}", **settings) for target in targets]

    graph = case.graph
    if any(target.threads > 1 and target.device.is_host for target in targets):
        yield Experiment("threads", "on one thread each", case, on_both(threads=1))
    if any(node.op.layout == "image" for node in graph.nodes):
        layout = "channels_first" if targets[0].layout == "channels_last" else "channels_last"
        yield Experiment("layout", f"with layout={layout} on both", case, on_both(layout=layout))
    dtypes = [target.dtype or case.dtype for target in targets]
    if set(dtypes) != {"float64"}:
        wider = "float64" if set(dtypes) == {"float32"} else "float32"
        alike = on_both(dtype=None) if any(target.dtype for target in targets) else targets
        yield Experiment("dtype", f"with both in {wider}", replace(case, dtype=wider), alike)
    if len(graph.nodes) != 1:
        return
    seen = {case.key}
    for name, value, shown in _other_attributes(graph):
        other = _with_attribute(case, name, value)
        if other and other.key not in seen:
            seen.add(other.key)
            yield Experiment(name, f"with `{name}: {shown}`", other, targets)


def _other_attributes(graph: Graph) -> Iterator[tuple[str, Any, str]]:
    """Yield an attribute's name, another value and that value's text, for the graph's layer.
    Booleans are flipped, padding is `valid` or `same`, and others get their defaults."""
    op = graph.nodes[0].op
    for name, field in type(op).model_fields.items():
        value = getattr(op, name)
        default = field.default
        if name == "padding":
            yield from ((name, other, other) for other in ("valid", "same"))
        elif isinstance(value, bool):
            yield name, not value, as_text(not value)
        elif isinstance(default, tuple) and len(default) == 1:
            yield name, default, str(default[0])
        elif isinstance(default, int | str) or (default == 0 and value):
            yield name, default, str(default)


def _with_attribute(case: Case, name: str, value: Any) -> Case | None:
    """Return a one-layer case with an attribute changed, or None if that layer is invalid or no
    longer comparable with the original."""
    graph = case.graph
    node = graph.nodes[0]
    shapes = graph.input_shapes(node)
    try:
        op = type(node.op).model_validate({**node.op.model_dump(), name: value}).resolve(shapes)
        output = replace(node.output, shape=op.output_shape(shapes))
    except (ShapeError, ValidationError):
        return None
    other = replace(case, graph=Graph(graph.inputs, (replace(node, op=op, output=output),)))
    grown = other.flops > _MAX_GROWTH * case.flops or other.bytes > _MAX_GROWTH * case.bytes
    # Freezing a weight leaves work out, and says nothing of why that work is slow.
    frozen = (other.graph.weights.keys() - other.graph.trainable) & set(graph.trainable)
    idle = case.phase.has_gradients and not other.variables
    return None if grown or frozen or idle or len(output.shape) != len(node.output.shape) else other
