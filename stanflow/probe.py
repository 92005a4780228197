"""Running a derivation's probes on the data at hand."""

from collections.abc import Mapping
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
    program: Program
    data: Mapping[str, Any]
    seed: int
    fallback: bool
    draws: Draws | None = None

    def points(self) -> Draws:
        return self.draws or self._points

    @cached_property
    def _points(self) -> Draws:
        """The likeliest of some random points, since far ones lose a law's mass to rounding."""
        evaluator = self._evaluator(to_stan(replace(self.program, generated_quantities=())), {})
        spreads = np.repeat(_SPREADS, _TRIES)[:, None]
        tried = spreads * np.random.default_rng(0).uniform(-1, 1, (len(spreads), evaluator.size))
        logs = np.nan_to_num(evaluator.log_densities(tried), nan=-np.inf, neginf=-np.inf)
        best = logs.reshape(len(_SPREADS), _TRIES).argmax(axis=1) + _TRIES * np.arange(
            len(_SPREADS)
        )
        chosen = [k for k in dict.fromkeys([*best, *np.argsort(-logs)]) if np.isfinite(logs[k])]
        if len(chosen) < 2:
            raise UnmeasuredError
        try:
            return evaluator.constrain(tried[chosen[:_POINTS]]) or {"": np.zeros(1)}
        except EngineError:
            raise UnmeasuredError from None

    def scattered(self) -> Draws:
        program = replace(
            self.program, transformed_parameters=(), model=(), generated_quantities=()
        )
        evaluator, rng = self._evaluator(to_stan(program), {}), np.random.default_rng(0)
        spreads = np.geomspace(0.1, 1e6, _SCATTERED)[:, None]
        try:
            return evaluator.constrain(spreads * rng.normal(size=(_SCATTERED, evaluator.size)))
        except EngineError:
            raise UnmeasuredError from None

    def build(self, code: str, data: Mapping[str, Any]) -> Run:
        evaluator = self._evaluator(code, data)

        def run(draws: Draws) -> dict[str, Array]:
            try:
                return evaluator.generate(draws, draws=len(next(iter(draws.values())))).values
            except EngineError:
                raise UnmeasuredError from None

        return run

    def _evaluator(self, code: str, data: Mapping[str, Any]) -> engines.Evaluator:
        try:
            return engines.Evaluator(
                code, {**self.data, **data}, seed=self.seed, fallback=self.fallback
            )
        except (DataError, EngineError, ProgramError):
            raise UnmeasuredError from None
