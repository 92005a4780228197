"""The settings of NUTS, and the draws and statistics of a run, for either engine."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.errors import StanflowError

type Inits = float | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None

METRICS = ("diag_e", "dense_e", "unit_e")
_STATS = {
    "lp__": ("lp", float),
    "accept_stat__": ("acceptance_rate", float),
    "stepsize__": ("step_size", float),
    "treedepth__": ("tree_depth", int),
    "n_leapfrog__": ("n_steps", int),
    "divergent__": ("diverging", bool),
    "energy__": ("energy", float),
}


@dataclass(frozen=True)
class Sampler:
    """Settings of NUTS, with Stan's defaults.

    `draws` counts the draws kept from each chain, after thinning. `inits` is a radius on the
    unconstrained scale, values for some or all parameters, or one such mapping for each chain.
    `inv_metric` and `step_size` are where adaptation starts, or with `adapt=False` what is used.
    `threads` are each chain's, for `reduce_sum` and `map_rect`; None means the spare cores.
    """

    chains: int = 4
    draws: int = 1000
    warmup: int = 1000
    thin: int = 1
    seed: int = 1
    inits: Inits = None
    adapt_delta: float = 0.8
    max_treedepth: int = 10
    metric: str = "diag_e"
    inv_metric: Array | None = None
    step_size: float = 1.0
    adapt: bool = True
    threads: int | None = None

    def __post_init__(self) -> None:
        minimums = {"chains": 1, "draws": 1, "warmup": 0, "thin": 1, "seed": 0, "max_treedepth": 1}
        for name, lowest in minimums.items():
            value, highest = getattr(self, name), 2**32 - 1 if name == "seed" else 2**31 - 1
            if not isinstance(value, Integral) or not lowest <= int(value) <= highest:
                raise StanflowError(
                    f"{name} must be a whole number from {lowest} to {highest}, not {value!r}."
                )
            object.__setattr__(self, name, int(value))
        if not isinstance(self.adapt_delta, Real) or not 0 < self.adapt_delta < 1:
            raise StanflowError(f"adapt_delta must lie between 0 and 1, not {self.adapt_delta!r}.")
        if self.metric not in METRICS:
            raise StanflowError(f"metric must be one of {', '.join(METRICS)}, not {self.metric!r}.")
        starts(self.inits, self.chains)

    @property
    def adapts(self) -> bool:
        return self.adapt and self.warmup > 0

    def described(self) -> dict[str, Any]:
        """The settings that fit in JSON."""
        names = "chains draws warmup thin seed adapt_delta max_treedepth metric threads"
        return {name: value for name in names.split() if (value := getattr(self, name)) is not None}


@dataclass(frozen=True)
class Run:
    """Draws and sampler statistics, each (chain, draw, ...), and a JSON-able record of the run."""

    draws: dict[str, Array]
    stats: dict[str, Array]
    info: dict[str, Any] = field(default_factory=dict)


def starts(inits: Any, chains: int) -> tuple[float, list[Mapping[str, Any]]]:
    """The radius of random initial values, and the values given for each chain."""
    if inits is None or (isinstance(inits, Real) and float(inits) >= 0):
        return 2.0 if inits is None else float(inits), [{}] * chains
    by_chain = [inits] * chains if isinstance(inits, Mapping) else inits
    if not (isinstance(by_chain, Sequence) and len(by_chain) == chains) or not all(
        isinstance(values, Mapping) for values in by_chain
    ):
        raise StanflowError(
            "inits must be a radius of zero or more, a mapping from parameters to values, "
            f"or a list of {chains} such mappings, one for each chain. "
            "`Model.fit` also takes an earlier fit. NUTS also takes 'pathfinder'."
        )
    return 2.0, list(by_chain)


def sampler_stats(columns: Mapping[str, Array]) -> dict[str, Array]:
    """Stan's sampler columns under ArviZ's names."""
    return {
        name: np.array(columns[column], dtype=kind)
        for column, (name, kind) in _STATS.items()
        if column in columns
    }


def cores() -> int:
    """The processors that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def parallel_chains(chains: int) -> int:
    """How many chains run at once. With two to a core, none idles while a slow chain finishes."""
    return min(chains, 2 * cores())
