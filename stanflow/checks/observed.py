"""An outcome as the predictive checks see it: its values, kind, predictors and groups."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from stanflow.derive.result import Outcome
from stanflow.errors import NotDerivableError
from stanflow.inference.draws import Array
from stanflow.inference.own import own_replicates
from stanflow.inference.terms import layout
from stanflow.problem import Problem

type Kind = Literal["single", "binary", "categorical", "count", "continuous"]


@dataclass(frozen=True, eq=False)
class Grouping:
    """Each observation's group, numbered from 0. `size` is the Stan variable that counts them."""

    title: str
    size: str
    codes: Array
    labels: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Observed:
    """The modelled values, flat and on the model's scale; `kept` are their places in the data."""

    outcome: Outcome
    title: str
    kind: Kind
    values: Array
    kept: Array
    predictors: dict[str, Array]
    groupings: tuple[Grouping, ...]
    rows: Grouping | None

    def select(self, replicates: Array) -> Array:
        """`(S, *Stan shape)` replicates as `(S, len(values))`."""
        flat = replicates.reshape(len(replicates), int(np.prod(replicates.shape[1:])))
        return flat if flat.shape[1] == len(self.kept) else flat[:, self.kept]


def observe(problem: Problem) -> list[Observed]:
    """Every outcome that has a modelled value."""
    own = not isinstance(problem.derivation.replicates, str)  # the user's `y_rep` is never scaled
    if own and not own_replicates(problem):
        problem.require(problem.derivation.replicates)
    layouts = layout(problem)
    found = []
    for outcome in problem.outcomes:
        laid = layouts[outcome.name]
        scaled = np.asarray(laid.observed if own else laid.scaled, float)
        outcome = replace(outcome, transform=None) if own else outcome
        modelled = np.asarray(laid.modelled)
        modelled = modelled.reshape(modelled.shape + (1,) * (scaled.ndim - modelled.ndim))
        kept = np.flatnonzero(np.broadcast_to(modelled, scaled.shape))
        if len(kept):
            found.append(_observe(problem, outcome, scaled, kept))
    if not found:
        raise NotDerivableError("the program has no observations to compare with.")
    return found


def incomparable(outcome: Outcome) -> str:
    """Why the outcome's replicates must not be set against its data, if that is so."""
    if outcome.censored:
        return f"`{outcome.name}` is censored and its replicates are not"
    if outcome.weighted:
        return f"the likelihood of `{outcome.name}` is weighted and its replicates are not"
    return ""


def title_of(problem: Problem, variable: str) -> str:
    """The user's own name for a data variable."""
    return problem.binding.columns.get(variable, variable).removeprefix("~")


def _observe(problem: Problem, outcome: Outcome, scaled: Array, kept: Array) -> Observed:
    binding = problem.binding
    predictors: dict[str, Array] = {}
    groupings, rows = [], None
    if scaled.ndim == 1:
        (axis,) = binding.axes(outcome.declaration)
        for name, value in problem.data.items():
            if np.ndim(value) not in (1, 2) or binding.axes(problem.declarations[name])[0] != axis:
                continue
            if name in binding.indexes and np.ndim(value) == 1:
                groupings.append(_grouping(problem, name, value[kept]))
            elif name in outcome.predictors and name != outcome.name:
                predictors |= _columns(problem, name, value[kept])
        names = binding.labels.get(axis) or (binding.row_labels if axis == binding.rows else None)
        labels = tuple(names[k] if names else f"row {k + 1}" for k in kept)
        rows = Grouping("row", axis, np.arange(len(kept)), labels)
    title = title_of(problem, outcome.name)
    if outcome.transform:
        title = outcome.transform.replace(f"({outcome.name})", f"({title})")
    values = scaled.ravel()[kept]
    kind = _kind(outcome, len(kept))
    return Observed(outcome, title, kind, values, kept, predictors, tuple(groupings), rows)


def _kind(outcome: Outcome, size: int) -> Kind:
    if size == 1:
        return "single"
    if all(family.startswith("bernoulli") for family in outcome.families) and outcome.families:
        return "binary"
    if any(family.startswith(("categorical", "ordered")) for family in outcome.families):
        return "categorical"
    return "count" if outcome.discrete else "continuous"


def _grouping(problem: Problem, name: str, index: Array) -> Grouping:
    size = problem.binding.indexes[name]
    count = int(problem.data.get(size, index.max()))
    labels = tuple(map(str, problem.binding.coordinates(size, count)))
    return Grouping(title_of(problem, name), size, index - 1, labels)


def _columns(problem: Problem, name: str, values: Array) -> dict[str, Array]:
    """A vector, or each column of a matrix, by the user's name; those that vary."""
    if values.ndim == 1:
        columns = {title_of(problem, name): values}
    else:
        axis = problem.binding.axes(problem.declarations[name])[1]
        labels = problem.binding.labels.get(axis, ())
        columns = {
            labels[k] if labels else f"{name}[,{k + 1}]": column
            for k, column in enumerate(values.T)
        }
    return {
        title: column.astype(float)
        for title, column in columns.items()
        if np.isfinite(column).all() and np.ptp(column) > 0
    }
