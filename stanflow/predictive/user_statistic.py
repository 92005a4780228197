"""A posterior predictive check of the user's own statistic."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws
from stanflow.derive.result import Outcome, Refusal
from stanflow.diagnostics.summary import Variables, variables_of
from stanflow.errors import NotDerivableError, StanflowError
from stanflow.predictive.measures import measures_of
from stanflow.predictive.observed import incomparable, title_of
from stanflow.predictive.replicates.streaming import one_per_draw, stream
from stanflow.predictive.statistics import Comparison, Statistic
from stanflow.predictive.survival import kaplan_meier
from stanflow.predictive.survival.events import Censored, read_censored
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.draws import parameters_of
from stanflow.quantities.kinds import laws
from stanflow.wording import number, plural, share


@dataclass(frozen=True, eq=False, repr=False)
class Check(Comparison):
    """A statistic of the data, compared with that of posterior predictive replicates.

    Attributes
    ----------
    observed : float or ndarray
        The statistic of the data. It has a value for each draw if it uses the parameters.
    replicated : ndarray
        The statistic of each replicated data set.
    p_upper, p_lower : float
        The shares of replicates at or above, and at or below, the observed value.
    name : str
        The name of the statistic.
    outcome : str
        The Stan variable that was checked.
    failed : int
        The number of draws left out because the replicate or its statistic was not a number.
    one_step_ahead : bool
        Whether each value was replicated given the observed values that it depends on.
    """

    name: str
    outcome: str
    failed: int
    one_step_ahead: bool

    def __repr__(self) -> str:
        method: Any = "linear" if np.isfinite(self.replicated).all() else "nearest"
        quantiles = np.quantile(self.replicated, [0.05, 0.5, 0.95], method=method)
        low, middle, high = map(number, quantiles)
        kind = "one-step-ahead replicate" if self.one_step_ahead else "replicate"
        average = " on average" if np.ndim(self.observed) else ""
        lost = f" {plural(self.failed, 'draw')} gave no number." if self.failed else ""
        return (
            f"{self.name} of {self.outcome} is {number(float(np.mean(self.observed)))}{average}; "
            f"{plural(len(self.replicated), kind)} give {middle} (90%: {low} to {high}). "
            f"{share(self.p_upper)} are as large, and {share(self.p_lower)} as small.{lost}"
        )


@dataclass(frozen=True, eq=False)
class _Evaluation:
    """The observed `data`, and the function `of` that gives the statistic of a data set.

    `of` also takes a draw of the parameters if the statistic uses them.
    """

    data: Array
    of: Callable[..., Any]
    built_in: Statistic | None = None
    name: str = ""


def check(
    problem: Problem,
    tree: xr.DataTree,
    statistic: Any,
    *,
    outcome: str | None = None,
    forward: bool = False,
    seed: int,
) -> Check:
    """Set a built-in statistic, or a function of `y` or `(y, params)`, against its replicates.

    `y` has the outcome's own shape, type and scale; `params` holds one draw of each variable.
    If the model skips some observations, `y` holds the others, along one axis. If it is censored,
    `y` holds each row's value or limit along one axis, and the replicates are censored alike.
    """
    draws = parameters_of(problem, tree.children["posterior"])
    chosen, censored = _outcome(problem, draws, outcome, seed)
    wanted = one_per_draw(draws)
    name = getattr(statistic, "__name__", "") if callable(statistic) else str(statistic)
    name = name if name.isidentifier() or not callable(statistic) else "the statistic"
    uses_parameters = callable(statistic) and _needs_parameters(statistic)
    variables = {k: v.values for k, v in variables_of(tree).items()}
    observed, replicated, error = [], [], ""
    evaluation, fixed, rng = None, np.nan, np.random.default_rng([seed, *b"censoring"])
    blocks = stream(problem, draws, np.arange(wanted), seed=seed, forward=forward, scaled=False)
    for rows, block in blocks:
        error = error or block.error
        good = ~block.failed
        if censored:
            data_sets = np.stack(censored.censor(censored.select(block.values)[good], rng), axis=1)
        else:
            data_sets = block.values[chosen.name][good]
        for row, values in zip(rows[good], data_sets, strict=True):
            if evaluation is None:
                if censored:
                    evaluation = _censored(censored, statistic)
                else:
                    evaluation = _uncensored(problem, chosen, statistic, values)
                name, data = evaluation.name or name, evaluation.data
                fixed = np.nan if uses_parameters else _number(evaluation.of(data), name)
            draw = [_draw(variables, row)] if uses_parameters else []
            replicated.append(_number(evaluation.of(values, *draw), name))
            observed.append(_number(evaluation.of(data, *draw), name) if draw else fixed)
    built_in = evaluation.built_in if evaluation else None
    of_data, of_replicates = np.array(observed), np.array(replicated)
    known = ~(np.isnan(of_data) | np.isnan(of_replicates))
    if not known.any():
        raise StanflowError(f"{name} of {chosen.name} is never a number. {error}".rstrip())
    return Check(
        of_data[known] if uses_parameters else fixed,
        built_in.compare(fixed, of_replicates[known]).replicated
        if built_in
        else of_replicates[known],
        name,
        chosen.name,
        wanted - int(known.sum()),
        "likelihood" in chosen.feeds and not forward,
    )


def _uncensored(problem: Problem, outcome: Outcome, statistic: Any, y_rep: Array) -> _Evaluation:
    y, kept = terms.observed(problem, outcome.name), _kept(problem, outcome, y_rep)

    def select(values: Array) -> Array:
        return np.asarray(values)[kept].astype(y.dtype)

    if callable(statistic):
        return _Evaluation(y, lambda each, *draw: statistic(select(each), *draw))
    law = laws(problem)[outcome.name].unscaled()
    measures = measures_of(law, y, np.arange(y.size).reshape(y.shape)[kept].ravel())
    built_in = _by_name(statistic, measures.named_statistics, law.kind)
    shape = (1, *measures.data.shape)
    return _Evaluation(y, lambda each: built_in.of(select(each).reshape(shape)), built_in)


def _by_name[T](name: Any, offered: dict[str, T], kind: str) -> T:
    """The built-in statistic `name`, from those that are offered for this `kind` of outcome."""
    if not isinstance(name, str) or name not in offered:
        raise StanflowError(
            "the statistic must be a function of y, a function of (y, params), or, for a "
            f"{kind} outcome, one of {', '.join(offered)}; not {name!r}."
        )
    return offered[name]


def _censored(data: Censored, statistic: Any) -> _Evaluation:
    """Here a data set is a row of times and a row of events. Built-ins allow for the censoring."""
    side, last, pair = data.side, data.times.max(), np.stack([data.times, data.events])
    if callable(statistic):
        return _Evaluation(pair, lambda each, *draw: statistic(data.recorded(*each), *draw))
    offered: dict[str, tuple[str, Callable[[Array, Array], Array]]] = {
        "median": ("Kaplan-Meier median", lambda *each: side * kaplan_meier.median(*each)),
        "mean": (
            f"mean (restricted to {number(side * last)})",
            lambda times, events: side * kaplan_meier.restricted_mean(times, events, last),
        ),
        "censored": ("censored share", lambda _, events: 1 - events.mean()),
    }
    name, function = _by_name(statistic, offered, "censored")
    evaluation = _Evaluation(pair, lambda each: function(each[:1], each[1:] > 0), name=name)
    if np.isinf(evaluation.of(pair)).any():
        raise StanflowError(
            f"the Kaplan-Meier curve of {data.outcome.name} never falls to a half, so it has no "
            'median. Check "mean", which is restricted to the range of the data.'
        )
    return evaluation


def _kept(problem: Problem, outcome: Outcome, replicate: Array) -> Array | EllipsisType:
    """An index that leaves out the observations that the model skips.

    The start of a series has no term either, but it is given, and so is in every replicate.
    """
    if isinstance(problem.derivation.layout, Refusal):
        return ...
    kept = terms.layout(problem)[outcome.name].modelled
    derived = not isinstance(problem.derivation.replicates, Refusal)
    if derived or "likelihood" in outcome.feeds:  # the user's `y_rep` may fill skipped rows
        kept = kept | ~np.isnan(replicate).any(axis=tuple(range(kept.ndim, np.ndim(replicate))))
    if not kept.any():
        raise NotDerivableError(f"the model describes no value of {outcome.name} to check.")
    return ... if kept.all() else kept


def _outcome(
    problem: Problem, draws: Draws, name: str | None, seed: int
) -> tuple[Outcome, Censored | None]:
    """The outcome to check, and its times and events if it is censored.

    Variables that hold the events and the censored values of one quantity count as one outcome.
    """
    outcomes = {outcome.name: outcome for outcome in problem.outcomes}
    if not outcomes:
        problem.require(problem.derivation.replicates)
        raise NotDerivableError("the program has no observations to check.")
    quantities = {o.name: q for q in read_censored(problem, draws, seed=seed) for o in q.outcomes}
    separate = [n for n in outcomes if n not in quantities or quantities[n].outcomes[0].name == n]
    if name is None and len(separate) == 1:
        (name,) = separate
    elif name is not None and name not in outcomes:  # it may be the outcome's column
        name = next((each for each in outcomes if title_of(problem, each) == name), None)
    if name not in outcomes:
        raise StanflowError(f"give outcome= one of: {', '.join(separate)}.")
    quantity = quantities.get(name)
    if isinstance(quantity, Censored):
        return quantity.outcome, quantity
    if reason := quantity.reason if quantity else incomparable(outcomes[name]):
        raise NotDerivableError(f"cannot check {name}: {reason}.")
    return outcomes[name], None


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
