"""Memory checks that raise an error before the operating system would kill the process."""

import ctypes
import platform
from pathlib import Path

import numpy as np

from mmea.support.errors import MMEAError

CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def refuse_beyond_memory(needed: int, what: str, advice: str) -> None:
    """Raise an MMEAError unless `needed` bytes can be allocated.

    Pass a lower bound as `needed`. The message names the operation `what`, and ends with the remedy `advice`.
    """
    if not _can_allocate(needed):
        raise MMEAError(f"{what} would take over {needed / 2**30:,.1f} GiB of memory, more than is available. {advice}")


def _can_allocate(byte_count: int) -> bool:
    cgroup_limit = CGROUP_LIMIT_PATH.read_text().strip() if CGROUP_LIMIT_PATH.exists() else ""
    if cgroup_limit.isdecimal() and byte_count > int(cgroup_limit):
        return False
    try:
        np.empty(byte_count, np.uint8)  # never written to, so no page is committed
    except MemoryError:
        return False
    return True


def load_glibc() -> ctypes.CDLL | None:
    """Return a handle to the C library if it is glibc, or else None."""
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def release_memory() -> None:
    """Return freed heap pages to the operating system. glibc otherwise retains those between live allocations."""
    if libc := load_glibc():
        libc.malloc_trim(0)
