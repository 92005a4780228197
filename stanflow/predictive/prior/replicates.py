"""Data sets simulated from the priors, and the statistics that the check keeps of them."""

from dataclasses import dataclass

import numpy as np

from stanflow.arrays import Array, Draws, count, spaced
from stanflow.predictive.observed import Observed
from stanflow.predictive.replicates.streaming import complete, stream
from stanflow.predictive.statistics import Comparison
from stanflow.problem import Problem

_QUANTILES = 200
_SAMPLE = ("data", "quantiles")


@dataclass(frozen=True, eq=False)
class PriorReplicates:
    """The statistics of one outcome's replicates, which come from the prior draws `rows`.

    `linked` holds the statistics that are tested, on the link scale. `sample` holds evenly spaced
    quantiles of each replicate. Unless it `has_data`, the values in `observed` are placeholders,
    and each statistic's observed value is NaN.
    """

    observed: Observed
    statistics: dict[str, Comparison]
    linked: dict[str, Comparison]
    sample: Array
    rows: Array
    has_data: bool = True


def simulate(
    problem: Problem, parameters: Draws, outcomes: list[Observed], wanted: int, seed: int
) -> tuple[dict[str, PriorReplicates], Array, str]:
    """The outcomes' statistics, the draws that gave no replicate, and the first error message."""
    if not outcomes:
        return {}, np.empty(0, int), ""
    rows, summaries, succeeded, error = spaced(count(parameters), wanted), [], [], ""
    for _, block in stream(problem, parameters, rows, seed=seed + 1, forward=True):
        values = {o: o.select(block.values[o.outcome.name]) for o in outcomes}
        succeeded.append(good := complete(values.values()))
        error = error or block.error
        with np.errstate(over="ignore", invalid="ignore"):
            summaries.append({o: _summarise(o, y[good]) for o, y in values.items()})
    good, results = np.concatenate(succeeded), {}
    for observed in outcomes if good.sum() > 1 else ():
        data = _summarise(observed, observed.values[None])
        has_data = observed.outcome.name not in problem.binding.absent
        joined = {key: np.concatenate([each[observed][key] for each in summaries]) for key in data}
        shown, linked = (
            {
                name: statistic.compare(data[scale, name][0], joined[scale, name])
                if has_data
                else Comparison(np.nan, joined[scale, name])
                for name, statistic in observed.measures.statistics.items()
                if (scale, name) in data
            }
            for scale in ("data", "link")
        )
        result = PriorReplicates(observed, shown, linked, joined[_SAMPLE], rows[good], has_data)
        results[observed.outcome.name] = result
    return results, rows[~good], error


def quantiles(values: Array) -> Array:
    """Evenly spaced quantiles of each data set, which stand in for all its values."""
    size = int(np.prod(values.shape[1:]))
    ordered = np.sort(values.reshape(len(values), size))
    kept = min(size, _QUANTILES)
    return ordered[:, ((np.arange(kept) + 0.5) * size / kept).astype(int)]


def _summarise(observed: Observed, y: Array) -> dict[tuple[str, str], Array]:
    """Each data set's quantiles, and its statistics on the "data" scale and on the "link" scale."""
    measures = observed.measures
    link, statistics = measures.link(y), measures.statistics
    tested = [name for name in measures.prior_tested if name != "sd" or not observed.single]
    prior_plotted = [
        name for name in measures.prior_plotted if name == "mean" or not observed.single
    ]
    summary = {("data", name): statistics[name].of(y) for name in {*tested, *prior_plotted}}
    for name in tested:
        summary["link", name] = summary["data", name] if y is link else statistics[name].of(link)
    return summary | {_SAMPLE: quantiles(y)}
