"""Connect a tree of layer entries into a graph, and work out every shape."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from xbench.errors import unknown
from xbench.graph.layout import assign_orders
from xbench.graph.model import Graph, Node, Tensor
from xbench.ops.base import Op, Shape, ShapeError
from xbench.spec import limits
from xbench.spec.expansion import WIRING_KEYS, LayerEntry
from xbench.spec.models import Input
from xbench.spec.place import Place

Path = tuple[str, ...]
_KIND_WORDS = {"float": "floats", "int": "ids", "bool": "a mask"}


def check_size(shape: Shape, what: str, place: Place) -> None:
    if prod(shape) > limits.TENSOR_VALUES:
        raise place.error(
            f"{what} of shape {list(shape)} is over the limit of {limits.TENSOR_VALUES:,} "
            "values; use a smaller batch or smaller sizes"
        )


class GraphBuilder:
    """Builds one benchmark's graph from its layer entries, and checks how they are connected."""

    def __init__(
        self,
        subject: str,
        inputs: Mapping[str, Input],
        batch: int,
        train: bool,
        input_grad: bool,
        swept: Mapping[str, Mapping[str, Any]],
    ) -> None:
        self._subject = subject
        self._batch = batch
        self._train = train
        self._swept = swept
        self._declared = inputs
        self._input_grad = input_grad and train
        self._input_names = list(inputs)
        # The first layer that reads an input decides its kind: floats, ids or a mask.
        self._unread = set(inputs)
        self._tensors = {
            name: Tensor((batch, *spec.shape), bounds=spec.range or ())
            for name, spec in inputs.items()
        }
        self._nodes: dict[str, Node] = {}
        self._places: dict[str, Place] = {}
        # This maps the path of each layer or group to the name of its output tensor.
        self._outputs = {name: name for name in inputs}
        # The names still to come in each open group tell a cycle from a misspelling.
        self._later_names: list[set[str]] = []

    @property
    def paths(self) -> set[str]:
        return set(self._nodes)

    def build(self, entries: Sequence[LayerEntry]) -> Graph:
        self._add_all(entries, (), [self._input_names[0]])
        nodes = tuple(self._nodes.values())
        read = {name for node in nodes for name in node.inputs}
        for node in nodes[:-1]:
            if node.name not in read:
                # A compiler would drop it, where an eager framework pays for it.
                raise self._places[node.name].error(
                    "its output is never used; name it in a later layer's `inputs`, or remove it"
                )
        inputs = {name: self._tensors[name] for name in self._input_names}
        for name in self._unread:
            inputs[name] = replace(inputs[name], kind=self._declared[name].dtype or "float")
        return assign_orders(Graph(inputs, nodes))

    def _add_all(self, entries: Sequence[LayerEntry], scope: Path, group_inputs: list[str]) -> str:
        """Add the entries of one group, and return the name of the group's output tensor."""
        sources = group_inputs
        self._later_names.append({entry.name for entry in entries})
        for entry in entries:
            path = (*scope, entry.name)
            if scope:  # the uses of a block share their entries, so the layer is named here
                subject = f"{self._subject}, layer {'/'.join(path)!r}"
                entry = replace(entry, place=entry.place.about(subject))
            if entry.wiring.inputs is not None:
                place = entry.place.at("inputs")
                sources = [
                    group_inputs[0] if name == "input" else self._find(name, scope, place)
                    for name in entry.wiring.inputs
                ]
            for instance in _instances(path, entry.wiring.repeat):
                sources = [self._add(entry, instance, sources)]
                self._outputs["/".join(instance)] = sources[0]
            self._outputs["/".join(path)] = sources[0]
            self._later_names[-1].discard(entry.name)
        self._later_names.pop()
        return sources[0]

    def _find(self, name: str, scope: Path, place: Place) -> str:
        """Return the tensor that a name refers to. Search this group, then each enclosing one."""
        for depth in range(len(scope), -1, -1):
            found = self._outputs.get("/".join((*scope[:depth], name)))
            if found:
                return found
        if any(name in ahead for ahead in self._later_names):
            raise place.error(
                f"{name!r} does not come before this layer, and may form a cycle; "
                "a layer can read only earlier ones"
            )
        nearby = [path.rpartition("/")[2] for path in list(self._outputs)[-500:]]
        raise place.error(unknown("layer", name, ["input", *nearby]))

    def _add(self, entry: LayerEntry, path: Path, sources: list[str]) -> str:
        """Add one layer or group, and return the name of its output tensor."""
        if entry.op is None:
            if len(sources) != 1:
                raise entry.place.at("inputs").error(
                    "a group takes one input; its layers can name other earlier layers themselves"
                )
            return self._add_all(entry.children, path, sources)
        name, place = "/".join(path), entry.place
        if name in self._tensors:
            raise place.error(f"the name {name!r} is repeated; choose another")
        attributes = {**entry.attributes, **self._swept.get(name, {})}
        attributes = {key: value for key, value in attributes.items() if key not in WIRING_KEYS}
        op = place.validate(entry.op, attributes, other_keys=WIRING_KEYS)
        if self._train and (key := op.inference_only_attribute):
            raise place.at(key).error(
                f"`{key}` is for inference, and this benchmark trains; set `train: false`, or "
                "run it with --inference"
            )
        op = op if self._train else op.for_inference()
        sources = self._operands(op, sources, entry)
        shapes = [self._tensors[source].shape for source in sources]
        try:
            per_sample = self._per_sample(op, sources)
            op = op.resolve(shapes)
            shape, weights = op.output_shape(shapes), op.weights(shapes)
            if op.traits.reshapes_batch and per_sample:
                per_sample, left_over = divmod(shape[0], self._batch)
                if left_over:
                    raise ShapeError("its shape must divide the values of one sample")
            shape = (self._batch * per_sample, *shape[1:]) if shape and per_sample else shape
            check_size(shape, "its output", place)
            for role, weight in weights.items():
                check_size(
                    weight.shape, "a cache" if role in op.cache_weights else "a weight", place
                )
            for position, source in enumerate(sources):
                self._check_input_kind(op, position, source, shapes, place)
            kind = op.output_kind([self._tensors[source].kind for source in sources])
        except ShapeError as error:
            raise place.error(str(error)) from None
        needs_gradient = (self._train and kind == "float" and not op.traits.no_gradient) and (
            any(weight.trainable for weight in weights.values())
            or any(self._tensors[source].needs_gradient for source in sources)
        )
        self._tensors[name] = Tensor(
            shape, kind, needs_gradient=needs_gradient, per_sample=per_sample
        )
        shared = self._shared_weights(entry, path, op, shapes) if entry.wiring.share else {}
        self._nodes[name] = Node(path, op, tuple(sources), self._tensors[name], shared)
        self._places[name] = place
        return name

    def _per_sample(self, op: Op, sources: list[str]) -> int:
        """Return how many items of axis 0 belong to each sample. The op's inputs must agree."""
        operands = [self._tensors[source] for source in sources]
        shared = op.traits.shared_inputs
        most = max(((tensor.per_sample, tensor.shape[0]) for tensor in operands), default=(0, 1))
        for position, (source, tensor) in enumerate(zip(sources, operands, strict=True)):
            own = (tensor.per_sample, tensor.shape[0])
            # (0, 1) is a tensor that all samples share.
            if own == (0, 1) and most != (0, 1) and shared is not None and position not in shared:
                raise ShapeError(f"all samples share {source!r}; put an `expand` after it")
            if own not in (most, (0, 1)):
                raise ShapeError(f"{source!r} has another axis 0; put a `reshape_batch` after it")
        return most[0] or int(op.fills_batch and most[1] == 1)

    def _operands(self, op: Op, sources: list[str], entry: LayerEntry) -> list[str]:
        """Check the number of an op's inputs, and return them. A loss gets its target added."""
        fewest, most = op.arity
        if most == 0 and not entry.wiring.inputs:
            return []
        if any(not self._tensors[source].shape for source in sources):
            raise entry.place.error("comes after a loss, which must be the last layer")
        if op.traits.loss_target and len(sources) == 1:
            prediction = self._tensors[sources[0]]
            shape, kind = op.traits.loss_target(prediction.shape), op.input_kinds(1)[0]
            target = Tensor(shape, kind, per_sample=prediction.per_sample)
            return [*sources, self._add_target(target)]
        if not fewest <= len(sources) <= (len(sources) if most is None else most):
            wanted = f"{fewest} or more" if most is None else f"{fewest} to {most}"
            raise entry.place.at("inputs").error(
                f"{op.name} takes {fewest if fewest == most else wanted} input(s) but gets "
                f"{len(sources)}; list them in `inputs`"
            )
        return sources

    def _add_target(self, target: Tensor) -> str:
        name = "loss target"
        while name in self._tensors:
            name += "'"
        self._tensors[name] = target
        self._input_names.append(name)
        return name

    def _check_input_kind(
        self, op: Op, position: int, source: str, shapes: list[Shape], place: Place
    ) -> None:
        """Check the kind of one of an op's inputs. A graph input gets its kind from this op if no
        layer has read it yet."""
        tensor, kinds = self._tensors[source], op.input_kinds(position)
        if source in self._unread:
            self._unread.remove(source)
            kind = self._declared[source].dtype or kinds[0]
            tensor = replace(tensor, kind=kind, needs_gradient=self._input_grad and kind == "float")
        if tensor.kind not in kinds:
            raise place.error(
                f"{op.name} needs {_KIND_WORDS[kinds[0]]} but {source!r} holds "
                f"{_KIND_WORDS[tensor.kind]}; give it an input of dtype {kinds[0]}, or a `cast`"
            )
        self._tensors[source] = tensor
        if tensor.kind == "int" and op.takes_ids(position):
            self._limit_ids(source, op.id_limit(shapes))

    def _limit_ids(self, name: str, limit: int) -> None:
        """Bound the ids in a tensor, and in its sources through layers that only move values."""
        while True:
            tensor, node = self._tensors[name], self._nodes.get(name)
            self._tensors[name] = replace(tensor, limit=min(tensor.limit or limit, limit))
            if node:
                self._nodes[name] = replace(node, output=self._tensors[name])
            if not (node and node.op.traits.moves_values):
                return
            name = node.inputs[0]

    def _shared_weights(
        self, entry: LayerEntry, path: Path, op: Op, shapes: list[Shape]
    ) -> dict[str, str]:
        """Return the graph's name for each weight that this layer shares with an earlier one."""
        place = entry.place.at("share")
        owner = self._nodes.get(self._find(entry.wiring.share or "", path[:-1], place))
        offered = owner.op.weights([self._tensors[n].shape for n in owner.inputs]) if owner else {}
        common = {
            name: weight
            for name, weight in op.weights(shapes).items()
            if (weight.trainable or op.is_frozen(name)) and name in offered
        }
        if not owner or not common:
            raise place.error(f"{entry.wiring.share!r} has no weight that {op.name} could share")
        for name, weight in common.items():
            if weight.shape != offered[name].shape:
                raise place.error(
                    f"its {name} is {list(weight.shape)} but that of {owner.name!r} is "
                    f"{list(offered[name].shape)}; shared weights need equal shapes"
                )
        return {name: owner.weight_name(name) for name in common}


def _instances(path: Path, repeat: int | None) -> Iterator[Path]:
    """Yield the path of each repeat of a layer or group."""
    if repeat is None:
        yield path
    else:
        yield from ((*path, str(index)) for index in range(repeat))
