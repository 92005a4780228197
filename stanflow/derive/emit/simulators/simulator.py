"""The program that draws new outcomes, or gives their means, from the parameters.

    for (n in 1:N)                          for (n in 1:N) {
      log(y[n]) ~ normal(mu[n], s);           y_scaled[n] = normal_rng(mu[n], s);
                                              y_rep[n] = exp(y_scaled[n]);
                                            }

It leaves out laws written by hand, and those of whole rows, which are inverted outside Stan.
"""

from collections.abc import Iterator

from stanflow.derive.distributions import FAMILIES, Density, density_of
from stanflow.derive.emit.assemble import block, computing, helper, output_at, source_line
from stanflow.derive.emit.simulators.composites import Composites
from stanflow.derive.emit.simulators.random import Sampler, mean_through, no_mean
from stanflow.derive.normalize.scalarise import without_glm
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.recognize.sites import laws
from stanflow.derive.recognize.sites.grouping import DEFINE_RNG
from stanflow.derive.recognize.sites.laws import Site
from stanflow.derive.recognize.terms.variates import DRAW, is_linear, parts
from stanflow.derive.result import RefusedError
from stanflow.derive.syntax.build import ONE, ZERO, Body, add_to, at, literal, reals
from stanflow.derive.syntax.elements import each_element, lengths, select
from stanflow.derive.syntax.flow import expand, indices_of, root
from stanflow.derive.syntax.scope import INT, Kind
from stanflow.derive.term import Term, without_terms
from stanflow.language.tree import Assignment, Call, Declaration, Expr, Span, Statement, Variable
from stanflow.language.walk import find, walk


def replicates(model: Recognized, prefix: str, *, means: bool = False) -> str:
    writer = Writer(model, prefix, means=means)
    outputs, body = writer.write()
    if not means:
        body = _vectorised(model, prefix) or body
    purpose = "the expected value of each outcome" if means else "new outcomes"
    return computing(model.flat, purpose, outputs, body, writer.sampler.functions.values())


def _vectorised(model: Recognized, prefix: str) -> Body | None:
    """One call for each outcome, where Stan's generators allow it: ten times a loop's speed."""
    scope, draws = model.scope, dict[int, Body]()
    if not all(isinstance(site.law, laws.Family) for site in find(Site, model.sites.body)):
        return None
    for term in find(Term, model.roles.flat.body):
        if not term.is_likelihood:
            continue
        density = without_glm(term).density
        family = FAMILIES.get(density.family) if density else None
        if not (density and family) or family.draw or any(family.ranks) or term.truncation:
            return None
        name, users = root(density.variate), scope.overloads(family.density)
        if density.variate != Variable(str(name)) or name not in model.outcomes or users:
            return None
        if scope.rank(density.variate) != 1 or not any(map(scope.rank, density.args)):
            return None
        draw = Call(f"{family.name}_rng", density.args)
        replicate = output_at(density.variate, prefix, "rep")
        draws[id(term)] = source_line(term), Assignment(replicate, "=", draw)
    return expand(model.roles.flat.body, Term, lambda term: draws.get(id(term), ()))


class Writer:
    """`live` names the copies of the outcomes in which a forward simulation keeps its draws."""

    def __init__(
        self,
        model: Recognized,
        prefix: str,
        *,
        means: bool = False,
        live: dict[str, str] | None = None,
    ) -> None:
        self.model, self.scope, self.prefix, self.live = model, model.scope, prefix, live
        self.sampler = Sampler(model.scope, means=means)
        self.composites = Composites(model, self.sampler)
        self.steps = Variable(model.scope.fresh("steps"))

    def write(self) -> tuple[list[Declaration], Body]:
        model, prefix = self.model, self.prefix
        for term, _ in model.terms:
            if term.owner is None and not model.is_jacobian(term):
                why = "cannot tell which one observation this term describes"
                raise RefusedError(term.span, why, DEFINE_RNG)
        if model.score_refusal:
            raise model.score_refusal.error()
        outputs = []
        for y in model.outcomes:
            if variate := model.coarsened(y):
                why = f"the model describes only a count or a test of '{y}', not its values"
                remedy = "compute the left side beforehand, and pass it in as data"
                raise RefusedError(variate.span, why, remedy)
            if refusal := model.masses[y].undrawn:
                raise refusal.error()
            sizes = self.scope.shape_of(y)
            outputs.append(reals(f"{prefix}{y}_rep", sizes))
            if model.transform_of(y):
                outputs.append(reals(f"{prefix}{y}_scaled", sizes))
        body = without_terms(expand(model.sites.body, Site, self._site))
        return outputs, expand(body, Statement, self.composites.split)

    def keep(self, place: Expr, value: Expr) -> Statement:
        """Put a value where later draws of a forward simulation will read it."""
        assert self.live is not None
        whole = helper("whole", value) if self.scope.kind(place) == INT else value
        return Assignment(at(self.live[str(root(place))], indices_of(place)), "=", whole)

    def _site(self, site: Site) -> Body:
        span, means = site.span, self.sampler.means
        match law := site.law:
            case laws.Opaque(refusal):
                raise RefusedError(span, refusal.reason, refusal.remedy)
            case laws.ByHand() | laws.Row():
                if self.live or self.model.transform_of(str(root(site.owner))):
                    how = "forward, as a series" if self.live else "for a transformed outcome"
                    why = f"a density written by hand cannot be drawn {how}"
                    raise RefusedError(span, why, DEFINE_RNG)
                return ()
            case laws.Family() | laws.Censored():
                family = law.family if isinstance(law, laws.Censored) else law
                density = family.density
                if self.sampler.log_total(density) != ZERO:
                    why = f"'{density.family}' does not integrate to one"
                    raise RefusedError(span, why, DEFINE_RNG)
                mass: Expr
                completed = any(t.completes == root(site.owner) for t, _ in self.model.terms)
                if site.by_hand and not completed:  # the user's generator keeps to its own range
                    mass, value = ZERO, self.sampler.value(density, family.truncation, span)
                else:
                    mass, value = self.composites.family(family, span)
                whole = density if mass == ZERO and not family.truncation else None
                return source_line(site), *self._store(density.variate, value, span, whole)
        values = [self.model.dependence.feeding(term.value) for term in find(Term, site)]
        densities = map(density_of, walk(values))
        if means and any(density and density.family == "von_mises" for density in densities):
            raise no_mean(span, "a mixture of angles")
        draw = self.scope.add(reals(self.scope.fresh("drawn")))
        mass = Variable(self.scope.add(reals(self.scope.fresh("log_mass"), zero=True)).name)
        body = self.composites.statements(law, span, mass, Variable(draw.name))
        stored = self._store(site.variate, Variable(draw.name), span)
        return source_line(site), draw, self.scope.declarations[mass.name], *body, *stored

    def _store(self, variate: Expr, value: Expr, span: Span, law: Density | None = None) -> Body:
        """Assign a drawn variate, element by element, on the scale of the outcome."""
        scope = self.scope
        if not (rank := scope.rank(variate)):
            return tuple(self._store_one(variate, value, span, law))
        kind = scope.kind(value)
        if not (kind.dims or kind.base == "row_vector"):
            kind = Kind(("vector", "matrix")[rank - 1])
        declared = Kind(kind.base.replace("int", "real"), kind.dims).sized(lengths(scope, variate))
        held = scope.add(Declaration(declared, scope.fresh("drawn"), value))

        def one(indices: list[Expr], element: Expr | None = None) -> Body:
            element = element or select(scope, variate, indices)
            return tuple(self._store_one(element, at(held.name, indices), span, law))

        listed = enumerate(parts(self.model.references.meaning(variate)), 1)
        each = [s for k, element in listed for s in one([literal(k)], element)]
        return block((held, *(each or each_element(scope, variate, one))))

    def _store_one(
        self, element: Expr, drawn: Expr, span: Span, law: Density | None
    ) -> Iterator[Statement]:
        transform = self.model.transform(element)
        if transform is None:
            why = "the left side is not an invertible function of the outcome"
            raise RefusedError(span, why, DEFINE_RNG)
        place = transform.place
        result = output_at(place, self.prefix, "rep")
        if self.model.transform_of(str(root(place))):
            scaled = output_at(place, self.prefix, "scaled")
            yield Assignment(scaled, "=", drawn)
            drawn = scaled
        undone = transform.undo(drawn)
        if self.sampler.means and not is_linear(transform.inverse, {DRAW.name}):
            undone = mean_through(transform.inverse, law, span)
        yield Assignment(result, "=", undone)
        if self.live:
            yield self.keep(place, result)
            yield from add_to(self.steps, ONE)
            yield Assignment(output_at(place, self.prefix, "order"), "=", self.steps)
