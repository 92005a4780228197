"""The terms of the density at given parameters: log prior, log-likelihood and Jacobian."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from stanflow.arrays import Array, Draws, count, take
from stanflow.derive.result import Outcome, Refusal
from stanflow.problem import Problem

VALUES_AT_ONCE = 8_000_000
_DRAWS_AT_ONCE = 200  # small arrays are reused and stay in the processor's cache


@dataclass(frozen=True)
class Layout:
    """An outcome's values, and what each term of its pointwise log-likelihood stands for.

    `scaled` holds the values on the scale that the model describes, such as log(y). The other
    arrays have the shape of the log-likelihood. Adding `log_jacobian` to a term gives the log
    density of the outcome itself. `sites` counts the statements that describe an observation.
    `censored` is -1 or 1 where a term is a left or right tail probability, and `mass` is true where
    it is a probability and not a density. `weight` multiplies the term. A tail for which `mass` is
    false has another term beside it, such as a hazard, so it is not known whether that observation
    is censored.
    """

    observed: Array
    scaled: Array
    sites: Array
    log_jacobian: Array
    censored: Array
    mass: Array
    weight: Array

    @property
    def modelled(self) -> Array:
        """Which observations have a term."""
        return np.asarray(self.sites > 0)

    @property
    def counted(self) -> Array:
        """Which observations have a term, and a weight other than 0."""
        return np.asarray(self.modelled & (self.weight != 0))


@dataclass(frozen=True)
class Totals:
    """The log prior `(draws, statements)` and log-likelihood `(draws,)`, constants included."""

    prior: Array
    likelihood: Array


def spaced(length: int, most: int) -> Array:
    """At most `most` evenly spaced indices below `length`, the first and last among them."""
    return np.unique(np.linspace(0, length - 1, most).astype(int))


def evaluate_once(problem: Problem, code: str | Refusal) -> dict[str, Array]:
    """The outputs of a derived program that do not depend on the parameters."""
    evaluator = problem.evaluator(code)
    points = np.random.default_rng(0).uniform(-1, 1, (1, evaluator.size))
    values = evaluator.constrain(points, generated=True)
    return {name: values[name][0] for name in evaluator.generated}


def is_covered(problem: Problem, coverage: str | Refusal) -> bool:
    """Whether the `coverage` program counts exactly one prior for each element that is drawn."""
    return all(np.all(times == 1) for times in evaluate_once(problem, coverage).values())


def layout(problem: Problem) -> dict[str, Layout]:
    """The layout of each outcome, by name."""
    code = problem.require(problem.derivation.layout)

    def read() -> dict[str, Layout]:
        regular = all(outcome.regular for outcome in problem.outcomes)
        values = {} if regular else evaluate_once(problem, code)
        return {outcome.name: _layout(problem, outcome, values) for outcome in problem.outcomes}

    return problem.cache.get("layout", read)


def observed(problem: Problem, name: str) -> Array:
    """An outcome's values, whether they are given or computed in `transformed data`."""
    given = name in problem.data
    return np.asarray(problem.data[name]) if given else layout(problem)[name].observed


def with_values(problem: Problem, values: Mapping[str, Array]) -> Problem:
    """The problem with other `values` for some data variables, in their declared shape and type."""
    data = {}
    for name, value in values.items():
        value = value.reshape(observed(problem, name).shape)
        value = value.astype(int) if problem.declarations[name].type.name == "int" else value
        data[name] = value if value.ndim else value.item()
    return problem.with_data(**data)


def _layout(problem: Problem, outcome: Outcome, values: Mapping[str, Array]) -> Layout:
    stem = problem.derivation.prefix + outcome.name
    observed = np.asarray(problem.data.get(outcome.name, values.get(f"{stem}_start", ())))
    if outcome.is_integer:
        observed = observed.astype(int)
    units = observed.shape[: observed.ndim - outcome.unit_rank]

    def part(ending: str, default: float) -> Array:
        return np.array(np.broadcast_to(values.get(f"{stem}_{ending}", default), units))

    sites = part("count", 1)
    if isinstance(problem.derivation.pointwise, Refusal) and not sites.any():
        sites = np.ones(units)
    return Layout(
        observed,
        values.get(f"{stem}_scaled", observed),
        sites.astype(int),
        part("log_jacobian", 0),
        part("censored_side", 0).astype(int),
        np.asarray((sites > 0) & (outcome.discrete | (part("densities", 1) == 0))),
        part("weight", 1) if outcome.weighted else np.ones(units),
    )


def totals(problem: Problem, draws: Mapping[str, Array]) -> Totals:
    """The log prior and the total log-likelihood at each draw."""
    derivation = problem.derivation
    values = problem.evaluator(derivation.totals).generate(draws).values
    prior = values[f"{derivation.prefix}log_prior"][:, : len(derivation.priors)]
    return Totals(prior, values[f"{derivation.prefix}log_lik"])


def log_jacobian(problem: Problem, points: Array) -> Array:
    """The log Jacobian of the parameters' declared constraints, at unconstrained points."""
    return problem.evaluator(problem.derivation.jacobian).log_densities(points)


def pointwise(problem: Problem, draws: Mapping[str, Array], *, on: Problem | None = None) -> Draws:
    """Each outcome's log-likelihood, `(draws, ...)`; zero where an element has no term.

    If `on` is given, the terms are evaluated on its data. It must be the same problem with other
    values for the outcomes, and its own layout is then never computed.
    """
    source = on or problem
    evaluator = source.cache.get("pointwise", lambda: source.evaluator(source.derivation.pointwise))
    values = evaluator.generate(draws).values
    prefix = problem.derivation.prefix
    return {
        name: values.get(f"{prefix}{name}_log_lik", np.zeros((count(draws), *shape.sites.shape)))
        for name, shape in layout(problem).items()
    }


def observations(problem: Problem) -> list[tuple[str, Array]]:
    """Each outcome with the flat indices of its observations that have a term."""
    return [(name, np.flatnonzero(shape.modelled)) for name, shape in layout(problem).items()]


def pointwise_blocks(
    problem: Problem, draws: Mapping[str, Array], *, size: int = 500, which: Array | None = None
) -> Iterator[Array]:
    """The log-likelihood of the observations `which` (sorted) or of all, in `(draws, size)` blocks.

    It is computed draw by draw but needed observation by observation, so a matrix that does not fit
    in memory is transposed through a temporary file.
    """
    problem.require(problem.derivation.pointwise)
    widths = [shape.sites.size for shape in layout(problem).values()]
    starts = np.cumsum([0, *widths])
    columns = np.concatenate([at + starts[k] for k, (_, at) in enumerate(observations(problem))])
    columns = columns if which is None else columns[which]
    wanted, total = len(columns), count(draws)
    step = min(1 + VALUES_AT_ONCE // max(1, sum(widths)), _DRAWS_AT_ONCE)
    chunks = [slice(first, min(first + step, total)) for first in range(0, total, step)]

    def rows(chunk: slice) -> Array:
        flat = [v.reshape(len(v), -1) for v in pointwise(problem, take(draws, chunk)).values()]
        whole = np.hstack(flat) if len(flat) > 1 else flat[0]
        return whole if wanted == sum(widths) else whole[:, columns]

    with tempfile.SpooledTemporaryFile(max_size=16 * VALUES_AT_ONCE) as file:
        if total * wanted > 2 * VALUES_AT_ONCE:
            file.rollover()
        for chunk in chunks:
            values = rows(chunk)
            for first in range(0, wanted, size):
                file.write(np.ascontiguousarray(values[:, first : first + size]).data)
        for first in range(0, wanted, size):
            width = min(size, wanted - first)
            block = np.empty((total, width))
            for chunk in chunks:
                length = chunk.stop - chunk.start
                file.seek(8 * (chunk.start * wanted + first * length))
                file.readinto(block[chunk].data)
            yield block


def selected(problem: Problem, which: Array) -> Callable[[Mapping[str, Array]], Array]:
    """A function of draws that gives the terms `(draw, observation)` of the observations `which`.

    It builds a program of its own, which pays only if they are few among many.
    """
    slots = np.zeros(sum(len(indices) for _, indices in observations(problem)), int)
    slots[which] = np.arange(1, len(which) + 1)
    prefix = problem.derivation.prefix
    data = _by_outcome(problem, "slot", slots, 0) | {f"{prefix}selected": len(which)}
    evaluator = problem.with_data(**data).evaluator(problem.derivation.selected)
    return lambda draws: evaluator.generate(draws, draws=count(draws)).values[f"{prefix}log_lik"]


def masked(problem: Problem, keep: Array) -> tuple[str, dict[str, Any]]:
    """The program and data in which only the observations marked in `keep` count."""
    code = problem.require(problem.derivation.masked)
    return code, problem.data | _by_outcome(problem, "keep", keep, 1)


def _by_outcome(problem: Problem, ending: str, values: Array, elsewhere: int) -> dict[str, Any]:
    """An integer for each observation, as data in the shape of each outcome."""
    data, first = {}, 0
    for name, indices in observations(problem):
        part = np.full(layout(problem)[name].sites.shape, elsewhere)
        part.flat[indices] = values[first : first + len(indices)]
        data[f"{problem.derivation.prefix}{name}_{ending}"] = part if part.ndim else int(part)
        first += len(indices)
    return data
