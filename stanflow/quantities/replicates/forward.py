"""Forward simulation of outcomes that depend on earlier outcomes, as in an autoregression."""

from collections.abc import Mapping

import numpy as np

from stanflow.arrays import Array, Draws, count, take
from stanflow.derive.emit.simulators.forward import limit_name
from stanflow.derive.result import Outcome
from stanflow.engines import Evaluator, Generated
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.refusals import cannot
from stanflow.quantities.replicates.forward_certificate import (
    Series,
    mismatch,
    rows_to_replay,
    within_rounding,
)

_ORDER_TEST_ROWS, _ORDER_TEST_VALUES = 100, 5000


class Forward:
    """Draws each value given the values drawn before it, by repeated passes of one program."""

    def __init__(self, problem: Problem, evaluator: Evaluator) -> None:
        self.problem, self.evaluator, self.prefix = problem, evaluator, problem.derivation.prefix
        self.observed = {name: layout.observed for name, layout in terms.layout(problem).items()}
        self.steps = sum(value.size for value in self.observed.values())

    def draw(self, draws: Mapping[str, Array], seed: int, size: int | None) -> Generated:
        """Simulate and certify one series for each draw.

        If only a few are wanted, more are simulated, since a wrong order may not show in a single
        one.
        """
        size = count(draws) if draws else size or 1
        rows = max(size, min(_ORDER_TEST_ROWS, _ORDER_TEST_VALUES // max(self.steps, 1)))
        draws = take(draws, np.arange(rows) % size)
        output = self._iterate(draws, seed, rows)
        self._certify(Series(draws, self._outputs(output, "rep"), seed), output.failed)
        failed = output.failed[:size]
        error = output.error if failed.any() else ""
        return Generated(take(output.values, slice(size)), failed, error)

    def _certify(self, series: Series, failed: Array) -> None:
        """Refuse unless replaying some of the series draws them again.

        Summaries such as `sum(y)` may either keep their observed values or follow the simulation.
        """
        replayed: list[int] = self.problem.cache.get("replayed", list)
        if not (rows := rows_to_replay(series, failed)[len(replayed) :]):
            return
        outcome = mismatch(self.problem, series, rows, hold_summaries=True)
        if outcome and mismatch(self.problem, series, rows, hold_summaries=False):
            why = "the series that was drawn does not follow the program's own law, given its past"
            remedy = f"{_compute_in_loop(outcome)}, and pass in any summaries of it as data"
            raise cannot(self.problem, "simulate", outcome, why, remedy)
        replayed += rows

    def require_fitted_by(self, refit: Problem, draws: Mapping[str, Array], seed: int) -> None:
        """Refuse unless `refit`, which holds summaries fixed, is the model that is simulated."""
        output = self._iterate(draws, seed, count(draws))
        series = Series(draws, self._outputs(output, "rep"), seed)
        rows = rows_to_replay(series, output.failed)
        if outcome := mismatch(refit, series, rows, hold_summaries=False):
            outcome = next(o for o in self.problem.outcomes if o.name == outcome.name)
            why = "it depends on a total of simulated values, which a refit would hold fixed"
            raise cannot(self.problem, "simulate", outcome, why, "add that total up in a loop")

    def _iterate(self, draws: Mapping[str, Array], seed: int, size: int) -> Generated:
        """Feed each pass's outcomes to the next, on the same random numbers, until none changes.

        The first value that a pass changes depends on final values only, so it is final too. Later
        values depend on a mix of passes that may be no possible series, and can fail for that
        reason. A draw that fails is therefore retried with one step beyond its final ones, and is
        given up only if that step fails. For each draw, `final` counts the steps that are final and
        `ahead` the further steps that the next pass takes.
        """
        state = {name: np.repeat(v[None], size, axis=0) for name, v in self.observed.items()}
        whole = self.steps + 1.0
        final, ahead, done = np.zeros(size), np.full(size, whole), np.zeros(size, dtype=bool)
        while True:
            output = self._pass(draws, state, final + ahead, seed)
            changed, reached = np.full(size, np.inf), np.zeros(size)
            orders, replicates = self._outputs(output, "order"), self._outputs(output, "rep")
            for outcome in self.problem.outcomes:
                drawn = replicates[outcome.name]
                before, order = state[outcome.name], np.nan_to_num(orders[outcome.name])
                state[outcome.name] = np.where(np.isnan(drawn), before, drawn)
                first = _first_change(before, drawn, order, final)
                if np.any(first <= final):
                    why = "its distribution depends on values that are described later"
                    remedy = "order the statements so that each depends only on earlier ones"
                    raise cannot(self.problem, "simulate", outcome, why, remedy)
                changed = np.minimum(changed, first)
                reached = np.maximum(reached, order.reshape(size, -1).max(axis=1, initial=0))
            ended = np.isinf(changed) & (reached < final + ahead)
            done |= np.where(output.failed, ahead == 1, ended)
            if done.all():
                self._require_valid_steps(draws, state, np.where(output.failed, final, 0), seed)
                return output
            final = np.where(done | output.failed, final, np.minimum(changed, reached))
            ahead = np.where(done, ahead, np.where(output.failed, 1, np.minimum(2 * ahead, whole)))

    def _require_valid_steps(
        self, draws: Mapping[str, Array], state: Draws, final: Array, seed: int
    ) -> None:
        """Refuse if a draw fails within its `final` steps, a failure that the passes caused."""
        if final.any() and np.any(self._pass(draws, state, final, seed).failed & (final > 0)):
            outcome = next(o for o in self.problem.outcomes if "likelihood" in o.feeds)
            why = "what is computed from all of it fails on a series that is only partly drawn"
            raise cannot(self.problem, "simulate", outcome, why, _compute_in_loop(outcome))

    def _pass(self, draws: Mapping[str, Array], state: Draws, limit: Array, seed: int) -> Generated:
        """Run the program once from the outcomes in `state`, drawing at most `limit` steps."""
        given = {f"{self.prefix}{name}_start": value for name, value in state.items()}
        given[limit_name(self.prefix, list(state))] = limit
        return self.evaluator.generate({**draws, **given}, seed=seed, restart=True)

    def _outputs(self, output: Generated, ending: str) -> Draws:
        """One output of the pass for each outcome. Stan writes none for an empty outcome."""
        return {
            name: output.values[f"{self.prefix}{name}_{ending}"]
            if value.size
            else np.empty((len(output.failed), *value.shape))
            for name, value in self.observed.items()
        }


def _first_change(before: Array, drawn: Array, order: Array, final: Array) -> Array:
    """The first step that a pass changed in each draw. A final step may move by rounding."""
    before, drawn, order = (a.reshape(len(final), -1) for a in (before, drawn, order))
    settled = (order <= final[:, None]) & within_rounding(before, drawn)
    changed = ~np.isnan(drawn) & (drawn != before) & ~settled
    return np.asarray(np.where(changed, order, np.inf).min(axis=1, initial=np.inf))


def _compute_in_loop(outcome: Outcome) -> str:
    name = outcome.name
    return f"compute what depends on earlier values of '{name}' inside the loop that describes it"
