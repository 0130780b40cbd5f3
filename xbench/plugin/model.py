"""A framework's half of `xbench race`: the user's own function or model, in a worker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from xbench.errors import Unsupported
from xbench.ops.base import Array
from xbench.plugin.tensor_io import TensorIO

# The names of the modules from the model down to one of them. The model's own is empty.
ModulePath = tuple[str, ...]
# An input's name, shape and dtype. An open size is None or its name, and an unknown shape is None.
DeclaredInput = tuple[str, Sequence[int | str | None] | None, str]


@dataclass(frozen=True)
class ModelWeight:
    """A weight, and how it lies compared with those of other frameworks."""

    name: str
    module: ModulePath
    shape: tuple[int, ...]
    dtype: str
    trainable: bool
    # "matrix" also covers convolutions, and "table" is an embedding's. Others go by their names.
    role: Literal["matrix", "table", "bias", "other"] = "other"
    # The order of its axes that gives outputs, inputs and then the window; how many of those are
    # outputs; and whether the window is stored back to front.
    axes: tuple[int, ...] = ()
    output_axes: int = 1
    flipped: bool = False
    # Its outputs are so many equal parts, each with a place among the module's weights of that
    # role: an LSTM's gates, or query, key and value. Biases with the same place are added.
    places: tuple[int, ...] = ()
    # True if it is not learned, as a mask or a table of positions. Each contender keeps its own.
    buffer: bool = False


class Watcher(Protocol):
    def call(
        self, path: ModulePath, module: Any, args: Any, kwargs: Any, run: Callable[[], Any]
    ) -> Any:
        """A module is called. Returns what `run` does."""

    def note(self, tensor: Any) -> None:
        """A value inside the running module that other frameworks may show between two."""


@dataclass(frozen=True, kw_only=True)
class Use:
    """How a model is to be called."""

    dtype: str
    # False puts every module in inference mode. True leaves each in the mode that it has.
    training: bool
    gradients: bool = False
    # The adapter will take gradients of the call. If not, the code may still take its own.
    step: bool = False
    # False turns dropout off, and leaves batch statistics as `training` has them.
    dropout: bool = True
    seed: int = 0
    module: ModulePath = ()
    # If given, the call is eager, and each module's goes through it.
    watcher: Watcher | None = None
    # True if it must compute in `dtype`, and may not choose a lower precision by itself.
    full_precision: bool = False
    # With --concurrency: how many threads will call it at once, and share the target's cores.
    callers: int = 0


@dataclass(frozen=True)
class Bound:
    """A model that is ready to be called."""

    # `call(*args, **kwargs)` gives the output. If `pure`, it is instead
    # `call(weights, state, *args, **kwargs)`, with two tuples, and gives `(output, new_state)`.
    call: Callable[..., Any]
    pure: bool = False
    # The trainable ones, by name, already marked as variables.
    weights: Mapping[str, Any] = field(default_factory=dict)
    state: tuple[Any, ...] = ()
    # Undoes what calls have changed outside `state`, such as running statistics.
    restore: Callable[[], None] = lambda: None
    # Given the latest `state`: the weights and buffers as they are now, by name, without the
    # state of random generators. What a call changes among these is compared.
    tensors: Callable[[tuple[Any, ...]], Mapping[str, Any]] = lambda state: {}
    # If several threads cannot share `call`, this makes another like it for each further one.
    new_call: Callable[[], Callable[..., Any]] | None = None
    # What it really computes in, such as "int8", if that is not the dtype that was asked for.
    precision: str = ""


@dataclass(frozen=True)
class Script:
    """Python source that calls the user's code as a race does, and needs no xbench.

    Both parts may use `os`, `np`, `normal(shape)`, `consumed(output)`, which runs a generator to
    its end, and `leaves(value)`, which lists all that nested values hold.
    """

    # It runs before the user's file is read. It puts the settings in force, and defines
    # `tensor(array, dtype, varies)`. That makes an argument of a NumPy array or of one of the
    # framework's own, and `varies` says whether its gradient is wanted.
    start: str
    # It finds `model`, `args`, `kwargs` and `variables`, the arguments that vary. It defines
    # `run(args, kwargs, variables)`, which makes one call and waits for it.
    run: str


class Model:
    """As it stands, a function without weights. A subclass handles a framework's models."""

    # The name of the framework that it must run on; empty for any.
    framework = ""
    # False if it is set up for inference.
    training = True
    # True if its modules hold their own modes. If not, it is told the mode of the baseline.
    holds_modes = False
    # True if its norms keep the unbiased variance in their running statistics, as torch's do.
    unbiased_variance = False
    # True if it gives a flat list of tensors, whatever its source gave, as an exported file does.
    flat_outputs = False
    # True if channels-last tensors keep their axes, and differ only in strides.
    strided = False
    # True if its author or `bind` compiles it, so that the adapter must not.
    compiled = False

    def __init__(self, code: Any) -> None:
        self.code = code

    @classmethod
    def seed(cls, seed: int) -> None:
        """Seed the framework's global generator. It is called before the user's file is read."""

    def state_holder(self) -> Any:
        """The object in whose attributes or closure a call may keep state that is no weight."""
        return None if self.framework else self.code

    def signature(self) -> Callable[..., Any]:
        """A function whose parameters say which arguments the model takes."""
        function: Callable[..., Any] = self.code
        return function

    def inputs(self) -> Sequence[DeclaredInput]:
        """The name, shape and dtype of each input that it declares."""
        return ()

    def build(self, args: Any, kwargs: Any) -> None:
        """Make any weights that depend on the arguments."""

    def weights(self) -> Sequence[ModelWeight]:
        """Those of floating point, running statistics included."""
        return ()

    def read(self, name: str) -> Array:
        """A weight's values, before any `bind`."""
        raise KeyError(name)

    def bind(self, adapter: TensorIO, values: Callable[[str], Array], use: Use) -> Bound:
        """Give `use.module` the weights that `values` returns by name. An earlier `Bound` is no
        longer used. Raise Unsupported for what cannot be done."""
        return Bound(self.code)

    def script(self, use: Use) -> str:
        """Source that gets `model` ready for `Adapter.script`: it defines `weights`, the trainable
        ones, and `call`, which takes what `Bound.call` does but no state. Raise Unsupported if
        that cannot be written."""
        if self.framework:
            raise Unsupported(f"no script can be written for a {type(self.code).__name__}")
        return "weights, call = [], model"
