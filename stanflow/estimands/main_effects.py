"""The effects that a report shows: a curve and a sentence for each of the main predictors.

They are kept quick by taking a sample of a long table's rows, and fewer draws.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from stanflow.arrays import Array
from stanflow.derive.result import Refusal
from stanflow.errors import NotDerivableError
from stanflow.estimands import scenarios
from stanflow.estimands.columns import Predictor, as_written
from stanflow.estimands.estimand import Estimand
from stanflow.estimands.outcome import Response
from stanflow.estimands.questions import Question
from stanflow.problem import Problem
from stanflow.quantities.kinds import laws
from stanflow.wording import number, plural

MOST_PREDICTORS, MOST_ROWS = 4, 200
_DRAWS = 1000
_VALUES = 16  # of a curve, or three times as many if there are few distinct rows
_MOST_LABELS, _BINS = 12, 8


@dataclass(frozen=True)
class MainEffect:
    curve: Estimand
    sentence: str


@dataclass(frozen=True)
class MainEffects:
    """`rows` says what the effects are averaged over. `left_out` are the predictors with none.

    `why_none` says why a program that has predictors got no effects.
    """

    effects: tuple[MainEffect, ...] = ()
    rows: str = ""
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
        return MainEffects(
            why_none="the outcome's mean has no formula. `fit.effect` takes longer, and may find it"
        )
    try:
        return _main_effects(problem, posterior, seed)
    except NotDerivableError as error:
        return MainEffects(why_none=error.refusal.reason if error.refusal else str(error))
    except Exception as error:  # the rest of the report must not be lost to this
        return MainEffects(why_none=str(error) or type(error).__name__)


def _main_effects(problem: Problem, posterior: xr.Dataset, seed: int) -> MainEffects:
    step = max(posterior.sizes["chain"] * posterior.sizes["draw"] // _DRAWS, 1)
    question = Question(problem, posterior.isel(draw=slice(None, None, step)), seed=seed)
    predictors, length = question.predictors, question.predictors.length
    pairs = [
        (_closeness(predictor, response), response, predictor)
        for response in (Response(problem, law) for law in laws(problem).values() if not law.circle)
        for predictor in predictors.values()
        if _is_candidate(predictor, response) and not predictors.is_shared(predictor.name)
    ]
    pairs.sort(key=lambda pair: -pair[0])
    rows = plural(length, "row")
    if length > MOST_ROWS and sum(each.by_row for each in predictors.values()) > 1:
        sample = np.random.default_rng(seed).choice(length, MOST_ROWS, replace=False)
        over = {p.name: predictors.fitted(p.name)[sample] for p in predictors.values() if p.by_row}
        question, rows = replace(question, over=over), f"a random {MOST_ROWS} of the {rows}"
    effects = [
        effect
        for k, (_, response, predictor) in enumerate(pairs[:MOST_PREDICTORS])
        for effect in _effect(replace(question, outcome=response.name, certify=not k), predictor)
    ]
    left_out = dict.fromkeys(predictor.name for _, _, predictor in pairs[MOST_PREDICTORS:])
    return MainEffects(tuple(effects), rows, tuple(left_out))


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
    cells = question.predictors.fitted(predictor.name)
    is_quick = len(question.predictors) == 1 or 3 * len(cells) < MOST_ROWS
    most = 3 * _VALUES if is_quick else _VALUES
    values = scenarios.usual_values(predictor, cells, most)
    ends = [] if predictor.levels else _ends(cells)
    curve = question.effect(predictor.name, sorted({*values, *ends}) if ends else values)
    curve = curve.proportion or curve
    draws = curve.values.reshape(-1, len(curve.axes[0]), int(np.prod(curve.values.shape[3:])))
    means = draws.mean(axis=0)
    if np.allclose(draws, draws[:, :1], rtol=1e-10, atol=0):
        return
    furthest = int(np.abs(means - means[0]).max(axis=1).argmax())
    a, b = curve.axes[0].get_indexer(as_written(np.array(ends))) if ends else (0, furthest)
    part = int(np.abs(means[b] - means[a]).argmax())
    difference = draws[:, b, part] - draws[:, a, part]
    mean, lower, upper = (
        number(each, difference.std() / 3)
        for each in (difference.mean(), *np.quantile(difference, [0.025, 0.975]))
    )
    first, second = (f"{x:,g}" if ends else str(x) for x in curve.axes[0][[a, b]])
    noun = curve.noun + (f" = {curve.axes[-1][part]}" if curve.parts else "")
    rows = "" if question.over is None else f" in a sample of {MOST_ROWS} rows"
    sentence = (
        f"Between rows that are alike but for `{predictor.name}`, going from {first} to {second}, "
        f"the {noun} differs on average{rows} by {mean} (95% interval: {lower} to {upper})."
    )
    yield MainEffect(curve, sentence)


def _ends(cells: Array) -> list[float]:
    """The quartiles, rounded to two digits of their distance, or else the lowest and highest."""
    low, high = np.quantile(cells, [0.25, 0.75], method="nearest")
    if low == high:
        return [float(cells.min()), float(cells.max())]
    if len(np.unique(cells)) <= scenarios.FEW_VALUES:
        return [float(low), float(high)]
    rounded = np.round([low, high], 1 - int(np.floor(np.log10(high - low))))
    return [float(each) for each in np.clip(rounded, cells.min(), cells.max())]
