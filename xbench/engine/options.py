"""The options of a run, from the command line or from Python."""

import os
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, ValidationError

from xbench.engine.cases import Selection
from xbench.engine.effort import Effort
from xbench.errors import InputError
from xbench.graph.dtypes import DType
from xbench.graph.phase import DEFAULT_PHASES, Phase
from xbench.ops.attributes import Count, Positive, folded
from xbench.results.comparison.thresholds import Thresholds
from xbench.results.schema import DEFAULT_CALLS
from xbench.spec.models import DeviceName, Folded, Spec
from xbench.spec.percentages import share
from xbench.spec.place import explained

_LONGEST_SECONDS = 1e6
_MOST_SINGLE_CALLS = 10**7


def _texts(value: Any) -> list[str]:
    if value is None:
        return []
    items = value if isinstance(value, list | tuple) else [value]
    return [str(item) for item in items]


def _phases(value: Any) -> list[str]:
    named = (folded(phase) for text in _texts(value) for phase in text.split(","))
    return list(dict.fromkeys(named))


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _thresholds(value: Any) -> float | str:
    return Thresholds.parse(value).stored


Texts = Annotated[list[str], BeforeValidator(_texts)]
File = Annotated[str | None, BeforeValidator(_path)]
Seconds = Annotated[Positive, Field(le=_LONGEST_SECONDS)]


class Options(Spec):
    """The validated options of a run. Each field is a command-line flag and a Python argument."""

    frameworks: Texts = []
    output: File = None
    only: Texts = []
    layer: Texts = []
    phase: Annotated[list[Phase], BeforeValidator(_phases)] = []
    whole: Texts = []
    batch: Count | None = None
    dtype: Annotated[DType, Folded] | None = None
    inference: bool = False
    device: DeviceName | None = None
    threads: Count | None = None
    rounds: Count | None = None
    quick: bool = False
    interval: Annotated[float, Field(ge=1e-4), BeforeValidator(share)] | None = None
    budget: Seconds | None = None
    timeout: Seconds = 600.0
    data: File = None
    plugin: Texts = []
    host_profile: bool = False
    cold_cache: bool = False
    latency: Annotated[Count, Field(le=_MOST_SINGLE_CALLS)] | None = None
    calls: Count = DEFAULT_CALLS
    resume: File = None
    verbose: bool = False
    fail_above: Annotated[float | str, BeforeValidator(_thresholds)] | None = None
    title: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    ray: Annotated[str, Field(min_length=1)] | None = None

    @classmethod
    def read(cls, given: dict[str, Any]) -> Self:
        """Validate the given options, where None means not given. Raise InputError for a bad
        one."""
        try:
            options = cls(**{key: value for key, value in given.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            flag = "--" + str(first["loc"][0]).replace("_", "-")
            raise InputError(explained(first, flag, cls.model_fields)) from None
        efforts = [
            name for name in ("quick", "rounds", "interval", "budget") if getattr(options, name)
        ]
        if len(efforts) > 1 and efforts[0] in ("quick", "rounds"):
            raise InputError(f"--{efforts[0]} fixes the rounds, so --{efforts[1]} cannot; drop one")
        return options

    @property
    def effort(self) -> Effort:
        gated = bool(self.thresholds and self.thresholds.time is not None)
        return Effort(self.rounds, self.quick, self.interval, self.budget, gated=gated)

    @property
    def thresholds(self) -> Thresholds | None:
        return None if self.fail_above is None else Thresholds.parse(self.fail_above)

    @property
    def selection(self) -> Selection:
        return Selection(self.layer, self.phase or DEFAULT_PHASES, self.whole)
