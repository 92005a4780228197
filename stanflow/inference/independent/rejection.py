"""Rejection sampling: exact, independent draws, so long as the envelope covers the posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from stanflow.dialect import setting
from stanflow.errors import StanflowError
from stanflow.inference.correction import correction
from stanflow.inference.independent.proposals import dropped_constant, proposer
from stanflow.inference.target import Target
from stanflow.problem import Problem
from stanflow.runs import RejectionRun
from stanflow.samplers.independent import accept

_BATCH = 10_000
_ENVELOPE_MARGIN = 0.02


def fit(
    problem: Problem,
    *,
    seed: int,
    chains: int = 4,
    draws: int = 1000,
    proposal: Mapping[str, Any] | None = None,
    log_envelope: float | None = None,
    proposals: int = 1_000_000,
) -> xr.DataTree:
    """Accept each proposal with probability posterior / (M x proposal), of `proposals` at most.

    `log_envelope` is log M, against prior x likelihood with their constants. Without it, M stays
    just above the largest ratio seen, and earlier draws are thinned whenever it has to rise.
    """
    if log_envelope is not None and proposal is None:
        raise StanflowError("log_envelope is the height of your own proposal: give `proposal` too")
    target = Target(problem, "rejection", seed)
    propose, scale, uncovered = proposer(target, proposal)
    constant = 0.0
    if log_envelope is not None:
        constant = dropped_constant(problem, target.values(target.rough_fit.draw(target.rng, 20)))
    envelope = -np.inf if log_envelope is None else log_envelope
    kept, ratios = np.empty((0, target.size)), np.empty(0)
    while len(kept) < chains * draws and len(ratios) < proposals:
        points, log_ratios = propose(min(_BATCH, proposals - len(ratios)))
        ratios = np.concatenate([ratios, log_ratios + constant])
        if log_envelope is None and ratios.max() > envelope:
            lower, envelope = envelope, ratios.max() + _ENVELOPE_MARGIN
            kept = kept[accept(target.rng, np.full(len(kept), lower), envelope)]
        if envelope > -np.inf:
            accepted = accept(target.rng, log_ratios + constant, envelope)
            kept = np.concatenate([kept, points[accepted]])
    if len(kept) < chains * draws:
        raise StanflowError(
            f"'rejection' accepted {len(kept):,} of {len(ratios):,} proposals, and needs "
            f"{chains * draws:,}. Its acceptance rate falls fast with the number of parameters: "
            f"raise {setting('proposals')}, lower {setting('draws')}, or use 'importance' or "
            "'nuts'."
        )
    run = RejectionRun(
        proposals=len(ratios),
        acceptance_rate=len(kept) / len(ratios),
        log_envelope=float(envelope),
        highest=float(ratios.max()),
        uncovered=uncovered,
    )
    groups = correction(target, scale.values(kept))
    return target.tree(scale.values(kept[: chains * draws]), chains, run, groups=groups)
