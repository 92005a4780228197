"""The program that draws parameters forward from the prior that Stan really uses.

Each parameter is drawn from its own statement, within its declared bounds. `log_weight` is the
log of the prior's density over the density drawn from: the mass that bounds leave, the size of
a flat range, and any other term. For a state that depends on its own earlier elements, the weight
includes its final density over the one that it was drawn from, so a stale value cannot bias it. The
caller accepts draws in proportion to the weight.

    theta ~ normal(0, tau);                 tau = exponential_rng(1);
    tau ~ exponential(1);                   for (n in 1:J) theta[n] = normal_rng(0, tau);
"""

from collections.abc import Collection
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from stanflow.derive.emit.assemble import assemble, block, computing, exposed, output_at
from stanflow.derive.emit.densities.log_densities import amounts
from stanflow.derive.emit.priors.parameters import ParameterDraws, not_forward
from stanflow.derive.emit.priors.proposals import components, with_walks
from stanflow.derive.emit.priors.refresh import refreshed
from stanflow.derive.emit.priors.slices import Slicer
from stanflow.derive.normalize.scalarise import scalarise
from stanflow.derive.recognize.terms.dependence import Dependence
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.syntax.build import ONE, ZERO, Body, add_to, code, reals, tally
from stanflow.derive.syntax.elements import each_element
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
from stanflow.derive.syntax.scope import REAL_TYPES, shape, unshifted
from stanflow.derive.term import Term, located_terms
from stanflow.language.tree import Declaration, Expr, Variable
from stanflow.language.walk import find, names

_FREE = {*REAL_TYPES, "ordered", "positive_ordered"}
_FAMILIES_BY_TYPE = {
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
    inputs = [value for weight, density in components(term) for value in (weight, *density.args)]
    return [*inputs, *filter(None, [term.truncation])]


class ForwardPrior:
    """Draws the parameters in `drawn`, or all of them; the others are given.

    The first elements of the series in `started` are given too.
    """

    def __init__(
        self,
        model: Observations,
        prefix: str,
        drawn: Collection[str] | None = None,
        started: Collection[str] = (),
    ) -> None:
        self.model, self.scope, self.prefix = model, model.scope, prefix
        self.weight = Variable(f"{prefix}log_weight")
        self.draws = ParameterDraws(model.scope, self.weight)
        self.drawn = [n for n in self.scope.parameters if drawn is None or n in drawn]
        flat = model.roles.flat
        flat = replace(flat, model=with_walks(self.scope, flat.model, started))
        prior = flat.expand(Term, lambda t: () if t.is_likelihood else scalarise(self.scope, t))
        self.prior, self.body, self.dependence = prior, prior.body, Dependence(prior)
        self.terms: dict[str, list[tuple[Term, Path]]] = {name: [] for name in self.drawn}
        for term, path in located_terms(self.body):
            if (name := self._draws(term, path)) in self.terms:
                self.terms[str(name)].append((term, path))
        drawing = [term for terms in self.terms.values() for term, _ in terms]
        self.used = set(map(id, drawing))
        self.needs = {id(term): self.dependence.parameters(*_inputs(term)) for term in drawing}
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
        if not densities or term.weight or self.dependence.varies(*guards(path)):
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
            on_simplex = density.family in {f for t in _FAMILIES_BY_TYPE.values() for f in t}
            return None if on_simplex and self.scope.rank(density.variate) else name
        return name if density.family in _FAMILIES_BY_TYPE.get(declared.name, ()) else None

    def _shared_arguments(self, name: str) -> tuple[Expr, ...] | None:
        """The arguments of a parameter's one statement, if they are the same for every element."""
        if len(self.terms[name]) != 1:
            return None
        term, path = self.terms[name][0]
        if term.density is None or id(term) in self.recursive:
            return None
        variate, args = term.density.variate, term.density.args
        last = names(indices_of(variate)[-1:])
        sources = self.dependence.flow.sources(*args, *filter(None, [term.truncation]))
        loop = next(reversed(loops(path)), None)
        definitions = self.dependence.flow.definitions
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
            read = self._limits(name).union(*(self.needs[id(term)] for term, _ in terms))
            needs[name] = sorted(read & self.terms.keys())
        group: dict[str, tuple[str, ...]] = {name: (name,) for name in needs}
        while True:
            graph: dict[tuple[str, ...], list[tuple[str, ...]]] = {}
            for name, members in group.items():
                earlier = (group[n] for n in needs[name] if group[n] != members)
                graph.setdefault(members, []).extend(earlier)
            try:
                return list(TopologicalSorter(graph).static_order())
            except CycleError as error:
                joined = tuple(name for name in needs if group[name] in error.args[1])
                group |= dict.fromkeys(joined, joined)

    def _limits(self, name: str) -> set[str]:
        """The parameters in a parameter's bounds."""
        declared = self.scope.type_of(name)
        return self.dependence.parameters(*filter(None, (declared.lower, declared.upper)))

    def order(self) -> list[str]:
        return [name for group in self.groups for name in group]

    def _group(self, group: tuple[str, ...], slicer: Slicer) -> Body:
        """Draw a group of parameters. The elements that read no others in it are drawn first."""
        declarations = [self.scope.declarations[n] for n in group if n not in self.model.empty]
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
            stale = all_written(body) & self.dependence.flow.dependants(group)
            body = expand(refreshed(self.scope, body, stale), Term, self.draws.draw_state)
            result = *result, *shared, *block(body)
        return *result, *(s for declaration in declarations for s in self._finish(declaration))

    def entangled(self) -> set[str]:
        """The parameters of the terms that cannot be drawn forward, and all that they depend on."""
        others = [term for term in find(Term, self.body) if id(term) not in self.used]
        entangled = self.dependence.parameters(*others)
        waiting = list(entangled)
        while waiting:
            name = waiting.pop()
            terms = (term for term, _ in self.terms[name])
            more = self.dependence.parameters(*terms, self.scope.type_of(name)) - entangled
            entangled |= more
            waiting += more
        return entangled

    def statements(self) -> Body:
        """The statements that draw the parameters."""
        slicer = Slicer(self.body)
        return block(tuple(s for group in self.groups for s in self._group(group, slicer)))

    def program(self, *, transformed_too: bool = True) -> str:
        flat, draws = self.model.flat, self.statements()
        given = [d for d in flat.program.parameters if d.name not in self.drawn]

        def weigh(term: Term) -> Body:
            if id(term) in self.used and id(term) not in self.recursive:
                return ()
            if given and self.dependence.parameters(term).isdisjoint(self.terms):
                return ()
            return amounts(self.model, term, lambda amount: add_to(self.weight, amount))

        transformed = expand(self.prior.transformed, Term, weigh)
        model_block = prune(expand(self.prior.model, Term, weigh), [self.weight.name], is_check)
        declared = unshifted(d for d in flat.program.parameters if d.name in self.drawn)
        rest: Body = (*exposed(flat, transformed), *block(model_block))
        if not transformed_too:
            rest = block(prune((*transformed, *model_block), [self.weight.name]))
        return assemble(
            flat,
            "draws from the prior, to be accepted in proportion to exp(log_weight)",
            self.draws.sampler.functions.values(),
            parameters=unshifted(given),
            generated_quantities=(reals(self.weight.name, zero=True), *declared, *draws, *rest),
        )

    def is_exchangeable(self) -> bool:
        """Whether each drawn element is independent of the others and appears in one term only.

        It may depend on another drawn parameter, as a classroom's effect does on its school's.
        """
        for term in find(Term, self.body):
            is_free = id(term) in self.used and id(term) not in self.recursive
            if not (is_free or self.dependence.parameters(term).isdisjoint(self.terms)):
                return False
        kinds = {self.scope.type_of(name).name for name in self.drawn}
        return all(self.terms.values()) and kinds <= {*REAL_TYPES}

    def coverage(self) -> str:
        """A program that counts the statements that draw each element."""

        def count(term: Term) -> Body:
            if id(term) not in self.used:
                return ()
            variate = components(term)[0][1].variate

            def once(indices: list[Expr]) -> Body:
                element = self.draws.place(variate, indices)
                return add_to(output_at(element, self.prefix, "count"), ONE)

            return each_element(self.scope, variate, once)

        outputs = [
            tally(f"{self.prefix}{name}_count", self.scope.shape_of(name))
            for name, terms in self.terms.items()
            if terms
        ]
        purpose = "how many prior statements draw each element"
        return computing(self.model.flat, purpose, outputs, expand(self.body, Term, count))
