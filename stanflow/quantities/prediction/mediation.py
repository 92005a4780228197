"""Draws and expected values at new rows, through any mediators that the rows lack."""

from collections.abc import Iterator, Mapping

import numpy as np

from stanflow.arrays import Array, Draws, take
from stanflow.derive.result import Refusal
from stanflow.errors import DataError
from stanflow.problem import Problem
from stanflow.quantities.kinds import laws
from stanflow.quantities.prediction.certificate import few
from stanflow.quantities.prediction.mediators import Chain
from stanflow.quantities.prediction.new_rows import NewRows
from stanflow.quantities.replicates.expectation import Expectation
from stanflow.quantities.replicates.simulate import Simulated, Simulator

_TRIALS = 6


def drawn(fitted: Problem, new: NewRows, seed: int) -> Simulated:
    """New observations. Those of a mediator that is given are its own, and feed nothing."""
    known = laws(fitted)
    made = Simulator(new.problem, fitted=known).draw(new.draws, seed=seed)
    if new.chain is None:
        return made
    chained = {outcome.name: known[outcome.name] for outcome in new.chain.problem.outcomes}
    simulator = Simulator(new.chain.problem, forward=True, fitted=chained)
    rest = simulator.draw(new.draws, seed=seed + 2)
    if len(chained) == len(known):
        return rest
    return Simulated(made.values | rest.values, made.failed | rest.failed, made.error or rest.error)


def expected(fitted: Problem, new: NewRows, seed: int) -> Simulated:
    """An expected value that is linear in the mediators is that at their own expected values."""
    if new.chain is None:
        return Expectation(new.problem, laws(fitted)).at(new.draws)
    sample = drawn(fitted, new, seed)
    if sample.failed.all():
        return sample
    possible = {name: sample.values[name][~sample.failed] for name in new.chain.drawn}
    plane = _Plane(fitted, new, new.chain, possible)
    plane.require_exact(possible)
    values: Draws = {}
    means: Draws = {}
    for name in new.chain.parents:
        law, values[name] = laws(fitted)[name], plane.at(name, means, plane.corners)
        means[name] = values[name] @ law.codes if law.is_categorical else values[name]
    values = {name: values[name] for name in laws(fitted)}
    return Simulated(values, plane.failed, plane.error)


class _Plane:
    """The expected values as linear functions of the mediators, over all that these may be.

    `corners` has them with every mediator `low`, under the key "", and with each in turn `high`.
    """

    def __init__(self, fitted: Problem, new: NewRows, chain: Chain, possible: Draws) -> None:
        self.fitted, self.new, self.parents = fitted, new, chain.parents
        known = laws(fitted)
        for name, own in self.parents.items():
            if any(possible[m].ndim != 2 or known[m].circle or known[name].circle for m in own):
                raise self._inexact(name)
        self.low = {m: np.minimum(v.min(axis=0), fitted.data[m].min()) for m, v in possible.items()}
        self.high = {
            m: np.maximum(v.max(axis=0), fitted.data[m].max()) for m, v in possible.items()
        }
        for name, tested in chain.tested.items():
            if not all(self._has_two_values(m) for m in tested):
                raise self._inexact(name)
        points = {"": self.low} | {m: self.low | {m: self.high[m]} for m in possible}
        made = {key: self._given(point, new.draws) for key, point in points.items()}
        self.corners = {key: own.values for key, own in made.items()}
        self.failed = np.any([own.failed for own in made.values()], axis=0)
        self.error = max(own.error for own in made.values())

    def _has_two_values(self, mediator: str) -> bool:
        """Any function of such a mediator is linear in it."""
        whole = laws(self.fitted)[mediator].outcome.discrete
        return whole and bool(np.all(self.high[mediator] - self.low[mediator] <= 1))

    def at(self, name: str, mediators: Mapping[str, Array], corners: Mapping[str, Draws]) -> Array:
        start = result = corners[""][name]
        for m in self.parents[name]:
            width = self.high[m] - self.low[m]
            share = (mediators[m] - self.low[m]) / np.where(width > 0, width, 1)
            share = share.reshape(*share.shape, *(1,) * (start.ndim - share.ndim))
            result = result + share * (corners[m][name] - start)
        return result

    def require_exact(self, possible: Draws) -> None:
        corners = {key: few(values) for key, values in self.corners.items()}
        for trial in self._trials(possible):
            found = self._given(trial, few(self.new.draws)).values
            for name in self.parents:
                wanted = self.at(name, {m: value[None] for m, value in trial.items()}, corners)
                size = np.max([np.abs(corner[name]) for corner in corners.values()], axis=0)
                if not np.all(np.abs(found[name] - wanted) <= 1e-8 * (size + np.abs(wanted))):
                    raise self._inexact(name)

    def _trials(self, possible: Draws) -> Iterator[Draws]:
        """The far corner, the middle, and some values that were drawn."""
        yield self.high
        middle = {m: (self.low[m] + self.high[m]) / 2 for m in possible}
        yield {m: value.astype(self.fitted.data[m].dtype) for m, value in middle.items()}
        for k in np.linspace(0, min(map(len, possible.values())) - 1, _TRIALS).astype(int):
            yield take(possible, k)

    def _given(self, mediators: Draws, draws: Draws) -> Simulated:
        typed = {m: value.astype(self.fitted.data[m].dtype) for m, value in mediators.items()}
        try:
            return Expectation(self.new.problem.with_data(**typed), laws(self.fitted)).at(draws)
        except DataError:  # a drawn value lies outside its declared bounds
            raise self._inexact(max(self.parents, key=lambda n: len(self.parents[n]))) from None

    def _inexact(self, name: str) -> Exception:
        listed = ", ".join(map(repr, self.parents[name] or self.low))
        reason = (
            f"cannot give the expected value of '{name}': it is not linear in {listed}, which the "
            "new rows lack"
        )
        remedy = f"give {listed} in the new rows, or predict new observations and average those"
        return self.fitted.error(Refusal(laws(self.fitted)[name].outcome.span, reason, remedy))
