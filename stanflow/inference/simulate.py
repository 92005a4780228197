"""New outcomes, and their expected values, from draws of the parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from stanflow.derive.freeze import for_simulated_outcomes
from stanflow.derive.result import Outcome, Refusal, RefusedError
from stanflow.engines import Generated
from stanflow.inference import terms
from stanflow.inference.draws import Array, Draws, count, take
from stanflow.inference.kinds import Law, laws
from stanflow.inference.own import own_replicates
from stanflow.language import Source, to_stan
from stanflow.problem import Problem

MASS_TOLERANCE = 1e-6
OWN_RNG = "write its density as a function with a matching `_rng`, or define `y_rep` yourself"


@dataclass(frozen=True)
class Simulated:
    """Outcomes by draw. A draw that failed, as by overflow, keeps its row, filled with NaN."""

    values: Draws
    failed: Array
    error: str = ""


class Simulator:
    """The derived simulator, built once. The user's own `y_rep` fills in where it is refused.

    Angles are written on the interval of the data, or on that of the `fitted` laws.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        forward: bool = False,
        means: bool = False,
        fitted: Mapping[str, Law] | None = None,
    ) -> None:
        derivation = problem.derivation
        self.problem, self.prefix, self.laws = problem, derivation.prefix, fitted or laws(problem)
        feeding = any("likelihood" in outcome.feeds for outcome in problem.outcomes)
        self.forward = forward and feeding
        code = derivation.forward if self.forward else derivation.replicates
        code = derivation.expected if means else code
        self.own = own_replicates(problem) if isinstance(code, Refusal) and not means else {}
        if self.own and not self.forward:
            self.evaluator = problem.evaluator()
            return
        self.own = {}
        self.evaluator = problem.evaluator(code)
        for outcome in problem.outcomes:
            if terms.layout(problem)[outcome.name].sites.max(initial=0) > 1:
                raise self._refuse(outcome, "an element of it has more than one density", OWN_RNG)
        sites = np.concatenate([shape.sites.ravel() for shape in terms.layout(problem).values()])
        if sites.size and not sites.any():
            why, remedy = "with this data none of its terms is reached", "switch the likelihood on"
            raise self._refuse(problem.outcomes[0], why, remedy)

    def _refuse(self, outcome: Outcome, why: str, remedy: str) -> Exception:
        reason = f"cannot simulate '{outcome.name}': {why}"
        return self.problem.error(Refusal(outcome.span, reason, remedy))

    def draw(
        self,
        draws: Mapping[str, Array],
        *,
        seed: int,
        scaled: bool = False,
        count: int | None = None,
    ) -> Simulated:
        """`count` is the number of draws of a program with no parameters."""
        if self.forward:
            made = self._forward(draws, seed, count)
        else:
            made = self.evaluator.generate(draws, seed=seed, draws=count or 1)
        if self.own:
            values = {name: made.values[variable] for name, variable in self.own.items()}
        else:
            values = {o.name: self._outcome(o, made, scaled) for o in self.problem.outcomes}
        for name, law in self.laws.items():
            if circle := law.scaled_circle if scaled and not self.own else law.circle:
                values[name] = circle.wrap(values[name])
        return Simulated(values, made.failed, made.error)

    def _outcome(self, outcome: Outcome, made: Generated, scaled: bool) -> Array:
        stem, layout = self.prefix + outcome.name, terms.layout(self.problem)[outcome.name]
        mass = made.values.get(f"{stem}_log_mass", np.zeros((len(made.failed), 1)))[~made.failed]
        if np.any(np.abs(mass) > MASS_TOLERANCE):
            total = np.exp(mass.flat[np.nanargmax(np.abs(mass))])
            raise self._refuse(
                outcome,
                f"the probabilities of an observation add up to {total:.4g}, not to 1",
                f"include every constant and weight, or {OWN_RNG}",
            )
        scaled = scaled and self.laws[outcome.name].outcome.transform is not None
        observed = layout.scaled if scaled else layout.observed
        values = made.values.get(f"{stem}_{'scaled' if scaled else 'rep'}")
        if values is None:
            return np.empty((len(made.failed), *observed.shape))
        if "likelihood" in outcome.feeds:  # the start of a series is given, not drawn
            modelled = layout.modelled.reshape(layout.sites.shape + (1,) * outcome.unit_rank)
            values = np.where(np.isnan(values).all(axis=0) & ~modelled, observed, values)
            values[made.failed] = np.nan
        return values

    def _forward(self, draws: Mapping[str, Array], seed: int, size: int | None) -> Generated:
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


def replicates(
    problem: Problem,
    draws: Mapping[str, Array],
    *,
    seed: int,
    forward: bool = False,
    scaled: bool = False,
    count: int | None = None,
) -> Simulated:
    """Outcomes that feed later ones are drawn one step ahead, unless `forward`."""
    return Simulator(problem, forward=forward).draw(draws, seed=seed, scaled=scaled, count=count)


def refit_problem(problem: Problem, values: Mapping[str, Array]) -> Problem:
    """The problem on simulated outcomes, under the prior that the real ones gave."""

    def freeze() -> Problem:
        try:
            program, copies = for_simulated_outcomes(problem.program, problem.outcomes)
        except RefusedError as error:
            raise problem.error(error.refusal) from None
        frozen = problem
        if program != problem.program:
            binding = problem.binding.with_data(**{c: problem.data[n] for n, c in copies.items()})
            source = Source.from_code(to_stan(program), f"{problem.name} (frozen)")
            frozen = replace(problem, source=source, binding=binding)
        for before, outcome in zip(problem.outcomes, frozen.outcomes, strict=True):
            obstacles = {
                "its censoring cannot be simulated": outcome.censored,
                "its weights cannot be simulated": outcome.weighted,
                "the prior depends on it": bool(outcome.feeds & {"prior", "bound"}),
                "it is an integer under a density of reals": outcome.is_integer
                and not outcome.discrete,
            }
            for why in (why for why, holds in obstacles.items() if holds):
                reason = f"cannot refit to simulated '{outcome.name}': {why}"
                remedy = "give it a plain density, and pass in any summaries of it as data"
                raise problem.error(Refusal(before.span, reason, remedy))
        return frozen

    frozen = problem.remember("frozen", freeze)
    typed = {}
    for outcome in problem.outcomes:
        value = np.where(
            np.isnan(values[outcome.name]), problem.data[outcome.name], values[outcome.name]
        )
        value = value.astype(int) if outcome.is_integer else value
        typed[outcome.name] = value if value.ndim else value.item()
    return frozen.with_data(**typed)
