"""Outcomes that feed later ones, each drawn from those drawn before it."""

from collections.abc import Mapping

import numpy as np

from stanflow.derive.result import Outcome, Refusal
from stanflow.engines import Evaluator, Generated
from stanflow.inference import terms
from stanflow.inference.draws import Array, Draws, count, take
from stanflow.problem import Problem


class Forward:
    def __init__(self, problem: Problem, evaluator: Evaluator) -> None:
        self.problem, self.evaluator, self.prefix = problem, evaluator, problem.derivation.prefix

    def _refuse(self, outcome: Outcome, why: str, remedy: str) -> Exception:
        reason = f"cannot simulate '{outcome.name}': {why}"
        return self.problem.error(Refusal(outcome.span, reason, remedy))

    def draw(self, draws: Mapping[str, Array], seed: int, size: int | None) -> Generated:
        """Feed each pass's outcomes to the next, on the same random numbers, until they settle."""
        size = count(draws) if draws else size or 1
        layout = terms.layout(self.problem)
        state = {
            name: np.repeat(shape.observed[None].astype(float), size, axis=0)
            for name, shape in layout.items()
        }
        made = self._pass(draws, state, seed)
        self._require_ordered(draws, state, made, seed)
        for _ in range(sum(shape.observed.size for shape in layout.values()) + 1):
            following = {name: self._next(name, made, value) for name, value in state.items()}
            if all(np.array_equal(following[name], state[name]) for name in state):
                break
            state = following
            made = self._pass(draws, state, seed)
        return made

    def _pass(self, draws: Mapping[str, Array], state: Draws, seed: int) -> Generated:
        starts = {f"{self.prefix}{name}_start": value for name, value in state.items()}
        return self.evaluator.generate({**draws, **starts}, seed=seed, restart=True)

    def _next(self, name: str, made: Generated, current: Array) -> Array:
        drawn = made.values[f"{self.prefix}{name}_rep"]
        return np.where(np.isnan(drawn), current, drawn)

    def _require_ordered(
        self, draws: Mapping[str, Array], state: Draws, made: Generated, seed: int
    ) -> None:
        """Refuse unless each draw is blind to its own starting value and to all later ones."""
        if made.failed.all():
            return
        rows = slice(int(np.argmin(made.failed)) + 1)
        order = {n: made.values[f"{self.prefix}{n}_order"][rows][-1] for n in state}
        last = max(steps.max(initial=0) for steps in order.values())
        for cut in np.unique(np.linspace(1, last, 6).round()):
            changed = {
                n: np.where(order[n] >= cut, self._next(n, made, state[n])[rows], state[n][rows])
                for n in state
            }
            again = self._pass(take(draws, rows), changed, seed)
            for outcome in self.problem.outcomes:
                key, earlier = f"{self.prefix}{outcome.name}_rep", order[outcome.name] <= cut
                first, second = made.values[key][rows][-1], again.values[key][-1]
                if not again.failed[-1] and not np.array_equal(
                    first[earlier], second[earlier], equal_nan=True
                ):
                    raise self._refuse(
                        outcome,
                        "its distribution depends on values that are described later",
                        "order the statements so that each depends only on earlier ones",
                    )
