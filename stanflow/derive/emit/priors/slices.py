"""The statements that each parameter's terms need, with what they have in common written once.

real s = exp(v);                        real s = exp(v);
a ~ normal(0, s);                       a ~ normal(0, s);
for (k in 1:K) {                        for (k in 1:K) b[k] ~ normal(0, s);
  b[k] ~ normal(0, s);                  for (k in 1:K) c[k] ~ normal(b[k], s);
  c[k] ~ normal(b[k], s);
}
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from stanflow.derive.syntax.build import Body
from stanflow.derive.syntax.flow import Path, all_written, as_locals, expand, prune
from stanflow.derive.term import Term
from stanflow.language.tree import Assignment, Declaration, Statement, Variable
from stanflow.language.walk import names


class Slicer:
    """Takes slices of `body` for one parameter after another, each in time linear in its size."""

    def __init__(self, body: Body) -> None:
        self.body = body
        self.position = {id(statement): k for k, statement in enumerate(body)}
        self.writers: dict[str, list[int]] = defaultdict(list)
        for k, statement in enumerate(body):
            for name in all_written(statement):
                self.writers[name].append(k)
        self.shared: set[str] = set()

    def needed(
        self, sites: Sequence[tuple[Term, Path]], drawn: Collection[str]
    ) -> tuple[Body, Body]:
        """The statements that compute these terms: those that later slices can share, and the rest.

        All parameters that the terms read, other than `drawn`, must have their values already.
        """
        wanted = {id(term) for term, _ in sites}
        sliced: dict[int, Body] = {}
        waiting = [self.position[id(path[0] if path else term)] for term, path in sites]
        met = set(self.shared)
        while waiting:
            if (k := waiting.pop()) not in sliced:
                sliced[k] = expand((self.body[k],), Term, lambda t: (t,) if id(t) in wanted else ())
                new = (names(sliced[k]) | all_written(sliced[k])) - met
                met |= new
                waiting += (writer for name in new for writer in self.writers.get(name, ()))
        body = tuple(statement for k in sorted(sliced) for statement in sliced[k])
        body = prune(body, keep=lambda statement: isinstance(statement, Term), given=self.shared)
        declared: dict[str, Declaration] = {}
        common: list[Statement] = []
        for statement in body:
            if isinstance(statement, Declaration):
                declared[statement.name] = statement
            if (name := self._sets_once(statement)) in declared:
                parts = dict.fromkeys((declared[name], statement))
                local = {n for n in names(parts) - {name} if n in self.writers or n in drawn}
                if local <= self.shared:
                    self.shared.add(name)
                    common += parts
        moved = set(map(id, common))
        return as_locals(tuple(common)), tuple(s for s in body if id(s) not in moved)

    def _sets_once(self, statement: Statement) -> str:
        """The variable to which a statement gives its only value, if there is one."""
        match statement:
            case Declaration(_, name, value) if value and len(self.writers[name]) == 1:
                return name
            case Assignment(Variable(name), "=", _) if len(self.writers[name]) == 2:
                first = self.body[self.writers[name][0]]
                return name if isinstance(first, Declaration) and not first.value else ""
        return ""
