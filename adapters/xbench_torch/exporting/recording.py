"""Run a traced program as in inference, and record the steps of each op.

An op is read as it is where a suite has it. Otherwise it is written in simpler ops, by a
composition or by torch's own decomposition, and those are recorded.
"""

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.fx.node import map_aggregate, map_arg
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from xbench.plugin import Export, ExportedTensor
from xbench_torch.exporting.calls import READERS, AtenCall
from xbench_torch.exporting.compositions import COMPOSITIONS, fixed_nonzero
from xbench_torch.exporting.layer_readers import LOSSES
from xbench_torch.exporting.memory import Memory, as_array
from xbench_torch.exporting.readers import positions_of

# These read their operand's shape, and not its values.
_SHAPE_ONLY = (
    *("zeros_like", "ones_like", "full_like", "empty_like", "sym_size", "sym_numel"),
    *("new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided"),
)
_SWITCHES = ("train", "training")
# Their randomness is an attribute of a layer.
_KEPT_RANDOM = (
    *("dropout", "native_dropout", "feature_dropout", "scaled_dot_product_attention"),
    *("lstm", "gru", "rnn_tanh", "rnn_relu"),
)
_ROUTING = ("topk", "argmax", "argmin", "argsort", "sort", "max", "min")


class _Stuck(Exception):
    """A decomposition needs a value that depends on the input."""


def _name(target: Any) -> str:
    name = getattr(target, "_opname", None) or getattr(target, "__name__", str(target))
    return name if name.endswith("__") else name.removesuffix("_")


def _bound(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    arguments = target._schema.arguments
    named = {argument.name: argument.default_value for argument in arguments}
    return named | {a.name: value for a, value in zip(arguments, args, strict=False)} | dict(kwargs)


def _is_random(target: Any, named: Mapping[str, Any]) -> bool:
    seeded = torch.Tag.nondeterministic_seeded in target.tags
    off = any(named.get(switch) is False for switch in _SWITCHES)
    return seeded and not off and _name(target) not in _KEPT_RANDOM


def first_random_op(module: Any) -> str:
    """Of a training graph: one that the proof, which runs inference, would not see."""
    for node in (
        node
        for part in module.modules()
        for node in part.graph.nodes
        if hasattr(node.target, "_schema")
    ):
        named = _bound(node.target, node.args, node.kwargs)
        tracks = named.get("use_input_stats") and named["running_mean"] is not None
        if tracks or _is_random(node.target, named):
            return _name(node.target)
    return ""


def _in_inference(name: str, named: dict[str, Any]) -> dict[str, Any]:
    """With dropout off and running statistics in use."""
    if name in _KEPT_RANDOM or (name == "batch_norm" and named["running_mean"] is not None):
        return {
            k: False if k in _SWITCHES else 0.0 if k == "dropout_p" else v for k, v in named.items()
        }
    return named


def record(
    export: Export, program: Any, inputs: Mapping[str, Tensor], training: bool
) -> tuple[list[ExportedTensor], bool]:
    """The outputs, and whether the only one is a loss."""
    recorder, given = _Recorder(export, training), iter(inputs.items())
    state, operands = {**program.state_dict, **program.constants}, []
    tied: dict[Any, ExportedTensor] = {}
    for spec in program.graph_signature.input_specs:
        if spec.kind.name == "USER_INPUT":
            name, value = next(given)
            value = value.clone()
            tensor = export.add_input(name, value.numpy())
        elif spec.kind.name == "PARAMETER":
            value, frozen = state[spec.target].detach(), not state[spec.target].requires_grad
            key = (value.data_ptr(), value.shape, value.stride())
            if key not in tied:
                tied[key] = export.add_parameter(spec.target, as_array(value), frozen)
            tensor = tied[key]
        else:
            value = state[spec.target].detach().clone()
            tensor = ExportedTensor(as_array(value), name=spec.target)
        recorder.memory.bind(value, tensor)
        operands.append(value)
    last, *others = program.graph.output_node().args[0]
    recorder.final = None if others else last
    with torch.inference_mode():
        results = recorder.run(program.graph_module, operands)
    specs = zip(results, program.graph_signature.output_specs, strict=True)
    outputs = [recorder.memory[y] for y, spec in specs if spec.kind.name == "USER_OUTPUT"]
    return outputs, recorder.ended_in_loss


class _Inner(TorchDispatchMode):  # type: ignore[misc]
    """Hands the ops inside a composition to the recorder."""

    def __init__(self, recorder: "_Recorder") -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_dispatch__(
        self, target: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if _name(target) in ("item", "_local_scalar_dense", "is_nonzero", "equal"):
            if self._recorder.memory[args[0]].varies:
                raise _Stuck
            return target(*args)
        return self._recorder.call(target, args, kwargs or {})


class _Recorder:
    def __init__(self, export: Export, training: bool) -> None:
        self._export, self._training = export, training
        self.memory = Memory(export)
        # The node that gives the only output.
        self.final: Any = None
        self.ended_in_loss = False
        self._at_the_end = False
        # The ops that are being spelled out, none of which may lead back to itself.
        self._open: list[Any] = []
        # Ids and masks that come from a router's choice.
        self._routed: set[ExportedTensor] = set()

    def run(self, module: Any, operands: Sequence[Any]) -> Any:
        values: dict[Any, Any] = {}
        # Numbers that were read from a tensor which depends on the input.
        read_out: dict[Any, list[ExportedTensor]] = {}
        given = iter(operands)
        for node in module.graph.nodes:
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                break
            if node.op != "call_function":
                is_given = node.op == "placeholder"
                values[node] = next(given) if is_given else operator.attrgetter(node.target)(module)
            elif not _name(node.target).startswith(("_assert", "sym_constrain")):
                self._enter(node)
                values[node] = self._node(node.target, args, kwargs)
                sources = [x for other in node.all_input_nodes for x in read_out.get(other, ())]
                if _name(node.target) in ("item", "_local_scalar_dense"):
                    sources += [x for x in self._read(args) if x.varies]
                if sources and not self._read(values[node]):
                    read_out[node] = sources
                elif sources:
                    self._refuse(sources, values[node], "it takes a number that the input decides")
            else:
                values[node] = None
        return args[0]

    def _enter(self, node: Any) -> None:
        stack = list((node.meta.get("nn_module_stack") or {}).values())
        scope = stack[-1][0].split(".")[1:] if stack else []
        place = f"{'.'.join(scope)!r}" if scope else "the top level"
        label = str(getattr(node.target, "overloadpacket", _name(node.target)))
        self._export.enter(scope, label, f"{place} (node {node.name})")
        self._at_the_end = node is self.final

    def _node(self, target: Any, args: Any, kwargs: Any) -> Any:
        if hasattr(target, "_schema"):
            return self.call(target, args, kwargs)
        if _name(target) in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
            body = next(n for n, argument in enumerate(args) if hasattr(argument, "graph"))
            results = self.run(args[body], args[body + 1 :])
            stops = body == 1 and not args[0]
            detach = partial(self.call, torch.ops.aten.detach.default, kwargs={})
            return [detach([y]) if stops and isinstance(y, Tensor) else y for y in results]
        value = target(*args, **kwargs)
        return value if target is operator.getitem else self._refuse(self._read(args), value)

    def _read(self, values: Any) -> list[ExportedTensor]:
        return [self.memory[x] for x in tree_leaves(values) if isinstance(x, Tensor)]

    def call(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name, named = _name(target), _bound(target, args, kwargs)
        read = [] if name in _SHAPE_ONLY else self._read(list(named.values()))
        first = target._schema.arguments[:1]
        if first and first[0].is_write:
            return self._in_place(target, args, kwargs)
        if isinstance(kwargs.get("out"), Tensor):
            settings = {key: value for key, value in kwargs.items() if key != "out"}
            new = self._spelled(target, partial(target.overloadpacket, *args, **settings))
            self.memory.write(kwargs["out"].resize_(new.shape), new)
            return kwargs["out"]
        if _is_random(target, named):
            return self._refuse(self._export.inputs, target(*args, **kwargs), "it is random")
        if all(x.origin == "constant" for x in read):
            value = self._evaluated(target, args, kwargs)
            return value.zero_() if "empty" in name else value
        value = self._recorded(target, args, kwargs, read)
        if name in _ROUTING or not self._routed.isdisjoint(read):
            self._routed.update(x for x in self._read(value) if x.array.dtype.kind != "f")
        return value

    def _evaluated(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        named = _in_inference(_name(target), _bound(target, args, kwargs))
        by_position = list(named.values())[: len(args)]
        value = target(*by_position, **{key: named[key] for key in kwargs})
        # An op that hands back its operand still gets a record of its own.
        given = set(map(id, tree_leaves(by_position)))
        return map_aggregate(
            value,
            lambda y: torch.ops.aten.alias(y) if isinstance(y, Tensor) and id(y) in given else y,
        )

    def _recorded(self, target: Any, args: Any, kwargs: Any, read: list[ExportedTensor]) -> Any:
        name, named = _name(target), _bound(target, args, kwargs)
        known = target.namespace == "aten" or "grouped_mm" in name
        real = not any(x.array.dtype.kind == "c" for x in read)
        composition = COMPOSITIONS.get(name) if known and real else None
        if name == "nonzero" and read[0] in self._routed:
            composition = partial(fixed_nonzero, count=int(read[0].array.astype(bool).sum()))
            self._export.notes.append(
                "Experts have a fixed capacity: each computes as many rows as it got in the proof."
            )
        if composition and (made := self._spelled(target, partial(composition, named))) is not None:
            return made
        value = self._evaluated(target, args, kwargs)
        results = self._read_arrays(value)
        if not real or any(array.dtype.kind == "c" for array in results):
            return self._refuse(read, value, "it is on complex numbers")
        if not any(array.size for array in results):
            return value
        arguments = map_aggregate(named, lambda x: self.memory[x] if isinstance(x, Tensor) else x)
        arrays = map_aggregate(value, lambda y: as_array(y) if isinstance(y, Tensor) else y)
        call = AtenCall(self._export, arguments, arrays, self._training, named)
        is_loss = name in LOSSES and self._at_the_end and not self._open
        reader = LOSSES[name] if is_loss else READERS.get(name) if known else None
        made = reader(call) if reader else None
        self.ended_in_loss |= is_loss and made is not None
        if made is None and known:
            made = positions_of(target, name, call)
        for spell in self._decompositions(target) if made is None else ():
            if (found := self._spelled(target, partial(spell, *args, **kwargs))) is not None:
                made = self._read(found)
                break
        if made is None:
            return self._refuse(read, value)
        tensors = [y for y in tree_leaves(value) if isinstance(y, Tensor)]
        for tensor, record in zip(
            tensors, made if isinstance(made, list) else [made], strict=False
        ):
            self.memory.bind(tensor, record)
        return value

    @staticmethod
    def _read_arrays(value: Any) -> list[Any]:
        return [as_array(y) for y in tree_leaves(value) if isinstance(y, Tensor)]

    @staticmethod
    def _decompositions(target: Any) -> list[Any]:
        composite = target.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
        found = [composite and target.decompose, getattr(target, "impl_aten", None)]
        return list(filter(None, [*found, decomposition_table.get(target)]))

    def _spelled(self, target: Any, spell: Any) -> Any:
        """What it gives while its ops are recorded; None if it does not apply."""
        key = (target, spell.func)
        if key in self._open:
            return None
        self._open.append(key)
        try:
            with suppress(_Stuck, NotImplementedError), _Inner(self):
                value = spell()
                return None if value is NotImplemented else value
            return None
        finally:
            self._open.pop()

    def _in_place(self, target: Any, args: Any, kwargs: Any) -> Tensor:
        tensor, name = args[0], _name(target)
        name = f"__{name[3:]}" if name.startswith("__i") else name
        overloads = getattr(getattr(torch.ops, target.namespace), name, None)
        functional = getattr(overloads, target._overloadname, None)
        random = _is_random(target, _bound(target, args, kwargs))
        if functional is None or random:
            read = self._export.inputs if random else self._read([args, kwargs])
            value = target(tensor.clone(), *args[1:], **kwargs)
            new = self._refuse(read, value, "it is random" * random)
        else:
            new = self.call(functional, args, kwargs)
        if torch.Tag.inplace_view in target.tags:
            return new
        self.memory.write(tensor, self.call(torch.ops.aten.type_as.default, [new, tensor], {}))
        return tensor

    def _refuse(self, read: Sequence[ExportedTensor], value: Any, reason: str = "") -> Any:
        for tensor in (y for y in tree_leaves(value) if isinstance(y, Tensor)):
            self.memory.bind(tensor, self._export.refuse(read, as_array(tensor), reason))
        return value
