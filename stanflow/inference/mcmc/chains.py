"""The loop that runs Metropolis, Gibbs, slice and Hamiltonian chains on a Stan program."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws, by_chain
from stanflow.dialect import setting
from stanflow.engines.run import starts
from stanflow.errors import StanflowError
from stanflow.inference.mode import relative_masses
from stanflow.inference.t_mixture import Mixture, blend
from stanflow.inference.target import ConstrainedScale, Target
from stanflow.quantities.draws import label, parameters_of
from stanflow.runs import ChainRun
from stanflow.samplers.kernels import Kernel, Segment, run_segment
from stanflow.samplers.settings import require_known
from stanflow.samplers.steps import State

_WINDOW = 50
_DENSITIES_PER_STEP = 100  # for each coordinate, at most


@dataclass(frozen=True)
class Length:
    """How many chains, and for each the steps discarded, the draws kept, and steps per draw."""

    chains: int
    warmup: int
    draws: int
    thin: int


@dataclass(frozen=True)
class Tuning:
    """What warm-up adapts: a Cholesky factor of the covariance, and the scale of the steps.

    The scale is adapted towards the rate `acceptance`, if one is given.
    """

    factor: Array
    scale: Any = 1.0
    acceptance: float | None = None

    def after(self, segments: list[Segment], warmup: int) -> "Tuning":
        """The tuning for the next window, given all the steps so far."""
        steps = min(len(segments) * _WINDOW, warmup)
        windows, scale, factor = steps // _WINDOW, self.scale, self.factor
        if self.acceptance is not None:
            # The last window of warm-up may be short, so the one before it makes up the length.
            accepted = np.concatenate([segment.accepted for segment in segments[-2:]])
            rate = accepted[-_WINDOW:].mean(axis=0)
            scale = scale * np.exp(2 * (rate - self.acceptance) / np.sqrt(max(windows, 1)))
        if windows > 1 and windows in (warmup // _WINDOW * k // 4 for k in (1, 2, 3)):
            recent = np.concatenate([segment.positions for segment in segments])[steps // 2 :]
            effective_size = len(np.unique(recent[:, 0])) / len(factor)
            factor = blend(recent[-1], factor, recent, None, effective_size)[1]
        return replace(self, factor=factor, scale=scale)


def sample(
    target: Target,
    length: Length,
    inits: Any,
    kernel: Callable[[Tuning], Kernel],
    tuning: Tuning | None = None,
    *,
    scale: ConstrainedScale | None = None,
    settings: Mapping[str, Any] | None = None,
    calls_user_code: bool = False,
) -> xr.DataTree:
    """Run the chains. `kernel` builds the step from a tuning; without `tuning` nothing adapts.

    A kernel that `calls_user_code` runs in this process. Any other runs in stanli's worker.
    """
    space = scale or target
    initial = initial_values(target, inits, length.chains)
    chains = []
    for start, rng in zip(space.points(initial), target.rng.spawn(length.chains), strict=True):
        state = State(start, space.evaluator.log_density(start))
        tuned = tuning or Tuning(np.empty(0))
        segments: list[Segment] = []
        windows = np.diff([*range(0, length.warmup, _WINDOW), length.warmup])
        for count in (*windows, length.draws * length.thin):
            arguments = kernel(tuned), state, rng, count
            if calls_user_code:
                segments.append(run_segment(space.evaluator, *arguments))
            else:
                budget = _DENSITIES_PER_STEP * space.size * count
                segments.append(space.evaluator.apply(run_segment, *arguments, evaluations=budget))
            state, rng = segments[-1].state, segments[-1].rng
            if tuning and len(segments) <= len(windows):
                tuned = tuned.after(segments, length.warmup)
        chains.append(segments)
    accepted = np.array([segments[-1].accepted for segments in chains])
    accepted = accepted.reshape(*accepted.shape[:2], -1).mean(axis=2)
    stats = {"acceptance_rate": accepted.reshape(-1, length.thin).mean(axis=1)}
    if target.method == "hmc":
        diverging = np.array([segments[-1].diverging for segments in chains])
        stats["diverging"] = diverging.reshape(-1, length.thin).any(axis=1)
    paths = [segment.positions for segments in chains for segment in segments]
    values = by_chain(space.values(np.concatenate(paths)), length.chains)
    run = ChainRun(acceptance_rate=float(accepted.mean()), settings=settings or {})
    return chain_tree(target, length, initial, values, stats, run)


def chain_tree(
    target: Target, length: Length, initial: Draws, values: Draws, stats: Draws, run: ChainRun
) -> xr.DataTree:
    """Build the fit from the values at every step, warm-up included, as `(chain, step, ...)`.

    Variables that are not parameters go into the group `latent`.
    """
    problem, parameters = target.problem, target.evaluator.parameters
    kept = {k: v[:, length.warmup + length.thin - 1 :: length.thin] for k, v in values.items()}
    groups = {"start": label(problem, initial, ("chain",))}
    if length.warmup:
        burn_in = {name: values[name][:, : length.warmup] for name in parameters}
        groups["warmup_posterior"] = label(problem, burn_in)
    if latent := {name: value for name, value in kept.items() if name not in parameters}:
        groups["latent"] = label(problem, latent)
    draws = {name: kept[name].reshape(-1, *shape) for name, shape in parameters.items()}
    points = target.points(draws)
    run = replace(run, unvisited_modes=_share_unvisited(target, points))
    return target.tree(draws, length.chains, run, points=points, stats=stats, groups=groups)


def _share_unvisited(target: Target, points: Array) -> float:
    """The mass of the known modes that hold under a tenth of their share of the draws."""
    if len(target.modes) < 2:
        return 0.0
    nearest = Mixture.around(target.modes).log_parts(points).argmax(axis=0)
    masses = relative_masses(target.modes)
    masses /= masses.sum()
    visits = np.bincount(nearest, minlength=len(masses)) / len(points)
    return float(masses[visits < masses / 10].sum())


def initial_values(target: Target, inits: Any, chains: int, latent: Any = ()) -> Draws:
    """The user's starting values, and otherwise points scattered wider than the posterior."""
    radius, given = starts(inits, chains)
    given_radius = radius if isinstance(inits, int | float) else None
    shapes = target.evaluator.parameters
    require_known("inits", (name for values in given for name in values), shapes, latent)
    initial = {name: np.empty((chains, *shape)) for name, shape in shapes.items()}
    for chain, values in enumerate(given):
        for _ in range(100):
            if not all(name in values for name in shapes):
                point = _scattered_point(target, chain, given_radius)
                for name, value in target.values(point[None]).items():
                    initial[name][chain] = value[0]
            for name in shapes.keys() & values.keys():
                initial[name][chain] = shaped(values[name], shapes[name], f"inits for {name}")
            point = target.evaluator.unconstrain(
                {k: v[chain : chain + 1] for k, v in initial.items()}
            )
            if np.isfinite(point).all() and np.isfinite(target.log_density(point.ravel())):
                break
        else:
            raise StanflowError(
                f"the posterior is zero where chain {chain + 1} would start. Give "
                f"{setting('inits')} that lie strictly inside the parameters' constraints."
            )
    return initial


def _scattered_point(target: Target, chain: int, radius: float | None) -> Array:
    """A point within `radius` of zero, as Stan picks one, or else within 3 sds of a major mode."""
    if radius is not None:
        return target.rng.uniform(-radius, radius, target.size)
    major = np.flatnonzero(target.rough_fit.shares > 0.03)
    k = major[chain % len(major)]
    jump = target.rough_fit.factors[k] @ target.rng.uniform(-3, 3, target.size)
    return np.asarray(target.rough_fit.centres[k] + jump)


def shaped(value: Any, shape: tuple[int, ...], what: str) -> Array:
    """A user's value as numbers of a parameter's shape."""
    array = np.asarray(value)
    if array.shape != shape or array.dtype.kind not in "iuf":
        needed = f"numbers of shape {shape}" if shape else "one number"
        raise StanflowError(f"{what} must be {needed}, not {value!r}")
    return array


def score_test(target: Target, tree: xr.DataTree) -> xr.DataTree:
    """Record how far the draws are from two identities that hold for the program's posterior.

    Integration by parts gives E[g] = 0 and E[(u - m) g] = -1, where u is an unconstrained
    parameter, m its mean and g the log density's gradient (Stein 1972). A mistake in the user's
    conditional or proposal density breaks these identities, even when R-hat looks fine.
    """
    from arviz_stats.base import array_stats

    chains, draws = (tree["posterior"].sizes[dim] for dim in ("chain", "draw"))
    if draws < 100:
        return tree
    points = target.points(parameters_of(target.problem, tree["posterior"].to_dataset()))
    slopes = target.evaluator.log_densities_and_gradients(points)[1]
    terms = np.array([slopes, (points - points.mean(axis=0)) * slopes + 1])
    terms = terms.transpose(0, 2, 1).reshape(2, target.size, chains, draws)
    with np.errstate(all="ignore"):
        z = terms.mean(axis=(2, 3)) / array_stats.mcse(terms)
    tree["score"] = xr.Dataset({"z": (("identity", "coordinate"), z)})
    return tree
