"""Parameters that stand for data which were not seen."""

from stanflow.derive.emit.random import OPEN, Sampler
from stanflow.derive.flow import root
from stanflow.derive.normalize.scalarise import without_glm
from stanflow.derive.recognize.observations import Observations
from stanflow.derive.term import Term
from stanflow.language.tree import (
    Declaration,
    Slice,
    Variable,
)
from stanflow.language.walk import find


def imputed(seen: Observations) -> Declaration | None:
    """A parameter that stands for censored data: nothing reads it, so only its bounds count."""
    known, sampler = seen.known, Sampler(seen.scope)
    terms = list(find(Term, seen.flat.body))
    families = {t.density.family for t in terms if t.is_likelihood and t.density}
    for term in terms:
        density = without_glm(term).density
        if term.is_likelihood or term.truncation or not density or not known.varies(*density.args):
            continue
        name = str(root(density.variate))
        if name not in seen.scope.parameters or name in seen.empty:
            continue
        declared = seen.scope.declarations[name].type
        bounds = sampler.cut(density, Slice(declared.lower, declared.upper))
        alike = bounds != OPEN and density.family in families
        if alike or (known.data(bounds, containers=True) and seen.scope.rank(Variable(name))):
            others = (t for t in terms if not (t.density and root(t.density.variate) == name))
            if name not in known.parameters(*others, *density.args):
                return seen.scope.declarations[name]
    return None
