"""The program that draws new outcomes, or gives their means, from the parameters."""

from collections.abc import Iterator

from stanflow.derive.build import ONE, ZERO, Body, add_to, at, reals, tally
from stanflow.derive.distributions import FAMILIES, Density
from stanflow.derive.elements import length, select
from stanflow.derive.emit.assemble import assemble, block, helper, source_line
from stanflow.derive.emit.counts import by_mass
from stanflow.derive.emit.densities import each_element, twin, units
from stanflow.derive.emit.laws import Censoring, Reader, censoring, unknown_form
from stanflow.derive.emit.random import Sampler, mean_through, no_mean
from stanflow.derive.flow import (
    all_written,
    expand,
    header,
    located,
    prune,
    root,
)
from stanflow.derive.normalize.scalarise import without_glm
from stanflow.derive.recognize.observations import Observations
from stanflow.derive.recognize.variates import DRAW, indices_of, is_linear
from stanflow.derive.result import RefusedError
from stanflow.derive.scope import INT, shape
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Assignment,
    Block,
    Call,
    Declaration,
    Expr,
    Span,
    Statement,
    Type,
    Variable,
)
from stanflow.language.walk import find


def replicates(seen: Observations, prefix: str, *, means: bool = False) -> str:
    writer = Writer(seen, prefix, means=means)
    outputs, body = writer.write()
    if not means:
        body = _vectorised(seen, prefix) or body
    purpose = "the expected value of each outcome" if means else "new outcomes"
    quantities = (*outputs, *block(prune(body, [output.name for output in outputs])))
    return assemble(
        seen.flat, purpose, writer.sampler.functions.values(), generated_quantities=quantities
    )


def _vectorised(seen: Observations, prefix: str) -> Body | None:
    """One call for each outcome, where Stan's generators allow it: ten times a loop's speed."""
    scope, draws = seen.scope, dict[int, Body]()
    for term in find(Term, seen.roles.flat.body):
        if not term.is_likelihood:
            continue
        density = without_glm(term).density
        family = FAMILIES.get(density.family) if density else None
        if not (density and family) or family.draw or any(family.ranks) or term.truncation:
            return None
        name, users = root(density.variate), scope.overloads(family.density)
        if density.variate != Variable(str(name)) or name not in seen.outcomes or users:
            return None
        if scope.rank(density.variate) != 1 or not any(map(scope.rank, density.args)):
            return None
        draw = Call(f"{family.name}_rng", density.args)
        draws[id(term)] = (
            source_line(term),
            Assignment(twin(density.variate, prefix, "rep"), "=", draw),
        )
    return expand(seen.roles.flat.body, Term, lambda term: draws.get(id(term), ()))


class Writer:
    def __init__(
        self,
        seen: Observations,
        prefix: str,
        *,
        means: bool = False,
        live: dict[str, str] | None = None,
    ) -> None:
        self.seen, self.scope, self.prefix, self.live = seen, seen.scope, prefix, live
        self.sampler = Sampler(seen.scope, means=means)
        self.reader = Reader(seen, self.sampler)
        self.steps = Variable(seen.scope.fresh("steps"))
        self.weighed: set[str] = set()

    def write(self) -> tuple[list[Declaration], Body]:
        seen = self.seen
        for term, _ in seen.terms:
            if term.owner is None and not seen.is_constant(term):
                raise unknown_form(
                    term.span, "cannot tell which one observation this term describes"
                )
        for y in seen.outcomes:
            if variate := seen.coarsened(y):
                raise RefusedError(
                    variate.span,
                    f"the model describes only a count or a test of '{y}', not its values",
                    "compute the left side beforehand, and pass it in as data",
                )
        try:
            outputs, body = self._written(by_mass=False)
        except RefusedError:
            if any(self.scope.kind(Variable(y)).base != "int" for y in seen.outcomes):
                raise
            outputs, body = self._written(by_mass=True)
        return outputs, body

    def _written(self, *, by_mass: bool) -> tuple[list[Declaration], Body]:
        seen, prefix = self.seen, self.prefix
        body = seen.flat.body
        if by_mass:
            body = seen.rewrite_sites(
                body, lambda owner, site: self._plain(owner, site) or self._by_mass(owner, site)
            )
        else:
            body = expand(seen.rewrite_sites(body, self._site), Statement, self.reader.split)
        outputs = []
        for y in seen.outcomes:
            sizes = shape(self.scope.declarations[y].type)
            outputs.append(reals(f"{prefix}{y}_rep", sizes))
            if seen.transform_of(y):
                outputs.append(reals(f"{prefix}{y}_scaled", sizes))
            if y in self.weighed:
                outputs.append(tally(f"{prefix}{y}_log_mass", units(seen, y)))
        body = expand(body, Term, lambda _: ())
        self._require_blind(prune(body, [f"{prefix}{y}_rep" for y in seen.outcomes]))
        return outputs, body

    def _require_blind(self, body: Body) -> None:
        """Refuse a simulator that reads an observed value, unless that is known to feed others."""
        seen = self.seen
        hidden = set(seen.outcomes) - seen.feeding
        hidden -= {str(root(t.owner)) for t, _ in seen.terms if t.owner and _fixes_total(t)}
        stop = seen.known.summaries | seen.structure | all_written(body)
        for statement, _ in located(body):
            values = header(statement)
            if isinstance(statement, Assignment) and self.live:
                values = [statement.value]
            for name in seen.flow.sources(*values, stop=stop) & hidden:
                span = next(t.span for t, _ in seen.terms if t.owner and root(t.owner) == name)
                raise unknown_form(span, f"the form of this term depends on the observed '{name}'")

    def keep(self, place: Expr, value: Expr) -> Statement:
        """Put a value where later draws of a forward simulation will read it."""
        assert self.live is not None
        whole = helper("whole", value) if self.scope.kind(place) == INT else value
        return Assignment(at(self.live[str(root(place))], indices_of(place)), "=", whole)

    def _store(self, variate: Expr, value: Expr, span: Span, law: Density | None = None) -> Body:
        """Assign a drawn variate, element by element, on the scale of the outcome."""
        scope, before = self.scope, list[Statement]()
        if rank := scope.rank(variate):
            sizes = tuple(length(scope, variate, axis) for axis in range(rank))
            kind = scope.kind(value) if scope.rank(value) else None
            declared = Type(("vector", "matrix")[rank - 1], sizes)
            if kind and (kind.dims or kind.base == "row_vector"):
                declared = Type(
                    kind.base.replace("int", "real"), sizes[kind.dims :], sizes[: kind.dims]
                )
            before.append(held := scope.add(Declaration(declared, scope.fresh("drawn"), value)))
            value = Variable(held.name)

        def one(indices: list[Expr]) -> Iterator[Statement]:
            drawn = at(str(root(value)), indices) if indices else value
            element = select(scope, variate, indices)
            transform = self.seen.transform(element)
            if transform is None:
                raise unknown_form(
                    span, "the left side is not an invertible function of the outcome"
                )
            place = transform.place
            result = twin(place, self.prefix, "rep")
            if self.seen.transform_of(str(root(place))):
                scaled = twin(place, self.prefix, "scaled")
                yield Assignment(scaled, "=", drawn)
                drawn = scaled
            undone = transform.undo(drawn)
            if self.sampler.means and not is_linear(transform.inverse, {DRAW.name}):
                undone = mean_through(transform.inverse, law, span)
            yield Assignment(result, "=", undone)
            if self.live:
                yield self.keep(place, result)
                yield from add_to(self.steps, ONE)
                yield Assignment(twin(place, self.prefix, "order"), "=", self.steps)

        return block((*before, *each_element(scope, variate, lambda i: tuple(one(i)))))

    def _plain(self, owner: Expr, site: Body) -> Body | None:
        """An observation with one density, perhaps censored, and at most constants beside it."""
        seen = self.seen
        terms = [term for term in find(Term, site) if term.is_likelihood]
        first = terms[0]
        if len({term.weight for term in terms if not seen.is_constant(term)}) > 1:
            raise unknown_form(first.span, "the terms of one observation have different weights")
        if censored := censoring(seen, owner, site):
            return source_line(first), *self._censored(censored, first.span)
        densities = [term for term in terms if not seen.is_constant(term) or term.density]
        if len(densities) != 1 or densities[0] not in site:
            return None
        density = densities[0].density
        transformed = seen.transform_of(str(root(owner)))
        if (
            not density
            or not seen.is_observed(density.variate)
            or (len(terms) > 1 and not transformed)
        ):
            return None
        if self.scope.kind(owner) == INT and not (
            self.sampler.family(density) and seen.transform(density.variate)
        ):
            return None
        if seen.unit_ranks[str(root(owner))] > self.scope.rank(density.variate):
            raise unknown_form(first.span, "several terms describe each row together")
        if self.sampler.log_total(density) != ZERO:
            raise unknown_form(first.span, f"'{density.family}' does not integrate to one")
        value = self.sampler.value(density, densities[0].truncation, first.span)
        law = None if densities[0].truncation else density
        drawn = (source_line(first), *self._store(density.variate, value, first.span, law))
        return tuple(
            s for statement in site for s in (drawn if statement is densities[0] else (statement,))
        )

    def _censored(self, censored: Censoring, span: Span) -> Body:
        value = self.sampler.value(censored.density, None, span)
        if limits := censored.limits:
            if self.sampler.means:
                raise no_mean(span, "a censored outcome")
            value = Call("fmax", (value, limits.lower)) if limits.lower else value
            value = Call("fmin", (value, limits.upper)) if limits.upper else value
        return self._store(censored.density.variate, value, span, censored.density)

    def _site(self, owner: Expr, site: Body) -> Body:
        if plain_draw := self._plain(owner, site):
            return plain_draw
        first = self._scalar(owner, site)
        draw = self.scope.add(reals(self.scope.fresh("drawn")))
        weight = self.scope.add(reals(self.scope.fresh("log_mass"), zero=True))
        self.reader.variate = None
        body = self.reader.statements(site, owner, Variable(weight.name), Variable(draw.name))
        variate = self.reader.variate
        if variate is None or self.seen.is_bare(variate):
            variate = owner
        elif (transform := self.seen.transform(variate)) is None or transform.place != owner:
            raise unknown_form(first.span, "cannot undo the transform of this observation")
        stored = self._store(variate, Variable(draw.name), first.span)
        report = Assignment(twin(owner, self.prefix, "log_mass"), "=", Variable(weight.name))
        return source_line(first), draw, weight, *body, *stored, report

    def _scalar(self, owner: Expr, site: Body) -> Term:
        first = next(term for term in find(Term, site) if term.is_likelihood)
        if self.scope.rank(owner):
            raise unknown_form(first.span, f"several terms describe a whole row of '{root(owner)}'")
        self.weighed.add(str(root(owner)))
        return first

    def _by_mass(self, owner: Expr, site: Body) -> Body:
        first = self._scalar(owner, site)
        body, value, mass = by_mass(self.seen, owner, site, means=self.sampler.means)
        report = Assignment(twin(owner, self.prefix, "log_mass"), "=", mass)
        kept = (s for s in site if isinstance(s, Declaration) and s.name not in self.seen.tainted)
        stored = self._store(owner, value, first.span)
        return source_line(first), *kept, Block((*body, *stored, report))


def _fixes_total(term: Term) -> bool:
    """A multinomial takes its number of trials from the observed counts."""
    return bool(term.density and "multinomial" in term.density.family)
