"""Coverage, the CRPS and the Brier score of held-out values (Gneiting and Raftery 2007).

All are sums over draws, so the draws go by in blocks.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stanflow.arrays import Array, count, take
from stanflow.comparison.held_out.rows import HeldOut
from stanflow.errors import NotDerivableError
from stanflow.predictive.replicates.streaming import blocks, one_per_draw, stream
from stanflow.quantities.kinds import Kind, OutcomeLaw, laws
from stanflow.quantities.replicates.expectation import Expectation


def measures(held: HeldOut, name: str, positions: Array, seed: int) -> dict[str, float]:
    """The measures that suit an outcome, each a mean over its observations at `positions`."""
    law, here, layout = laws(held.fitted)[name], laws(held.problem)[name], held.layouts[name]
    if here.outcome.censored:
        raise NotDerivableError("it is censored")
    observed = layout.observed.reshape(layout.sites.size, -1)[positions]
    if law.is_categorical:
        each = {"brier": np.square(_misses(held, law, positions, observed)).sum(axis=1)}
    elif law.kind == here.kind == Kind.BINARY and not held.earlier_rows:
        coded = replace(law, kind=Kind.NOMINAL, codes=(0, 1))
        each = {"brier": np.square(_misses(held, coded, positions, observed)[:, 1])}
    else:
        each = _of_amounts(held, law, positions, observed, seed)
        each = {"brier": each["crps"]} if law.kind == here.kind == Kind.BINARY else each
    weights = np.ravel(layout.weight)[positions]
    return {key: float(np.average(values, weights=weights)) for key, values in each.items()}


def _misses(held: HeldOut, law: OutcomeLaw, positions: Array, observed: Array) -> Array:
    """Each label's predictive probability, less 1 for the label that was observed."""
    name, total = law.outcome.name, count(held.draws)
    if held.earlier_rows and "likelihood" in law.outcome.feeds:
        raise NotDerivableError("its labels depend on earlier ones")
    expectation, sums = Expectation(held.problem, {name: law}), np.zeros(len(law.codes))
    for block in blocks(held.problem, np.arange(total)):
        chances = expectation.at(take(held.draws, block)).values[name]
        sums = sums + chances.sum(axis=0).reshape(-1, len(law.codes))[positions]
    return np.asarray(sums / total - (observed == np.array(law.codes)))


def _of_amounts(
    held: HeldOut, law: OutcomeLaw, positions: Array, observed: Array, seed: int
) -> dict[str, Array]:
    """CRPS = E|X - y| - E|X - X'| / 2, where X' is the replicate before X in a shuffled order.

    Intervals are central and closed. Angles are measured the short way round.
    """
    name, total, circle = law.outcome.name, one_per_draw(held.draws), law.circle
    order = np.random.default_rng(seed).permutation(total)

    def replicates() -> Iterator[Array]:
        for block, drawn in stream(held.problem, held.draws, order, seed=seed, scaled=False):
            if drawn.failed.any():
                raise NotDerivableError(f"some draws could not be simulated ({drawn.error})")
            yield drawn.values[name].reshape(len(block), -1, observed.shape[1])[:, positions]

    def distance(gaps: Array) -> Array:
        return np.asarray(np.abs(circle.turn(gaps) if circle else gaps))

    if circle:
        centre = circle.direction(np.sum([circle.vectors(y).sum(0) for y in replicates()], 0))
        observed = circle.near(observed, centre)
    sums, last = np.zeros((4, *observed.shape)), np.empty((0, *observed.shape))
    for y in replicates():
        y = circle.near(y, centre) if circle else y
        steps, last = np.diff(y, axis=0, prepend=last), y[-1:]
        parts = distance(y - observed), distance(steps), y <= observed, y >= observed
        sums += [part.sum(axis=0) for part in parts]
    error, spread, at_most, at_least = sums
    tail = np.minimum(at_most, at_least) / total
    return {
        "within_50": np.mean(tail >= 0.25, axis=1),
        "within_95": np.mean(tail >= 0.025, axis=1),
        "crps": np.mean(error / total - spread / (2 * max(total - 1, 1)), axis=1),
    }
