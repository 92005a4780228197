"""Draws from laws that are written by hand, by inverting their distribution functions."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from stanflow.arrays import Array, count, take
from stanflow.derive.emit.simulators.probes import PROBE
from stanflow.derive.measure import quadrature
from stanflow.derive.measure.candidates import Candidates, UnmeasuredError
from stanflow.derive.result import HandWritten, Refusal
from stanflow.problem import Problem
from stanflow.quantities import terms

_VALUES_AT_ONCE = 2_000_000
_REACH, _NODES, _FINE_NODES = 9.0, 161, 1281
_ENOUGH_DRAWS = 10  # to tell a law that is no density from a draw that is out of the grid's reach
_GRID_TOLERANCE, _SUM_TOLERANCE = 0.02, 1e-6


class Inversion:
    """The observations of one outcome that the derived simulator leaves out."""

    def __init__(self, problem: Problem, written: HandWritten) -> None:
        self.problem, self.outcome = (
            problem,
            next(o for o in problem.outcomes if o.name == written.outcome),
        )
        ends = terms.evaluate_once(problem, written.extents)
        lower, upper = (np.asarray(ends.get(PROBE + end, ())) for end in ("lower", "upper"))
        self.rows = np.flatnonzero(~np.isnan(lower))
        self.lower, self.upper = lower.ravel()[self.rows], upper.ravel()[self.rows]
        if self.outcome.discrete:
            self.lower, self.upper = np.ceil(self.lower), np.floor(self.upper)
        self.candidates = Candidates(problem.probe, written.candidates, lower.shape, self.rows)
        self.tails = written.tails and Candidates(
            problem.probe, written.tails, lower.shape, self.rows
        )
        self.side = written.side
        self._measures, self._failures = 0, np.zeros(len(self.rows))

    def fill(self, values: Array, draws: Mapping[str, Array], seed: int | None) -> Array:
        """`values` with draws in those places, or with no `seed` means; NaN where that fails."""
        flat, rng = values.reshape(len(values), -1).copy(), np.random.default_rng(seed)
        step = 1 + _VALUES_AT_ONCE // (_NODES * max(1, len(self.rows)))
        for first in range(0, len(flat) * bool(len(self.rows)), step):
            chunk = slice(first, first + step)
            given = take(draws, chunk) or {"": np.zeros(len(flat[chunk]))}
            chances = rng.uniform(size=(len(flat[chunk]), len(self.rows)))
            try:
                with np.errstate(all="ignore"):
                    invert = self._counts if self.outcome.discrete else self._reals
                    flat[chunk, self.rows] = invert(given, chances, means=seed is None)
            except UnmeasuredError:
                raise self._refuse("its density cannot be evaluated at other values") from None
        if self._measures >= _ENOUGH_DRAWS and np.any(self._failures > self._measures / 2):
            raise self._refuse("at most draws, the density of an observation does not add up to 1")
        return flat.reshape(values.shape)

    def _reals(self, draws: Mapping[str, Array], chances: Array, *, means: bool) -> Array:
        """A tail takes a tenth of the evaluations, and one table serves a draw that is repeated."""
        support = quadrature.Support(self.lower[:, None], self.upper[:, None])
        if all(np.all(values == values[:1]) for values in draws.values()):
            draws = take(draws, slice(1))
        elif self.tails and not means:
            log_tail = partial(self.tails.at_reals, draws, len(chances))
            found = quadrature.invert_tail(log_tail, support, chances, self.side)
            if not np.isnan(found).any():
                return found
        log_density = partial(self.candidates.at_reals, draws, count(draws))
        for nodes in (_NODES, _FINE_NODES):
            table = quadrature.tabulate(log_density, support, _REACH, nodes)
            values = table.mean() if means else table.quantile(chances)
            measured = np.abs(table.log_mass) < _GRID_TOLERANCE
            if not (means and np.isnan(values[measured]).any()):
                self._measures += len(measured)
                self._failures += (np.isfinite(table.log_mass) & ~measured).sum(axis=0)
                return np.where(measured, values, np.nan)
        raise self._no_mean()

    def _counts(self, draws: Mapping[str, Array], chances: Array, *, means: bool) -> Array:
        """The values are taken in the order of the sweep, which does as well as any other order."""
        observed = terms.observed(self.problem, self.outcome.name).ravel()[self.rows]
        goal = np.full_like(chances, 1 - 1e-10) if means else chances
        below, moment, drawn = np.zeros_like(goal), np.zeros_like(goal), np.full_like(goal, np.nan)
        reach = 3000 + 3 * int(np.ptp(observed))
        for block in self.candidates.sweep(self.lower, self.upper, int(np.median(observed)), reach):
            waiting = np.flatnonzero((below < goal).any(axis=1))
            if not len(waiting):
                break
            masses = np.exp(block.log_masses(take(draws, waiting)))
            passed = below[waiting, :, None] + np.cumsum(masses, axis=-1)
            reached = passed >= goal[waiting, :, None]
            is_new = reached[..., -1] & np.isnan(drawn[waiting])
            drawn[waiting] = np.where(
                is_new, block.values[:, 0] + reached.argmax(-1), drawn[waiting]
            )
            below[waiting] = passed[..., -1]
            moment[waiting] += (masses * block.values).sum(axis=-1)
        if np.any(below > 1 + _SUM_TOLERANCE):
            total = np.nanmax(below)
            raise self._refuse(
                f"the probabilities of an observation add up to {total:.4g}, not to 1"
            )
        if means and np.any(below < 1 - _SUM_TOLERANCE):
            raise self._no_mean()
        return moment / below if means else drawn

    def _no_mean(self) -> Exception:
        reason = f"the density of '{self.outcome.name}' has no mean, or none that can be integrated"
        remedy = "predict new observations instead, and summarise those"
        return self.problem.error(Refusal(self.outcome.span, reason, remedy))

    def _refuse(self, why: str) -> Exception:
        remedy = (
            "write its density as a function with a matching `_rng`, or define `y_rep` yourself"
        )
        reason = f"cannot simulate '{self.outcome.name}': {why}"
        return self.problem.error(Refusal(self.outcome.span, reason, remedy))
