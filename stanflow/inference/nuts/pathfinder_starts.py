"""Initial values for NUTS from Pathfinder (Zhang et al. 2022).

Each chain gets a path of its own, and one draw from it. Resampling across paths, as the method
"pathfinder" does, would put all the chains in one mode and often at one point.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stanflow import engines
from stanflow.arrays import Draws
from stanflow.engines.run import starts
from stanflow.engines.toolchain.installation import obstacle
from stanflow.errors import EngineError, StanflowError
from stanflow.inference.nuts.pilot import Tuned
from stanflow.language import Source
from stanflow.language.tree import Program
from stanflow.problem import Problem

_DRAWS = 25  # from each path
_ATTEMPTS = 5  # for each chain
_ITERATIONS = 100  # of a path. A start needs only the bulk, and an optimum may be far beyond it.
_HISTORY = 50  # of L-BFGS, which lets so short a path get there


def require_possible(program: Program) -> None:
    """Refuse to go on without CmdStan, or with parameters that a table of draws cannot start."""
    if why := obstacle():
        raise EngineError(f"inits='pathfinder' needs CmdStan, so leave `inits` out. {why}")
    if not program.parameters:
        raise StanflowError("the program has no parameters, so Pathfinder has nothing to start.")
    for declaration in program.parameters:
        if declaration.type.slots or "complex" in declaration.type.name:
            raise StanflowError(
                f"inits='pathfinder' cannot start '{declaration.name}', which is a tuple or is "
                "complex. Leave `inits` out."
            )


def from_pathfinder(problem: Problem, source: Source, tuned: Tuned) -> Tuned:
    """Move each chain's start to a draw from a path that begins there.

    `source` is the text that NUTS runs, so that one executable serves both.
    """
    sampler = tuned.sampler
    rng = np.random.default_rng([sampler.seed, *b"pathfinder"])
    inits = [_draw(problem, source, at, rng) for at in starts(sampler.inits, sampler.chains)[1]]
    remark = "Before its warm-up, each chain moved to a draw from a Pathfinder path of its own."
    return tuned._replace(sampler=replace(sampler, inits=inits), chosen=f"{tuned.chosen} {remark}")


def _draw(
    problem: Problem, source: Source, start: Mapping[str, Any], rng: np.random.Generator
) -> Draws:
    """One draw, by its importance weight, from a path that begins at `start`, or else at random."""
    why = "none of its draws has a finite density."
    for seed in rng.integers(2**31, size=_ATTEMPTS).tolist():
        try:
            run = engines.approximate(
                source.text,
                problem.data,
                seed=seed,
                inits=start,
                draws=_DRAWS,
                num_paths=1,
                max_lbfgs_iters=_ITERATIONS,
                history_size=_HISTORY,
                psis_resample=False,
            )
        except EngineError as error:
            why = source.locate(str(error))
            continue
        log_ratios = run.stats["lp"][0] - run.stats["lp_approx"][0]
        if len(usable := np.flatnonzero(np.isfinite(log_ratios))):
            row = usable[np.argmax(log_ratios[usable] + rng.gumbel(size=len(usable)))]
            names = (declaration.name for declaration in problem.program.parameters)
            return {name: run.draws[name][0, row] for name in names if name in run.draws}
    raise EngineError(
        f"inits='pathfinder' found no start in {_ATTEMPTS} attempts, so leave `inits` out. "
        f"Pathfinder's last fault: {why}"
    )
