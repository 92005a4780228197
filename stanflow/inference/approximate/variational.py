"""Run CmdStan's variational methods, started and scaled so that they can succeed.

When parameters differ much in scale, these methods converge from random starts to a wrong answer
and give no warning. So they get the same posterior in coordinates where it is nearly a standard
normal, and their draws are mapped back.
"""

import time
from typing import Any

import numpy as np

from stanflow import engines
from stanflow.arrays import Array
from stanflow.errors import EngineError
from stanflow.inference import coordinates
from stanflow.inference.keep import dropped
from stanflow.inference.target import Target


def approximate(target: Target, algorithm: str, **options: Any) -> tuple[Array, Array]:
    """Unconstrained draws, and log(posterior / approximation) at each."""
    problem = target.problem
    prefix = coordinates.fresh_prefix(problem.source.text)
    code = coordinates.standardised(problem.program, prefix) if target.searched else None
    if code is None:
        source = engines.without_outputs(problem.source, dropped(problem, []))
        run = _run(target, source.text, problem.data, algorithm, **options)
        points = target.points({name: value[0] for name, value in run.draws.items()})
    else:
        centre, factor = target.rough_fit.centres[0], target.rough_fit.factors[0]
        if algorithm == "meanfield":  # rotating would remove the correlations that it must ignore
            factor = np.diag(1 / np.linalg.norm(np.linalg.inv(factor), axis=0))
        frame = {"size": target.size, "centre": centre, "factor": factor}
        data = problem.data | {prefix + name: value for name, value in frame.items()}
        inits = 2.0 if algorithm == "pathfinder" else 0.0
        run = _run(target, code, data, algorithm, **options | {"inits": inits})
        points = centre + run.draws[f"{prefix}z"][0] @ factor.T
    log_density = target.evaluator.log_densities(points)
    _require_same_posterior(log_density, run.stats["lp"][0])
    return points, log_density - run.stats["lp_approx"][0]


def _run(target: Target, *arguments: Any, **options: Any) -> engines.Run:
    """Run CmdStan, leaving the time that it spends compiling out of the fit's `seconds`."""
    began = time.perf_counter()
    run = engines.approximate(*arguments, seed=target.seed, **options)
    target.began += time.perf_counter() - began - run.info["seconds"]
    target.versions = run.info["versions"]
    return run


def _require_same_posterior(evaluated: Array, reported: Array) -> None:
    both = np.isfinite(evaluated) & np.isfinite(reported)
    gaps = evaluated[both] - reported[both]
    if not both.any() or np.median(np.abs(gaps - np.median(gaps))) > 1e-4:
        raise EngineError(
            "the density that CmdStan approximated is not the program's at these draws, as when "
            "`transformed data` draws random numbers. Use 'nuts'."
        )
