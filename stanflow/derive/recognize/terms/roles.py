"""Assigns the roles that a term's form decides. The other terms stay loose, for `measure`.

a ~ normal(0, sd(y));                   prior: a density of parameters
target += -0.5 * dot_self(u[i] - u[j]); prior: a sum of their squares
y ~ poisson(rate);                      likelihood: a density of an outcome
target += poisson_lccdf(9 | rate);      likelihood: a tail of that same distribution
target += n_zero * log(p);              likelihood, if n_zero is counted from y
target += -N * log1m_exp(-rate);        loose
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from stanflow.derive.normalize.scalarise import without_glm
from stanflow.derive.recognize.terms.dependence import Dependence
from stanflow.derive.recognize.terms.outcomes import live_terms
from stanflow.derive.result import RefusedError
from stanflow.derive.syntax.build import Body, number
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.flow import Path, counters_of, guards, header, reads
from stanflow.derive.tails import log_chance
from stanflow.derive.term import Role, Term
from stanflow.language.tree import Binary, Call, Expr, If, Node, Span, Unary, Variable
from stanflow.language.walk import find


def assign_roles(flat: Flat, dependence: Dependence, outcomes: Sequence[str]) -> Flat:
    """The program with a key on each term, and a role on those that have one by their form."""
    keys = count(1)
    flat = flat.expand(Term, lambda t: (replace(t, key=next(keys)),))
    terms = live_terms(flat)
    forms = _Forms(dependence, terms, set(outcomes))
    roles = {term.key: forms.role(term, path) for term, path in terms}
    observing = [n for t, p in terms if roles[t.key] != Role.PRIOR for n in (t, *guards(p))]
    rows = dependence.flow.sources(*observing, stop=dependence.summaries)
    for term, _ in terms:
        if roles[term.key] == Role.PRIOR and not term.presumed:
            _require_no_statistic(dependence, term, rows)
    for name in sorted(set(outcomes) - dependence.flow.sources(*observing)):
        raise RefusedError(
            flat.scope.declarations[name].span if name in flat.scope.declarations else Span(),
            f"'{name}' is named as an outcome, but no term of the likelihood describes it",
            "leave it out of outcomes, or give it a distribution in the model block",
        )
    flagged = {term.key for term, path in terms if forms.is_flagged(path)}

    def mark(term: Term) -> Body:
        presumed = term.presumed or (Role.LIKELIHOOD if term.key in flagged else None)
        return (replace(term, role=roles[term.key], presumed=presumed),)

    return flat.expand(Term, mark)


class _Forms:
    def __init__(
        self, dependence: Dependence, terms: list[tuple[Term, Path]], outcomes: set[str]
    ) -> None:
        self.dependence, self.outcomes = dependence, outcomes
        flow, scope = dependence.flow, dependence.scope
        made_of = flow.sources(*map(Variable, outcomes), by_value=True).intersection(scope.data)
        self.observed = outcomes | {name for name in made_of if scope.rank_of(name)}
        self.named = {term.key: self._by_variate(term) for term, _ in terms}
        self.laws: dict[Role | None, list[object]] = {role: [] for role in (*Role, None)}
        self.described: set[str] = set()
        for term, _ in terms:
            if density := without_glm(term).density:
                self.laws[self.named[term.key]].append(density.law)
                if self.named[term.key] == Role.LIKELIHOOD:
                    self.described |= flow.sources(density.variate, by_value=True)
            elif (chance := log_chance(term.value)) and reads([chance.window]) & outcomes:
                self.laws[Role.LIKELIHOOD].append(chance.density.law)

    def _by_variate(self, term: Term) -> Role | None:
        dependence, variates = self.dependence, self.dependence.variates(term)
        summaries = dependence.summaries - self.outcomes
        if dependence.flow.sources(*variates, by_value=True, stop=summaries) & self.outcomes:
            return Role.LIKELIHOOD
        return Role.PRIOR if dependence.varies(*variates) else None

    def role(self, term: Term, path: Path) -> Role | None:
        named = self.named[term.key]
        if term.presumed == Role.PRIOR or (named == Role.PRIOR and term.presumed):
            return term.presumed
        if named == Role.PRIOR:
            self._require_not_chosen(term, path)
        if named:
            return named
        chance = log_chance(term.value)
        law = chance.density.law if chance else None
        observed, unobserved = (law in self.laws[role] for role in (Role.LIKELIHOOD, Role.PRIOR))
        if self._changes_with_outcomes(term, *guards(path)) or (observed and not term.negative):
            return Role.LIKELIHOOD
        is_prior = self._is_penalty(term) or (unobserved and not observed and term.negative)
        return Role.PRIOR if is_prior and not term.presumed else None

    def _changes_with_outcomes(self, *values: Node) -> bool:
        """Whether `values` read an outcome.

        A mean or sd of data that have a density elsewhere does not count, since it may scale a
        prior.
        """
        dependence = self.dependence
        if not dependence.varies(*values):
            return bool(dependence.flow.sources(*values) & self.observed)
        scales = {n for n in dependence.summaries if dependence.scope.type_of(n).name == "real"}
        return bool(
            dependence.flow.sources(*values, stop=scales - self.outcomes) & self.observed
            or dependence.flow.sources(*values) & (self.outcomes - self.described)
        )

    def _is_penalty(self, term: Term) -> bool:
        """Whether a term is a multiple of squares of parameters, which data at most index."""
        value: Expr = term.value
        while True:
            match value:
                case Call("square" | "dot_self" | "squared_distance" | "quad_form", args):
                    return self.dependence.varies(*args) and not self._reads_values(term)
                case Call("pow", (base, power)) | Binary("^" | ".^", base, power):
                    value = Call("square" if number(power) == 2 else "", (base,))
                case Call("sum", (inner,)) | Unary("-", inner) | Binary("/" | "./", inner, _):
                    value = inner
                case Binary("*" | ".*", left, right):
                    sides = (replace(term, value=side) for side in (left, right))
                    return any(map(self._is_penalty, sides)) and not self._reads_values(term)
                case _:
                    return False

    def _reads_values(self, term: Term) -> bool:
        read = self.dependence.flow.sources(term, by_value=True)
        return not read.isdisjoint(self.dependence.scope.data)

    def _describes_data(self, nodes: Node | Body) -> bool:
        return any(self.named.get(term.key) == Role.LIKELIHOOD for term in find(Term, nodes))

    def is_flagged(self, path: Path) -> bool:
        """Whether a data column chooses the branch at `path` and also an observation's density."""
        counters = counters_of(path)
        return any(
            isinstance(around, If)
            and reads(header(around)) & counters
            and self.dependence.data(around.condition, containers=True)
            and self._describes_data(around)
            for around in path
        )

    def _require_not_chosen(self, term: Term, path: Path) -> None:
        """Refuse a prior that an outcome switches on, unless it imputes a missing value."""
        for around in (s for s in path if isinstance(s, If)):
            tested = self.dependence.flow.sources(around.condition, stop=self.dependence.summaries)
            sides = (around.then, around.otherwise)
            branch, other = sides if term in find(Term, around.then) else sides[::-1]
            stands_in = self._describes_data(other) and not self._describes_data(branch)
            if tested & self.outcomes and not stands_in:
                raise RefusedError(
                    term.span,
                    "a statement about a parameter is chosen by an outcome, so it is both prior "
                    "and likelihood",
                    "give the outcome its own distribution, with the latent variable summed out",
                )


def _require_no_statistic(dependence: Dependence, term: Term, rows: set[str]) -> None:
    """Refuse an apparent prior that may describe data, as `variance(y) / s^2 ~ ...` does.

    A summary of the variables in `rows` is allowed: the likelihood reads those row by row, so the
    summary only scales a prior.
    """
    scope = dependence.scope
    for variate in filter(dependence.varies, dependence.variates(term)):
        data = dependence.flow.sources(variate, by_value=True).intersection(scope.data)
        summarised = {name for name in data if scope.rank_of(name)} - dependence.data(variate)
        for name in sorted(summarised - rows):
            raise RefusedError(
                term.span,
                f"cannot tell what is observed: the left side mixes a summary of {name} with "
                "parameters",
                f"give '{name}' or its summary a distribution of its own, alone on the left of "
                "`~`; if this is a prior, follow it with `// @prior`",
            )
