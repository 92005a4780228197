"""Refusing data that cannot fit in memory, before any of it is allocated."""

import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from stanflow.errors import DataError

BYTES_PER_VALUE = 32  # a double, and the copies made in arranging it and passing it on
SMALLER_TABLE = "Keep only the rows and columns that the model uses."
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ALWAYS_FITS = 100e6


@cache
def memory_limit_bytes() -> int:
    """The most bytes that this process can have: the least of the RAM and any limits set on it.

    It does not depend on what other processes are using.
    """
    import psutil

    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
        with suppress(OSError, ValueError):
            limits.append(int(_CONTAINER_LIMIT.read_text()))
    return int(min(limit for limit in limits if limit > 0))


def require_memory(size: float, what: object, advice: str = SMALLER_TABLE) -> None:
    """Raise a DataError if `what`, which takes about `size` bytes, exceeds the memory limit."""
    if size > _ALWAYS_FITS and size > memory_limit_bytes():
        raise DataError(
            f"{what} would take about {size / 1e9:,.1f} GB of memory, and there is "
            f"{memory_limit_bytes() / 1e9:,.1f} GB. {advice}"
        )
