"""The base class of adapters, and the records that its methods take and return."""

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


@dataclass(frozen=True)
class Program:
    """A layer or a network as one function of the framework's tensors, with its arguments.

    xbench builds a program, and passes it to the adapter's `record`, `backward`, `step` and
    `train`.

    Attributes:
        function: `function(variables, fixed, state)` returns `(output, new_state)`.
        variables: The tensors whose gradients are wanted.
        fixed: The tensors that get no gradient.
        state: The tensors that each call replaces, such as running statistics or a random key.
        output_gradient: The gradient to send back into the output, if the phase has gradients.

    Example:
        >>> from xbench.plugin import Program
        >>> def scale(variables, fixed, state):
        ...     return variables[0] * fixed[0], state
        >>> program = Program(scale, variables=(2.0,), fixed=(3.0,), state=())
        >>> program.function(program.variables, program.fixed, program.state)
        (6.0, ())
    """

    function: Function
    variables: tuple[Any, ...]
    fixed: tuple[Any, ...]
    state: tuple[Any, ...]
    output_gradient: Any = None


@dataclass(frozen=True)
class Optimizer:
    """The optimizer that `Adapter.train` is to apply, with its hyperparameters.

    Attributes:
        name: "sgd", which has no momentum and no weight decay, or "adamw".
        learning_rate: The step size.
        betas: The decay rates of AdamW's two moments.
        eps: The term that AdamW adds to its denominator.
        weight_decay: AdamW's weight decay.

    Example:
        >>> from xbench.plugin import Optimizer
        >>> Optimizer("adamw", learning_rate=1e-3).betas
        (0.9, 0.999)
    """

    name: str
    learning_rate: float
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.01


@dataclass(frozen=True)
class Quantized:
    """The weights of a quantized layer, as `Adapter.pack` receives them.

    Attributes:
        kernel: The name of the kernel that will get the weights, such as "dense_int8".
        integers: The quantized weight as int8, with its axes in the documented order.
        scales: The float32 scales, as [outputs, groups]. For int8 there is one group.
        bias: The bias, for a kernel that packs it too. Other kernels take `bias` as usual.
        attributes: The op's attributes, by name.

    Example:
        >>> import numpy as np
        >>> from xbench.plugin import Quantized
        >>> integers, scales = np.int8([[2, -4]]), np.float32([[0.5]])
        >>> weights = Quantized("dense_int8", integers, scales, bias=None, attributes={})
        >>> (weights.integers * weights.scales).tolist()
        [[1.0, -2.0]]
    """

    kernel: str
    integers: Array
    scales: Array
    bias: Array | None
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class KernelRun:
    """One run of a kernel, as the framework's profiler recorded it. Runs may overlap.

    Attributes:
        name: The kernel's name.
        start: When the run began, in seconds from any origin.
        end: When the run ended, in seconds from the same origin.
        dtype: The widest float dtype that the kernel takes or returns, if that is known.
        copies: True if the kernel only moves or converts values, and computes nothing.
        resumed: True if this continues an earlier run after a nested kernel, and so does not count
            as another call.

    Example:
        >>> from xbench.plugin import KernelRun
        >>> run = KernelRun("transpose", start=1.0, end=1.25, copies=True)
        >>> run.end - run.start
        0.25
    """

    name: str
    start: float
    end: float
    dtype: str = ""
    copies: bool = False
    resumed: bool = False


@dataclass(frozen=True, kw_only=True)
class DeviceState:
    """The current readings of an accelerator's sensors. A reading that it lacks is None.

    Attributes:
        clock_hertz: The clock rate.
        watts: The power draw.
        joules: The energy used so far, as a counter that only grows.
        throttled: True if the device runs slower than it should, as when it is too hot.
        processes: The number of processes that use the device, this one included.
        memory_used: The share of the device's memory that is taken, from 0 to 1.

    Example:
        >>> from xbench.plugin import DeviceState
        >>> state = DeviceState(clock_hertz=1.4e9, watts=250.0)
        >>> state.joules is None
        True
    """

    clock_hertz: float | None = None
    watts: float | None = None
    joules: float | None = None
    throttled: bool = False
    processes: int | None = None
    memory_used: float | None = None


def kernels_in(module: ModuleType, *others: ModuleType) -> dict[str, Function]:
    """Collect the kernels that modules define, for `Adapter.kernels`.

    Args:
        module: A module with one function for each op, named after the op.
        *others: Further such modules. If two define the same name, the later one wins.

    Returns:
        The functions by name. Imported functions and names that start with `_` are left out.

    Example:
        >>> from pathlib import Path
        >>> from xbench.plugin import kernels_in
        >>> _ = Path("my_kernels.py").write_text("def relu(x): return x.clip(0)")
        >>> import my_kernels
        >>> list(kernels_in(my_kernels))
        ['relu']
    """
    return {
        name: member
        for source in (module, *others)
        for name, member in vars(source).items()
        if inspect.isfunction(member)
        and member.__module__ == source.__name__
        and not name.startswith("_")
    }


class Adapter(TensorIO):
    """The base class of adapters, which say how a framework moves arrays, runs ops, differentiates,
    compiles and waits.

    `kernels`, `to_device` and `to_host` are enough for forward rows; add `record` and `backward`
    for gradients. An instance lives in one worker process, for one round.

    Attributes:
        kernels: The function for each op, by the op's name. A kernel takes the op's inputs by
            position. By keyword, it may take any of the op's weights and attributes, and
            `channels_last`, `input_shapes`, `output_shape`, `mode` and `key`.
        strided: True if tensors keep their axes as [batch, channels, ...], and hold the layout in
            their strides.
        index_dtype: The dtype of ids and labels.
        compiles_ahead: True if a first call prepares nothing, so that it can count as a sample of a
            slow row.
        single_use_record: True if what `record` saves serves only one backward pass, as a lazy
            graph does. Before each timed call, `record` then runs again, untimed, and `backward` is
            timed with the call that it returns.
        pools_memory: True if the framework keeps freed memory in a pool, so that only `peak_bytes`
            can tell how much a call needs.
        runs_in_order: True if an accelerator runs calls in order, even those whose results were
            dropped. One `sync` on the last call's results then covers many calls.
        function_model: The `Model` class in which a race wraps a plain function.
        arrays: The `Arrays` class that makes the tensors of a race's arguments.

    Example:
        >>> import numpy as np
        >>> from xbench.plugin import Adapter, Settings
        >>> class MyAdapter(Adapter):
        ...     kernels = {"relu": lambda x: np.maximum(x, 0)}
        ...
        ...     def to_device(self, array, dtype):
        ...         return array.astype(dtype)
        ...
        ...     def to_host(self, tensor):
        ...         return tensor
        >>> adapter = MyAdapter(Settings(mode="eager"))
        >>> adapter.dtype_of(adapter.to_device(np.ones(2), "float16"))
        'float16'
    """

    kernels: ClassVar[Mapping[str, Function]] = {}
    strided: ClassVar[bool] = False
    index_dtype: ClassVar[str] = "int32"
    compiles_ahead: bool = False
    single_use_record: ClassVar[bool] = False
    pools_memory: ClassVar[bool] = False
    runs_in_order: bool = False
    function_model: ClassVar[type[Model]] = Model
    arrays: ClassVar[type[Arrays]] = Arrays

    @classmethod
    def preload(cls, settings: Settings) -> None:
        """Import what every round would otherwise import again. Start no thread or device.

        `settings` comes without its `options`, which may differ from worker to worker.
        """

    def describe(self) -> dict[str, Any]:
        """Return the settings that are really in force: `version`, and any of `threads`, `tf32`,
        `autotune`, `device_name` and `libraries`."""
        return {}

    def begin(self, dtype: str) -> None:
        """Prepare for a new row, which runs in the given dtype."""

    def vary(self, shapes: Sequence[tuple[Any, tuple[int | None, ...]]]) -> bool:
        """Prepare for a row whose calls have several shapes. Return True to compile one function
        for all of them.

        `shapes` pairs each argument that changes with its shape, in which None marks an axis that
        changes. If this method returns False, or compiling the one function raises Unsupported,
        each shape gets a function of its own.
        """
        return False

    def size_of(self, tensor: Any, axis: int) -> Any:
        """Return the size of a tensor's axis inside a function that is compiled for several shapes.
        Kernels get such sizes in `output_shape` and similar arguments."""
        return tensor.shape[axis]

    def weight_axes(self, op: str, weight: str) -> tuple[int, ...] | None:
        """Return the order in which an op's kernel wants the axes of a weight, or None for the
        documented order."""
        return None

    def pack(self, weights: Quantized) -> Any:
        """Return what a quantized layer's kernel gets as `weight`. This runs once, untimed."""
        integers = self.to_device(weights.integers, "int8")
        return self.constant(integers), self.constant(self.to_device(weights.scales, "float32"))

    def compile(self, function: Function, *arguments: Any) -> Function:
        """Return `function` as the target's mode runs it, compiled for arguments like these."""
        return function

    def compile_in_place(self, function: Function, *arguments: Any) -> Function:
        """Compile a function whose last argument, the state, holds caches. Each call gets the state
        that the previous call returned, and may write to it."""
        return self.compile(function, *arguments)

    def copies(self, kernel: str) -> bool:
        """Return whether each call of the current row widens the kernel's whole quantized weight,
        or copies its whole cache. xbench asks after the first call."""
        return False

    def compilations(self) -> int:
        """Return a counter that grows whenever the framework compiles."""
        return 0

    def record(self, program: Program) -> tuple[Any, Any]:
        """Run the forward pass once. Return the output, and whatever `backward` needs."""
        raise Unsupported("the adapter has no gradients")

    def backward(self, program: Program, saved: Any) -> Callable[[], Any]:
        """Return a call that computes the gradient of each variable from what `record` saved,
        without running the forward pass again."""
        raise Unsupported("the adapter has no gradients")

    def step(self, program: Program) -> Function:
        """Return a function that runs the forward and the backward pass.

        The function takes `(variables, fixed, state, output_gradient)`, and returns `(output,
        gradients, new_state)`.
        """
        raise Unsupported("the adapter has no `step`")

    def train(self, program: Program, optimizer: Optimizer) -> Function:
        """Return a function like that of `step`, which also applies the optimizer, and returns the
        updated variables in place of the gradients."""
        raise Unsupported("the adapter has no optimizers")

    def feeder(self, feed: str, array: Array, dtype: str) -> Callable[[], Any]:
        """Return a call that brings the current contents of `array` to the device, in the way that
        `feed` names. The default supports only "new"."""
        if feed != "new":
            raise Unsupported(f"the adapter cannot feed {feed}")
        return lambda: self.to_device(array, dtype)

    def peak_bytes(self, call: Callable[[], Any]) -> int | None:
        """Run `call` once, and return the most memory that it held beyond what was held before.

        Return None if the framework does not count memory. On the CPU, only a framework with its
        own memory pool needs this method.
        """
        call()
        return None

    def device_seconds(self, queue: Callable[[], Any], lead_seconds: float) -> float | None:
        """Run `queue` once, and return its time by the accelerator's own timer, or None without
        one.

        `queue` returns its last results without waiting for them. If the timer would count the
        device's waits for the host, first hold the device back for `lead_seconds`. The default is
        the time during which `profile_kernels` saw any kernel run.
        """
        runs = self.profile_kernels(lambda: self.sync(queue()))
        if runs is None:
            return None
        # Time in which several kernels overlap counts once.
        busy = 0.0
        latest_end = -inf
        for run in sorted(runs, key=attrgetter("start")):
            busy += max(run.end - max(run.start, latest_end), 0)
            latest_end = max(latest_end, run.end)
        return busy

    def device_state(self) -> DeviceState | None:
        """Return the readings of the accelerator's sensors, or None if it has none. xbench asks
        between samples, untimed, and never on the CPU."""
        return None

    def profile_kernels(self, call: Callable[[], Any]) -> Iterable[KernelRun] | None:
        """Run `call` once under the framework's profiler, and return the kernels that ran. Return
        None if there is no profiler."""
        return None

    def line_profiler(self) -> LineProfiler:
        """Return the profiler with which `explain` finds the source line of each op in a race."""
        return LineProfiler()

    def script(self, model: Model, use: Use) -> Script:
        """Return the framework's part of the script that `xbench repro` writes for a race."""
        raise Unsupported("its adapter cannot write a script for your own code")

    def begin_caller(self, callers: int) -> None:
        """Set the current thread up as one of `callers` threads that run inference at once."""

    def exportable(self, code: Any, function: Function) -> Any:
        """Return the form of a model that a run-time's exporter takes for this framework.
        `function` calls the user's `code` on flat inputs, and returns a tuple of tensors."""
        return function

    def op_stacks(self, model: Any, inputs: Sequence[Any]) -> Mapping[str, Sequence[Frame]]:
        """Return the Python stack of each op's first use in an exportable model, by the op's name.
        With these, a failed export can name the user's line."""
        return {}
