"""The effects that a report shows: a curve and a sentence for each of the main predictors.

They are kept quick by taking a sample of a long table's rows, and fewer draws.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array
from stanflow.derive.result import Refusal
from stanflow.dialect import call
from stanflow.errors import NotDerivableError
from stanflow.estimands.estimand import Estimand
from stanflow.estimands.observed import observed
from stanflow.estimands.outcome import Response
from stanflow.estimands.questions import Question
from stanflow.estimands.rows import scenarios
from stanflow.estimands.rows.columns import Predictor
from stanflow.problem import Problem
from stanflow.quantities.kinds import laws
from stanflow.quantities.prediction.gathered import gathered
from stanflow.wording import exact, number

MOST_PREDICTORS = 4
_ROWS_OF_A_CURVE, _ROWS_OF_A_SENTENCE = 200, 2000
_FOLDS, _FOLD = 40, "fold of the sample"
_DRAWS = 1000
_VALUES = 16  # of a curve, or three times as many if there are few distinct rows
_MOST_LABELS, _BINS = 12, 8


@dataclass(frozen=True)
class MainEffect:
    curve: Estimand
    sentence: str
    caption: str


@dataclass(frozen=True)
class MainEffects:
    """`left_out` are the predictors with none.

    `why_none` says why a program that has predictors got no effects.
    """

    effects: tuple[MainEffect, ...] = ()
    left_out: tuple[str, ...] = ()
    why_none: str = ""


def main_effects(problem: Problem, posterior: xr.Dataset, seed: int) -> MainEffects:
    """The effects of the row-level predictors that go most closely with the outcome."""
    derivation, outcomes = problem.derivation, {outcome.name for outcome in problem.outcomes}
    read = {name for outcome in problem.outcomes for name in outcome.predictors}
    if not any(
        np.size(problem.data.get(n, 0)) > 1 for n in read - outcomes - {*problem.binding.indexes}
    ):
        return MainEffects()
    if isinstance(derivation.expected, Refusal) or derivation.by_hand or derivation.by_rows:
        why = f"the outcome's mean has no formula. {call('effect')} takes longer, and may find it"
        return MainEffects(why_none=why)
    if any(outcome.weighted for outcome in problem.outcomes):
        why = f"the model weights its rows. Give {call('effect')} those weights"
        return MainEffects(why_none=why)
    try:
        return _main_effects(problem, posterior, seed)
    except NotDerivableError as error:
        return MainEffects(why_none=error.refusal.reason if error.refusal else str(error))
    except Exception as error:  # the rest of the report must not be lost to this
        return MainEffects(why_none=str(error) or type(error).__name__)


def _main_effects(problem: Problem, posterior: xr.Dataset, seed: int) -> MainEffects:
    step = max(posterior.sizes["chain"] * posterior.sizes["draw"] // _DRAWS, 1)
    question = Question(problem, posterior.isel(draw=slice(None, None, step)), seed=seed)
    predictors = question.predictors
    pairs = [
        (_closeness(predictor, response), response, predictor)
        for response in (Response(problem, law) for law in laws(problem).values() if not law.circle)
        for predictor in predictors.values()
        if _is_candidate(predictor, response) and not predictors.is_shared(predictor.name)
        if problem.binding.feed(predictor.variables[0]).reads()
        if gathered(problem).keys().isdisjoint(predictor.variables)
    ]
    pairs.sort(key=lambda pair: -pair[0])
    effects = [
        effect
        for k, (_, response, predictor) in enumerate(pairs[:MOST_PREDICTORS])
        for effect in _effect(replace(question, outcome=response.name, certify=not k), predictor)
    ]
    left_out = dict.fromkeys(predictor.name for _, _, predictor in pairs[MOST_PREDICTORS:])
    return MainEffects(tuple(effects), tuple(left_out))


def _is_candidate(predictor: Predictor, response: Response) -> bool:
    """Whether it varies by row, and is not a group, the outcome or its number of trials."""
    cells, law = predictor.cells, response.law
    if (
        cells is None
        or cells.ndim > 1
        or predictor.is_index
        or response.name in predictor.variables
    ):
        return False
    is_trials = law.trials is not None and np.array_equal(law.trials, cells)
    return len(predictor.levels) <= _MOST_LABELS and len(np.unique(cells)) > 1 and not is_trials


def _closeness(predictor: Predictor, response: Response) -> float:
    """The share of the outcome's variance that lies between bins of the predictor."""
    y, x = np.asarray(response.problem.data[response.name]), predictor.cells
    assert x is not None
    if np.shape(y) != x.shape or not np.ptp(y):
        return 0.0
    y = y / np.maximum(1 if response.law.trials is None else response.law.trials, 1)
    if not scenarios.is_discrete(predictor):
        x = np.searchsorted(np.quantile(x, np.linspace(0, 1, _BINS + 1)[1:-1]), x)
    bins = np.unique(x, return_inverse=True)[1]
    return float(np.var((np.bincount(bins, y) / np.bincount(bins))[bins]) / np.var(y))


def _effect(question: Question, predictor: Predictor) -> Iterator[MainEffect]:
    """The effect of a predictor, unless it has none, as when it only sets the spread."""
    name, cells = predictor.name, question.predictors.fitted(predictor.name)
    is_quick = len(question.predictors) == 1 or 3 * len(cells) < _ROWS_OF_A_CURVE
    values = scenarios.usual_values(predictor, cells, 3 * _VALUES if is_quick else _VALUES)
    curve, rows = _averaged(question, name, values, _ROWS_OF_A_CURVE)
    draws = _by_value_and_part(curve)
    if np.allclose(draws, draws[:, :1], rtol=1e-10, atol=0):
        return
    means = draws.mean(axis=0)
    furthest = values[int(np.abs(means - means[0]).max(axis=1).argmax())]
    ends = [values[0], furthest] if predictor.levels else _ends(cells)
    pair, paired_rows = _averaged(replace(question, certify=False), name, ends, _ROWS_OF_A_SENTENCE)
    differences = np.diff(_by_value_and_part(pair), axis=1)[:, 0]
    part = int(np.abs(differences.mean(axis=0)).argmax())
    difference = differences[:, part]
    mean, lower, upper = (
        number(each, difference.std() / 3)
        for each in (difference.mean(), *np.quantile(difference, [0.025, 0.975]))
    )
    first, second = ends if predictor.levels else _written(ends)
    noun = curve.noun + (f" ({curve.axes[-1][part]})" if curve.parts else "")
    sentence = (
        f"Between rows that are alike but for `{name}`, going from {first} to {second}, the {noun} "
        f"differs on average by {mean} (95% interval{paired_rows}: {lower} to {upper})."
    )
    yield MainEffect(curve, sentence, f"The model's average, with its 95% interval{rows}.")


def _by_value_and_part(curve: Estimand) -> Array:
    return curve.values.reshape(-1, len(curve.axes[0]), int(np.prod(curve.values.shape[3:])))


def _averaged(question: Question, name: str, values: list[Any], most: int) -> tuple[Estimand, str]:
    """An effect from at most so many rows, and words that say if those were a sample.

    A sample's draws also carry the error of sampling, which the spread among its folds shows.
    """
    predictors, rng = question.predictors, np.random.default_rng(question.seed)
    others = [p.name for p in predictors.values() if p.by_row and p.name != name]
    distinct = np.prod([float(len(np.unique(predictors.fitted(other)))) for other in others])
    if min(predictors.length, distinct) <= most:
        effect = question.effect(name, values)
        return effect.proportion or effect, ""
    sample = rng.choice(predictors.length, most, replace=False)
    over = {other: predictors.fitted(other)[sample] for other in others}
    by_fold = replace(question, over=over | {_FOLD: np.arange(most) % _FOLDS}, by=_FOLD)
    folds = by_fold.effect(name, values)
    as_shares, folds = folds.proportion is not None, folds.proportion or folds
    mean = folds.values.mean(axis=3)
    scale = np.sqrt((1 - most / predictors.length) / (_FOLDS * (_FOLDS - 1)))
    noise = rng.normal(0, scale, (*mean.shape[:2], _FOLDS))
    error = np.einsum("cdvf...,cdf->cdv...", folds.values - mean[:, :, :, None], noise)
    data = observed(question.response, predictors, name, {}, None, as_shares=as_shares)
    effect = replace(
        folds, values=mean + error, axes=(folds.axes[0], *folds.axes[2:]), observed=data
    )
    return effect, f", allowing for the use of a random {most:,} rows"


def _written(ends: list[float]) -> list[str]:
    """Two values, to no more than four digits of their distance."""
    return [exact(round(end, 3 - int(np.floor(np.log10(ends[1] - ends[0]))))) for end in ends]


def _ends(cells: Array) -> list[float]:
    """The quartiles, rounded to two digits of their distance, or else the lowest and highest."""
    low, high = np.quantile(cells, [0.25, 0.75], method="nearest")
    if low == high:
        return [float(cells.min()), float(cells.max())]
    if len(np.unique(cells)) <= scenarios.FEW_VALUES:
        return [float(low), float(high)]
    rounded = np.round([low, high], 1 - int(np.floor(np.log10(high - low))))
    return [float(each) for each in np.clip(rounded, cells.min(), cells.max())]
