"""The observations that cross-validation leaves out: their names, their terms and the caveats."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from stanflow import wording
from stanflow.arrays import Array, Draws, count, take
from stanflow.binding import read_defaults
from stanflow.derive.result import Outcome, Refusal
from stanflow.errors import NotDerivableError
from stanflow.findings import Finding, Verdict
from stanflow.language import walk
from stanflow.language.tree import Expr
from stanflow.predictive.observed import title_of
from stanflow.problem import Problem
from stanflow.quantities import terms
from stanflow.quantities.draws import label, parameters_of, stored_name
from stanflow.quantities.user_quantities import with_log_lik

_BLOCK = 125
_BATCH_TERMS = 300_000  # few enough to stay in the processor's cache
_FEW, _MANY_TERMS = 0.25, 10_000_000  # a share of so many terms repays a program of its own


def scored(problem: Problem) -> list[tuple[str, Array]]:
    """Each outcome with the flat positions of its observations, leaving out rows of weight 0."""
    return [(name, np.flatnonzero(each.counted)) for name, each in terms.layout(problem).items()]


def _columns(values: Array, which: Array) -> Array:
    """The sorted columns `which`, with no copy if that is all of them."""
    return values if len(which) == values.shape[1] else values.take(which, axis=1)


@dataclass(frozen=True)
class Observations:
    """The modelled observations of a problem, one outcome after another."""

    problem: Problem

    def __post_init__(self) -> None:
        for outcome in self.problem.outcomes:
            if "bound" in outcome.feeds:
                reason = (
                    f"cannot cross-validate: `{outcome.name}` sets a parameter's bounds or size, "
                    "so a left-out value would still shape the posterior"
                )
                raise self.problem.error(Refusal(outcome.span, reason, "use a fixed bound"))

    @cached_property
    def parts(self) -> list[tuple[str, Array]]:
        return scored(self.problem)

    @cached_property
    def columns(self) -> Array:
        """The position of each observation among all that have a term, of any weight."""
        every = dict(terms.observations(self.problem))
        return np.flatnonzero(np.concatenate([np.isin(every[name], at) for name, at in self.parts]))

    def masked(self, held: Array) -> tuple[str, dict[str, Any]]:
        """The program and data that leave out the observations `held`."""
        keep = np.ones(sum(len(at) for _, at in terms.observations(self.problem)), bool)
        keep[self.columns[held]] = False
        return terms.masked(self.problem, keep)

    @cached_property
    def layouts(self) -> dict[str, terms.Layout]:
        return terms.layout(self.problem)

    @property
    def size(self) -> int:
        return sum(len(positions) for _, positions in self.parts)

    def shape(self, name: str) -> tuple[int, ...]:
        return np.shape(self.layouts[name].modelled)

    def gather(self, values: dict[str, Array]) -> Array:
        """One flat array from arrays in the shape of each outcome's log-likelihood."""
        return np.concatenate([np.ravel(values[name])[at] for name, at in self.parts])

    @cached_property
    def _jacobians(self) -> dict[str, Array]:
        """The log Jacobian of each outcome for which all observations have one."""
        each = {name: np.ravel(self.layouts[name].log_jacobian)[at] for name, at in self.parts}
        return {name: values for name, values in each.items() if np.isfinite(values).all()}

    @cached_property
    def log_jacobian(self) -> Array:
        """What turns each term into a density of the untransformed outcome.

        It is 0 for an outcome whose Jacobian cannot be derived, and the caveats say so.
        """
        each = [self._jacobians.get(name, np.zeros(len(at))) for name, at in self.parts]
        return np.concatenate(each)

    def _blocks(self, draws: Draws, which: Array) -> Iterator[Array]:
        return terms.pointwise_blocks(self.problem, draws, size=_BLOCK, which=self.columns[which])

    def log_lik(self, draws: Draws, which: Array | None = None) -> Iterator[Array]:
        """Blocks `(observation, draw)` of finite terms: all, or those of the sorted `which`."""
        which, start = np.arange(self.size) if which is None else which, 0
        for block in self._blocks(draws, which):
            if not (finite := np.isfinite(block)).all():
                draw, column = np.argwhere(~finite)[0]
                raise NotDerivableError(
                    "cannot cross-validate: the log-likelihood of "
                    f"{self.name(int(which[start + column]))} is "
                    f"{block[draw, column]} at {np.sum(~finite[:, column]):,} of {len(block):,} "
                    "draws. Check that the model can give that value for all parameter values."
                )
            start += block.shape[1]
            yield np.ascontiguousarray(block.T)

    def log_lik_by_draw(self, draws: Draws) -> Iterator[Array]:
        """Batches `(draw, observation)` of the derived terms, finite or not."""
        step = 1 + _BATCH_TERMS // sum(layout.sites.size for layout in self.layouts.values())
        for first in range(0, count(draws), step):
            values = terms.pointwise(self.problem, take(draws, slice(first, first + step)))
            flat = {name: value.reshape(len(value), -1) for name, value in values.items()}
            yield np.hstack([_columns(flat[name], at) for name, at in self.parts])

    def log_lik_in_runs(self, draws: Draws, which: Array, length: int) -> Iterator[Array]:
        """Finite terms `(draw, observation)` of the sorted `which`, `length` draws at a time."""
        terms_at = self._runs(draws, which)
        for first in range(0, count(draws), length):
            run = terms_at(slice(first, first + length))
            if not (finite := np.isfinite(run).all(axis=0)).all():
                next(self.log_lik(draws, which[~finite][:1]))  # its error counts all the draws
            yield run

    def _runs(self, draws: Draws, which: Array) -> Callable[[slice], Array]:
        """A function that gives the terms of the sorted `which` at a slice of the draws."""
        is_few = len(which) <= _FEW * self.size and self.size * count(draws) >= _MANY_TERMS
        if is_few and not isinstance(self.problem.derivation.selected, Refusal):
            selected = terms.selected(self.problem, self.columns[which])
            return lambda run: selected(take(draws, run))
        return lambda run: np.vstack(
            [_columns(each, which) for each in self.log_lik_by_draw(take(draws, run))]
        )

    def name(self, index: int) -> str:
        """An observation as the user knows it: "row 212 (Elisa, popularity 8)"."""
        for name, positions in self.parts:
            if index < len(positions):
                return self._name(name, int(positions[index]))
            index -= len(positions)
        raise IndexError(index)

    def _name(self, name: str, position: int) -> str:
        binding, data = self.problem.binding, self.problem.data
        at = tuple(map(int, np.unravel_index(position, self.shape(name))))
        declaration = self.problem.declarations.get(name)
        axes = binding.axes(declaration) if declaration else ()
        details = []
        if len(at) == 1 and axes[:1] == (binding.rows,):
            given = binding.row_labels[position] if binding.row_labels else ""
            numbered = given.removeprefix("row ").isdecimal() and given.startswith("row ")
            place = given if numbered else f"row {position + 1}"
            details += [given] if given and not numbered else []
            details += [
                binding.labels[size][binding.data[index][position] - 1]
                for index, size in binding.indexes.items()
                if size in binding.labels and np.shape(binding.data[index]) == self.shape(name)
            ]
        else:
            place = f"{name}[{','.join(str(i + 1) for i in at)}]" if at else name
            details += [
                binding.labels[axis][i]
                for axis, i in zip(axes, at, strict=False)
                if axis in binding.labels
            ]
        if name in data and np.ndim(value := np.asarray(data[name])[at]) == 0:
            details.append(f"{title_of(self.problem, name)} {value:.7g}")
        return f"{place} ({', '.join(details)})" if details else place

    def labelled(self, values: Array, title: str) -> xr.DataArray:
        """A value for each observation, on the outcome's own dimensions where it fills them."""
        name, positions = self.parts[0]
        shape = self.shape(name)
        if len(self.parts) == 1 and shape and len(positions) == np.prod(shape):
            dataset = label(self.problem, {name: values.reshape(shape)}, ())
            return dataset[stored_name(name)].rename(title)
        names = [f"{name}[{at + 1}]" for name, positions in self.parts for at in positions]
        return xr.DataArray(values, {"observation": names}, "observation", title)

    @property
    def unit(self) -> str:
        """What one left-out observation is."""
        units = [
            f"one {'vector' if o.unit_rank else 'value'} of `{title_of(self.problem, o.name)}`"
            for o in self.problem.outcomes
        ]
        return " or ".join(units)

    def caveats(self) -> list[Finding]:
        """What a reader must know before calling these scores cross-validation."""
        return self.notes(self.problem.outcomes, self._conditioning, self.leaks, self.meaning)

    def notes(
        self, outcomes: Iterable[Outcome], *topics: Callable[[Outcome], Iterator[str]]
    ) -> list[Finding]:
        """What the `topics` say of each outcome, at its line."""
        return [
            Finding("loo", Verdict.NOTE, message, **wording.at(outcome.span))
            for outcome in outcomes
            for topic in topics
            for message in topic(outcome)
        ]

    def _scales_a_default(self, outcome: Outcome) -> bool:
        """Whether a library program's default prior was computed from the outcome.

        That happens before Stan sees the data, so the program itself does not show it.
        """
        problem = self.problem
        rules = read_defaults(problem.source, problem.program) if problem.binding.defaulted else {}
        used = (rule for name, rule in rules.items() if name in problem.binding.defaulted)
        return outcome.name in walk.names([rule for rule in used if isinstance(rule, Expr)])

    def _conditioning(self, outcome: Outcome) -> Iterator[str]:
        name = f"`{title_of(self.problem, outcome.name)}`"
        if "likelihood" in outcome.feeds:
            yield (
                f"This is a one-step-ahead conditional score, not cross-validation: a left-out "
                f"value of {name} still enters the terms of others. Compare it only with other "
                "such scores."
            )

    def leaks(self, outcome: Outcome) -> Iterator[str]:
        """Say how a value that is left out of the likelihood still reaches the posterior."""
        if outcome.feeds & {"prior", "scale"} or self._scales_a_default(outcome):
            name = f"`{title_of(self.problem, outcome.name)}`"
            yield (f"A prior is scaled by {name}; left-out values still count towards that scale.")

    def meaning(self, outcome: Outcome) -> Iterator[str]:
        """Say what the scores are, where they are not plain log densities of the outcome."""
        name = f"`{title_of(self.problem, outcome.name)}`"
        if outcome.weighted:
            yield (
                f"The likelihood of {name} is weighted: a row is left out with its whole weight, "
                "and its score is that weighted term, not a log density."
            )
            layout = self.layouts[outcome.name]
            if idle := np.sum(layout.modelled & ~layout.counted):
                yield (
                    f"{name} has {wording.plural(int(idle), 'row')} of weight 0, left out of the "
                    "scores and of their standard error."
                )
        if outcome.is_computed:
            yield f"Scores are of {name}, not of the data that it is computed from."
        yield from self._scale(outcome, name)

    def _scale(self, outcome: Outcome, name: str) -> Iterator[str]:
        """Say which scale the scores are on, if the model describes a function of the outcome."""
        if outcome.name not in self._jacobians:
            yield (
                f"Scores are densities of {outcome.left_side}, not of {name}, since no Jacobian "
                "can be derived. Do not set them against those of a model on another scale."
            )
        elif self._jacobians[outcome.name].any():
            yield (f"Scores are densities of {name}, with the Jacobian of {outcome.left_side}.")


@dataclass(frozen=True, kw_only=True)
class LaterObservations(Observations):
    """The observations that come after the `earlier_rows`."""

    earlier_rows: int = 0

    @cached_property
    def parts(self) -> list[tuple[str, Array]]:
        counted = scored(self.problem)
        return [(name, at[self.row_of(name, at) >= self.earlier_rows]) for name, at in counted]

    def row_of(self, name: str, positions: Array) -> Array:
        """Where some of an outcome's flat positions lie along its first axis, from 0."""
        return positions // int(np.prod(self.shape(name)[1:]))


@dataclass(frozen=True)
class OwnObservations(Observations):
    """The user's own `log_lik`, where none can be derived. It has a row for each draw."""

    values: Array
    draws: Draws

    @cached_property
    def parts(self) -> list[tuple[str, Array]]:
        return [("log_lik", np.arange(self.values[0].size))]

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.values.shape[1:])

    @cached_property
    def log_jacobian(self) -> Array:
        return np.zeros(self.size)

    def _scale(self, outcome: Outcome, name: str) -> Iterator[str]:
        if outcome.transform:
            yield f"No Jacobian of {outcome.left_side} is added to your `log_lik`."

    def _blocks(self, draws: Draws, which: Array) -> Iterator[Array]:
        flat = self.values.reshape(len(self.values), -1)
        return (flat[:, which[at : at + _BLOCK]] for at in range(0, len(which), _BLOCK))

    def _runs(self, draws: Draws, which: Array) -> Callable[[slice], Array]:
        return lambda run: self.values.reshape(len(self.values), -1)[run, which]

    @property
    def unit(self) -> str:
        return "one element of your own `log_lik`"

    def caveats(self) -> list[Finding]:
        return [self._verify(), *super().caveats()]

    def _verify(self) -> Finding:
        """Whether the user's `log_lik` sums to the log-likelihood of the model block."""
        start = "No pointwise log-likelihood can be derived, so your own `log_lik` is used."
        try:
            total = terms.totals(self.problem, self.draws).likelihood
        except NotDerivableError:
            return Finding("loo", Verdict.NOT_CHECKED, f"{start} It could not be checked.")
        summed = self.values.reshape(len(self.values), -1).sum(axis=1)
        if np.allclose(summed, total, rtol=1e-5, atol=1e-5):
            return Finding("loo", Verdict.NOTE, f"{start} It sums to the model's likelihood.")
        sums = f"It sums to {summed.mean():.6g}, and the model's likelihood is {total.mean():.6g}."
        advice = (
            "That is right only if each element is the density of one observation given "
            "all the others. Check its indexes."
        )
        return Finding("loo", Verdict.WARNING, f"{start} {sums}", advice)


def observations(problem: Problem, tree: xr.DataTree) -> Observations:
    """The derived observations, or failing that those of the user's own `log_lik`."""
    posterior = with_log_lik(problem, tree)["posterior"].to_dataset()
    if isinstance(problem.derivation.pointwise, Refusal) and "log_lik" in posterior.data_vars:
        log_lik = posterior["log_lik"].values
        values, draws = log_lik.reshape(-1, *log_lik.shape[2:]), parameters_of(problem, posterior)
        result: Observations = OwnObservations(problem, values, draws)
    else:
        problem.require(problem.derivation.pointwise)
        result = Observations(problem)
    if result.size < 2:
        raise NotDerivableError(
            "cannot cross-validate fewer than two observations: compare such models with "
            "`stanflow.bayes_factor`."
        )
    return result
