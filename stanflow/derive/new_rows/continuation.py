"""Programs that continue a fitted series: its latent states, and then its outcomes.

for (t in 2:T)                          for (t in 1:50) x[t] = x_fitted[t];
  x[t] ~ normal(x[t - 1], s);           for (t in 2:T) if (is_nan(x[t])) {
                                          x[t] = normal_rng(x[t - 1], s);
                                          log_weight -= normal_lpdf(x[t] | x[t - 1], s);
                                        }
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from stanflow.derive.emit.assemble import assemble
from stanflow.derive.emit.priors.forward_prior import ForwardPrior
from stanflow.derive.emit.priors.parameters import ParameterDraws, not_forward
from stanflow.derive.emit.priors.proposals import components
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.syntax.build import ONE, Body, add_to, at, expr, literal, negate, reals
from stanflow.derive.syntax.elements import each_element
from stanflow.derive.syntax.flow import expand, indices_of, root
from stanflow.derive.syntax.scope import REAL_TYPES, Scope, unshifted
from stanflow.derive.term import Term
from stanflow.language import parse, to_stan
from stanflow.language.tree import Assignment, Call, Declaration, Expr, For, If, Variable

_PREFIX = "continued_"


@dataclass(frozen=True)
class States:
    """`code` draws the new elements of some parameters, given the fitted ones.

    `inputs` names the parameter that takes each one's fitted elements. The output `weight` is minus
    the log density that the new elements were drawn from.
    """

    code: str
    inputs: dict[str, str]
    weight: str


class _NewDraws(ParameterDraws):
    """Draws an element only if it has no value yet, so a second density of it is never used."""

    def draw(self, term: Term) -> Body:
        first = self.place(components(term)[0][1].variate)
        drawn = *super().draw(term), *add_to(self.weight, negate(term.amount()))
        return (If(Call("is_nan", (first,)), drawn),)

    def draw_state(self, term: Term) -> Body:
        return self.draw(term)

    def flat(self, declaration: Declaration) -> Body:
        raise not_forward(declaration.span, "it has no density")


def next_states(model: Observations, shapes: Mapping[str, tuple[int, ...]]) -> States:
    """The program for the parameters that have grown from these fitted `shapes`."""
    prior, scope = ForwardPrior(model, _PREFIX, shapes, started=shapes), model.scope
    prior.draws = _NewDraws(scope, prior.weight)
    inputs = {name: scope.fresh(f"{name}_fitted") for name in shapes}
    given = [d for d in model.flat.program.parameters if d.name not in shapes]
    grown = [d for d in model.flat.program.parameters if d.name in shapes]
    copies: Body = ()
    for name, declaration in ((d.name, d) for d in grown):
        if declaration.type.name not in REAL_TYPES:
            raise not_forward(declaration.span, "its type ties its elements together")
        given.append(scope.add(reals(inputs[name], map(literal, shapes[name]))))

        def copy(indices: list[Expr], name: str = name) -> Body:
            return (Assignment(at(name, indices), "=", at(inputs[name], indices)),)

        copies += each_element(scope, Variable(inputs[name]), copy)
    body = reals(prior.weight.name, zero=True), *unshifted(grown), *copies, *prior.statements()
    code = assemble(
        model.flat,
        "the coming states, given the fitted ones",
        prior.draws.sampler.functions.values(),
        parameters=unshifted(given),
        generated_quantities=body,
    )
    return States(code, inputs, prior.weight.name)


def keeping_rows(simulator: str, prefix: str, outcomes: Collection[str], rows: int) -> str:
    """A simulator that puts the observed value in place of each draw in the first `rows`."""
    program, last = parse(simulator), literal(rows)
    observed = {f"{prefix}{name}_rep": name for name in outcomes}
    row = Variable(Scope(program).fresh("fitted_row"))

    def keep(draw: Assignment) -> Body:
        if (output := str(root(draw.target))) not in observed:
            return (draw,)
        indices = indices_of(draw.target) or (row,)
        kept = (Assignment(at(output, indices), "=", at(observed[output], indices)),)
        if not indices_of(draw.target):
            return draw, For(row.name, ONE, last, kept)
        return draw, If(expr("n <= last", n=indices[0], last=last), kept)

    body = expand(program.generated_quantities, Assignment, keep)
    return to_stan(replace(program, generated_quantities=body))
