"""What the main process and a contender's worker tell each other."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from xbench.engine.workers.messages import Message, Request
from xbench.graph.phase import Phase
from xbench.ops.base import Kind
from xbench.plugin.model import ModelWeight, ModulePath

# Beside the engine's draws, one of small values, on which a norm's eps matters.
Draw = Literal["usual", "new", "wide", "small"]
SMALL = 1 / 8
# Into nested arguments or results: keys, indices and, in a list of one, attributes.
Route = tuple[str | int | tuple[str], ...]


class Facts(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Input(Facts):
    # With dots, it lies within a nested argument.
    name: str
    # Whether the user chose the name, so that it may be a parameter's.
    named: bool
    shape: tuple[int, ...]
    kind: Kind
    # Of ids. Floating point follows the trial.
    dtype: str = ""
    limit: int = 2
    batched: bool = True
    file: str | None = None

    @property
    def is_mask(self) -> bool:
        return self.kind == "int" and "mask" in self.name.lower()


class Value(Facts):
    """A tensor that a module takes or gives."""

    route: Route
    shape: tuple[int, ...]
    dtype: str
    # Of its finite values, from the least to the greatest. They do not depend on its layout.
    quantiles: tuple[float, ...] = ()

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


class ModuleCall(Facts):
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


class Rows(Facts):
    """Some output features of a weight."""

    weight: str
    start: int
    stop: int


class Link(Facts):
    """Those rows of a contender's weight are the sum of these of the baseline's."""

    own: Rows
    sources: list[Rows]
    # The input features are regrouped, as flattening an image in the other layout needs: the
    # baseline's outer axis has this size.
    regrouped: int = 0
    by_name: bool = False


class Weights(Facts):
    described: dict[str, ModelWeight] = {}
    files: dict[str, str] = {}


class Match(Facts):
    """A weight without a link keeps its own values."""

    own: Weights = Weights()
    baseline: Weights = Weights()
    links: list[Link] = []


class Output(Facts):
    label: str
    value: Value
    # The baseline's axis i is its axis axes[i].
    axes: tuple[int, ...]


class Trial(Facts):
    """One way of calling a contender."""

    inputs: list[Input]
    match: Match = Match()
    outputs: list[Output] = []
    phase: Phase = Phase.FORWARD
    # The contender's own; that which values are rounded to; and that which it runs in.
    own_dtype: str = "float32"
    dtype: str = "float32"
    precision: str = "float32"
    training: bool = True
    dropout: bool = True
    eager: bool = False
    seed: int = 0
    draw: Draw = "usual"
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

    def but(self, **changes: Any) -> "Trial":
        return self.model_copy(update=changes)


class Loaded(Message):
    weights: Weights
    training: bool
    strided: bool


class Load(Request[Loaded]):
    """Make the model, and save its weights."""

    opens = True
    trial: Trial


class Traced(Message):
    calls: list[ModuleCall]
    # By the name of an activation, what it makes of each tensor that was asked for.
    activated: dict[str, list[Value]] = {}


class Trace(Request[Traced]):
    """One eager forward pass, with a record of each module's call."""

    opens = True
    trial: Trial
    # The calls whose inputs and outputs are to be put through the known activations.
    activate: list[int] = []
