"""The settings with which one target runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from xbench.graph.device import Device


@dataclass(frozen=True)
class Settings:
    """The settings with which one target runs. Its adapter has them as `self.settings`.

    Attributes:
        mode: One of the framework's modes, such as "eager".
        device: One of the framework's devices, with an optional index, as the user wrote it.
        layout: The layout of images: "channels_last" or "channels_first".
        threads: The number of threads to compute with.
        tf32: True if a GPU may compute float32 products in TF32.
        cache: A folder for compiled code. It is empty when a run starts, and lasts through the
            run's rounds.
        user_code: True in a race. A program's output may then be a tuple, and a variable may have
            no gradient.
        options: The values that the target gives to the framework's own options, as text.

    Example:
        >>> from xbench.plugin import Settings
        >>> settings = Settings(mode="eager", device="cuda:1")
        >>> settings.device_kind, settings.device_index
        ('cuda', 1)
    """

    mode: str
    device: str = "cpu"
    layout: str = "channels_last"
    threads: int = 1
    tf32: bool = False
    cache: str = ""
    user_code: bool = False
    options: Mapping[str, str] = field(default_factory=dict, hash=False)

    @property
    def device_kind(self) -> str:
        """The device without its index, such as "cuda"."""
        return Device(self.device).kind

    @property
    def device_index(self) -> int:
        """The device's index, which is 0 if the user gave none."""
        return Device(self.device).number
