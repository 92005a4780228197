"""Each place where a program names an outcome's distribution, and how to restate it there.

The user's own `log_lik` and `y_rep` are such places. Left as they were, they would describe
another model than the one that is fitted.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stanflow.advice.faults import NoEditError
from stanflow.derive.distributions import FAMILIES, GLMS
from stanflow.derive.syntax.build import expr
from stanflow.derive.syntax.flow import Flow, header, indices_of, located, root, written
from stanflow.derive.syntax.scope import shape
from stanflow.language import to_stan
from stanflow.language import tree as t
from stanflow.language.revision import Revision
from stanflow.language.walk import find, names
from stanflow.problem import Problem
from stanflow.quantities.kinds import laws

_NAME = re.compile(r"(\w+?)(_lu?p[dm]f|_lcdf|_lccdf|_cdf|_rng)")
_LINK = re.compile(r"_(log|logit)$")


@dataclass(frozen=True, eq=False)
class Use:
    """A `~` statement, or a call such as `normal_lpdf` or `normal_rng`, which has a `suffix`.

    A GLM is read as its plain `family` with a linear predictor among the `args`. `rows` are the
    indices of the observations that it describes: none for all, and None if they are not known.
    """

    node: t.Tilde | t.Call
    statement: t.Statement
    family: str
    suffix: str
    variate: t.Expr | None
    args: tuple[t.Expr, ...]
    is_glm: bool
    rows: tuple[t.Expr, ...] | None = None

    @property
    def is_density(self) -> bool:
        return not self.suffix.endswith(("cdf", "rng"))


def density_of(problem: Problem, outcome: str) -> Use:
    """The outcome's one density in the model block."""
    own = [use for use in named_in(problem.program.model) if _describes(problem, outcome, use)]
    law = laws(problem)[outcome].outcome
    if len(own) != 1 or len(law.families) != 1 or law.weighted or (law.is_computed and law.feeds):
        raise NoEditError
    return replace(own[0], rows=_rows(problem, outcome, own[0]))


def uses_of(problem: Problem, outcome: str) -> list[Use]:
    """The uses of the outcome's one distribution, its density in the model block first."""
    program, first = problem.program, density_of(problem, outcome)
    flow = flow_of(program)

    def parameters(use: Use) -> set[str]:
        return flow.sources(*use.args) & {d.name for d in program.parameters}

    def data(use: Use) -> set[str]:
        return flow.sources(*use.args) & {d.name for d in program.data if shape(d.type)}

    stem = _LINK.sub("", first.family)
    bodies = [statement for f in program.functions for statement in f.body or ()]
    if any(_LINK.sub("", use.family) == stem for use in named_in(bodies) if use.suffix):
        raise NoEditError
    uses = [first]
    later = (*program.transformed_parameters, *program.model, *program.generated_quantities)
    for use in named_in(later):
        if use.node is first.node:
            continue
        is_akin = _LINK.sub("", use.family) == stem
        is_draw_or_tail = not use.is_density and parameters(use) == parameters(first)
        if is_draw_or_tail or _describes(problem, outcome, use):
            if not is_akin:
                raise NoEditError  # as with `lognormal_rng` beside `log(y) ~ normal`
            # A draw from other data, as for a counterfactual, describes none of the outcome's rows.
            rows = _rows(problem, outcome, use) if data(use) == data(first) else None
            uses.append(replace(use, rows=rows))
        elif is_akin and not use.is_density and parameters(use) & parameters(first):
            raise NoEditError  # it may or may not be the same distribution
    return uses


def _spellings(problem: Problem, outcome: str) -> set[str]:
    """The outcome, and the transformed data of its size that may hold the function of it."""
    program, size = problem.program, shape(problem.declarations[outcome].type)
    if not laws(problem)[outcome].outcome.transform:
        return {outcome}
    flow = flow_of(program)
    return {outcome} | {
        made.name
        for made in find(t.Declaration, program.transformed_data)
        if shape(made.type) == size and outcome in flow.sources(t.Variable(made.name))
    }


def _describes(problem: Problem, outcome: str, use: Use) -> bool:
    return use.is_density and bool(_spellings(problem, outcome) & names(use.variate))


def flow_of(program: t.Program) -> Flow:
    blocks = (program.transformed_parameters, program.model, program.generated_quantities)
    return Flow(sum(blocks, program.transformed_data))


def named_in(body: Sequence[t.Statement]) -> Iterator[Use]:
    """Every use of one of Stan's own distributions."""
    for statement, _ in located(tuple(body)):
        if isinstance(statement, t.Tilde):
            arguments = statement.variate, statement.args
            yield from _read(statement, statement, statement.distribution, "", *arguments)
        for call in find(t.Call, header(statement)):
            if (name := _NAME.fullmatch(call.name)) and name[2] == "_rng":
                yield from _read(call, statement, name[1], name[2], None, call.args)
            elif name:
                yield from _read(call, statement, name[1], name[2], call.args[0], call.args[1:])


def _read(
    node: t.Tilde | t.Call,
    statement: t.Statement,
    family: str,
    suffix: str,
    variate: t.Expr | None,
    args: tuple[t.Expr, ...],
) -> Iterator[Use]:
    if family in GLMS:
        plain, given, templates = GLMS[family]
        values = dict(zip(given.split(), args, strict=True))
        plain_args = tuple(expr(template, **values) for template in templates)
        yield Use(node, statement, plain, suffix, variate, plain_args, is_glm=True)
    elif family in FAMILIES:
        yield Use(node, statement, family, suffix, variate, args, is_glm=False)


def _rows(problem: Problem, outcome: str, use: Use) -> tuple[t.Expr, ...] | None:
    """The indices of the outcome in a variate, or of a variable of its size that takes a draw."""
    size = shape(problem.declarations[outcome].type)
    places: list[t.Expr] = []
    spellings = _spellings(problem, outcome)
    if use.variate is not None and spellings & names(use.variate):
        places = [p for p in find(t.Index, use.variate) if root(p) in spellings]
    elif use.variate is None and (taking := written(use.statement)):
        declared = problem.declarations.get(taking.pop())
        if declared is None or shape(declared.type) != size:
            return None
        places = [use.statement.target] if isinstance(use.statement, t.Assignment) else []
    else:
        return None
    if len(size) != 1 or len(set(places)) > 1:
        return None
    return indices_of(places[0]) if places else ()


def restate(
    revision: Revision,
    use: Use,
    family: str = "",
    *,
    first: str = "",
    last: str = "",
    around: tuple[t.Expr, str, str] | None = None,
) -> None:
    """Give a use another family, a new `first` or `last` argument, and text `around` a part."""
    text, node = revision.source.text, use.node
    name = (family or use.family) + use.suffix
    if isinstance(node, t.Tilde):
        start = text.index(node.distribution, text.index("~", node.variate.span.end))
        end = text.rindex(
            ")", start, node.truncation.span.start if node.truncation else node.span.end
        )
        revision.replace(start, start + len(node.distribution), name)
    else:
        start, end = node.span.start, node.span.end - 1
        revision.replace(start, start + len(node.name), name)
    has_bar = use.suffix and use.variate is not None
    opening = re.compile(r"[|,]\s*" if has_bar else r"\(\s*")
    opened = opening.search(text, node.args[0].span.end if has_bar else start)
    assert opened is not None
    revision.insert(opened.end(), first and f"{first}, ")
    if use.is_glm:
        part, ahead, behind = around or (None, "", "")
        args = (f"{ahead}{to_stan(a)}{behind}" if a is part else to_stan(a) for a in use.args)
        revision.replace(opened.end(), end, ", ".join(args))
    elif around:
        revision.insert(around[0].span.start, around[1])
        revision.insert(around[0].span.end, around[2])
    revision.insert(end, last and f", {last}")
