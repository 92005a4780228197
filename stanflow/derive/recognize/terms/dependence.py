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
    """Answers which parameters, data and densities an expression depends on."""

    def __init__(self, flat: Flat) -> None:
        self.scope: Scope = flat.scope
        self.setup = flat.setup
        self.flow = Flow(flat.setup + flat.body)

    @cached_property
    def meanings(self) -> Meanings:
        return Meanings(self.scope, self.flow)

    @cached_property
    def varying(self) -> set[str]:
        """The parameters, and all that is computed from them."""
        return self.flow.dependants(self.scope.parameters)

    @cached_property
    def summaries(self) -> set[str]:
        """The scalars computed from containers of data, such as a mean.

        A running total does not count if it fills a container while it is still being summed.
        """
        scope = self.scope
        tables = {
            name for name in (*scope.data, *scope.transformed_data) if self.scope.rank_of(name)
        }
        summaries = self.flow.dependants(tables, by_value=True)
        summaries = summaries & set(scope.transformed_data) - tables
        for written in map(all_written, self.setup):
            for table in written & tables:
                values, stop = self.flow.assigned_to(table), summaries - written
                summaries -= written & self.flow.sources(*values, by_value=True, stop=stop)
        return summaries

    @cached_property
    def sizes(self) -> set[str]:
        """The data that give other variables their sizes."""
        declared = (self.scope.declarations[n] for n in (*self.scope.data, *self.scope.parameters))
        sizes = names(size for declaration in declared for size in shape(declaration.type))
        return {name for name in sizes if name in self.scope.data and not self.scope.rank_of(name)}

    @cached_property
    def holders(self) -> set[str]:
        """The variables that depend on parameters and hold log densities."""
        direct = (n for n in self.varying if any(variates(self.scope, self.flow.assigned_to(n))))
        return self.flow.dependants(direct, by_value=True)

    def varies(self, *values: Node) -> bool:
        """Whether any of `values` depends on a parameter."""
        return not reads(values).isdisjoint(self.varying)

    def parameters(self, *values: Node) -> set[str]:
        return self.flow.sources(*values).intersection(self.scope.parameters)

    def data_read(self, *values: Node) -> set[str]:
        """The data, other than sizes, that `values` read in any way, even only as an index."""
        return self.flow.sources(*values).intersection(self.scope.data) - self.sizes

    def data(self, *values: Node, containers: bool = False) -> set[str]:
        """The data whose own values, not their summaries or sizes, enter `values`."""
        sources = self.flow.sources(*values, by_value=True, stop=self.summaries)
        sources = sources.intersection(self.scope.data) - self.sizes
        return {name for name in sources if not containers or self.scope.rank_of(name)}

    def feeding(self, value: Expr) -> list[Expr]:
        """`value`, and all that the model assigns to the variables that it reads."""
        sources = self.flow.sources(value, by_value=True) & self.varying
        return [value, *(v for name in sorted(sources) for v in self.flow.assigned_to(name))]

    def variates(self, term: Term) -> list[Expr]:
        """What a term is a density of, through the variables that it reads."""
        return [term.within] if term.within else self.direct_variates(term)

    def direct_variates(self, term: Term) -> list[Expr]:
        """Like `variates`, but ignoring the user's density function that the term came from."""
        if term.call:
            return [term.call.variate] if term.call.kind == "density" else []
        holds = not reads([term.value]).isdisjoint(self.holders)
        return list(variates(self.scope, self.feeding(term.value) if holds else term.value))
