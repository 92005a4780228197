"""Outcomes that feed later ones, each drawn from those drawn before it."""

from collections.abc import Mapping

import numpy as np

from stanflow.arrays import Array, Draws, count, take
from stanflow.derive.emit.simulators.forward import limit_name
from stanflow.derive.result import Outcome, Refusal
from stanflow.engines import Evaluator, Generated
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.replicates.forward_certificate import Series, rows_to_replay, unlike

_ROWS_TO_SHOW_ORDER, _VALUES_TO_SHOW_ORDER = 100, 5000


class Forward:
    def __init__(self, problem: Problem, evaluator: Evaluator) -> None:
        self.problem, self.evaluator, self.prefix = problem, evaluator, problem.derivation.prefix
        self.observed = {name: laid.observed for name, laid in terms.layout(problem).items()}
        self.steps = sum(value.size for value in self.observed.values())

    def _refuse(self, outcome: Outcome, why: str, remedy: str) -> Exception:
        reason = f"cannot simulate '{outcome.name}': {why}"
        return self.problem.error(Refusal(outcome.span, reason, remedy))

    def draw(self, draws: Mapping[str, Array], seed: int, size: int | None) -> Generated:
        """Certified series. A few are drawn among many, since a wrong order may not show in one."""
        size = count(draws) if draws else size or 1
        rows = max(size, min(_ROWS_TO_SHOW_ORDER, _VALUES_TO_SHOW_ORDER // max(self.steps, 1)))
        draws = take(draws, np.arange(rows) % size)
        made = self._settle(draws, seed, rows)
        self._certify(self._series(draws, made, seed), made.failed)
        failed = made.failed[:size]
        return Generated(take(made.values, slice(size)), failed, made.error if failed.any() else "")

    def _series(self, draws: Mapping[str, Array], made: Generated, seed: int) -> Series:
        return Series(draws, self._outputs(made, "rep"), seed)

    def _certify(self, series: Series, failed: Array) -> None:
        """Summaries such as `sum(y)` may keep their observed values, or follow the simulation."""
        replayed: list[int] = self.problem.cache.get("replayed", list)
        if not (rows := rows_to_replay(series, failed)[len(replayed) :]):
            return
        outcome = unlike(self.problem, series, rows, hold_summaries=True)
        if outcome and unlike(self.problem, series, rows, hold_summaries=False):
            raise self._refuse(
                outcome,
                "the series that was drawn does not follow the program's own law, given its past",
                f"compute what depends on earlier values of '{outcome.name}' inside the loop that "
                "describes it, and pass in any summaries of it as data",
            )
        replayed += rows

    def require_fitted_by(self, refit: Problem, draws: Mapping[str, Array], seed: int) -> None:
        """Refuse unless `refit`, which holds summaries fixed, is the law of what is simulated."""
        made = self._settle(draws, seed, count(draws))
        series = self._series(draws, made, seed)
        rows = rows_to_replay(series, made.failed)
        if outcome := unlike(refit, series, rows, hold_summaries=False):
            raise self._refuse(
                next(o for o in self.problem.outcomes if o.name == outcome.name),
                "it depends on a total of simulated values, which a refit would hold fixed",
                "add that total up in a loop",
            )

    def _settle(self, draws: Mapping[str, Array], seed: int, size: int) -> Generated:
        """Feed each pass's outcomes to the next, on the same random numbers, until none changes.

        The first draw that a pass changes read final values only, so it is final too. Later ones
        read a mix of passes that no series could hold, and may fail on it. A row that fails
        therefore takes one step beyond its final ones, and is lost only if that step fails.
        """
        state = {name: np.repeat(v[None], size, axis=0) for name, v in self.observed.items()}
        whole = self.steps + 1.0
        final, ahead, done = np.zeros(size), np.full(size, whole), np.zeros(size, dtype=bool)
        while True:
            made = self._pass(draws, state, final + ahead, seed)
            changed, reached = np.full(size, np.inf), np.zeros(size)
            orders = self._outputs(made, "order")
            for outcome, drawn in zip(
                self.problem.outcomes, self._outputs(made, "rep").values(), strict=True
            ):
                before, order = state[outcome.name], np.nan_to_num(orders[outcome.name])
                state[outcome.name] = np.where(np.isnan(drawn), before, drawn)
                steps = np.where(~np.isnan(drawn) & (drawn != before), order, np.inf)
                first = steps.reshape(size, -1).min(axis=1, initial=np.inf)
                if np.any(first <= final):
                    raise self._refuse(
                        outcome,
                        "its distribution depends on values that are described later",
                        "order the statements so that each depends only on earlier ones",
                    )
                changed = np.minimum(changed, first)
                reached = np.maximum(reached, order.reshape(size, -1).max(axis=1, initial=0))
            ended = np.isinf(changed) & (reached < final + ahead)
            done |= np.where(made.failed, ahead == 1, ended)
            if done.all():
                self._require_lost_in_a_draw(draws, state, np.where(made.failed, final, 0), seed)
                return made
            final = np.where(done | made.failed, final, np.minimum(changed, reached))
            ahead = np.where(done, ahead, np.where(made.failed, 1, np.minimum(2 * ahead, whole)))

    def _require_lost_in_a_draw(
        self, draws: Mapping[str, Array], state: Draws, final: Array, seed: int
    ) -> None:
        """A row that fails though it draws only its `final` steps was lost to the passes."""
        if final.any() and np.any(self._pass(draws, state, final, seed).failed & (final > 0)):
            outcome = next(o for o in self.problem.outcomes if "likelihood" in o.feeds)
            raise self._refuse(
                outcome,
                "what is computed from all of it fails on a series that is only partly drawn",
                f"compute what depends on earlier values of '{outcome.name}' inside the loop that "
                "describes it",
            )

    def _pass(self, draws: Mapping[str, Array], state: Draws, limit: Array, seed: int) -> Generated:
        given = {f"{self.prefix}{name}_start": value for name, value in state.items()}
        given[limit_name(self.prefix, list(state))] = limit
        return self.evaluator.generate({**draws, **given}, seed=seed, restart=True)

    def _outputs(self, made: Generated, ending: str) -> Draws:
        """An outcome with no elements has no columns."""
        return {
            name: made.values[f"{self.prefix}{name}_{ending}"]
            if value.size
            else np.empty((len(made.failed), *value.shape))
            for name, value in self.observed.items()
        }
