"""Short cuts that are safe in a process of our own."""

import atexit
import gc
import sys

from stanflow import overlap


class _Without:
    """Hides packages that are slow to import, from libraries that only look whether they exist."""

    def __init__(self, *names: str) -> None:
        self._names = names

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._names:
            raise ModuleNotFoundError(f"{name} is hidden from this command", name=name)


def hasten() -> None:
    gc.set_threshold(1_000_000)  # imports make most of our objects, and none of them is garbage
    atexit.register(gc.freeze)
    overlap.may_fork = sys.platform == "linux"
    if not any(argument.startswith("--scheduler") for argument in sys.argv):
        sys.meta_path.insert(0, _Without("dask", "pytest"))  # sought by xarray and by NumPy
