"""Every figure of a report, by section and name, and the one that illustrates a finding."""

from collections.abc import Callable, Mapping
from functools import partial

from matplotlib.figure import Figure

from stanflow import overlap
from stanflow.findings import Finding
from stanflow.report.analysis import COMPUTATION, FIT, PREDICTION, PRIORS, SENSITIVITY, Analysis
from stanflow.report.figures import chains, criticism, fit, posterior, prior, survival
from stanflow.report.page import Block, Picture
from stanflow.report.style import styled

ESTIMATES = "Estimates"


class Gallery:
    """A figure that cannot be drawn leaves a sentence in `faults`, and the others are drawn."""

    @styled()
    def __init__(self, analysis: Analysis) -> None:
        self.pictures: dict[str, dict[str, Picture]] = {}
        self.faults: dict[str, list[str]] = {}
        self._planned: list[tuple[str, str, Picture | Callable[[], Picture]]] = []
        if analysis.tree is not None and analysis.diagnosis:
            self._plan(COMPUTATION, partial(chains.plan, analysis.tree, analysis.diagnosis))
        if check := analysis.prior:
            for name, before in check.outcomes.items():
                self._plan(PRIORS, partial(prior.plan, before, check.failed), f"{name} ")
        if analysis.posterior:
            for name, after in analysis.posterior.outcomes.items():
                self._plan(
                    FIT, partial(fit.plan, after, analysis.posterior.misfits[name]), f"{name} "
                )
            for name, curves in analysis.posterior.censored.items():
                self._plan(FIT, partial(survival.plan, curves), f"{name} ")
        self._plan(ESTIMATES, partial(posterior.plan, analysis))
        if analysis.sensitivity:
            self._plan(SENSITIVITY, partial(criticism.sensitivity_pictures, analysis.sensitivity))
        if analysis.loo:
            self._plan(PREDICTION, partial(criticism.loo_pictures, analysis.loo))
        self._draw(analysis)

    def blocks(self, section: str) -> list[Block]:
        return [*self.pictures.get(section, {}).values(), *self.faults.get(section, ())]

    @styled()
    def figure(self, section: str, name: str) -> Figure:
        """A picture's figure. One that stayed in another process is drawn again here."""
        if not hasattr(self.pictures[section][name], "figure"):
            planned = {(s, n): each for s, n, each in self._planned}[section, name]
            self.pictures[section][name] = planned if isinstance(planned, Picture) else planned()
        return self.pictures[section][name].figure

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

    def _plan(
        self,
        section: str,
        plan: Callable[[], Mapping[str, Picture | Callable[[], Picture]]],
        prefix: str = "",
    ) -> None:
        try:
            self._planned += [(section, prefix + name, each) for name, each in plan().items()]
        except Exception as error:
            self.faults.setdefault(section, []).append(_fault("the figures", error))

    def _draw(self, analysis: Analysis) -> None:
        """Every other figure is drawn on a second core, where that is allowed."""

        def drawn(first: int) -> list[Picture | str]:
            return [_drawn(name, planned) for _, name, planned in self._planned[first::2]]

        with overlap.beside(partial(drawn, 1), analysis.problem.data) as others:
            halves = drawn(0), others()
        for k, (section, name, _) in enumerate(self._planned):
            if isinstance(picture := halves[k % 2][k // 2], str):
                self.faults.setdefault(section, []).append(picture)
            elif picture:
                self.pictures.setdefault(section, {})[name] = picture


def _drawn(name: str, planned: Picture | Callable[[], Picture]) -> Picture | str:
    try:
        picture = planned if isinstance(planned, Picture) else planned()
        _ = picture and picture.address
    except Exception as error:
        return _fault(name, error)
    return picture


def _fault(name: str, error: Exception) -> str:
    return f"Not drawn: {name}, because of {type(error).__name__}: {error}"
