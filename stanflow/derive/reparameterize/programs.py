"""The user's program, with its hierarchical effects in coordinates that have no funnel.

An effect with the prior normal(m, s), whose likelihood is near normal with some precision, has a
conditional posterior that is near normal too. The sampler moves its standardised value:

    vector[J] theta;                    vector[J] theta_raw;
    ...                                 ...
    theta ~ normal(mu, tau);            vector[J] sd = inv_sqrt(inv_square(tau) + precision);
                                        vector[J] pull = score - precision * mu;
                                        theta = mu + sd .* (theta_raw + sd .* pull);
                                        log_jacobian += sum(log(sd));

The score is the likelihood's precision times its own estimate. Both are data, so one compiled
program serves every choice of them: with a precision of 0 it is non-centred. The user's own blocks
follow unchanged. An element can read only those that were set before it, so the Jacobian is
triangular, and the posterior is the same for any such data, provided that each element is set once.

Where the likelihood reads `intercept + theta[g]`, the score is linear in the intercept too, so the
effects move against it and leave no ridge.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

from stanflow.derive.emit.assemble import block, printed, source_line
from stanflow.derive.reparameterize.effects import Effect, Hierarchy, location_and_scale
from stanflow.derive.syntax.build import ONE, ZERO, Body, add_to, at, code, expr, negate
from stanflow.derive.syntax.elements import each_element, length, lengths, select
from stanflow.derive.syntax.flow import expand, indices_of, prune
from stanflow.derive.syntax.scope import plain, shape
from stanflow.derive.term import Term
from stanflow.language import to_stan
from stanflow.language.tree import (
    Assignment,
    Declaration,
    Expr,
    Increment,
    Program,
    Statement,
    Type,
    Variable,
)

_REAL = Type("real")
_MOVED = "fma(precision, -m, score)"  # the score at m, from that at 0
type _Element = Callable[[Effect, Expr, Expr, Expr], Body]


class Reparameterization:
    """The programs for the effects of a hierarchy, and the names of what they report."""

    def __init__(self, hierarchy: Hierarchy) -> None:
        self._hierarchy, self._scope, self.effects = hierarchy, hierarchy.scope, hierarchy.effects
        self.log_jacobian, self.described, self.factor, self.shift = map(
            self._scope.fresh, ("log_jacobian", "elements_described", "factor", "shift")
        )
        self._sd, self._cholesky, self._standard = map(
            self._scope.fresh, ("conditional_sd", "cholesky", "standardised")
        )

    @property
    def scales(self) -> set[str]:
        """The parameters that set the spread of some effect."""
        return {scale for effect in self.effects for scale in effect.scales}

    @cached_property
    def sampled(self) -> str:
        """The program that the sampler runs."""
        purpose = "the same posterior, with its hierarchical effects in other coordinates"
        return printed(self._rewritten(self.effects, ()), purpose)

    @cached_property
    def inverse(self) -> str:
        """A program that generates the sampler's coordinates from the user's parameters."""
        generated: list[Statement] = []
        for effect in self.effects:
            axes = shape(self._scope.declarations[effect.name].type)
            generated.append(Declaration(_reals(axes), effect.raw))
            generated += self._at_priors(effect, partial(self._set, self._raw_of_element, effect))
        return to_stan(
            replace(
                self._rewritten(self.effects, ()),
                parameters=self._hierarchy.program.parameters,
                transformed_parameters=(),
                model=(),
                generated_quantities=tuple(generated),
            )
        )

    def probe(self, effect: Effect) -> str:
        """A program whose gradient in `effect` is that of the effect's likelihood alone.

        Later effects have their new coordinates, so they follow it as far as the data allow. It
        reports the effect's factor and shift, and how many elements its priors have described.
        """

        def cancel(term: Term) -> Body:
            assert term.density
            variate, jacobian = term.density.variate, Variable(self.log_jacobian)
            rank = self._scope.rank(variate)
            size, logs = length(self._scope, variate) if rank else ONE, _sum_of_logs(variate, rank)
            return (
                *add_to(jacobian, negate(term.amount())),
                *add_to(jacobian, negate(logs) if effect.positive else ZERO),
                *add_to(Variable(self.described), size),
            )

        first = Declaration(_REAL, self.described, ZERO), *self._at_priors(effect, cancel)
        program = self._rewritten(self.effects[self.effects.index(effect) + 1 :], first)
        reported = {self.factor: effect.factor, self.shift: effect.shift}
        generated = tuple(Declaration(_REAL, name, value) for name, value in reported.items())
        return to_stan(replace(program, generated_quantities=generated))

    def _rewritten(self, effects: Sequence[Effect], first: Body) -> Program:
        """The program with `effects` as transformed parameters, which are set after `first`."""
        program, raw = self._hierarchy.program, {effect.name: effect.raw for effect in effects}
        data, transformed, model = list(program.data), list(first), list(program.model)
        parameters = tuple(
            Declaration(_reals(shape(d.type)), raw[d.name]) if d.name in raw else d
            for d in program.parameters
        )
        for effect in effects:
            declared = plain(self._scope.declarations[effect.name].type)
            axes = tuple(map(Variable, effect.sizes)) or shape(declared)
            data += [Declaration(Type("int"), name) for name in effect.sizes]
            data += [Declaration(_reals(axes), name) for name in (effect.precision, effect.score)]
            for name, slope in effect.follows.items():
                followed = shape(self._scope.declarations[name].type)
                data.append(Declaration(_reals((*axes, *followed)), slope))
            transformed.append(Declaration(declared, effect.name))
            transformed += self._at_priors(effect, partial(self._set, self._set_element, effect))
            if effect.positive:  # what its declared bound adds to the target of the user's program
                model.append(Increment("target", expr("log(x)", x=Variable(effect.name))))
        return replace(
            program,
            data=tuple(data),
            transformed_data=self._hierarchy.setup,
            parameters=parameters,
            transformed_parameters=(
                Declaration(_REAL, self.log_jacobian, ZERO),
                *transformed,
                *program.transformed_parameters,
            ),
            model=(*model, Increment("target", Variable(self.log_jacobian))),
        )

    def _at_priors(self, effect: Effect, change: Callable[[Term], Body]) -> Body:
        """The statements that an effect's priors need, with `change` in the place of each prior."""
        priors = set(map(id, effect.priors))
        body = expand(
            self._hierarchy.body, Term, lambda t: block(change(t)) if id(t) in priors else ()
        )
        return block(prune(body, [self.log_jacobian, self.described, effect.name, effect.raw]))

    def _set(self, element: _Element, effect: Effect, term: Term) -> Body:
        """The statements of `element` for the element, or the vector, that a prior describes."""
        density, scope = term.density, self._scope
        assert density
        variate, (location, scale) = density.variate, location_and_scale(density)
        if not density.family.startswith("multi_"):
            return source_line(term), *element(
                effect, variate, *map(self._vector, (location, scale))
            )
        size, names = length(scope, variate), {"L": self._cholesky, "z": self._standard}
        factor = scale if "cholesky" in density.family else expr("cholesky_decompose(x)", x=scale)

        def given_the_earlier(indices: list[Expr]) -> Body:
            values = {key: Variable(name) for key, name in names.items()} | {"k": indices[0]}
            place = select(scope, variate, indices)
            mean = expr("m + L[k] * z", m=select(scope, location, indices), **values)
            return (
                *element(effect, place, mean, expr("L[k, k]", **values)),
                *code("z[k] = (x - mean) / L[k, k];", x=place, mean=mean, **values),
            )

        return (
            source_line(term),
            Declaration(Type("matrix", (size, size)), self._cholesky, factor),
            Declaration(Type("vector", (size,)), self._standard, expr("rep_vector(0, n)", n=size)),
            *each_element(scope, variate, given_the_earlier),
        )

    def _set_element(self, effect: Effect, place: Expr, location: Expr, scale: Expr) -> Body:
        """`place` is one element, or a whole vector, whose gradient is cheaper than a loop's."""
        width, pull = self._conditional(effect, place, location, scale)
        sd, raw = Variable(self._sd), at(effect.raw, indices_of(place))
        template = "sd .* fma(sd, pull, z)" if location == ZERO else "fma(sd, fma(sd, pull, z), m)"
        value = expr(template, m=location, sd=sd, z=raw, pull=pull)
        value = expr("exp(x)", x=value) if effect.positive else value
        axes, kind = lengths(self._scope, place), self._scope.kind(place)
        if kind.dims or kind.base == "row_vector":
            value = expr("to_array_1d(x)" if kind.dims else "x'", x=value)
        return (
            Declaration(_reals(axes), sd.name, width),
            Assignment(place, "=", value),
            *add_to(Variable(self.log_jacobian), _sum_of_logs(sd, len(axes))),
        )

    def _raw_of_element(self, effect: Effect, place: Expr, location: Expr, scale: Expr) -> Body:
        width, pull = self._conditional(effect, place, location, scale)
        x = expr("log(x)" if effect.positive else "x", x=self._vector(place))
        value = expr("(x - m) ./ sd - sd .* pull", x=x, m=location, sd=width, pull=pull)
        return (Assignment(at(effect.raw, indices_of(place)), "=", value),)

    def _conditional(
        self, effect: Effect, place: Expr, location: Expr, scale: Expr
    ) -> tuple[Expr, Expr]:
        """An element's conditional sd, and the likelihood's gradient at its prior's location."""
        indices = indices_of(place)
        precision, score = at(effect.precision, indices), at(effect.score, indices)
        for name, slope in effect.follows.items():
            template = "score + slope * x" if self._scope.rank_of(name) else "fma(slope, x, score)"
            x = self._vector(Variable(name))
            score = expr(template, score=score, slope=at(slope, indices), x=x)
        if effect.shift != ZERO:
            score = expr(_MOVED, score=score, precision=precision, m=effect.shift)
        if effect.factor != ONE:
            score = expr("b * score", b=effect.factor, score=score)
            precision = expr("precision * square(b)", precision=precision, b=effect.factor)
        if location != ZERO:
            score = expr(_MOVED, score=score, precision=precision, m=location)
        return expr("inv_sqrt(inv_square(s) + precision)", s=scale, precision=precision), score

    def _vector(self, value: Expr) -> Expr:
        """A row vector or an array as a vector. A scalar stays as it is."""
        kind = self._scope.kind(value)
        return expr("to_vector(x)", x=value) if kind.dims or kind.base == "row_vector" else value


def _reals(axes: tuple[Expr, ...]) -> Type:
    """A real, a vector, a matrix or an array of matrices."""
    return Type(("real", "vector", "matrix")[min(len(axes), 2)], axes[-2:], dims=axes[:-2])


def _sum_of_logs(value: Expr, rank: int) -> Expr:
    return expr("sum(log(x))" if rank else "log(x)", x=value)
