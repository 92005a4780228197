"""Prior and posterior replicates and the log-likelihood as labelled groups, as ArviZ has them."""

import warnings
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws, by_chain
from stanflow.derive.result import Refusal
from stanflow.errors import NotDerivableError
from stanflow.findings import Verdict, warn
from stanflow.problem import DEFAULT_SEED, Problem
from stanflow.quantities import terms
from stanflow.quantities.draws import label, parameters_of, stored_name
from stanflow.quantities.prior.draw import draw_prior
from stanflow.quantities.replicates import simulate
from stanflow.quantities.user_quantities import own_log_lik


def observed_data(problem: Problem, names: list[str]) -> xr.Dataset:
    return label(problem, {name: terms.observed(problem, name) for name in names}, leading=())


def typed(problem: Problem, values: Mapping[str, Array]) -> Draws:
    """Replicates of integers as integers, unless a failed draw has left NaN among them."""
    integers = {outcome.name for outcome in problem.outcomes if outcome.is_integer}

    def is_whole(value: Array) -> bool:
        return bool(np.all(np.abs(value) < 2**62) and np.all(value == np.rint(value)))

    return {
        k: v.astype(np.int64) if k in integers and is_whole(v) else v for k, v in values.items()
    }


def warn_of_failures(made: simulate.Simulated, result: str) -> None:
    """xarray's summaries skip NaN without a word, so the draws that gave no `result` are named."""
    if made.failed.any():
        warn(
            f"{made.failed.sum():,} of {len(made.failed):,} draws gave no {result} "
            f"({made.error}). Their rows are NaN, and the others do not stand for them.",
        )


def _replicated(problem: Problem, made: simulate.Simulated, chains: int) -> xr.Dataset:
    warn_of_failures(made, "replicate")
    dataset = label(problem, by_chain(typed(problem, made.values), chains))
    return dataset.assign_attrs(failed_draws=int(made.failed.sum()), failure=made.error)


def prior_predictive(problem: Problem, *, draws: int, seed: int) -> xr.DataTree:
    prior = draw_prior(problem, draws, seed=seed)
    groups = {"prior": label(problem, by_chain(prior.values, 1))}
    groups["prior"].attrs = {
        "method": prior.method,
        "acceptance": prior.acceptance,
        "trusted": int(prior.trusted),
        "diagnostics": " ".join(map(str, prior.findings)),
    }
    if not prior.trusted or prior.lost:
        warn(groups["prior"].attrs["diagnostics"])
    try:
        made = simulate.replicates(problem, prior.values, seed=seed + 1, forward=True, count=draws)
    except NotDerivableError as error:
        if problem.outcomes:
            warn(f"prior draws only, with no replicates:\n{error}")
    else:
        groups["prior_predictive"] = _replicated(problem, made, 1)
        groups["observed_data"] = observed_data(problem, list(made.values))
    return xr.DataTree.from_dict(groups)


def posterior_predictive(problem: Problem, tree: xr.DataTree, *, seed: int) -> xr.DataTree:
    chains, draws = _sample_shape(tree)
    parameters = parameters_of(problem, tree["posterior"])
    made = simulate.replicates(problem, parameters, seed=seed, count=chains * draws)
    replicated = _replicated(problem, made, chains)
    if any("likelihood" in outcome.feeds for outcome in problem.outcomes):
        replicated.attrs["conditioning"] = "one step ahead, given the observed values"
    observed = observed_data(problem, list(made.values))
    return xr.DataTree.from_dict({"posterior_predictive": replicated, "observed_data": observed})


def _sample_shape(tree: xr.DataTree) -> tuple[int, int]:
    sizes = {**tree["sample_stats"].sizes, **tree["posterior"].sizes}
    return sizes.get("chain", 1), sizes.get("draw", 1)


def log_likelihood(problem: Problem, tree: xr.DataTree) -> xr.Dataset:
    """The derived terms; where they are refused, the user's own `log_lik` if nothing faults it."""
    if isinstance(problem.derivation.pointwise, Refusal) and "log_lik" in tree["posterior"]:
        for finding in own_log_lik(problem, tree):
            if finding.verdict == Verdict.WARNING:
                raise NotDerivableError(f"line {finding.line}: {finding.message} {finding.advice}")
        name = problem.outcomes[0].name if len(problem.outcomes) == 1 else "log_lik"
        return xr.Dataset({stored_name(name): tree["posterior"]["log_lik"]})
    chains, draws = _sample_shape(tree)
    parameters = parameters_of(problem, tree["posterior"]) or {"": np.zeros(chains * draws)}
    return label(problem, by_chain(terms.pointwise(problem, parameters), chains))


def to_arviz(problem: Problem, tree: xr.DataTree) -> xr.DataTree:
    """Elements of weight 0 or with no term, such as the start of a series, are left out."""
    groups = {name: node.to_dataset().copy(deep=True) for name, node in tree.children.items()}
    with suppress(NotDerivableError):
        groups["log_likelihood"] = log_likelihood(problem, tree)
    with suppress(NotDerivableError):
        made = posterior_predictive(problem, tree, seed=DEFAULT_SEED)
        groups |= {name: node.to_dataset() for name, node in made.children.items()}
    with suppress(NotDerivableError), warnings.catch_warnings(action="ignore"):
        made = prior_predictive(problem, draws=1000, seed=DEFAULT_SEED)
        if made["prior"].attrs["trusted"]:
            groups |= {name: node.to_dataset() for name, node in made.children.items()}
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
        # Under a multivariate density, an element may count in another element's term.
        drawn = {o.name: o.shares_terms for o in problem.outcomes}
        pointwise = not isinstance(problem.derivation.pointwise, Refusal)
        for name, layout in terms.layout(problem).items():
            counted = layout.modelled & (layout.weight != 0) if pointwise else layout.modelled
            for group in (
                "log_likelihood",
                "observed_data",
                "posterior_predictive",
                "prior_predictive",
            ):
                kept = counted | (drawn.get(name, False) & (group != "log_likelihood"))
                if stored_name(name) in groups.get(group, ()) and not kept.all():
                    groups[group] = _modelled(groups[group], stored_name(name), kept)
    constant = {k: np.asarray(v) for k, v in problem.data.items() if np.ndim(v) and np.size(v)}
    observed = groups.get("observed_data", ())
    others = {k: v for k, v in constant.items() if stored_name(k) not in observed}
    groups["constant_data"] = label(problem, others, leading=())
    result = xr.DataTree.from_dict(groups)
    result.attrs = dict(tree.attrs)
    return result


def _modelled(group: xr.Dataset, name: str, modelled: Array) -> xr.Dataset:
    variable = group[name]
    leading = [dim for dim in ("chain", "draw") if dim in variable.dims]
    if variable.shape[len(leading) :] != modelled.shape or not modelled.ndim:
        return group
    dim = f"{name}_observation"
    values = variable.values[..., modelled]
    kept = xr.DataArray(values, dims=(*leading, dim), coords={dim: np.flatnonzero(modelled) + 1})
    return group.drop_vars(name).assign({name: kept})
