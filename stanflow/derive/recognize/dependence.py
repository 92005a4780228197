"""What the expressions of a plain program depend on."""

from functools import cached_property

from stanflow.derive.flat import Flat
from stanflow.derive.flow import (
    Flow,
    reads,
)
from stanflow.derive.recognize.variates import is_summary, variates
from stanflow.derive.scope import Scope, shape
from stanflow.derive.term import Term
from stanflow.language.tree import Expr, Node, Variable
from stanflow.language.walk import names


class Dependence:
    """What the expressions of a flattened program depend on."""

    def __init__(self, flat: Flat) -> None:
        self.scope: Scope = flat.scope
        self.flow = Flow(flat.setup + flat.body)
        self.summaries = {n for n in self.flow.definitions if is_summary(self.scope, self.flow, n)}

    @cached_property
    def unknown(self) -> set[str]:
        """The parameters, and all that is computed from them."""
        parameters = set(self.scope.parameters)
        computed = (n for n in self.flow.definitions if self.flow.sources(Variable(n)) & parameters)
        return parameters | set(computed)

    @cached_property
    def sizes(self) -> set[str]:
        """The data that give other variables their sizes."""
        declared = (self.scope.declarations[n] for n in (*self.scope.data, *self.scope.parameters))
        found = names(size for declaration in declared for size in shape(declaration.type))
        return {n for n in found if n in self.scope.data and not self.scope.rank(Variable(n))}

    def varies(self, *values: Node) -> bool:
        return bool(reads(values) & self.unknown)

    def parameters(self, *values: Node) -> set[str]:
        return self.flow.sources(*values) & set(self.scope.parameters)

    def data(self, *values: Node, containers: bool = False) -> set[str]:
        """The data whose own values, not their summaries or sizes, enter `values`."""
        found = self.flow.sources(*values, by_value=True, stop=self.summaries)
        found = (found & set(self.scope.data)) - self.sizes
        return {name for name in found if not containers or self.scope.rank(Variable(name))}

    def feeding(self, value: Expr) -> list[Expr]:
        """`value`, and all that the model assigns to the variables that it reads."""
        sources = self.flow.sources(value, by_value=True) & self.unknown
        defined = (d.value for name in sorted(sources) for d in self.flow.definitions.get(name, ()))
        return [value, *defined]

    def variates(self, term: Term) -> list[Expr]:
        """What a term is a density of, through the variables that it reads."""
        return [term.within] if term.within else self.own_variates(term)

    def own_variates(self, term: Term) -> list[Expr]:
        """The same, whatever function of the user's the term stood in."""
        if term.call:
            return [term.call.variate] if term.call.kind == "density" else []
        return list(variates(self.scope, self.feeding(term.value)))
