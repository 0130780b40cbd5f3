"""What the main process and a contender's worker tell each other."""

from typing import Any, Literal

from xbench.engine.workers.messages import Message, Request
from xbench.graph.phase import Phase
from xbench.plugin.model import ModelWeight, ModulePath
from xbench.workloads.code.dtypes import kind_of, real_dtype
from xbench.workloads.code.results import FrozenModel, ResultNode

# Beside the engine's draws: small values, on which a norm's eps matters; and the usual values in
# another order, which need not be valid, so that code is held only against itself on them.
Draw = Literal["usual", "new", "wide", "small", "reordered"]
SMALL = 1 / 8


class Operand(FrozenModel):
    """An array among the arguments."""

    # With dots, it lies within a nested argument.
    name: str
    shape: tuple[int, ...]
    # Empty for floating point in the contender's own dtype.
    dtype: str = ""
    # xbench draws it; or it is real data for `--input` or `--tensor`; or it is part of `args`.
    origin: Literal["seeded", "data", "args"] = "seeded"
    # Whether the user chose the name, so that it may be a parameter's.
    named: bool = False
    batched: bool = False
    is_mask: bool = False
    # Seeded integers lie below this.
    limit: int = 2
    file: str | None = None
    indices_file: str | None = None
    # If --data holds several batches: a file of all the samples, and their number.
    samples_file: str | None = None
    samples: int = 0
    # The other fields of its HostArray.
    fields: dict[str, Any] = {}

    @property
    def kind(self) -> str:
        return kind_of(self.dtype)

    @property
    def has_gradient(self) -> bool:
        if self.is_mask or (self.dtype and not real_dtype(self.dtype)):
            return False
        wanted = self.fields.get("requires_grad")
        return self.indices_file is None if wanted is None else bool(wanted)


class Template(FrozenModel):
    """Pickled arguments, with a number in place of each array."""

    file: str
    # The index of its first operand.
    first: int


class SavedArguments(FrozenModel):
    operands: list[Operand] = []
    templates: list[Template] = []
    # The names of the positional arguments in `args`.
    positional: list[str] = []
    # Where the modules are that define the arguments' classes.
    folders: list[str] = []

    @property
    def is_seeded(self) -> bool:
        return all(operand.origin == "seeded" for operand in self.operands)


class Value(FrozenModel):
    """A tensor that a module takes or gives."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    # Of its finite values, from the least to the greatest. They do not depend on its layout.
    quantiles: tuple[float, ...] = ()

    @property
    def is_float(self) -> bool:
        return real_dtype(self.dtype) is not None


class ModuleCall(FrozenModel):
    path: ModulePath
    kind: str
    # The index of the call that made it. The model's own is the first, and has none.
    caller: int | None
    # How many calls had begun when it returned.
    end: int = 0
    inputs: list[Value]
    outputs: list[Value] = []
    inner: list[Value] = []
    # The modules that it calls within a scan or a vmap, where tensors have no values.
    hidden: list[ModulePath] = []
    # Its eps, padding and the like.
    settings: dict[str, str] = {}
    # The type of an argument that cannot be given again.
    obstacle: str | None = None


class Rows(FrozenModel):
    """Some output features of a weight."""

    weight: str
    start: int
    stop: int


class Link(FrozenModel):
    """Those rows of a contender's weight are the sum of these of the baseline's."""

    own: Rows
    sources: list[Rows]
    # The input features are regrouped, as flattening an image in the other layout needs: the
    # baseline's outer axis has this size.
    regrouped: int = 0
    by_name: bool = False


class Weights(FrozenModel):
    described: dict[str, ModelWeight] = {}
    files: dict[str, str] = {}

    @property
    def learned(self) -> list[ModelWeight]:
        return [weight for weight in self.described.values() if not weight.buffer]


class Match(FrozenModel):
    """A weight without a link keeps its own values."""

    own: Weights = Weights()
    baseline: Weights = Weights()
    links: list[Link] = []


class Output(FrozenModel):
    """An array that a call returns, and which of the baseline's it stands for."""

    name: str
    label: str
    shape: tuple[int, ...]
    dtype: str
    # The baseline's axis i is its axis axes[i]. Empty if they are in the same order.
    axes: tuple[int, ...] = ()


class StateArray(FrozenModel):
    """A weight, a buffer, or an array in the code's closure or attributes."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    # False for a model's weights and buffers.
    private: bool
    # A checksum of its first values; None if those are all equal, and so identify nothing.
    checksum: int | None
    # Whether a call changes it, and whether the same call then changes it again.
    changes: bool
    evolves: bool


class Effects(FrozenModel):
    """What a call does, other than to return arrays."""

    yields: bool = False
    # By an operand's name: the share of its values that a call overwrites.
    overwritten: dict[str, float] = {}
    # By the name of an operand that a call uses up: that of the output which continues it, if any.
    consumed: dict[str, str | None] = {}
    changes_arguments: bool = False
    # It replaces, removes or keeps adding items within its arguments, which must be made anew.
    spoils_arguments: bool = False
    # It changes its closure or its attributes, perhaps only once, as a cache does; or on each call.
    changes_private: bool = False
    keeps_state: bool = False
    # What must be set back of that before each call: counters and logs, or all if arrays grow.
    rewind: Literal["nothing", "numbers", "all"] = "nothing"


class ExportedFiles(FrozenModel):
    """What a run-time's worker runs in place of the user's model."""

    # The check runs the first, which is never quantized.
    plain: str
    timed: str
    # The model's own output, whose structure the file's flat list of arrays is given.
    output: ResultNode
    # By name: the repr of each number in that.
    numbers: dict[str, str] = {}


class Trial(FrozenModel):
    """One way of calling a contender."""

    arguments: SavedArguments
    # What the user's function for the arguments gave under another seed.
    fresh: SavedArguments | None = None
    match: Match = Match()
    # With `only_listed`, other outputs get no gradient.
    outputs: list[Output] = []
    only_listed: bool = False
    effects: Effects = Effects()
    # The arrays of its state to report: the baseline's name for each of its own.
    state: dict[str, str] = {}
    # Whether its closure and attributes are state, which new inputs must set back.
    resets_private: bool = False
    # If given, the gradients of these weights are summed by the weights' values.
    by_value: list[str] = []
    phase: Phase = Phase.FORWARD
    # The contender's own; that which values are rounded to; and that which it runs in.
    own_dtype: str = "float32"
    dtype: str = "float32"
    precision: str = "float32"
    # The arrays of `args` keep their dtypes while `precision` is this.
    args_dtype: str = "float32"
    training: bool = True
    dropout: bool = True
    eager: bool = False
    # For code that takes gradients itself: whether they are recorded, and for seeded inputs too.
    autograd: Literal["off", "on", "inputs"] = "off"
    seed: int = 0
    draw: Draw = "usual"
    # The draws of further calls, which go on from the state that the first one left.
    then: tuple[Draw, ...] = ()
    # The operands that are written anew for those calls, although a call overwrites them.
    scratch: tuple[str, ...] = ()
    # Seeded weights stand in for the real ones, whose zeros and ones would hide mistakes.
    redrawn: bool = False
    # Each value moves by up to this share, in a direction that `nudge_seed` picks.
    nudge: float = 0.0
    nudge_seed: int = 0
    # Trainable weights are scaled and shifted, to show what depends on them.
    moved_weights: bool = False
    input_gradients: bool = True
    # Only this of the modules' calls, and which of its inputs have gradients.
    call: int = 0
    varying: tuple[int, ...] = ()
    # An error means only that the code cannot run this way.
    tentative: bool = False
    exported: ExportedFiles | None = None
    # The user has named the dtype, so that a run-time may not choose a lower one.
    fixed_precision: bool = False
    # With --concurrency: how many threads make the timed call at once.
    callers: int = 0
    # Another batch than the usual one: further samples of --data, or other seeded values.
    batch_number: int = 0

    @property
    def model_file(self) -> str | None:
        """An eager trial is one for the check."""
        if not self.exported:
            return None
        return self.exported.plain if self.eager else self.exported.timed

    def but(self, **changes: Any) -> "Trial":
        return self.model_copy(update=changes)


class Loaded(Message):
    """The weights, and the attributes of the same names of the Model and of the Arrays."""

    weights: Weights = Weights()
    training: bool = True
    holds_modes: bool = False
    unbiased_variance: bool = False
    flat_outputs: bool = False
    strided: bool = False
    compiled: bool = False
    by_reference: bool = False
    # If it is a run-time's file: that, and any others that hold its weights.
    model_files: list[str] = []
    # The target's settings that loading the user's code has changed.
    changed_settings: dict[str, Any] = {}


class LoadModel(Request[Loaded]):
    """Make the model, and save its weights."""

    opens = True
    trial: Trial


class Surveyed(Message):
    output: ResultNode
    effects: Effects
    state: list[StateArray]
    has_gradients: bool
    # Why the target's compiler cannot take it, if it cannot.
    untraceable: str | None = None
    generated_tokens: int | None = None
    # The user's files that have been imported by now.
    files: list[str] = []


class Survey(Request[Surveyed]):
    """Call it eagerly, and see what that gives and changes."""

    opens = True
    trial: Trial


class Traced(Message):
    calls: list[ModuleCall]
    # By the name of an activation, what it makes of each tensor that was asked for.
    activated: dict[str, list[Value]] = {}
    # The files that define the modules' classes.
    files: list[str] = []


class Trace(Request[Traced]):
    """One eager forward pass, with a record of each module's call."""

    opens = True
    trial: Trial
    # The calls whose inputs and outputs are to be put through the known activations.
    activate: list[int] = []
