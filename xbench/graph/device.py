"""Where a target computes."""

from enum import StrEnum


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"

    @property
    def is_host(self) -> bool:
        """It computes on the process's own threads, in the process's own memory."""
        return self is Device.CPU

    def most_flops_per_second(self, threads: int) -> float:
        """In float32. Well above any processor of today."""
        return 1e12 * threads if self.is_host else 1e15

    def most_bytes_per_second(self, threads: int) -> float:
        return 1e12 * threads if self.is_host else 1e14
