"""Short cuts that are safe in a process of our own."""

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from stanflow import overlap

_UNNEEDED = ("dask", "distributed", "pytest")  # xarray and NumPy import these if they find them


class _WithoutUnneeded(PathFinder):
    """Finds modules as Python does where those packages are not installed."""

    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return None if fullname in _UNNEEDED else super().find_spec(fullname, path, target)


def hasten() -> None:
    gc.set_threshold(1_000_000)  # imports make most of our objects, and none of them is garbage
    atexit.register(gc.freeze)
    overlap.may_fork = sys.platform == "linux"
    if not any(argument.startswith("--scheduler") for argument in sys.argv):
        sys.meta_path[:] = [_WithoutUnneeded if f is PathFinder else f for f in sys.meta_path]
