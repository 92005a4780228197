"""Every figure of a report, by section and name, and the one that illustrates a finding."""

from collections.abc import Callable, Mapping
from functools import partial

from stanflow.findings import Finding
from stanflow.report.analysis import COMPUTATION, FIT, PREDICTION, PRIORS, SENSITIVITY, Analysis
from stanflow.report.figures import chains, criticism, fit, posterior, prior
from stanflow.report.page import Block, Picture
from stanflow.report.style import styled

ESTIMATES = "Estimates"


class Gallery:
    """A figure that cannot be drawn leaves a sentence in `faults`, and the others are drawn."""

    @styled()
    def __init__(self, analysis: Analysis) -> None:
        self.pictures: dict[str, dict[str, Picture]] = {}
        self.faults: dict[str, list[str]] = {}
        if analysis.tree is not None and analysis.diagnosis:
            self._draw(COMPUTATION, partial(chains.plan, analysis.tree, analysis.diagnosis))
        if check := analysis.prior:
            for name, before in check.outcomes.items():
                self._draw(PRIORS, partial(prior.plan, before, check.failed), f"{name} ")
        if analysis.posterior:
            blamed = {finding.numbers.get("by", "") for finding in analysis.posterior.findings}
            for name, after in analysis.posterior.outcomes.items():
                self._draw(FIT, partial(fit.plan, after, blamed), f"{name} ")
        self._draw(ESTIMATES, partial(posterior.plan, analysis))
        if analysis.sensitivity:
            self._draw(SENSITIVITY, partial(criticism.sensitivity_pictures, analysis.sensitivity))
        if analysis.loo:
            self._draw(PREDICTION, partial(criticism.loo_pictures, analysis.loo))

    def blocks(self, section: str) -> list[Block]:
        return [*self.pictures.get(section, {}).values(), *self.faults.get(section, ())]

    def illustrating(self, finding: Finding | None) -> Picture | None:
        """The figure that shows a problem; with none, the one that best shows the fit."""
        if finding is None:
            return self._first(FIT, "") or self._first(ESTIMATES, "")
        numbers = finding.numbers
        outcome, statistic = numbers.get("outcome", ""), numbers.get("statistic", "")
        match finding.check:
            case "divergences":
                return self._first(COMPUTATION, "pair", "trace")
            case "energy":
                return self._first(COMPUTATION, "energy")
            case "R-hat" | "ESS" | "stuck" | "tree depth":
                return self._first(COMPUTATION, f"trace {numbers.get('element')}", "trace")
            case "prior predictive":
                return self._first(PRIORS, f"{outcome} {'max' if statistic == 'sd' else ''}", "")
            case "posterior predictive":
                part = f"{outcome} {statistic.replace('part', numbers.get('by', ''))}"
                return self._first(FIT, part, f"{outcome} distribution", outcome, exact=part)
        return self._first(SENSITIVITY, finding.check) or self._first(PREDICTION, finding.check)

    def _first(self, section: str, *starts: str, exact: str = "") -> Picture | None:
        pictures = self.pictures.get(section, {})
        found = (
            picture
            for start in starts
            for name, picture in pictures.items()
            if (name == start if start and start == exact else name.startswith(start))
        )
        return next(found, None)

    def _draw(
        self,
        section: str,
        plan: Callable[[], Mapping[str, Picture | Callable[[], Picture]]],
        prefix: str = "",
    ) -> None:
        def attempt[T](name: str, step: Callable[[], T]) -> T | None:
            try:
                return step()
            except Exception as error:
                fault = f"Not drawn: {name}, because of {type(error).__name__}: {error}"
                self.faults.setdefault(section, []).append(fault)
                return None

        for name, planned in (attempt("the figures", plan) or {}).items():
            picture = planned if isinstance(planned, Picture) else attempt(name, planned)
            if picture and attempt(name, partial(getattr, picture, "address")):
                self.pictures.setdefault(section, {})[prefix + name] = picture
