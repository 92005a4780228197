"""The user's program, with its hierarchical effects in coordinates that have no funnel.

An effect with the prior normal(m, s), whose likelihood is near normal with some `precision`, has a
conditional posterior that is near normal too. The sampler moves its standardised value:

    vector[J] theta;                    vector[J] theta_raw;
    ...                                 ...
    theta ~ normal(mu, tau);            real scale = inv_sqrt(inv_square(tau) + precision[j]);
                                        theta[j] = mu + scale * (theta_raw[j] + scale * pull);
                                        log_jacobian += log(scale);

The precisions and the scores are data, so one compiled program serves every choice of them: with
a precision of 0 it is non-centred. The user's own blocks follow unchanged. An element can read
only those that were set before it, so the Jacobian is triangular, and the posterior is the same
whatever the numbers, provided that each element is set once.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from stanflow.derive.distributions import Density
from stanflow.derive.emit.assemble import block, source_line
from stanflow.derive.emit.densities.log_densities import each_element
from stanflow.derive.emit.priors.proposals import with_walks
from stanflow.derive.normalize.flatten import flatten
from stanflow.derive.normalize.scalarise import is_users, scalarise
from stanflow.derive.recognize.terms.dependence import Dependence
from stanflow.derive.syntax.build import ONE, ZERO, Body, add_to, at, code, expr, negate
from stanflow.derive.syntax.elements import select
from stanflow.derive.syntax.flat import local
from stanflow.derive.syntax.flow import expand, guards, indices_of, located, prune, root
from stanflow.derive.syntax.scope import plain, shape
from stanflow.derive.term import Term
from stanflow.language import to_stan
from stanflow.language.tree import (
    Assignment,
    Binary,
    Block,
    Declaration,
    Expr,
    Increment,
    Program,
    Span,
    Type,
    Variable,
)
from stanflow.language.walk import find, names

# The position of the location among a family's arguments. The scale follows it.
_LOCATION = {
    **dict.fromkeys(("normal", "cauchy", "logistic", "double_exponential", "lognormal"), 0),
    **dict.fromkeys(("multi_normal", "multi_normal_cholesky"), 0),
    **dict.fromkeys(("student_t", "multi_student_t", "multi_student_t_cholesky"), 1),
}
_UNCONSTRAINED = ("real", "vector", "row_vector", "matrix")


@dataclass(frozen=True)
class Effect:
    """A parameter that can be given other coordinates, and the names that this adds to the program.

    It is `centred` if its prior's scale is unknown. Otherwise the likelihood reads it as
    `shift + factor * effect`, and its `precision` and `score` are those of that sum. The score
    is the precision times the likelihood's own estimate. A `positive` effect is lognormal.
    """

    name: str
    span: Span
    centred: bool
    positive: bool
    factor: Expr
    shift: Expr
    raw: str
    precision: str
    score: str


class Reparameterization:
    """The effects of a program, each after those that its prior reads, and programs for them."""

    def __init__(self, program: Program, without: Collection[str] = ()) -> None:
        self._program, flat = program, flatten(program)
        self._scope = scope = flat.scope
        scope.taken |= {declaration.name for declaration in find(Declaration, program)}
        self._setup = flat.setup
        self._body = expand(
            flat.transformed + with_walks(scope, flat.model), Term, self._by_element
        )
        self._dependence = Dependence(replace(flat, transformed=(), model=self._body))
        self._priors: dict[str, list[Term]] = {}
        for term, path in located(self._body):
            if isinstance(term, Term) and not self._dependence.varies(*guards(path)):
                self._priors.setdefault(self._described(term), []).append(term)
        self.log_jacobian, self.tally = scope.fresh("log_jacobian"), scope.fresh("elements_set")
        self.factor, self.shift = scope.fresh("factor"), scope.fresh("shift")
        self.effects = self._ordered([e for e in self._candidates() if e.name not in without])

    def sampled(self) -> str:
        """The program that the sampler runs."""
        purpose = "the same posterior, with its hierarchical effects in other coordinates"
        return f"// Derived by stanflow: {purpose}.\n{to_stan(self._rewritten(self.effects, ()))}"

    def probe(self, effect: Effect) -> str:
        """A program whose gradient in `effect` is that of the effect's likelihood alone.

        Later effects have their new coordinates, so they follow it as the data allow. The generated
        quantities are its factor and shift, and the number of elements that its priors describe.
        """
        jacobian, tally = Variable(self.log_jacobian), Variable(self.tally)

        def without_prior(term: Term) -> Body:
            assert term.density
            variate = term.density.variate
            size = expr("num_elements(x)", x=variate) if self._scope.rank(variate) else ONE
            own = expr("-log(x)", x=variate) if effect.positive else ZERO
            cancelled = add_to(jacobian, negate(term.amount()))
            return *cancelled, *add_to(jacobian, own), *add_to(tally, size)

        first = Declaration(Type("real"), self.tally, ZERO), *self._slice(effect, without_prior)
        program = self._rewritten(self.effects[self.effects.index(effect) + 1 :], first)
        outputs = {self.factor: effect.factor, self.shift: effect.shift}
        reported = tuple(Declaration(Type("real"), name, value) for name, value in outputs.items())
        return to_stan(replace(program, generated_quantities=reported))

    def _rewritten(self, effects: list[Effect], first: Body) -> Program:
        """The program with `effects` as transformed parameters, set after the statements `first`."""
        program, raws = self._program, {effect.name: effect.raw for effect in effects}
        data, parameters, transformed, model = list(program.data), [], [], list(program.model)
        for declaration in program.parameters:
            if declaration.name in raws:
                declaration = Declaration(plain(declaration.type), raws[declaration.name])
            parameters.append(declaration)
        for effect in effects:
            declared = plain(self._scope.declarations[effect.name].type)
            flat = Type("real", dims=(expr("0"),))
            data += [Declaration(declared, name) for name in (effect.precision, effect.score)]
            transformed += [Declaration(declared, effect.name)]
            transformed += self._slice(effect, lambda term, e=effect: self._set(e, term))  # type: ignore[misc]
            if effect.positive:  # what its declared bound added to the user's target
                model += each_element(
                    self._scope,
                    Variable(effect.name),
                    lambda i, e=effect: (Increment("target", expr("log(x)", x=at(e.name, i))),),  # type: ignore[misc]
                )
        jacobian = Declaration(Type("real"), self.log_jacobian, ZERO)
        return replace(
            program,
            data=tuple(data),
            transformed_data=self._setup,
            parameters=tuple(parameters),
            transformed_parameters=(
                jacobian,
                *first,
                *transformed,
                *program.transformed_parameters,
            ),
            model=(*model, Increment("target", Variable(self.log_jacobian))),
        )

    def _slice(self, effect: Effect, change) -> Body:
        """The statements that the effect's priors need, with `change` in the place of each prior."""
        priors = {id(term) for term in self._priors[effect.name]}
        body = expand(
            self._body, Term, lambda t: (Block(change(t), span=t.span),) if id(t) in priors else ()
        )
        return block(prune(body, [self.log_jacobian, self.tally, effect.name]))

    def _set(self, effect: Effect, term: Term) -> Body:
        """Statements that give its value to the element, or the vector, that a prior describes."""
        density, scope = term.density, self._scope
        assert density
        location, scale = _location_and_scale(density)
        if not scope.rank(density.variate):
            return source_line(term), *self._set_one(effect, density.variate, location, scale)
        # Given the elements before it, each element of a multivariate normal is normal.
        cholesky = "cholesky" in density.family
        factor = local(scope, "cholesky", scale if cholesky else expr("cholesky_decompose(x)", x=scale))
        size = expr("rows(x)", x=Variable(factor.name))
        factor = replace(factor, type=Type("matrix", (expr("rows(x)", x=scale),) * 2))
        standard = Declaration(Type("vector", (size,)), scope.fresh("standard"), expr("zeros_vector(n)", n=size))

        def one(indices: list[Expr]) -> Body:
            values = {"L": Variable(factor.name), "z": Variable(standard.name), "k": indices[0]}
            place = select(scope, density.variate, indices)
            mean = expr("m + L[k] * z", m=select(scope, location, indices), **values)
            return (
                *self._set_one(effect, place, mean, expr("L[k, k]", **values)),
                *code("z[k] = (x - mean) / L[k, k];", x=place, mean=mean, **values),
            )

        return source_line(term), factor, standard, *each_element(scope, density.variate, one)

    def _set_one(self, effect: Effect, place: Expr, location: Expr, scale: Expr) -> Body:
        indices = indices_of(place)
        precision, score = at(effect.precision, indices), at(effect.score, indices)
        if effect.shift != ZERO:
            score = expr("score - precision * a", score=score, precision=precision, a=effect.shift)
        if effect.factor != ONE:
            score = expr("b * score", b=effect.factor, score=score)
            precision = expr("precision * square(b)", precision=precision, b=effect.factor)
        width = expr("inv_sqrt(inv_square(s) + precision)", s=scale, precision=precision)
        multiplier = Declaration(Type("real"), self._scope.fresh("conditional_sd"), width)
        values = {"m": location, "w": Variable(multiplier.name), "z": at(effect.raw, indices)}
        template = "w * (z + w * score)" if location == ZERO else "m + w * (z + w * (score - p * m))"
        value = expr(template, score=score, p=precision, **values)
        return (
            multiplier,
            Assignment(place, "=", expr("exp(x)", x=value) if effect.positive else value),
            *add_to(Variable(self.log_jacobian), expr("log(w)", **values)),
        )

    def _by_element(self, term: Term) -> Body:
        density = term.density
        is_located = density and density.family in (*_LOCATION, "std_normal")
        return scalarise(self._scope, term) if is_located else (term,)

    def _described(self, term: Term) -> str:
        """The parameter of whose elements a term is a plain location-scale density, if any."""
        density, scope = term.density, self._scope
        if not density or density.family not in (*_LOCATION, "std_normal"):
            return ""
        if term.weight or term.truncation or is_users(scope, density):
            return ""
        name = root(select(scope, density.variate, [ONE] * scope.rank(density.variate)))
        return name if name in scope.parameters else ""

    def _candidates(self) -> Iterator[Effect]:
        scope = self._scope
        in_declarations = names(declaration.type for declaration in self._program.parameters)
        for name, terms in self._priors.items():
            if not name or name in in_declarations:
                continue
            declared = scope.declarations[name].type
            densities = [term.density for term in terms if term.density]
            positive = declared.lower == ZERO
            if (
                declared.name not in _UNCONSTRAINED
                or not shape(declared)
                or replace(declared, lower=None if positive else declared.lower) != plain(declared)
                or any((density.family == "lognormal") != positive for density in densities)
                or not names(shape(declared)) <= set(scope.data)
            ):
                continue
            scales = (_location_and_scale(density)[1] for density in densities)
            centred = bool(self._dependence.parameters(*scales) - {name})
            affine = (ONE, ZERO) if centred else self._scaling(name)
            if affine and (centred or not positive):
                added = (scope.fresh(f"{name}_{end}") for end in ("raw", "precision", "score"))
                yield Effect(name, terms[-1].span, centred, positive, *affine, *added)

    def _scaling(self, name: str) -> tuple[Expr, Expr] | None:
        """The one unknown factor by which a standardised effect is multiplied, and what is added."""
        scope = self._scope
        visible = {*scope.data, *scope.transformed_data, *scope.parameters, *scope.transformed}

        def is_unknown_scalar(value: Expr) -> bool:
            varies = self._dependence.parameters(value)
            return bool(varies) and name not in varies and names(value) <= visible and not scope.rank(value)

        def other_operand(value: Expr, op: str, part) -> Expr | None:
            if isinstance(value, Binary) and value.op.lstrip(".") == op:
                for one, other in ((value.left, value.right), (value.right, value.left)):
                    if part(one) and is_unknown_scalar(other):
                        return other
            return None

        def factor(value: Expr) -> Expr | None:
            return other_operand(value, "*", lambda one: root(one) == name)

        factors = set(filter(None, map(factor, find(Binary, self._body))))
        definitions = (d for each in self._dependence.flow.definitions.values() for d in each)
        shifts = {other_operand(d.value, "+", factor) for d in definitions} - {None}
        if len(factors) != 1:
            return None
        return factors.pop(), (shifts.pop() if len(shifts) == 1 else None) or ZERO

    def _ordered(self, effects: list[Effect]) -> list[Effect]:
        """Each effect after those that it reads. Effects that read each other are left out."""
        by_name = {effect.name: effect for effect in effects}
        reads = {}
        for effect in effects:
            arguments = [a for t in self._priors[effect.name] if t.density for a in t.density.args]
            parameters = self._dependence.parameters(*arguments, effect.factor, effect.shift)
            reads[effect.name] = sorted(parameters & by_name.keys() - {effect.name})
        try:
            return [by_name[name] for name in TopologicalSorter(reads).static_order()]
        except CycleError as error:
            return self._ordered([e for e in effects if e.name not in error.args[1]])


def _location_and_scale(density: Density) -> tuple[Expr, Expr]:
    if density.family == "std_normal":
        return ZERO, ONE
    first = _LOCATION[density.family]
    return density.args[first], density.args[first + 1]
