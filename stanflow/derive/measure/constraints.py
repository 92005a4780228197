"""Finding the outcomes that rule out values of the parameters, other than by their densities.

    vector<lower=0>[N] z = y - shift;       binds: it is `real<upper=min(y)> shift`
    vector<lower=0>[N] s = a * square(y);   never binds, if `a` is positive

Such a constraint cuts the prior, whichever rows are left out. It is looked for at scattered points.
"""

from stanflow.derive.emit.simulators import probes
from stanflow.derive.measure.candidates import Probe, UnmeasuredError
from stanflow.derive.recognize.terms.observations import Observations
from stanflow.derive.syntax.build import ONE, ZERO, Body, add_to, expr, reals
from stanflow.derive.syntax.elements import bounds_at, each_element, select
from stanflow.derive.syntax.flow import as_locals, expand, guards, is_check, located
from stanflow.derive.syntax.scope import is_constrained, plain
from stanflow.derive.term import outside
from stanflow.language.tree import CallStatement, Expr, If, Node, Slice, Variable

_BROKEN = Variable(f"{probes.PROBE}broken")
_NOT_NEGATIVE = ("simplex", "positive_ordered")


def restricting(model: Observations, probe: Probe) -> set[str]:
    return {y for y in model.outcomes if _restricts(model, y, probe)}


def _restricts(model: Observations, outcome: str, probe: Probe) -> bool:
    def joins(*nodes: Node) -> bool:
        read = model.flow.sources(*nodes, stop=model.parameter_sizes)
        return outcome in read and model.dependence.varies(*nodes)

    flat, count = model.flat, add_to(_BROKEN, ONE)
    checks = {id(s) for s, path in located(flat.body) if is_check(s) and joins(s, *guards(path))}
    tests: Body = ()
    for name in model.scope.transformed:
        declared = model.scope.type_of(name)
        ends = Slice(declared.lower, declared.upper)
        if declared.name in _NOT_NEGATIVE:
            ends = Slice(ZERO, None)
        if not is_constrained(declared) or not joins(Variable(name), ends):
            continue
        if declared.name not in (plain(declared).name, "ordered", *_NOT_NEGATIVE):
            return True  # no test of ours shows that such a type never binds
        if ends.lower or ends.upper:
            tests += _bounds_broken(model, Variable(name), ends, count)
        if "ordered" in declared.name:
            tests += _order_broken(model, Variable(name), count)
    if not (checks or tests):
        return False
    body = (*as_locals(flat.transformed), *tests, *flat.model)
    body = expand(body, CallStatement, lambda statement: count if id(statement) in checks else ())
    purpose = f"how many constraints that read {outcome} are broken"
    code = probes.program(flat, purpose, [reals(_BROKEN.name, zero=True)], body)
    try:
        return bool((probe.build(code, {})(probe.scattered())[_BROKEN.name] > 0).any())
    except UnmeasuredError:
        return True


def _bounds_broken(model: Observations, value: Variable, ends: Slice, count: Body) -> Body:
    scope = model.scope

    def test(indices: list[Expr]) -> Body:
        bounds = bounds_at(scope, ends, indices)
        return (If(outside(select(scope, value, indices), bounds), count),)

    return each_element(scope, value, test)


def _order_broken(model: Observations, value: Variable, count: Body) -> Body:
    def test(indices: list[Expr]) -> Body:
        previous = [*indices[:-1], expr("max(1, k - 1)", k=indices[-1])]
        now, before = (select(model.scope, value, place) for place in (indices, previous))
        return (If(expr("a < b", a=now, b=before), count),)

    return each_element(model.scope, value, test)
