"""Give each worker a heap layout of its own.

Where a kernel's buffers fall within cache lines and pages moves its time by several percent. Forks
of one server would all get the same addresses, and so a bias that no interval could see.
"""

import ctypes
import mmap
from random import Random

_BLOCKS = 1500
_SMALLEST_POWER = 4
_LARGEST_POWER = 17
# Python serves objects below this size from pools of its own.
_POOLED_BYTES = 480
_MOST_PAGES_SKIPPED = 512
_held: list[object] = []


def shuffle_heap() -> None:
    """Allocate blocks of random sizes and free half, so that later allocations land at random
    places."""
    libc = ctypes.CDLL(None)
    random = Random()
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    sizes = (int(2 ** random.uniform(_SMALLEST_POWER, _LARGEST_POWER)) for _ in range(_BLOCKS))
    for block in random.sample([libc.malloc(size) for size in sizes], _BLOCKS // 2):
        libc.free(block)
    # Large buffers, threads' stacks and compiled code are mapped next to this.
    _held.append(mmap.mmap(-1, random.randint(1, _MOST_PAGES_SKIPPED) * mmap.PAGESIZE))
    _held.extend(bytes(random.randrange(_POOLED_BYTES)) for _ in range(2 * _BLOCKS))
