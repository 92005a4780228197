"""A posterior predictive check of the user's own statistic."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

import numpy as np
import xarray as xr

from stanflow.checks.observed import incomparable
from stanflow.checks.replicates import STATISTICS, Comparison, how_many, stream
from stanflow.checks.summary import Variables, variables_of
from stanflow.checks.words import number, plural, share
from stanflow.derive.result import Outcome, Refusal
from stanflow.errors import NotDerivableError, StanflowError
from stanflow.inference import terms
from stanflow.inference.draws import Array, count, parameters_of
from stanflow.problem import Problem

_MOST_VALUES = 20_000_000
_WITHOUT_PARAMETERS = 4000


@dataclass(frozen=True, eq=False, repr=False)
class Check(Comparison):
    """`observed` has a value for each draw if the statistic uses the parameters.

    `failed` counts the draws left out because the replicate or its statistic was not a number.
    """

    name: str
    outcome: str
    failed: int
    one_step_ahead: bool

    def __repr__(self) -> str:
        low, middle, high = map(number, np.quantile(self.replicated, [0.05, 0.5, 0.95]))
        kind = "one-step-ahead replicate" if self.one_step_ahead else "replicate"
        average = " on average" if np.ndim(self.observed) else ""
        lost = f" {plural(self.failed, 'draw')} gave no number." if self.failed else ""
        return (
            f"{self.name} of {self.outcome} is {number(float(np.mean(self.observed)))}{average}; "
            f"{plural(len(self.replicated), kind)} give {middle} (90%: {low} to {high}). "
            f"{share(self.p_upper)} are as large, and {share(self.p_lower)} as small.{lost}"
        )


def check(
    problem: Problem, tree: xr.DataTree, statistic: Any, *, outcome: str | None = None, seed: int
) -> Check:
    """Set a built-in statistic, or a function of `y` or `(y, params)`, against its replicates.

    `y` has the outcome's own shape, type and scale; `params` holds one draw of each variable.
    If the model skips some observations, `y` holds the others, along one axis.
    """
    function, name = _function(statistic)
    chosen = _outcome(problem, outcome)
    y = np.asarray(problem.data[chosen.name])
    draws = parameters_of(problem, tree.children["posterior"])
    wanted = how_many(
        problem, most=count(draws) if draws else _WITHOUT_PARAMETERS, values=_MOST_VALUES
    )
    realised = _needs_parameters(function)
    variables = {k: v.values for k, v in variables_of(tree).items()}
    observed, replicated, error = [], [], ""
    kept, fixed = None, np.nan
    for rows, block in stream(problem, draws, wanted, seed=seed, scaled=False):
        error = error or block.error
        good = ~block.failed
        for row, values in zip(rows[good], block.values[chosen.name][good], strict=True):
            if kept is None:
                kept = _kept(problem, chosen, values)
                y = y[kept]
                fixed = np.nan if realised else _number(function(y.copy()), name)
            extra = [_draw(variables, row)] if realised else []
            replicate = np.asarray(values)[kept].astype(y.dtype)
            replicated.append(_number(function(replicate, *extra), name))
            observed.append(_number(function(y.copy(), *extra), name) if realised else fixed)
    ours, theirs = np.array(observed), np.array(replicated)
    known = ~(np.isnan(ours) | np.isnan(theirs))
    if not known.any():
        raise StanflowError(f"{name} of {chosen.name} is never a number. {error}".rstrip())
    return Check(
        ours[known] if realised else fixed,
        theirs[known],
        name,
        chosen.name,
        wanted - int(known.sum()),
        "likelihood" in chosen.feeds,
    )


def _kept(problem: Problem, outcome: Outcome, replicate: Array) -> Array | EllipsisType:
    """An index that leaves out the observations that the model skips.

    The start of a series has no term either, but it is given, and so is in every replicate.
    """
    if isinstance(problem.derivation.layout, Refusal):
        return ...
    kept = terms.layout(problem)[outcome.name].modelled
    own = isinstance(problem.derivation.replicates, Refusal)  # a `y_rep` may fill skipped rows
    if not own or "likelihood" in outcome.feeds:
        kept = kept | ~np.isnan(replicate).any(axis=tuple(range(kept.ndim, np.ndim(replicate))))
    if not kept.any():
        raise NotDerivableError(f"the model describes no value of {outcome.name} to check.")
    return ... if kept.all() else kept


def _function(statistic: Any) -> tuple[Callable[..., Any], str]:
    if callable(statistic):
        name = getattr(statistic, "__name__", "")
        return statistic, name if name.isidentifier() else "the statistic"
    if isinstance(statistic, str) and statistic in STATISTICS:
        return lambda y: STATISTICS[statistic](np.reshape(y, (1, -1))), statistic
    raise StanflowError(
        f"the statistic must be a function of y, a function of (y, params), or one of "
        f"{', '.join(STATISTICS)}; not {statistic!r}."
    )


def _outcome(problem: Problem, name: str | None) -> Outcome:
    outcomes = {outcome.name: outcome for outcome in problem.outcomes}
    if not outcomes:
        problem.require(problem.derivation.replicates)
        raise NotDerivableError("the program has no observations to check.")
    if name is None and len(outcomes) == 1:
        (name,) = outcomes
    if name not in outcomes:
        raise StanflowError(f"give outcome= one of: {', '.join(outcomes)}.")
    if reason := incomparable(outcomes[name]):
        raise NotDerivableError(f"cannot check {name}: {reason}.")
    return outcomes[name]


def _needs_parameters(function: Callable[..., Any]) -> bool:
    """`np.std(a, axis=None)` is a function of `y` alone: only required arguments count."""
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:  # a builtin such as `max` has no signature
        pass
    return False


def _draw(variables: dict[str, Array], row: int) -> Variables:
    return Variables(**{k: v[divmod(row, v.shape[1])].copy() for k, v in variables.items()})


def _number(value: Any, name: str) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        got = f"shape {array.shape}" if array.size != 1 else repr(value)
        raise StanflowError(f"{name} must give one number for a data set, but it gave {got}.")
    return float(array.item())
