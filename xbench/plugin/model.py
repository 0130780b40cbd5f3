"""The interface through which a race's worker calls the user's function or model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from xbench.errors import Unsupported
from xbench.ops.base import Array
from xbench.plugin.tensor_io import TensorIO

# The names of the modules from the model down to one of them. The model's own path is empty.
ModulePath = tuple[str, ...]
# An input's name, shape and dtype. An open size is None or its name, and an unknown shape is None.
DeclaredInput = tuple[str, Sequence[int | str | None] | None, str]


@dataclass(frozen=True)
class ModelWeight:
    """The description of one weight of a model, with which a race matches it across frameworks.

    Attributes:
        name: The weight's name, which `Model.read` takes.
        module: The names of the modules from the model down to the one that holds the weight.
        shape: The shape as the framework stores it.
        dtype: The name of the dtype.
        trainable: True if the weight gets a gradient.
        role: "matrix" for a dense layer or a convolution, "table" for an embedding, or "bias". Any
            "other" weight is matched by its name.
        axes: The order of the weight's axes that gives outputs, inputs and then the window.
        output_axes: How many of those axes are outputs.
        flipped: True if a convolution's window is stored back to front.
        places: For a weight whose outputs are several equal parts, such as an LSTM's gates or
            query, key and value, the position of each part among the module's weights of that role.
            Biases with the same position are added.
        buffer: True if the values are not learned, as in a mask or a table of positions. Each
            contender keeps its own buffers.

    Example:
        >>> from xbench.plugin import ModelWeight
        >>> weight = ModelWeight("fc.kernel", ("fc",), (784, 10), "float32", True, "matrix", (1, 0))
        >>> [weight.shape[axis] for axis in weight.axes]  # outputs first, then inputs
        [10, 784]
    """

    name: str
    module: ModulePath
    shape: tuple[int, ...]
    dtype: str
    trainable: bool
    role: Literal["matrix", "table", "bias", "other"] = "other"
    axes: tuple[int, ...] = ()
    output_axes: int = 1
    flipped: bool = False
    places: tuple[int, ...] = ()
    buffer: bool = False


class Watcher(Protocol):
    """The observer to which a bound model reports each call of its modules.

    xbench supplies one as `Use.watcher`, to see the values that go into and come out of each
    module.

    Example:
        >>> from xbench.plugin import Watcher
        >>> class Printer(Watcher):
        ...     def call(self, path, module, args, kwargs, run):
        ...         print("calling", ".".join(path))
        ...         return run()
        >>> Printer().call(("block", "abs"), abs, (-2,), {}, lambda: abs(-2))
        calling block.abs
        2
    """

    def call(
        self, path: ModulePath, module: Any, args: Any, kwargs: Any, run: Callable[[], Any]
    ) -> Any:
        """Observe one call of the module at `path`. `run` makes the call; return its result."""

    def note(self, tensor: Any) -> None:
        """Observe a value inside the running module, which another framework may pass between two
        modules."""


@dataclass(frozen=True, kw_only=True)
class Use:
    """The way in which a model is to be called. xbench passes one to `Model.bind`.

    Attributes:
        dtype: The dtype to run in.
        training: False puts every module in inference mode. True leaves each in the mode it has.
        gradients: True if the call must allow gradients to be taken.
        step: True if the adapter will take gradients of the call. If not, the user's code may still
            take its own.
        dropout: False turns dropout off, and leaves batch statistics as `training` has them.
        seed: The seed of the model's random state.
        module: The path of the module to call. The empty path is the whole model.
        watcher: If given, the model runs eagerly, and each module's call goes through the watcher.
        full_precision: True if the model must compute in `dtype`, and may not choose a lower
            precision by itself.
        callers: With `--concurrency`, how many threads will call the model at once and share the
            target's cores. Otherwise 0.

    Example:
        >>> from xbench.plugin import Use
        >>> use = Use(dtype="float32", training=False)
        >>> use.gradients, use.module
        (False, ())
    """

    dtype: str
    training: bool
    gradients: bool = False
    step: bool = False
    dropout: bool = True
    seed: int = 0
    module: ModulePath = ()
    watcher: Watcher | None = None
    full_precision: bool = False
    callers: int = 0


@dataclass(frozen=True)
class Bound:
    """A model that has its weights and is ready to be called. `Model.bind` returns one.

    Attributes:
        call: `call(*args, **kwargs)` returns the model's output.
        pure: If true, the call is instead `call(weights, state, *args, **kwargs)`, with two tuples
            first, and returns `(output, new_state)`.
        weights: The trainable weights by name, already marked as variables.
        state: The state that the first pure call gets.
        restore: A function that undoes what calls have changed outside `state`, such as running
            statistics.
        tensors: A function that takes the latest state, and returns the current weights and buffers
            by name, without the state of random generators. The check compares what a call changes
            among these.
        new_call: If threads cannot share `call`, a function that makes another for each further
            thread.
        precision: What the model really computes in, such as "int8", if that is not the dtype that
            was asked for.

    Example:
        >>> from xbench.plugin import Bound
        >>> def call(weights, state, x):
        ...     return weights[0] * x, state
        >>> bound = Bound(call, pure=True, weights={"scale": 2.0})
        >>> bound.call(tuple(bound.weights.values()), bound.state, 3.0)
        (6.0, ())
    """

    call: Callable[..., Any]
    pure: bool = False
    weights: Mapping[str, Any] = field(default_factory=dict)
    state: tuple[Any, ...] = ()
    restore: Callable[[], None] = lambda: None
    tensors: Callable[[tuple[Any, ...]], Mapping[str, Any]] = lambda state: {}
    new_call: Callable[[], Callable[..., Any]] | None = None
    precision: str = ""


@dataclass(frozen=True)
class Script:
    """A framework's part of a `repro` script: Python source that calls the user's code as a race
    does, without xbench.

    Both parts may use `os`, `np`, `normal(shape)`, `consumed(output)`, which runs a generator to
    its end, and `leaves(value)`, which lists all that nested values hold.

    Attributes:
        start: Source that runs before the user's file is read. It puts the settings in force, and
            defines `tensor(array, dtype, varies)`. That function makes an argument from a NumPy
            array or one of the framework's own; `varies` says whether its gradient is wanted.
        run: Source that defines `run(args, kwargs, variables)`, which makes one call and waits for
            it. It may use `model`, `args`, `kwargs` and `variables`, the arguments whose gradients
            are wanted.

    Example:
        >>> from xbench.plugin import Script
        >>> script = Script(
        ...     start="def tensor(array, dtype, varies): return np.array(array, dtype)",
        ...     run="def run(args, kwargs, variables): consumed(model(*args, **kwargs))",
        ... )
        >>> script.run.startswith("def run(")
        True
    """

    start: str
    run: str


class Model:
    """The wrapper through which a race lists a model's weights and calls the model.

    The base class wraps a function without weights. A subclass wraps a framework's models, and the
    hook `xbench_model` returns it.

    Attributes:
        framework: The name of the framework that the model must run on, or "" for any.
        training: False if the model is set up for inference.
        holds_modes: True if the modules hold their own training or inference modes. If not, the
            model is told the baseline's mode.
        unbiased_variance: True if the model's norms keep the unbiased variance in their running
            statistics, as torch's do.
        flat_outputs: True if the model returns a flat list of tensors, whatever its source
            returned, as an exported file does.
        strided: True if channels-last tensors keep their axes, and differ only in strides.
        compiled: True if the user or `bind` compiles the model, so that the adapter must not.

    Example:
        >>> from xbench.plugin import Adapter, Model, Settings, Use
        >>> model = Model(lambda x: x * 2)
        >>> adapter = Adapter(Settings(mode="eager"))
        >>> model.bind(adapter, model.read, Use(dtype="float32", training=False)).call(3)
        6
    """

    framework = ""
    training = True
    holds_modes = False
    unbiased_variance = False
    flat_outputs = False
    strided = False
    compiled = False

    def __init__(self, code: Any) -> None:
        """Keep the user's function or model, as `self.code`."""
        self.code = code

    @classmethod
    def seed(cls, seed: int) -> None:
        """Seed the framework's global generator. It is called before the user's file is read."""

    def state_holder(self) -> Any:
        """Return the object in whose attributes or closure a call may keep state other than
        weights, or None."""
        return None if self.framework else self.code

    def signature(self) -> Callable[..., Any]:
        """Return a function whose parameters say which arguments the model takes."""
        function: Callable[..., Any] = self.code
        return function

    def inputs(self) -> Sequence[DeclaredInput]:
        """Return the name, shape and dtype of each input that the model declares."""
        return ()

    def build(self, args: Any, kwargs: Any) -> None:
        """Create any weights that depend on the model's arguments."""

    def weights(self) -> Sequence[ModelWeight]:
        """Describe the model's floating-point weights, running statistics included."""
        return ()

    def read(self, name: str) -> Array:
        """Return the values that the named weight had before any call of `bind`."""
        raise KeyError(name)

    def bind(self, adapter: TensorIO, values: Callable[[str], Array], use: Use) -> Bound:
        """Give the module `use.module` the weights that `values` returns by name, and return it
        ready to be called.

        xbench no longer uses any earlier `Bound` of this model. Raise Unsupported if the model
        cannot be used in this way.
        """
        return Bound(self.code)

    def script(self, use: Use) -> str:
        """Return source that prepares `model` for the script of `Adapter.script`.

        The source defines `weights`, the trainable ones, and `call`, which takes what `Bound.call`
        takes except the state. Raise Unsupported if no such source can be written.
        """
        if self.framework:
            raise Unsupported(f"no script can be written for a {type(self.code).__name__}")
        return "weights, call = [], model"
