"""Draws and expected values at new rows, through any mediators that the rows lack."""

from collections.abc import Iterator, Mapping

import numpy as np

from stanflow.arrays import Array, Draws, take
from stanflow.engines import Generated
from stanflow.errors import DataError
from stanflow.problem import Problem
from stanflow.quantities.kinds import laws
from stanflow.quantities.prediction.certificate import few_draws
from stanflow.quantities.prediction.mediators import Chain
from stanflow.quantities.prediction.new_rows import NewRows
from stanflow.quantities.refusals import cannot
from stanflow.quantities.replicates.expectation import Expectation
from stanflow.quantities.replicates.simulate import Simulator

_DRAWN_POINTS = 6


def drawn(fitted: Problem, new: NewRows, seed: int) -> Generated:
    """Draw new observations.

    A mediator that the rows give is drawn too, but the other outcomes depend on its given value.
    """
    kinds = laws(fitted)
    direct = Simulator(new.problem, fitted=kinds).draw(new.draws, seed=seed)
    if new.chain is None:
        return direct
    chained = {outcome.name: kinds[outcome.name] for outcome in new.chain.problem.outcomes}
    simulator = Simulator(new.chain.problem, forward=True, fitted=chained)
    rest = simulator.draw(new.draws, seed=seed + 2)
    if len(chained) == len(kinds):
        return rest
    failed = direct.failed | rest.failed
    return Generated(direct.values | rest.values, failed, direct.error or rest.error)


def expected(fitted: Problem, new: NewRows, seed: int) -> Generated:
    """Expected values, by E[f(m)] = f(E[m]), which holds if f is linear in the mediators m."""
    if new.chain is None:
        return Expectation(new.problem, laws(fitted)).at(new.draws)
    sample = drawn(fitted, new, seed)
    if sample.failed.all():
        return sample
    possible = {name: sample.values[name][~sample.failed] for name in new.chain.drawn}
    linear = _LinearMeans(fitted, new, new.chain, possible)
    linear.require_linear(possible)
    values: Draws = {}
    means: Draws = {}
    for name in new.chain.parents:
        law, values[name] = laws(fitted)[name], linear.at(name, means, linear.corners)
        means[name] = values[name] @ law.codes if law.is_categorical else values[name]
    values = {name: values[name] for name in laws(fitted)}
    return Generated(values, linear.failed, linear.error)


class _LinearMeans:
    """The expected values as linear functions of the mediators, over the range these can take.

    `corners` holds the expected values with every mediator `low`, under the key "", and with each
    mediator in turn `high`, under its name.
    """

    def __init__(self, fitted: Problem, new: NewRows, chain: Chain, possible: Draws) -> None:
        self.fitted, self.new, self.parents = fitted, new, chain.parents
        kinds = laws(fitted)
        for name, parents in self.parents.items():
            if any(possible[m].ndim != 2 or kinds[m].circle or kinds[name].circle for m in parents):
                raise self._not_linear(name)
        self.low, self.high = {}, {}
        for mediator, values in possible.items():
            self.low[mediator] = np.minimum(values.min(axis=0), fitted.data[mediator].min())
            self.high[mediator] = np.maximum(values.max(axis=0), fitted.data[mediator].max())
        for name, tested in chain.tested.items():
            if not all(self._has_two_values(m) for m in tested):
                raise self._not_linear(name)
        points = {"": self.low} | {m: self.low | {m: self.high[m]} for m in possible}
        results = {key: self._given(point, new.draws) for key, point in points.items()}
        self.corners = {key: corner.values for key, corner in results.items()}
        self.failed = np.any([corner.failed for corner in results.values()], axis=0)
        self.error = max(corner.error for corner in results.values())

    def _has_two_values(self, mediator: str) -> bool:
        """Whether it takes only two values, so that any function of it is linear."""
        whole = laws(self.fitted)[mediator].outcome.discrete
        return whole and bool(np.all(self.high[mediator] - self.low[mediator] <= 1))

    def at(self, name: str, mediators: Mapping[str, Array], corners: Mapping[str, Draws]) -> Array:
        """The expected value of `name`, interpolated between the corners."""
        start = result = corners[""][name]
        for m in self.parents[name]:
            width = self.high[m] - self.low[m]
            share = (mediators[m] - self.low[m]) / np.where(width > 0, width, 1)
            share = share.reshape(*share.shape, *(1,) * (start.ndim - share.ndim))
            result = result + share * (corners[m][name] - start)
        return result

    def require_linear(self, possible: Draws) -> None:
        """Refuse unless the interpolation equals the true expected values at some test points."""
        corners = {key: few_draws(values) for key, values in self.corners.items()}
        for point in self._test_points(possible):
            exact = self._given(point, few_draws(self.new.draws)).values
            for name in self.parents:
                linear = self.at(name, {m: value[None] for m, value in point.items()}, corners)
                size = np.max([np.abs(corner[name]) for corner in corners.values()], axis=0)
                if not np.all(np.abs(exact[name] - linear) <= 1e-8 * (size + np.abs(linear))):
                    raise self._not_linear(name)

    def _test_points(self, possible: Draws) -> Iterator[Draws]:
        """The test points: the far corner, the middle, and some values that were drawn."""
        yield self.high
        middle = {m: (self.low[m] + self.high[m]) / 2 for m in possible}
        yield {m: value.astype(self.fitted.data[m].dtype) for m, value in middle.items()}
        for k in np.linspace(0, min(map(len, possible.values())) - 1, _DRAWN_POINTS).astype(int):
            yield take(possible, k)

    def _given(self, mediators: Draws, draws: Draws) -> Generated:
        """The expected values given these values of the mediators."""
        typed = {m: value.astype(self.fitted.data[m].dtype) for m, value in mediators.items()}
        try:
            return Expectation(self.new.problem.with_data(**typed), laws(self.fitted)).at(draws)
        except DataError:  # a drawn value lies outside its declared bounds
            raise self._not_linear(max(self.parents, key=lambda n: len(self.parents[n]))) from None

    def _not_linear(self, name: str) -> Exception:
        listed = ", ".join(map(repr, self.parents[name] or self.low))
        why = f"it is not linear in {listed}, which the new rows lack"
        remedy = f"give {listed} in the new rows, or predict new observations and average those"
        outcome = laws(self.fitted)[name].outcome
        return cannot(self.fitted, "give the expected value of", outcome, why, remedy)
