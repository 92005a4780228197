"""What the command line hides from itself looks like a package that is not installed."""

import subprocess
import sys

SCRIPT = """
import sys
from importlib import import_module, metadata, util
from stanflow.cli.haste import hasten
hasten()
try:
    import_module("dask.array")
except ModuleNotFoundError:
    print("absent")
print(util.find_spec("dask") is None, "dask" in sys.modules, bool(metadata.version("numpy")))
"""


def printed(*arguments):
    return subprocess.check_output([sys.executable, "-c", SCRIPT, *arguments], text=True).split()


def test_dask_is_absent_however_a_library_looks_for_it():
    assert printed() == ["absent", "True", "False", "True"]


def test_dask_is_there_for_a_scheduler():
    assert printed("--scheduler") == ["False", "True", "True"]
