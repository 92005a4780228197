"""Finding the statements that describe each observation, and the law that they give it.

for (n in 1:N) {                        for (n in 1:N) {
  if (y[n] != -99) {                      if (y[n] != -99) {
    target += log(0.5);                     real mu = a + b * x[n];
    real mu = a + b * x[n];                 Site(y[n], Steps([log(0.5)], Mixture(...)))
    target += log_sum_exp(...);           }
  }                                     }
}
"""

from collections.abc import Iterable
from dataclasses import replace

from stanflow.derive.distributions import FAMILIES, Density, density_of, without_densities
from stanflow.derive.normalize.scalarise import is_users
from stanflow.derive.recognize.sites import laws
from stanflow.derive.recognize.sites.laws import CANDIDATE, Site
from stanflow.derive.recognize.sites.mixtures import Mixtures
from stanflow.derive.recognize.sites.weights import unweighted
from stanflow.derive.recognize.terms.gather import commute
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.recognize.terms.variates import DRAW, accesses
from stanflow.derive.result import Refusal
from stanflow.derive.syntax.build import Body
from stanflow.derive.syntax.flow import (
    Path,
    all_written,
    bodies,
    expand,
    header,
    located,
    loops,
    map_bodies,
    outer_writes,
    prune,
    reads,
    root,
)
from stanflow.derive.syntax.scope import INT
from stanflow.derive.tails import log_chance
from stanflow.derive.term import Term, without_terms
from stanflow.language.tree import (
    Assignment,
    Declaration,
    Expr,
    For,
    If,
    Index,
    Node,
    Statement,
    Variable,
)
from stanflow.language.walk import Nodes, find, names, replaced, rewrite

DEFINE_RNG = (
    "write the observation's density as a function of your own with a matching `_rng`, or define "
    "`y_rep` in generated quantities"
)


class Sites:
    """`body` is the model with a `Site` for each observation's statements."""

    def __init__(self, model: Observations) -> None:
        self.model, self.scope, self.mixtures = model, model.scope, Mixtures(model)
        self._describes = {
            id(term) for term, _ in model.terms if not (term.completes or model.is_jacobian(term))
        }
        self.of: dict[str, list[Site]] = {name: [] for name in model.outcomes}
        self.body = self._read(model.flat.body, (), ())

    def _terms(self, nodes: Nodes) -> list[Term]:
        return [term for term in find(Term, nodes) if id(term) in self._describes]

    def _read(self, body: Body, path: Path, earlier: Body) -> Body:
        """Group the statements of `body` into sites. `earlier` precede it in the enclosing loop."""
        owners = [self._sole_owner(statement) for statement in body]
        last = {owner: k for k, owner in enumerate(owners) if owner}
        result: list[Statement] = []
        waiting = list(enumerate(body))[::-1]
        while waiting:
            k, statement = waiting.pop()
            owner, members, passed = owners[k], [statement], []
            while owner and waiting and k <= waiting[-1][0] <= last[owner]:
                j, later = waiting[-1]
                if owners[j] != owner and not commute(later, tuple(members)):
                    break
                members += [later] * (owners[j] == owner)
                passed += [(j, later)] * (owners[j] != owner)
                waiting.pop()
            result += (later for _, later in passed if not self._terms(later))
            waiting += [entry for entry in passed[::-1] if self._terms(entry[1])]
            if owner and not self._only_select(members):
                result.append(self._site(owner, tuple(members), path, (*earlier, *result)))
                continue
            for member in members:
                before = () if loops((member,)) or not bodies(member) else (*earlier, *result)
                result.append(map_bodies(member, lambda b: self._read(b, (*path, member), before)))  # noqa: B023
        return tuple(result)

    def _sole_owner(self, statement: Statement) -> Expr | None:
        owners = {term.owner for term in self._terms(statement)}
        owner = owners.pop() if len(owners) == 1 else None
        inner = all_written(statement) | {loop.variable for loop in find(For, statement)}
        return None if names(owner) & inner else owner

    def _only_select(self, members: list[Statement]) -> bool:
        """Whether branches only choose between densities, or skip a value coded as missing."""
        branches = [statement for statement in members if isinstance(statement, If)]
        if len(branches) < len(members):
            return False
        if len(branches) == 1 and not all(map(self._terms, bodies(branches[0]))):
            return not self.model.dependence.varies(branches[0].condition)
        tests = [branch.condition for branch in branches]
        if len(set(tests)) < len(tests):
            return False
        censors = any(term.chance for term in self._terms(branches))
        reads_outcome = reads(tests) & self.model.from_outcomes
        return not (reads_outcome or self.model.dependence.varies(*tests) or censors)

    def _site(self, owner: Expr, members: Body, path: Path, earlier: Body) -> Site:
        model, terms = self.model, self._terms(members)
        plain = {id(term): unweighted(model, term) for term in terms}
        if len({weight for _, weight in plain.values()}) > 1:
            plain = {id(term): (term, None) for term in terms}
        bare = {key: (replace(t, owner=None, within=None),) for key, (t, _) in plain.items()}
        body = expand(members, Term, lambda term: bare.get(id(term), ()))
        body = prune(body, outer_writes(body), lambda statement: isinstance(statement, Term))
        law = self._law(owner, body, path, earlier)
        described = [v for term in terms for v in self.mixtures.described(term.value)]
        scales = self._scales(described, owner)
        variate = scales[0] if scales and not isinstance(law, laws.ByHand) else owner
        branches = (s for s in (*path, *find(If, members)) if isinstance(s, If))
        tests = [s.condition for s in branches if all(map(self._terms, bodies(s)))]
        flagged = bool(model.dependence.data(*tests, containers=True).difference(model.outcomes))
        users = any(is_users(self.scope, d) for n in find(Node, body) if (d := density_of(n)))
        by_hand = law if isinstance(law, laws.ByHand) else None
        if users and not isinstance(law, laws.Censored):
            by_hand = self._by_hand(owner, body, path, earlier)
        if by_hand and len(scales) == 1:
            by_hand = self._with_jacobian(by_hand, scales[0], owner)
        trials = isinstance(law, laws.Family) and self._reads_itself(
            owner, [*law.density.args[:1]], path
        )
        span = terms[0].span
        site = Site(owner, members, body, law, variate, flagged, by_hand, trials, span=span)
        self.of[str(root(owner))].append(site)
        return site

    def _with_jacobian(self, law: laws.ByHand, variate: Expr, owner: Expr) -> laws.ByHand:
        """Add the Jacobian that turns a density of a transform into one of the observation."""
        transform = self.model.transform(variate)
        assert transform is not None
        slope = replaced(transform.log_jacobian, owner, CANDIDATE)
        return laws.ByHand((*law.statements, Term(slope)))

    def _scales(self, variates: list[Expr], owner: Expr) -> list[Expr]:
        """The distinct transforms of the observation among `variates`, other than the identity."""
        transforms = (self.model.transform(variate) for variate in variates)
        return list(dict.fromkeys(t.at(owner) for t in transforms if t and t.inverse != DRAW))

    def _law(self, owner: Expr, body: Body, path: Path, earlier: Body) -> laws.Law:
        model, terms = self.model, list(find(Term, body))
        if family := self._family(owner, body, path):
            return family
        if model.coarsened(str(root(owner))):
            return _opaque(terms, f"the model describes only a count or a test of '{root(owner)}'")
        if self.scope.rank(owner):
            declared = self.scope.type_of(str(root(owner)))
            bounded = declared.name == "int" and declared.lower and declared.upper
            if bounded and isinstance(owner, Index) and root(owner) in self.scope.data:
                return laws.Row()
            return _opaque(terms, f"several terms describe a whole row of '{root(owner)}'")
        if outer_writes(body):
            return _opaque(terms, "the terms of one observation also change other variables")
        return (
            self._censored(owner, body, path)
            or self._composite(owner, body, path)
            or self._by_hand(owner, body, path, earlier)
            or _opaque(terms, "this term is not a density, a mixture or a hurdle that is known")
        )

    def _reads_itself(self, owner: Expr, values: list[Expr], path: Path) -> bool:
        """Whether values read the observation, other than as what a density describes."""
        references = (r for value in values for r in self.model.references.within(value, path))
        return any(self.model.unit(r) == owner and not r.described for r in references)

    def _is_drawn(self, density: Density) -> bool:
        if is_users(self.scope, density):
            return bool(self.scope.overloads(f"{density.family}_rng"))
        return density.family in FAMILIES

    def _family(self, owner: Expr, body: Body, path: Path) -> laws.Family | None:
        """The law of a site that is a single named density.

        Only its number of trials may read the observation, as successes plus failures do.
        """
        model, term = self.model, body[0]
        density = term.density if len(body) == 1 and isinstance(term, Term) else None
        if not (isinstance(term, Term) and density and model.is_observed(density.variate)):
            return None
        if self.scope.rank(owner) > self.scope.rank(density.variate) or term.weight:
            return None
        trials = density.family in FAMILIES and FAMILIES[density.family].most == "n"
        given = [*density.args[trials:], *filter(None, [term.truncation])]
        if not self.scope.rank(owner):
            unusual = is_users(self.scope, density) and not self._is_drawn(density)
            rescaled = model.dependence.varies(density.variate) and not model.transform(
                density.variate
            )
            if unusual or rescaled or self._reads_itself(owner, given, path):
                return None
        return laws.Family(density, term.truncation)

    def _censored(self, owner: Expr, body: Body, path: Path) -> laws.Censored | None:
        """The law of a site where other data choose a family's density or its tail probability."""
        leaves = [statement for statement, _ in located(body) if not isinstance(statement, If)]
        terms = [s for s in leaves if isinstance(s, Term) and not (s.negative or s.truncation)]
        chances = [chance for term in terms if (chance := log_chance(term.value))]
        calls = [*filter(None, (term.density for term in terms)), *(c.density for c in chances)]
        if not chances or len(calls) < len(leaves) or len({call.law for call in calls}) > 1:
            return None
        hazards = (term for term, _ in self.model.terms if term.completes == root(owner))
        if len(chances) == len(calls) and any(not term.negative for term in hazards):
            return None
        tests = [statement.condition for statement in find(If, body)]
        alternatives = (body, *(side for branch in find(If, body) for side in bodies(branch)))
        sequences = (side for side in alternatives if len(side) > 1)
        if any(isinstance(s, Term) and not s.weight for side in sequences for s in side):
            return None
        rounded = self.scope.kind(owner) == INT and any(
            chance.window.upper and chance.window.lower and owner in accesses(chance.window.upper)
            for chance in chances
        )
        rounded |= all(t.chance and t.chance.is_cell_of(owner) for t in terms)
        if rounded or self._reads_itself(owner, [*tests, *calls[0].args], path):
            return None
        density = calls[0] if len(chances) < len(calls) else replace(calls[0], variate=owner)
        return laws.Censored(laws.Family(replace(density, kind="density")))

    def _composite(self, owner: Expr, body: Body, path: Path) -> laws.Composite | None:
        """The law of a site that is a mixture or has point masses.

        Its components must describe the same transform, and its weights must not read the
        observation.
        """
        law, rest = self.mixtures.point_masses(owner, body) or (self.mixtures.composite(body), body)
        values = [value for statement, _ in located(rest) for value in header(statement)]
        described = [v for term in find(Term, rest) for v in self.mixtures.described(term.value)]
        scales = self._scales(described, owner)
        mixed = len(scales) > 1 or rest is not body
        if scales and (mixed or any(map(self.model.is_bare, described))):
            return None
        drawn = all(
            self._is_drawn(density)
            for value in values
            for node in find(Node, self.model.dependence.feeding(value))
            if (density := density_of(node)) and self.model.is_observed(density.variate)
        )
        return law if drawn and not self._reads_itself(owner, values, path) else None

    def _by_hand(self, owner: Expr, source: Body, path: Path, earlier: Body) -> laws.ByHand | None:
        """The statements with `CANDIDATE` for the observation, if every read can be replaced."""
        model = self.model
        if self.scope.rank(owner) or outer_writes(source):
            return None

        def rule(node: Node) -> Node | None:
            if node == owner:
                return CANDIDATE
            if isinstance(node, Assignment):
                return replace(node, value=rewrite(node.value, rule))
            if isinstance(node, Index | Variable) and root(node) in model.from_outcomes:
                meaning = model.references.meaning(node)
                return rewrite(meaning, rule) if meaning != node else None
            return None

        settings = without_terms(tuple(s for s in earlier if not isinstance(s, Site)))
        local = {d.name for d in find(Declaration, settings) if loops(path)}
        given = self.scope.declarations.keys() - (local & model.from_outcomes)
        terms = tuple(rewrite(statement, rule) for statement in source)
        body = (*(rewrite(s, rule) for s in prune(settings, reads(terms), given=given)), *terms)
        inside = all_written(body)
        values = (value for statement, _ in located(body) for value in header(statement))
        others = [read for value in values for read in accesses(value) if root(read) not in inside]
        if outer_writes(body) or CANDIDATE.name not in names(body):
            return None
        return None if self._mentions(owner, others, path) else laws.ByHand(body)

    def _mentions(self, owner: Expr, values: list[Expr], path: Path) -> bool:
        computed = [value for value in values if root(value) not in self.model.dependence.summaries]
        references = (r for value in computed for r in self.model.references.within(value, path))
        return owner in map(self.model.unit, references)


def _opaque(terms: list[Term], why: str) -> laws.Opaque:
    return laws.Opaque(Refusal(terms[0].span, why, DEFINE_RNG))


def is_named(model: Observations, terms: Iterable[Term]) -> bool:
    """Whether terms read the outcomes' values only within named densities, which keep constants."""
    values, read = [term.value for term in terms], set[str]()
    while values:
        bare = without_densities(values.pop())
        for name in reads([bare], by_value=True) - read - model.parameter_sizes:
            read.add(name)
            values += model.flow.assigned_to(name)
    return read.isdisjoint(model.outcomes)
