"""The parameters whose prior can make a funnel, with the statements that give them that prior.

theta ~ normal(mu, tau);                centred: its prior's scale is unknown
z ~ std_normal(); a = mu + tau * z;     non-centred: it is read with the factor tau and the shift mu

Nothing here needs to be exact. A wrong guess gives the sampler poor coordinates, never another
posterior.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

from stanflow.derive.distributions import Density
from stanflow.derive.emit.priors.proposals import with_walks
from stanflow.derive.normalize.flatten import flatten
from stanflow.derive.normalize.scalarise import is_users, scalarise
from stanflow.derive.recognize.terms.dependence import Dependence
from stanflow.derive.syntax.build import ONE, ZERO, Body
from stanflow.derive.syntax.elements import select
from stanflow.derive.syntax.flow import expand, guards, located, root
from stanflow.derive.syntax.scope import REAL_TYPES, plain, shape
from stanflow.derive.term import Term
from stanflow.language.tree import Binary, Declaration, Expr, Program, Variable
from stanflow.language.walk import find, names

# The position of the location among a family's arguments. The scale follows it.
_LOCATION = {
    **dict.fromkeys(("normal", "cauchy", "logistic", "double_exponential", "lognormal"), 0),
    **dict.fromkeys(("std_normal", "multi_normal", "multi_normal_cholesky"), 0),
    **dict.fromkeys(("student_t", "multi_student_t", "multi_student_t_cholesky"), 1),
}


@dataclass(frozen=True, eq=False)
class Effect:
    """A parameter that can be given other coordinates. Its `priors` describe each element once.

    The likelihood reads it as `shift + factor * effect`. A `positive` effect is lognormal. `raw`,
    `precision` and `score` are the names of the variables that its new coordinates add. If
    the data block does not know its shape, then `sizes` are added too, one for each axis. `scales`
    are the parameters that its prior's scale and its factor read.

    It `follows` the coefficients that share a density with it, as the intercept does in
    `mu + a[g]`. Each is mapped to the name of the data that hold the score's slope in it.
    """

    name: str
    priors: tuple[Term, ...]
    centred: bool
    positive: bool
    factor: Expr
    shift: Expr
    raw: str
    precision: str
    score: str
    sizes: tuple[str, ...]
    scales: frozenset[str]
    follows: Mapping[str, str] = field(default_factory=dict)


class Hierarchy:
    """A program's `effects`, each after those that it reads, and the `body` with their priors.

    Effects follow only the parameters that are `short`, since each element costs time.
    """

    def __init__(self, program: Program, short: Collection[str] = ()) -> None:
        flat = flatten(program)
        self.program, self.scope, self.setup = program, flat.scope, flat.setup
        self.scope.taken |= {declaration.name for declaration in find(Declaration, program)}
        model = with_walks(self.scope, flat.model)
        self.body = expand(flat.transformed + model, Term, self._by_element)
        self._dependence = Dependence(replace(flat, transformed=(), model=self.body))
        effects = self._ordered(list(self._effects()))
        coefficients = set(filter(self._is_coefficient, short)) - {e.name for e in effects}
        self.effects = [self._following(effect, coefficients) for effect in effects]

    def _by_element(self, term: Term) -> Body:
        """An effect's prior as a loop, unless it describes a whole vector that it does not read."""
        if not (name := self._described(term)) or not (density := term.density):
            return (term,)
        is_whole = density.variate == Variable(name) and self.scope.rank_of(name) == 1
        return (
            (term,) if is_whole and name not in names(density.args) else scalarise(self.scope, term)
        )

    def _described(self, term: Term) -> str | None:
        """The parameter whose elements a term gives a plain location-scale density, if any."""
        density, scope = term.density, self.scope
        if not density or density.family not in _LOCATION or is_users(scope, density):
            return None
        name = root(select(scope, density.variate, [ONE] * scope.rank(density.variate)))
        return name if name in scope.parameters and not (term.weight or term.truncation) else None

    def _effects(self) -> Iterator[Effect]:
        priors: dict[str, list[Term]] = {}
        for term, path in located(self.body):
            name = self._described(term) if isinstance(term, Term) else None
            if name and isinstance(term, Term) and not self._dependence.varies(*guards(path)):
                priors.setdefault(name, []).append(term)
        for name, terms in priors.items():
            densities = [term.density for term in terms if term.density]
            positive = self.scope.declarations[name].type.lower == ZERO
            if not self._is_movable(name) or any(
                (density.family == "lognormal") != positive for density in densities
            ):
                continue
            widths = (location_and_scale(density)[1] for density in densities)
            centred = bool(scales := self._dependence.parameters(*widths) - {name})
            scaling = (ONE, ZERO) if centred else None if positive else self._scaling(name)
            if scaling:
                ends = ("raw", "precision", "score")
                raw, precision, score = (self.scope.fresh(f"{name}_{end}") for end in ends)
                axes = shape(self.scope.declarations[name].type)
                axes = () if names(axes) <= set(self.scope.data) else axes
                sizes = tuple(self.scope.fresh(f"{name}_size") for _ in axes)
                read = frozenset(scales | self._dependence.parameters(scaling[0]))
                yield Effect(
                    name,
                    tuple(terms),
                    centred,
                    positive,
                    *scaling,
                    raw,
                    precision,
                    score,
                    sizes,
                    read,
                )

    def _is_movable(self, name: str) -> bool:
        """Whether a parameter is a container, bounded by 0 at most, that no declaration reads."""
        declared = self.scope.declarations[name].type
        unbounded = replace(declared, lower=None) if declared.lower == ZERO else declared
        in_declarations = names(declaration.type for declaration in self.program.parameters)
        is_plain = declared.name in REAL_TYPES and unbounded == plain(declared)
        return is_plain and bool(shape(declared)) and name not in in_declarations

    def _is_coefficient(self, name: str) -> bool:
        """Whether a parameter is a real or vector that is no scale, and the data block sizes."""
        declared = self.scope.declarations[name].type
        is_free = declared.name in REAL_TYPES and declared.lower != ZERO
        axes = shape(declared)
        return is_free and len(axes) <= 1 and names(axes) <= set(self.scope.data)

    def _following(self, effect: Effect, coefficients: set[str]) -> Effect:
        """The effect, following those `coefficients` that its likelihood reads beside it."""
        priors = set(map(id, effect.priors))
        others = (term for term in find(Term, self.body) if id(term) not in priors)
        reads = (self._dependence.parameters(term.value) for term in others)
        beside = set[str]().union(*(read for read in reads if effect.name in read))
        followed = beside & coefficients - self._dependence.parameters(effect.factor, effect.shift)
        follows = {name: self.scope.fresh(f"{effect.name}_by_{name}") for name in sorted(followed)}
        return replace(effect, follows=follows)

    def _scaling(self, name: str) -> tuple[Expr, Expr] | None:
        """The one unknown factor that multiplies a standardised effect, and its shift."""
        scope = self.scope
        visible = {*scope.data, *scope.transformed_data, *scope.parameters, *scope.transformed}

        def is_unknown_scalar(value: Expr) -> bool:
            parameters = self._dependence.parameters(value)
            is_scalar = names(value) <= visible and not scope.rank(value)
            return is_scalar and bool(parameters) and name not in parameters

        def scalar_beside(value: Expr, op: str, is_other: Callable[[Expr], object]) -> Expr | None:
            if isinstance(value, Binary) and value.op.lstrip(".") == op:
                for scalar, other in ((value.left, value.right), (value.right, value.left)):
                    if is_other(other) and is_unknown_scalar(scalar):
                        return scalar
            return None

        def factor(value: Expr) -> Expr | None:
            return scalar_beside(value, "*", lambda other: root(other) == name)

        factors = set(filter(None, map(factor, find(Binary, self.body))))
        definitions = (d for each in self._dependence.flow.definitions.values() for d in each)
        shifts = set(filter(None, (scalar_beside(d.value, "+", factor) for d in definitions)))
        if len(factors) != 1:
            return None
        return factors.pop(), shifts.pop() if len(shifts) == 1 else ZERO

    def _ordered(self, effects: list[Effect]) -> list[Effect]:
        """Each effect after those that it reads. Effects that read each other are left out."""
        by_name, reads = {effect.name: effect for effect in effects}, {}
        for effect in effects:
            arguments = [arg for term in effect.priors if term.density for arg in term.density.args]
            parameters = self._dependence.parameters(*arguments, effect.factor, effect.shift)
            reads[effect.name] = sorted(parameters & by_name.keys() - {effect.name})
        try:
            return [by_name[name] for name in TopologicalSorter(reads).static_order()]
        except CycleError as error:
            return self._ordered([e for e in effects if e.name not in error.args[1]])


def location_and_scale(density: Density) -> tuple[Expr, Expr]:
    """Those of an effect's prior. A multivariate scale is a covariance or its Cholesky factor."""
    first = _LOCATION[density.family]
    location, scale = density.args[first : first + 2] or (ZERO, ONE)
    return location, scale
