"""All that can be derived from a program, each part with its own chance of refusal."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial

from stanflow.derive import facts
from stanflow.derive.emit.assemble import choose_prefix
from stanflow.derive.emit.densities import clauses, layout, log_densities
from stanflow.derive.emit.priors import forward_prior
from stanflow.derive.emit.simulators import forward, probes, simulator
from stanflow.derive.measure.candidates import Probe
from stanflow.derive.measure.constraints import restricting
from stanflow.derive.measure.placing import place
from stanflow.derive.normalize.flatten import flatten
from stanflow.derive.normalize.patterns import simplify
from stanflow.derive.normalize.tallies import by_rows
from stanflow.derive.recognize import history, propriety
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.recognize.sites import laws
from stanflow.derive.recognize.sites.grouping import is_named
from stanflow.derive.recognize.terms.dependence import Dependence
from stanflow.derive.recognize.terms.outcomes import UndecidedError, find_outcomes
from stanflow.derive.recognize.terms.roles import assign_roles
from stanflow.derive.result import Derivation, HandWritten, Refusal, RefusedError
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.scope import Scope
from stanflow.derive.term import Role, Term
from stanflow.language.tree import Program, Span
from stanflow.language.walk import find

_MOST_CANDIDATES = 8


def observe(
    program: Program, chosen: Sequence[str] | None, empty: Collection[str], probe: Probe
) -> Recognized:
    """The program as terms, with their roles, observations and laws.

    What is not understood as written may be so once its counts and selections are read by rows.
    """
    refused = None
    try:
        as_written = _observe(lambda: flatten(program), chosen, empty, probe)
    except RefusedError as error:
        refused = error
    if refused or not as_written.is_understood:
        with suppress(RefusedError):
            seen = _observe(lambda: by_rows(flatten(program)), chosen, empty, probe)
            if seen.is_scored:
                return seen
    if refused:
        raise refused
    return as_written


def _observe(
    read: Callable[[], Flat], chosen: Sequence[str] | None, empty: Collection[str], probe: Probe
) -> Recognized:
    """Where its form does not say what is observed, that is the one variable, if there is just
    one, whose terms make a law that adds up to one.
    """
    flat = simplify(read())
    known = Dependence(flat)
    try:
        outcomes = find_outcomes(flat, known, chosen)
    except UndecidedError as error:
        fitting = []
        for name in error.candidates if len(error.candidates) <= _MOST_CANDIDATES else ():
            with suppress(RefusedError):
                seen = _observe(read, [name], empty, probe)
                mass = seen.masses[name]
                if mass.is_checked and not (mass.refusal or seen.joint or seen.unplaced):
                    fitting.append(seen)
        if len(fitting) != 1:
            raise
        return fitting[0]
    seen = place(assign_roles(flat, known, outcomes), outcomes, empty, probe)
    seen.restricting = restricting(seen, probe)
    return seen


def refuse_all(refusal: Refusal) -> Derivation:
    refused = {f.name: refusal for f in fields(Derivation) if f.type == str | Refusal}
    return Derivation((), (), (), (), **refused)  # type: ignore[arg-type]


def derive(program: Program, observed: Callable[[Sequence[str]], Recognized]) -> Derivation:
    """`observed` gives what `observe` does, with these outcomes or else with the user's own."""
    try:
        return _derive(program, observed(()))
    except RefusedError as error:
        nothing = refuse_all(error.refusal)
        candidates = error.candidates if isinstance(error, UndecidedError) else []
    with suppress(RefusedError):
        seen = observed(candidates) if candidates else None
        if seen and _prior_is_plain(seen):
            known = _derive(program, seen)
            kept = [f.name for f in fields(Derivation) if f.name.startswith(("prior", "prefix"))]
            return replace(nothing, **{name: getattr(known, name) for name in kept})
    return nothing


def _prior_is_plain(seen: Recognized) -> bool:
    """Whether the prior is the same whichever variable is observed: every parameter has a density,
    and just one other statement joins them with a table of data."""
    terms = list(find(Term, seen.flat.body))
    return (
        len({term.span for term in terms if term.is_likelihood}) == 1
        and all(term.is_likelihood or term.density for term in terms)
        and any(map(seen.scope.rank_of, seen.outcomes))
        and not propriety.flat_parameters(seen)
    )


def _derive(program: Program, seen: Recognized) -> Derivation:
    prefix = choose_prefix(Scope(program).taken)
    names, uncensored = frozenset(seen.scope.taken), seen.uncensored()

    def attempt(write: Callable[[], str], *needs: Callable[[], None]) -> str | Refusal:
        seen.scope.taken = set(names) | set(seen.scope.counters)
        try:
            for need in needs:
                need()
            return write()
        except RefusedError as error:
            return error.refusal

    def observed() -> None:
        if not seen.outcomes:
            raise RefusedError(
                program.model[0].span if program.model else Span(),
                "the program has no likelihood: no density describes any data",
                "add a statement such as `y ~ normal(mu, sigma);` for an observed variable",
            )

    def proper() -> None:
        propriety.require_proper(seen)

    def entangled() -> set[str]:
        if found := forward_prior.ForwardPrior(seen, prefix).entangled():
            return found
        raise RefusedError(Span(), "no part of the prior needs sampling", "")

    def rest() -> str:
        drawn = set(seen.scope.parameters) - entangled()
        return forward_prior.ForwardPrior(seen, prefix, drawn).program()

    return Derivation(
        outcomes=tuple(facts.outcomes(seen)),
        priors=tuple(facts.priors(seen)),
        flat=propriety.flat_parameters(seen),
        warnings=tuple(facts.warnings(seen)),
        jacobian=attempt(lambda: log_densities.jacobian(seen.flat)),
        totals=attempt(lambda: log_densities.totals(seen, prefix)),
        layout=attempt(lambda: layout.layout(seen, prefix), observed),
        in_force=attempt(lambda: clauses.in_force(seen, prefix), observed),
        pointwise=attempt(lambda: log_densities.pointwise(seen, prefix), observed),
        masked=attempt(lambda: log_densities.masked(seen, prefix), observed),
        replicates=attempt(lambda: simulator.replicates(uncensored, prefix), observed),
        expected=attempt(lambda: simulator.replicates(uncensored, prefix, means=True), observed),
        forward=attempt(lambda: forward.forward(uncensored, prefix), observed),
        prior_only=attempt(lambda: log_densities.prior_only(seen), proper),
        prior_draws=attempt(lambda: forward_prior.ForwardPrior(seen, prefix).program(), proper),
        prior_coverage=attempt(lambda: forward_prior.ForwardPrior(seen, prefix).coverage(), proper),
        prior_sampled=attempt(lambda: log_densities.prior_of(seen, entangled()), proper),
        prior_rest=attempt(rest, proper),
        prefix=prefix,
        by_hand=tuple(_hand_written(seen)),
        by_rows=tuple(
            y for y, sites in seen.sites.of.items() if any(s.law == laws.Row() for s in sites)
        ),
        unnormalised=_unnormalised(seen),
    )


def _hand_written(seen: Recognized) -> Iterator[HandWritten]:
    events = seen.uncensored()
    for y, mass in seen.masses.items():
        if any(isinstance(site.law, laws.ByHand) for site in seen.sites.of[y]):
            law = partial(probes.candidates, outcome=y, whole=mass.whole, completed=True)
            written = HandWritten(y, probes.extents(events, y), law(events))
            if flag := mass.flag:
                tails = law(seen.given({flag.column: flag.censored}))
                written = replace(written, tails=tails, side=flag.side)
            yield written


def _unnormalised(seen: Recognized) -> Refusal | None:
    """A term that belongs to no one observation must be a named density, or be marked."""
    for term, _ in seen.terms:
        if term.owner or seen.is_jacobian(term) or term.presumed == Role.LIKELIHOOD:
            continue
        if not (term.density or term.tail) or not is_named(seen, [term]):
            why = "cannot check that this term makes the likelihood a density, with its constants"
            return Refusal(term.span, why, "write the likelihood as one term for each observation")
    for y in (y for y in seen.outcomes if history.plugged_in(seen, y)):
        why = f"the distribution of '{y}' reads a summary of '{y}' itself, so it is no density"
        remedy = "put a parameter in that summary's place, or a number known before the data"
        return Refusal(seen.sites.of[y][0].span, why, remedy)
    return seen.score_refusal
