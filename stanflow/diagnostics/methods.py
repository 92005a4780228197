"""Each method's own diagnostics, read from what it left in the tree."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from stanflow.findings import (
    APPROXIMATION_MEAN_SHIFT,
    APPROXIMATION_SD_CHANGE,
    ESS_TOTAL,
    Finding,
    Verdict,
    pareto_k_limit,
)
from stanflow.inference import mode
from stanflow.inference.registry import CHAINS
from stanflow.problem import Problem
from stanflow.quantities.draws import declared_name, info_of, parameters_of
from stanflow.samplers.independent import ROUNDING
from stanflow.wording import listed, number, plural, share

MONTE_CARLO_ERRORS = 2.0
EVEN_WEIGHTS = 0.98
MASS_LEFT_OUT = 0.01
GRID_POINTS_PER_SD = 2.0
OTHER_MODES = 0.05
SCORE_LIMIT = 5.0
GOOD_ACCEPTANCE = (0.1, 0.7)

_USE_NUTS = "Use `nuts`."
_ORDER = "If the modes only swap labels, as in a mixture, declare the components `ordered`."

type Info = dict[str, Any]
type Judge = Callable[[xr.DataTree, Info], list[Finding]]


def is_chain(tree: xr.DataTree) -> bool:
    """Whether the draws are Markov chains, so that R-hat and ESS apply."""
    return tree.attrs["method"] in CHAINS


def judge(problem: Problem, tree: xr.DataTree) -> list[Finding]:
    """The findings that only this method has."""
    info = info_of(tree)
    checks = _JUDGES.get(tree.attrs["method"], ())
    findings = [finding for check in checks for finding in check(tree, info)]
    findings += _modes_unsought(problem, tree, info)
    if any(finding.verdict == Verdict.NOT_CHECKED for finding in findings):
        # Lesser checks must not add up to a pass when the main one could not be made.
        return [f for f in findings if f.verdict.severity >= Verdict.NOT_CHECKED.severity]
    return findings


def _pareto(tree: xr.DataTree, info: Info) -> list[Finding]:
    k, limit = info["pareto_k"], pareto_k_limit(info["proposals"])
    numbers = {"pareto_k": k, "limit": limit, "effective_size": info["effective_size"]}
    if k <= limit:
        message = (
            f"The importance weights are steady: Pareto k is {k:.2f}, with an effective size of "
            f"{info['effective_size']:,.0f} from {info['proposals']:,} draws."
        )
        return [Finding("Pareto k", Verdict.PASS, message, numbers=numbers)]
    evenness = info["effective_size"] / info["proposals"]
    if evenness >= EVEN_WEIGHTS and "corrected" in tree.children:
        # k is blind to scale, so it is noise when the weights hardly differ. With k this high the
        # correction came from the heavy-tailed reference, which has seen the tails and decides.
        message = (
            f"Pareto k is {k:.2f}, but means little here: the weights are nearly equal, with an "
            f"effective size of {share(evenness)} of the draws."
        )
        return [Finding("Pareto k", Verdict.NOTE, message, numbers=numbers)]
    message = (
        f"The posterior reaches where this method's draws seldom go: Pareto k is {k:.2f}, "
        f"over {limit:.2f}."
    )
    return [Finding("Pareto k", Verdict.FAIL, message, _advice(tree, info), numbers=numbers)]


def _effective_size(tree: xr.DataTree, info: Info) -> list[Finding]:
    if (size := info["effective_size"]) >= ESS_TOTAL:
        return []
    message = f"The weights leave an effective size of only {size:,.0f}, under {ESS_TOTAL}."
    numbers = {"effective_size": size}
    return [Finding("effective size", Verdict.FAIL, message, _advice(tree, info), numbers=numbers)]


def _correction(tree: xr.DataTree, info: Info) -> list[Finding]:
    """Compare means and sds with importance sampling's, allowing for the error in both."""
    if "corrected" not in tree.children:
        message = "Means and sds were not checked: importance sampling is unreliable here."
        advice = "Compare with `nuts`."
        return [Finding("approximation", Verdict.NOT_CHECKED, message, advice)]
    names, before = _moments(tree["uncorrected"].to_dataset())
    after = _moments(tree["corrected"].to_dataset())[1]
    left_out = _not_compared(tree, int(np.isnan(before[1]).sum()))
    varies = (after[1] > 1e-12 * np.abs(after[0])) & ~np.isinf(after[3]) & ~np.isnan(before[1])
    names, before, after = names[varies], before[:, varies], after[:, varies]
    if not varies.any():
        return []
    change = np.abs(before[:2] - after[:2]) / after[1]
    sure = change - MONTE_CARLO_ERRORS * np.hypot(before[2:], after[2:]) / after[1]
    limits = np.array([[APPROXIMATION_MEAN_SHIFT], [APPROXIMATION_SD_CHANGE]])
    numbers = {"mean_shift": float(change[0].max()), "sd_change": float(change[1].max())}
    if (change <= limits).all():
        message = (
            f"Importance correction moves no mean by more than {change[0].max():.2f} sd, and no "
            f"sd by more than {share(change[1].max())}.{left_out}"
        )
        return [Finding("approximation", Verdict.PASS, message, numbers=numbers)]
    failed = (sure > limits).any()
    kind, k = np.unravel_index(np.argmax((sure if failed else change) / limits), change.shape)
    amount = f"{change[0, k]:.2f} sd" if kind == 0 else share(change[1, k])
    message = (
        f"The approximation {'is' if failed else 'may be'} off: importance correction moves the "
        f"{('mean', 'sd')[kind]} of `{names[k]}` from {number(before[kind, k])} to "
        f"{number(after[kind, k])}, by {amount}."
    )
    verdict = Verdict.FAIL if failed else Verdict.WARNING
    numbers |= {"element": names[k]}
    return [Finding("approximation", verdict, message, _advice(tree, info), numbers=numbers)]


def _not_compared(tree: xr.DataTree, elements: int) -> str:
    """A sentence on what has no corrected moments, if anything."""
    parts = [f"{plural(elements, 'element')} of transformed parameters"] if elements else []
    if set(tree["posterior"].data_vars) - set(tree["corrected"].data_vars):
        parts.append("the generated quantities")
    return f" That leaves out {' and '.join(parts)}." if parts else ""


def _heavy_tails(tree: xr.DataTree, info: Info) -> list[Finding]:
    if "corrected" not in tree.children:
        return []
    names, after = _moments(tree["corrected"].to_dataset())
    if not (unjudged := [f"`{name}`" for name in names[np.isinf(after[3])]]):
        return []
    message = (
        f"The mean and sd of {listed(unjudged)} were not judged: the tails are so heavy that "
        "there may be no finite variance."
    )
    return [Finding("heavy tails", Verdict.NOTE, message, "Report quantiles, from `nuts`.")]


def _moments(group: xr.Dataset) -> tuple[Any, Any]:
    """The elements' names, and their mean, sd and the errors of both as four rows."""
    from stanflow.diagnostics.summary import element_names, elements

    variables = {declared_name(name): v.expand_dims("chain") for name, v in group.data_vars.items()}
    names = [element for name, v in variables.items() for element in element_names(name, v)]
    values = np.concatenate([elements(variable)[:, 0] for variable in variables.values()])
    return np.array(names, dtype=object), values.T


def _advice(tree: xr.DataTree, info: Info) -> str:
    if info["settings"].get("algorithm") == "meanfield":
        return 'Mean-field leaves out correlations: try `algorithm="fullrank"`, or `nuts`.'
    if tree.attrs["method"] == "grid":
        return "Use more `points`, or other `ranges`."
    if tree.attrs["method"] in ("importance", "rejection"):
        return "Give a `proposal` that is wider than the posterior, or use `nuts`."
    return _USE_NUTS


def _one_mode(tree: xr.DataTree, info: Info) -> list[Finding]:
    if info["other_modes"] <= OTHER_MODES:
        return []
    message = (
        f"The posterior has several modes, and about {share(info['other_modes'])} of it lies "
        "away from the one that was fitted."
    )
    return [Finding("modes", Verdict.FAIL, message, _ORDER)]


def _modes_unsought(problem: Problem, tree: xr.DataTree, info: Info) -> list[Finding]:
    if "other_modes" not in info:
        return []
    elements = sum(value[0].size for value in parameters_of(problem, tree["posterior"]).values())
    # Counting the elements, of which some may be tied together, spares small models an evaluator.
    if elements <= mode.LARGEST or problem.evaluator().size <= mode.LARGEST:
        return []
    message = (
        f"With over {mode.LARGEST} parameters no other mode was sought, and the approximation was "
        "judged by its own draws, which cannot show mass where they do not go."
    )
    return [Finding("modes", Verdict.NOTE, message, "Compare with `nuts`.")]


def _visited(tree: xr.DataTree, info: Info) -> list[Finding]:
    """R-hat cannot see a mode that no chain is in."""
    if (missed := info.get("unvisited_modes", 0)) > OTHER_MODES:
        why = f"about {share(missed)} of it lies in modes that the draws miss"
    elif info.get("several_modes") and tree["posterior"].sizes["chain"] == 1:
        why = "one chain cannot weigh them: a pilot run's chains settled in separate places"
    else:
        return []
    message = f"The posterior has several modes, and {why}."
    return [Finding("modes", Verdict.FAIL, message, f"Run several `chains`. {_ORDER}")]


def _coverage(tree: xr.DataTree, info: Info) -> list[Finding]:
    if (missed := info.get("uncovered", 0)) <= MASS_LEFT_OUT:
        return []
    message = f"About {share(missed)} of the posterior lies where the proposal's density is zero."
    return [
        Finding("support", Verdict.FAIL, message, _advice(tree, info), numbers={"share": missed})
    ]


def _truncation(tree: xr.DataTree, info: Info) -> list[Finding]:
    if info["outside"] < 0.005:
        return []
    message = (
        f"{share(info['outside'])} of the normal lies where the posterior is zero. Those draws "
        "were left out, so summaries differ from the normal's own mean and sd."
    )
    advice = ""
    if tree.attrs["method"] == "quadratic":
        normal = tree["normal"].to_dataset()
        rows = zip(*(normal[key].values for key in ("parameter", "mode", "sd")), strict=True)
        stated = [f"{number(mode)} and {number(sd)} for `{name}`" for name, mode, sd in rows]
        advice = f"Those are {listed(stated)}."
    return [Finding("support", Verdict.NOTE, message, advice, numbers={"share": info["outside"]})]


def _grid(tree: xr.DataTree, info: Info) -> list[Finding]:
    probability = tree["grid"].to_dataset()["probability"]
    fineness = {}
    for name in probability.dims:
        axis = probability[name].values
        marginal = probability.sum([dim for dim in probability.dims if dim != name]).values
        sd = np.sqrt(marginal @ (axis - marginal @ axis) ** 2)
        fineness[str(name)] = float(sd / (axis[1] - axis[0]))
    coarsest = min(fineness, key=fineness.__getitem__)
    numbers = {"points_per_sd": fineness[coarsest], "outside": info["outside"]}
    findings = []
    if fineness[coarsest] < GRID_POINTS_PER_SD:
        message = (
            f"The grid is too coarse: it has {fineness[coarsest]:.1f} points per posterior sd of "
            f"`{coarsest}`, under {GRID_POINTS_PER_SD:.0f}."
        )
        advice = "Use more `points`, or narrower `ranges`."
        findings.append(Finding("grid", Verdict.FAIL, message, advice, numbers=numbers))
    if (info["outside"] or 0) > MASS_LEFT_OUT:
        message = f"About {share(info['outside'])} of the posterior lies outside the grid."
        advice = "Widen `ranges`, or leave them out."
        findings.append(Finding("grid", Verdict.FAIL, message, advice, numbers=numbers))
    if not findings and info.get("surely_misplaced", 0) > MASS_LEFT_OUT:
        message = (
            f"The grid puts about {share(info['misplaced'])} of the posterior in the wrong place: "
            "the density changes too fast between its points, as where it is infinite at a bound."
        )
        advice = "Use `importance` or `nuts`, which work on the unconstrained scale."
        findings.append(Finding("grid", Verdict.FAIL, message, advice, numbers=numbers))
    if findings or info["outside"] is None:
        return findings
    message = (
        f"The grid of {probability.size:,} points covers the posterior, with at least "
        f"{fineness[coarsest]:.0f} points per sd."
    )
    return [Finding("grid", Verdict.PASS, message, numbers=numbers)]


def _envelope(tree: xr.DataTree, info: Info) -> list[Finding]:
    numbers = {key: info[key] for key in ("acceptance_rate", "log_envelope", "highest")}
    if info["highest"] > info["log_envelope"] + ROUNDING:
        message = "The envelope is too low: the posterior rises above it, so the draws are biased."
        advice = f"`log_envelope` must be at least {info['highest']:.6g}."
        return [Finding("envelope", Verdict.FAIL, message, advice, numbers=numbers)]
    message = (
        f"The envelope covered the posterior at all {info['proposals']:,} proposals, of which "
        f"{share(info['acceptance_rate'])} were accepted."
    )
    return [Finding("envelope", Verdict.PASS, message, numbers=numbers)]


def _acceptance(tree: xr.DataTree, info: Info) -> list[Finding]:
    method, rate = tree.attrs["method"], info.get("acceptance_rate")
    if rate is None or (method == "gibbs" and info["settings"]["update"] == "slice"):
        return []
    low, high = (0.6, 1.0) if method == "hmc" else GOOD_ACCEPTANCE
    advice = ""
    if "score" not in tree.children and not low <= rate <= high:
        advice = f"A {'smaller' if rate < low else 'larger'} `step_size` would mix faster."
    message = f"Of the proposals, {share(rate)} were accepted."
    verdict = Verdict.NOTE if advice else Verdict.PASS
    return [Finding("acceptance", verdict, message, advice, numbers={"acceptance_rate": rate})]


def _score(tree: xr.DataTree, info: Info) -> list[Finding]:
    if "score" not in tree.children:
        return []
    z = float(np.nan_to_num(np.abs(tree["score"].to_dataset()["z"].values), nan=0.0).max())
    if z <= SCORE_LIMIT:
        message = "The draws agree with the gradient of the program's density."
        return [Finding("target", Verdict.PASS, message, numbers={"z": z})]
    message = (
        "The draws are not from the program's posterior: they disagree with the gradient of its "
        f"density by {number(z)} standard errors."
    )
    advice = (
        "If the chains have mixed, check your conditionals or `log_proposal` against the program, "
        "and that the parameters' declarations state all their bounds."
    )
    return [Finding("target", Verdict.FAIL, message, advice, numbers={"z": z})]


def _abc(tree: xr.DataTree, info: Info) -> list[Finding]:
    message = (
        f"ABC is approximate, and was not checked: it kept {share(info['acceptance_rate'])} of "
        f"{info['settings']['simulations']:,} simulations, within a distance of "
        f"{number(info['farthest'])}."
    )
    advice = "It is exact only for sufficient summaries and a tolerance of 0."
    findings = [Finding("approximation", Verdict.NOT_CHECKED, message, advice)]
    if not info["prior_trusted"]:
        message = "The draws from the prior, which ABC sifts, failed their own checks."
        findings.append(Finding("prior draws", Verdict.FAIL, message, _USE_NUTS))
    return findings


_NORMAL: tuple[Judge, ...] = (_correction, _heavy_tails, _pareto, _one_mode, _truncation)
_WEIGHTED: tuple[Judge, ...] = (_coverage, _pareto, _effective_size, _correction, _heavy_tails)
_JUDGES: dict[str, tuple[Judge, ...]] = {
    "grid": (_grid, _correction, _heavy_tails),
    "quadratic": _NORMAL,
    "laplace": _NORMAL,
    "advi": _NORMAL,
    "importance": _WEIGHTED,
    "pathfinder": _WEIGHTED,
    "rejection": (_coverage, _envelope, _correction, _heavy_tails),
    "nuts": (_visited,),
    "metropolis": (_visited, _acceptance, _score),
    "gibbs": (_visited, _acceptance, _score),
    "slice": (_visited,),
    "hmc": (_visited, _acceptance),
    "abc": (_abc,),
}
