"""Comparing models, and comparing methods on one model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from stanflow.errors import StanflowError
from stanflow.findings import raise_warnings
from stanflow.problem import DEFAULT_SEED, Problem

if TYPE_CHECKING:
    from stanflow.comparison.ranking import Fits
    from stanflow.report.comparison import Comparison
    from stanflow.report.methods import MethodComparison

_PARAMETERS_SHOWN = 4


def compare(fits: Fits, *, warn: bool = True, **options: Any) -> Comparison:
    """Rank fits by LOO, or by k-fold cross-validation if `options` has `k` or `group_by`."""
    from stanflow.comparison.ranking import rank
    from stanflow.report.comparison import Comparison

    ranking = rank(fits, **options)
    if warn:
        raise_warnings(ranking.findings)
    programs = {name: fits[name][0].source.text for name in ranking.table.index}
    return Comparison(ranking, programs, fits)


def compare_methods(
    problem: Problem,
    methods: Any,
    *,
    seed: int = DEFAULT_SEED,
    exact: Any = None,
    show: Sequence[str] | None = None,
) -> MethodComparison:
    """Fit the problem by each method, and measure each against `exact` or a long run of NUTS."""
    from stanflow.comparison.methods import run_contest
    from stanflow.report.methods import MethodComparison

    contest = run_contest(problem, methods, seed=seed, exact=exact)
    known = list(contest.truth.index)
    shown = [show] if isinstance(show, str) else list(show or known[:_PARAMETERS_SHOWN])
    if unknown := [name for name in shown if name not in known]:
        raise StanflowError(f"show names {unknown[0]!r}, but can only name: {', '.join(known)}")
    return MethodComparison(problem, contest, shown)
