"""Runs a traced torch program in inference mode, and records each op as steps.

An op that suites have is recorded directly. Any other is rewritten as simpler ops, by one of this
package's compositions or by torch's own decomposition, and those ops are recorded.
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
from xbench_torch.exporting.memory import TensorRecords, as_array
from xbench_torch.exporting.readers import read_by_positions

# These read their operand's shape, and not its values.
_SHAPE_ONLY = (
    *("zeros_like", "ones_like", "full_like", "empty_like", "sym_size", "sym_numel"),
    *("new_zeros", "new_ones", "new_full", "new_empty", "new_empty_strided"),
)
_TRAINING_ARGUMENTS = ("train", "training")
# A suite's layers can express the randomness of these ops.
_SUPPORTED_RANDOM = (
    *("dropout", "native_dropout", "feature_dropout", "scaled_dot_product_attention"),
    *("lstm", "gru", "rnn_tanh", "rnn_relu"),
)
_ROUTING = ("topk", "argmax", "argmin", "argsort", "sort", "max", "min")


class _DataDependentValue(Exception):
    """Raised when a decomposition reads a number that depends on the model's input."""


def _name(target: Any) -> str:
    """Return an op's name, without the trailing underscore of an in-place op."""
    name = getattr(target, "_opname", None) or getattr(target, "__name__", str(target))
    return name if name.endswith("__") else name.removesuffix("_")


def _named_arguments(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return a call's arguments by their names in the op's schema, with defaults filled in."""
    arguments = target._schema.arguments
    named = {argument.name: argument.default_value for argument in arguments}
    return named | {a.name: value for a, value in zip(arguments, args, strict=False)} | dict(kwargs)


def _is_random(target: Any, named: Mapping[str, Any]) -> bool:
    seeded = torch.Tag.nondeterministic_seeded in target.tags
    off = any(named.get(switch) is False for switch in _TRAINING_ARGUMENTS)
    return seeded and not off and _name(target) not in _SUPPORTED_RANDOM


def first_random_op(module: Any) -> str:
    """Return the name of a training graph's first op that is random or updates an instance norm's
    statistics, or "". The import is checked in inference mode, which would miss such an op."""
    nodes = (node for part in module.modules() for node in part.graph.nodes)
    for node in nodes:
        if not hasattr(node.target, "_schema"):
            continue
        named = _named_arguments(node.target, node.args, node.kwargs)
        tracks = named.get("use_input_stats") and named["running_mean"] is not None
        if tracks or _is_random(node.target, named):
            return _name(node.target)
    return ""


def _in_inference(name: str, named: dict[str, Any]) -> dict[str, Any]:
    """Return an op's arguments, changed to turn dropout off and to use running statistics."""
    if name in _SUPPORTED_RANDOM or (name == "batch_norm" and named["running_mean"] is not None):
        off = {**dict.fromkeys(_TRAINING_ARGUMENTS, False), "dropout_p": 0.0}
        return {key: off.get(key, value) for key, value in named.items()}
    return named


def record(
    export: Export, program: Any, inputs: Mapping[str, Tensor], training: bool
) -> tuple[list[ExportedTensor], bool]:
    """Run `program`, and record its steps in `export`. Return the outputs, and whether the only
    output is a loss."""
    recorder = _GraphRecorder(export, training)
    given = iter(inputs.items())
    state = {**program.state_dict, **program.constants}
    operands = []
    tied: dict[Any, ExportedTensor] = {}
    for spec in program.graph_signature.input_specs:
        if spec.kind.name == "USER_INPUT":
            name, value = next(given)
            value = value.clone()
            tensor = export.add_input(name, value.numpy())
        elif spec.kind.name == "PARAMETER":
            value = state[spec.target].detach()
            frozen = not state[spec.target].requires_grad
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


class _DecompositionMode(TorchDispatchMode):  # type: ignore[misc]
    """A dispatch mode that passes the ops inside a decomposition to the recorder."""

    def __init__(self, recorder: "_GraphRecorder") -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_dispatch__(
        self, target: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if _name(target) in ("item", "_local_scalar_dense", "is_nonzero", "equal"):
            if self._recorder.memory[args[0]].varies:
                raise _DataDependentValue
            return target(*args)
        return self._recorder.call(target, args, kwargs or {})


class _GraphRecorder:
    """Runs an FX graph op by op, and records each op as steps of an `Export`."""

    def __init__(self, export: Export, training: bool) -> None:
        self._export = export
        self._training = training
        self.memory = TensorRecords(export)
        # The node that gives the only output.
        self.final: Any = None
        self.ended_in_loss = False
        self._at_the_end = False
        # The decompositions under way, so that none recurses into itself.
        self._decomposing: list[Any] = []
        # The ids and masks that derive from a choice such as `topk`, as in a mixture of experts.
        self._routed: set[ExportedTensor] = set()

    def run(self, module: Any, operands: Sequence[Any]) -> Any:
        """Run and record a graph module on `operands`, and return its outputs."""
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
                    sources += [x for x in self._records_of(args) if x.varies]
                if sources and not self._records_of(values[node]):
                    read_out[node] = sources
                elif sources:
                    self._refuse(sources, values[node], "it takes a number that the input decides")
            else:
                values[node] = None
        return args[0]

    def _enter(self, node: Any) -> None:
        """Tell the export which module and which op the next steps come from."""
        stack = list((node.meta.get("nn_module_stack") or {}).values())
        scope = stack[-1][0].split(".")[1:] if stack else []
        place = f"{'.'.join(scope)!r}" if scope else "the top level"
        label = str(getattr(node.target, "overloadpacket", _name(node.target)))
        self._export.enter(scope, label, f"{place} (node {node.name})")
        self._at_the_end = node is self.final

    def _node(self, target: Any, args: Any, kwargs: Any) -> Any:
        """Run and record one node, which may be an op, a nested graph or a Python function."""
        if hasattr(target, "_schema"):
            return self.call(target, args, kwargs)
        if _name(target) in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
            body = next(n for n, argument in enumerate(args) if hasattr(argument, "graph"))
            results = self.run(args[body], args[body + 1 :])
            # The gradient wrapper has one argument before its body: whether gradients are on.
            no_grad = body == 1 and not args[0]
            detach = partial(self.call, torch.ops.aten.detach.default, kwargs={})
            return [detach([y]) if no_grad and isinstance(y, Tensor) else y for y in results]
        value = target(*args, **kwargs)
        return value if target is operator.getitem else self._refuse(self._records_of(args), value)

    def _records_of(self, values: Any) -> list[ExportedTensor]:
        """Return the record of each torch tensor in `values`."""
        return [self.memory[x] for x in tree_leaves(values) if isinstance(x, Tensor)]

    def call(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run and record one ATen op, and return its result. An op on constants is only run."""
        name, named = _name(target), _named_arguments(target, args, kwargs)
        read = [] if name in _SHAPE_ONLY else self._records_of(list(named.values()))
        first = target._schema.arguments[:1]
        if first and first[0].is_write:
            return self._in_place(target, args, kwargs)
        if isinstance(kwargs.get("out"), Tensor):
            settings = {key: value for key, value in kwargs.items() if key != "out"}
            new = self._decomposed(target, partial(target.overloadpacket, *args, **settings))
            self.memory.write(kwargs["out"].resize_(new.shape), new)
            return kwargs["out"]
        if _is_random(target, named):
            return self._refuse(self._export.inputs, target(*args, **kwargs), "it is random")
        if all(x.origin == "constant" for x in read):
            value = self._evaluated(target, args, kwargs)
            return value.zero_() if "empty" in name else value
        value = self._recorded(target, args, kwargs, read)
        if name in _ROUTING or not self._routed.isdisjoint(read):
            self._routed.update(x for x in self._records_of(value) if x.array.dtype.kind != "f")
        return value

    def _evaluated(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run an op in inference mode, without recording it."""
        named = _in_inference(_name(target), _named_arguments(target, args, kwargs))
        by_position = list(named.values())[: len(args)]
        value = target(*by_position, **{key: named[key] for key in kwargs})
        # An op that returns its own operand still needs a separate tensor, to have its own record.
        given = set(map(id, tree_leaves(by_position)))
        return map_aggregate(
            value,
            lambda y: torch.ops.aten.alias(y) if isinstance(y, Tensor) and id(y) in given else y,
        )

    def _recorded(self, target: Any, args: Any, kwargs: Any, read: list[ExportedTensor]) -> Any:
        """Run an op, and record it by the first means that applies: a composition, a reader, moved
        positions, or a decomposition of torch's."""
        name, named = _name(target), _named_arguments(target, args, kwargs)
        known = target.namespace == "aten" or "grouped_mm" in name
        real = not any(x.array.dtype.kind == "c" for x in read)
        composition = COMPOSITIONS.get(name) if known and real else None
        if name == "nonzero" and read[0] in self._routed:
            composition = partial(fixed_nonzero, count=int(read[0].array.astype(bool).sum()))
            self._export.notes.append(
                "Experts have a fixed capacity: each computes as many rows as it got in the proof."
            )
        if (
            composition
            and (made := self._decomposed(target, partial(composition, named))) is not None
        ):
            return made
        value = self._evaluated(target, args, kwargs)
        results = self._arrays_of(value)
        if not real or any(array.dtype.kind == "c" for array in results):
            return self._refuse(read, value, "it is on complex numbers")
        if not any(array.size for array in results):
            return value
        arguments = map_aggregate(named, lambda x: self.memory[x] if isinstance(x, Tensor) else x)
        arrays = map_aggregate(value, lambda y: as_array(y) if isinstance(y, Tensor) else y)
        call = AtenCall(self._export, arguments, arrays, self._training, named)
        is_loss = name in LOSSES and self._at_the_end and not self._decomposing
        reader = READERS.get(name) if known else None
        if is_loss:
            reader = LOSSES[name]
        made = reader(call) if reader else None
        self.ended_in_loss |= is_loss and made is not None
        if made is None and known:
            made = read_by_positions(target, name, call)
        if made is None:
            for decomposition in self._decompositions(target):
                found = self._decomposed(target, partial(decomposition, *args, **kwargs))
                if found is not None:
                    made = self._records_of(found)
                    break
        if made is None:
            return self._refuse(read, value)
        tensors = [y for y in tree_leaves(value) if isinstance(y, Tensor)]
        records = made if isinstance(made, list) else [made]
        for tensor, record in zip(tensors, records, strict=False):
            self.memory.bind(tensor, record)
        return value

    @staticmethod
    def _arrays_of(value: Any) -> list[Any]:
        return [as_array(y) for y in tree_leaves(value) if isinstance(y, Tensor)]

    @staticmethod
    def _decompositions(target: Any) -> list[Any]:
        composite = target.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
        found = [target.decompose if composite else None, getattr(target, "impl_aten", None)]
        return list(filter(None, [*found, decomposition_table.get(target)]))

    def _decomposed(self, target: Any, decomposition: Any) -> Any:
        """Call `decomposition` and record its ops. Return its result, or None if it does not
        apply."""
        key = (target, decomposition.func)
        if key in self._decomposing:
            return None
        self._decomposing.append(key)
        try:
            with suppress(_DataDependentValue, NotImplementedError), _DecompositionMode(self):
                value = decomposition()
                return None if value is NotImplemented else value
            return None
        finally:
            self._decomposing.pop()

    def _in_place(self, target: Any, args: Any, kwargs: Any) -> Tensor:
        """Record an in-place op as its out-of-place form, followed by a write."""
        tensor, name = args[0], _name(target)
        name = f"__{name[3:]}" if name.startswith("__i") else name
        overloads = getattr(getattr(torch.ops, target.namespace), name, None)
        functional = getattr(overloads, target._overloadname, None)
        random = _is_random(target, _named_arguments(target, args, kwargs))
        if functional is None or random:
            read = self._export.inputs if random else self._records_of([args, kwargs])
            value = target(tensor.clone(), *args[1:], **kwargs)
            new = self._refuse(read, value, "it is random" if random else "")
        else:
            new = self.call(functional, args, kwargs)
        if torch.Tag.inplace_view in target.tags:
            return new
        self.memory.write(tensor, self.call(torch.ops.aten.type_as.default, [new, tensor], {}))
        return tensor

    def _refuse(self, read: Sequence[ExportedTensor], value: Any, reason: str = "") -> Any:
        """Record each tensor in `value` as the result of an unsupported op on `read`."""
        for tensor in (y for y in tree_leaves(value) if isinstance(y, Tensor)):
            self.memory.bind(tensor, self._export.refuse(read, as_array(tensor), reason))
        return value
