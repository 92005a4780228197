"""Short cuts that are safe in a process of our own."""

import atexit
import gc
import sys

from stanflow import overlap


class _WithoutDask:
    """Where Dask is installed, xarray spends half a second importing it just to save a fit."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "dask":
            raise ModuleNotFoundError("dask is hidden unless --scheduler is given", name=name)


def hasten() -> None:
    gc.set_threshold(200_000)  # imports make most of our objects, and none of them is garbage
    atexit.register(gc.freeze)
    overlap.may_fork = sys.platform == "linux"
    if not any(argument.startswith("--scheduler") for argument in sys.argv):
        sys.meta_path.insert(0, _WithoutDask())
