"""The template for prediction: a fitted problem, rewritten so that it accepts other rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from stanflow.arrays import Array, Draws
from stanflow.binding import Binding
from stanflow.binding.data_block.expressions import evaluate
from stanflow.binding.feeds import Feed
from stanflow.binding.indexes.roles import index_use
from stanflow.binding.indexes.traits import Role
from stanflow.binding.new_rows import bind_new_rows
from stanflow.binding.table.table import Table
from stanflow.derive.distributions import density_of
from stanflow.derive.emit.simulators.freeze import require_data
from stanflow.derive.new_rows.literals import with_named_sizes
from stanflow.derive.new_rows.lockstep import in_lockstep
from stanflow.derive.result import Outcome, Refusal
from stanflow.derive.syntax.flow import Flow
from stanflow.derive.syntax.scope import Scope, shape, unbounded
from stanflow.language import Source, to_stan
from stanflow.language.tree import Increment, Node, Program, Tilde, Variable
from stanflow.language.walk import names, rewrite
from stanflow.problem import Problem
from stanflow.quantities.refusals import shown_in

type Data = dict[str, Any]


@dataclass(frozen=True)
class Template:
    """`problem` holds the rewritten program, with the data of the `fitted` problem.

    `size` is the data variable that counts the rows, and `groups` are the sizes that grow with
    unseen groups. The `exchangeable` ones among them count groups whose codes have no meaning.
    `learned_from` are the data variables that enter summaries of the fitted rows, and `twins` name
    the copies that hold the fitted values. The `summarised` groups have values from their own rows.
    """

    fitted: Problem
    problem: Problem
    size: str
    groups: frozenset[str] = frozenset()
    exchangeable: frozenset[str] = frozenset()
    learned_from: frozenset[str] = frozenset()
    twins: Mapping[str, str] = field(default_factory=dict)
    summarised: frozenset[str] = frozenset()

    def axes(self, name: str, size: str) -> list[int]:
        """The axes of a variable that `size` counts."""
        sizes = shape(self.problem.declarations[name].type)
        return [axis for axis, each in enumerate(sizes) if each == Variable(size)]

    @property
    def row_wise(self) -> list[str]:
        """The data variables that have a value for each row."""
        return [d.name for d in self.problem.program.data if self.axes(d.name, self.size)]

    @property
    def unused(self) -> set[str]:
        """The columns that at most the generated quantities read."""
        used = names(replace(self.problem.program, data=()))
        return {n for n in self.row_wise if n not in used and self.axes(n, self.size)[0] == 0}

    def bind(
        self,
        table: Table,
        skip: Collection[str],
        new_levels: bool,
        group_values: Data | None = None,
    ) -> Binding:
        """The rows of `table`, coded as the fitted ones were, without the variables in `skip`."""
        program, old = with_sizes(self.fitted)
        old = replace(old, rows=self.size).with_data(**(group_values or {}))
        return bind_new_rows(old, program, table, skip, new_levels)

    def take(self, data: Mapping[str, Any], rows: Array) -> Data:
        """`data` with only these rows."""
        taken: Data = {self.size: len(rows)}
        for name in self.row_wise:
            taken[name] = data[name]
            for axis in self.axes(name, self.size):
                taken[name] = np.take(taken[name], rows, axis)
        return {**data, **taken}

    def within_bounds(self, data: Data, filled: Collection[str]) -> Data:
        """`data` with the `filled` variables clipped to their declared bounds."""
        data = dict(data)
        for declaration in (d for d in self.problem.program.data if d.name in filled):
            name, declared = declaration.name, declaration.type
            for end, limit in ((declared.lower, np.maximum), (declared.upper, np.minimum)):
                if end and (value := evaluate(end, data)) is not None:
                    data[name] = limit(data[name], value)
        return data

    def join(self, first: Mapping[str, Any], second: Mapping[str, Any]) -> Data:
        """`second`, with the rows of `first` before its own."""
        joined = {
            name: np.concatenate([first[name], second[name]], self.axes(name, self.size)[0])
            for name in self.row_wise
        }
        return {**second, **joined, self.size: first[self.size] + second[self.size]}

    def copied_data(self) -> Data:
        """The fitted rows, each moved to a new group that is a copy of its exchangeable group."""
        data, indexes = dict(self.problem.data), self.problem.binding.indexes
        for name, size in indexes.items():
            if size in self.exchangeable and name in data:
                data[name] = np.where(data[name] > 0, data[name] + data[size], data[name])
        for size in self.exchangeable:
            for declaration in self.problem.program.data:
                name = declaration.name
                for axis in self.axes(name, size):
                    known = self.problem.data[name] if name in indexes else data[name]
                    data[name] = np.concatenate([known, data[name]], axis)
            data[size] *= 2
        return data

    def copied_draws(self, draws: Draws) -> Draws:
        """Draws for `copied_data`, in which each copy of a group has its original's effects."""
        copied = dict(draws)
        for name in draws.keys() & self.problem.declarations.keys():
            for size in self.exchangeable:
                for axis in self.axes(name, size):
                    copied[name] = np.concatenate([copied[name]] * 2, axis + 1)
        return copied


def template_for(
    fitted: Problem,
    groups: Collection[str] = (),
    *,
    extending: bool = False,
    regrouped: bool = False,
) -> Template:
    """The template of a fitted problem. `groups` are the sizes that grow with unseen groups.

    With `extending`, it is for the fitted rows followed by new ones, and parameters may grow too.
    If `regrouped`, it is for fitted groups that get other values of their predictors.
    """

    def make() -> Template:
        program, binding = with_sizes(fitted)
        size = row_size(fitted)
        if not extending:
            _require_no_row_effects(fitted, program, size)
        written = in_lockstep(program, size, groups, extending=extending, regrouped=regrouped)
        copies = {copy: binding.data[name] for name, copy in written.copies.items()}
        rewritten = _with_priors_named(written.program, fitted, copies.keys())
        code = to_stan(_for_any_rows(rewritten, fitted.outcomes))
        problem = replace(
            fitted,
            source=Source.from_code(code, f"{fitted.name} (for new rows)"),
            binding=replace(binding, rows=size).with_data(**copies),
            chosen_outcomes=tuple(outcome.name for outcome in fitted.outcomes),
        )
        uses = {n: index_use(program, index) for index, n in binding.indexes.items() if n in groups}
        free = frozenset(
            n for n, use in uses.items() if use.role == Role.EXCHANGEABLE and not use.named
        )
        return Template(
            fitted,
            problem,
            size,
            frozenset(groups),
            free,
            written.learned_from,
            written.copies,
            written.summarised,
        )

    return fitted.cache.get(f"template for {sorted(groups)}, {extending}, {regrouped}", make)


def with_sizes(fitted: Problem) -> tuple[Program, Binding]:
    """The user's program and data, with a name for the number of rows and of each kind of group."""
    named = with_named_sizes(fitted.program, fitted.outcomes[0].name, fitted.data)
    binding = fitted.binding.with_data(**named.sizes)
    indexes = named.indexes | binding.indexes
    levels = {n: binding.feeds.get(index, Feed()).levels for index, n in named.indexes.items()}
    labels = {size: each for size, each in levels.items() if len(each) == named.sizes[size]}
    return named.program, replace(binding, indexes=indexes, labels=binding.labels | labels)


def row_size(fitted: Problem) -> str:
    """The size that counts the rows: the table's, or else that of the outcomes."""
    program, binding = with_sizes(fitted)
    with shown_in(fitted):
        require_data(Scope(program), fitted.outcomes, "predict")
    declared = {declaration.name: declaration.type for declaration in program.data}
    first = [shape(declared[outcome.name])[:1] for outcome in fitted.outcomes]
    match first:
        case _ if binding.rows and (Variable(binding.rows),) in first:
            size = binding.rows
        case [(Variable(size),), *_] if size in binding.data:
            pass
        case _:
            outcome = fitted.outcomes[0]
            reason = f"'{outcome.name}' has no rows to predict at"
            remedy = "use posterior_predictive() for a new value of it"
            raise fitted.error(Refusal(outcome.span, reason, remedy))
    return size


def _require_no_row_effects(fitted: Problem, program: Program, size: str) -> None:
    for declaration in program.parameters:
        if size in names(shape(declaration.type)):
            why = f"'{declaration.name}' has a value for each fitted row, and none for a new one"
            remedy = (
                "index it by a group column, and predict with new_levels; a series can forecast"
            )
            raise fitted.error(Refusal(declaration.span, f"cannot predict: {why}", remedy))


def _with_priors_named(program: Program, fitted: Problem, twins: Collection[str]) -> Program:
    """Mark the priors that read the fitted rows, as that of a centred intercept does.

    No likelihood reads those rows any more, so such a prior might seem to describe them.
    """
    spans = {prior.span for prior in fitted.derivation.priors}
    flow = Flow((*program.transformed_data, *program.transformed_parameters, *program.model))

    def mark(node: Node) -> Node | None:
        if not isinstance(node, Tilde | Increment) or node.span not in spans:
            return None
        density = density_of(node.value) if isinstance(node, Increment) else node
        described = flow.sources(density.variate) if density else set()
        return node if described.isdisjoint(twins) else replace(node, role="prior")

    return rewrite(program, mark)


def _for_any_rows(program: Program, outcomes: Sequence[Outcome]) -> Program:
    """Drop the bounds of sizes and of real outcomes, which new rows need not meet.

    An integer outcome keeps its bounds, since they say which values it can take.
    """
    free = {outcome.name for outcome in outcomes if not outcome.is_integer}
    free |= names(shape(declaration.type) for declaration in program.data)
    return unbounded(program, free)
