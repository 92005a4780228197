"""Every figure of a report, by section and name, and the one that illustrates a finding."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial

from matplotlib.figure import Figure

from stanflow.findings import Finding
from stanflow.report.analysis import COMPUTATION, FIT, PREDICTION, PRIORS, SENSITIVITY, Analysis
from stanflow.report.figures import effects, posterior
from stanflow.report.figures.checks import chains, criticism, fit, prior, survival
from stanflow.report.figures.drawing.style import Picture, styled
from stanflow.report.pages.blocks import Block, Image

type Drawing = Callable[[], Picture]

ESTIMATES = "Estimates"
EFFECTS = "Average effects"


class Gallery:
    """A figure that cannot be drawn leaves a sentence in `faults`, and the others are drawn."""

    def __init__(self, analysis: Analysis) -> None:
        self.images: dict[str, dict[str, Image]] = {}
        self.faults: dict[str, list[str]] = {}
        self._drawings: dict[tuple[str, str], Drawing] = {}
        if analysis.tree is not None and analysis.diagnosis:
            self._plan(COMPUTATION, partial(chains.plan, analysis.tree, analysis.diagnosis))
        if check := analysis.prior:
            for name, before in check.outcomes.items():
                self._plan(PRIORS, partial(prior.plan, before, check.failed), f"{name} ")
        if analysis.posterior:
            for name, after in analysis.posterior.outcomes.items():
                misfits, scope = analysis.posterior.misfits[name], analysis.posterior.scopes[name]
                self._plan(FIT, partial(fit.plan, after, misfits, scope), f"{name} ")
            for name, curves in analysis.posterior.censored.items():
                self._plan(FIT, partial(survival.plan, curves), f"{name} ")
        self._plan(ESTIMATES, partial(posterior.plan, analysis))
        if analysis.effects:
            self._plan(EFFECTS, partial(effects.plan, analysis.effects))
        if analysis.sensitivity:
            self._plan(SENSITIVITY, partial(criticism.sensitivity_plan, analysis.sensitivity))
        if analysis.loo:
            self._plan(PREDICTION, partial(criticism.loo_plan, analysis.loo))

    @styled()
    def figures(self) -> dict[str, Figure]:
        """Draw each figure for matplotlib, under the names of its section and of itself."""
        figures = {}
        for (section, name), draw in self._drawings.items():
            with suppress(Exception):  # the page says why a figure is missing
                figures[f"{section}: {name}"] = draw().figure
        return figures

    def draw(self, executor: Executor) -> None:
        """Make the images for a page. The executor gets every other one."""
        drawings = list(self._drawings.values())
        odd = executor.submit(_images, drawings[1::2])
        halves = _images(drawings[::2]), odd.result()
        for k, (section, name) in enumerate(self._drawings):
            if isinstance(image := halves[k % 2][k // 2], str):
                self._record_fault(section, name, image)
            else:
                self.images.setdefault(section, {})[name] = image

    def blocks(self, section: str) -> list[Block]:
        return [*self.images.get(section, {}).values(), *self.faults.get(section, ())]

    def illustrating(self, finding: Finding | None) -> Image | None:
        """The figure that shows a finding; with no finding, the one that best shows the fit."""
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

    def _first(self, section: str, *starts: str, exact: str = "") -> Image | None:
        pictures = self.images.get(section, {})
        found = (
            picture
            for start in starts
            for name, picture in pictures.items()
            if (name == start if start and start == exact else name.startswith(start))
        )
        return next(found, None)

    def _plan(
        self, section: str, plan: Callable[[], Mapping[str, Drawing]], prefix: str = ""
    ) -> None:
        try:
            self._drawings |= {(section, prefix + name): draw for name, draw in plan().items()}
        except Exception as error:
            self._record_fault(section, "the figures", _describe(error))

    def _record_fault(self, section: str, name: str, why: str) -> None:
        self.faults.setdefault(section, []).append(f"Not drawn: {name}, because of {why}")


@styled()
def _images(drawings: Sequence[Drawing]) -> list[Image | str]:
    """The image of each drawing, or the error that stopped it."""
    images: list[Image | str] = []
    for draw in drawings:
        try:
            images.append(draw().image)
        except Exception as error:
            images.append(_describe(error))
    return images


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
