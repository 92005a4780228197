"""Stan text and data in, numbers out: the only code that touches CmdStan or stanli.

Arrays have Stan's declared shape after their leading axes. A variable with no elements is absent.
"""

from stanflow.engines.cmdstan import approximate
from stanflow.engines.evaluator import Evaluator, Generated
from stanflow.engines.explorer import Explorer, Stretch
from stanflow.engines.health import doctor, setup
from stanflow.engines.interpreter import validate
from stanflow.engines.output import read_run
from stanflow.engines.room import require_room_for_draws
from stanflow.engines.run import Run, Sampler
from stanflow.engines.sampling import prepare, sample

__all__ = [
    "Evaluator",
    "Explorer",
    "Generated",
    "Run",
    "Sampler",
    "Stretch",
    "approximate",
    "doctor",
    "prepare",
    "read_run",
    "require_room_for_draws",
    "sample",
    "setup",
    "validate",
]
