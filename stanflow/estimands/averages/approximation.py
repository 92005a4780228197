"""The choice between exact averages and approximate ones, and the error of the latter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stanflow.arrays import Array
from stanflow.estimands.averages.averaging import Averager
from stanflow.estimands.averages.means import Means
from stanflow.estimands.averages.subsets import TOLERANCE, from_subsets
from stanflow.estimands.rows.population import Population
from stanflow.estimands.rows.scenarios import Scenario
from stanflow.quantities.kinds import OutcomeLaw
from stanflow.wording import share

_SIMULATED_ROWS = (1000, 25_000)  # for each draw: at first, and at most
_SIMULATION_ERROR = 0.1  # of a posterior sd, which widens an interval by half a percent


@dataclass(frozen=True)
class Answer:
    """Draws, and the `error` of each element's if the `method` is approximate.

    That of a simulation is a root mean square. Any other is the largest at the tested draws, since
    a few extreme draws have most of it.
    """

    values: Array
    error: Array
    method: str = ""

    @property
    def relative_error(self) -> float:
        """The largest error in posterior sds, which are taken without what the error adds."""
        variance = np.maximum(self.values.var(axis=0) - self.error**2, 1e-4 * self.error**2)
        inexact = self.error > 0
        return float(np.max(self.error[inexact] / np.sqrt(variance[inexact]), initial=0))

    def part(self, which: int, parts: int) -> "Answer":
        """One of the equal parts of the last axis."""
        values, error = (np.split(x, parts, axis=-1)[which] for x in (self.values, self.error))
        return replace(self, values=values, error=error)

    def notes(self) -> tuple[str, ...]:
        if not self.method:
            return ()
        excess = np.hypot(1, self.relative_error) - 1
        widens = f", which widens an interval by up to {share(excess)}" if excess > 0.001 else ""
        error = f"A draw's error is about {np.nanmax(self.error):.1g}{widens}."
        return (f"The averages are found by {self.method}. {error}",)


def approximate(
    averager: Averager,
    law: OutcomeLaw,
    rows: Population,
    scenarios: Sequence[Scenario],
    combine: Callable[[Array], Array],
) -> Answer:
    """What `combine` makes of the averages. It is exact unless that is impossible or far slower."""
    sample = averager.certified(rows, scenarios)
    means = Means.choose(averager.predictors.problem, law, sample, averager.seed)
    if means.seed is None:
        if found := from_subsets(averager, means.at, rows, scenarios):
            error = np.abs(combine(found.tested) - combine(found.wanted)).max(axis=0)
            answer = Answer(combine(found.averages), error, found.method)
            if answer.relative_error <= TOLERANCE:  # a contrast may vary far less than its sides
                return answer
        values = combine(averager.average(means.at, rows, scenarios))
        return Answer(values, np.zeros(values.shape[1:]))

    def simulated(copies: int) -> Answer:
        streams = (replace(means, seed=averager.seed + k).at for k in (1, 2))
        a, b = (combine(averager.average(at, rows.repeated(copies), scenarios)) for at in streams)
        return Answer((a + b) / 2, _distance(a, b) / 2, "simulation, since no formula gives them")

    least, most = (-(-limit // (len(rows) * len(scenarios))) for limit in _SIMULATED_ROWS)
    first = simulated(least)
    copies = min(int(least * (first.relative_error / _SIMULATION_ERROR) ** 2), most)
    return simulated(copies) if copies > least else first


def _distance(first: Array, second: Array) -> Array:
    """The root mean square difference between two versions of each element's draws."""
    return np.asarray(np.sqrt(np.mean((first - second) ** 2, axis=0)))
