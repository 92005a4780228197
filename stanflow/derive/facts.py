"""What a reader of the program would say of its outcomes and priors."""

from collections.abc import Iterator

from stanflow.derive.distributions import density_of
from stanflow.derive.emit.densities import clauses
from stanflow.derive.normalize.scalarise import without_glm
from stanflow.derive.recognize import history
from stanflow.derive.recognize.latents import imputed
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.recognize.sites import laws
from stanflow.derive.recognize.sites.weights import weight_of
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.recognize.terms.variates import is_linear
from stanflow.derive.result import Outcome, Prior, Refusal
from stanflow.derive.syntax.build import ONE, ZERO, at
from stanflow.derive.syntax.flow import reads, root
from stanflow.derive.syntax.scope import shape
from stanflow.derive.tails import log_chance
from stanflow.derive.term import Term
from stanflow.language import to_stan
from stanflow.language.tree import Binary, Call, For, Jump, Node, Variable
from stanflow.language.walk import find, walk


def outcomes(seen: Recognized) -> Iterator[Outcome]:
    scope, known, flow = seen.scope, seen.known, seen.flow
    priors = [t for t in find(Term, seen.flat.body) if not t.is_likelihood]
    declared = [scope.type_of(name) for name in scope.parameters]
    limits = [v for t in declared for v in (*shape(t), t.lower, t.upper) if v]
    unlike = _censored_unlike(seen)
    bounding, scaling = flow.sources(*limits), flow.sources(*priors, stop=seen.structure)
    for name in seen.outcomes:
        terms = clauses.terms_of(seen, name)
        calls = [
            (node, density)
            for term in terms
            for node in find(Call, known.feeding(without_glm(term).value))
            if (density := density_of(node)) and (seen.is_observed(density.variate) or term.tail)
        ]
        is_int = scope.kind(Variable(name)).base == "int"
        feeds = {
            "likelihood": name in seen.feeding,
            "bound": name in bounding | seen.restricting,
            "prior": name in scaling,
            "scale": bool(history.in_transform(seen, name)),
            "trials": any(site.sets_trials for site in seen.sites.of[name]),
        }
        transform = seen.transform_of(name)
        yield Outcome(
            name,
            scope.declarations[name],
            terms[0].span,
            tuple(dict.fromkeys(density.family for _, density in calls)),
            seen.masses[name].whole
            or (is_int and not any(node.name.endswith("_lpdf") for node, _ in calls)),
            0 if name in seen.conditional else seen.unit_ranks[name],
            clauses.written(transform) if transform else None,
            clauses.predictors(seen, name, terms),
            frozenset(where for where, does in feeds.items() if does),
            any(weight_of(seen, term) and not seen.is_constant(term) for term in terms),
            name in unlike,
            _is_regular(seen, name),
            tuple(clauses.clauses(seen, name)),
            frozenset(flow.sources(Variable(name), by_value=True)),
            name in seen.conditional,
            seen.masses[name].vouched,
        )


def _censored_unlike(seen: Recognized) -> set[str]:
    """The outcomes whose censoring is not known for every row, or kept in another variable."""
    unlike = {name for name, mass in seen.masses.items() if mass.has_tails}
    apart: set[str] = set()

    def has_tail(term: Term) -> bool:
        chances = filter(None, map(log_chance, find(Call, seen.known.feeding(term.value))))
        data = any(not seen.known.varies(chance.window) for chance in chances)
        return data and term.is_likelihood and not (term.negative or term.completes)

    for name, sites in seen.sites.of.items():
        for site in sites:
            if isinstance(site.law, laws.Censored):
                unlike.add(name)
                if not any(term.density for term in find(Term, site.own)):
                    apart.add(site.law.family.density.family)
            elif not seen.masses[name].is_checked and any(map(has_tail, find(Term, site.own))):
                unlike.add(name)
    if imputed(seen) or any(term.owner is None and has_tail(term) for term, _ in seen.terms):
        return set(seen.outcomes)
    beside = (t for t, _ in seen.terms if t.owner and t.density and t.density.family in apart)
    return unlike | {str(root(term.owner)) for term in beside if term.owner}


def _is_regular(seen: Recognized, name: str) -> bool:
    terms = [(t, path) for t, path in seen.terms if t.outcome == name]
    if len(terms) != 1 or name not in seen.scope.data or seen.joint or seen.masses[name].has_tails:
        return False
    if name in seen.conditional:
        return not terms[0][1]
    term, path = terms[0]
    loops = [loop for loop in path if isinstance(loop, For) and loop.lower == ONE]
    return (
        len(loops) == len(path)
        and not any(find(Jump, path[:1]))
        and term.density is not None
        and term.weight is None
        and term.density.variate == at(name, (Variable(loop.variable) for loop in loops))
        and tuple(loop.upper for loop in loops) == seen.scope.shape_of(name)
    )


def priors(seen: Observations) -> Iterator[Prior]:
    known, body = seen.roles.dependence, seen.roles.flat.body
    for share, span in enumerate(seen.roles.shares):
        terms = [term for term in find(Term, body) if term.share == share]
        described = [v for term in terms for v in known.variates(term) if known.varies(v)]
        own = known.parameters(*(described or terms))
        others = known.parameters(*terms) - own
        density = next((term.density for term in terms if term.density), None)
        standard = density is not None and density.args[-2:] in ((), (ZERO, ONE))
        raw = standard and any(_is_scaled(seen, name) for name in own)
        ordered = [tuple(n for n in seen.scope.parameters if n in group) for group in (own, others)]
        family = density.family if density else None
        yield Prior(span, _text(terms), ordered[0], family, ordered[1], not others and not raw)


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


def _is_scaled(seen: Observations, name: str) -> bool:
    """Whether a container is multiplied by a positive parameter, as raw group effects are."""
    scope, known = seen.scope, seen.known
    if not scope.rank_of(name):
        return False
    positive = {n for n in scope.parameters if scope.type_of(n).lower and n != name}
    for node in walk([seen.flat.body, seen.flat.program.parameters]):
        sides: list[Node] = []
        if isinstance(node, Binary) and node.op in ("*", ".*"):
            sides = [node.left, node.right]
        elif isinstance(node, Call) and not density_of(node) and scope.overloads(node.name):
            sides = list(node.args)
        for k, side in enumerate(sides):
            if name in reads([side]) and known.parameters(*sides[:k], *sides[k + 1 :]) & positive:
                return True
    return False


def warnings(seen: Observations) -> Iterator[Refusal]:
    """Densities of nonlinear functions of parameters that nothing adjusts."""
    known = seen.roles.dependence
    terms = [t for t in find(Term, seen.roles.flat.body) if not t.is_likelihood]
    adjusted = known.parameters(*(term for term in terms if not known.variates(term)))
    for term in terms:
        variate = term.within or (term.density.variate if term.density else None)
        if variate is None or not known.varies(variate) or known.parameters(variate) & adjusted:
            continue
        if not all(is_linear(value, known.unknown) for value in known.feeding(variate)):
            yield Refusal(
                term.span,
                f"`{to_stan(variate)}` is a nonlinear function of a parameter and no Jacobian is "
                "added, so it does not have the distribution written here",
                "add the log absolute derivative to the target, or declare it as the parameter",
            )
