"""Runs the small Stan programs (probes) by which `derive` measures a density on the data."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from stanflow import engines
from stanflow.arrays import Array
from stanflow.derive.measure.candidates import Draws, Run, UnmeasuredError
from stanflow.errors import DataError, EngineError, ProgramError
from stanflow.language import to_stan
from stanflow.language.tree import Program

_SPREADS, _TRIES, _POINTS = (0.03, 0.3, 1.0, 2.0), 12, 4
_SCATTERED = 400


@dataclass
class EngineProbe:
    """Evaluates probes with an engine, at the given `draws` or else at random parameter values."""

    program: Program
    data: Mapping[str, Any]
    seed: int
    fallback: bool
    draws: Draws | None = None

    def points(self) -> Draws:
        """The few parameter values at which densities are measured."""
        return self.draws or self._points

    @cached_property
    def _points(self) -> Draws:
        """The random points of highest density. At distant ones, mass is lost to rounding."""
        evaluator = self._evaluator(to_stan(replace(self.program, generated_quantities=())), {})
        spreads = np.repeat(_SPREADS, _TRIES)[:, None]
        tried = spreads * np.random.default_rng(0).uniform(-1, 1, (len(spreads), evaluator.size))
        logs = np.nan_to_num(evaluator.log_densities(tried), nan=-np.inf, neginf=-np.inf)
        best = logs.reshape(-1, _TRIES).argmax(axis=1) + np.arange(0, len(logs), _TRIES)
        chosen = [k for k in dict.fromkeys([*best, *np.argsort(-logs)]) if np.isfinite(logs[k])]
        if len(chosen) < 2:
            raise UnmeasuredError
        with _unmeasured_on(EngineError):
            return evaluator.constrain(tried[chosen[:_POINTS]]) or {"": np.zeros(1)}

    def scattered(self) -> Draws:
        """Parameter values of every magnitude that meet the declared constraints."""
        program = replace(
            self.program, transformed_parameters=(), model=(), generated_quantities=()
        )
        evaluator, rng = self._evaluator(to_stan(program), {}), np.random.default_rng(0)
        spreads = np.geomspace(0.1, 1e6, _SCATTERED)[:, None]
        with _unmeasured_on(EngineError):
            return evaluator.constrain(spreads * rng.normal(size=(_SCATTERED, evaluator.size)))

    def build(self, code: str, data: Mapping[str, Any]) -> Run:
        """A function that returns the generated quantities of `code`, given extra `data`."""
        evaluator = self._evaluator(code, data)

        def run(draws: Draws) -> dict[str, Array]:
            with _unmeasured_on(EngineError):
                return evaluator.generate(draws).values

        return run

    def _evaluator(self, code: str, data: Mapping[str, Any]) -> engines.Evaluator:
        data = {**self.data, **data}
        with _unmeasured_on(DataError, EngineError, ProgramError):
            return engines.Evaluator(code, data, seed=self.seed, fallback=self.fallback)


@contextmanager
def _unmeasured_on(*errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors:
        raise UnmeasuredError from None
