"""Evaluates the terms of one outcome in each row, and sums or integrates them over a support.

The first axis of an array is the probe's parameter values, or points, and the second is the rows.
"""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np

from stanflow.arrays import Array
from stanflow.derive.emit.simulators import probes
from stanflow.derive.emit.simulators.probes import PROBE
from stanflow.derive.measure import quadrature
from stanflow.derive.measure.candidates import Candidates, Probe, UnmeasuredError, slotted
from stanflow.derive.recognize.recognized import Mass, Recognized
from stanflow.derive.recognize.sites import laws
from stanflow.derive.result import RefusedError
from stanflow.derive.syntax.build import ONE, ZERO, expr, negate, number
from stanflow.derive.syntax.flow import guards, root
from stanflow.derive.syntax.scope import shape
from stanflow.derive.tails import log_chance
from stanflow.language.tree import Expr, Literal, Slice, Variable
from stanflow.language.walk import find

EXACT, QUADRATURE = 1e-6, 1e-4
_ROWS_OF_A_KIND, _MOST_ROWS, _MOST_FLAGS = 5, 30, 4


@dataclass(frozen=True)
class Measured:
    """The results for some `rows`, by point and row.

    `mass` is the log of the total. `height` is the log of the limit of a monotone function, which
    is 0 for a tail probability; it is NaN for other functions.
    """

    rows: Array
    mass: Array
    height: Array


class Survey:
    """The values of one outcome's terms at the probe's points.

    `completing` has the keys of the loose terms that its laws may need in order to be normalised.
    An argument called `keys` is a subset of those.
    """

    def __init__(self, model: Recognized, outcome: str, probe: Probe) -> None:
        self.model, self.outcome, self.probe = model, outcome, probe
        self.sites = model.sites.of[outcome]
        self.terms = model.terms_of(outcome)
        self.completing = sorted({term.key for term in self.terms if term.completes})
        self.whole = self.is_integer = model.scope.kind(Variable(outcome)).base == "int"
        self.by_hand = any(site.by_hand for site in self.sites)
        self.tolerance = QUADRATURE if self.by_hand and not self.is_integer else EXACT

    @property
    def observed(self) -> Array:
        return np.asarray(self._survey["value_0"][0])

    @property
    def names_tails(self) -> bool:
        return any(log_chance(term.value) for term in self.terms if not term.completes)

    def around(self, rows: Array, step: Array, keys: tuple[int, ...]) -> Array:
        """The terms of some rows a step below their values, at them, and a step above them."""
        code = probes.candidates(self.model, self.outcome, whole=self.whole)
        candidates, points = Candidates(self.probe, code, self._shape, rows), self.probe.points()
        values = self.observed[rows, None] + step[:, None] * np.arange(-1, 2)
        shares = self.shares(rows, keys)[..., None]
        if self.whole:
            logs = candidates.between(values[:, 0], values[:, -1], 3).log_masses(points)
        else:
            logs = candidates.at_reals(points, len(shares), values)
        return np.asarray(logs + shares)

    def shares(self, rows: Array, keys: Iterable[int]) -> Array:
        """What the terms with these keys add to some rows, at each point."""
        values = (self._survey[f"term_{key}"][:, rows] for key in keys)
        return np.asarray(sum(values, np.zeros((len(self._survey["site"]), len(rows)))))

    def log_likelihood(self, rows: Array, keys: tuple[int, ...]) -> Array:
        """The log-likelihood of some rows, if the loose terms `keys` complete it."""
        return self.shares(rows, {*keys, *(t.key for t in self.terms if not t.completes)})

    def tails(self, measured: Measured, keys: tuple[int, ...]) -> Array:
        """For each row, whether it fails to be a normalised density."""
        return ~self.holds(replace(measured, height=np.full_like(measured.height, np.nan)), keys)

    def holds(self, measured: Measured, keys: tuple[int, ...]) -> Array:
        """For each row, whether it is a density or a tail at all points that could be evaluated."""
        shares = self.shares(measured.rows, keys)
        allowed = self.tolerance + EXACT * np.abs(shares)
        height = measured.height + shares
        # A sweep of whole numbers does not reach back to where their tail is 1.
        is_tail = (height <= allowed) & (self.whole | (height >= -allowed))
        gap, enough = measured.mass + shares, min(2, len(shares))
        usable = np.isfinite(shares) & ~np.isnan(gap)
        is_density = ((np.abs(gap) <= allowed) | ~usable).all(0) & (usable.sum(0) >= enough)
        return np.asarray(is_density | (is_tail.all(0) & self._may_be_tail[measured.rows]))

    @cached_property
    def _may_be_tail(self) -> Array:
        """Only a law that reads another column can be a density in one row, a tail in the next."""
        paths = (path for term, path in self.model.terms if term.outcome == self.outcome)
        tests = [test for path in paths for test in guards(path)]
        others = self.model.dependence.data(*self.terms, *tests, containers=True)
        return self.has(lambda site: site.by_hand and (others - {self.outcome} or self.names_tails))

    @cached_property
    def detectable(self) -> list[int]:
        """The loose terms that are large enough, at these points, for a match to mean anything."""
        sizes = {key: np.abs(self._survey[f"term_{key}"]) for key in self.completing}
        return [key for key, size in sizes.items() if np.any(size > 20 * self.tolerance)]

    @cached_property
    def _limits(self) -> list[Expr]:
        """What may be an end of the support: the declared bounds, and constants that terms read."""
        scope, declared = self.model.scope, self.model.scope.type_of(self.outcome)
        nodes = [*self.terms, *(statement for site in self.sites for statement in site.unweighted)]
        read = [v for v in find(Variable, nodes) if scope.is_constant(v.name)]
        alike = [v for v in read if scope.shape_of(v.name) in ((), shape(declared))]
        numbers = [n for n in find(Literal, nodes) if number(n) and not self.is_integer]
        constants = (v for v in alike if v.name not in self.model.from_outcomes)
        candidates = [declared.lower, declared.upper, *constants, ZERO, ONE]
        candidates += [*numbers, *map(negate, numbers)]
        kinds = ("int",) if self.is_integer else ("int", "real", "vector", "row_vector", "matrix")
        ends = filter(None, dict.fromkeys(candidates))
        return [v for v in ends if scope.kind(v).base in kinds and (root(v) or not scope.rank(v))]

    @cached_property
    def _survey(self) -> dict[str, Array]:
        return self.surveyed([Variable(self.outcome), *self._limits])

    def surveyed(self, values: Iterable[Expr]) -> dict[str, Array]:
        """Each output with the points first, and the observations flat."""
        code = probes.survey(self.model, self.outcome, values)
        outputs = self.probe.build(code, {})(self.probe.points())
        if f"{PROBE}site" not in outputs or np.isnan(outputs[f"{PROBE}site"]).any():
            raise UnmeasuredError
        self._shape = outputs[f"{PROBE}site"].shape[1:]
        return {name.removeprefix(PROBE): v.reshape(len(v), -1) for name, v in outputs.items()}

    @cached_property
    def site(self) -> Array:
        """Each observation's place in `sites`, or -1 if it has no term."""
        return np.asarray(self._survey["site"][0], int) - 1

    def has(self, test: Callable[[laws.Site], object]) -> Array:
        return np.asarray(np.array([*(bool(test(site)) for site in self.sites), False])[self.site])

    @cached_property
    def sample(self) -> Array:
        """A few rows for each set of terms that rows reach, and each value of a column that may
        be a flag. They are spread over the outcome's values."""
        terms = [v[0] != 0 for name, v in self._survey.items() if name.startswith("term_")]
        flags = [v for v in self._columns if len(np.unique(v)) == 2][:_MOST_FLAGS]
        _, kinds = np.unique(np.stack([self.site, *terms, *flags]), axis=1, return_inverse=True)
        observed = self.observed
        order = np.argsort(observed) if len(observed) == len(kinds) else np.arange(len(kinds))
        order, chosen = order[self.site[order] >= 0], []
        for kind in np.unique(kinds[order]):
            rows = order[kinds[order] == kind]
            chosen.append(rows[np.linspace(0, len(rows) - 1, _ROWS_OF_A_KIND).round().astype(int)])
        return np.unique(np.transpose(chosen).ravel()[:_MOST_ROWS].astype(int))

    @cached_property
    def _columns(self) -> list[Array]:
        """The other columns that a law by hand reads; those of integers first."""
        scope = self.model.scope
        sizes = scope.shape_of(self.outcome)
        read = self.model.dependence.data(*self.terms, containers=True) - {self.outcome}
        alike = [Variable(n) for n in sorted(read) if scope.shape_of(n) == sizes]
        if not (self.by_hand and alike):
            return []
        alike.sort(key=lambda column: scope.kind(column).base != "int")
        values = self.surveyed(alike)
        columns = (values[f"value_{k}"][0] for k in range(len(alike)))
        return [column for column in columns if len(column) == len(self.site)]

    def supports(self) -> Iterator[Slice]:
        """The supports to try, the most plausible first.

        The declared bounds come first only for a law by hand. They do not truncate a named family.
        """
        declared = self.model.scope.type_of(self.outcome)
        bounds = [end if end in self._limits else None for end in (declared.lower, declared.upper)]
        first = Slice(*bounds) if self.by_hand else Slice(None, None)
        yield first
        observed, modelled = self.observed, self.site >= 0
        is_elementwise = len(observed) == len(modelled)
        if not is_elementwise or self.model.transform_of(self.outcome) or not modelled.any():
            return
        gaps = {end: (observed - self._value(end))[modelled] for end in self._limits}
        lower = [first.lower, *(end for end, gap in gaps.items() if np.all(gap >= 0))]
        upper = [first.upper, *(end for end, gap in gaps.items() if np.all(gap <= 0))]
        if self.whole:
            lower.append(expr(str(int(observed[modelled].min()))))
            upper.append(expr(str(int(observed[modelled].max()))))
        lower, upper = list(dict.fromkeys(lower)), list(dict.fromkeys(upper))
        # Supports that move one end come before those that move both.
        choices = product(range(len(lower)), range(len(upper)))
        for i, j in sorted(choices, key=lambda pair: (min(pair) > 0, sum(pair)))[1:]:
            yield Slice(lower[i], upper[j])

    def _value(self, end: Expr) -> Array:
        if (value := number(end)) is not None:
            return np.broadcast_to(value, self.site.shape)
        column = self._survey[f"value_{1 + self._limits.index(end)}"][0]
        return np.broadcast_to(column, self.site.shape)

    def within(self, support: Slice, rows: Array) -> Measured | None:
        """The mass of some rows on a support; None if a family cannot be cut there."""
        model, points = copy(self.model), self.probe.points()
        model.masses = model.masses | {self.outcome: Mass(support=support)}
        mass = np.zeros((len(self._survey["site"]), len(rows)))
        height, by_hand = np.full_like(mass, np.nan), self.has(lambda site: site.by_hand)[rows]
        if not by_hand.all():
            try:
                code = probes.masses(model, self.outcome)
                run = self.probe.build(code, slotted(self._shape, rows))
            except RefusedError:
                return None
            mass = run(points)[f"{PROBE}log_mass"]
        if by_hand.any():
            ends = ((support.lower, -np.inf), (support.upper, np.inf))
            lower, upper = (
                np.where(bool(end), self._value(end or ZERO), far)[rows[by_hand]]
                for end, far in ends
            )
            code = probes.candidates(model, self.outcome, whole=self.whole)
            candidates = Candidates(self.probe, code, self._shape, rows[by_hand])
            if self.whole:
                lower, upper = np.ceil(lower), np.floor(upper)
            special = [self._value(end)[rows[by_hand]] for end in self._limits]
            measure = _summed if self.whole else partial(_integrated, special=special)
            mass[:, by_hand], height[:, by_hand] = measure(candidates, len(mass), lower, upper)
        return Measured(rows, mass, height)


def _integrated(
    candidates: Candidates, count: int, lower: Array, upper: Array, special: list[Array]
) -> tuple[Array, Array]:
    """The log mass and height by quadrature.

    A point mass at one of the `special` values inside the support makes the mass infinite.
    """
    log_density = partial(candidates.at_reals, candidates.probe.points(), count)
    support = quadrature.Support(lower[:, None], upper[:, None])
    table = quadrature.tabulate(log_density, support, reach=13, nodes=1601)
    atoms = [quadrature.has_atom(log_density, support, value[:, None]) for value in special]
    mass = np.where(np.any(atoms, axis=0), np.inf, table.log_mass)
    return mass, quadrature.log_height(log_density, support)


def _summed(candidates: Candidates, count: int, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The log mass and height by summation.

    Each direction is summed until a block adds nothing. The mass is NaN if that never happens.
    """
    total = np.full((count, len(lower)), -np.inf)
    height, growing = np.full_like(total, np.nan), dict[int, Array]()
    for block in candidates.sweep(lower, upper, centre=0, reach=4000):
        if block.way in growing and not growing[block.way].any():
            continue
        try:
            logs = block.log_masses(candidates.probe.points())
        except UnmeasuredError:
            return np.full_like(total, np.nan), height
        if np.isnan(logs).any() or np.any(total > 500):
            return np.where(total > 500, total, np.nan), np.full_like(total, np.nan)
        height = height if growing else quadrature.monotone_top(logs)
        added = np.logaddexp.reduce(logs, axis=-1)
        total = np.logaddexp(total, added)
        beyond = block.values[:, -1] < upper if block.way > 0 else block.values[:, 0] > lower
        growing[block.way] = beyond & ~(added < total - 20)
    unfinished = np.any([*growing.values()], axis=0) & (np.abs(total) > EXACT)
    return np.where(unfinished, np.nan, total), height
