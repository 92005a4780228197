"""Draws from hand-written densities by numerical inversion of their distribution functions."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from stanflow.arrays import Array, count, take
from stanflow.derive.emit.simulators.probes import PROBE
from stanflow.derive.measure import quadrature
from stanflow.derive.measure.candidates import Candidates, UnmeasuredError
from stanflow.derive.result import HandWritten, Outcome, Refusal
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.refusals import cannot

WRITE_AN_RNG = "write its density as a function with a matching `_rng`, or define `y_rep` yourself"
_VALUES_AT_ONCE = 2_000_000
_REACH, _NODES, _FINE_NODES = 9.0, 161, 1281
_ENOUGH_DRAWS = 10  # to tell an unnormalised density from a draw beyond the grid's reach
_GRID_TOLERANCE, _SUM_TOLERANCE = 0.02, 1e-6


class Inversion:
    """Draws those observations of one outcome for which the derived simulator has no `_rng`.

    Rows with the same law are evaluated once. `law` gives each row's place among the distinct ones,
    to which `lower`, `upper` and `candidates` belong.
    """

    def __init__(self, problem: Problem, outcome: Outcome, written: HandWritten) -> None:
        self.problem, self.outcome, self.side = problem, outcome, written.side
        ends = terms.evaluate_once(problem, written.extents)
        lower, upper = (np.asarray(ends.get(PROBE + end, ())) for end in ("lower", "upper"))
        self.rows = np.flatnonzero(~np.isnan(lower))
        first, self.law = _distinct(ends, self.rows)
        self.lower, self.upper = lower.ravel()[first], upper.ravel()[first]
        if self.outcome.discrete:
            self.lower, self.upper = np.ceil(self.lower), np.floor(self.upper)
        at_rows = partial(Candidates, problem.probe, shape=lower.shape, rows=first)
        self.candidates = at_rows(written.candidates)
        self.tails = at_rows(written.tails) if written.tails else None
        self._tabulated, self._failures = 0, np.zeros(len(first))

    def fill(self, values: Array, draws: Mapping[str, Array], seed: int | None) -> Array:
        """`values` with those observations drawn, or their means if `seed` is None.

        They are NaN where the inversion fails.
        """
        flat, rng = values.reshape(len(values), -1).copy(), np.random.default_rng(seed)
        tables = len(self.lower if self.outcome.discrete else self.rows)
        step = 1 + _VALUES_AT_ONCE // max(1, _NODES * tables, len(self.rows))
        for first in range(0, len(flat) * bool(len(self.rows)), step):
            chunk = slice(first, first + step)
            given = take(draws, chunk) or {"": np.zeros(len(flat[chunk]))}
            uniforms = rng.uniform(size=(len(flat[chunk]), len(self.rows)))
            try:
                with np.errstate(all="ignore"):
                    invert = self._counts if self.outcome.discrete else self._reals
                    flat[chunk, self.rows] = invert(given, uniforms, means=seed is None)
            except UnmeasuredError:
                raise self._refuse("its density cannot be evaluated at other values") from None
        if self._tabulated >= _ENOUGH_DRAWS and np.any(self._failures > self._tabulated / 2):
            raise self._refuse("at most draws, the density of an observation does not add up to 1")
        return flat.reshape(values.shape)

    def tails_at(self, draws: Mapping[str, Array], values: Array) -> Array:
        """The chances `(draws, rows, values)` that those observations exceed these values."""
        step = 1 + _VALUES_AT_ONCE // (_NODES * len(values) * max(1, len(self.lower)))
        tails = self._count_tails if self.outcome.discrete else self._real_tails
        chunks = (take(draws, slice(k, k + step)) for k in range(0, count(draws), step))
        try:
            with np.errstate(all="ignore"):
                return np.concatenate([tails(chunk, values) for chunk in chunks])[:, self.law]
        except UnmeasuredError:
            raise self._refuse("its density cannot be evaluated at other values") from None

    def _real_tails(self, draws: Mapping[str, Array], values: Array) -> Array:
        lower, upper = self.lower[:, None], self.upper[:, None]
        inside = (lower < values) & (values < upper)
        if self.tails:  # outside the support, any value within it serves as a stand-in
            asked = np.where(inside, values, quadrature.Support(lower, upper).values(0 * lower)[0])
            tails = np.exp(self.tails.at_reals(draws, count(draws), asked))
            return np.where(inside, tails if self.side > 0 else 1 - tails, values <= lower)
        log_density = partial(self.candidates.at_reals, draws, count(draws))
        table = quadrature.tabulate(log_density, quadrature.Support(lower, upper), _REACH, _NODES)
        return np.where(
            np.abs(table.log_mass[..., None]) < _GRID_TOLERANCE, table.tail(values), np.nan
        )

    def _count_tails(self, draws: Mapping[str, Array], values: Array) -> Array:
        """One less the masses up to each value, which are summed downward from the largest."""
        below, top = np.zeros((count(draws), len(self.lower), len(values))), int(values.max())
        upper = np.minimum(self.upper, np.maximum(top, self.lower))
        for block in self.candidates.sweep(self.lower, upper, top, 3000 + abs(top)):
            masses = np.exp(block.log_masses(draws))
            below += np.einsum("srk,rkt->srt", masses, block.values[..., None] <= values)
        return 1 - below

    def _reals(self, draws: Mapping[str, Array], uniforms: Array, *, means: bool) -> Array:
        """Invert a continuous distribution function, by quadrature of its density.

        A tail function, if there is one, needs a tenth of the evaluations, but serves one row only.
        If all the draws are the same, one table serves them all.
        """
        support = quadrature.Support(self.lower[:, None], self.upper[:, None])
        if all(np.all(values == values[:1]) for values in draws.values()):
            draws = take(draws, slice(1))
        elif self.tails and not means and len(self.lower) == len(self.rows):
            log_tail = partial(self.tails.at_reals, draws, len(uniforms))
            quantiles = quadrature.invert_tail(log_tail, support, uniforms, self.side)
            if not np.isnan(quantiles).any():
                return quantiles
        log_density = partial(self.candidates.at_reals, draws, count(draws))
        for nodes in (_NODES, _FINE_NODES):
            table = quadrature.tabulate(log_density, support, _REACH, nodes)
            values = table.mean()[:, self.law] if means else table.of(self.law).quantile(uniforms)
            normalised = np.abs(table.log_mass) < _GRID_TOLERANCE
            if not (means and np.isnan(values[normalised[:, self.law]]).any()):
                self._tabulated += len(normalised)
                self._failures += (np.isfinite(table.log_mass) & ~normalised).sum(axis=0)
                return np.where(normalised[:, self.law], values, np.nan)
        raise self._no_mean()

    def _counts(self, draws: Mapping[str, Array], uniforms: Array, *, means: bool) -> Array:
        """Invert a discrete distribution by summing its masses, which may be done in any order."""
        observed = terms.observed(self.problem, self.outcome.name).ravel()[self.rows]
        cdf, moment = np.zeros((2, len(uniforms), len(self.lower)))
        drawn = np.full(uniforms.size, np.nan)
        draw, row = np.divmod(np.arange(0 if means else uniforms.size), len(self.rows))
        reach = 3000 + 3 * int(np.ptp(observed))
        for block in self.candidates.sweep(self.lower, self.upper, int(np.median(observed)), reach):
            is_waiting = (cdf < 1 - 1e-10).any(axis=1) & means
            is_waiting[draw] = True
            waiting = np.flatnonzero(is_waiting)
            if not len(waiting):
                break
            masses = np.exp(block.log_masses(take(draws, waiting)))
            running = cdf[waiting, :, None] + np.cumsum(masses, axis=-1)
            cdf[waiting] = running[..., -1]
            moment[waiting] += (masses * block.values).sum(axis=-1)
            law, goal = self.law[row], uniforms[draw, row]
            gap = cdf[draw, law] - goal
            new = gap >= 0
            table = (np.cumsum(is_waiting) - 1)[draw[new]] * len(self.lower) + law[new]
            steps = _first_reaching(running.reshape(-1, running.shape[-1]), table, goal[new])
            drawn[draw[new] * len(self.rows) + row[new]] = block.values[law[new], steps]
            draw, row = draw[gap < 0], row[gap < 0]
        if np.any(cdf > 1 + _SUM_TOLERANCE):
            why = f"the probabilities of an observation add up to {np.nanmax(cdf):.4g}, not to 1"
            raise self._refuse(why)
        if means and np.any(cdf < 1 - _SUM_TOLERANCE):
            raise self._no_mean()
        return (moment / cdf)[:, self.law] if means else drawn.reshape(uniforms.shape)

    def _no_mean(self) -> Exception:
        reason = f"the density of '{self.outcome.name}' has no mean, or none that can be integrated"
        remedy = "predict new observations instead, and summarise those"
        return self.problem.error(Refusal(self.outcome.span, reason, remedy))

    def _refuse(self, why: str) -> Exception:
        return cannot(self.problem, "simulate", self.outcome, why, WRITE_AN_RNG)


def _distinct(ends: Mapping[str, Array], rows: Array) -> tuple[Array, Array]:
    """The first of the `rows` with each law, in order, and the place of each row's among them."""
    if not len(rows):
        return rows, rows
    keys = [np.ravel(column)[rows] for column in ends.values()]
    unshared = np.where(np.ravel(ends[f"{PROBE}site"])[rows] > 0, -1, rows)
    _, first, law = np.unique([unshared, *keys], axis=1, return_index=True, return_inverse=True)
    first, law = np.unique(first[law.ravel()], return_inverse=True)
    return rows[first], law


def _first_reaching(tables: Array, chosen: Array, goals: Array) -> Array:
    """Where each `chosen` row of the rising `tables` first reaches its goal, by bisection."""
    width, flat = tables.shape[1], tables.ravel()
    start = place = chosen * width
    while width > 1:
        half = width // 2
        place = place + half * (flat[place + half - 1] < goals)
        width -= half
    return np.asarray(place - start)
