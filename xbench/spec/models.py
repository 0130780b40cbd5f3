"""The pydantic models of a suite's keys, which serve both YAML files and Python code."""

import re
import unicodedata
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    WithJsonSchema,
    model_validator,
)

from xbench.graph.benchmark import Feed, OptimizerName
from xbench.graph.device import device_name
from xbench.graph.dtypes import DType
from xbench.ops.attributes import Count, Counts, Natural, Real, folded
from xbench.ops.base import Kind
from xbench.spec import limits
from xbench.spec.place import Place

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def as_text(value: Any) -> Any:
    """Return a number or a bool as text, so that `name: 1` and `name: true` are names too."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def as_name(value: Any) -> str:
    """Return a value as a normalized name. Raise ValueError if it is not short, printable text."""
    name = as_text(value)
    if not isinstance(name, str):
        raise ValueError("should be text; put it in quotes")
    name = unicodedata.normalize("NFC", name.strip())
    if not 0 < len(name) <= limits.NAME_LENGTH or _UNPRINTABLE.search(name):
        raise ValueError(f"should be 1 to {limits.NAME_LENGTH} printable characters, on one line")
    return name


_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})
Text = Annotated[str, BeforeValidator(as_text), _SCALAR]
Name = Annotated[str, BeforeValidator(as_name), _SCALAR]
Folded = BeforeValidator(folded)
DeviceName = Annotated[str, AfterValidator(device_name)]


class Spec(BaseModel):
    """The base class of the models of user input. It refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class Input(Spec):
    """The shape of one input without the batch, and the kind and range of its values. A suite may
    give the shape alone."""

    shape: Counts
    dtype: Annotated[Kind, Folded] | None = None
    range: tuple[Real, Real] | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.range and not -(2**31) < self.range[0] <= self.range[1] < 2**31:
            raise ValueError("range should be [lowest, highest], both within 2³¹")
        return self

    @model_validator(mode="before")
    @classmethod
    def _from_bare_shape(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Input) else {"shape": value}


class Defaults(Spec):
    """The settings that a suite gives all its benchmarks, and that a benchmark may override."""

    description: Text | None = None
    batch: Count | None = None
    dtype: Annotated[DType, Folded] | None = None
    train: bool | None = None
    seed: Natural | None = None
    optimizer: Annotated[OptimizerName, Folded] | None = None
    feed: Annotated[Feed, Folded] | None = None


class BenchmarkSpec(Defaults):
    """The keys that both kinds of benchmark take: a single layer and a network."""

    name: Name | None = None
    input: Any = None
    inputs: Any = None
    input_grad: bool | None = None
    sweep: dict[str, Any] | None = None
    vary: dict[str, Any] | None = None


class Layer(BenchmarkSpec):
    """One op with its attributes: a benchmark by itself, or an entry of a network's `layers`.

    Any further keyword is an attribute of the op, such as `units` for "dense". As a benchmark, a
    layer also takes `description`, `batch`, `dtype`, `train`, `seed`, `optimizer` and `feed`, which
    override those of the `Suite`. The op and its attributes are checked when the layer is run.

    Attributes:
        op: The op's name, such as "conv2d".
        name: The benchmark's name in tables and results.
        input: The input's shape without the batch, or a dict with `shape`, `dtype` ("float", "int"
            or "bool") and `range`.
        inputs: Several inputs, as a dict by name. The layer reads all of them, in order. Within a
            network, this lists the earlier layers to read.
        input_grad: Whether to compute the input's gradient too. The default is true.
        sweep: A dict from settings or attributes to lists of values. Every combination is run.
        vary: A dict of sizes that change from call to call.

    Example:
        >>> import xbench
        >>> layer = xbench.Layer(op="conv2d", input=[3, 32, 32], filters=16, kernel=3)
        >>> layer.op, layer.filters
        ('conv2d', 16)
    """

    model_config = ConfigDict(extra="allow")

    op: Name

    def __init__(self, **keys: Any) -> None:
        # This override exists so that type checkers accept the op's attributes.
        super().__init__(**keys)


class Network(BenchmarkSpec):
    """A benchmark made of layers, each fed by the one before unless it names its `inputs`.

    A network also takes `description`, `batch`, `dtype`, `train`, `seed`, `optimizer` and `feed`,
    which override those of the `Suite`.

    Attributes:
        layers: The entries, in order. Each is a `Layer`, an op's name, or a dict as in a YAML
            suite, which may also be a group or the use of a block.
        loss: The name of a loss, such as "softmax_cross_entropy". Without one, a step starts from a
            seeded output gradient.
        name: The benchmark's name in tables and results.
        input: The input's shape without the batch, or a dict with `shape`, `dtype` ("float", "int"
            or "bool") and `range`.
        inputs: Several inputs, as a dict by name. The first layer reads the first.
        input_grad: Whether to compute the input's gradient too. The default is false.
        sweep: A dict from settings or attributes to lists of values. Every combination is run.
        vary: A dict of sizes that change from call to call.

    Example:
        >>> import xbench
        >>> layers = [xbench.Layer(op="dense", units=64), "relu", {"op": "dense", "units": 10}]
        >>> network = xbench.Network(name="mlp", input=[784], layers=layers, loss="mse")
        >>> len(network.layers)
        3
    """

    layers: Annotated[list[Any], Field(min_length=1)]
    loss: Name | None = None


class Block(Spec):
    """A reusable group of layers with arguments. An argument whose default is null is required."""

    args: dict[str, Any] = {}
    layers: Annotated[list[Any], Field(min_length=1)]


class TargetSpec(Spec):
    """A target as a suite or `--framework` gives it: a framework and its settings."""

    framework: Name
    mode: Annotated[str, Folded] | None = None
    device: DeviceName | None = None
    dtype: Annotated[DType, Folded] | None = None
    layout: Annotated[Literal["channels_last", "channels_first"], Folded] | None = None
    threads: Count | None = None
    tf32: bool | None = None
    python: Text | None = None
    plugin: Text | None = None
    env: dict[str, Text] = {}
    label: Name | None = None
    # Any other key is one of the framework's own options, or picks a variant of a kernel.
    __pydantic_extra__: dict[str, Text]
    model_config = ConfigDict(extra="allow")


class Suite(Defaults):
    """A list of benchmarks, with the settings and blocks that they share.

    The keys are those of a YAML suite. A setting that is None takes its default. A key that is
    unknown, or a value of the wrong type, raises pydantic's ValidationError.

    Attributes:
        benchmarks: The networks and single layers to measure.
        name: The suite's name in tables and results.
        description: Free text.
        batch: The batch size. The default is 32.
        dtype: "float32" (the default), "float64", "bfloat16", "float16", "mixed_bfloat16" or
            "mixed_float16".
        train: False runs inference: no dropout, running statistics, and forward rows only.
        seed: The seed of inputs, weights and output gradients. The default is 0.
        optimizer: "sgd" or "adamw" adds the update to a step. The default is "none".
        feed: How the input arrives on each call: "resident" (the default), "new", "in_place",
            "zero_copy" or "pinned".
        device: The device of targets that name none.
        threads: The number of threads of targets that name none.
        targets: The targets to run if none are given, as a list or as a dict by name.
        blocks: Reusable groups of layers, by name. Each has `layers`, and may have `args`.

    Example:
        >>> import xbench
        >>> layers = [xbench.Layer(op=op, input=[1024]) for op in ("relu", "gelu")]
        >>> suite = xbench.Suite(name="activations", batch=64, benchmarks=layers)
        >>> [layer.op for layer in suite.benchmarks]
        ['relu', 'gelu']
    """

    name: Name = "suite"
    device: DeviceName | None = None
    threads: Count | None = None
    targets: Any = None
    blocks: dict[str, Block] = {}
    benchmarks: Annotated[list[Network | Layer], Field(min_length=1)]

    _place: Place | None = PrivateAttr(None)

    def __eq__(self, other: object) -> bool:
        # Two suites are equal even if they were read from different places.
        return isinstance(other, Suite) and dict(self) == dict(other)


def place_of(suite: Suite) -> Place:
    """Return where a suite came from, for error messages: its file, or else its name."""
    return suite._place or Place(f"suite {suite.name!r}")
