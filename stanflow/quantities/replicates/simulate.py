"""New outcomes, and their expected values, from draws of the parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.derive.emit.simulators.freeze import for_simulated_outcomes
from stanflow.derive.result import Outcome, Refusal, RefusedError
from stanflow.engines import Generated
from stanflow.language import Source, to_stan
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.kinds import Law, laws
from stanflow.quantities.replicates.enumeration import Listing
from stanflow.quantities.replicates.forward import Forward
from stanflow.quantities.replicates.inversion import Inversion
from stanflow.quantities.replicates.user_replicates import own_replicates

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
        self.evaluator, self.means = problem.evaluator(code), means
        self.inversions: list[Inversion | Listing] = [
            *(Inversion(problem, written) for written in derivation.by_hand),
            *(Listing(problem, name) for name in derivation.by_rows),
        ]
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
            made = Forward(self.problem, self.evaluator).draw(draws, seed, count)
        else:
            made = self.evaluator.generate(draws, seed=seed, draws=count or 1)
        if self.own:
            values = {name: made.values[variable] for name, variable in self.own.items()}
        else:
            values = {o.name: self._outcome(o, made, scaled) for o in self.problem.outcomes}
            for k, inversion in enumerate(self.inversions):
                name, own = inversion.outcome.name, None if self.means else seed + k
                values[name] = inversion.fill(values[name], draws, own)
        for name, law in self.laws.items():
            if circle := law.scaled_circle if scaled and not self.own else law.circle:
                values[name] = circle.wrap(values[name])
        return Simulated(values, made.failed, made.error)

    def _outcome(self, outcome: Outcome, made: Generated, scaled: bool) -> Array:
        stem, layout = self.prefix + outcome.name, terms.layout(self.problem)[outcome.name]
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


def with_summaries_held(problem: Problem) -> Problem:
    """The problem in which summaries such as `mean(y)` keep their values when outcomes change."""

    def freeze() -> Problem:
        try:
            program, copies = for_simulated_outcomes(problem.program, problem.outcomes)
        except RefusedError as error:
            raise problem.error(error.refusal) from None
        if program == problem.program:
            return problem
        binding = problem.binding.with_data(**{c: problem.data[n] for n, c in copies.items()})
        source = Source.from_code(to_stan(program), f"{problem.name} (frozen)")
        return replace(problem, source=source, binding=binding)

    return problem.cache.get("frozen", freeze)


def refit_problem(problem: Problem, values: Mapping[str, Array]) -> Problem:
    """The problem on simulated outcomes, under the prior that the real ones gave."""
    frozen = with_summaries_held(problem)
    for before, outcome in zip(problem.outcomes, frozen.outcomes, strict=True):
        obstacles = {
            "its censoring cannot be simulated": outcome.censored,
            "its weights cannot be simulated": outcome.weighted,
            "its number of trials is made from it": "trials" in outcome.feeds,
            "the prior depends on it": bool(outcome.feeds & {"prior", "bound"}),
            "it is an integer under a density of reals": outcome.is_integer
            and not outcome.discrete,
        }
        for why in (why for why, holds in obstacles.items() if holds):
            reason = f"cannot refit to simulated '{outcome.name}': {why}"
            remedy = "give it a plain density, and pass in any summaries of it as data"
            raise problem.error(Refusal(before.span, reason, remedy))
    typed = {}
    for outcome in problem.outcomes:
        value = np.where(
            np.isnan(values[outcome.name]), problem.data[outcome.name], values[outcome.name]
        )
        value = value.astype(int) if outcome.is_integer else value
        typed[outcome.name] = value if value.ndim else value.item()
    return frozen.with_data(**typed)
