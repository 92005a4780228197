"""Averages, effects and contrasts: expected values, averaged over rows with some columns set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from stanflow.arrays import Array
from stanflow.binding import ReadOptions
from stanflow.binding.table.reading import Table, read_table
from stanflow.dialect import expected_values, setting
from stanflow.errors import DataError
from stanflow.estimands import caveats
from stanflow.estimands.averages.approximation import approximate
from stanflow.estimands.averages.averaging import Averager
from stanflow.estimands.estimand import Estimand
from stanflow.estimands.observed import observed
from stanflow.estimands.outcome import Response
from stanflow.estimands.rows import scenarios
from stanflow.estimands.rows.columns import Predictors, as_written
from stanflow.estimands.rows.population import Population, population
from stanflow.estimands.rows.scenarios import Scenario
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities.draws import parameters_of
from stanflow.quantities.kinds import Kind
from stanflow.quantities.prediction.new_levels import NewLevels
from stanflow.quantities.refusals import cannot
from stanflow.wording import exact, listed, listing, plural

_OPTIONS = ("at", "over", "by", "weights", "outcome", "new_levels", "seed")


@dataclass(frozen=True)
class Question:
    """What the three kinds of question share. Most fields are arguments of `Fit.average`.

    A question may do without `certify` if another about the same rows has had it.
    """

    problem: Problem
    posterior: xr.Dataset
    at: Mapping[str, Any] | None = None
    over: Any = None
    by: str | Sequence[str] | None = None
    weights: Any = None
    outcome: str | None = None
    new_levels: NewLevels = False
    seed: int = DEFAULT_SEED
    reading: ReadOptions = field(default_factory=ReadOptions)
    certify: bool = True

    @classmethod
    def of(cls, problem: Problem, posterior: xr.Dataset, options: Mapping[str, Any]) -> "Question":
        """The question that a call's keywords ask."""
        reading = {k: v for k, v in options.items() if k in ReadOptions.__annotations__}
        if unknown := sorted(options.keys() - reading.keys() - set(_OPTIONS)):
            raise DataError(f"unknown option {unknown[0]!r}. The options are {listing(_OPTIONS)}.")
        given = {name: options[name] for name in _OPTIONS if name in options}
        return cls(problem, posterior, **given, reading=cast(ReadOptions, reading))

    def average(self) -> Estimand:
        """The average at the values of `at`."""
        return self._answer(f"Average {self.response.noun}", [{}], lambda values: values[:, 0])

    def effect(self, column: str, values: Any = None) -> Estimand:
        """The average at each of the `values` of a column."""
        predictor = self.predictors.named(column)
        name = predictor.name
        if values is None:
            in_table = predictor.cells is None and self._table
            cells = (
                predictor.read(in_table.column(name)) if in_table else self.predictors.fitted(name)
            )
            values = scenarios.usual_values(predictor, cells)
        values = scenarios.checked(predictor, values, self.new_levels)
        title = f"Average {self.response.noun} at each value of {name}"
        return self._answer(title, [{name: value} for value in values], along=name)

    def contrast(self, pairs: Mapping[str, Any], *, ratio: bool = False) -> Estimand:
        """The average at each column's second value less, or over, the average at its first."""
        ends = {}
        for column, pair in pairs.items() if isinstance(pairs, Mapping) else ():
            predictor = self.predictors.named(column)
            ends[predictor.name] = scenarios.checked(predictor, pair, self.new_levels)
        if not ends or any(len(pair) != 2 for pair in ends.values()):
            raise DataError(
                f"a contrast takes two values of a column, as in {{'x': (0, 1)}} or x=0,1, "
                f"but it got {pairs!r}."
            )
        sides = [{name: pair[k] for name, pair in ends.items()} for k in (0, 1)]
        first, second = map(_settings, sides)

        def compare(values: Array) -> Array:
            if ratio and np.any(values <= 0):
                raise DataError("a ratio needs averages above 0 at every draw. Use a difference.")
            return np.asarray((np.divide if ratio else np.subtract)(values[:, 1], values[:, 0]))

        kind, against = ("ratio of", "over") if ratio else ("difference in", "less")
        title = f"Average {self.response.noun} at {second}, {against} that at {first}"
        return self._answer(title, sides, compare, kind=f"{kind} ", null=float(ratio))

    @cached_property
    def response(self) -> Response:
        response = Response.named(self.problem, self.outcome)
        template = self.predictors.template
        if template.axes(response.name, template.size) != [0]:
            why, remedy = "its first axis does not count the rows", f"use {expected_values()}"
            raise cannot(self.problem, "average", response.law.outcome, why, remedy)
        return response

    @cached_property
    def predictors(self) -> Predictors:
        self.problem.require(self.problem.derivation.replicates)
        return self.problem.cache.get("predictors", lambda: Predictors(self.problem))

    @cached_property
    def _table(self) -> Table | None:
        return None if self.over is None else read_table(self.over, self.reading)

    @cached_property
    def _fixed(self) -> dict[str, list[float | str]]:
        """The values of each column of `at`."""
        if not isinstance(self.at, Mapping | None):
            raise DataError(f"`at` maps columns to values, as in {{'x': 1}}; it is {self.at!r}.")
        given = [(self.predictors.named(name), value) for name, value in (self.at or {}).items()]
        return {p.name: scenarios.checked(p, v, self.new_levels) for p, v in given}

    def _answer(
        self,
        title: str,
        varied: Sequence[Scenario],
        combine: Callable[[Array], Array] = np.asarray,
        *,
        along: str | None = None,
        kind: str = "",
        null: float | None = None,
    ) -> Estimand:
        """`combine` takes the averages `(draws, varied, ...)`, and keeps that axis if `along`."""
        response, fixed = self.response, self._fixed
        if twice := sorted(fixed.keys() & varied[0].keys()):
            raise DataError(f"{twice[0]!r} is varied, so {setting('at')} cannot also set it.")
        grid = [dict(zip(fixed, values, strict=True)) for values in product(*fixed.values())]
        asked: list[Scenario] = [{**first, **second} for first in varied for second in grid]
        every = scenarios.with_traits(self.predictors, asked)
        rows = population(self.predictors, self._table, every[0], self._by(asked[0]), self.weights)
        axes = [_axis(along, [each[along] for each in varied])] if along else []
        axes += [_axis(name, values) for name, values in fixed.items() if len(values) > 1]
        axes += [each for each in (rows.groups, response.parts) if each is not None]

        def shaped(averages: Array) -> Array:
            return combine(averages.reshape(len(averages), len(varied), -1, *averages.shape[2:]))

        draws = parameters_of(self.problem, self.posterior)
        averager = Averager(self.predictors, draws, self.new_levels, self.seed + 1, self.certify)
        answer = approximate(averager, response.law, rows, every, shaped)
        single = {name: values[0] for name, values in fixed.items() if len(values) == 1}
        title += f", with {_settings(single)}" * bool(single) + f", over {self._rows(rows)}"
        notes = (
            *scenarios.extrapolations(
                self.predictors,
                rows.given | {name: [each[name] for each in every] for name in every[0]},
            ),
            *caveats.on_columns(self.predictors, asked[0], every[0]),
            *caveats.on_outcome(
                response,
                self.predictors,
                rows,
                is_weighted=self.over is not None or self.weights is not None,
            ),
        )

        def estimand(part: int, parts: int, noun: str) -> Estimand:
            own = answer.part(part, parts)
            return Estimand(
                title.replace(response.noun, noun, 1),
                kind + noun,
                own.values.reshape(self.posterior.sizes.get("chain", 1), -1, *map(len, axes)),
                tuple(axes),
                curve=0 if along else None,
                parts=response.parts is not None,
                null=null,
                error=float(own.error.max()),
                notes=notes + own.notes(),
                observed=observed(response, self.predictors, along, fixed, rows, as_shares=part > 0)
                if along and (self.over is None or rows.groups is None)
                else None,
            )

        if response.law.kind != Kind.SUCCESSES:
            return estimand(0, 1, response.noun)
        proportion = estimand(1, 2, f"proportion of {response.title}")
        return replace(estimand(0, 2, response.noun), proportion=proportion)

    def _rows(self, rows: Population) -> str:
        which = (
            plural(self.predictors.length, "fitted row") if self.over is None else "the given rows"
        )
        groups = "" if rows.groups is None else f" by {listed(rows.groups.names)}"
        return which + groups + ", weighted" * (self.weights is not None)

    def _by(self, fixed: Scenario) -> list[str]:
        by = [self.by] if isinstance(self.by, str) else [] if self.by is None else self.by
        if not (isinstance(by, list | tuple) and all(isinstance(name, str) for name in by)):
            raise DataError("`by` takes a column's name, or a list of names.")
        if clash := [name for name in by if name in fixed]:
            raise DataError(
                f"{clash[0]!r} is set for every row, so {setting('by')} cannot also divide the "
                "rows."
            )
        return list(by)


def _axis(name: str, values: list[Any]) -> pd.Index:
    return pd.Index(as_written(np.array(values)), name=name)


def _settings(scenario: Scenario) -> str:
    texts = {n: v if isinstance(v, str) else exact(v) for n, v in scenario.items()}
    return listed([f"{name} = {text}" for name, text in texts.items()], 8)
