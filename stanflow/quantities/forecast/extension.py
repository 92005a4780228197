"""The fitted program on its own rows followed by the coming ones, with its states continued.

The fit's draws serve for the longer program only if that is the fitted one times a density of what
is new. So, whatever the new states and outcomes are, each fitted row must keep its term, and the
log prior must grow by just the density that the new states were drawn from.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stanflow.arrays import Array, Draws, count, take
from stanflow.binding import Binding
from stanflow.binding.table.table import Table
from stanflow.derive.new_rows.continuation import keeping_rows, next_states
from stanflow.derive.result import Refusal, RefusedError
from stanflow.engines import Generated
from stanflow.errors import DataError, NotDerivableError
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.forecast.coming_rows import bind_coming, require_time_first, unknown
from stanflow.quantities.kinds import laws
from stanflow.quantities.prediction.certificate import few_draws, require_normalised
from stanflow.quantities.prediction.template import Template
from stanflow.quantities.refusals import cannot
from stanflow.quantities.replicates.simulate import Simulator

_PATHS, _TESTED = 40, 5
_PRECISION = 1e-7


@dataclass(frozen=True)
class Extension:
    """`problem` has stand-ins for the coming outcomes, and `draws` have the coming states."""

    template: Template
    problem: Problem
    draws: Draws

    @property
    def fitted_rows(self) -> int:
        return int(self.template.problem.data[self.template.size])

    @cached_property
    def _simulator(self) -> Simulator:
        derivation, outcomes = self.problem.derivation, [o.name for o in self.problem.outcomes]
        forward, replicates = (
            keeping_rows(self.problem.require(code), derivation.prefix, outcomes, self.fitted_rows)
            for code in (derivation.forward, derivation.replicates)
        )
        kept = replace(derivation, forward=forward, replicates=replicates)
        problem = self.problem.with_derivation(kept)
        return Simulator(problem, forward=True, fitted=laws(self.template.fitted))

    def paths(self, which: Array, seed: int) -> Generated:
        """The coming outcomes at some of the draws, each given those that were drawn before it."""
        with _at_users_line(self.template.fitted):
            drawn = self._simulator.draw(take(self.draws, which), seed=seed, count=len(which))
        if any(v.shape[1:] != self.problem.data[name].shape for name, v in drawn.values.items()):
            raise _fails(self.template.fitted, "its sizes no longer agree")
        coming = {name: value[:, self.fitted_rows :].copy() for name, value in drawn.values.items()}
        return replace(drawn, values=coming)

    def with_outcomes_of(self, table: Table) -> Problem:
        """The problem with the outcomes that `table` has for the coming rows."""
        given = self.template.bind(table, self.template.unused, True).data
        problem = self._with_outcomes({o.name: given[o.name] for o in self.problem.outcomes})
        self._require_fitted_terms(problem, few_draws(self.draws))
        return problem

    def _with_outcomes(self, coming: Draws) -> Problem:
        fitted = self.template.problem.data
        whole = {name: np.concatenate([fitted[name], value]) for name, value in coming.items()}
        return terms.with_values(self.problem, whole)

    def _as_fitted(self, draws: Draws) -> Draws:
        shapes = self.template.fitted.evaluator().parameters
        return {name: draws[name][:, *map(slice, shape)] for name, shape in shapes.items()}

    def _require_fitted_terms(self, problem: Problem, draws: Draws) -> None:
        fitted, longer = self.template.fitted, terms.pointwise(problem, draws)
        if all(np.isnan(value).all() for value in longer.values()):
            raise DataError("the model cannot be evaluated at the coming rows.")
        wanted = terms.pointwise(fitted, self._as_fitted(draws))
        for outcome in fitted.outcomes:
            kept = longer[outcome.name][:, : self.fitted_rows]
            if not np.allclose(kept, wanted[outcome.name], rtol=_PRECISION):
                why = "a longer series changes the distribution of the fitted rows"
                remedy = "let each row depend only on earlier ones, and not on the series' length"
                raise cannot(fitted, "forecast", outcome, why, remedy)

    def certify(self, weights: Array, states: list[str]) -> None:
        """Test both identities on paths from the lowest to the highest, each taken as data."""
        which = terms.spaced(count(self.draws), _PATHS)
        paths = self.paths(which, seed=1)
        heights = sum(value.reshape(len(which), -1).sum(axis=1) for value in paths.values.values())
        ranked = np.argsort(heights)[: np.isfinite(heights).sum()]
        fitted, gains, scale = self.template.fitted, [], 1.0
        for k in ranked[terms.spaced(len(ranked), _TESTED)] if len(ranked) else ():
            draw = take(self.draws, which[[k]])
            with suppress(DataError):  # a path may leave the outcome's declared range
                problem = self._with_outcomes(take(paths.values, k))
                self._require_fitted_terms(problem, draw)
                priors = terms.totals(problem, draw), terms.totals(fitted, self._as_fitted(draw))
                longer, shorter = (totals.prior.sum() for totals in priors)
                gains.append(longer - shorter + weights[which[k]])
                scale = max(scale, abs(longer))
        if len(gains) < min(2, len(which)):
            raise _fails(fitted, paths.error or "Stan rejects its paths")
        if not np.ptp(gains) < _PRECISION * scale:
            raise _no_next_state(fitted, states, "a longer series changes the fitted prior")


def extend(
    fitted: Problem, draws: Draws, table: Table, *, new_levels: bool, seed: int
) -> Extension:
    """Append the rows of `table`, draw the states that they add, and certify the result."""
    for code in (fitted.derivation.forward, fitted.derivation.pointwise, fitted.derivation.totals):
        fitted.require(code)
    require_time_first(fitted, "forecast")
    for outcome in (o for o in fitted.outcomes if o.censored and "likelihood" in o.feeds):
        why, remedy = "its lags are censored values", "make the uncensored series a parameter"
        raise cannot(fitted, "forecast", outcome, why, remedy)
    template, coming = bind_coming(fitted, table, new_levels=new_levels)
    with _at_users_line(fitted):
        problem = _joined(template, coming, unknown(template, table))
        _require_modelled(problem, template.problem.data[template.size])
        shapes = problem.evaluator(problem.derivation.totals).parameters
    fitted_shapes = fitted.evaluator().parameters
    grown = {name: shape for name, shape in fitted_shapes.items() if shape != shapes[name]}
    states, weights = _next_states(template, problem, draws, grown, seed)
    extension = Extension(template, problem, draws | states)
    extension.certify(weights, list(grown))
    require_normalised(template, problem, few_draws(extension.draws))
    return extension


def _joined(template: Template, coming: Binding, unread: set[str]) -> Problem:
    """The fitted rows and the coming ones, in which the row of the least outcome stands in."""
    old, layout = template.problem.data, next(iter(terms.layout(template.fitted).values()))
    rows = old[template.size]
    whole = layout.modelled.reshape(rows, -1).all(axis=1)
    least = np.argmin(np.where(whole, layout.observed.reshape(rows, -1).sum(axis=1), np.inf))
    stand_ins = template.take(old, np.full(coming.data[template.size], least))
    given = {name: v for name, v in coming.data.items() if name not in unread}
    new = template.within_bounds(stand_ins | given, unread)
    return template.problem.with_binding(coming.with_data(**template.join(old, new)))


def _require_modelled(problem: Problem, fitted_rows: int) -> None:
    for name, layout in terms.layout(problem).items():
        if len(skipped := np.argwhere(~layout.modelled[fitted_rows:])):
            raise DataError(
                f"the program gives '{name}' no distribution at coming row {skipped[0][0] + 1}: "
                "a condition or a loop's end in the model block skips it."
            )


def _next_states(
    template: Template, problem: Problem, draws: Draws, grown: dict[str, tuple[int, ...]], seed: int
) -> tuple[Draws, Array]:
    """The parameters that have `grown`, and minus the log density of their new elements."""
    if not grown:
        return {}, np.zeros(count(draws))
    why = "the prior does not give each new element one density, given earlier ones"
    try:
        states = next_states(template.problem.observations(), grown)
    except RefusedError:
        raise _no_next_state(template.fitted, list(grown), why) from None
    given = {states.inputs.get(name, name): value for name, value in draws.items()}
    output = problem.evaluator(states.code).generate(given, seed=seed)
    drawn = output.values
    if lacking := [name for name in grown if np.isnan(drawn[name]).all(axis=0).any()]:
        said = f" ({output.error})" if output.failed.all() else ""
        raise _no_next_state(template.fitted, lacking, why + said)
    return {name: drawn[name] for name in grown}, drawn[states.weight]


def _fails(fitted: Problem, how: str) -> Exception:
    why = f"the program fails on a longer series ({how})"
    remedy = "size whatever runs along the series by its length, as in `vector[T - 1]`"
    return cannot(fitted, "forecast", fitted.outcomes[0], why, remedy)


def _no_next_state(fitted: Problem, states: list[str], why: str) -> Exception:
    if not states:
        remedy = "let no prior depend on the rows or on their number"
        return cannot(fitted, "forecast", fitted.outcomes[0], why, remedy)
    remedy = (
        "give each state one density that reads only earlier states, as in "
        "`x[t] ~ normal(x[t - 1], s);`, with any bounds repeated as `T[0, ]` and no sum constraint"
    )
    span = fitted.declarations[states[0]].span
    return fitted.error(Refusal(span, f"cannot continue '{states[0]}': {why}", remedy))


@contextmanager
def _at_users_line(fitted: Problem) -> Iterator[None]:
    """Show a refusal of the rewritten program at the outcome's line in the user's own."""
    try:
        yield
    except NotDerivableError as error:
        if error.refusal is None:
            raise
        raise fitted.error(replace(error.refusal, span=fitted.outcomes[0].span)) from None
