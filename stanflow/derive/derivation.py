"""Runs the passes over a program, and writes each derived program or the reason to refuse it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial

from stanflow.derive import facts
from stanflow.derive.emit.assemble import choose_prefix
from stanflow.derive.emit.densities import clauses, layout, log_densities
from stanflow.derive.emit.priors.forward_prior import ForwardPrior
from stanflow.derive.emit.simulators import forward, probes, simulator
from stanflow.derive.measure.candidates import Probe
from stanflow.derive.measure.constraints import restricting
from stanflow.derive.measure.placing import place
from stanflow.derive.normalize.flatten import flatten
from stanflow.derive.normalize.patterns import simplify
from stanflow.derive.normalize.tallies import by_rows
from stanflow.derive.recognize import history, propriety
from stanflow.derive.recognize.feedback import frozen_values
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
    """Split the program into terms, and find their roles, observations and distributions.

    If the program is not understood as written, it is tried again with the counts and selections of
    `transformed data` rewritten as loops over the rows.
    """
    refused = None
    try:
        as_written = _observe(lambda: flatten(program), chosen, empty, probe)
    except RefusedError as error:
        refused = error
    if refused or not as_written.is_understood:
        with suppress(RefusedError):
            model = _observe(lambda: by_rows(flatten(program)), chosen, empty, probe)
            if model.is_scored:
                return model
    if refused:
        raise refused
    return as_written


def _observe(
    read: Callable[[], Flat], chosen: Sequence[str] | None, empty: Collection[str], probe: Probe
) -> Recognized:
    """Recognize the program that `read` gives.

    If its form does not show which variable is observed, each candidate is tried. One is accepted
    if it alone gets a distribution that sums or integrates to one.
    """
    flat = simplify(read())
    dependence = Dependence(flat)
    try:
        outcomes = find_outcomes(flat, dependence, chosen)
    except UndecidedError as error:
        fitting = []
        for name in error.candidates if len(error.candidates) <= _MOST_CANDIDATES else ():
            with suppress(RefusedError):
                model = _observe(read, [name], empty, probe)
                mass = model.masses[name]
                if mass.is_checked and not (mass.refusal or model.joint or model.unplaced):
                    fitting.append(model)
        if len(fitting) != 1:
            raise
        return fitting[0]
    model = place(assign_roles(flat, dependence, outcomes), outcomes, empty, probe)
    model.restricting = restricting(model, probe)
    return model


def refuse_all(refusal: Refusal) -> Derivation:
    refused = {f.name: refusal for f in fields(Derivation) if f.type == str | Refusal}
    return Derivation((), (), (), (), **refused)  # type: ignore[arg-type]


def derive(program: Program, observed: Callable[[Sequence[str]], Recognized]) -> Derivation:
    """Derive all that the program allows. The prior may be derived though the outcome is unclear.

    `observed` calls `observe` with the given outcomes, or with the user's if none are given.
    """
    try:
        return _derive(program, observed(()))
    except RefusedError as error:
        nothing = refuse_all(error.refusal)
        candidates = error.candidates if isinstance(error, UndecidedError) else []
    with suppress(RefusedError):
        model = observed(candidates) if candidates else None
        if model and _has_evident_prior(model):
            derived = _derive(program, model)
            kept = [f.name for f in fields(Derivation) if f.name.startswith(("prior", "prefix"))]
            return replace(nothing, **{name: getattr(derived, name) for name in kept})
    return nothing


def _has_evident_prior(model: Recognized) -> bool:
    """Whether the prior is the same whichever variable is observed.

    It is if every parameter has a density, and only one other statement links them to the data.
    """
    terms = list(find(Term, model.flat.body))
    return (
        len({term.span for term in terms if term.is_likelihood}) == 1
        and all(term.is_likelihood or term.density for term in terms)
        and any(map(model.scope.rank_of, model.outcomes))
        and not propriety.flat_parameters(model)
    )


def _derive(program: Program, model: Recognized) -> Derivation:
    prefix = choose_prefix(Scope(program).taken)
    names, uncensored = frozenset(model.scope.taken), model.uncensored()

    def attempt(write: Callable[[], str], *needs: Callable[[], None]) -> str | Refusal:
        """The program that `write` gives, or the refusal of it or of a check that it `needs`."""
        model.scope.taken = set(names) | set(model.scope.counters)
        try:
            for need in needs:
                need()
            return write()
        except RefusedError as error:
            return error.refusal

    def likelihood() -> None:
        if not model.outcomes:
            raise RefusedError(
                program.model[0].span if program.model else Span(),
                "the program has no likelihood: no density describes any data",
                "add a statement such as `y ~ normal(mu, sigma);` for an observed variable",
            )

    def proper() -> None:
        propriety.require_proper(model)

    def entangled() -> set[str]:
        if parameters := ForwardPrior(model, prefix).entangled():
            return parameters
        raise RefusedError(Span(), "no part of the prior needs sampling", "")

    def rest() -> str:
        drawn = set(model.scope.parameters) - entangled()
        return ForwardPrior(model, prefix, drawn).program()

    return Derivation(
        outcomes=tuple(facts.outcomes(model)),
        priors=tuple(facts.priors(model)),
        flat=propriety.flat_parameters(model),
        warnings=tuple(facts.warnings(model)),
        jacobian=attempt(lambda: log_densities.jacobian(model.flat)),
        totals=attempt(lambda: log_densities.totals(model, prefix)),
        layout=attempt(lambda: layout.layout(model, prefix), likelihood),
        in_force=attempt(lambda: clauses.in_force(model, prefix), likelihood),
        pointwise=attempt(lambda: log_densities.pointwise(model, prefix), likelihood),
        masked=attempt(lambda: log_densities.masked(model, prefix), likelihood),
        selected=attempt(lambda: log_densities.selected(model, prefix), likelihood),
        replicates=attempt(lambda: simulator.replicates(uncensored, prefix), likelihood),
        expected=attempt(lambda: simulator.replicates(uncensored, prefix, means=True), likelihood),
        forward=attempt(lambda: forward.forward(uncensored, prefix), likelihood),
        prior_only=attempt(lambda: log_densities.prior_only(model), proper),
        prior_draws=attempt(lambda: ForwardPrior(model, prefix).program(), proper),
        prior_coverage=attempt(lambda: ForwardPrior(model, prefix).coverage(), proper),
        prior_sampled=attempt(lambda: log_densities.prior_of(model, entangled()), proper),
        prior_rest=attempt(rest, proper),
        prefix=prefix,
        by_hand=tuple(_hand_written(model)),
        by_rows=tuple(
            y for y, sites in model.sites.of.items() if any(s.law == laws.Row() for s in sites)
        ),
        unnormalised=_unnormalised(model),
        frozen=frozen_values(model),
    )


def _hand_written(model: Recognized) -> Iterator[HandWritten]:
    events = model.uncensored()
    for y, mass in model.masses.items():
        if any(isinstance(site.law, laws.ByHand) for site in model.sites.of[y]):
            law = partial(probes.candidates, outcome=y, whole=mass.whole, completed=True)
            written = HandWritten(y, probes.extents(events, y), law(events))
            if flag := mass.flag:
                tails = law(model.given({flag.column: flag.censored}))
                written = replace(written, tails=tails, side=flag.side)
            yield written


def _unnormalised(model: Recognized) -> Refusal | None:
    """Why the likelihood may not be a normalised density of the outcomes, if there is a reason.

    A term that belongs to no single observation must be a named density, or be marked `//
    @likelihood`.
    """
    for term, _ in model.terms:
        if term.owner or model.is_jacobian(term) or term.presumed == Role.LIKELIHOOD:
            continue
        if not (term.density or term.tail) or not is_named(model, [term]):
            why = "cannot check that this term makes the likelihood a density, with its constants"
            return Refusal(term.span, why, "write the likelihood as one term for each observation")
    for y in (y for y in model.outcomes if history.plugged_in(model, y)):
        why = f"the distribution of '{y}' reads a summary of '{y}' itself, so it is no density"
        remedy = "put a parameter in that summary's place, or a number known before the data"
        return Refusal(model.sites.of[y][0].span, why, remedy)
    return model.score_refusal
