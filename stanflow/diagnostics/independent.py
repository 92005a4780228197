"""Checks of the methods that make independent draws: grid, rejection, ABC and normal fits."""

import numpy as np
import xarray as xr

from stanflow.dialect import method, setting
from stanflow.findings import Finding, Verdict
from stanflow.runs import AbcRun, GridRun, ImportanceRun, NormalRun, RejectionRun
from stanflow.samplers.independent import ROUNDING
from stanflow.wording import listed, number, share

MASS_LEFT_OUT = 0.01
GRID_POINTS_PER_SD = 2.0


def check_support(run: ImportanceRun | RejectionRun, advice: str) -> list[Finding]:
    """The user's proposal fails if it is known to be zero where the posterior has mass."""
    if (missed := run.uncovered) is None or missed <= MASS_LEFT_OUT:
        return []
    message = f"About {share(missed)} of the posterior lies where the proposal's density is zero."
    return [Finding("support", Verdict.FAIL, message, advice, numbers={"share": missed})]


def check_truncation(tree: xr.DataTree, run: NormalRun) -> list[Finding]:
    """A note if part of the normal approximation lies outside the posterior's support."""
    if run.outside < 0.005:
        return []
    message = (
        f"{share(run.outside)} of the normal lies where the posterior is zero. Those draws "
        "were left out, so summaries differ from the normal's own mean and sd."
    )
    advice = ""
    if tree.attrs["method"] == "quadratic":
        normal = tree["normal"].to_dataset()
        rows = zip(*(normal[key].values for key in ("parameter", "mode", "sd")), strict=True)
        stated = [f"{number(mode)} and {number(sd)} for `{name}`" for name, mode, sd in rows]
        advice = f"Those are {listed(stated)}."
    return [Finding("support", Verdict.NOTE, message, advice, numbers={"share": run.outside})]


def check_grid(tree: xr.DataTree, run: GridRun) -> list[Finding]:
    """A grid passes if it is fine enough and is known to cover and to match the posterior."""
    probability = tree["grid"].to_dataset()["probability"]
    fineness = {}
    for name in probability.dims:
        axis = probability[name].values
        marginal = probability.sum([dim for dim in probability.dims if dim != name]).values
        sd = np.sqrt(marginal @ (axis - marginal @ axis) ** 2)
        fineness[str(name)] = float(sd / (axis[1] - axis[0]))
    coarsest = min(fineness, key=fineness.__getitem__)
    numbers = {"points_per_sd": fineness[coarsest], "outside": run.outside}
    findings = []
    if fineness[coarsest] < GRID_POINTS_PER_SD:
        message = (
            f"The grid is too coarse: it has {fineness[coarsest]:.1f} points per posterior sd of "
            f"`{coarsest}`, under {GRID_POINTS_PER_SD:.0f}."
        )
        advice = f"Use more {setting('points')}, or narrower {setting('ranges')}."
        findings.append(Finding("grid", Verdict.FAIL, message, advice, numbers=numbers))
    if run.outside is not None and run.outside > MASS_LEFT_OUT:
        message = f"About {share(run.outside)} of the posterior lies outside the grid."
        advice = f"Widen {setting('ranges')}, or leave them out."
        findings.append(Finding("grid", Verdict.FAIL, message, advice, numbers=numbers))
    if findings or run.outside is None or run.misplaced is None or run.surely_misplaced is None:
        return findings
    if run.surely_misplaced > MASS_LEFT_OUT:
        message = (
            f"The grid puts about {share(run.misplaced)} of the posterior in the wrong place: "
            "the density changes too fast between its points, as where it is infinite at a bound."
        )
        others = f"{method('importance')} or {method('nuts')}"
        advice = f"Use {others}, which work on the unconstrained scale."
        return [Finding("grid", Verdict.FAIL, message, advice, numbers=numbers)]
    message = (
        f"The grid of {probability.size:,} points covers the posterior, with at least "
        f"{fineness[coarsest]:.0f} points per sd."
    )
    return [Finding("grid", Verdict.PASS, message, numbers=numbers)]


def check_envelope(run: RejectionRun) -> list[Finding]:
    """Rejection sampling fails if the posterior rose above the envelope at any proposal."""
    numbers = {key: getattr(run, key) for key in ("acceptance_rate", "log_envelope", "highest")}
    if run.highest > run.log_envelope + ROUNDING:
        message = "The envelope is too low: the posterior rises above it, so the draws are biased."
        advice = f"{setting('log_envelope')} must be at least {run.highest:.6g}."
        return [Finding("envelope", Verdict.FAIL, message, advice, numbers=numbers)]
    message = (
        f"The envelope covered the posterior at all {run.proposals:,} proposals, of which "
        f"{share(run.acceptance_rate)} were accepted."
    )
    return [Finding("envelope", Verdict.PASS, message, numbers=numbers)]


def check_abc(run: AbcRun) -> list[Finding]:
    """ABC's error cannot be measured, so it never passes."""
    message = (
        f"ABC is approximate, and was not checked: it kept {share(run.acceptance_rate)} of "
        f"{run.settings['simulations']:,} simulations, within a distance of "
        f"{number(run.farthest)}."
    )
    advice = "It is exact only for sufficient summaries and a tolerance of 0."
    findings = [Finding("approximation", Verdict.NOT_CHECKED, message, advice)]
    if not run.prior_trusted:
        message = "The draws from the prior, from which ABC selects, failed their own checks."
        findings.append(Finding("prior draws", Verdict.FAIL, message, f"Use {method('nuts')}."))
    return findings
