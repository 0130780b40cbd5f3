"""Parse and hold the thresholds that `--fail-above` gives."""

from dataclasses import dataclass
from typing import Any, Self

from xbench.errors import InputError, brief
from xbench.spec.percentages import percent, share

_FORM = "should be a percentage, such as 10%, or 10%,memory=25%, or memory=25%"


@dataclass(frozen=True)
class Thresholds:
    """The shares by which a row's time and its peak memory may grow. None means no limit."""

    time: float | None = None
    memory: float | None = None

    @classmethod
    def parse(cls, value: Any) -> Self:
        """Parse a text such as "10%,memory=25%". Raise ValueError if it is malformed."""
        found: dict[str, float] = {}
        for part in str(value).split(","):
            name, _, amount = part.rpartition("=")
            name = name.strip().lower() or "time"
            if name in found or name not in ("time", "memory"):
                raise ValueError(_FORM)
            try:
                found[name] = share(amount)
            except ValueError:
                raise ValueError(_FORM) from None
        return cls(**found)

    @classmethod
    def from_flag(cls, value: Any) -> Self:
        """Parse the value of `--fail-above`. Raise InputError if it is malformed."""
        try:
            return cls.parse(value)
        except ValueError as error:
            raise InputError(f"--fail-above is {brief(value)}, but {error}") from None

    @property
    def stored(self) -> float | str:
        """The thresholds as a result's options store them: a number if only time is limited, and
        otherwise text."""
        return self.time if self.time is not None and self.memory is None else str(self)

    def __str__(self) -> str:
        parts = {"": self.time, "memory=": self.memory}
        return ",".join(name + percent(part) for name, part in parts.items() if part is not None)
