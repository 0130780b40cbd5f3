"""Traces a module with torch.export, and finds inputs on which its outputs are not NaN."""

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
from xbench_torch.exporting.fidelity import TraceOmissions, find_omissions
from xbench_torch.exporting.memory import as_array
from xbench_torch.exporting.recording import first_random_op, record

_HALF = ("float16", "bfloat16")
# A copy of a larger model shares its weights.
_MAX_COPIED_BYTES = 2**28
# Gradients are checked only for models, and compared only for weights, of at most so many values.
_MAX_CHECKED_PARAMETERS = 2**26
_MAX_COMPARED_WEIGHT_SIZE = 2**20
# Ids pass through these ops unchanged, on their way from an input to an embedding.
_ID_PRESERVING_OPS = (
    *("view", "reshape", "flatten", "unsqueeze", "squeeze", "slice", "select", "transpose"),
    *("permute", "t", "to", "clone", "contiguous", "alias", "expand"),
)


class ModuleExporter:
    """Records a torch module in an `Export`. It can be called again with another batch size."""

    def __init__(self, module: Any) -> None:
        self._model = module
        self._dtype = ""
        # This says why the training graph cannot be read, once that is known.
        self._training_problem = ""
        # The weights' gradient hooks are noted here, because a copy of the module lacks them.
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
        """Replace the model with a CPU copy in float32 or wider, so the user's is never changed."""
        hooked = [name for name, weight in self._model.named_parameters() if weight._backward_hooks]
        self._hooks = [f"a hook on the gradient of {name}" for name in hooked]
        with _errors_reported_as(
            export, "the model cannot be copied", "remove what copy.deepcopy refuses"
        ):
            self._model = _copied(getattr(self._model, "_orig_mod", self._model)).cpu()
        dtypes = [str(p.dtype).removeprefix("torch.") for p in self._model.parameters()]
        dtypes += [shape.dtype for shape in export.requested]
        self._dtype = next((dtype for dtype in dtypes if "float" in dtype), "float32")
        if self._dtype in _HALF:
            # Casts show only in the model's own dtype. Any error here recurs later, and is reported
            # then.
            omissions = None
            with suppress(Exception):
                model = _TensorOutputs(self._model, [shape.name for shape in export.requested])
                samples = _samples(export, _input_names(self._model, export), {})
                omissions = _omissions(model, samples, self._dtype)
            if omissions and omissions.always:
                raise export.would_lose(omissions.always)
            self._model.float()

    def _require_fidelity(self, export: Export, model: Any, samples: list[Tensor]) -> None:
        """Raise if a suite would drop work that the model does. In an inference suite, work that
        only backward would lack gets a note instead."""
        try:
            omissions = _omissions(
                model, samples, "float32" if self._dtype in _HALF else self._dtype
            )
        except Exception:  # Tracing will report this failure.
            return
        in_training = [*self._hooks, *omissions.in_training]
        if lost := [*omissions.always, *(in_training if export.train else ())]:
            raise export.would_lose(lost)
        if in_training:
            export.notes.append(
                f"The suite lacks {', and '.join(in_training[:3])}, so with `train: true` it "
                "would not time the model's backward pass."
            )

    def _export(self, export: Export) -> None:
        names = _input_names(self._model, export)
        model = _TensorOutputs(self._model, [shape.name for shape in export.requested])
        samples, _ = _defined_samples(export, model, names, {})
        self._require_fidelity(export, model, samples)
        program, training = self._traced(export, model, [x[: export.batch] for x in samples])
        samples, returned = _defined_samples(export, model, names, _vocabularies(program))
        inputs = {name: x[: export.batch] for name, x in zip(names, samples, strict=True)}
        with _errors_reported_as(
            export, "the traced model fails", "time it as it is with `xbench race`"
        ):
            outputs, is_loss = record(export, program, inputs, training)
        if is_loss:  # A loss is a mean over the batch, so it needs the traced batch.
            returned = _inference(model, list(inputs.values()))
        for tensor, value in zip(outputs, returned, strict=True):
            export.add_output(tensor, as_array(value))
        if export.train and sum(w.numel() for w in model.parameters()) <= _MAX_CHECKED_PARAMETERS:
            with suppress(RuntimeError):  # torch has no gradient for one of its ops.
                export.gradients = _gradients(model, list(inputs.values()))

    def _traced(self, export: Export, model: Any, examples: list[Tensor]) -> tuple[Any, bool]:
        """Trace the model. Return the program, and whether it was traced in training mode."""

        def trace() -> Any:
            return torch.export.export(model, tuple(x.clone() for x in examples), strict=False)

        if export.train and not self._training_problem:
            try:
                program = trace()
                random = first_random_op(program.graph_module)
                self._training_problem = f"{random} is random or keeps state" if random else ""
                if not random and _output_count(program) != len(_inference(model, examples)):
                    self._training_problem = "it has other outputs"
            except Exception as error:
                if "more than 1 value" in str(error):
                    # Only this batch size fails. torch has no type for the error.
                    raise export.error(f"the model fails in training ({_cause(error)})") from None
                branches = "DataDependent" in type(error).__name__
                self._training_problem = (
                    "it branches on a value" if branches else _cause(error, 100)
                )
            if not self._training_problem:
                return program, True
        if export.train:
            export.notes.append(
                f"The model cannot be read in training mode ({self._training_problem}), so the "
                "suite trains its inference graph, with that graph's dropout layers and batch "
                "norms."
            )
        fix = "remove control flow that depends on the data, or time it with `xbench race`"
        with (
            _errors_reported_as(export, "torch.export cannot trace the model", fix),
            _evaluating(model),
        ):
            return trace(), False


def _copied(module: Any) -> Any:
    """Return a deep copy of a module. The copy of a large module shares the original's weights."""
    weights = list(module.parameters())
    shares = sum(weight.nbytes for weight in weights if not is_lazy(weight)) > _MAX_COPIED_BYTES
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
    """Silence logs, warnings and output, as a failed torch.export prints its whole graph."""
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
    """Turn off the fast path of torch's transformer layers, which would skip padded tokens."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


def _cause(error: BaseException, most: int = 240) -> str:
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0][:most]


@contextmanager
def _errors_reported_as(export: Export, problem: str, fix: str) -> Iterator[None]:
    """Turn any error within the context into a one-line InputError with this problem and fix."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise export.error(f"{problem} ({_cause(error)}); {fix}") from None


def _input_names(model: Any, export: Export) -> list[str]:
    """Return a name for each --input: the user's own, or else the next parameter of `forward`."""
    parameters = inspect.signature(model.forward).parameters.values()
    known = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    named = [shape.name for shape in export.requested if shape.name]
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        unknown = [name for name in named if name not in known]
        if unknown:
            raise export.error(
                f"--input: forward() has no {unknown[0]!r}; it takes {', '.join(known)}"
            )
    free = iter([name for name in known if name not in named])
    return [shape.name or next(free, f"x{n}") for n, shape in enumerate(export.requested, 1)]


def _samples(export: Export, names: list[str], vocabularies: Mapping[int, int]) -> list[Tensor]:
    floats = "float64" if export.dtype == "float64" else "float32"
    samples = []
    for index, (name, given) in enumerate(zip(names, export.requested, strict=True)):
        dtype = given.dtype if given.dtype in ("int32", "int64", "bool") else floats
        array = export.sample(name, given.shape, dtype, vocabularies.get(index, 2))
        samples.append(torch.from_numpy(array))
    return samples


def _defined_samples(
    export: Export, model: Any, names: list[str], vocabularies: Mapping[int, int]
) -> tuple[list[Tensor], list[Tensor]]:
    """Return inputs from the first range that gives the model no NaN, and the model's outputs."""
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
    """Return the number of rows in the smallest embedding that each input indexes, by position."""
    inputs = list(program.graph_signature.user_inputs)
    rows: dict[int, int] = {}
    for node in program.graph.nodes:
        if node.target is torch.ops.aten.embedding.default:
            table, ids = node.args[:2]
            while getattr(ids.target, "_opname", "") in _ID_PRESERVING_OPS:
                ids = ids.all_input_nodes[0]
            if ids.name in inputs:
                size, index = int(table.meta["val"].shape[0]), inputs.index(ids.name)
                rows[index] = min(rows.get(index, size), size)
    return rows


class _TensorOutputs(torch.nn.Module):  # type: ignore[misc]
    """Wraps a model to return a flat tuple of tensors, as torch.export refuses other outputs, such
    as a cache object."""

    def __init__(self, model: Any, keywords: list[str]) -> None:
        super().__init__()
        self.model = model
        self._keywords = keywords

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
    """Return the samples as autograd leaves, and copies of the leaves that the model may write
    to."""
    leaves = [
        x.to(dtype, copy=True).requires_grad_() if x.is_floating_point() else x for x in samples
    ]
    with torch.enable_grad():
        return leaves, [x.clone() for x in leaves]


def _omissions(model: Any, samples: list[Tensor], dtype: str) -> TraceOmissions:
    """Return what a trace would drop from the model. Buffers are restored afterwards, as a call in
    training mode moves the running statistics that the import is checked with."""
    saved = [(buffer, buffer.clone()) for buffer in model.buffers() if not is_lazy(buffer)]
    try:
        return find_omissions(
            model, _tracked(samples, getattr(torch, dtype))[1], getattr(torch, dtype)
        )
    finally:
        for buffer, values in saved:
            buffer.data = values


def _gradients(model: Any, samples: list[Tensor]) -> SourceGradients | None:
    """Return the model's input and weight gradients in inference mode, or None if it has none."""
    # A suite's embedding has no padding row, whose gradient is zero and costs the same.
    padded = {
        id(m.weight)
        for m in model.modules()
        if getattr(m, "padding_idx", None) is not None and hasattr(m, "weight")
    }
    weights = [w for w in model.parameters() if w.requires_grad and id(w) not in padded]
    weights = [weight for weight in weights if weight.numel() <= _MAX_COMPARED_WEIGHT_SIZE]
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
