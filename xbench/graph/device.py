"""Device names. Frameworks declare their own devices, and the core knows only the CPU."""

import re

_NAME = r"[A-Za-z][\w-]*(:\d{1,4})?"


class Device(str):
    """A device's name: a kind such as `cuda`, and an optional index, as in `cuda:1`."""

    __slots__ = ()

    @property
    def kind(self) -> str:
        return self.partition(":")[0]

    @property
    def number(self) -> int:
        return int(self.partition(":")[2] or 0)

    @property
    def is_host(self) -> bool:
        """Whether the device computes on the process's own threads and in its own memory."""
        return self.kind == CPU

    def is_same(self, other: "Device") -> bool:
        return (self.kind, self.number) == (other.kind, other.number)

    def fits(self, reported: str) -> bool:
        """Return whether the device name that an adapter reports for a tensor means this device.
        The reported name may leave out the index."""
        return reported == self.kind or self.is_same(Device(reported))

    def most_flops_per_second(self, threads: int) -> float:
        """Return a float32 speed that is well above that of any current processor."""
        return 1e12 * threads if self.is_host else 1e15

    def most_bytes_per_second(self, threads: int) -> float:
        """Return a memory bandwidth that is well above that of any current processor."""
        return 1e12 * threads if self.is_host else 1e14


CPU = Device("cpu")


def device_name(text: str) -> str:
    """Return the normalized form of a device name. Raise ValueError if it is malformed."""
    name = text.strip().lower()
    if not re.fullmatch(_NAME, name, re.ASCII):
        raise ValueError("should be a device's name with an optional index, such as cpu or cuda:1")
    if Device(name).is_host and Device(name).number:
        raise ValueError("should have no index for the CPU; use `threads` to choose its cores")
    return str(CPU) if Device(name).is_host else name
