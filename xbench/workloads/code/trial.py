"""The messages between the main process and a contender's worker, and the records inside them.

The central record is `Trial`, which describes one way of calling a contender.
"""

from typing import Any, Literal

from xbench.engine.workers.messages import Message, Request
from xbench.graph.phase import Phase
from xbench.plugin.model import ModelWeight, ModulePath
from xbench.workloads.code.dtypes import kind_of, real_dtype
from xbench.workloads.code.results import FrozenModel, ResultNode

# A draw is a kind of input values. A race adds two to the engine's. "small" values show a wrong eps
# in a norm. "reordered" values are the usual ones in another order; they need not be valid, so code
# is compared only with itself on them.
Draw = Literal["usual", "new", "wide", "small", "reordered"]
SMALL_SCALE = 1 / 8


class Operand(FrozenModel):
    """A description of one array among a contender's arguments, and of where its values come
    from."""

    # A dotted name means that the array lies within a nested argument.
    name: str
    shape: tuple[int, ...]
    # The dtype is empty for floating point in the contender's own dtype.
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
        """Whether a training step takes this array's gradient."""
        if self.is_mask or (self.dtype and not real_dtype(self.dtype)):
            return False
        wanted = self.fields.get("requires_grad")
        return self.indices_file is None if wanted is None else bool(wanted)


class Template(FrozenModel):
    """A file of pickled arguments, which has a number in place of each array."""

    file: str
    # The index of its first operand.
    first: int


class SavedArguments(FrozenModel):
    """A contender's arguments as files and descriptions, from which a worker can rebuild them."""

    operands: list[Operand] = []
    templates: list[Template] = []
    # The names of the positional arguments in `args`.
    positional: list[str] = []
    # Where the modules are that define the arguments' classes.
    folders: list[str] = []

    @property
    def is_seeded(self) -> bool:
        """Whether xbench draws every array at random, so that none holds the user's values."""
        return all(operand.origin == "seeded" for operand in self.operands)


class Value(FrozenModel):
    """A summary of a tensor that a module takes or returns: its shape, dtype and quantiles."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    # Quantiles of its finite values, in rising order. They do not depend on its layout.
    quantiles: tuple[float, ...] = ()

    @property
    def is_float(self) -> bool:
        return real_dtype(self.dtype) is not None


class ModuleCall(FrozenModel):
    """A record of one call of a module during a model's forward pass."""

    path: ModulePath
    kind: str
    # The index of the enclosing call. The first call is that of the whole model, and has none.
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
    """A range of output features of one weight, which are rows when it is seen as a matrix."""

    weight: str
    start: int
    stop: int


class Link(FrozenModel):
    """A rule that some rows of a contender's weight are the sum of some rows of the baseline's."""

    own: Rows
    sources: list[Rows]
    # If not 0, the input features are reordered, as flattening an image in the other layout needs.
    # The number is the size of the baseline's outer axis.
    regrouped: int = 0
    by_name: bool = False


class Weights(FrozenModel):
    """A model's weights and buffers by name: a description of each, and the file of its values."""

    described: dict[str, ModelWeight] = {}
    files: dict[str, str] = {}

    @property
    def learned(self) -> list[ModelWeight]:
        """The parameters and running statistics, without buffers such as masks."""
        return [weight for weight in self.described.values() if not weight.buffer]


class Match(FrozenModel):
    """The links that give a contender the baseline's weights. A weight without a link keeps its own
    values."""

    own: Weights = Weights()
    baseline: Weights = Weights()
    links: list[Link] = []


class Output(FrozenModel):
    """An array that a call returns, with the label of the baseline's output that it is compared
    to."""

    name: str
    label: str
    shape: tuple[int, ...]
    dtype: str
    # The baseline's axis i is this array's axis axes[i]. Empty if the order is the same.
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
    """The side effects of a contender's call: all that it does other than to return arrays."""

    yields: bool = False
    # By an operand's name: the share of its values that a call overwrites.
    overwritten: dict[str, float] = {}
    # For each operand that a call uses up, as by donation: the name of the output that succeeds it,
    # if any.
    consumed: dict[str, str | None] = {}
    changes_arguments: bool = False
    # The call replaces, removes or keeps adding items within its arguments, so they must be
    # rebuilt.
    spoils_arguments: bool = False
    # Whether the code changes its closure or attributes at all, perhaps only once, as a cache does;
    # and whether it does so on each call.
    changes_private: bool = False
    keeps_state: bool = False
    # What to restore in the closure and attributes before each call: counters and logs ("numbers"),
    # or "all" if arrays grow.
    rewind: Literal["nothing", "numbers", "all"] = "nothing"


class ExportedFiles(FrozenModel):
    """The files that a run-time's worker runs in place of the user's model."""

    # The check runs `plain`, which is never quantized.
    plain: str
    timed: str
    # The structure of the model's own output, into which the file's flat list of arrays is put.
    output: ResultNode
    # The repr of each plain number in that output, by name.
    numbers: dict[str, str] = {}


class Trial(FrozenModel):
    """A full description of one way to call a contender: its arguments, weights, phase, dtype and
    modes. A worker builds both timed calls and the check's calls from a trial."""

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
    # The contender's own dtype, the dtype that values are rounded to, and the dtype that it runs
    # in.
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
    # If not 0, the index of the one module call to run; and which of its inputs have gradients.
    call: int = 0
    varying: tuple[int, ...] = ()
    # If the trial is tentative, an error means only that the code cannot run this way.
    tentative: bool = False
    exported: ExportedFiles | None = None
    # The user has named the dtype, so that a run-time may not choose a lower one.
    fixed_precision: bool = False
    # With --concurrency: how many threads make the timed call at once.
    callers: int = 0
    # If not 0, this picks another batch: further samples of --data, or other seeded values.
    batch_number: int = 0

    @property
    def model_file(self) -> str | None:
        """The exported file to run, if any. An eager trial is for the check, and so runs the file
        that is not quantized."""
        if not self.exported:
            return None
        return self.exported.plain if self.eager else self.exported.timed

    def but(self, **changes: Any) -> "Trial":
        """Return a copy of the trial with some fields changed."""
        return self.model_copy(update=changes)


class Loaded(Message):
    """A worker's report on the model that it has loaded: the weights, and flags copied from the
    attributes of the same names on the plugin's Model and Arrays."""

    weights: Weights = Weights()
    training: bool = True
    holds_modes: bool = False
    unbiased_variance: bool = False
    flat_outputs: bool = False
    strided: bool = False
    compiled: bool = False
    by_reference: bool = False
    # For a run-time's model: its file, and any other files that hold its weights.
    model_files: list[str] = []
    # The target's settings that loading the user's code has changed.
    changed_settings: dict[str, Any] = {}


class LoadModel(Request[Loaded]):
    """A request that a worker load its contender, and save the weights to files."""

    opens = True
    trial: Trial


class Surveyed(Message):
    """A worker's report on one eager call of its contender: the output, state and side effects."""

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
    """A request that a worker call its contender eagerly, and report what the call returns and
    changes."""

    opens = True
    trial: Trial


class Traced(Message):
    """A worker's record of each module call in one forward pass."""

    calls: list[ModuleCall]
    # For each known activation function, by name: its results on the tensors that were asked for.
    activated: dict[str, list[Value]] = {}
    # The files that define the modules' classes.
    files: list[str] = []


class Trace(Request[Traced]):
    """A request that a worker run one eager forward pass, and record each module's call."""

    opens = True
    trial: Trial
    # The calls whose inputs and outputs are to be put through the known activations.
    activate: list[int] = []
