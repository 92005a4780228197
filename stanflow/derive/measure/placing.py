"""Decides the role of each loose term from its value. The first rule that applies is used.

1. If an observation's law needs the term in order to add up to one, it belongs to that law.
2. If it equals the Jacobian or the normaliser of a statement, it has that statement's role.
3. A comment, or a flag that also picks the observation's density, makes it likelihood.
4. It is prior if it reads only the data, sizes and loop bounds that the prior reads, and no law
   lacks it. This does not apply if the likelihood reads its parameters and each has a prior.
5. Otherwise it is unplaced, and what depends on it is refused.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from stanflow.derive.emit.simulators import probes
from stanflow.derive.emit.simulators.random import Sampler
from stanflow.derive.measure.candidates import Probe, UnmeasuredError
from stanflow.derive.measure.masses import Measurer, subsets
from stanflow.derive.measure.survey import EXACT
from stanflow.derive.normalize.scalarise import scalarise, without_glm
from stanflow.derive.recognize.recognized import Mass, Recognized
from stanflow.derive.recognize.terms.outcomes import NAME_OUTCOMES
from stanflow.derive.recognize.terms.variates import DRAW, accesses, invert
from stanflow.derive.result import Refusal
from stanflow.derive.syntax.build import OPEN, Body, negate
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.flow import Path, calls, guards, root
from stanflow.derive.term import Role, Term, located_terms
from stanflow.language.tree import Call, Expr, Slice, Span
from stanflow.language.walk import find, names

_DISTRIBUTION_FUNCTIONS = ("cdf", "Phi", "Phi_approx", "erf", "erfc")


def place(flat: Flat, outcomes: Sequence[str], empty: Collection[str], probe: Probe) -> Recognized:
    """The program with a role for every term, and with the mass of each outcome."""
    model = Recognized(flat, outcomes, empty)
    loose = {t.key: (t, path) for t, path in located_terms(flat.body) if not t.role}
    matched = _matched(model, [term for term, _ in loose.values()], probe) if loose else {}
    completes: dict[int, str] = {}
    masses, doubtful = dict[str, Mass](), set[int]()
    for y in outcomes:
        law_reads = model.dependence.parameters(*model.sites.of[y]) if loose else set()
        free = (key for key in loose if key not in completes)
        tried = {key: y for key in free if model.dependence.parameters(loose[key][0]) <= law_reads}
        trial = Recognized(_assigned(flat, {}, tried), outcomes, empty) if tried else model
        masses[y], keys = Measurer(trial, y, probe).measure()
        if tried and not keys:
            masses[y], _ = Measurer(model, y, probe).measure()
        elif _is_guessed(model, y, masses[y].support) and Role.PRIOR in map(matched.get, keys):
            doubtful.update(keys)
        else:
            completes |= dict.fromkeys(keys, y)
    if not loose:
        model.masses = masses
        return model
    roles: dict[int, Role] = {}
    unplaced = None
    for key, (term, path) in loose.items():
        role = None if key in doubtful else matched.get(key) or term.presumed
        if key in completes or role:
            roles |= {key: role} if role else {}
            continue
        roles[key] = Role.PRIOR
        if key in doubtful or not _is_prior(model, masses, term, path):
            unplaced = unplaced or _unplaced(model, term)
            if model.dependence.varies(term, *guards(path)):
                raise _unplaced(model, term).error()
    placed = Recognized(_assigned(flat, roles, completes), outcomes, empty)
    added = (role for key, role in roles.items() if key not in completes)
    if doubtful or Role.LIKELIHOOD in added:
        masses = {y: Measurer(placed, y, probe).measure()[0] for y in outcomes}
    placed.masses, placed.unplaced = masses, unplaced
    return placed


def _assigned(flat: Flat, roles: Mapping[int, Role], completes: Mapping[int, str]) -> Flat:
    def mark(term: Term) -> Body:
        if term.key in completes:
            return (replace(term, role=Role.LIKELIHOOD, completes=completes[term.key]),)
        return (replace(term, role=roles.get(term.key, term.role)),)

    return flat.expand(Term, mark)


def _is_guessed(model: Recognized, outcome: str, support: Slice) -> bool:
    """Whether a support was guessed from the observed values, and is not the declared one."""
    declared = model.scope.type_of(outcome)
    ends = ((support.lower, declared.lower), (support.upper, declared.upper))
    return any(end not in (None, bound) for end, bound in ends)


def _matched(model: Recognized, loose: list[Term], probe: Probe) -> dict[int, Role]:
    """The loose terms that add up to the Jacobian or the normaliser of a named density."""
    flat = model.roles.flat.expand(Term, lambda t: scalarise(model.scope, t))
    columns = {term.key: k for k, term in enumerate(loose)}
    adjustments: dict[tuple[Span, int], tuple[int, Role]] = {}
    amounts: dict[int, dict[int, Expr]] = {}
    for term in find(Term, flat.body):
        by_column = amounts[id(term)] = {} if term.role else {columns[term.key]: term.amount()}
        for k, adjustment in enumerate(_adjustments(model, term) if term.role else ()):
            new = len(loose) + len(adjustments), term.role or Role.PRIOR
            by_column[adjustments.setdefault((term.span, k), new)[0]] = adjustment
    matched: dict[int, Role] = {}
    if not adjustments:
        return matched
    with suppress(UnmeasuredError), np.errstate(all="ignore"):
        code = probes.sums(flat, len(loose) + len(adjustments), lambda term: amounts[id(term)])
        sums = probe.build(code, {})(probe.points())[f"{probes.PROBE}sums"]
        for column, role in adjustments.values():
            large = (key for key, k in columns.items() if np.abs(sums[:, k]).max() > 20 * EXACT)
            for keys in subsets([key for key in large if key not in matched]):
                added = sums[:, [columns[key] for key in keys]].sum(axis=1)
                if np.allclose(added, sums[:, column], rtol=EXACT, atol=EXACT):
                    matched |= dict.fromkeys(keys, role)
                    break
    return matched


def _adjustments(model: Recognized, term: Term) -> list[Expr]:
    """The Jacobians or the truncation normaliser that a scalar density may need."""
    scope, density = model.scope, term.density
    if density is None or scope.rank(density.variate) or term.weight or term.truncation:
        return []
    if term.is_likelihood:
        transform = model.transform(density.variate)
        return [transform.log_jacobian] if transform and transform.inverse != DRAW else []
    meaning = model.dependence.meanings.of(density.variate, model.dependence.varying)
    accessed = [place for place in accesses(meaning) if root(place) in scope.parameters]
    if accessed != [meaning]:
        return [t.log_jacobian for place in accessed if (t := invert(scope, meaning, place, ()))]
    sampler, declared = Sampler(scope), scope.type_of(str(root(meaning)))
    window = sampler.cut(density, Slice(declared.lower, declared.upper))
    is_scalar = not any(scope.rank(end) for end in (window.lower, window.upper) if end)
    if window != OPEN and is_scalar and sampler.can_truncate(density, window):
        return [negate(sampler.log_mass(density, window))]
    return []


def _is_prior(model: Recognized, masses: Mapping[str, Mass], term: Term, path: Path) -> bool:
    """Whether a loose term is safely part of the prior, by rule 4 of this module."""
    dependence, scope = model.dependence, model.scope
    priors = [t for t in find(Term, model.flat.body) if t.role == Role.PRIOR]
    declared = [scope.type_of(name) for name in scope.parameters]
    rows = names(scope.shape_of(name) for name in model.outcomes)
    of_prior = dependence.flow.sources(*priors, *declared) - rows - set(model.outcomes)
    sized = model.from_outcomes.intersection(names(term) | names(guards(path)))
    if sized or dependence.flow.sources(term, *guards(path)).intersection(scope.data) - of_prior:
        return False
    if not all(mass.fixed_total for mass in masses.values()):
        return False
    unchecked = bool(model.joint) or not all(mass.is_checked for mass in masses.values())
    if not dependence.varies(term):
        return not unchecked or any(prior.span == term.span for prior in priors)
    if unchecked and any(other.span == term.span for other, _ in model.terms):
        return False
    parameters = dependence.parameters(term)
    described = {root(t.density.variate) for t in priors if t.density}
    in_likelihood = parameters & dependence.parameters(*(t for t, _ in model.terms))
    if in_likelihood and parameters <= described and not _is_log_of_parameter(term):
        return False
    # The probability of a range, under the likelihood's own parameters, may count unseen cases.
    densities = filter(None, (without_glm(prior).density for prior in priors))
    above = dependence.parameters(*(arg for density in densities for arg in density.args))
    called = calls(dependence.feeding(term.value))
    is_chance = any(name.endswith(_DISTRIBUTION_FUNCTIONS) for name in called)
    return not (is_chance and in_likelihood - above)


def _is_log_of_parameter(term: Term) -> bool:
    """Whether a term is like `-log(sigma)`, the Jacobian of a prior on log(sigma)."""
    match term.value:
        case Call("log", (argument,)):
            return root(argument) is not None and not term.weight
    return False


def _unplaced(model: Recognized, term: Term) -> Refusal:
    unnamed = model.dependence.data(term, containers=True) - set(model.outcomes)
    return Refusal(
        term.span,
        "cannot tell whether this term is part of the prior or of the likelihood",
        "follow it with the comment `// @prior` or `// @likelihood`"
        + f"; if it describes other observed data, also {NAME_OUTCOMES}" * bool(unnamed),
    )
