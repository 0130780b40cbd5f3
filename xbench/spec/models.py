"""The specs: what a suite's keys are, in YAML and in code alike."""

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
    """A scalar as it was typed: `name: 1` and `name: true` are names too."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def as_name(value: Any) -> str:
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
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Input(Spec):
    """An input's shape without the batch, and what it holds. A bare shape is short for this."""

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
    """Settings that a suite gives all its benchmarks, and that a benchmark may give itself."""

    description: Text | None = None
    batch: Count | None = None
    dtype: Annotated[DType, Folded] | None = None
    train: bool | None = None
    seed: Natural | None = None
    optimizer: Annotated[OptimizerName, Folded] | None = None
    feed: Annotated[Feed, Folded] | None = None


class BenchmarkSpec(Defaults):
    name: Name | None = None
    input: Any = None
    inputs: Any = None
    input_grad: bool | None = None
    sweep: dict[str, Any] | None = None
    vary: dict[str, Any] | None = None


class Layer(BenchmarkSpec):
    """One op with its attributes: a benchmark by itself, or an entry of a Network's `layers`."""

    model_config = ConfigDict(extra="allow")

    op: Name

    def __init__(self, **keys: Any) -> None:
        # Spelled out so that type checkers accept the op's attributes.
        super().__init__(**keys)


class Network(BenchmarkSpec):
    """Layers, groups and blocks, each fed by the one before unless it names its `inputs`."""

    layers: Annotated[list[Any], Field(min_length=1)]
    loss: Name | None = None


class Block(Spec):
    """Layers to reuse. An argument whose default is null must be given."""

    args: dict[str, Any] = {}
    layers: Annotated[list[Any], Field(min_length=1)]


class TargetSpec(Spec):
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
    # The framework's own options, and variants of its kernels.
    __pydantic_extra__: dict[str, Text]
    model_config = ConfigDict(extra="allow")


class Suite(Defaults):
    """Benchmarks, with the settings and blocks that they share."""

    name: Name = "suite"
    device: DeviceName | None = None
    threads: Count | None = None
    targets: Any = None
    blocks: dict[str, Block] = {}
    benchmarks: Annotated[list[Network | Layer], Field(min_length=1)]

    _place: Place | None = PrivateAttr(None)

    def __eq__(self, other: object) -> bool:
        # Where a suite was read from is no part of what it says.
        return isinstance(other, Suite) and dict(self) == dict(other)


def place_of(suite: Suite) -> Place:
    return suite._place or Place(f"suite {suite.name!r}")
