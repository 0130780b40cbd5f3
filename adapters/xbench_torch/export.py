"""Read a module for `xbench import`: trace it with torch.export, and run the trace by node."""

import copy
import inspect
import io
import logging
import operator
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import torch
from torch import Tensor

from xbench.plugin import Export, ExportedTensor
from xbench_torch.export_calls import READERS, SHAPE_ONLY, Call, as_inference

_HALF = ("float16", "bfloat16")


def export_module(module: Any, export: Export) -> None:
    if not export.requested:
        raise export.error(
            "a torch module does not know its input; give its shape without the batch, as "
            "--input 3,224,224 or --input 128:int64 (in Python, input=...)"
        )
    with _quietly(), torch.random.fork_rng([]):
        model = _working_copy(module, export)
        names = _input_names(model, export)
        traced = _Tensors(model, [shape.name for shape in export.requested])
        samples = _samples(export, names, {})
        cure = "check --input: it leaves out the batch, and ids need :int64"
        with _blaming(export, "the model fails on this input", cure):
            _inference(traced, samples)
        cure = "remove control flow that depends on the data, or import a part of the model"
        with _blaming(export, "torch.export cannot trace the model", cure):
            examples = tuple(x[: export.batch].clone() for x in samples)
            program = torch.export.export(traced, examples, strict=False)
        samples = _samples(export, names, _vocabularies(program))
        with _blaming(export, "the model fails on a random input", "check --input"):
            returned = _inference(traced, samples)
        with torch.no_grad():
            inputs = {name: x[: export.batch] for name, x in zip(names, samples, strict=True)}
            outputs = _Recorder(export, program, inputs).run()
    if len(outputs) != len(returned):
        raise export.error("the model returns other outputs in training; call .eval() on it")
    for tensor, value in zip(outputs, returned, strict=True):
        export.add_output(tensor, value.numpy())
    if export.train and not all(weight.requires_grad for weight in model.parameters()):
        export.notes.append("The model has frozen parameters; the suite trains them too.")


@contextmanager
def _quietly() -> Iterator[None]:
    """A failed export prints its graph and its logs, where one line is wanted."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()) as sink:
            warnings.simplefilter("ignore")
            with redirect_stdout(sink):
                yield
    finally:
        logging.disable(level)


@contextmanager
def _blaming(export: Export, problem: str, cure: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = str(error).strip().partition("\n")[0][:240]
        raise export.error(f"{problem} ({type(error).__name__}: {cause}); {cure}") from None


def _working_copy(module: Any, export: Export) -> Any:
    """On the CPU, in float32 at least. The user's module is never touched."""
    with _blaming(export, "the model cannot be copied", "remove what copy.deepcopy refuses"):
        model = copy.deepcopy(getattr(module, "_orig_mod", module)).cpu()
    dtypes = [str(p.dtype).removeprefix("torch.") for p in model.parameters()]
    dtypes += [shape.dtype for shape in export.requested]
    export.dtype = next((dtype for dtype in dtypes if "float" in dtype), "float32")
    export.train = model.training
    return model.float() if export.dtype in _HALF else model


def _input_names(model: Any, export: Export) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    known = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    named = [shape.name for shape in export.requested if shape.name]
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        for name in [name for name in named if name not in known]:
            raise export.error(f"--input: forward() has no {name!r}; it takes {', '.join(known)}")
    free = iter([name for name in known if name not in named])
    return [shape.name or next(free, f"x{n}") for n, shape in enumerate(export.requested, 1)]


def _samples(export: Export, names: list[str], vocabularies: Mapping[int, int]) -> list[Tensor]:
    floats = "float64" if export.dtype == "float64" else "float32"
    samples = []
    for index, (name, given) in enumerate(zip(names, export.requested, strict=True)):
        dtype = given.dtype if given.dtype in ("int32", "int64", "bool") else floats
        array = export.sample(name, given.shape, dtype, vocabularies.get(index, 1))
        samples.append(torch.from_numpy(array))
    return samples


def _vocabularies(program: Any) -> dict[int, int]:
    """By the position of an input: the rows of the smallest table that it indexes."""
    inputs, rows = list(program.graph_signature.user_inputs), dict[int, int]()
    for node in program.graph.nodes:
        if node.target is torch.ops.aten.embedding.default:
            table, ids = node.args[:2]
            while ids.all_input_nodes:
                ids = ids.all_input_nodes[0]
            if ids.name in inputs:
                size, index = int(table.meta["val"].shape[0]), inputs.index(ids.name)
                rows[index] = min(rows.get(index, size), size)
    return rows


class _Tensors(torch.nn.Module):  # type: ignore[misc]
    """The model, returning only tensors: torch.export refuses such things as a cache object."""

    def __init__(self, model: Any, keywords: list[str]) -> None:
        super().__init__()
        self.model, self._keywords = model, keywords

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        pairs = list(zip(self._keywords, inputs, strict=True))
        output = self.model(*(x for key, x in pairs if not key), **{k: x for k, x in pairs if k})
        if not (tensors := tuple(_tensors_in(output))):
            raise TypeError(f"it returns no tensor, but {type(output).__name__}")
        return tensors


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item)
    elif hasattr(value, "__dataclass_fields__"):
        yield from _tensors_in(vars(value))


def _inference(model: Any, samples: list[Tensor]) -> list[Tensor]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    with torch.no_grad():
        outputs = [y.detach().clone() for y in model(*(x.clone() for x in samples))]
    for module, training in modes:
        module.training = training
    return outputs


def _storage(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


class _Recorder:
    """Runs the trace as in inference, and records the steps of each node."""

    def __init__(self, export: Export, program: Any, inputs: Mapping[str, Tensor]) -> None:
        self._export, self._program = export, program
        self._values: dict[Any, Any] = {}
        self._recorded: dict[Any, Any] = {}
        state, given = {**program.state_dict, **program.constants}, iter(inputs.items())
        tied: dict[Any, ExportedTensor] = {}
        placeholders = (node for node in program.graph.nodes if node.op == "placeholder")
        for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
            if spec.kind.name == "USER_INPUT":
                name, value = next(given)
                tensor = export.add_input(name, value.numpy())
            elif spec.kind.name == "PARAMETER":
                value = state[spec.target].detach()
                key = (value.data_ptr(), value.shape, value.stride())
                if key not in tied:
                    tied[key] = export.add_parameter(spec.target, value.numpy())
                tensor = tied[key]
            else:
                value = state[spec.target].detach()
                tensor = ExportedTensor(value.numpy(), name=spec.target)
            self._values[node], self._recorded[node] = value, tensor

    def run(self) -> list[ExportedTensor]:
        for node in self._program.graph.nodes:
            if node.op == "get_attr":
                self._values[node] = operator.attrgetter(node.target)(self._program.graph_module)
                self._recorded[node] = None
            elif node.op == "call_function":
                self._call(node)
        kinds = [spec.kind.name for spec in self._program.graph_signature.output_specs]
        outputs = zip(self._program.graph.output_node().args[0], kinds, strict=True)
        return [self._recorded[node] for node, kind in outputs if kind == "USER_OUTPUT"]

    def _call(self, node: Any) -> None:
        export, target = self._export, node.target
        if target is operator.getitem:
            source, index = node.args
            self._values[node] = self._values[source][index]
            self._recorded[node] = self._recorded[source][index]
            return
        op = getattr(getattr(target, "overloadpacket", target), "__name__", str(target))
        label = str(getattr(target, "overloadpacket", op))
        stack = list((node.meta.get("nn_module_stack") or {}).values())
        scope = stack[-1][0].split(".")[1:] if stack else []
        place = f"{'.'.join(scope)!r}" if scope else "the top level"
        export.enter(scope, label, f"{place} (node {node.name})")
        schema = getattr(target, "_schema", None)
        written = bool(schema and schema.arguments and schema.arguments[0].is_write)
        op = op.removesuffix("_") if written else op
        with _blaming(export, f"{label} at {place} fails", "check --input"):
            value = self._evaluate(node, op, written)
        self._values[node] = value
        result = torch.fx.node.map_aggregate(value, _array)
        self._recorded[node] = self._steps(node, op, label, result)
        if written:
            self._alias_written(node, value)

    def _evaluate(self, node: Any, op: str, written: bool) -> Any:
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), self._values.__getitem__)
        if written:
            # Recorded arrays share memory with the values, and must keep what they held.
            for other in self._aliases(args[0]):
                tensor = self._recorded[other]
                object.__setattr__(tensor, "array", tensor.array.copy())
        if not hasattr(node.target, "_schema"):
            return node.target(*args, **kwargs)
        if op == "batch_norm" and args[3] is None:  # it has no statistics to use
            return node.target(*args, **kwargs)
        args = list(args)
        for index, argument in enumerate(node.target._schema.arguments[: len(args)]):
            args[index] = as_inference(op, argument.name, args[index])
        return node.target(*args, **{k: as_inference(op, k, v) for k, v in kwargs.items()})

    def _aliases(self, tensor: Tensor) -> list[Any]:
        return [
            node
            for node, value in self._values.items()
            if isinstance(value, Tensor) and _storage(value) == _storage(tensor)
        ]

    def _alias_written(self, node: Any, value: Tensor) -> None:
        """A write in place also changes every other view of that memory."""
        new = self._recorded[node]
        for other in self._aliases(value):
            alias = self._values[other]
            whole = alias.is_contiguous() and value.is_contiguous()
            if alias.is_set_to(value):
                self._recorded[other] = new
            elif whole and (alias.data_ptr(), alias.numel()) == (value.data_ptr(), value.numel()):
                self._recorded[other] = self._export.step("reshape", [new], _array(alias))
            else:
                self._recorded[other] = self._export.refuse(
                    [new, self._recorded[other]], _array(alias), "it writes into part of a tensor"
                )

    def _steps(self, node: Any, op: str, label: str, result: Any) -> Any:
        export = self._export
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), self._recorded.__getitem__)
        read = [x for x in _flat([args, list(kwargs.values())]) if isinstance(x, ExportedTensor)]
        reader = READERS.get(op) if label.startswith("aten.") else None
        reason = ""
        if not reader and torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            read, reason = export.inputs, "it is random; if only in training, call .eval()"
        elif op in SHAPE_ONLY:
            read = []
        elif reader and any(x.origin != "constant" for x in read):
            arguments = node.target._schema.arguments
            named = {a.name: a.default_value for a in arguments}
            named |= {a.name: value for a, value in zip(arguments, args, strict=False)}
            return reader(Call(export, {**named, **kwargs}, result))
        return torch.fx.node.map_aggregate(
            result, lambda y: export.refuse(read, y, reason) if hasattr(y, "shape") else y
        )


def _array(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    value = value.detach().resolve_conj()
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()


def _flat(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flat(item)
    else:
        yield value
