"""Replicates have a mean score of zero under the likelihood.

Let y_rep be drawn at one of K parameter draws, each with probability 1 / K. The posterior
probability of draw k, p(y_rep | theta[k]) / sum_j p(y_rep | theta[j]), then has mean 1 / K. For
nearby draws its deviation from 1 / K is proportional to the score. Unlike the score it is bounded,
and the identity also holds where the support depends on the parameters.
"""

from collections.abc import Collection

import numpy as np

from stanflow.arrays import Array, Draws, count
from stanflow.derive.result import Outcome, Refusal
from stanflow.derive.syntax.scope import unbounded
from stanflow.errors import StanflowError
from stanflow.language import parse, to_stan
from stanflow.quantities.certificates.trial import EFFORTS, Trial

_SCORED_VALUES = 800
_MOST_ROUNDS = 5
_LIMITS = (3.0, 3.5, 4.5)


def are_centred(trial: Trial, outcome: Outcome) -> bool | None:
    """Whether the identity holds; None if replicates cannot take the place of the data.

    They cannot if they would change each other's distributions, or if they are not censored or
    rounded as the data are.
    """
    size, name = count(trial.draws), outcome.name
    is_series = "likelihood" in outcome.feeds and not outcome.joint
    feeding = is_series or outcome.feeds & {"bound", "trials"}
    unlike = outcome.censored or outcome.transform or outcome.is_integer != outcome.discrete
    if feeding or unlike or size < 2 or name not in trial.problem.data:
        return None
    whole = outcome.joint or isinstance(trial.problem.derivation.pointwise, Refusal)
    if whole and (outcome.weighted or len(trial.outcomes) > 1):
        return None
    partners = [o.name for o in trial.problem.outcomes if o not in trial.outcomes]
    partners = partners if outcome.shares_terms else []
    units = 1 if whole else len(trial.rows(name))
    rounds = int(np.clip(_SCORED_VALUES // (size * units), 1, _MOST_ROUNDS))
    for effort, limit in zip(EFFORTS, _LIMITS, strict=True):
        points = np.tile(np.arange(size), rounds * int(np.sqrt(effort)))
        batch = trial.simulate(points, seed=effort)
        drawn = [{key: batch[key][k] for key in (name, *partners)} for k in range(len(batch[name]))]
        try:
            logs = np.hstack([_log_likelihood(trial, name, each, whole=whole) for each in drawn])
        except (StanflowError, ValueError):
            return None
        if len(drawn) < len(points) or np.isnan(logs).any():
            return None
        if np.isfinite(logs.max(axis=0)).all() and _largest_z(logs) < limit:
            return True
    return False


def _largest_z(logs: Array) -> float:
    likelihood = np.exp(logs - logs.max(axis=0))
    scores = likelihood / likelihood.sum(axis=0) - 1 / len(logs)
    return float(np.max(np.abs(scores.sum(axis=1)) / np.sqrt(1e-12 + np.sum(scores**2, axis=1))))


def _log_likelihood(trial: Trial, name: str, replicate: Draws, *, whole: bool) -> Array:
    """The log-likelihood `(draws, observations)` of a replicate, which may break declared bounds.

    The replicate holds the outcome `name`, and any others that its terms also describe.
    """
    problem, derivation, layout = trial.problem, trial.problem.derivation, trial.layout(name)
    if not np.isfinite(replicate[name][trial.rows(name)]).all():
        return np.full((count(trial.draws), 1), np.nan)
    values = {key: np.where(np.isnan(v), trial.values(key), v) for key, v in replicate.items()}
    code = problem.require(derivation.totals if whole else derivation.pointwise)
    free = problem.cache.get(f"unbounded {name} {whole}", lambda: _without_bounds(code, values))
    output = trial.changed(values).evaluator(free).generate(trial.draws).values
    if whole:
        return output[f"{derivation.prefix}log_lik"][:, None]
    each = output[f"{derivation.prefix}{name}_log_lik"].reshape(count(trial.draws), -1)
    rows = np.flatnonzero(layout.counted)
    return np.asarray(each[:, rows] / layout.weight.ravel()[rows])


def _without_bounds(code: str, names: Collection[str]) -> str:
    """The program without the declared bounds of these data variables."""
    program = parse(code)
    free = unbounded(program, names)
    return code if free == program else f"{code.splitlines()[0]}\n{to_stan(free)}"
