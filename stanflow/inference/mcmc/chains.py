"""The one loop under Metropolis, Gibbs, slice and Hamiltonian sampling of a Stan program."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from stanflow.arrays import Array, Draws, by_chain
from stanflow.engines.run import starts
from stanflow.errors import StanflowError
from stanflow.inference.t_mixture import Mixture, blend
from stanflow.inference.target import OwnScale, Target
from stanflow.quantities.draws import label, parameters_of
from stanflow.samplers.kernels import Kernel, Leg, travel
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
    """What warm-up learns: the posterior's shape, and a scale that gives `acceptance`."""

    factor: Array
    scale: Any = 1.0
    acceptance: float | None = None

    def after(self, legs: list[Leg], warmup: int) -> "Tuning":
        """The tuning for the next window, given all the steps so far."""
        accepted = np.concatenate([leg.accepted for leg in legs])
        windows, scale, factor = len(accepted) // _WINDOW, self.scale, self.factor
        if self.acceptance is not None:
            rate = accepted[-_WINDOW:].mean(axis=0)
            scale = scale * np.exp(2 * (rate - self.acceptance) / np.sqrt(max(windows, 1)))
        if windows > 1 and windows in (warmup // _WINDOW * k // 4 for k in (1, 2, 3)):
            recent = np.concatenate([leg.positions for leg in legs])[len(accepted) // 2 :]
            worth = len(np.unique(recent[:, 0])) / len(factor)
            factor = blend(recent[-1], factor, recent, None, worth)[1]
        return replace(self, factor=factor, scale=scale)


def sample(
    target: Target,
    length: Length,
    inits: Any,
    kernel: Callable[[Tuning], Kernel],
    tuning: Tuning | None = None,
    *,
    scale: OwnScale | None = None,
    info: Mapping[str, Any] | None = None,
    by_user: bool = False,
) -> xr.DataTree:
    """Run the chains. `kernel` makes the step from a tuning; without one it is fixed.

    A kernel that calls functions `by_user` runs in this process, and any other beside stanli.
    """
    space = scale or target
    first = initial_values(target, inits, length.chains)
    chains = []
    for start, rng in zip(space.points(first), target.rng.spawn(length.chains), strict=True):
        state, tuned = State(start, space.log_density(start)), tuning or Tuning(np.empty(0))
        legs: list[Leg] = []
        windows = np.diff([*range(0, length.warmup, _WINDOW), length.warmup])
        for count in (*windows, length.draws * length.thin):
            journey = kernel(tuned), state, rng, count
            if by_user:
                legs.append(travel(space.evaluator, *journey))
            else:
                most = _DENSITIES_PER_STEP * space.size * count
                legs.append(space.evaluator.apply(travel, *journey, evaluations=most))
            state, rng = legs[-1].state, legs[-1].rng
            if tuning and len(legs) <= len(windows):
                tuned = tuned.after(legs, length.warmup)
        chains.append(legs)
    accepted = np.array([legs[-1].accepted for legs in chains])
    accepted = accepted.reshape(*accepted.shape[:2], -1).mean(axis=2)
    stats = {"acceptance_rate": accepted.reshape(-1, length.thin).mean(axis=1)}
    if target.method == "hmc":
        diverging = np.array([legs[-1].diverging for legs in chains])
        stats["diverging"] = diverging.reshape(-1, length.thin).any(axis=1)
    paths = [leg.positions for legs in chains for leg in legs]
    values = by_chain(space.values(np.concatenate(paths)), length.chains)
    info = {"acceptance_rate": float(accepted.mean()), **(info or {})}
    return chain_tree(target, length, first, values, stats, info)


def chain_tree(
    target: Target,
    length: Length,
    first: Draws,
    values: Draws,
    stats: Draws,
    info: Mapping[str, Any],
) -> xr.DataTree:
    """The fit from every step's values, `(chain, step, ...)`. Other variables are latent."""
    problem, parameters = target.problem, target.evaluator.parameters
    kept = {k: v[:, length.warmup + length.thin - 1 :: length.thin] for k, v in values.items()}
    groups = {"start": label(problem, first, ("chain",))}
    if length.warmup:
        burn_in = {name: values[name][:, : length.warmup] for name in parameters}
        groups["warmup_posterior"] = label(problem, burn_in)
    if latent := {name: value for name, value in kept.items() if name not in parameters}:
        groups["latent"] = label(problem, latent)
    draws = {name: kept[name].reshape(-1, *shape) for name, shape in parameters.items()}
    points = target.points(draws)
    info = {**info, "unvisited_modes": _share_unvisited(target, points)}
    return target.tree(draws, length.chains, info=info, points=points, stats=stats, groups=groups)


def _share_unvisited(target: Target, points: Array) -> float:
    """The mass of the known modes that hold under a tenth of their share of the draws."""
    if len(target.modes) < 2:
        return 0.0
    nearest = Mixture.around(target.modes).log_parts(points).argmax(axis=0)
    masses = np.exp([found.log_mass - target.modes[0].log_mass for found in target.modes])
    masses /= masses.sum()
    visits = np.bincount(nearest, minlength=len(masses)) / len(points)
    return float(masses[visits < masses / 10].sum())


def initial_values(target: Target, inits: Any, chains: int, latent: Any = ()) -> Draws:
    """The user's starting values, and otherwise points scattered wider than the posterior."""
    radius, given = starts(inits, chains)
    shapes = target.evaluator.parameters
    for name in {name for values in given for name in values} - {*shapes, *latent}:
        raise StanflowError(f"inits names {name!r}, but the parameters are: {', '.join(shapes)}")
    first = {name: np.empty((chains, *shape)) for name, shape in shapes.items()}
    for chain, values in enumerate(given):
        for _ in range(100):
            if not all(name in values for name in shapes):
                if isinstance(inits, int | float):
                    point = target.rng.uniform(-radius, radius, target.size)
                else:
                    major = np.flatnonzero(target.outline.shares > 0.03)
                    k = major[chain % len(major)]
                    jump = target.outline.factors[k] @ target.rng.uniform(-3, 3, target.size)
                    point = target.outline.centres[k] + jump
                for name, value in target.values(point[None]).items():
                    first[name][chain] = value[0]
            for name in shapes.keys() & values.keys():
                first[name][chain] = shaped(values[name], shapes[name], f"inits for {name}")
            point = target.evaluator.unconstrain(
                {k: v[chain : chain + 1] for k, v in first.items()}
            )
            if np.isfinite(point).all() and np.isfinite(target.log_density(point.ravel())):
                break
        else:
            raise StanflowError(
                f"the posterior is zero where chain {chain + 1} would start. Give `inits` that lie "
                "strictly inside the parameters' constraints."
            )
    return first


def shaped(value: Any, shape: tuple[int, ...], what: str) -> Array:
    """A user's value as numbers of a parameter's shape."""
    array = np.asarray(value)
    if array.shape != shape or array.dtype.kind not in "iuf":
        needed = f"numbers of shape {shape}" if shape else "one number"
        raise StanflowError(f"{what} must be {needed}, not {value!r}")
    return array


def score_test(target: Target, tree: xr.DataTree) -> xr.DataTree:
    """Record how far the draws are from two identities that hold for the program's posterior.

    By parts, E[g] = 0 and E[(u - m) g] = -1, where g is the log density's gradient (Stein 1972).
    A slip in a hand-written conditional or proposal density breaks them, though R-hat is content.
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
