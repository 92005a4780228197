"""Small programs that evaluate an outcome's distributions and the loose terms, for `measure`.

Those that take `slots` work on chosen observations: one with slot k fills row k of the output, and
one with slot 0 is skipped. Every name that they add starts with `PROBE`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from stanflow.derive.emit.assemble import computing
from stanflow.derive.emit.simulators.composites import Composites, add_terms
from stanflow.derive.emit.simulators.random import Sampler
from stanflow.derive.recognize.recognized import Recognized
from stanflow.derive.recognize.sites import laws
from stanflow.derive.recognize.sites.laws import CANDIDATE, Site
from stanflow.derive.recognize.sites.weights import weight_of
from stanflow.derive.syntax.build import (
    ONE,
    UNKNOWN,
    Body,
    add_to,
    at,
    code,
    expr,
    literal,
    reals,
    tally,
)
from stanflow.derive.syntax.flat import Flat
from stanflow.derive.syntax.flow import (
    Path,
    all_written,
    declared_in,
    expand,
    indices_of,
    located,
    loops,
    prune,
    rename,
    root,
)
from stanflow.derive.syntax.scope import plain
from stanflow.derive.term import Term, without_terms
from stanflow.language.tree import (
    Assignment,
    Block,
    Declaration,
    Expr,
    For,
    ForEach,
    If,
    Index,
    Node,
    Statement,
    Type,
    Variable,
)
from stanflow.language.walk import find, names, rewrite, substitute

PROBE = "sf_probe_"
SLOTS, ROWS, WIDTH = (f"{PROBE}{name}" for name in ("slots", "rows", "width"))


def program(flat: Flat, purpose: str, outputs: list[Declaration], body: Body, **more: Body) -> str:

    given = {name: (*getattr(flat.program, name), *added) for name, added in more.items()}
    flat = replace(flat, program=replace(flat.program, **given))  # type: ignore[arg-type]
    return computing(flat, purpose, outputs, without_terms(body))


def _each_site(model: Recognized, outcome: str, emit: Callable[[Site], Body]) -> Body:
    return expand(model.sites.body, Site, lambda s: emit(s) if root(s.owner) == outcome else ())


def _of(name: str, owner: Expr) -> Expr:
    return at(PROBE + name, indices_of(owner))


def _slotted(model: Recognized, outcome: str) -> Body:
    slots = Declaration(Type("int", dims=model.units(outcome)), SLOTS)
    return Declaration(Type("int"), ROWS), Declaration(Type("int"), WIDTH), slots


def _share(model: Recognized, term: Term) -> Expr:
    """What a term adds, less a weight that its whole statement has."""
    others = (t for t, _ in model.terms if term.weight and t.span == term.span and not t.completes)
    shared = term.weight in [weight_of(model, other) for other in others]
    return (replace(term, weight=None) if shared else term).amount()


def survey(model: Recognized, outcome: str, values: Iterable[Expr]) -> str:
    """For each observation, the number of its `site` and what each `term_KEY` adds to it.

    `value_K` is the K-th of the constant `values`.
    """
    scope, sizes, sites = model.scope, model.units(outcome), model.sites.of[outcome]
    terms = model.terms_of(outcome)

    def number(site: Site) -> Body:
        k = next(k for k, other in enumerate(sites, 1) if other is site)
        return Assignment(_of("site", site.owner), "=", literal(k)), *site.statements

    def add(term: Term) -> Body:
        if not term.owner or term.outcome != outcome:
            return ()
        return add_to(_of(f"term_{term.key}", term.owner), _share(model, term))

    outputs = [tally(f"{PROBE}site", sizes)]
    outputs += [reals(f"{PROBE}term_{k}", sizes, zero=True) for k in sorted({t.key for t in terms})]
    for k, value in enumerate(values):
        declared = plain(scope.type_of(str(root(value)))) if scope.rank(value) else Type("real")
        outputs.append(Declaration(declared, f"{PROBE}value_{k}", value))
    body = expand(_each_site(model, outcome, number), Term, add)
    return program(model.flat, f"the terms of each observation of {outcome}", outputs, body)


def masses(model: Recognized, outcome: str) -> str:
    """The `log_mass` of each law within the support, where its structure gives that."""
    composites = Composites(model, Sampler(model.scope), draws=False)

    def measure(site: Site) -> Body:
        slot = at(SLOTS, indices_of(site.owner))
        output, unused = at(f"{PROBE}log_mass", [slot]), reals(model.scope.fresh("drawn"))
        match site.law:
            case _ if site.by_hand:
                return ()
            case laws.ByHand() | laws.Row() | laws.Opaque():
                body = add_terms(tuple(map(composites.integrated, site.unweighted)), output)
            case laws.Censored(law) | law:
                body = composites.statements(law, site.span, output, Variable(unused.name))
        return (If(expr("slot > 0", slot=slot), (unused, *body)),)

    output = reals(f"{PROBE}log_mass", [Variable(ROWS)], zero=True)
    body = expand(_each_site(model, outcome, measure), Statement, composites.split)
    purpose = f"the total probability of each observation of {outcome}"
    return program(model.flat, purpose, [output], body, data=_slotted(model, outcome))


def is_integrable(model: Recognized, site: Site) -> bool:
    """Whether a site reads its outcome in densities alone, each of which then integrates to one."""
    composites = Composites(model, Sampler(model.scope), draws=False)
    output = Variable(f"{PROBE}log_mass")
    integrated = add_terms(tuple(map(composites.integrated, site.unweighted)), output)
    body = expand(model.sites.body, Site, lambda other: integrated if other is site else ())
    body = expand(without_terms(body), Statement, composites.split)
    stop = model.dependence.varying | model.parameter_sizes
    return model.flow.sources(*prune(body, [output.name]), stop=stop).isdisjoint(model.outcomes)


def extents(model: Recognized, outcome: str) -> str:
    """The `lower` and `upper` ends of the support, for the observations with a law by hand.

    Those that agree in a `site` above 0 and in every `column_K` have the same law.
    """
    scope, sizes = model.scope, model.units(outcome)
    paths = {id(statement): path for statement, path in located(model.sites.body)}
    read = {id(s): _deciding_columns(model, s, paths[id(s)]) for s in model.sites.of[outcome]}
    numbers = {site: k for k, site in enumerate(read, 1) if read[site] is not None}

    def mark(site: Site) -> Body:
        support = model.support(site.owner)
        lower = support.lower or expr("negative_infinity()")
        upper = support.upper or expr("positive_infinity()")
        ends = {"a": _of("lower", site.owner), "b": _of("upper", site.owner)}
        marked = code("a = lower_end; b = upper_end;", lower_end=lower, upper_end=upper, **ends)
        numbered = Assignment(_of("site", site.owner), "=", literal(numbers.get(id(site), 0)))
        return (*marked, numbered) if isinstance(site.law, laws.ByHand) else ()

    outputs = [tally(PROBE + name, sizes, UNKNOWN) for name in ("lower", "upper", "site")]
    for k, name in enumerate(sorted({name for each in read.values() for name in each or ()})):
        outputs.append(
            Declaration(plain(scope.type_of(name)), f"{PROBE}column_{k}", Variable(name))
        )
    body = _each_site(model, outcome, mark)
    return program(model.flat, f"where {outcome} has a law written by hand", outputs, body)


def _deciding_columns(model: Recognized, site: Site, path: Path) -> set[str] | None:
    """The constant columns by which alone a site's law differs between rows, if it has such."""
    if not (site.by_hand and loops(path)):
        return None
    scope, law, columns = model.scope, site.by_hand.statements, set[str]()
    own, sizes = declared_in(law), scope.shape_of(str(root(site.owner)))
    counters = {loop.variable for loop in path if isinstance(loop, For | ForEach)}
    moving, computed = counters | all_written(loops(path)), model.dependence.varying - own

    def without_column(node: Node) -> Node | None:
        name = root(node) if isinstance(node, Index) else None
        if not name or name in moving | own or not scope.is_constant(name):
            return None
        if node != at(name, indices_of(site.owner)) or scope.shape_of(name) != sizes:
            return None
        columns.add(name)
        return ONE

    def rest(node: Node) -> Node | None:
        if not isinstance(node, Expr):
            return None
        return rewrite(model.dependence.meanings.of(node, computed), without_column)

    return None if names(rewrite(s, rest) for s in law) & (moving - own) else columns


def candidates(model: Recognized, outcome: str, *, whole: bool, completed: bool = False) -> str:
    """The `log_density` of each law written by hand, at up to `width` other values.

    Numbers that are `whole` run from `first` to `last`, which are data. Real `values` are
    parameters. The terms that complete a law count only if it is to be `completed`.
    """
    scope, table = model.scope, (Variable(ROWS), Variable(WIDTH))
    kind = Type("int" if scope.kind(Variable(outcome)).base == "int" else "real")
    k, value, log_p = (Variable(scope.fresh(stem)) for stem in ("k", "value", "log_p"))

    def evaluate(site: Site) -> Body:
        if not site.by_hand:
            return ()
        slot = at(SLOTS, indices_of(site.owner))
        first, last = (at(PROBE + end, [slot]) for end in ("first", "last"))
        given = (
            expr("first + k - 1", first=first, k=k) if whole else at(f"{PROBE}values", [slot, k])
        )
        terms = tuple(substitute(s, {CANDIDATE.name: value}) for s in site.by_hand.statements)
        local = {d.name: scope.fresh(d.name) for d in find(Declaration, terms)}
        step = (
            Declaration(kind, value.name, given),
            reals(log_p.name, zero=True),
            Block(tuple(rename(statement, local) for statement in add_terms(terms, log_p))),
            *add_to(at(f"{PROBE}log_density", [slot, k]), log_p),
        )
        count = expr("last - first + 1", first=first, last=last) if whole else table[1]
        return (If(expr("slot > 0", slot=slot), (For(k.name, ONE, count, step),)), *site.statements)

    def complete(term: Term) -> Body:
        if not (completed and term.completes == outcome and term.owner):
            return ()
        slot = at(SLOTS, indices_of(term.owner))
        step = add_to(at(f"{PROBE}log_density", [slot, k]), _share(model, term))
        return (If(expr("slot > 0", slot=slot), (For(k.name, ONE, table[1], step),)),)

    data = _slotted(model, outcome)
    parameters: tuple[Declaration, ...] = ()
    if whole:
        ends = Type("int", dims=table[:1])
        data += (Declaration(ends, f"{PROBE}first"), Declaration(ends, f"{PROBE}last"))
    else:
        parameters = (reals(f"{PROBE}values", table),)
    output = reals(f"{PROBE}log_density", table, zero=True)
    body = expand(_each_site(model, outcome, evaluate), Term, complete)
    purpose = f"the law of {outcome} at other values"
    return program(model.flat, purpose, [output], body, data=data, parameters=parameters)


def sums(flat: Flat, count: int, amounts: Callable[[Term], Mapping[int, Expr]]) -> str:
    """`count` totals, to some of which each term adds an amount."""

    def add(term: Term) -> Body:
        each = amounts(term).items()
        return tuple(s for k, v in each for s in add_to(at(output.name, [literal(k + 1)]), v))

    output = reals(f"{PROBE}sums", [literal(count)], zero=True)
    return program(flat, "totals of some terms", [output], expand(flat.body, Term, add))
