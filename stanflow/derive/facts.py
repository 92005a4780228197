"""Summaries of a program's outcomes and priors, and warnings about missing Jacobians."""

from collections.abc import Iterator

from stanflow.derive.distributions import density_of
from stanflow.derive.emit.densities import clauses
from stanflow.derive.normalize.scalarise import without_glm
from stanflow.derive.normalize.summaries import written_summaries
from stanflow.derive.recognize import history
from stanflow.derive.recognize.latents import imputed
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.recognize.sites import laws
from stanflow.derive.recognize.sites.weights import weight_of
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.recognize.terms.variates import is_linear
from stanflow.derive.result import Outcome, Prior, Refusal
from stanflow.derive.syntax.build import ONE, ZERO, at
from stanflow.derive.syntax.flow import guards, reads
from stanflow.derive.syntax.scope import shape
from stanflow.derive.tails import log_chance
from stanflow.derive.term import Term
from stanflow.language import to_stan
from stanflow.language.tree import Binary, Call, For, Jump, Node, Variable
from stanflow.language.walk import find, substitute, walk


def outcomes(model: Recognized) -> Iterator[Outcome]:
    scope, dependence, flow = model.scope, model.dependence, model.flow
    declared = [scope.type_of(name) for name in scope.parameters]
    limits = [v for t in declared for v in (*shape(t), t.lower, t.upper) if v]
    censored = _censored_outcomes(model)
    bounding = flow.sources(*limits)
    scaling = flow.sources(*model.priors, stop=model.parameter_sizes)
    for name in model.outcomes:
        terms = clauses.terms_of(model, name)
        calls = [
            (node, density)
            for term in terms
            for node in find(Call, dependence.feeding(without_glm(term).value))
            if (density := density_of(node)) and (model.is_observed(density.variate) or term.tail)
        ]
        is_int = scope.kind(Variable(name)).base == "int"
        feeds = {
            "likelihood": name in model.conditioned_on,
            "bound": name in bounding | model.restricting,
            "prior": name in scaling,
            "scale": bool(history.in_transform(model, name)),
            "trials": any(site.sets_trials for site in model.sites.of[name]),
        }
        transform = model.transform_of(name)
        yield Outcome(
            name,
            scope.declarations[name],
            terms[0].span,
            tuple(dict.fromkeys(density.family for _, density in calls)),
            model.masses[name].whole
            or (is_int and not any(node.name.endswith("_lpdf") for node, _ in calls)),
            0 if name in model.conditional else model.unit_ranks[name],
            clauses.written(transform) if transform else None,
            clauses.predictors(model, name, terms),
            frozenset(where for where, does in feeds.items() if does),
            any(weight_of(model, term) and not model.is_constant(term) for term in terms),
            name in censored,
            _is_regular(model, name),
            tuple(clauses.clauses(model, name)),
            frozenset(flow.sources(Variable(name), by_value=True)),
            name in model.conditional,
            model.masses[name].vouched,
        )


def is_censored_by_flags(model: Recognized, outcome: str) -> bool:
    """Whether all censoring is of the outcome's own rows, chosen by data that do not read it."""
    terms = [(term, path) for term, path in model.terms if term.is_likelihood]
    tests = (test for _, path in terms for test in guards(path))
    return (
        model.is_understood
        and list(model.outcomes) == [outcome]
        and not (imputed(model) or model.masses[outcome].has_tails)
        and all(term.owner for term, _ in terms)
        and outcome not in model.flow.sources(*tests) | reads(model.flat.program.transformed_data)
    )


def _censored_outcomes(model: Recognized) -> set[str]:
    """The outcomes whose replicates cannot be censored in the way that the data are.

    Either the censoring is not known for every row, or another variable holds the censored rows.
    """
    censored = {name for name, mass in model.masses.items() if mass.has_tails}
    tail_families: set[str] = set()

    def has_tail(term: Term) -> bool:
        chances = filter(None, map(log_chance, find(Call, model.dependence.feeding(term.value))))
        data = any(not model.dependence.varies(chance.window) for chance in chances)
        return data and term.is_likelihood and not (term.negative or term.completes)

    for name, sites in model.sites.of.items():
        for site in sites:
            terms = find(Term, site.unweighted)
            if isinstance(site.law, laws.Censored):
                censored.add(name)
                if not any(term.density for term in terms):
                    tail_families.add(site.law.family.density.family)
            elif not model.masses[name].is_checked and any(map(has_tail, terms)):
                censored.add(name)
    if imputed(model) or any(term.owner is None and has_tail(term) for term, _ in model.terms):
        return set(model.outcomes)
    events = (t for t, _ in model.terms if t.density and t.density.family in tail_families)
    return censored | {term.outcome for term in events if term.outcome}


def _is_regular(model: Recognized, name: str) -> bool:
    """Whether every element of an outcome gets exactly one unweighted density."""
    terms = [(t, path) for t, path in model.terms if t.outcome == name]
    if len(terms) != 1 or name not in model.scope.data:
        return False
    if model.joint or model.masses[name].has_tails:
        return False
    if name in model.conditional:
        return not terms[0][1]
    term, path = terms[0]
    loops = [loop for loop in path if isinstance(loop, For) and loop.lower == ONE]
    return (
        len(loops) == len(path)
        and not any(find(Jump, path[:1]))
        and term.density is not None
        and term.weight is None
        and term.density.variate == at(name, (Variable(loop.variable) for loop in loops))
        and tuple(loop.upper for loop in loops) == model.scope.shape_of(name)
    )


def priors(model: Observations) -> Iterator[Prior]:
    dependence, body = model.roles.dependence, model.roles.flat.body
    summaries = written_summaries(model.roles.flat)
    for share, span in enumerate(model.roles.shares):
        terms = [term for term in find(Term, body) if term.share == share]
        described = [v for term in terms for v in dependence.variates(term) if dependence.varies(v)]
        drawn = dependence.parameters(*(described or terms))
        others = dependence.parameters(*terms) - drawn
        density = next((term.density for term in terms if term.density), None)
        standard = density is not None and density.args[-2:] in ((), (ZERO, ONE))
        raw = standard and any(_is_scaled(model, name) for name in drawn)
        in_order = tuple(name for name in model.scope.parameters if name in drawn)
        family = density.family if density else None
        text = _text([substitute(term, summaries) for term in terms])
        yield Prior(span, text, in_order, family, not others and not raw)


def _text(terms: list[Term]) -> str:
    parts = []
    for term in terms:
        if (density := term.density) and not term.weight:
            args = ", ".join(map(to_stan, density.args))
            ends = term.truncation and (term.truncation.lower, term.truncation.upper)
            cut = f" T[{', '.join(to_stan(end) if end else '' for end in ends)}]" if ends else ""
            parts.append(f"{to_stan(density.variate)} ~ {density.family}({args}){cut}")
        else:
            parts.append(f"target += {to_stan(term.value if term.truncation else term.amount())}")
    return "; ".join(" ".join(part.split()) for part in parts)


def _is_scaled(model: Observations, name: str) -> bool:
    """Whether a container is multiplied by a positive parameter, as raw group effects are."""
    scope, dependence = model.scope, model.dependence
    if not scope.rank_of(name):
        return False
    positive = {n for n in scope.parameters if scope.type_of(n).lower and n != name}
    for node in walk([model.flat.body, model.flat.program.parameters]):
        sides: list[Node] = []
        if isinstance(node, Binary) and node.op in ("*", ".*"):
            sides = [node.left, node.right]
        elif isinstance(node, Call) and not density_of(node) and scope.overloads(node.name):
            sides = list(node.args)
        for k, side in enumerate(sides):
            others = (*sides[:k], *sides[k + 1 :])
            if name in reads([side]) and dependence.parameters(*others) & positive:
                return True
    return False


def warnings(model: Observations) -> Iterator[Refusal]:
    """Warn of each density of a nonlinear function of a parameter that has no Jacobian term."""
    dependence = model.roles.dependence
    terms = [t for t in find(Term, model.roles.flat.body) if not t.is_likelihood]
    adjusted = dependence.parameters(*(term for term in terms if not dependence.variates(term)))
    for term in terms:
        variate = term.within or (term.density.variate if term.density else None)
        if variate is None or not dependence.varies(variate):
            continue
        if dependence.parameters(variate) & adjusted:
            continue
        if not all(is_linear(value, dependence.varying) for value in dependence.feeding(variate)):
            yield Refusal(
                term.span,
                f"`{to_stan(variate)}` is a nonlinear function of a parameter and no Jacobian is "
                "added, so it does not have the distribution written here",
                "add the log absolute derivative to the target, or declare it as the parameter",
            )
