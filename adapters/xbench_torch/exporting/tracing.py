"""Trace a module with torch.export, and find inputs on which it is defined."""

import copy
import inspect
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from xbench.plugin import Export, SourceGradients, output_gradient
from xbench_torch.exporting.fidelity import Losses, losses_of
from xbench_torch.exporting.memory import as_array
from xbench_torch.exporting.recording import first_random_op, record

_HALF = ("float16", "bfloat16")
# A copy of a larger model shares its weights.
_MOST_COPIED_BYTES = 2**28
# The most parameters of a model whose gradients are checked, and of a weight that is compared.
_MOST_DIFFERENTIATED, _MOST_COMPARED = 2**26, 2**20
_MOVING_IDS = (
    *("view", "reshape", "flatten", "unsqueeze", "squeeze", "slice", "select", "transpose"),
    *("permute", "t", "to", "clone", "contiguous", "alias", "expand"),
)


class ModuleExporter:
    """It may be asked again, at another batch."""

    def __init__(self, module: Any) -> None:
        self._model, self._dtype = module, ""
        # Why its training graph cannot be read.
        self._untrainable = ""
        # A copy of the module does not have them.
        self._hooks: list[str] = []

    def __call__(self, export: Export) -> None:
        if not export.requested:
            raise export.error(
                "a torch module does not know its input; give its shape without the batch, as "
                "--input 3,224,224 or --input 128:int64 (in Python, input=...)"
            )
        if export.constants:
            raise export.error(
                "--constant is for ONNX files; set that argument in a module of yours"
            )
        with _quietly(), _without_fast_path(), torch.random.fork_rng([]):
            if not self._dtype:
                self._take_copy(export)
            export.dtype, export.train = self._dtype, self._model.training
            self._export(export)

    def _take_copy(self, export: Export) -> None:
        """On the CPU, in float32 at least. The user's module is never touched."""
        hooked = [name for name, weight in self._model.named_parameters() if weight._backward_hooks]
        self._hooks = [f"a hook on the gradient of {name}" for name in hooked]
        with _blaming(export, "the model cannot be copied", "remove what copy.deepcopy refuses"):
            self._model = _copied(getattr(self._model, "_orig_mod", self._model)).cpu()
        dtypes = [str(p.dtype).removeprefix("torch.") for p in self._model.parameters()]
        dtypes += [shape.dtype for shape in export.requested]
        self._dtype = next((dtype for dtype in dtypes if "float" in dtype), "float32")
        if self._dtype in _HALF:
            # Its casts show only in its own dtype. Whatever fails here fails again, and is named.
            losses = None
            with suppress(Exception):
                model = _Tensors(self._model, [shape.name for shape in export.requested])
                samples = _samples(export, _input_names(self._model, export), {})
                losses = _losses(model, samples, self._dtype)
            if losses and losses.always:
                raise export.would_lose(losses.always)
            self._model.float()

    def _require_fidelity(self, export: Export, model: Any, samples: list[Tensor]) -> None:
        try:
            losses = _losses(model, samples, "float32" if self._dtype in _HALF else self._dtype)
        except Exception:  # It fails in its own mode, which tracing will say.
            return
        in_training = [*self._hooks, *losses.in_training]
        if lost := [*losses.always, *(in_training if export.train else ())]:
            raise export.would_lose(lost)
        if in_training:
            export.notes.append(
                f"The suite lacks {', and '.join(in_training[:3])}, so with `train: true` it "
                "would not time the model's backward pass."
            )

    def _export(self, export: Export) -> None:
        names = _input_names(self._model, export)
        model = _Tensors(self._model, [shape.name for shape in export.requested])
        samples, _ = _defined_samples(export, model, names, {})
        self._require_fidelity(export, model, samples)
        program, training = self._traced(export, model, [x[: export.batch] for x in samples])
        samples, returned = _defined_samples(export, model, names, _vocabularies(program))
        inputs = {name: x[: export.batch] for name, x in zip(names, samples, strict=True)}
        with _blaming(export, "the traced model fails", "time it as it is with `xbench race`"):
            outputs, is_loss = record(export, program, inputs, training)
        if is_loss:  # a mean over the batch
            returned = _inference(model, list(inputs.values()))
        for tensor, value in zip(outputs, returned, strict=True):
            export.add_output(tensor, as_array(value))
        if export.train and sum(w.numel() for w in model.parameters()) <= _MOST_DIFFERENTIATED:
            with suppress(RuntimeError):  # torch has no gradient for one of its ops.
                export.gradients = _gradients(model, list(inputs.values()))

    def _traced(self, export: Export, model: Any, examples: list[Tensor]) -> tuple[Any, bool]:
        """The program, and whether it is that of training."""

        def trace() -> Any:
            return torch.export.export(model, tuple(x.clone() for x in examples), strict=False)

        if export.train and not self._untrainable:
            try:
                program = trace()
                random = first_random_op(program.graph_module)
                self._untrainable = random and f"{random} is random or keeps state"
                if not random and _output_count(program) != len(_inference(model, examples)):
                    self._untrainable = "it has other outputs"
            except Exception as error:
                if "more than 1 value" in str(error):  # only at this batch
                    raise export.error(f"the model fails in training ({_cause(error)})") from None
                branches = "DataDependent" in type(error).__name__
                self._untrainable = "it branches on a value" if branches else _cause(error, 100)
            if not self._untrainable:
                return program, True
        if export.train:
            export.notes.append(
                f"The model cannot be read in training mode ({self._untrainable}), so the suite "
                "trains its inference graph, with that graph's dropout layers and batch norms."
            )
        fix = "remove control flow that depends on the data, or time it with `xbench race`"
        with _blaming(export, "torch.export cannot trace the model", fix), _evaluating(model):
            return trace(), False


def _copied(module: Any) -> Any:
    weights = list(module.parameters())
    shares = sum(weight.nbytes for weight in weights if not is_lazy(weight)) > _MOST_COPIED_BYTES
    memo = {id(w): torch.nn.Parameter(w.data, w.requires_grad) for w in weights if shares}
    memo |= {id(b): type(b)(dtype=b.dtype) for b in module.buffers() if is_lazy(b)}
    # A weight norm leaves a computed tensor on its module, which deepcopy refuses.
    held = chain.from_iterable(vars(part).values() for part in module.modules())
    memo |= {id(x): x.detach() for x in held if isinstance(x, Tensor) and not x.is_leaf}
    return copy.deepcopy(module, memo)


def _output_count(program: Any) -> int:
    return sum(spec.kind.name == "USER_OUTPUT" for spec in program.graph_signature.output_specs)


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
def _without_fast_path() -> Iterator[None]:
    """In inference, torch's transformer layers would skip padded tokens."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


def _cause(error: BaseException, most: int = 240) -> str:
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0][:most]


@contextmanager
def _blaming(export: Export, problem: str, fix: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise export.error(f"{problem} ({_cause(error)}); {fix}") from None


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
    floats, samples = "float64" if export.dtype == "float64" else "float32", []
    for index, (name, given) in enumerate(zip(names, export.requested, strict=True)):
        dtype = given.dtype if given.dtype in ("int32", "int64", "bool") else floats
        array = export.sample(name, given.shape, dtype, vocabularies.get(index, 2))
        samples.append(torch.from_numpy(array))
    return samples


def _defined_samples(
    export: Export, model: Any, names: list[str], vocabularies: Mapping[int, int]
) -> tuple[list[Tensor], list[Tensor]]:
    """Inputs from the first range on which the model gives numbers, and its outputs."""
    found, failure = None, None
    for _ in export.ranges():
        samples = _samples(export, names, vocabularies)
        try:
            found = samples, _inference(model, samples)
        except (Exception, SystemExit) as error:
            failure = failure or error
        if found and not any(y.isnan().any() for y in found[1]):
            break
    if found:
        return found
    fix = "check --input: it leaves out the batch, and ids need :int64"
    raise export.error(f"the model fails on this input ({_cause(failure or Exception())}); {fix}")


def _vocabularies(program: Any) -> dict[int, int]:
    """By the position of an input: the rows of the smallest table that it indexes."""
    inputs, rows = list(program.graph_signature.user_inputs), dict[int, int]()
    for node in program.graph.nodes:
        if node.target is torch.ops.aten.embedding.default:
            table, ids = node.args[:2]
            while getattr(ids.target, "_opname", "") in _MOVING_IDS:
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


def _tracked(samples: list[Tensor], dtype: Any = None) -> tuple[list[Tensor], list[Tensor]]:
    """Leaves whose gradients are recorded, and copies of them that the model may write to."""
    leaves = [
        x.to(dtype, copy=True).requires_grad_() if x.is_floating_point() else x for x in samples
    ]
    with torch.enable_grad():
        return leaves, [x.clone() for x in leaves]


def _losses(model: Any, samples: list[Tensor], dtype: str) -> Losses:
    """A call in training mode moves running statistics, which the proof must not see."""
    saved = [(buffer, buffer.clone()) for buffer in model.buffers() if not is_lazy(buffer)]
    try:
        return losses_of(model, _tracked(samples, getattr(torch, dtype))[1], getattr(torch, dtype))
    finally:
        for buffer, values in saved:
            buffer.data = values


def _gradients(model: Any, samples: list[Tensor]) -> SourceGradients | None:
    # A suite's embedding has no padding row, whose gradient is zero and costs the same.
    padded = {
        id(m.weight)
        for m in model.modules()
        if getattr(m, "padding_idx", None) is not None and hasattr(m, "weight")
    }
    weights = [w for w in model.parameters() if w.requires_grad and id(w) not in padded]
    weights = [weight for weight in weights if weight.numel() <= _MOST_COMPARED]
    leaves, given = _tracked(samples)
    variables = [*(x for x in leaves if x.requires_grad), *weights]
    with _evaluating(model), torch.enable_grad():
        outputs = [y for y in model(*given) if y.requires_grad]
        if not (outputs and variables):
            return None
        seeds = [
            torch.from_numpy(output_gradient(as_array(y.detach()))).to(y.dtype) for y in outputs
        ]
        found = torch.autograd.grad(outputs, variables, seeds, materialize_grads=True)
    by_id = {id(x): as_array(gradient) for x, gradient in zip(variables, found, strict=True)}
    return SourceGradients(
        [by_id.get(id(x)) for x in leaves], [(as_array(w.detach()), by_id[id(w)]) for w in weights]
    )


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def _inference(model: Any, samples: list[Tensor]) -> list[Tensor]:
    with _evaluating(model), torch.no_grad():
        return [y.detach().clone() for y in model(*(x.clone() for x in samples))]
