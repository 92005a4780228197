"""An outcome as the predictive checks see it: its values, measures, predictors and groups."""

from dataclasses import dataclass

import numpy as np

from stanflow.advice.faults import Groups, Predictor
from stanflow.arrays import Array
from stanflow.binding.indexes.roles import index_use
from stanflow.binding.indexes.traits import Role
from stanflow.derive.result import Outcome
from stanflow.errors import NotDerivableError
from stanflow.predictive.measures import Measures, measures_of
from stanflow.problem import Problem
from stanflow.quantities.kinds import OutcomeLaw, laws
from stanflow.quantities.replicates.user_replicates import user_replicate_names
from stanflow.quantities.terms import layout


@dataclass(frozen=True, eq=False)
class Grouping:
    """Each observation's group, numbered from 0. `size` is the Stan variable that counts them.

    `names_rows` is true if each row is a group of its own and the program treats the groups as
    exchangeable, so that the column is only an identifier.
    """

    title: str
    size: str
    codes: Array
    labels: tuple[str, ...]
    names_rows: bool = False


@dataclass(frozen=True, eq=False)
class Observed:
    """One outcome's modelled values, on the model's scale, with what may explain them.

    `flat_indices` locate the values in the Stan variable. `axes` name the outcome's axes, and
    `positions` give each observation's position along them. `rows` labels each observation if there
    is one axis. `variables` say where the program has each predictor and grouping, by its title.
    """

    title: str
    measures: Measures
    flat_indices: Array
    axes: tuple[str, ...]
    positions: tuple[Array, ...]
    predictors: dict[str, Array]
    groupings: tuple[Grouping, ...]
    rows: Grouping | None
    variables: dict[str, Predictor | Groups]

    @property
    def outcome(self) -> Outcome:
        return self.measures.law.outcome

    @property
    def values(self) -> Array:
        return self.measures.data

    @property
    def quoted(self) -> str:
        """The title as findings write it."""
        return f"`{self.title}`"

    @property
    def single(self) -> bool:
        return self.values.size == 1

    def is_trials(self, title: str) -> bool:
        """Whether a predictor is the number of trials."""
        return np.array_equal(self.predictors.get(title, ()), self.measures.trials)

    def select(self, replicates: Array) -> Array:
        """Take the modelled values from replicates `(S, *Stan shape)`, as `(S, *values.shape)`."""
        flat = replicates.reshape(len(replicates), int(np.prod(replicates.shape[1:])))
        flat = flat if flat.shape[1] == len(self.flat_indices) else flat[:, self.flat_indices]
        return flat.reshape(len(flat), *self.values.shape)

    def select_expected(self, expected: Array) -> Array:
        """Like `select`, for expected values, which may have a last axis of labels."""
        if not self.measures.law.is_categorical:
            return self.select(expected)
        return expected.reshape(len(expected), -1, expected.shape[-1])[:, self.flat_indices]


def observe(problem: Problem) -> list[Observed]:
    """Every outcome that has a modelled value."""
    derived = isinstance(problem.derivation.replicates, str)  # the user's `y_rep` is never scaled
    if not derived and not user_replicate_names(problem):
        problem.require(problem.derivation.replicates)
    scaled = (law if derived else law.unscaled() for law in laws(problem).values())
    if not (outcomes := [observed for law in scaled if (observed := observe_law(problem, law))]):
        raise NotDerivableError("the program has no observations to compare with.")
    return outcomes


def observe_law(problem: Problem, law: OutcomeLaw) -> Observed | None:
    """One outcome on the scale of `law`, if it has a modelled value."""
    shape = layout(problem)[law.outcome.name]
    values = shape.scaled if law.outcome.transform else shape.observed
    modelled = shape.modelled.reshape(shape.sites.shape + (1,) * (values.ndim - shape.sites.ndim))
    flat = np.flatnonzero(np.broadcast_to(modelled, values.shape))
    if not len(flat):
        return None
    return _observe(problem, measures_of(law, values, flat), values.shape, flat)


def incomparable(outcome: Outcome) -> str:
    """Why the outcome's replicates must not be set against its data as they are, if that is so."""
    if outcome.censored:
        return f"`{outcome.name}` is censored and its replicates are not"
    if outcome.weighted:
        return f"the likelihood of `{outcome.name}` is weighted and its replicates are not"
    return ""


def title_of(problem: Problem, variable: str) -> str:
    """The user's own name for a data variable."""
    return problem.binding.columns.get(variable, variable).removeprefix("~")


def _observe(problem: Problem, measures: Measures, shape: tuple[int, ...], flat: Array) -> Observed:
    binding, outcome = problem.binding, measures.law.outcome
    rank = len(shape) - (measures.data.ndim - 1)
    axes = binding.axes(outcome.declaration)[:rank]
    positions = np.unravel_index(flat[:: measures.data[0].size], shape)[:rank] if shape else ()
    predictors: dict[str, Array] = {}
    variables: dict[str, Predictor | Groups] = {}
    groupings, rows = [], None
    for name, value in problem.data.items():
        its_axes = binding.axes(problem.declarations[name]) if np.ndim(value) else ()
        if its_axes and _may_explain(problem, outcome, name):
            if its_axes == axes:
                cells = value[positions]
            elif its_axes[0] in axes and len(its_axes) <= 2:
                cells = value[positions[axes.index(its_axes[0])]]
            else:
                continue
            if name in binding.indexes and cells.ndim == 1:
                groupings.append(grouping := _grouping(problem, name, cells))
                variables[grouping.title] = Groups(grouping.title, name, grouping.size)
            elif name in outcome.predictors:
                for predictor, column in _columns(problem, name, cells).items():
                    predictors[predictor.title], variables[predictor.title] = column, predictor
    if len(axes) == 1:
        (axis,), (at,) = axes, positions
        names = binding.labels.get(axis) or (binding.row_labels if axis == binding.rows else None)
        labels = tuple(names[k] if names else f"row {k + 1}" for k in at)
        rows = Grouping("row", axis, np.arange(len(at)), labels)
    title = title_of(problem, outcome.name)
    if outcome.transform and not measures.law.is_categorical:
        title = outcome.transform.replace(f"({outcome.name})", f"({title})")
    return Observed(
        title, measures, flat, axes, positions, predictors, tuple(groupings), rows, variables
    )


def _may_explain(problem: Problem, outcome: Outcome, name: str) -> bool:
    """Whether the outcome may be binned by the data variable `name`.

    Replicates are binned by the observed values of that variable, so it must not depend on the
    outcome. That rules out the outcome itself, and any other outcome that is not one of its
    predictors.
    """
    same = title_of(problem, name) == title_of(problem, outcome.name)
    observed = any(name in other.made_of for other in problem.outcomes)
    return not same and (name in outcome.predictors or not observed)


def _grouping(problem: Problem, name: str, index: Array) -> Grouping:
    size = problem.binding.indexes[name]
    count = int(problem.data.get(size, index.max()))
    labels = tuple(map(str, problem.binding.coordinates(size, count)))
    unique = len(np.unique(index)) == len(index)
    names_rows = unique and index_use(problem.program, name).role == Role.EXCHANGEABLE
    return Grouping(title_of(problem, name), size, index - 1, labels, names_rows)


def _columns(problem: Problem, name: str, values: Array) -> dict[Predictor, Array]:
    """A vector, or each column of a matrix, by the user's name. Constant columns are left out."""
    if values.ndim == 1:
        columns = {Predictor(title_of(problem, name), name): values}
    else:
        axis = problem.binding.axes(problem.declarations[name])[1]
        labels = problem.binding.labels.get(axis, ())
        columns = {
            Predictor(labels[k] if labels else f"{name}[,{k + 1}]", name, k): column
            for k, column in enumerate(values.T)
        }
    return {
        predictor: column.astype(float)
        for predictor, column in columns.items()
        if np.isfinite(column).all() and np.ptp(column) > 0
    }
