"""The program that draws parameters forward from the prior that Stan really uses.

Each parameter is drawn from its own statement, within its declared bounds. `log_weight` is the
log of the prior's density over the density drawn from: the mass that bounds leave, the size of
a flat range, and any other term. A state that reads its own elements is also weighed by its density
over the one that it was drawn from, so a value read too early cannot bias it. The caller accepts
draws in proportion to that weight.

    theta ~ normal(0, tau);                 tau = exponential_rng(1);
    tau ~ exponential(1);                   for (n in 1:J) theta[n] = normal_rng(0, tau);
"""

from collections.abc import Collection
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from stanflow.derive.emit.assemble import assemble, block, computing, exposed, unshifted
from stanflow.derive.emit.densities.log_densities import amounts, each_element, twin
from stanflow.derive.emit.priors.parameters import ParameterDraws, not_forward
from stanflow.derive.emit.priors.proposals import components, with_walks
from stanflow.derive.emit.priors.refresh import refreshed
from stanflow.derive.emit.priors.slices import Slicer
from stanflow.derive.normalize.scalarise import scalarise
from stanflow.derive.recognize.terms.dependence import Dependence
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.syntax.build import ONE, ZERO, Body, add_to, code, reals, tally
from stanflow.derive.syntax.flow import (
    Path,
    all_written,
    expand,
    guards,
    indices_of,
    is_check,
    loops,
    prune,
    root,
)
from stanflow.derive.syntax.scope import shape
from stanflow.derive.term import Term, located_terms
from stanflow.language.tree import Declaration, Expr, Variable
from stanflow.language.walk import find, names

_FREE = {"real", "vector", "row_vector", "matrix", "ordered", "positive_ordered"}
_OWN_FAMILIES = {
    "simplex": {"dirichlet"},
    "corr_matrix": {"lkj_corr"},
    "cholesky_factor_corr": {"lkj_corr_cholesky"},
    "cov_matrix": {"wishart", "inv_wishart", "lkj_cov"},
    "cholesky_factor_cov": {"wishart_cholesky", "inv_wishart_cholesky"},
    "sum_to_zero_vector": {"normal", "std_normal"},
}
# With these types alone, the mean of exp(log_weight) is the prior's normalising constant.
MEASURED = _FREE | {"simplex"}


def _inputs(term: Term) -> list[Expr]:
    """What a draw that stands for a term reads."""
    found = [value for weight, density in components(term) for value in (weight, *density.args)]
    return [*found, *filter(None, [term.truncation])]


class ForwardPrior:
    """Draws the parameters in `drawn`, or all of them; the others are given."""

    def __init__(
        self, seen: Observations, prefix: str, drawn: Collection[str] | None = None
    ) -> None:
        self.seen, self.scope, self.prefix = seen, seen.scope, prefix
        self.weight = Variable(f"{prefix}log_weight")
        self.draws = ParameterDraws(seen.scope, self.weight)
        self.drawn = [n for n in self.scope.parameters if drawn is None or n in drawn]
        flat = seen.roles.flat
        self.transformed, self.model = (
            expand(body, Term, lambda t: () if t.is_likelihood else scalarise(self.scope, t))
            for body in (flat.transformed, with_walks(self.scope, flat.model))
        )
        self.body = self.transformed + self.model
        self.known = Dependence(replace(flat, transformed=self.transformed, model=self.model))
        self.terms: dict[str, list[tuple[Term, Path]]] = {name: [] for name in self.drawn}
        for term, path in located_terms(self.body):
            if (name := self._draws(term, path)) in self.terms:
                self.terms[str(name)].append((term, path))
        drawing = [term for terms in self.terms.values() for term, _ in terms]
        self.used = set(map(id, drawing))
        self.needs = {id(term): self.known.parameters(*_inputs(term)) for term in drawing}
        self.groups = self._groups()
        self.recursive = {
            id(term)
            for group in self.groups
            for name in group
            for term, _ in self.terms[name]
            if not self.needs[id(term)].isdisjoint(group)
        }

    def _draws(self, term: Term, path: Path) -> str | None:
        """The parameter that a term is a density of, if a draw from it can stand for the term."""
        densities = [density for _, density in components(term)]
        if not densities or term.weight or self.known.varies(*guards(path)):
            return None
        # The von Mises density is periodic, so bounds do not cut it.
        if any(d.family == "von_mises" or not self.draws.sampler.family(d) for d in densities):
            return None
        density = densities[0]
        name = root(self.draws.place(density.variate))
        if name not in self.scope.parameters:
            return None
        if len(densities) > 1:
            values = (value for each in densities for value in (each.variate, *each.args))
            if any(map(self.scope.rank, values)):
                return None
        declared = self.scope.type_of(name)
        if declared.name in _FREE:
            on_simplex = density.family in {f for t in _OWN_FAMILIES.values() for f in t}
            return None if on_simplex and self.scope.rank(density.variate) else name
        return name if density.family in _OWN_FAMILIES.get(declared.name, ()) else None

    def _shared_arguments(self, name: str) -> tuple[Expr, ...] | None:
        """The arguments of a parameter's one statement, if they are the same for every element."""
        if len(self.terms[name]) != 1:
            return None
        term, path = self.terms[name][0]
        if term.density is None or id(term) in self.recursive:
            return None
        variate, args = term.density.variate, term.density.args
        last = names(indices_of(variate)[-1:])
        sources = self.known.flow.sources(*args, *filter(None, [term.truncation]))
        loop = next(reversed(loops(path)), None)
        definitions = self.known.flow.definitions
        inner = {
            n for n in sources for d in definitions.get(n, ()) if any(s is loop for s in d.path)
        }
        return None if self.scope.rank(variate) or sources & last or inner else args

    def _finish(self, declaration: Declaration) -> Body:
        """Turn independent draws into an ordered vector, or one that sums to zero."""
        kind, args = declaration.type.name, self._shared_arguments(declaration.name)
        values = {"K": shape(declaration.type)[-1] if declaration.type.sizes else ONE}
        if "ordered" in kind and args is not None:
            template = "x = sort_asc(x); weight += -lgamma(K + 1);"
        elif kind == "sum_to_zero_vector":
            if args is None or not all(map(self._is_global, names(args))):
                raise not_forward(declaration.span, "the elements have different densities")
            values |= dict(zip(("mu", "sigma"), args or (ZERO, ONE), strict=True))
            template = "x = x - mean(x); weight += normal_lpdf(sqrt(K) * mu | 0, sigma);"
        else:
            return ()
        return self.draws.each_vector(
            declaration, lambda x: code(template, x=x, weight=self.weight, **values)
        )

    def _is_global(self, name: str) -> bool:
        return self.scope.is_constant(name) or name in self.scope.parameters

    def _groups(self) -> list[tuple[str, ...]]:
        """The drawn parameters, each after those that it reads, or with those that read it too."""
        needs = {}
        for name, terms in self.terms.items():
            found = self._limits(name).union(*(self.needs[id(term)] for term, _ in terms))
            needs[name] = sorted(found & self.terms.keys())
        group: dict[str, tuple[str, ...]] = {name: (name,) for name in needs}
        while True:
            graph: dict[tuple[str, ...], list[tuple[str, ...]]] = {}
            for name, own in group.items():
                graph.setdefault(own, []).extend(group[n] for n in needs[name] if group[n] != own)
            try:
                return list(TopologicalSorter(graph).static_order())
            except CycleError as error:
                joined = tuple(name for name in needs if group[name] in error.args[1])
                group |= dict.fromkeys(joined, joined)

    def _limits(self, name: str) -> set[str]:
        """The parameters in a parameter's bounds."""
        declared = self.scope.type_of(name)
        return self.known.parameters(*filter(None, (declared.lower, declared.upper)))

    def order(self) -> list[str]:
        return [name for group in self.groups for name in group]

    def _group(self, group: tuple[str, ...], slicer: Slicer) -> Body:
        """Elements that read no others are drawn first, wherever their statements stand."""
        declarations = [self.scope.declarations[n] for n in group if n not in self.seen.empty]
        if len(group) > 1 and any(
            not self.terms[d.name] or not self._limits(d.name).isdisjoint(group)
            for d in declarations
        ):
            raise not_forward(declarations[0].span, "parameters describe each other in a cycle")
        sites = [site for declaration in declarations for site in self.terms[declaration.name]]
        if not sites:
            return tuple(s for declaration in declarations for s in self.draws.flat(declaration))
        shared, body = slicer.needed([s for s in sites if id(s[0]) not in self.recursive], group)
        result = *shared, *block(expand(body, Term, self.draws.draw))
        if states := [site for site in sites if id(site[0]) in self.recursive]:
            shared, body = slicer.needed(states, group)
            stale = all_written(body) & self.known.flow.dependants(group)
            body = expand(refreshed(self.scope, body, stale), Term, self.draws.draw_state)
            result = *result, *shared, *block(body)
        return *result, *(s for declaration in declarations for s in self._finish(declaration))

    def entangled(self) -> set[str]:
        """The parameters of the terms that no draw stands for, and all that those depend on."""
        others = [term for term in find(Term, self.body) if id(term) not in self.used]
        found = self.known.parameters(*others)
        waiting = list(found)
        while waiting:
            name = waiting.pop()
            terms = (term for term, _ in self.terms[name])
            more = self.known.parameters(*terms, self.scope.type_of(name)) - found
            found |= more
            waiting += more
        return found

    def program(self, *, transformed_too: bool = True) -> str:
        flat = self.seen.flat
        slicer = Slicer(self.body)
        draws = block(tuple(s for group in self.groups for s in self._group(group, slicer)))
        given = [d for d in flat.program.parameters if d.name not in self.drawn]

        def weigh(term: Term) -> Body:
            if id(term) in self.used and id(term) not in self.recursive:
                return ()
            if given and self.known.parameters(term).isdisjoint(self.terms):
                return ()
            return amounts(self.seen, term, lambda amount: add_to(self.weight, amount))

        transformed = expand(self.transformed, Term, weigh)
        model = prune(expand(self.model, Term, weigh), [self.weight.name], is_check)
        declared = unshifted(d for d in flat.program.parameters if d.name in self.drawn)
        rest: Body = (*exposed(flat, transformed), *block(model))
        if not transformed_too:
            rest = block(prune((*transformed, *model), [self.weight.name]))
        return assemble(
            flat,
            "draws from the prior, to be accepted in proportion to exp(log_weight)",
            self.draws.sampler.functions.values(),
            parameters=unshifted(given),
            generated_quantities=(reals(self.weight.name, zero=True), *declared, *draws, *rest),
        )

    def is_exchangeable(self) -> bool:
        """Whether each drawn element is free of its fellows, and of all but its own term.

        It may depend on another drawn parameter, as a room's effect does on its school's.
        """
        for term in find(Term, self.body):
            is_free = id(term) in self.used and id(term) not in self.recursive
            if not (is_free or self.known.parameters(term).isdisjoint(self.terms)):
                return False
        kinds = {self.scope.type_of(name).name for name in self.drawn}
        return all(self.terms.values()) and kinds <= {"real", "vector", "row_vector", "matrix"}

    def coverage(self) -> str:
        """A program that counts the statements that draw each element."""

        def count(term: Term) -> Body:
            if id(term) not in self.used:
                return ()
            variate = components(term)[0][1].variate
            return each_element(
                self.scope,
                variate,
                lambda i: add_to(twin(self.draws.place(variate, i), self.prefix, "count"), ONE),
            )

        outputs = [
            tally(f"{self.prefix}{name}_count", self.scope.shape_of(name))
            for name, terms in self.terms.items()
            if terms
        ]
        purpose = "how many prior statements draw each element"
        return computing(self.seen.flat, purpose, outputs, expand(self.body, Term, count))
