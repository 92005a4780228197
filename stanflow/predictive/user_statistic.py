"""A posterior predictive check of the user's own statistic."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws, count
from stanflow.derive.result import Outcome, Refusal
from stanflow.diagnostics.summary import Variables, variables_of
from stanflow.errors import NotDerivableError, StanflowError
from stanflow.predictive.measures import Statistic, measures_of
from stanflow.predictive.observed import incomparable
from stanflow.predictive.replicates.streaming import Comparison, stream
from stanflow.predictive.survival import kaplan_meier
from stanflow.predictive.survival.events import Censored, read_censored
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.draws import parameters_of
from stanflow.quantities.kinds import laws
from stanflow.wording import number, plural, share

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
class _View:
    """`of` gives the statistic of `data`, or of one replicate, and of a draw if it needs one."""

    data: Array
    of: Callable[..., Any]
    built_in: Statistic | None = None
    name: str = ""


def check(
    problem: Problem, tree: xr.DataTree, statistic: Any, *, outcome: str | None = None, seed: int
) -> Check:
    """Set a built-in statistic, or a function of `y` or `(y, params)`, against its replicates.

    `y` has the outcome's own shape, type and scale; `params` holds one draw of each variable.
    If the model skips some observations, `y` holds the others, along one axis. If it is censored,
    `y` holds each row's value or limit along one axis, and the replicates are censored alike.
    """
    draws = parameters_of(problem, tree.children["posterior"])
    chosen, censored = _outcome(problem, draws, outcome, seed)
    wanted = count(draws) if draws else _WITHOUT_PARAMETERS
    name = getattr(statistic, "__name__", "") if callable(statistic) else str(statistic)
    name = name if name.isidentifier() or not callable(statistic) else "the statistic"
    realised = callable(statistic) and _needs_parameters(statistic)
    variables = {k: v.values for k, v in variables_of(tree).items()}
    observed, replicated, error = [], [], ""
    view, fixed, rng = None, np.nan, np.random.default_rng([seed, *b"censoring"])
    for rows, block in stream(problem, draws, np.arange(wanted), seed=seed, scaled=False):
        error = error or block.error
        good = ~block.failed
        made = censored.select(block.values) if censored else block.values[chosen.name]
        made = np.stack(censored.censor(made[good], rng), axis=1) if censored else made[good]
        for row, values in zip(rows[good], made, strict=True):
            if view is None:
                if censored:
                    view = _censored_view(censored, statistic)
                else:
                    view = _plain_view(problem, chosen, statistic, values)
                name = view.name or name
                fixed = np.nan if realised else _number(view.of(view.data), name)
            extra = [_draw(variables, row)] if realised else []
            replicated.append(_number(view.of(values, *extra), name))
            observed.append(_number(view.of(view.data, *extra), name) if realised else fixed)
    built_in = view.built_in if view else None
    ours, theirs = np.array(observed), np.array(replicated)
    known = ~(np.isnan(ours) | np.isnan(theirs))
    if not known.any():
        raise StanflowError(f"{name} of {chosen.name} is never a number. {error}".rstrip())
    return Check(
        ours[known] if realised else fixed,
        built_in.compare(fixed, theirs[known]).replicated if built_in else theirs[known],
        name,
        chosen.name,
        wanted - int(known.sum()),
        "likelihood" in chosen.feeds,
    )


def _plain_view(problem: Problem, outcome: Outcome, statistic: Any, replicate: Array) -> _View:
    y, kept = terms.observed(problem, outcome.name), _kept(problem, outcome, replicate)
    function, built_in = statistic, None
    if not callable(statistic):
        function, built_in = _built_in(problem, outcome, statistic, y, kept)
    return _View(
        y, lambda each, *draw: function(np.asarray(each)[kept].astype(y.dtype), *draw), built_in
    )


def _censored_view(data: Censored, statistic: Any) -> _View:
    """A data set is its times above its events. The named statistics allow for the censoring."""
    side, last, pair = data.side, data.times.max(), np.stack([data.times, data.events])
    if callable(statistic):
        return _View(pair, lambda each, *draw: statistic(data.recorded(*each), *draw))
    offered: dict[str, tuple[str, Callable[[Array, Array], Array]]] = {
        "median": ("Kaplan-Meier median", lambda *each: side * kaplan_meier.median(*each)),
        "mean": (
            f"mean (restricted to {number(side * last)})",
            lambda times, events: side * kaplan_meier.restricted_mean(times, events, last),
        ),
        "censored": ("censored share", lambda _, events: 1 - events.mean()),
    }
    if not isinstance(statistic, str) or statistic not in offered:
        raise StanflowError(
            "the statistic must be a function of y, a function of (y, params), or, for a "
            f"censored outcome, one of {', '.join(offered)}; not {statistic!r}."
        )
    name, function = offered[statistic]
    view = _View(pair, lambda each: function(each[:1], each[1:] > 0), name=name)
    if np.isinf(view.of(pair)).any():
        raise StanflowError(
            f"the Kaplan-Meier curve of {data.outcome.name} never falls to a half, so it has no "
            'median. Check "mean", which is restricted to the range of the data.'
        )
    return view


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


def _built_in(
    problem: Problem, outcome: Outcome, name: Any, y: Array, kept: Array | EllipsisType
) -> tuple[Callable[[Array], Array], Statistic]:
    """One of the statistics that suit the outcome's kind, as a function of `y`."""
    law = laws(problem)[outcome.name].unscaled()
    measures = measures_of(law, y, np.arange(y.size).reshape(y.shape)[kept].ravel())
    if not isinstance(name, str) or name not in measures.offered:
        raise StanflowError(
            f"the statistic must be a function of y, a function of (y, params), or, for a "
            f"{law.kind} outcome, one of {', '.join(measures.offered)}; not {name!r}."
        )
    statistic = measures.offered[name]
    return lambda y: statistic.of(np.reshape(y, (1, *measures.data.shape))), statistic


def _outcome(
    problem: Problem, draws: Draws, name: str | None, seed: int
) -> tuple[Outcome, Censored | None]:
    """Variables that hold the events and the censored values of one quantity are one outcome."""
    outcomes = {outcome.name: outcome for outcome in problem.outcomes}
    if not outcomes:
        problem.require(problem.derivation.replicates)
        raise NotDerivableError("the program has no observations to check.")
    quantities = {o.name: q for q in read_censored(problem, draws, seed=seed) for o in q.outcomes}
    separate = [n for n in outcomes if n not in quantities or quantities[n].outcomes[0].name == n]
    if name is None and len(separate) == 1:
        (name,) = separate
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
