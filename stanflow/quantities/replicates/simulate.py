"""Simulates outcomes, or computes their means, from draws of the parameters."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stanflow.arrays import Array
from stanflow.derive.emit.simulators.freeze import for_simulated_outcomes
from stanflow.derive.facts import is_censored_by_flags
from stanflow.derive.result import Outcome, Refusal
from stanflow.engines import Generated
from stanflow.language import Source, to_stan
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.kinds import OutcomeLaw, laws
from stanflow.quantities.refusals import cannot, shown_in
from stanflow.quantities.replicates.enumeration import Enumeration
from stanflow.quantities.replicates.forward import Forward
from stanflow.quantities.replicates.inversion import WRITE_AN_RNG, Inversion
from stanflow.quantities.replicates.user_replicates import user_replicate_names


class Simulator:
    """The derived simulator, built once. If there is none, the user's `y_rep` takes its place.

    With `forward`, outcomes depend on simulated and not on observed earlier values. With `means`,
    it gives expected values. Angles are written on the interval of the data, or of the `fitted`
    data if `problem` holds new rows.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        forward: bool = False,
        means: bool = False,
        fitted: Mapping[str, OutcomeLaw] | None = None,
    ) -> None:
        derivation = problem.derivation
        self.problem, self.prefix, self.laws = problem, derivation.prefix, fitted or laws(problem)
        feeding = any("likelihood" in outcome.feeds for outcome in problem.outcomes)
        if forward and derivation.frozen and fitted is None:
            raise problem.error(derivation.frozen)
        self.forward = forward and feeding
        code = derivation.forward if self.forward else derivation.replicates
        code = derivation.expected if means else code
        is_refused = isinstance(code, Refusal) and not (means or self.forward)
        self.user_names = user_replicate_names(problem) if is_refused else {}
        self.evaluator, self.means = problem.evaluator(None if self.user_names else code), means
        if self.user_names:
            return
        outcomes, layouts = {o.name: o for o in problem.outcomes}, terms.layout(problem)
        self.inversions: list[Inversion | Enumeration] = [
            *(Inversion(problem, outcomes[each.outcome], each) for each in derivation.by_hand),
            *(Enumeration(problem, outcomes[name]) for name in derivation.by_rows),
        ]
        for outcome in problem.outcomes:
            if layouts[outcome.name].sites.max(initial=0) > 1:
                why = "an element of it has more than one density"
                raise cannot(problem, "simulate", outcome, why, WRITE_AN_RNG)
        sites = np.concatenate([layout.sites.ravel() for layout in layouts.values()])
        if sites.size and not sites.any():
            why, remedy = "with this data none of its terms is reached", "switch the likelihood on"
            raise cannot(problem, "simulate", problem.outcomes[0], why, remedy)

    def draw(
        self,
        draws: Mapping[str, Array],
        *,
        seed: int,
        scaled: bool = False,
        count: int | None = None,
    ) -> Generated:
        """One replicate for each draw. A draw that fails, as by overflow, has a row of NaN.

        With `scaled`, they are on the scale that the model describes, such as log(y). `count` is
        the number of draws of a program with no parameters.
        """
        if self.forward:
            output = Forward(self.problem, self.evaluator).draw(draws, seed, count)
        else:
            output = self.evaluator.generate(draws, seed=seed, draws=count)
        if self.user_names:
            values = {name: output.values[variable] for name, variable in self.user_names.items()}
        else:
            values = {o.name: self._outcome(o, output, scaled) for o in self.problem.outcomes}
            for k, inversion in enumerate(self.inversions):
                name = inversion.outcome.name
                values[name] = inversion.fill(values[name], draws, None if self.means else seed + k)
        for name, law in self.laws.items():
            if circle := law.scaled_circle if scaled and not self.user_names else law.circle:
                values[name] = circle.wrap(values[name])
        return Generated(values, output.failed, output.error)

    def _outcome(self, outcome: Outcome, output: Generated, scaled: bool) -> Array:
        stem, layout = self.prefix + outcome.name, terms.layout(self.problem)[outcome.name]
        scaled = scaled and self.laws[outcome.name].outcome.transform is not None
        observed = layout.scaled if scaled else layout.observed
        values = output.values.get(f"{stem}_{'scaled' if scaled else 'rep'}")
        if values is None:
            return np.empty((len(output.failed), *observed.shape))
        if "likelihood" in outcome.feeds:  # the start of a series is given, not drawn
            modelled = layout.modelled.reshape(layout.sites.shape + (1,) * outcome.unit_rank)
            values = np.where(np.isnan(values).all(axis=0) & ~modelled, observed, values)
            values[output.failed] = np.nan
        return values


def replicates(
    problem: Problem,
    draws: Mapping[str, Array],
    *,
    seed: int,
    forward: bool = False,
    scaled: bool = False,
    count: int | None = None,
) -> Generated:
    """One replicate for each draw. A series is drawn one step ahead, unless `forward`."""
    return Simulator(problem, forward=forward).draw(draws, seed=seed, scaled=scaled, count=count)


def with_summaries_held(problem: Problem) -> Problem:
    """The problem in which summaries such as `mean(y)` keep their values when outcomes change."""

    def freeze() -> Problem:
        with shown_in(problem):
            program, copies = for_simulated_outcomes(problem.program, problem.outcomes)
        if program == problem.program:
            return problem
        binding = problem.binding.with_data(**{c: problem.data[n] for n, c in copies.items()})
        source = Source.from_code(to_stan(program), f"{problem.name} (frozen)")
        return replace(problem, source=source, binding=binding)

    return problem.cache.get("frozen", freeze)


def has_censored_rows(problem: Problem, outcome: Outcome) -> bool:
    """Whether the data are censored unlike the replicates. A flag may say that no row is."""
    if not outcome.censored:
        return False
    model, name = problem.observations(), outcome.name
    return not is_censored_by_flags(model, name) or bool(terms.layout(problem)[name].censored.any())


def refit_problem(problem: Problem, values: Mapping[str, Array]) -> Problem:
    """The problem with simulated outcomes as its data. Summaries of the real ones stay fixed."""
    frozen = with_summaries_held(problem)
    for before, outcome in zip(problem.outcomes, frozen.outcomes, strict=True):
        obstacles = {
            "its censoring cannot be simulated": has_censored_rows(problem, before),
            "its weights cannot be simulated": outcome.weighted,
            "its number of trials is made from it": "trials" in outcome.feeds,
            "the prior depends on it": bool(outcome.feeds & {"prior", "bound"}),
            "it is an integer under a density of reals": outcome.is_integer
            and not outcome.discrete,
        }
        for why in (why for why, holds in obstacles.items() if holds):
            remedy = "give it a plain density, and pass in any summaries of it as data"
            raise cannot(problem, "refit to simulated", before, why, remedy)
    names = [outcome.name for outcome in problem.outcomes]
    filled = {n: np.where(np.isnan(values[n]), problem.data[n], values[n]) for n in names}
    return terms.with_values(frozen, filled)
