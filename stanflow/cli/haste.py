"""Start-up and shut-down work that a process of our own can skip."""

import atexit
import gc
import sys


class _WithoutDask:
    """Where Dask is installed, xarray spends half a second importing it just to save a fit."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "dask":
            raise ModuleNotFoundError("dask is hidden unless --scheduler is given", name=name)


def hasten() -> None:
    gc.set_threshold(200_000)  # imports make most of our objects, and none of them is garbage
    atexit.register(gc.freeze)
    if not any(argument.startswith("--scheduler") for argument in sys.argv):
        sys.meta_path.insert(0, _WithoutDask())
