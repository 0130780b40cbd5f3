"""Resolve a suite: settle settings, expand sweeps, and build each benchmark's graph."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from xbench.errors import unknown
from xbench.graph.benchmark import Benchmark
from xbench.graph.codec import Ops
from xbench.spec import limits
from xbench.spec.builder import GraphBuilder, check_size
from xbench.spec.expansion import RESERVED_NAMES, WIRING_KEYS, Expander, LayerEntry, Wiring, find_op
from xbench.spec.models import BenchmarkSpec, Defaults, Input, Layer, Network, Suite, place_of
from xbench.spec.place import Place
from xbench.spec.sweep import point_name, sweep_points, varied_points

_DEFAULTS: dict[str, Any] = {
    "batch": 32,
    "dtype": "float32",
    "train": True,
    "seed": 0,
    "optimizer": "none",
    "feed": "resident",
}
_FEED_ROW = "feed"


def resolve(
    suite: Suite, ops: Ops, overrides: Mapping[str, Any] | None = None
) -> list[list[Benchmark]]:
    """Return, for each benchmark of the suite, a Benchmark for each point of its sweep.

    `overrides` take precedence over the suite's settings.
    """
    overrides = {key: value for key, value in (overrides or {}).items() if value is not None}
    root = place_of(suite)
    for name, block in suite.blocks.items():
        if reserved := block.args.keys() & {*WIRING_KEYS, "op", "block", "layers"}:
            key = next(iter(reserved))
            raise root.at("blocks", name, "args", key).error(
                f"block {name!r}: an argument cannot be called {key}; choose another name"
            )
    families: dict[str, list[_Point]] = {}
    layers = 0
    for index, spec in enumerate(suite.benchmarks):
        kind = spec.op.lower() if isinstance(spec, Layer) else "network"
        name = spec.name or f"{kind}_{index + 1}"
        place = root.at("benchmarks", index).about(f"benchmark {name!r}")
        if name in families or name in RESERVED_NAMES:
            fault = "repeated" if name in families else "reserved"
            raise place.at("name").error(f"the name {name!r} is {fault}; choose another")
        sweep = {key: values for key, values in (spec.sweep or {}).items() if key not in overrides}
        settings = {**_DEFAULTS, **_settings(suite), **_settings(spec), **overrides}
        vary = {key: values for key, values in (spec.vary or {}).items() if key not in overrides}
        shapes = varied_points(vary, place.at("vary"))
        families[name] = [
            _Point(suite, spec, name, place, settings, point, ops, shapes)
            for point in sweep_points(sweep, place.at("sweep"))
        ]
        # Count before building, so that too much is refused at once.
        for count in _layer_counts(suite, families[name]):
            layers += count * len(shapes)
            if layers > limits.SUITE_LAYERS:
                raise place.error(
                    f"over the limit of {limits.SUITE_LAYERS:,} layers in a suite, sweeps "
                    "expanded; sweep fewer values, or split the suite"
                )
    return [[point.build() for point in points] for points in families.values()]


def _layer_counts(suite: Suite, points: Sequence["_Point"]) -> Iterator[int]:
    """Yield a sweep's layer count in parts: one for each group of points with the same
    structure."""
    arguments = (name for block in suite.blocks.values() for name in block.args)
    structural_keys = {"repeat", "when", "layers", "block", *arguments}
    keys = [key for key in points[0].values if key.rpartition(".")[2] in structural_keys]
    alike: dict[str, list[_Point]] = defaultdict(list)
    for point in points:
        alike[repr([point.values[key] for key in keys])].append(point)
    return (len(group) * group[0].count_layers() for group in alike.values())


def _settings(spec: Defaults) -> dict[str, Any]:
    return {key: getattr(spec, key) for key in _DEFAULTS if getattr(spec, key) is not None}


@dataclass(frozen=True)
class _Point:
    """One benchmark of a suite at one point of its sweep, before its graph is built."""

    suite: Suite
    spec: Network | Layer
    family: str
    origin: Place
    settings: dict[str, Any]
    values: dict[str, Any]
    ops: Ops
    # `shapes` holds the sizes that `vary` sets for each call. `shape` is the one being built.
    shapes: Sequence[dict[str, Any]]
    shape: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return point_name(self.family, self.values)

    @property
    def place(self) -> Place:
        at = f" at {point_name('vary', self.shape)}" if self.shape else ""
        return self.origin.about(f"benchmark {self.name!r}{at}")

    @cached_property
    def _expanded(self) -> tuple[dict[str, Input], dict[str, Any], list[LayerEntry], set[str]]:
        """The inputs, the swept attributes, the layer entries and the paths of all layers."""
        inputs = self._inputs()
        swept = self._swept(inputs)
        return inputs, swept, *self._entries(inputs, swept)

    def count_layers(self) -> int:
        """Count the layers. Those that `when` leaves out also count, as they have to be read."""
        _, _, entries, paths = self._expanded
        return max(sum(entry.layers for entry in entries), len(paths) // 2)

    def build(self) -> Benchmark:
        if not self.shapes[0]:
            return self._build_one()
        inputs, place = self._inputs(), self.place.at("vary")
        for key in self.shapes[0]:
            if key not in (choices := ["batch", *self._shape_keys(inputs)]):
                raise place.error(unknown("vary key", key, choices))
            if key in self.values:
                raise place.error(f"{key} is both swept and varied; drop one")
        built = [replace(self, shape=one)._build_one() for one in self.shapes]
        first, *others = built
        for shape, other in zip(self.shapes[1:], others, strict=True):
            for name, weight in other.graph.weights.items():
                if weight.shape != (before := first.graph.weights[name].shape):
                    raise place.error(
                        f"{point_name('vary', shape)} changes the weight {name} from "
                        f"{list(before)} to {list(weight.shape)}, and all calls share their "
                        "weights; vary an axis that no weight depends on, or use `sweep`"
                    )
        graphs = tuple(benchmark.graph for benchmark in built)
        return replace(built[-1], varied=graphs) if others else first

    def _build_one(self) -> Benchmark:
        spec, place = self.spec, self.place
        swept_settings = {key: value for key, value in self.values.items() if key in _DEFAULTS}
        settings = self.settings | _settings(place.at("sweep").validate(Defaults, swept_settings))
        varied = {key: value for key, value in self.shape.items() if key == "batch"}
        settings |= _settings(place.at("vary").validate(Defaults, varied))
        batch = settings.pop("batch")
        inputs, swept, entries, paths = self._expanded
        for given in inputs.values():
            check_size((batch, *given.shape), "an input", place.at("input"))
        is_network = isinstance(spec, Network)
        input_grad = not is_network if spec.input_grad is None else spec.input_grad
        if not is_network or not settings["train"]:
            settings["optimizer"] = "none"
        if input_grad and settings["optimizer"] != "none":
            raise place.at("input_grad").error("a training step has no input gradient; drop one")

        builder = GraphBuilder(place.subject, inputs, batch, settings["train"], input_grad, swept)
        graph = builder.build(entries)
        if unknown_layers := swept.keys() - paths - builder.paths:
            layer = next(iter(unknown_layers))
            raise place.at("sweep").error(unknown("layer", layer, sorted(paths)))
        if settings["feed"] != "resident" and _FEED_ROW in builder.paths:
            raise place.error(f"the name {_FEED_ROW!r} is taken by the feed's row; choose another")
        return Benchmark(
            self.name, graph, is_network, **settings, sweep=self.values, family=self.family
        )

    def _inputs(self) -> dict[str, Input]:
        spec, place, values = self.spec, self.place, self.values | self.shape
        if isinstance(spec.inputs, dict) and spec.inputs and spec.input is None:
            written = {
                name: (given, place.at("inputs", name)) for name, given in spec.inputs.items()
            }
        elif spec.input is not None and (spec.inputs is None or self._wired_by_name):
            written = {"input": (values.get("input", spec.input), place.at("input"))}
        else:
            raise place.error(
                "give either `input: [...]`, a shape without the batch, "
                "or `inputs:` with a shape for each name"
            )
        inputs = {}
        for name, (given, at) in written.items():
            shape = list(at.validate(Input, given).shape)
            for axis in range(1, len(shape) + 1):
                shape[axis - 1] = values.get(f"{name}.{axis}", shape[axis - 1])
            keys = given if isinstance(given, dict) else {}
            origin = place.at("vary" if self.shape else "sweep")
            inputs[name] = origin.validate(Input, {**keys, "shape": shape})
        return inputs

    @property
    def _wired_by_name(self) -> bool:
        """Whether this is a single layer whose `inputs` lists names instead of shapes."""
        return isinstance(self.spec, Layer) and isinstance(self.spec.inputs, list)

    def _shape_keys(self, inputs: Mapping[str, Input]) -> list[str]:
        """Return the keys by which a sweep can change an input's shape, such as `input.1`."""
        axes = [
            f"{name}.{i + 1}" for name, given in inputs.items() for i in range(len(given.shape))
        ]
        return [*axes, *(["input"] if self.spec.input is not None else [])]

    def _swept(self, inputs: Mapping[str, Input]) -> dict[str, dict[str, Any]]:
        """Return the swept attributes, by the path of their layer."""
        non_layer_keys = [*_DEFAULTS, *self._shape_keys(inputs)]
        swept: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, value in self.values.items():
            if key in non_layer_keys:
                continue
            layer, _, attribute = key.rpartition(".")
            place = self.place.at("sweep", key)
            if isinstance(self.spec, Layer):
                fields = find_op(self.spec.op, self.ops, self.place.at("op")).model_fields
                if key not in fields:
                    raise place.error(unknown("sweep key", key, [*fields, *non_layer_keys]))
                layer = self.name
            elif not layer or layer in inputs or attribute in ("name", "op"):
                raise place.error(unknown("sweep key", key, [*non_layer_keys, "LAYER.attribute"]))
            swept[layer][attribute] = value
        return swept

    def _entries(
        self, inputs: dict[str, Input], swept: Mapping[str, Mapping[str, Any]]
    ) -> tuple[list[LayerEntry], set[str]]:
        spec, place = self.spec, self.place
        if isinstance(spec, Layer):
            return [self._single_layer(spec, inputs)], set()
        expander = Expander(self.ops, self.suite.blocks, place, swept)
        entries = expander.expand(spec.layers, place.at("layers"))
        if spec.loss and spec.loss.lower() != "none":
            losses = {name: op for name, op in self.ops.items() if op.traits.loss_target}
            loss = find_op(spec.loss, losses, place.at("loss"))
            entries.append(LayerEntry("loss", Wiring(), place.at("loss"), loss))
        return entries, expander.paths

    def _single_layer(self, spec: Layer, inputs: dict[str, Input]) -> LayerEntry:
        op = find_op(spec.op, self.ops, self.place.at("op"))
        attributes = spec.model_extra or {}
        if unknown_keys := attributes.keys() - op.model_fields.keys():
            key = next(iter(unknown_keys))
            choices = [*op.model_fields, *BenchmarkSpec.model_fields]
            raise self.place.at(key).error(unknown("key", key, choices))
        if list(inputs) == ["input"] and spec.inputs is None and not op.traits.loss_target:
            # An op of several operands gets the one given shape for each of them.
            numbers = (
                {"other", "exponent"} & op.model_fields.keys() if op.traits.aligns_axes else ()
            )
            given = {*attributes, *self.values}
            count = 2 if numbers and given.isdisjoint(numbers) else op.arity[0]
            inputs |= {f"input {i + 1}": inputs["input"] for i in range(1, count)}
        all_names = [] if op.arity[1] == 0 else list(inputs)
        names = spec.inputs if self._wired_by_name else all_names
        wiring = self.place.validate(Wiring, {"inputs": names})
        return LayerEntry(self.name, wiring, self.place, op, attributes)
