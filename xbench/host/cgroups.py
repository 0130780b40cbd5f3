"""The limits that a container, Slurm or systemd sets on this process, in cgroups v1 or v2."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from xbench.host.kernel_files import counts, read


def _folders(controller: str) -> Iterator[str]:
    """Yield the folders of this process's cgroup and of all above it, as each one's limit holds. A
    container sees only the last of them."""
    for line in read("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(path)
            mount = f"/{controller}" if controllers else ""  # Only v1 has a mount per controller.
            yield from (f"/sys/fs/cgroup{mount}{one}" for one in (group, *group.parents))


def cpu_quotas() -> Iterator[float]:
    """Yield each CPU quota that applies to this process, in cores."""
    for folder in _folders("cpu"):
        quota, _, period = read(f"{folder}/cpu.max").partition(" ")
        if not quota:
            quota, period = (read(f"{folder}/cpu.cfs_{name}_us") for name in ("quota", "period"))
        if quota.isdigit() and period.isdigit():
            yield int(quota) / int(period)


def free_bytes() -> Iterator[int]:
    """Yield the bytes that are left under each memory limit of this process. Cached files do not
    count as used, since the system drops them when it must."""
    for folder in _folders("memory"):
        limit = read(f"{folder}/memory.max") or read(f"{folder}/memory.limit_in_bytes")
        if limit.isdigit():
            used = counts(f"{folder}/memory.stat")
            yield int(limit) - used.get("anon", used.get("total_rss", 0))
