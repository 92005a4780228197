"""The predictive draws, log-likelihood and data of a fit, as the groups that ArviZ expects."""

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws, by_chain
from stanflow.derive.result import Refusal
from stanflow.engines import Generated
from stanflow.errors import NotDerivableError
from stanflow.findings import Verdict, warn
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities import terms
from stanflow.quantities.draws import label, parameters_of, stored_name
from stanflow.quantities.prior.design import for_simulation
from stanflow.quantities.prior.draw import PriorDraws, draw_prior
from stanflow.quantities.replicates.simulate import replicates
from stanflow.quantities.user_quantities import check_log_lik, with_log_lik

_OUTCOME_GROUPS = ("log_likelihood", "observed_data", "posterior_predictive", "prior_predictive")


def observed_data(problem: Problem, names: list[str]) -> xr.Dataset:
    return label(problem, {name: terms.observed(problem, name) for name in names}, leading=())


def typed(problem: Problem, simulated: Generated) -> Generated:
    """Replicates of integers as integers, unless a failed draw has left NaN among them."""
    values = dict(simulated.values)
    for name in values.keys() & {o.name for o in problem.outcomes if o.is_integer}:
        if np.all(np.abs(values[name]) < 2**62) and np.all(values[name] == np.rint(values[name])):
            values[name] = values[name].astype(np.int64)
    return replace(simulated, values=values)


def labelled(problem: Problem, simulated: Generated, chains: int, noun: str) -> xr.Dataset:
    """Simulated values by chain and draw. Warns of failed draws, which xarray silently skips."""
    failed = int(simulated.failed.sum())
    if failed:
        warn(
            f"{failed:,} of {len(simulated.failed):,} draws gave no {noun} "
            f"({simulated.error}). Their rows are NaN, and the others do not stand for them."
        )
    dataset = label(problem, by_chain(simulated.values, chains))
    return dataset.assign_attrs(failed_draws=failed, failure=simulated.error)


def prior_predictive(problem: Problem, *, draws: int, seed: int) -> xr.DataTree:
    """The `prior` group and, if the outcomes can be simulated, `prior_predictive`."""
    problem = for_simulation(problem)
    prior, simulated = draw_prior(problem, draws, seed=seed), None
    try:
        simulated = replicates(problem, prior.values, seed=seed + 1, forward=True, count=draws)
    except NotDerivableError as error:
        if problem.outcomes:
            warn(f"prior draws only, with no replicates:\n{error}")
    return prior_groups(problem, prior, simulated)


def prior_groups(problem: Problem, prior: PriorDraws, simulated: Generated | None) -> xr.DataTree:
    """Draws of the parameters, the outcomes simulated from them, and any that were observed."""
    groups = {"prior": label(problem, by_chain(prior.values, 1))}
    groups["prior"].attrs = {
        "method": prior.method,
        "acceptance": prior.acceptance,
        "trusted": int(prior.trusted),
        "diagnostics": " ".join(map(str, prior.findings)),
    }
    if not prior.trusted or prior.lost:
        warn(groups["prior"].attrs["diagnostics"])
    if simulated:
        groups["prior_predictive"] = labelled(problem, typed(problem, simulated), 1, "replicate")
        if observed := [name for name in simulated.values if name not in problem.binding.absent]:
            groups["observed_data"] = observed_data(problem, observed)
    return xr.DataTree.from_dict(groups)


def posterior_predictive(
    problem: Problem, tree: xr.DataTree, *, seed: int, forward: bool = False
) -> xr.DataTree:
    """One replicate of the outcomes for each draw of the fit, with the observed data."""
    chains, draws = _sample_shape(tree)
    parameters = parameters_of(problem, tree["posterior"])
    simulated = replicates(problem, parameters, seed=seed, forward=forward, count=chains * draws)
    replicated = labelled(problem, typed(problem, simulated), chains, "replicate")
    if not forward and any("likelihood" in outcome.feeds for outcome in problem.outcomes):
        replicated.attrs["conditioning"] = "one step ahead, given the observed values"
    observed = observed_data(problem, list(simulated.values))
    return xr.DataTree.from_dict({"posterior_predictive": replicated, "observed_data": observed})


def _sample_shape(tree: xr.DataTree) -> tuple[int, int]:
    sizes = {**tree["sample_stats"].sizes, **tree["posterior"].sizes}
    return sizes.get("chain", 1), sizes.get("draw", 1)


def log_likelihood(problem: Problem, tree: xr.DataTree) -> xr.Dataset:
    """The derived pointwise terms, or else the user's `log_lik` if it passes its checks."""
    tree = with_log_lik(problem, tree)
    if isinstance(problem.derivation.pointwise, Refusal) and "log_lik" in tree["posterior"]:
        for finding in check_log_lik(problem, tree):
            if finding.verdict == Verdict.WARNING:
                raise NotDerivableError(f"line {finding.line}: {finding.message} {finding.advice}")
        name = problem.outcomes[0].name if len(problem.outcomes) == 1 else "log_lik"
        return xr.Dataset({stored_name(name): tree["posterior"]["log_lik"]})
    chains, draws = _sample_shape(tree)
    parameters = parameters_of(problem, tree["posterior"]) or {"": np.zeros(chains * draws)}
    return label(problem, by_chain(terms.pointwise(problem, parameters), chains))


def to_arviz(problem: Problem, tree: xr.DataTree) -> xr.DataTree:
    """A copy of the fit's tree, with every further group that can be derived.

    Elements of weight 0 or with no term, such as the start of a series, are left out.
    """
    groups = {name: group.copy(deep=True) for name, group in _groups(tree).items()}
    with suppress(NotDerivableError):
        groups["log_likelihood"] = log_likelihood(problem, tree)
    with suppress(NotDerivableError):
        groups |= _groups(posterior_predictive(problem, tree, seed=DEFAULT_SEED))
    with suppress(NotDerivableError), warnings.catch_warnings(action="ignore"):
        prior_tree = prior_predictive(problem, draws=1000, seed=DEFAULT_SEED)
        if prior_tree["prior"].attrs["trusted"]:
            groups |= _groups(prior_tree)
    with suppress(NotDerivableError):
        statements = terms.totals(problem, parameters_of(problem, tree["posterior"])).prior
        shares: Draws = {}
        for k, prior in enumerate(problem.derivation.priors):
            name = "_".join(prior.parameters) or "constant"
            shares[name] = shares.get(name, 0) + statements[:, k]
        if problem.program.parameters:
            groups["log_prior"] = label(problem, by_chain(shares, _sample_shape(tree)[0]))
    with suppress(NotDerivableError):
        groups.setdefault("observed_data", observed_data(problem, list(terms.layout(problem))))
        _drop_uncounted(problem, groups)
    constant = {k: np.asarray(v) for k, v in problem.data.items() if np.ndim(v) and np.size(v)}
    observed = groups.get("observed_data", ())
    others = {k: v for k, v in constant.items() if stored_name(k) not in observed}
    groups["constant_data"] = label(problem, others, leading=())
    result = xr.DataTree.from_dict(groups)
    result.attrs = dict(tree.attrs)
    return result


def _groups(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    return {name: node.to_dataset() for name, node in tree.children.items()}


def _drop_uncounted(problem: Problem, groups: dict[str, xr.Dataset]) -> None:
    """Under a multivariate density an element may count in another's term, so its value stays."""
    pointwise = not isinstance(problem.derivation.pointwise, Refusal)
    for outcome in problem.outcomes:
        name, layout = stored_name(outcome.name), terms.layout(problem)[outcome.name]
        counted = layout.counted if pointwise else layout.modelled
        for group in _OUTCOME_GROUPS:
            kept = counted | (outcome.shares_terms and group != "log_likelihood")
            if name in groups.get(group, ()) and not kept.all():
                groups[group] = _select(groups[group], name, kept)


def _select(group: xr.Dataset, name: str, keep: Array) -> xr.Dataset:
    variable = group[name]
    leading = [dim for dim in ("chain", "draw") if dim in variable.dims]
    if variable.shape[len(leading) :] != keep.shape or not keep.ndim:
        return group
    dim = f"{name}_observation"
    values = variable.values[..., keep]
    kept = xr.DataArray(values, dims=(*leading, dim), coords={dim: np.flatnonzero(keep) + 1})
    return group.drop_vars(name).assign({name: kept})
