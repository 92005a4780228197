"""The program that gives each observation's chance of exceeding the value that its data hold.

    log(y[n]) ~ normal(mu[n], s);           y_rep[n] = exp(normal_lccdf(log(y[n]) | mu[n], s));

That chance is the mean of an indicator, so mixtures and point masses are averaged as for a mean.
It is the chance for the left side as written, which is the outcome's if that rises with it.
"""

from collections.abc import Iterator
from dataclasses import replace

from stanflow.derive.distributions import Density, with_cdf
from stanflow.derive.emit.assemble import computing, output_at
from stanflow.derive.emit.simulators.composites import Composites
from stanflow.derive.emit.simulators.random import Sampler, intersect
from stanflow.derive.emit.simulators.simulator import Writer
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.recognize.sites import laws
from stanflow.derive.recognize.sites.laws import Site
from stanflow.derive.result import RefusedError
from stanflow.derive.syntax.build import OPEN, Body, expr
from stanflow.derive.syntax.flow import calls_rng, prune, root
from stanflow.derive.syntax.scope import unbounded
from stanflow.derive.term import log_mass
from stanflow.language.tree import Assignment, Call, Expr, Slice, Span, Statement
from stanflow.language.walk import names


def exceedance(model: Recognized, prefix: str, outcome: str) -> str:
    """Laws that are written by hand are left out, as they are by the simulator.

    The values may lie beyond the outcome's declared bounds, which do not truncate its law.
    """
    writer = _Writer(model, prefix, outcome)
    outputs, body = writer.write()
    program = unbounded(model.flat.program, [outcome])
    setup = prune(model.flat.setup, names((program.parameters, outputs, body)), calls_rng)
    flat = replace(model.flat, program=program, setup=setup)
    return computing(flat, f"the chance that {outcome} exceeds its given value", outputs, body)


class _Tails(Sampler):
    """Writes the chance that a draw exceeds the variate."""

    def value(self, density: Density, window: Slice | None, span: Span) -> Expr:
        density = density if self.can_truncate(density, OPEN) else with_cdf(density)
        family, x = self.family(density), density.variate
        if family is None or not self.can_truncate(density, OPEN):
            why = f"'{density.family}' has no distribution function"
            raise RefusedError(
                span, why, "predict new observations, and count those that exceed it"
            )
        window = self.cut(density, window)
        call, above = (
            Call(family.density, (x, *density.args)),
            expr("x + 1" if family.discrete else "x", x=x),
        )
        tail = (
            log_mass(call, Slice(above, window.upper))
            if window.upper
            else Call(f"{family.name}_lccdf", call.args)
        )
        chance = expr("exp(tail - whole)", tail=tail, whole=log_mass(call, window))
        ends = intersect(Slice(*family.limits(density.args)), window)
        if ends.upper:
            chance = expr("x >= end ? 0.0 : chance", x=x, end=ends.upper, chance=chance)
        if ends.lower:
            chance = expr("above <= end ? 1.0 : chance", above=above, end=ends.lower, chance=chance)
        return chance


class _Indicators(Composites):
    """Counts a point mass as 1 if it lies above the observation `owner`."""

    owner: Expr

    def _point_masses(self, law: laws.PointMasses, span: Span, mass: Expr, draw: Expr) -> Body:
        points = ((expr("x > y ? 1.0 : 0.0", x=x, y=self.owner), terms) for x, terms in law.points)
        return super()._point_masses(replace(law, points=tuple(points)), span, mass, draw)


class _Writer(Writer):
    def __init__(self, model: Recognized, prefix: str, outcome: str) -> None:
        super().__init__(model, prefix, means=True)
        self.outcome, self.sampler = outcome, _Tails(model.scope, means=True)
        self.composites = self.indicators = _Indicators(model, self.sampler)

    def _site(self, site: Site) -> Body:
        self.indicators.owner = site.owner
        return super()._site(site) if root(site.owner) == self.outcome else ()

    def _store_one(
        self, element: Expr, drawn: Expr, span: Span, law: Density | None
    ) -> Iterator[Statement]:
        yield Assignment(output_at(self.indicators.owner, self.prefix, "rep"), "=", drawn)
