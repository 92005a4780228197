"""The record that each inference method keeps of its run: settings, timing and diagnostics.

A fit stores its record as JSON in `tree.attrs["info"]`, and users read that as `Fit.info`. The
field names here are the JSON keys, so they are part of the format of saved fits.

An optional field is None when the run did not measure it, or when the fit was saved by a version
that did not record it. None means unknown: no check may treat it as a good value.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, kw_only=True)
class MethodRun:
    """What every method records. `versions` names the engine's version, if an engine sampled."""

    seconds: float | None = None
    versions: Mapping[str, str] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    dropped: Sequence[str] | None = None
    """The transformed parameters and generated quantities that `keep` left out."""

    def to_json(self) -> str:
        """The record as a fit stores it. An optional field that is None is left out."""
        values = ((each, getattr(self, each.name)) for each in fields(self))
        return json.dumps({f.name: v for f, v in values if v is not None or f.default is not None})


@dataclass(frozen=True, kw_only=True)
class NutsRun(MethodRun):
    """A run of Stan's NUTS, made here or adopted from CmdStan's files."""

    engine: str | None = None
    sig_figs: int | None = None
    """The significant figures in CmdStan's files. None if the draws never went through text."""
    rejections: Mapping[str, int] | None = None
    """How often the program rejected a draw, by Stan's message."""
    chosen: str | None = None
    """How the warm-up was done and why, as sentences for the user."""
    several_modes: bool | None = None
    """Whether the chains of the pilot run settled in separate modes."""
    unidentified: bool | None = None
    """Whether the pilot run found a direction that only the prior bounds."""
    improper: str | None = None
    """A group-level scale, or a parameter with no prior, along which the mass has no end."""
    missed_mode: str | None = None
    """The group-level scales at a mode that matters and that the draws miss, for a sentence."""
    unfinished_scan: bool | None = None
    """Whether the scan of those scales showed signs of other modes that it did not follow up."""
    reparameterized: Sequence[str] | None = None
    """The effects that were sampled in conditional coordinates."""
    mended: Sequence[str] | None = None
    """Why the sampler was run again, and with what changes, as sentences for the user."""
    given: Mapping[str, Any] | None = None
    """The settings that the user gave, as opposed to defaults and the pilot run's choices."""


@dataclass(frozen=True, kw_only=True)
class ChainRun(MethodRun):
    """A run of Metropolis, Gibbs, slice or fixed-length Hamiltonian sampling."""

    acceptance_rate: float | None = None
    """None for Gibbs sampling from the user's conditionals, which proposes nothing."""
    unvisited_modes: float | None = None
    """The posterior mass of the known modes that the draws miss."""


@dataclass(frozen=True, kw_only=True)
class WeightedRun(MethodRun):
    """A run whose draws were compared with the posterior by importance weights."""

    pareto_k: float
    effective_size: float
    proposals: int
    """How many draws were weighted."""
    other_modes: float
    """The posterior mass of the known modes other than the largest."""


@dataclass(frozen=True, kw_only=True)
class NormalRun(WeightedRun):
    """A normal approximation: quadratic, Laplace or ADVI. The weights only judge its draws."""

    outside: float
    """The share of the normal that lies where the posterior density is zero."""


@dataclass(frozen=True, kw_only=True)
class ImportanceRun(WeightedRun):
    """Importance sampling or Pathfinder, whose draws are resampled by their weights."""

    effective_draws: float | None = None
    """The effective size of the weighted draws, which enters the Monte Carlo standard errors."""
    unsearched: bool | None = None
    """Whether no mode was sought, so that only the method's own draws could judge it."""
    uncovered: float | None = None
    """The posterior mass where the density of the user's proposal is zero."""


@dataclass(frozen=True, kw_only=True)
class RejectionRun(MethodRun):
    """A run of rejection sampling."""

    proposals: int
    acceptance_rate: float
    log_envelope: float
    highest: float
    """The largest log(posterior / proposal) among the proposals."""
    uncovered: float | None = None
    """The posterior mass where the density of the user's proposal is zero."""


@dataclass(frozen=True, kw_only=True)
class GridRun(MethodRun):
    """A grid approximation. Its errors are None unless importance sampling could measure them."""

    outside: float | None
    """The posterior mass beyond the grid's ranges."""
    log_integral: float
    """The log of the program's density, integrated over the grid."""
    misplaced: float | None = None
    """The largest gap between a marginal CDF on the grid and that from importance sampling."""
    surely_misplaced: float | None = None
    """The part of that gap which Monte Carlo error cannot explain."""
    log_integral_error: float | None = None


@dataclass(frozen=True, kw_only=True)
class AbcRun(MethodRun):
    """A run of approximate Bayesian computation."""

    acceptance_rate: float
    farthest: float
    """The largest distance from the data among the simulations that were kept."""
    prior_trusted: bool
    """Whether the draws from the prior passed their own checks."""


_RECORDS: dict[str, type[MethodRun]] = {
    "nuts": NutsRun,
    **dict.fromkeys(("metropolis", "gibbs", "slice", "hmc"), ChainRun),
    **dict.fromkeys(("quadratic", "laplace", "advi"), NormalRun),
    **dict.fromkeys(("importance", "pathfinder"), ImportanceRun),
    "rejection": RejectionRun,
    "grid": GridRun,
    "abc": AbcRun,
}
MCMC_METHODS = tuple(name for name, record in _RECORDS.items() if record in (NutsRun, ChainRun))


def run_of(tree: "xr.DataTree") -> MethodRun:
    """Read a fit's record. Of a method that this version lacks, only the common fields are read."""
    record, stored = _RECORDS.get(tree.attrs["method"], MethodRun), json.loads(tree.attrs["info"])
    return record(**{f.name: stored[f.name] for f in fields(record) if f.name in stored})


def is_chain(tree: "xr.DataTree") -> bool:
    """Whether the draws are Markov chains, so that R-hat and ESS apply."""
    return tree.attrs["method"] in MCMC_METHODS


def nuts_settings(tree: "xr.DataTree") -> Mapping[str, Any]:
    """The settings that a refit inherits: the fit's if NUTS made it, and otherwise none."""
    run = run_of(tree)
    return run.settings if isinstance(run, NutsRun) else {}
