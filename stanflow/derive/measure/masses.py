"""Checks that each observation's distribution sums or integrates to one.

It is known for one of Stan's families. For any other law it is measured at a few values of the
parameters: from its structure in every row, or by summing or quadrature in a sample of rows.
Where it fails, the law may hold on a narrower support, or lack some of the loose terms.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice, product

import numpy as np

from stanflow.derive.emit.simulators import probes
from stanflow.derive.measure.candidates import UnmeasuredError
from stanflow.derive.measure.flags import find_flag
from stanflow.derive.measure.survey import EXACT, Measured, Survey
from stanflow.derive.recognize.recognized import Mass
from stanflow.derive.recognize.sites import laws
from stanflow.derive.recognize.sites.grouping import DEFINE_RNG, is_named
from stanflow.derive.result import Refusal
from stanflow.derive.syntax.flow import calls
from stanflow.derive.term import Term
from stanflow.language.tree import Slice
from stanflow.language.walk import find

_MOST_SUPPORTS, _MOST_SUBSETS = 20, 2000
_NORMALISE = "include every constant, weight and truncation, or define `log_lik` yourself"


def subsets(keys: Collection[int]) -> Iterator[tuple[int, ...]]:
    """The non-empty subsets of `keys`: the largest first if all can be tried, else the smallest."""
    sizes = range(len(keys), 0, -1) if 2 ** len(keys) <= _MOST_SUBSETS else range(1, len(keys))
    return islice((s for size in sizes for s in combinations(keys, size)), _MOST_SUBSETS)


class Measurer(Survey):
    """Finds the support and the loose terms with which an outcome's laws add up to one."""

    @property
    def _is_known(self) -> bool:
        named = (laws.Family, laws.Censored)
        plain = all(isinstance(site.law, named) and not site.by_hand for site in self.sites)
        return plain and not self.completing

    def still_holds(self) -> bool:
        """Whether the result that was found on other data also holds for the probe's data."""
        mass, keys = self.model.masses[self.outcome], tuple(self.completing)
        if self._is_known or not mass.is_checked:
            return True
        self.whole = mass.whole
        with suppress(UnmeasuredError), np.errstate(all="ignore"):
            sample = self.within(mass.support, self.sample)
            if sample is not None and self.holds(sample, keys).all():
                confirmed = self._confirmed(mass.support, sample, keys)
                return confirmed is not None and (mass.has_tails or not confirmed.has_tails)
        return False

    def measure(self) -> tuple[Mass, tuple[int, ...]]:
        """The outcome's mass, and the keys of the loose terms that complete its laws."""
        if self._is_known:
            return Mass("it is one of Stan's distributions" if self.sites else ""), ()
        opaque = [site for site in self.sites if isinstance(site.law, laws.Row | laws.Opaque)]
        with suppress(UnmeasuredError), np.errstate(all="ignore"):
            if all(probes.is_integrable(self.model, site) for site in opaque):
                return self._on_either_scale()
        why = f"cannot check that the probabilities of '{self.outcome}' add up to 1"
        refusal = Refusal(self.sites[0].span, why, f"use Stan's densities, or {DEFINE_RNG}")
        if is_named(self.model, [term for term in self.terms if not term.completes]):
            vouched = "it is built of named densities; its total is not checked"
            return Mass(vouched, undrawn=None if opaque else refusal, is_checked=False), ()
        return Mass(refusal=refusal, undrawn=refusal, fixed_total=False), ()

    def _on_either_scale(self) -> tuple[Mass, tuple[int, ...]]:
        """Try a density written by hand as an integral and as a sum, since counts may be reals.

        Integrals take longest, so those over narrower supports come last. The chance of a cell
        around the value both sums and integrates to one, and is a mass.
        """
        observed = self.observed
        if self.whole or not self.by_hand or np.any(observed != np.round(observed)):
            return self._search(_MOST_SUPPORTS)
        written = [site.by_hand.statements for site in self.sites if site.by_hand]
        chances = filter(None, (term.chance for term in find(Term, written)))
        if "to_int" in calls(written) or any(c.is_cell_of(laws.CANDIDATE) for c in chances):
            self.whole = True
            return self._search(_MOST_SUPPORTS)
        failed = []
        for self.whole, supports in ((False, 1), (True, _MOST_SUPPORTS), (False, _MOST_SUPPORTS)):
            with suppress(UnmeasuredError):
                if not (result := self._search(supports))[0].refusal:
                    return result
                failed.append(result)
        if not failed:
            raise UnmeasuredError
        return failed[-1]

    def _search(self, supports: int) -> tuple[Mass, tuple[int, ...]]:
        """Try up to `supports` supports, for the one that is normalised with the most loose terms.

        Integrals are slow, so for them the search stops at the first that uses any loose term.
        """
        tried: list[tuple[Slice, Measured]] = []
        best: tuple[Mass, tuple[int, ...]] | None = None
        loose = len(self.detectable)
        enough = min(1, loose) if self.by_hand and not self.whole else loose
        for support in islice(self.supports(), supports):
            if (sample := self.within(support, self.sample)) is None:
                continue
            tried.append((support, sample))
            for keys in (*subsets(self.detectable), ()):
                better = (not best or len(keys) > len(best[1])) and self.holds(sample, keys).all()
                if better and (mass := self._confirmed(support, sample, keys)):
                    best = mass, keys
            if best and len(best[1]) >= enough:
                break
        if best:
            return best
        if not tried:
            raise UnmeasuredError
        for (_, sample), keys in product(tried, (*subsets(self.detectable), ())):
            gap = sample.mass + self.shares(sample.rows, keys)
            is_comparable = len(gap) > 1 and np.isfinite(gap).all()
            if is_comparable and np.ptp(gap, axis=0).max() < self.tolerance:
                return self._failed(sample, keys, fixed_total=True), keys
        failed = [self._failed(sample, (), fixed_total=False) for _, sample in tried]
        return next((mass for mass in failed if not mass.refusal), failed[0]), ()

    def _confirmed(self, support: Slice, sample: Measured, keys: tuple[int, ...]) -> Mass | None:
        """The mass, if the sample's result also holds in each row whose mass has a closed form."""
        rest = np.setdiff1d(np.flatnonzero(self.site >= 0), sample.rows)
        if len(rest := rest[~self.has(lambda site: site.by_hand)[rest]]):
            others = self.within(support, rest)
            if others is None or not self.holds(others, keys).all():
                return None
        tails = self.tails(sample, keys)
        if tails.all() and len(tails) and (keys or not self.names_tails):
            return None
        why = f"some rows give only a tail of the distribution of '{self.outcome}'"
        remedy = "give the events a named density and the censored rows its `_lccdf`"
        flag = find_flag(self, support, sample.rows, tails, keys) if tails.any() else None
        undrawn = Refusal(self.sites[0].span, why, remedy) if tails.any() and not flag else None
        vouched = f"it adds up to one in {'a sample of rows' if self.by_hand else 'every row'}"
        mass = Mass(vouched, support, undrawn=undrawn, whole=self.whole)
        return replace(mass, has_tails=bool(tails.any()), flag=flag)

    def _failed(self, sample: Measured, keys: tuple[int, ...], *, fixed_total: bool) -> Mass:
        wrong = np.flatnonzero(~self.holds(sample, keys))
        wrong = wrong if len(wrong) else np.arange(len(sample.rows))
        gap = (sample.mass + self.shares(sample.rows, keys))[:, wrong]
        site = self.sites[self.site[sample.rows[wrong[0]]]]
        worst = gap[np.nan_to_num(np.abs(gap[:, 0]), nan=-1).argmax(), 0]
        total = f"{np.exp(worst):.6g}" if abs(worst) < 20 else "something else"
        why = f"the probabilities of an observation of '{self.outcome}' add up to {total}, not to 1"
        refusal = Refusal(site.span, why, _NORMALISE)
        # A flag that picks the law may be observed too, and then each side holds only a share.
        flagged = self.has(lambda s: s.flagged and is_named(self.model, find(Term, s.unweighted)))
        exceeds_one = np.any(np.fmin(gap, sample.height[:, wrong]) > EXACT)
        if flagged[sample.rows[wrong]].all() and not exceeds_one:
            vouched = "it is built of named densities, chosen by an observed flag"
            return Mass(vouched, undrawn=refusal, is_checked=False)
        return Mass(refusal=refusal, undrawn=refusal, fixed_total=fixed_total)
