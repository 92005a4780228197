"""ArviZ's R-hat, ESS and MCSE for many quantities at once (Vehtari et al. 2021).

ArviZ ranks each quantity three times, and that is most of its time. Here a whole block is split
and ranked together, and ArviZ's plain estimators run on the result: the numbers are the same.
"""

from functools import lru_cache

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import ndtri

from stanflow.arrays import Array

COLUMNS = ("r_hat", "ess_bulk", "ess_tail", "mcse_mean")
FEWEST_DRAWS = 8


def convergence(draws: Array, tails: Array) -> dict[str, Array]:
    """Diagnostics of finite `(quantity, chain, draw)` values, given their 5% and 95% quantiles."""
    half = draws.shape[2] // 2
    split = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    scores = _normal_scores(split)
    folded = _normal_scores(np.abs(split - _median(split)))
    sd = draws.std(axis=(1, 2), ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "r_hat": np.fmax(_rhat(scores), _rhat(folded)),
            "ess_bulk": _ess(scores),
            "ess_tail": np.minimum(*(_ess(split <= q[:, None, None]) for q in tails)),
            "mcse_mean": sd / np.sqrt(_ess(split / sd[:, None, None])),
        }


def _rhat(values: Array) -> Array:
    return np.asarray(array_stats.rhat(values, method="identity"))


def _ess(values: Array) -> Array:
    return np.asarray(array_stats.ess(values, method="identity"))


def _median(values: Array) -> Array:
    ordered = np.sort(values.reshape(len(values), -1))
    middle = ordered.shape[1] // 2
    return np.asarray(ordered[:, middle - 1 : middle + 1].mean(axis=1)[:, None, None])


def _normal_scores(values: Array) -> Array:
    """Blom's scores of each quantity's pooled ranks; ties share their mean rank."""
    flat = values.reshape(len(values), -1)
    size = flat.shape[1]
    table = _score_table(size)
    scores = np.empty(flat.shape)
    for row, out in zip(flat, scores, strict=True):
        order = row.argsort()
        ordered = row[order]
        edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        out[order] = table[edges[:-1] + edges[1:] - 1].repeat(np.diff(edges))
    return scores.reshape(values.shape)


@lru_cache(maxsize=2)
def _score_table(size: int) -> Array:
    """The scores of the ranks 1, 1.5, 2, ..., size."""
    return np.asarray(ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4)))
