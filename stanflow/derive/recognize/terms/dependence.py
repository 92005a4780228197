"""What the expressions of a plain program depend on."""

from functools import cached_property

from stanflow.derive.recognize.terms.variates import variates
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.flow import Flow, all_written, reads
from stanflow.derive.syntax.meanings import Meanings
from stanflow.derive.syntax.scope import Scope, shape
from stanflow.derive.term import Term
from stanflow.language.tree import Expr, Node
from stanflow.language.walk import names


class Dependence:
    def __init__(self, flat: Flat) -> None:
        self.scope: Scope = flat.scope
        self.setup = flat.setup
        self.flow = Flow(flat.setup + flat.body)

    @cached_property
    def meanings(self) -> Meanings:
        return Meanings(self.scope, self.flow)

    @cached_property
    def unknown(self) -> set[str]:
        """The parameters, and all that is computed from them."""
        return self.flow.dependants(self.scope.parameters)

    @cached_property
    def summaries(self) -> set[str]:
        """Single numbers computed from many data, such as a mean.

        A running total, which fills a container while it is still being summed, is none.
        """
        scope = self.scope
        tables = {
            name for name in (*scope.data, *scope.transformed_data) if self.scope.rank_of(name)
        }
        found = self.flow.dependants(tables, by_value=True)
        found = found & set(scope.transformed_data) - tables
        for written in map(all_written, self.setup):
            for table in written & tables:
                values = self.flow.assigned_to(table)
                found -= written & self.flow.sources(*values, by_value=True, stop=found - written)
        return found

    @cached_property
    def sizes(self) -> set[str]:
        """The data that give other variables their sizes."""
        declared = (self.scope.declarations[n] for n in (*self.scope.data, *self.scope.parameters))
        found = names(size for declaration in declared for size in shape(declaration.type))
        return {name for name in found if name in self.scope.data and not self.scope.rank_of(name)}

    @cached_property
    def holders(self) -> set[str]:
        """The variables that depend on parameters and hold log densities."""
        own = (n for n in self.unknown if any(variates(self.scope, self.flow.assigned_to(n))))
        return self.flow.dependants(own, by_value=True)

    def varies(self, *values: Node) -> bool:
        return not reads(values).isdisjoint(self.unknown)

    def parameters(self, *values: Node) -> set[str]:
        return self.flow.sources(*values).intersection(self.scope.parameters)

    def data(self, *values: Node, containers: bool = False) -> set[str]:
        """The data whose own values, not their summaries or sizes, enter `values`."""
        found = self.flow.sources(*values, by_value=True, stop=self.summaries)
        found = found.intersection(self.scope.data) - self.sizes
        return {name for name in found if not containers or self.scope.rank_of(name)}

    def feeding(self, value: Expr) -> list[Expr]:
        """`value`, and all that the model assigns to the variables that it reads."""
        sources = self.flow.sources(value, by_value=True) & self.unknown
        return [value, *(v for name in sorted(sources) for v in self.flow.assigned_to(name))]

    def variates(self, term: Term) -> list[Expr]:
        """What a term is a density of, through the variables that it reads."""
        return [term.within] if term.within else self.own_variates(term)

    def own_variates(self, term: Term) -> list[Expr]:
        """The same, whatever function of the user's the term stood in."""
        if term.call:
            return [term.call.variate] if term.call.kind == "density" else []
        holds = not reads([term.value]).isdisjoint(self.holders)
        return list(variates(self.scope, self.feeding(term.value) if holds else term.value))
