"""Stan text and data in, numbers out: the only code that touches CmdStan or stanli.

Arrays have Stan's declared shape after their leading axes. A variable with no elements is absent.
Names are imported on first use, so that a worker process loads only its own part.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stanflow.engines.cmdstan.algorithms import approximate as approximate
    from stanflow.engines.cmdstan.output import read_run as read_run
    from stanflow.engines.evaluator import Evaluator as Evaluator
    from stanflow.engines.evaluator import Generated as Generated
    from stanflow.engines.health import doctor as doctor
    from stanflow.engines.health import setup as setup
    from stanflow.engines.memory import require_memory_for_draws as require_memory_for_draws
    from stanflow.engines.outputs import is_part_of as is_part_of
    from stanflow.engines.outputs import optional_outputs as optional_outputs
    from stanflow.engines.outputs import without_outputs as without_outputs
    from stanflow.engines.run import Run as Run
    from stanflow.engines.run import Sampler as Sampler
    from stanflow.engines.sampling import prepare as prepare
    from stanflow.engines.sampling import sample as sample
    from stanflow.engines.sampling import usable as usable
    from stanflow.engines.sampling import wait_for_build as wait_for_build
    from stanflow.engines.stanli.explorer import Explorer as Explorer
    from stanflow.engines.stanli.explorer import Stretch as Stretch
    from stanflow.engines.stanli.hosted import validate as validate
    from stanflow.engines.workers.pool import dismiss_all as dismiss_all
    from stanflow.engines.workers.pool import dismiss_idle as dismiss_idle
    from stanflow.engines.workers.pool import start_cmdstanpy as start_cmdstanpy
    from stanflow.engines.workers.pool import start_stanli as start_stanli

_HOMES = {
    "cmdstan.algorithms": ("approximate",),
    "cmdstan.output": ("read_run",),
    "evaluator": ("Evaluator", "Generated"),
    "health": ("doctor", "setup"),
    "workers.pool": ("dismiss_all", "dismiss_idle", "start_cmdstanpy", "start_stanli"),
    "memory": ("require_memory_for_draws",),
    "outputs": ("is_part_of", "optional_outputs", "without_outputs"),
    "run": ("Run", "Sampler"),
    "sampling": ("prepare", "sample", "usable", "wait_for_build"),
    "stanli.explorer": ("Explorer", "Stretch"),
    "stanli.hosted": ("validate",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
