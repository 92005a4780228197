"""Placing each loose term by its value. The first of these that holds decides.

1. It is what an observation's law lacks in order to add up to one: it is that law's.
2. It equals the Jacobian or the normaliser of a statement: it is that statement's.
3. A comment, or a flag that also picks the observation's density, makes it likelihood.
4. It reads no data, size or loop bound but those of the prior, and no law lacks it: prior. But not
   if the likelihood reads its parameters, and each of them has a prior already.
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
from stanflow.derive.recognize.terms.variates import DRAW, invert, places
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
    seen = Recognized(flat, outcomes, empty)
    loose = {t.key: (t, path) for t, path in located_terms(flat.body) if not t.role}
    settled = _settled(seen, [term for term, _ in loose.values()], probe) if loose else {}
    completes: dict[int, str] = {}
    masses, doubtful = dict[str, Mass](), set[int]()
    for y in outcomes:
        own = seen.known.parameters(*seen.sites.of[y]) if loose else set()
        free = (key for key in loose if key not in completes)
        tried = {key: y for key in free if seen.known.parameters(loose[key][0]) <= own}
        trial = Recognized(_assigned(flat, {}, tried), outcomes, empty) if tried else seen
        masses[y], keys = Measurer(trial, y, probe).measure()
        if tried and not keys:
            masses[y], _ = Measurer(seen, y, probe).measure()
        elif _is_guessed(seen, y, masses[y].support) and Role.PRIOR in map(settled.get, keys):
            doubtful.update(keys)
        else:
            completes |= dict.fromkeys(keys, y)
    if not loose:
        seen.masses = masses
        return seen
    roles: dict[int, Role] = {}
    unplaced = None
    for key, (term, path) in loose.items():
        role = None if key in doubtful else settled.get(key) or term.presumed
        if key in completes or role:
            roles |= {key: role} if role else {}
            continue
        roles[key] = Role.PRIOR
        if key in doubtful or not _is_prior(seen, masses, term, path):
            unplaced = unplaced or _unplaced(seen, term)
            if seen.known.varies(term, *guards(path)):
                raise _unplaced(seen, term).error()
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


def _is_guessed(seen: Recognized, outcome: str, support: Slice) -> bool:
    """Whether only the observed values speak for a support."""
    declared = seen.scope.type_of(outcome)
    ends = ((support.lower, declared.lower), (support.upper, declared.upper))
    return any(end not in (None, bound) for end, bound in ends)


def _settled(seen: Recognized, loose: list[Term], probe: Probe) -> dict[int, Role]:
    """The loose terms that add up to the Jacobian or the normaliser of a named density."""
    flat = seen.roles.flat.expand(Term, lambda t: scalarise(seen.scope, t))
    columns = {term.key: k for k, term in enumerate(loose)}
    debts: dict[tuple[Span, int], tuple[int, Role]] = {}
    amounts: dict[int, dict[int, Expr]] = {}
    for term in find(Term, flat.body):
        own = amounts[id(term)] = {} if term.role else {columns[term.key]: term.amount()}
        for k, debt in enumerate(_debts(seen, term) if term.role else ()):
            new = len(loose) + len(debts), term.role or Role.PRIOR
            own[debts.setdefault((term.span, k), new)[0]] = debt
    settled: dict[int, Role] = {}
    with suppress(UnmeasuredError), np.errstate(all="ignore"):
        code = probes.sums(flat, len(loose) + len(debts), lambda term: amounts[id(term)])
        sums = (
            probe.build(code, {})(probe.points())[f"{probes.PROBE}sums"] if debts else np.empty(0)
        )
        for column, role in debts.values():
            sizes = {key: np.abs(sums[:, k]).max() for key, k in columns.items()}
            felt = [key for key, size in sizes.items() if key not in settled and size > 20 * EXACT]
            for keys in subsets(felt):
                paid = sums[:, [columns[key] for key in keys]].sum(axis=1)
                if np.allclose(paid, sums[:, column], rtol=EXACT, atol=EXACT):
                    settled |= dict.fromkeys(keys, role)
                    break
    return settled


def _debts(seen: Recognized, term: Term) -> list[Expr]:
    """What a scalar density lacks to be one of the outcome, or of a parameter within its bounds."""
    scope, density = seen.scope, term.density
    if density is None or scope.rank(density.variate) or term.weight or term.truncation:
        return []
    if term.is_likelihood:
        transform = seen.transform(density.variate)
        return [transform.log_jacobian] if transform and transform.inverse != DRAW else []
    meaning = seen.known.meanings.of(density.variate, seen.known.unknown)
    own = [place for place in places(meaning) if root(place) in scope.parameters]
    if own != [meaning]:
        return [t.log_jacobian for place in own if (t := invert(scope, meaning, place, ()))]
    sampler, declared = Sampler(scope), scope.type_of(str(root(meaning)))
    window = sampler.cut(density, Slice(declared.lower, declared.upper))
    is_scalar = not any(scope.rank(end) for end in (window.lower, window.upper) if end)
    if window != OPEN and is_scalar and sampler.can_truncate(density, window):
        return [negate(sampler.log_mass(density, window))]
    return []


def _is_prior(seen: Recognized, masses: Mapping[str, Mass], term: Term, path: Path) -> bool:
    known, scope = seen.known, seen.scope
    priors = [t for t in find(Term, seen.flat.body) if t.role == Role.PRIOR]
    declared = [scope.type_of(name) for name in scope.parameters]
    rows = names(scope.shape_of(name) for name in seen.outcomes)
    of_prior = known.flow.sources(*priors, *declared) - rows - set(seen.outcomes)
    sized = seen.tainted.intersection(names(term) | names(guards(path)))
    if sized or known.flow.sources(term, *guards(path)).intersection(scope.data) - of_prior:
        return False
    if not all(mass.steady for mass in masses.values()):
        return False
    unchecked = bool(seen.joint) or not all(mass.is_checked for mass in masses.values())
    if not known.varies(term):
        return not unchecked or any(prior.span == term.span for prior in priors)
    if unchecked and any(other.span == term.span for other, _ in seen.terms):
        return False
    own = known.parameters(term)
    described = {root(t.density.variate) for t in priors if t.density}
    in_likelihood = own & known.parameters(*(t for t, _ in seen.terms))
    if in_likelihood and own <= described and not _is_log_of_parameter(term):
        return False
    # The probability of a range, under the likelihood's own parameters, may count unseen cases.
    densities = filter(None, (without_glm(prior).density for prior in priors))
    above = known.parameters(*(arg for density in densities for arg in density.args))
    called = calls(known.feeding(term.value))
    is_chance = any(name.endswith(_DISTRIBUTION_FUNCTIONS) for name in called)
    return not (is_chance and in_likelihood - above)


def _is_log_of_parameter(term: Term) -> bool:
    """`-log(sigma)` makes a prior one of log(sigma)."""
    match term.value:
        case Call("log", (argument,)):
            return root(argument) is not None and not term.weight
    return False


def _unplaced(seen: Recognized, term: Term) -> Refusal:
    unnamed = seen.known.data(term, containers=True) - set(seen.outcomes)
    return Refusal(
        term.span,
        "cannot tell whether this term is part of the prior or of the likelihood",
        "follow it with the comment `// @prior` or `// @likelihood`"
        + f"; if it describes other observed data, also {NAME_OUTCOMES}" * bool(unnamed),
    )
