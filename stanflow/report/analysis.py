"""All that the checks found, arranged as the four verdicts of a report."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from stanflow.findings import Finding, Verdict, gravest
from stanflow.problem import Problem
from stanflow.quantities.kinds import OutcomeLaw, laws
from stanflow.wording import listed, plural

if TYPE_CHECKING:
    import xarray as xr

    from stanflow.comparison.cross_validation.assessment import LooCheck
    from stanflow.diagnostics.computation import Diagnosis
    from stanflow.estimands.main_effects import MainEffects
    from stanflow.predictive.posterior_check import PosteriorCheck
    from stanflow.predictive.prior.check import PriorCheck
    from stanflow.predictive.sensitivity import Sensitivity

COMPUTATION = "Computation"
PRIORS = "Priors"
FIT = "Fit to the data"
PREDICTION = "Prediction"
SENSITIVITY = "Prior sensitivity"
DERIVATION = "Program"
UNTRUSTED = "The computation failed its checks, so do not rely on these estimates."
_FROM_DRAWS = (FIT, PREDICTION)


@dataclass(frozen=True, eq=False)
class Analysis:
    """The results of a report's checks.

    `areas` holds the findings by topic. The result of a step that did not run is None.
    """

    problem: Problem
    seed: int
    areas: dict[str, tuple[Finding, ...]]
    prior: PriorCheck | None = None
    tree: xr.DataTree | None = None
    diagnosis: Diagnosis | None = None
    posterior: PosteriorCheck | None = None
    loo: LooCheck | None = None
    sensitivity: Sensitivity | None = None
    effects: MainEffects | None = None

    def __post_init__(self) -> None:
        """A check that rests on untrusted draws can raise an alarm, but it cannot pass."""
        if self.tree is not None and not self.ok:
            doubted = {t: tuple(map(_no_pass, self.areas[t])) for t in (*_FROM_DRAWS, SENSITIVITY)}
            object.__setattr__(self, "areas", self.areas | doubted)
        if (fit := self.areas.get(FIT)) and gravest(fit).numbers.get("statistic") == "mean by part":
            later = tuple(map(_after_the_mean, self.areas[PREDICTION]))
            object.__setattr__(self, "areas", self.areas | {PREDICTION: later})

    @property
    def ok(self) -> bool:
        """Whether the draws can be trusted: the posterior's, or without a fit the prior's."""
        if self.tree is None:
            return self.prior is not None
        return self.diagnosis is not None and self.diagnosis.ok

    @cached_property
    def verdicts(self) -> dict[str, Finding]:
        """The headline finding of each topic."""
        if self.tree is None:
            return {PRIORS: gravest(self.areas[PRIORS])}
        headlines = {topic: _headline(findings) for topic, findings in self._by_verdict.items()}
        return headlines | {topic: self._provisional(headlines[topic]) for topic in _FROM_DRAWS}

    @cached_property
    def _by_verdict(self) -> dict[str, tuple[Finding, ...]]:
        """The findings behind each verdict. Sensitivity counts towards that on the priors."""
        if self.tree is None:
            return {PRIORS: self.areas[PRIORS]}
        computation = self.diagnosis.headline if self.diagnosis else self.areas[COMPUTATION][0]
        first, *others = self.areas[SENSITIVITY]
        sensitivity = (first, *(other for other in others if other.verdict != Verdict.NOTE))
        priors = self.areas[PRIORS] + sensitivity
        from_draws = {topic: self.areas[topic] for topic in _FROM_DRAWS}
        return {COMPUTATION: (computation,), PRIORS: priors, **from_draws}

    @cached_property
    def problems(self) -> list[Finding]:
        """Failures, then warnings: those of the computation and the program, then the largest."""
        findings = [f for area in (COMPUTATION, DERIVATION) for f in self.areas.get(area, ())]
        of_model = (FIT, PRIORS, SENSITIVITY, PREDICTION)
        judged = (finding for area in of_model for finding in self.areas.get(area, ()))
        findings += sorted(judged, key=lambda finding: -finding.size)
        alarms = [f for f in findings if f.verdict in (Verdict.WARNING, Verdict.FAIL)]
        return sorted(alarms, key=lambda finding: -finding.verdict.severity)

    @property
    def further_problems(self) -> list[Finding]:
        """The problems that no verdict states. Each verdict states its gravest finding."""
        stated = [gravest(findings) for findings in self._by_verdict.values()]
        return [finding for finding in self.problems if finding not in stated]

    @property
    def title(self) -> str:
        return "Stan program" if self.problem.name == "<code>" else self.problem.name

    @cached_property
    def description(self) -> str:
        """The model in a line, and how much data it saw."""
        problem, binding = self.problem, self.problem.binding
        in_force = [law for law in laws(problem).values() if law.spans]
        statements = dict.fromkeys(text for law in in_force for text in _statements(problem, law))
        model = listed([f"`{text}`" for text in statements if text], 2)
        shown = [name for law in in_force for name in (law.outcome.name, *law.outcome.predictors)]
        names = [
            f"{name} is {binding.columns[name].removeprefix('~')}"
            for name in dict.fromkeys(shown)
            if binding.columns.get(name, name) != name
        ]
        sizes = [plural(int(problem.data[binding.rows]), "row")] if binding.rows else []
        sizes += [
            f"{plural(len(set(np.ravel(problem.data[name]))), 'group')} by "
            f"{binding.columns.get(name, name)}"
            for name, size in binding.indexes.items()
            if size in problem.data and not any(name in o.made_of for o in problem.outcomes)
        ]
        opening = f"{model}, where {listed(names)}" if model and names else model
        return " ".join(f"{part}." for part in (opening, listed(sizes)) if part)

    def _provisional(self, finding: Finding) -> Finding:
        """If the draws are not trusted, say so in the finding."""
        if self.ok or finding.verdict == Verdict.NOT_CHECKED:
            return finding
        return replace(finding, message=f"From untrusted draws: {finding.message}")


def _after_the_mean(finding: Finding) -> Finding:
    """A wrong mean makes left-out predictions look too narrow, whatever the tails."""
    if finding.advice and (finding.check == "loo_pit" or "outliers" in finding.numbers):
        return replace(finding, advice="Mend the missed pattern first, which can cause this.")
    return finding


def _no_pass(finding: Finding) -> Finding:
    return replace(finding, verdict=Verdict.NOTE) if finding.verdict == Verdict.PASS else finding


def _statements(problem: Problem, law: OutcomeLaw) -> list[str]:
    """The outcome's statements, as the user wrote them.

    If they also name a distribution that these data do not reach, only those that are reached are
    given. A censored outcome needs both its density and its tail probability.
    """
    outcome = law.outcome
    (written,) = (o for o in problem.outcomes if o.name == outcome.name)
    named = {clause.family for clause in written.clauses if clause.span == outcome.span}
    if named - {None, *outcome.families}:
        families = " and ".join(outcome.families) or "a density written by hand"
        return [f"{outcome.transform or outcome.name} ~ {families}"]
    spans = law.spans if outcome.censored else (outcome.span,)
    return [problem.source.excerpt(span).rstrip(";") for span in spans]


def _headline(findings: tuple[Finding, ...]) -> Finding:
    """One finding to stand for a topic.

    The first finding holds the topic's main result. A graver one takes its place, but is joined to
    it if it is only a note, or if that result is LOO's score.
    """
    first, grave = findings[0], gravest(findings)
    if grave is first or (grave.verdict == Verdict.NOTE and first.check == "loo"):
        return first
    if grave.verdict == Verdict.NOTE or first.check == "loo":
        sentences = (f"{f.brief}." if f.brief else f.message for f in (first, grave))
        return replace(grave, message=" ".join(sentences))
    if grave.verdict == Verdict.NOT_CHECKED and grave.check == "sensitivity":
        return replace(grave, message=f"{first.message} Their influence was not checked.")
    return grave
