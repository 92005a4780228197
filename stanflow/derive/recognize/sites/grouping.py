"""Finding the statements that describe each observation, and the law that they give it.

for (n in 1:N) {                        for (n in 1:N) {
  if (y[n] != -99) {                      if (y[n] != -99) {
    target += log(0.5);                     real mu = a + b * x[n];
    real mu = a + b * x[n];                 Site(y[n], Steps([log(0.5)], Mixture(...)))
    target += log_sum_exp(...);           }
  }                                     }
}
"""

from dataclasses import replace

from stanflow.derive.distributions import FAMILIES, Density, density_of
from stanflow.derive.normalize.scalarise import is_users
from stanflow.derive.recognize.sites import laws
from stanflow.derive.recognize.sites.laws import CANDIDATE, Site
from stanflow.derive.recognize.sites.mixtures import Mixtures
from stanflow.derive.recognize.sites.weights import unweighted
from stanflow.derive.recognize.terms.gather import commute
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.recognize.terms.variates import DRAW, places
from stanflow.derive.result import Refusal
from stanflow.derive.syntax.build import ZERO, Body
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
from stanflow.language.walk import Nodes, find, names, rewrite

OWN_GENERATOR = (
    "write the observation's density as a function of your own with a matching `_rng`, or define "
    "`y_rep` in generated quantities"
)


class Sites:
    """`body` is the model with a `Site` for each observation's statements."""

    def __init__(self, seen: Observations) -> None:
        self.seen, self.scope, self.mixtures = seen, seen.scope, Mixtures(seen)
        self._describes = {
            id(term) for term, _ in seen.terms if not (term.completes or seen.is_jacobian(term))
        }
        self.of: dict[str, list[Site]] = {name: [] for name in seen.outcomes}
        self.body = self._read(seen.flat.body, (), ())

    def _terms(self, nodes: Nodes) -> list[Term]:
        return [term for term in find(Term, nodes) if id(term) in self._describes]

    def _read(self, body: Body, path: Path, earlier: Body) -> Body:
        """`earlier` are the statements that precede `body` within the loop around it."""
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
        """Whether branches only pick among ways to observe, or skip a value coded as missing."""
        branches = [statement for statement in members if isinstance(statement, If)]
        if len(branches) < len(members):
            return False
        if len(branches) == 1 and not all(map(self._terms, bodies(branches[0]))):
            return not self.seen.known.varies(branches[0].condition)
        tests = [branch.condition for branch in branches]
        if len(set(tests)) < len(tests):
            return False
        censors = any(term.chance for term in self._terms(branches))
        return not (reads(tests) & self.seen.tainted or self.seen.known.varies(*tests) or censors)

    def _site(self, owner: Expr, members: Body, path: Path, earlier: Body) -> Site:
        seen, terms = self.seen, self._terms(members)
        plain = {id(term): unweighted(seen, term) for term in terms}
        if len({weight for _, weight in plain.values()}) > 1:
            plain = {id(term): (term, None) for term in terms}
        bare = {key: (replace(t, owner=None, within=None),) for key, (t, _) in plain.items()}
        own = expand(members, Term, lambda term: bare.get(id(term), ()))
        own = prune(own, outer_writes(own), lambda statement: isinstance(statement, Term))
        law = self._law(owner, own, path, earlier)
        described = [v for term in terms for v in self.mixtures.described(term.value)]
        scales = self._scales(described, owner)
        variate = scales[0] if scales and not isinstance(law, laws.ByHand) else owner
        branches = (s for s in (*path, *find(If, members)) if isinstance(s, If))
        tests = [s.condition for s in branches if all(map(self._terms, bodies(s)))]
        flagged = bool(seen.known.data(*tests, containers=True).difference(seen.outcomes))
        users = any(is_users(self.scope, d) for n in find(Node, own) if (d := density_of(n)))
        by_hand = law if isinstance(law, laws.ByHand) else None
        if users and not isinstance(law, laws.Censored):
            by_hand = self._by_hand(owner, own, path, earlier)
        if by_hand and len(scales) == 1:
            by_hand = self._with_jacobian(by_hand, scales[0], owner)
        trials = isinstance(law, laws.Family) and self._reads_itself(
            owner, [*law.density.args[:1]], path
        )
        site = Site(owner, members, own, law, variate, flagged, by_hand, trials, span=terms[0].span)
        self.of[str(root(owner))].append(site)
        return site

    def _with_jacobian(self, law: laws.ByHand, variate: Expr, owner: Expr) -> laws.ByHand:
        """A density of a transform adds up to one over the observation only with its Jacobian."""
        transform = self.seen.transform(variate)
        assert transform is not None
        slope = rewrite(transform.log_jacobian, lambda node: CANDIDATE if node == owner else None)
        return laws.ByHand((*law.statements, Term(slope)))

    def _scales(self, variates: list[Expr], owner: Expr) -> list[Expr]:
        """Each function of the observation that some variates are, if it is not the identity."""
        found = (self.seen.transform(variate) for variate in variates)
        return list(dict.fromkeys(t.at(owner) for t in found if t and t.inverse != DRAW))

    def _law(self, owner: Expr, own: Body, path: Path, earlier: Body) -> laws.Law:
        seen, terms = self.seen, list(find(Term, own))
        if family := self._family(owner, own, path):
            return family
        if seen.coarsened(str(root(owner))):
            return _opaque(terms, f"the model describes only a count or a test of '{root(owner)}'")
        if self.scope.rank(owner):
            declared = self.scope.type_of(str(root(owner)))
            bounded = declared.name == "int" and declared.lower and declared.upper
            if bounded and isinstance(owner, Index) and root(owner) in self.scope.data:
                return laws.Row()
            return _opaque(terms, f"several terms describe a whole row of '{root(owner)}'")
        if outer_writes(own):
            return _opaque(terms, "the terms of one observation also change other variables")
        return (
            self._censored(owner, own, path)
            or self._composite(owner, own, path)
            or self._by_hand(owner, own, path, earlier)
            or _opaque(terms, "this term is not a density, a mixture or a hurdle that is known")
        )

    def _reads_itself(self, owner: Expr, values: list[Expr], path: Path) -> bool:
        """Whether values read the observation, other than as what a density describes."""
        found = (r for value in values for r in self.seen.references.within(value, path))
        return any(self.seen.unit(r) == owner and not r.described for r in found)

    def _is_drawn(self, density: Density) -> bool:
        if is_users(self.scope, density):
            return bool(self.scope.overloads(f"{density.family}_rng"))
        return density.family in FAMILIES

    def _family(self, owner: Expr, own: Body, path: Path) -> laws.Family | None:
        """A number of trials may be made from the observation, as successes plus failures."""
        seen, term = self.seen, own[0]
        density = term.density if len(own) == 1 and isinstance(term, Term) else None
        if not (isinstance(term, Term) and density and seen.is_observed(density.variate)):
            return None
        if self.scope.rank(owner) > self.scope.rank(density.variate) or term.weight:
            return None
        trials = density.family in FAMILIES and FAMILIES[density.family].most == "n"
        given = [*density.args[trials:], *filter(None, [term.truncation])]
        if not self.scope.rank(owner):
            unusual = is_users(self.scope, density) and not self._is_drawn(density)
            rescaled = seen.known.varies(density.variate) and not seen.transform(density.variate)
            if unusual or rescaled or self._reads_itself(owner, given, path):
                return None
        return laws.Family(density, term.truncation)

    def _censored(self, owner: Expr, own: Body, path: Path) -> laws.Censored | None:
        """Branches on other data that each add the density, or a probability, of one family."""
        leaves = [statement for statement, _ in located(own) if not isinstance(statement, If)]
        terms = [s for s in leaves if isinstance(s, Term) and not (s.negative or s.truncation)]
        chances = [chance for term in terms if (chance := log_chance(term.value))]
        found = [*filter(None, (term.density for term in terms)), *(c.density for c in chances)]
        if not chances or len(found) < len(leaves) or len({density.law for density in found}) > 1:
            return None
        hazards = (term for term, _ in self.seen.terms if term.completes == root(owner))
        if len(chances) == len(found) and any(not term.negative for term in hazards):
            return None
        tests = [statement.condition for statement in find(If, own)]
        alternatives = (own, *(body for statement in find(If, own) for body in bodies(statement)))
        plain = ([s for s in body if isinstance(s, Term) and not s.weight] for body in alternatives)
        if any(lone and len(body) > 1 for lone, body in zip(plain, alternatives, strict=True)):
            return None
        rounded = self.scope.kind(owner) == INT and any(
            chance.window.upper and chance.window.lower and owner in places(chance.window.upper)
            for chance in chances
        )
        if rounded or self._reads_itself(owner, [*tests, *found[0].args], path):
            return None
        density = found[0] if len(chances) < len(found) else replace(found[0], variate=owner)
        return laws.Censored(laws.Family(replace(density, kind="density")))

    def _composite(self, owner: Expr, own: Body, path: Path) -> laws.Composite | None:
        """One whose components share a scale, and whose weights are blind to the observation."""
        law, rest = self.mixtures.point_masses(owner, own) or (self.mixtures.composite(own), own)
        values = [value for statement, _ in located(rest) for value in header(statement)]
        described = [v for term in find(Term, rest) for v in self.mixtures.described(term.value)]
        scales = self._scales(described, owner)
        mixed = len(scales) > 1 or rest is not own
        if scales and (mixed or any(map(self.seen.is_bare, described))):
            return None
        drawn = all(
            self._is_drawn(density)
            for value in values
            for node in find(Node, self.seen.known.feeding(value))
            if (density := density_of(node)) and self.seen.is_observed(density.variate)
        )
        return law if drawn and not self._reads_itself(owner, values, path) else None

    def _by_hand(self, owner: Expr, own: Body, path: Path, earlier: Body) -> laws.ByHand | None:
        """The statements at another value of the observation, if every read of it can be found."""
        seen = self.seen
        if self.scope.rank(owner) or outer_writes(own):
            return None

        def rule(node: Node) -> Node | None:
            if node == owner:
                return CANDIDATE
            if isinstance(node, Assignment):
                return replace(node, value=rewrite(node.value, rule))
            if isinstance(node, Index | Variable) and root(node) in seen.tainted:
                meaning = seen.references.meaning(node)
                return rewrite(meaning, rule) if meaning != node else None
            return None

        settings = without_terms(tuple(s for s in earlier if not isinstance(s, Site)))
        local = {d.name for d in find(Declaration, settings) if loops(path)}
        given = self.scope.declarations.keys() - (local & seen.tainted)
        terms = tuple(rewrite(statement, rule) for statement in own)
        body = (*(rewrite(s, rule) for s in prune(settings, reads(terms), given=given)), *terms)
        inside = all_written(body)
        values = (value for statement, _ in located(body) for value in header(statement))
        others = [place for value in values for place in places(value) if root(place) not in inside]
        if outer_writes(body) or CANDIDATE.name not in names(body):
            return None
        return None if self._mentions(owner, others, path) else laws.ByHand(body)

    def _mentions(self, owner: Expr, values: list[Expr], path: Path) -> bool:
        computed = [value for value in values if root(value) not in self.seen.known.summaries]
        found = (r for value in computed for r in self.seen.references.within(value, path))
        return owner in map(self.seen.unit, found)


def _opaque(terms: list[Term], why: str) -> laws.Opaque:
    return laws.Opaque(Refusal(terms[0].span, why, OWN_GENERATOR))


def is_named(seen: Observations, terms: list[Term]) -> bool:
    """Whether terms read the outcomes' values only within named densities, which keep constants."""
    values, read = [term.value for term in terms], set[str]()
    while values:
        bare = rewrite(values.pop(), lambda node: ZERO if density_of(node) else None)
        for name in reads([bare], by_value=True) - read - seen.structure:
            read.add(name)
            values += seen.flow.assigned_to(name)
    return read.isdisjoint(seen.outcomes)
