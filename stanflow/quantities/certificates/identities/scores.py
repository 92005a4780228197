"""Replicates have a mean score of zero under the likelihood.

Let a replicate come from any of K draws of the parameters, with equal chances. Its likelihood at
one draw, as a share of the sum over all K, then has mean 1 / K. For nearby draws that share is the
score. Unlike the score it is bounded, and its mean holds where the support moves.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from stanflow.arrays import Array, Draws, count
from stanflow.derive.result import Outcome, Refusal
from stanflow.derive.syntax.scope import plain
from stanflow.errors import StanflowError
from stanflow.language import parse, to_stan
from stanflow.quantities import terms
from stanflow.quantities.certificates.trial import EFFORTS, Trial

_SCORED_VALUES = 800
_MOST_ROUNDS = 5
_LIMITS = (3.0, 3.5, 4.5)


def are_centred(trial: Trial, outcome: Outcome) -> bool | None:
    """None where replicates cannot stand in for the data: they would change each other's laws,
    or are not censored or rounded as the data are.
    """
    size, name = count(trial.draws), outcome.name
    feeding = outcome.feeds & {"bound", "trials"} or (
        "likelihood" in outcome.feeds and not outcome.joint
    )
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
        made = trial.simulate(points, seed=effort)
        drawn = [{key: made[key][k] for key in (name, *partners)} for k in range(len(made[name]))]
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
    """`(draws, observations)`, with the replicate as data. It may leave the declared bounds.

    The replicate holds the outcome `name`, and any others that its terms describe as well.
    """
    problem, rows = trial.problem, trial.rows(name)
    derivation, values = problem.derivation, dict[str, Array]()
    if not np.isfinite(replicate[name][rows]).all():
        return np.full((count(trial.draws), 1), np.nan)
    for key, drawn in replicate.items():
        values[key] = np.where(np.isnan(drawn), trial.values(key), drawn)
    code = problem.require(derivation.totals if whole else derivation.pointwise)
    free = problem.cache.get(f"unbounded {name} {whole}", lambda: _unbounded(code, values))
    made = trial.changed(values).evaluator(free).generate(trial.draws).values
    if whole:
        return made[f"{derivation.prefix}log_lik"][:, None]
    each = made[f"{derivation.prefix}{name}_log_lik"].reshape(count(trial.draws), -1)
    weight = terms.layout(problem)[name].weight.ravel()
    rows = rows[weight[rows] != 0]
    return np.asarray(each[:, rows] / weight[rows])


def _unbounded(code: str, names: Collection[str]) -> str:
    program = parse(code)
    data = tuple(replace(d, type=plain(d.type)) if d.name in names else d for d in program.data)
    heading = code.partition("\n")[0]
    return code if data == program.data else f"{heading}\n{to_stan(replace(program, data=data))}"
