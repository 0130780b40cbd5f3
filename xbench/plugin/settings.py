"""The settings with which one target runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from xbench.graph.device import Device


@dataclass(frozen=True)
class Settings:
    """How one target is to run."""

    mode: str
    # As the user wrote it: one of the framework's devices, and an optional index, as in `cuda:1`.
    device: str = "cpu"
    layout: str = "channels_last"
    threads: int = 1
    tf32: bool = False
    # A folder for compiled code. It is empty when a run starts, and lasts through its rounds.
    cache: str = ""
    # It runs the user's own code, in a race. A program's output may then be a tuple, and a
    # variable may have no gradient.
    user_code: bool = False
    # The framework's own options, where the target gives them a value.
    options: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def device_kind(self) -> str:
        return Device(self.device).kind

    @property
    def device_index(self) -> int:
        return Device(self.device).number
