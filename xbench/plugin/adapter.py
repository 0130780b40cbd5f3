"""The base class of adapters."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from operator import attrgetter
from types import ModuleType
from typing import Any, ClassVar

from xbench.errors import Unsupported
from xbench.ops.base import Array
from xbench.plugin.arrays import Arrays
from xbench.plugin.model import Model, Script, Use
from xbench.plugin.settings import Settings
from xbench.plugin.source_lines import Frame, LineProfiler
from xbench.plugin.tensor_io import TensorIO

Function = Callable[..., Any]
_START = attrgetter("start")


@dataclass(frozen=True)
class Program:
    """A layer or a network as one function of the framework's tensors.

    `function(variables, fixed, state)` returns `(output, new_state)`. Each argument is a tuple
    of tensors, and gradients are wanted for `variables`.
    """

    function: Function
    variables: tuple[Any, ...]
    fixed: tuple[Any, ...]
    state: tuple[Any, ...]
    output_gradient: Any = None


@dataclass(frozen=True)
class Optimizer:
    """`sgd` is plain: no momentum, no decay. The other fields are for `adamw`."""

    name: str
    learning_rate: float
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.01


@dataclass(frozen=True)
class Quantized:
    """A quantized layer's weights, for `Adapter.pack`."""

    # The kernel that will get them, such as `dense_int8`.
    kernel: str
    # int8, with the weight's axes as documented.
    integers: Array
    # float32, as [outputs, groups]. For int8 there is one group.
    scales: Array
    # For a kernel that packs it too. Others take `bias` as usual.
    bias: Array | None
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class KernelRun:
    """One kernel's work, as the framework's profiler saw it. Runs may overlap."""

    name: str
    # In seconds, from any origin.
    start: float
    end: float
    # The widest float dtype that it takes or gives, if that is known.
    dtype: str = ""
    # It moves or converts values, and computes nothing.
    copies: bool = False
    # It goes on with an earlier run, after a kernel that it called, and is not counted again.
    resumed: bool = False


@dataclass(frozen=True, kw_only=True)
class DeviceState:
    """What an accelerator's sensors read now. None is a reading that it does not have."""

    clock_hertz: float | None = None
    watts: float | None = None
    # A count that only grows.
    joules: float | None = None
    # It runs slower than it should, as when it is too hot.
    throttled: bool = False
    # That use it, this one included.
    processes: int | None = None
    # The share of its memory that is taken.
    memory_used: float | None = None


def kernels_in(module: ModuleType, *others: ModuleType) -> dict[str, Function]:
    """The public functions of the modules, by name: one for each op."""
    return {
        name: member
        for home in (module, *others)
        for name, member in vars(home).items()
        if inspect.isfunction(member)
        and member.__module__ == home.__name__
        and not name.startswith("_")
    }


class Adapter(TensorIO):
    """How one framework moves an array, runs each op, differentiates, compiles and waits.

    `kernels`, `to_device` and `to_host` are enough for forward rows; add `record` and `backward`
    for gradients. An instance lives in one worker process, for one round.
    """

    # Op name -> function. It takes the op's inputs by position, and by keyword any of the op's
    # weights and attributes, `channels_last`, `input_shapes`, `output_shape`, `mode` and `key`.
    kernels: ClassVar[Mapping[str, Function]] = {}
    # True if tensors keep their axes as [batch, channels, ...] and hold the layout in strides.
    strided: ClassVar[bool] = False
    # The dtype of ids and labels.
    index_dtype: ClassVar[str] = "int32"
    # True if a first call prepares nothing, so that it can count as a slow row's sample.
    compiles_ahead: bool = False
    # True if what `record` saved serves one backward only, as a lazy graph does. Then `record`
    # runs again before each call, outside the clock, and `backward` inside it.
    single_use_record: ClassVar[bool] = False
    # True if it keeps freed memory in a pool, so that only `peak_bytes` can tell a call's needs.
    pools_memory: ClassVar[bool] = False
    # True if an accelerator runs calls in order, also those whose results were dropped. Then a
    # `sync` on the last call's results is enough for many calls.
    runs_in_order: bool = False
    # What a race wraps a plain function in.
    function_model: ClassVar[type[Model]] = Model
    # What makes the tensors of a race's arguments.
    arrays: ClassVar[type[Arrays]] = Arrays

    @classmethod
    def preload(cls, settings: Settings) -> None:
        """Import what every round would otherwise import again. Start no thread or device.

        It does not get the options, which may differ from worker to worker.
        """

    def describe(self) -> dict[str, Any]:
        """What is really in force: `version`, and any of `threads`, `tf32`, `autotune`,
        `device_name` and `libraries`."""
        return {}

    def begin(self, dtype: str) -> None:
        """A new row starts, in this dtype."""

    def vary(self, shapes: Sequence[tuple[Any, tuple[int | None, ...]]]) -> bool:
        """This row's calls will have several shapes. `shapes` pairs each argument that changes
        with its shape, in which None is an axis that changes.

        Return True to compile one function for all of them. Otherwise, or if compiling that one
        raises Unsupported, each shape gets a function of its own.
        """
        return False

    def size_of(self, tensor: Any, axis: int) -> Any:
        """Within such a function: the size of an axis, for `output_shape` and its like."""
        return tensor.shape[axis]

    def weight_axes(self, op: str, weight: str) -> tuple[int, ...] | None:
        """The order in which the kernel wants a weight's axes; None for the order as documented."""
        return None

    def pack(self, weights: Quantized) -> Any:
        """What a quantized layer's kernel gets as `weight`. It is made once, outside the clock."""
        integers = self.to_device(weights.integers, "int8")
        return self.constant(integers), self.constant(self.to_device(weights.scales, "float32"))

    def compile(self, function: Function, *arguments: Any) -> Function:
        """`function` as this mode runs it, for arguments like these."""
        return function

    def compile_in_place(self, function: Function, *arguments: Any) -> Function:
        """As `compile`, where the last argument, the state, holds caches. Each call gets the state
        that the last one returned, and may write to it."""
        return self.compile(function, *arguments)

    def copies(self, kernel: str) -> bool:
        """Whether each call of this row widens all of that kernel's quantized weight, or copies
        all of its cache. It is asked after the first call."""
        return False

    def compilations(self) -> int:
        """A count that grows whenever the framework compiles."""
        return 0

    def record(self, program: Program) -> tuple[Any, Any]:
        """Run forward once. Return the output, and whatever `backward` needs."""
        raise Unsupported("the adapter has no gradients")

    def backward(self, program: Program, saved: Any) -> Callable[[], Any]:
        """A call that returns the gradient of each variable, without running forward again."""
        raise Unsupported("the adapter has no gradients")

    def step(self, program: Program) -> Function:
        """`f(variables, fixed, state, output_gradient) -> (output, gradients, new_state)`."""
        raise Unsupported("the adapter has no `step`")

    def train(self, program: Program, optimizer: Optimizer) -> Function:
        """As `step`, but the function returns the updated variables in place of gradients."""
        raise Unsupported("the adapter has no optimizers")

    def feeder(self, feed: str, array: Array, dtype: str) -> Callable[[], Any]:
        """A call that brings `array`, as it then is, to the device in the way `feed` names."""
        if feed != "new":
            raise Unsupported(f"the adapter cannot feed {feed}")
        return lambda: self.to_device(array, dtype)

    def peak_bytes(self, call: Callable[[], Any]) -> int | None:
        """Run `call` once. Return the most memory that it held, beyond what was held before, if
        the framework counts that. On the CPU it is needed only of one with a pool of its own."""
        call()
        return None

    def device_seconds(self, queue: Callable[[], Any], lead_seconds: float) -> float | None:
        """Run `queue` once, and give the time of its work by the accelerator's own timer, if any.

        `queue` returns its last results without waiting for them. Hold the device back for
        `lead_seconds` first, if it would otherwise count its waits for the host. By default, this
        is the time in which `profile_kernels` saw a kernel run.
        """
        runs = self.profile_kernels(lambda: self.sync(queue()))
        if runs is None:
            return None
        busy, reached = 0.0, -inf
        for run in sorted(runs, key=_START):
            busy, reached = busy + max(run.end - max(run.start, reached), 0), max(reached, run.end)
        return busy

    def device_state(self) -> DeviceState | None:
        """It is read between samples, outside the clock, and only on an accelerator."""
        return None

    def profile_kernels(self, call: Callable[[], Any]) -> Iterable[KernelRun] | None:
        """Run `call` once under the framework's profiler. None if it has no profiler."""
        return None

    def line_profiler(self) -> LineProfiler:
        """How `explain` finds the source line of each op in the user's own code."""
        return LineProfiler()

    def script(self, model: Model, use: Use) -> Script:
        """The framework's part of a `repro` script for the user's own code."""
        raise Unsupported("its adapter cannot write a script for your own code")

    def begin_caller(self, callers: int) -> None:
        """Set the current thread up as one of so many that run inference at once."""

    def exportable(self, code: Any, function: Function) -> Any:
        """Return what a run-time's exporter gets for this framework. `function` calls the user's
        `code` on flat inputs, and returns a tuple of tensors."""
        return function

    def op_stacks(self, model: Any, inputs: Sequence[Any]) -> Mapping[str, Sequence[Frame]]:
        """For an exportable model: the Python stack of each op's first use, by the op's name.
        It lets a failed export name the user's line."""
        return {}
