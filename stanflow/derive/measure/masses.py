"""The certificate of a log-likelihood: each observation's law sums or integrates to one.

It is known for one of Stan's families. For any other law it is measured at a few values of the
parameters: from its structure in every row, or by summing or quadrature in a sample of rows.
Where it fails, the law may hold on a narrower support, or lack some of the loose terms.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations, islice, product

import numpy as np

from stanflow.derive.build import ONE, ZERO, expr, negate, number
from stanflow.derive.emit import probes
from stanflow.derive.emit.probes import PROBE
from stanflow.derive.flow import calls, guards, root
from stanflow.derive.measure import flags, quadrature
from stanflow.derive.measure.candidates import Array, Candidates, Probe, UnmeasuredError, slotted
from stanflow.derive.recognize import laws
from stanflow.derive.recognize.recognized import Flag, Mass, Recognized
from stanflow.derive.recognize.sites import OWN_GENERATOR, is_named
from stanflow.derive.result import Refusal, RefusedError
from stanflow.derive.scope import shape
from stanflow.derive.tails import log_chance
from stanflow.derive.term import Term
from stanflow.language.tree import Expr, Literal, Slice, Variable
from stanflow.language.walk import find

EXACT, QUADRATURE = 1e-6, 1e-4
_ROWS_OF_A_KIND, _MOST_ROWS, _MOST_SUPPORTS, _MOST_SUBSETS = 5, 30, 20, 2000
_NORMALISE = "include every constant, weight and truncation, or define `log_lik` yourself"


@dataclass(frozen=True)
class _Measured:
    """By point and row: the log mass, and the log of the limit that a tail falls from, or NaN."""

    rows: Array
    mass: Array
    height: Array


def subsets(keys: Collection[int]) -> Iterator[tuple[int, ...]]:
    """The largest first, if there are few enough to try them all."""
    sizes = range(len(keys), 0, -1) if 2 ** len(keys) <= _MOST_SUBSETS else range(1, len(keys))
    return islice((s for size in sizes for s in combinations(keys, size)), _MOST_SUBSETS)


class Measurer:
    def __init__(self, seen: Recognized, outcome: str, probe: Probe) -> None:
        self.seen, self.outcome, self.probe = seen, outcome, probe
        self.sites = seen.sites.of[outcome]
        self.terms = [t for t, _ in seen.terms if t.owner and root(t.owner) == outcome]
        self.completing = sorted({term.key for term in self.terms if term.completes})
        self.whole = self.is_integer = seen.scope.kind(Variable(outcome)).base == "int"
        self.by_hand = any(site.by_hand for site in self.sites)
        self.tolerance = QUADRATURE if self.by_hand and not self.is_integer else EXACT

    @property
    def _is_known(self) -> bool:
        named = (laws.Family, laws.Censored)
        plain = all(isinstance(site.law, named) and not site.by_hand for site in self.sites)
        return plain and not self.completing

    def still_holds(self) -> bool:
        """Whether the mass that was found on other data is that of the probe's data too."""
        mass, keys = self.seen.masses[self.outcome], tuple(self.completing)
        if self._is_known or not mass.is_checked:
            return True
        self.whole = mass.whole
        with suppress(UnmeasuredError), np.errstate(all="ignore"):
            sample = self._within(mass.support, self._sample)
            if sample is not None and self._holds(sample, keys).all():
                return self._confirmed(mass.support, sample, keys) is not None
        return False

    def measure(self) -> tuple[Mass, tuple[int, ...]]:
        """The outcome's mass, and the keys of the loose terms that complete its laws."""
        if self._is_known:
            return Mass("it is one of Stan's distributions"), ()
        opaque = [site for site in self.sites if isinstance(site.law, laws.Row | laws.Opaque)]
        with suppress(UnmeasuredError), np.errstate(all="ignore"):
            if all(probes.is_integrable(self.seen, site) for site in opaque):
                return self._on_either_scale()
        why = f"cannot check that the probabilities of '{self.outcome}' add up to 1"
        refusal = Refusal(self.sites[0].span, why, f"use Stan's densities, or {OWN_GENERATOR}")
        if is_named(self.seen, [term for term in self.terms if not term.completes]):
            return Mass(
                "it is built of named densities; its total is not checked",
                undrawn=None if opaque else refusal,
                is_checked=False,
            ), ()
        return Mass(refusal=refusal, undrawn=refusal, steady=False), ()

    def _on_either_scale(self) -> tuple[Mass, tuple[int, ...]]:
        """Counts may be declared as reals. A law by hand that is no density is then summed.

        Integrals take longest, so those over narrower supports come last.
        """
        observed = self._survey["value_0"][0]
        if self.whole or not self.by_hand or np.any(observed != np.round(observed)):
            return self._search(_MOST_SUPPORTS)
        if "to_int" in calls(site.by_hand.statements for site in self.sites if site.by_hand):
            self.whole = True
            return self._search(_MOST_SUPPORTS)
        failed = []
        for self.whole, supports in ((False, 1), (True, _MOST_SUPPORTS), (False, _MOST_SUPPORTS)):
            with suppress(UnmeasuredError):
                if not (found := self._search(supports))[0].refusal:
                    return found
                failed.append(found)
        if not failed:
            raise UnmeasuredError
        return failed[-1]

    def _search(self, supports: int) -> tuple[Mass, tuple[int, ...]]:
        """The more loose terms make the laws add up to one, the better. Integrals are slow, so
        for them any will do."""
        tried: list[tuple[Slice, _Measured]] = []
        best: tuple[Mass, tuple[int, ...]] | None = None
        enough = min(1, len(self._felt)) if self.by_hand and not self.whole else len(self._felt)
        for support in islice(self._supports(), supports):
            if (sample := self._within(support, self._sample)) is None:
                continue
            tried.append((support, sample))
            for keys in (*subsets(self._felt), ()):
                better = (not best or len(keys) > len(best[1])) and self._holds(sample, keys).all()
                if better and (mass := self._confirmed(support, sample, keys)):
                    best = mass, keys
            if best and len(best[1]) >= enough:
                break
        if best:
            return best
        if not tried:
            raise UnmeasuredError
        for (_, sample), keys in product(tried, (*subsets(self._felt), ())):
            gap = sample.mass + self._shares(sample.rows, keys)
            if (
                np.isfinite(gap).all()
                and np.ptp(gap, axis=0).max() < self.tolerance
                and len(gap) > 1
            ):
                return self._failed(sample, keys, steady=True), keys
        failed = [self._failed(sample, (), steady=False) for _, sample in tried]
        return next((mass for mass in failed if not mass.refusal), failed[0]), ()

    def _confirmed(self, support: Slice, sample: _Measured, keys: tuple[int, ...]) -> Mass | None:
        """What holds in the sample must hold in every row whose structure gives its mass."""
        rest = np.setdiff1d(np.flatnonzero(self._site >= 0), sample.rows)
        if len(rest := rest[~self._is(lambda site: site.by_hand)[rest]]):
            others = self._within(support, rest)
            if others is None or not self._holds(others, keys).all():
                return None
        tails = self._tails(sample, keys)
        if tails.all() and len(tails) and (keys or not self._names_tails):
            return None
        why = f"some rows give only a tail of the distribution of '{self.outcome}'"
        remedy = "give the events a named density and the censored rows its `_lccdf`"
        flag = self._flag(support, sample.rows, tails, keys) if tails.any() else None
        undrawn = Refusal(self.sites[0].span, why, remedy) if tails.any() and not flag else None
        vouched = f"it adds up to one in {'a sample of rows' if self.by_hand else 'every row'}"
        return Mass(
            vouched,
            support,
            None,
            undrawn,
            has_tails=bool(tails.any()),
            whole=self.whole,
            flag=flag,
        )

    def _flag(
        self, support: Slice, rows: Array, tails: Array, keys: tuple[int, ...]
    ) -> Flag | None:
        """The column that tells the `tails` among some rows from the events, if there is one."""
        columns = flags.possible_flags(self.seen, self.outcome)
        values = self._surveyed(map(Variable, columns)) if columns else {}
        for k, name in enumerate(columns):
            column, censored = values[f"value_{k}"][0], rows[tails]
            if not (codes := flags.codes(column, censored, rows[~tails])):
                continue
            twin = Measurer(self.seen.given({name: codes[0]}), self.outcome, self.probe)
            twin.whole, events = self.whole, np.flatnonzero(column == codes[0])
            if not (measured := twin._within(support, rows)) or twin._tails(measured, keys).any():
                continue
            step = flags.steps(self._survey["value_0"][0, censored], whole=self.whole)
            cells = twin._terms(censored, keys) + np.log(step)
            side = flags.side_of(self._around(censored, step, keys), cells)
            if side and np.allclose(self._terms(events, keys), twin._terms(events, keys)):
                return Flag(name, *codes, side)
        return None

    def _around(self, rows: Array, step: Array, keys: tuple[int, ...]) -> Array:
        """The terms of some rows a step below their values, at them, and a step above them."""
        code, points = (
            probes.candidates(self.seen, self.outcome, whole=self.whole),
            self.probe.points(),
        )
        candidates, shares = (
            Candidates(self.probe, code, self._shape, rows),
            self._shares(rows, keys),
        )
        values = self._survey["value_0"][0, rows, None] + step[:, None] * np.arange(-1, 2)
        if self.whole:
            logs = candidates.between(values[:, 0], values[:, -1], 3).log_masses(points)
        else:
            logs = candidates.at_reals(points, len(shares), values)
        return np.asarray(logs + shares[..., None])

    @property
    def _names_tails(self) -> bool:
        return any(log_chance(term.value) for term in self.terms if not term.completes)

    def _failed(self, sample: _Measured, keys: tuple[int, ...], *, steady: bool) -> Mass:
        wrong = np.flatnonzero(~self._holds(sample, keys))
        wrong = wrong if len(wrong) else np.arange(len(sample.rows))
        gap = (sample.mass + self._shares(sample.rows, keys))[:, wrong]
        site = self.sites[self._site[sample.rows[wrong[0]]]]
        found = f"{np.exp(gap[0, 0]):.4g}" if abs(gap[0, 0]) < 20 else "something else"
        why = f"the probabilities of an observation of '{self.outcome}' add up to {found}, not to 1"
        refusal = Refusal(site.span, why, _NORMALISE)
        # A flag that picks the law may be observed too, and then each side holds only a share.
        flagged = self._is(lambda s: s.flagged and is_named(self.seen, list(find(Term, s.own))))
        if flagged[sample.rows[wrong]].all() and not np.any(
            np.fmin(gap, sample.height[:, wrong]) > EXACT
        ):
            return Mass(
                "it is built of named densities, chosen by an observed flag",
                undrawn=refusal,
                is_checked=False,
            )
        return Mass(refusal=refusal, undrawn=refusal, steady=steady)

    def _shares(self, rows: Array, keys: Iterable[int]) -> Array:
        """What the terms with these keys add to some rows, at each point."""
        values = (self._survey[f"term_{key}"][:, rows] for key in keys)
        return np.asarray(sum(values, np.zeros((len(self._survey["site"]), len(rows)))))

    def _terms(self, rows: Array, keys: tuple[int, ...]) -> Array:
        """The log-likelihood of some rows, if the loose terms `keys` complete it."""
        return self._shares(rows, {*keys, *(t.key for t in self.terms if not t.completes)})

    def _tails(self, measured: _Measured, keys: tuple[int, ...]) -> Array:
        """The rows that are no densities."""
        return ~self._holds(replace(measured, height=np.full_like(measured.height, np.nan)), keys)

    def _holds(self, measured: _Measured, keys: tuple[int, ...]) -> Array:
        """For each row, whether it is a density or a tail at all points that could be evaluated."""
        shares = self._shares(measured.rows, keys)
        allowed = self.tolerance + EXACT * np.abs(shares)
        height = measured.height + shares
        # A sweep of whole numbers does not reach back to where their tail is 1.
        is_tail = (height <= allowed) & (self.whole | (height >= -allowed))
        gap, enough = measured.mass + shares, min(2, len(shares))
        known = np.isfinite(shares) & ~np.isnan(gap)
        is_density = ((np.abs(gap) <= allowed) | ~known).all(0) & (known.sum(0) >= enough)
        return np.asarray(is_density | (is_tail.all(0) & self._may_be_tail[measured.rows]))

    @cached_property
    def _may_be_tail(self) -> Array:
        """Only a law that reads another column can be a density in one row, a tail in the next."""
        paths = (path for term, path in self.seen.terms if root(term.owner or ZERO) == self.outcome)
        tests = [test for path in paths for test in guards(path)]
        others = self.seen.known.data(*self.terms, *tests, containers=True)
        return self._is(
            lambda site: site.by_hand and (others - {self.outcome} or self._names_tails)
        )

    @cached_property
    def _felt(self) -> list[int]:
        """The loose terms that are large enough, at these points, for a match to mean anything."""
        sizes = {key: np.abs(self._survey[f"term_{key}"]) for key in self.completing}
        return [key for key, size in sizes.items() if np.any(size > 20 * self.tolerance)]

    @cached_property
    def _limits(self) -> list[Expr]:
        """What may be an end of the support: the declared bounds, and constants that terms read."""
        scope, own = self.seen.scope, self.seen.scope.declarations[self.outcome].type
        nodes = [*self.terms, *(statement for site in self.sites for statement in site.own)]
        read = [v for v in find(Variable, nodes) if scope.is_constant(v.name)]
        alike = [v for v in read if shape(scope.declarations[v.name].type) in ((), shape(own))]
        numbers = [n for n in find(Literal, nodes) if number(n) and not self.is_integer]
        found = [
            own.lower,
            own.upper,
            *(v for v in alike if v.name not in self.seen.tainted),
            ZERO,
            ONE,
        ]
        found += [*numbers, *map(negate, numbers)]
        kinds = ("int",) if self.is_integer else ("int", "real", "vector", "row_vector", "matrix")
        return [
            v
            for v in dict.fromkeys(found)
            if v and scope.kind(v).base in kinds and (root(v) or not scope.rank(v))
        ]

    @cached_property
    def _survey(self) -> dict[str, Array]:
        return self._surveyed([Variable(self.outcome), *self._limits])

    def _surveyed(self, values: Iterable[Expr]) -> dict[str, Array]:
        """Each output with the points first, and the observations flat."""
        code = probes.survey(self.seen, self.outcome, values)
        made = self.probe.build(code, {})(self.probe.points())
        if f"{PROBE}site" not in made or np.isnan(made[f"{PROBE}site"]).any():
            raise UnmeasuredError
        self._shape = made[f"{PROBE}site"].shape[1:]
        return {name.removeprefix(PROBE): v.reshape(len(v), -1) for name, v in made.items()}

    @cached_property
    def _site(self) -> Array:
        """Each observation's place in `sites`, or -1 if it has no term."""
        return np.asarray(self._survey["site"][0], int) - 1

    def _is(self, test: Callable[[laws.Site], object]) -> Array:
        return np.asarray(np.array([*(bool(test(site)) for site in self.sites), False])[self._site])

    @cached_property
    def _sample(self) -> Array:
        """A few rows for each set of terms that rows reach, spread over the outcome's values."""
        terms = [v[0] != 0 for name, v in self._survey.items() if name.startswith("term_")]
        _, kinds = np.unique(np.stack([self._site, *terms]), axis=1, return_inverse=True)
        observed = self._survey["value_0"][0]
        order = np.argsort(observed) if len(observed) == len(kinds) else np.arange(len(kinds))
        order, chosen = order[self._site[order] >= 0], []
        for kind in np.unique(kinds[order]):
            rows = order[kinds[order] == kind]
            chosen.append(rows[np.linspace(0, len(rows) - 1, _ROWS_OF_A_KIND).round().astype(int)])
        return np.unique(np.transpose(chosen).ravel()[:_MOST_ROWS].astype(int))

    def _supports(self) -> Iterator[Slice]:
        """Declared bounds do not cut a family, but a law by hand has no other word on its range."""
        declared = self.seen.scope.declarations[self.outcome].type
        known = [end if end in self._limits else None for end in (declared.lower, declared.upper)]
        first = Slice(*known) if self.by_hand else Slice(None, None)
        yield first
        observed, modelled = self._survey["value_0"][0], self._site >= 0
        if (
            len(observed) != len(modelled)
            or self.seen.transform_of(self.outcome)
            or not modelled.any()
        ):
            return
        gaps = {end: (observed - self._value(end))[modelled] for end in self._limits}
        lower = [first.lower, *(end for end, gap in gaps.items() if np.all(gap >= 0))]
        upper = [first.upper, *(end for end, gap in gaps.items() if np.all(gap <= 0))]
        if self.whole:
            lower.append(expr(str(int(observed[modelled].min()))))
            upper.append(expr(str(int(observed[modelled].max()))))
        pairs = product(enumerate(dict.fromkeys(lower)), enumerate(dict.fromkeys(upper)))
        for (_, a), (_, b) in sorted(
            pairs, key=lambda pair: (min(k for k, _ in pair) > 0, sum(k for k, _ in pair))
        )[1:]:
            yield Slice(a, b)

    def _value(self, end: Expr) -> Array:
        known = number(end)
        value = (
            known if known is not None else self._survey[f"value_{1 + self._limits.index(end)}"][0]
        )
        return np.broadcast_to(value, self._site.shape)

    def _within(self, support: Slice, rows: Array) -> _Measured | None:
        """The mass of some rows on a support; None if a family cannot be cut there."""
        seen, points = self.seen, self.probe.points()
        seen.masses[self.outcome] = Mass(support=support)
        mass = np.zeros((len(self._survey["site"]), len(rows)))
        height, by_hand = np.full_like(mass, np.nan), self._is(lambda site: site.by_hand)[rows]
        if not by_hand.all():
            try:
                run = self.probe.build(
                    probes.masses(seen, self.outcome), slotted(self._shape, rows)
                )
            except RefusedError:
                return None
            mass = run(points)[f"{PROBE}log_mass"]
        if by_hand.any():
            ends = ((support.lower, -np.inf), (support.upper, np.inf))
            lower, upper = (
                np.where(bool(end), self._value(end or ZERO), far)[rows[by_hand]]
                for end, far in ends
            )
            candidates = Candidates(
                self.probe,
                probes.candidates(seen, self.outcome, whole=self.whole),
                self._shape,
                rows[by_hand],
            )
            if self.whole:
                lower, upper = np.ceil(lower), np.floor(upper)
            special = [self._value(end)[rows[by_hand]] for end in self._limits]
            measure = _summed if self.whole else partial(_integrated, special=special)
            mass[:, by_hand], height[:, by_hand] = measure(candidates, len(mass), lower, upper)
        return _Measured(rows, mass, height)


def _integrated(
    candidates: Candidates, count: int, lower: Array, upper: Array, special: list[Array]
) -> tuple[Array, Array]:
    """A support is wrong, as if of infinite mass, if a `special` value inside it is an atom."""
    log_density = partial(candidates.at_reals, candidates.probe.points(), count)
    support = quadrature.Support(lower[:, None], upper[:, None])
    table = quadrature.tabulate(log_density, support, reach=13, nodes=1601)
    atoms = [quadrature.has_atom(log_density, support, value[:, None]) for value in special]
    return np.where(np.any(atoms, axis=0), np.inf, table.log_mass), quadrature.log_height(
        log_density, support
    )


def _summed(candidates: Candidates, count: int, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The sum goes on each way until a block adds nothing. It is NaN if that never comes."""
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
