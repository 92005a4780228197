"""Each new row's chance of an outcome above given values, certified against its replicates."""

from dataclasses import replace

import numpy as np
from scipy import stats

from stanflow.arrays import Array, take
from stanflow.derive.emit.simulators.exceedance import exceedance
from stanflow.derive.result import RefusedError
from stanflow.errors import DataError
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.kinds import Kind, OutcomeLaw, laws
from stanflow.quantities.prediction import mediation
from stanflow.quantities.prediction.certificate import few_draws
from stanflow.quantities.prediction.new_rows import NewRows
from stanflow.quantities.prediction.template import template_for
from stanflow.quantities.refusals import cannot
from stanflow.quantities.replicates.inversion import Inversion
from stanflow.quantities.replicates.simulate import Simulator

_ROWS_AT_ONCE = 2000
_REPLICATES, _ROWS_CERTIFIED = 500, 10
_FALSE_ALARMS = 1e-7


def exceedances(fitted: Problem, law: OutcomeLaw, new: NewRows, times: Array, seed: int) -> Array:
    """The chances `(draws, rows, times)`. Censoring by a flag is left out."""
    name, template = law.outcome.name, template_for(fitted)
    is_rounded = law.outcome.is_integer and not law.outcome.discrete
    obstacles = {
        "its values have no order": law.kind in (Kind.NOMINAL, Kind.CIRCULAR),
        "a row has several values of it": np.ndim(new.problem.data[name]) != 1,
        "the new rows lack an outcome that it depends on": new.chain and new.chain.parents[name],
        "its number of trials is made from it": "trials" in law.outcome.feeds,
        "its probabilities are those of whole rows": name in fitted.derivation.by_rows,
        "a time is beyond the limit at which it is censored": _passes_a_limit(fitted, law, times),
        "a time is not whole, and it is an integer under a density of reals": is_rounded
        and np.any(times % 1),
    }
    for why in (why for why, holds in obstacles.items() if holds):
        raise _refuse(fitted, law, why)
    if law.outcome.transform:
        ends = np.quantile(terms.observed(fitted, name), [0.1, 0.9], method="nearest")
        low, high = _at_times(fitted, law, replace(new, draws=few_draws(new.draws)), ends).T
        if np.any(high > low):
            raise _refuse(fitted, law, "its left side falls as it rises")
    rows = np.arange(new.problem.data[template.size])
    step = max(_ROWS_AT_ONCE // len(rows), 1)
    blocks = [_at_times(fitted, law, new, times[k : k + step]) for k in range(0, len(times), step)]
    chances = np.concatenate(blocks, axis=-1)
    for written in (each for each in new.problem.derivation.by_hand if each.outcome == name):
        inversion = Inversion(new.problem, laws(new.problem)[name].outcome, written)
        chances[:, inversion.rows] = inversion.tails_at(new.draws, times)
    if np.isnan(chances).any():
        row, time = np.argwhere(np.isnan(chances).any(axis=0))[0]
        raise DataError(
            f"at some draws, the model has no chance for row {row + 1} at {times[time]:g}."
        )
    _certify(fitted, law, new, times, chances, seed)
    return np.asarray(np.clip(chances, 0, 1))


def later_labels(fitted: Problem, law: OutcomeLaw, new: NewRows, places: Array, seed: int) -> Array:
    """The chances `(draws, rows, places)` of a label after the one at each place, from 0."""
    generated = mediation.expected(fitted, new, seed)
    chances = generated.values[law.outcome.name]
    if chances.ndim != 3:
        raise _refuse(fitted, law, "a row has several values of it")
    if generated.failed.any():
        raise DataError(
            f"at some draws, the model cannot be evaluated at these rows: {generated.error}"
        )
    return np.asarray(chances @ (np.arange(len(law.labels))[:, None] > places))


def _passes_a_limit(fitted: Problem, law: OutcomeLaw, times: Array) -> bool:
    """Whether a time lies where the program piles up values, as it does by `y >= limit`."""
    layout = terms.layout(fitted)[law.outcome.name]
    if law.outcome.censored or layout.observed.ndim != 1:
        return False
    left, right = (layout.observed[layout.censored == side] for side in (-1, 1))
    return bool(np.any(times.min() < left) or np.any(times.max() >= right))


def _at_times(fitted: Problem, law: OutcomeLaw, new: NewRows, times: Array) -> Array:
    """The derived program on the rows, repeated with each time in the place of the outcome."""
    name, template, problem = law.outcome.name, template_for(fitted), new.problem
    prefix, rows = problem.derivation.prefix, problem.data[template.size]
    try:
        code = exceedance(problem.observations().uncensored(), prefix, name)
    except RefusedError as error:
        raise _refuse(fitted, law, error.refusal.reason) from None
    asked = np.repeat(np.floor(times).astype(int) if law.outcome.is_integer else times, rows)
    data = template.take(problem.data, np.tile(np.arange(rows), len(times))) | {name: asked}
    evaluator = problem.with_data(**data).evaluator(code)
    chances = evaluator.generate(new.draws).values[f"{prefix}{name}_rep"]
    return chances.reshape(len(chances), len(times), rows).swapaxes(1, 2)


def _certify(
    fitted: Problem, law: OutcomeLaw, new: NewRows, times: Array, chances: Array, seed: int
) -> None:
    """At one draw, replicates must exceed each time as often as the chances say."""
    template = template_for(fitted)
    rows = terms.spaced(chances.shape[1], _ROWS_CERTIFIED)
    some = new.problem.with_data(**template.take(new.problem.data, rows))
    repeated = take(few_draws(new.draws), np.zeros(_REPLICATES, int))
    drawn = Simulator(some, fitted=laws(fitted)).draw(repeated, seed=seed).values[law.outcome.name]
    exceeding = (drawn[..., None] > times).sum(axis=0)
    binomial = stats.binom(_REPLICATES, np.clip(chances[0, rows], 1e-4, 1 - 1e-4))
    least = min(binomial.cdf(exceeding).min(), binomial.sf(exceeding - 1).min())
    if least < _FALSE_ALARMS / exceeding.size:
        raise _refuse(fitted, law, "its tail probabilities disagree with its replicates")


def _refuse(fitted: Problem, law: OutcomeLaw, why: str) -> Exception:
    remedy = "predict new observations, and count those that exceed each time"
    return cannot(fitted, "give the survival curve of", law.outcome, why, remedy)
