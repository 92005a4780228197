"""Pareto-smoothed importance sampling, then resampling to equal weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws, take
from stanflow.inference.correction import correction, weighted_run
from stanflow.inference.independent.proposals import proposer
from stanflow.inference.target import Target
from stanflow.problem import Problem
from stanflow.runs import ImportanceRun
from stanflow.samplers.independent import weigh


def fit(
    problem: Problem,
    *,
    seed: int,
    chains: int = 4,
    draws: int = 1000,
    proposals: int | None = None,
    proposal: Mapping[str, Any] | None = None,
) -> xr.DataTree:
    """Weight `proposals` draws by posterior / proposal, and draw from them by weight."""
    target = Target(problem, "importance", seed)
    propose, scale, uncovered = proposer(target, proposal)
    points, log_ratios = propose(proposals or max(20_000, 5 * chains * draws))
    return resampled_fit(target, scale.values(points), log_ratios, chains, draws, uncovered)


def resampled_fit(
    target: Target,
    values: Draws,
    log_ratios: Array,
    chains: int,
    draws: int,
    uncovered: float | None = None,
) -> xr.DataTree:
    """The fit drawn from `values` by their smoothed weights."""
    weighted = weigh(np.arange(len(log_ratios)), log_ratios)
    size = weighted.effective_size
    run = weighted_run(ImportanceRun, target, weighted, effective_draws=size, uncovered=uncovered)
    run = run if target.searched else replace(run, unsearched=True)
    kept = take(values, weighted.resample(chains * draws, target.rng))
    groups = correction(target, values, weighted.weights, fallback=(values, weighted))
    return target.tree(kept, chains, run, groups=groups)
