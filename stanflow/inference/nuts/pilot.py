"""A pilot run that does the sampler's warm-up in a fraction of the time.

Its chains start as far apart as Stan's, and run independently until they agree. Their draws and
gradients then give the metric, the step size and one starting point for each chain. At any sign of
trouble (chains that do not meet, a divergence, a ridge that the data do not bound) Stan's own
warm-up runs instead. Chains that settle in separate modes are kept there, unless a mode's mass is
negligible. No decision depends on timing, so a seed always gives the same result.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stanflow import engines
from stanflow.arrays import Array, Draws, by_chain
from stanflow.engines import Sampler, Stretch
from stanflow.errors import EngineError, StanflowError
from stanflow.inference import mode
from stanflow.inference.nuts import metric as metrics
from stanflow.inference.nuts import mode_search, necks
from stanflow.inference.nuts.coordinates import AsWritten
from stanflow.inference.nuts.mode_search import MET, Modes
from stanflow.inference.nuts.starting_points import scatter
from stanflow.problem import Problem

FEWEST_CHAINS = 6  # in the first stage, which looks for the bulk of the posterior
RADII = (2.0, 0.1)  # of the starting points, on the unconstrained scale; the first is Stan's
ESCAPES = 3  # the most approaches, when chains are caught in the neck of a funnel
LOST = 100  # wide gaps below the best chain's log density, which is more than a neck adds to that
APPROACH_DEPTHS = (5, 5, 5, 5, 6, 6, 6, 7, 7, 7, 8, 8)  # the tree depth of each of its stretches
APPROACH_ITERATIONS = 15
LONGEST_APPROACH = 36  # stretches, while the lowest chain climbs, as it does to a scale of 1e-9
TRIES = 3  # of a stretch, if a chain leaves the range of floating point
TUNING_ITERATIONS = 50  # as in the last stage of Stan's warm-up
TRIAL_ITERATIONS = 40
WARMUP = 25
AGREED = 1.0  # the limit on `_disagreement` after the trial
RIDGE_LENGTH = 30.0  # in conditional standard deviations
PRIOR_SHARE = 0.8  # of the precision along a ridge; from here on the data do not identify it
NEARLY_NORMAL = 0.05  # a limit on `metrics.misfit`
REJECTION_POWER = 2.5  # on a normal, rejections grow about as this power of the step size
LONGEST_STEP = 1.2  # in standard deviations; leapfrog steps are unstable from 2
_OVERFLOWED = (
    " The density all but overflows at some of Stan's starting points, as it does if a predictor "
    "is on a large scale, so the pilot started nearer to 0."
)


class _UntrustedPilotError(Exception):
    """Why the pilot cannot be trusted."""


class _UnidentifiedError(_UntrustedPilotError):
    """The posterior is a ridge that only the prior bounds."""


class Tuned(NamedTuple):
    """The sampler to run, the choice in words, and what the pilot found wrong with the model."""

    sampler: Sampler
    chosen: str
    several_modes: bool = False
    unidentified: bool = False


def tune(coordinates: AsWritten, sampler: Sampler, *, metric: str | None) -> Tuned:
    """Tune `sampler` by a pilot run. If the pilot fails, the sampler is returned unchanged."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):  # a lost chain has huge gradients
            return _Pilot(coordinates, sampler, metric).run()
    except (_UntrustedPilotError, np.linalg.LinAlgError) as reason:
        chosen = f"Stan's standard warm-up, because in a pilot run {reason}."
        return Tuned(sampler, chosen, unidentified=isinstance(reason, _UnidentifiedError))
    except StanflowError:  # if the fault is the program's or the data's, the sampler will say so
        return Tuned(sampler, "Stan's standard warm-up, because no pilot run was possible.")


def typical_values(problem: Problem, sampler: Sampler) -> Draws | None:
    """One point in the bulk of the posterior. None if it has several modes, or cannot be found.

    If the density is too steep at Stan's starting points for chains to run, nearer ones are tried.
    """
    for radius in RADII:
        with suppress(StanflowError, np.linalg.LinAlgError):
            return _Pilot(AsWritten(problem), sampler, None, radius).typical_values()
    return None


class _Pilot:
    def __init__(
        self, coordinates: AsWritten, sampler: Sampler, metric: str | None, radius: float = RADII[0]
    ) -> None:
        problem, self.coordinates = coordinates.problem, coordinates
        self.problem, self.sampler, self.requested_metric = problem, sampler, metric
        self.explorer = engines.Explorer(problem.source.text, problem.data, seed=sampler.seed)
        if self.explorer.size == 0:
            raise EngineError("there is nothing to tune")
        small = 1 < self.explorer.size <= metrics.DENSE_LIMIT  # Stan refuses a tiny 1 by 1 matrix
        self.may_be_dense = metric == "dense_e" or (metric is None and small)
        self.rng = np.random.default_rng(sampler.seed)
        chains = max(sampler.chains, FEWEST_CHAINS)
        self.points, self.overflowed = scatter(
            coordinates, self.explorer, sampler, chains, radius, self.rng
        )
        self.iterations = 0

    def run(self) -> Tuned:
        """Bring the chains together, estimate a metric from them, and test it in a trial run."""
        stretches, remark = self._approach(), ""
        if self._move_to_a_missed_mode(stretches[-1]):
            stretches = self._approach()
            remark = " Some had missed a distant mode, and were moved to it."
        if _disagreement(stretches[-1]) <= MET:
            start = mode_search.distant_start(self.explorer, stretches[-1], self.rng.spawn(1)[0])
            if start is not None:
                self.points[0] = start
                stretches = self._approach()
        if _disagreement(stretches[-1]) > MET:
            modes = mode_search.weigh_modes(self.problem, stretches[-1])
            if modes.others_are_minor:
                minor = ~modes.important
                self.points[minor] = np.resize(self.points[~minor], self.points[minor].shape)
                stretches = self._approach()
                remark = " A minor mode, of negligible mass, was left out."
                modes = mode_search.weigh_modes(self.problem, stretches[-1])
            if _disagreement(stretches[-1]) > MET:
                return self._keep_apart(stretches[-4], stretches[-1], modes)
        self.points = self.points[: max(self.sampler.chains, 4)]
        length = max(40, self.explorer.size if self.may_be_dense else 0)
        learned = self._advance(self._choose_metric(stretches[-1]), length, 1, depth=8)
        inv_metric = self._choose_metric(learned.after(5))
        trial = self._advance(inv_metric, TUNING_ITERATIONS, TRIAL_ITERATIONS)
        if trial.after(TUNING_ITERATIONS).diverging.any():
            raise _UntrustedPilotError("some transitions diverged")
        if _disagreement(trial) > AGREED:
            raise _UntrustedPilotError("the chains did not agree")
        ridge = inv_metric.ndim == 2 and self._unidentified(inv_metric, trial)
        if ridge and self.requested_metric is None:
            raise _UnidentifiedError("the data left a combination of parameters undetermined")
        tuned = self._tuned(inv_metric, self._step_size(inv_metric, trial), self.points)
        kind = "dense" if inv_metric.ndim == 2 else "diagonal"
        return Tuned(
            tuned,
            f"A {kind} metric and a step size of {tuned.step_size:.2g}, from a pilot run of "
            f"{self.iterations} iterations whose chains started apart and agreed. "
            f"Each chain went on from one of those, with {WARMUP} more iterations of warm-up."
            + remark
            + (_OVERFLOWED if self.overflowed else ""),
            unidentified=ridge,
        )

    def typical_values(self) -> Draws | None:
        """The centre of the chain whose log density is the median: a funnel's neck is higher.

        Chains that are lost far below the others have no say, unless they are the most.
        """
        lost = LOST * mode.wide_gap(self.explorer.size)
        for _ in range(ESCAPES):
            last = self._approach()[-1]
            heights = last.mean_log_densities
            values = by_chain(self.explorer.values(_pooled(last.points)), len(heights))
            arrived = np.flatnonzero(heights >= heights.max() - lost)
            enough = 2 * len(arrived) >= len(heights)
            located = {name: value[arrived] for name, value in values.items()}
            if enough and mode_search.share_a_location(self.problem, located):
                chain = arrived[np.argsort(heights[arrived])[len(arrived) // 2]]
                return self.explorer.values(last.points[chain].mean(axis=0, keepdims=True))
            if (escapes := necks.escapes(self.problem, values, self.rng)) is None:
                break
            self.points = self.problem.evaluator().unconstrain(escapes)
        if not enough:
            raise EngineError("most chains were lost")
        return None

    def _move_to_a_missed_mode(self, now: Stretch) -> bool:
        """Search for distant peaks, and move chains to those that matter. True if any moved."""
        centres, spread = now.points.mean(axis=1), now.points[0].std(axis=0)
        peaks = mode_search.distant_peaks(self.coordinates, centres, spread, self.sampler.seed)
        targets = mode_search.destinations(self.problem, now, peaks)
        for chain, peak in targets.items():
            self.points[chain] = peak.point + peak.factor @ self.rng.normal(size=len(peak.point))
        return bool(targets)

    def _step_size(self, inv_metric: Array, trial: Stretch) -> float:
        """The step size from the trial, lengthened if the posterior is nearly normal.

        Stan's adaptation ends on a step that is accepted about 0.9 of the time when 0.8 is asked
        for. That margin prevents divergences where the curvature varies. A nearly normal posterior
        has no such places, and a step that meets the target halves the cost of an effective draw.
        """
        tuned, kept = float(np.median(trial.step_size)), trial.after(TUNING_ITERATIONS)
        careful = self.sampler.adapt_delta > Sampler.adapt_delta
        if careful or not self._nearly_normal(inv_metric, _pooled(kept.points)):
            return tuned
        rejected = np.mean((1 - kept.acceptance) / kept.step_size[:, None] ** REJECTION_POWER)
        longer = ((1 - self.sampler.adapt_delta) / max(rejected, 1e-9)) ** (1 / REJECTION_POWER)
        return max(tuned, min(float(longer), LONGEST_STEP))

    def _nearly_normal(self, inv_metric: Array, points: Array) -> bool:
        """Whether the posterior is close to the normal whose covariance is `inv_metric`.

        This is tested at `points` and twice as far out, in tails that only the longer run will
        reach. The misfit from mild skewness grows as the fourth power of the distance, which is
        allowed. The misfit from a steep tail grows faster.
        """
        centre = points.mean(axis=0)
        for distance in (1, 2):
            probes = centre + distance * (points - centre)
            try:
                with np.errstate(over="raise"):
                    misfit = metrics.misfit(inv_metric, probes, self.explorer.gradients(probes))
            except (EngineError, FloatingPointError):  # the density is undefined or overflows there
                return False
            if misfit > NEARLY_NORMAL * distance**4:
                return False
        return True

    def _approach(self) -> list[Stretch]:
        """Move each chain to the bulk of the posterior, under a metric of its own."""
        estimate = metrics.dense if self.may_be_dense else metrics.diagonal
        chain_metrics = np.ones_like(self.points)
        stretches: list[Stretch] = []
        for number in range(1, LONGEST_APPROACH + 1):
            depth = APPROACH_DEPTHS[:number][-1]
            stretch = self._advance(
                chain_metrics, APPROACH_ITERATIONS - 1, 1, depth=depth, per_chain=True
            )
            stretches.append(stretch.after(3))
            if number > 1 and _have_met(*stretches[-2:]):
                break
            if number >= len(APPROACH_DEPTHS) and not _has_risen(stretches[-4], stretches[-1]):
                break
            if number > 3 and mode_search.is_trapped(stretches[-4], stretches[-1]):
                break
            points = stretches[-1].points
            chain_metrics = np.array(list(map(estimate, points, self.explorer.gradients(points))))
        return stretches

    def _keep_apart(self, before: Stretch, now: Stretch, modes: Modes) -> Tuned:
        """Leave a chain in each of the pilot's modes, so that the diagnostics see them.

        Stan's warm-up would not: its first, wild steps can throw all the chains into one.
        """
        ends = mode_search.starts_in_each_mode(before, now, modes, self.sampler.chains)
        finding = (
            "The chains of a pilot run settled in separate places, so the posterior seems to have "
            "several modes."
        )
        if self.sampler.chains == 1 and (ends is not None or modes.several_peaks):
            chosen = f"{finding} The one chain had Stan's standard warm-up."
            return Tuned(self.sampler, chosen, several_modes=True)
        if ends is None and self.sampler.inits is None and mode_search.is_trapped(before, now):
            return self._keep_the_highest(now)
        if ends is None:
            raise _UntrustedPilotError("the chains did not meet")
        points = now.points[modes.important]
        estimate = metrics.dense if self.requested_metric == "dense_e" else metrics.diagonal
        within = points - points.mean(axis=1, keepdims=True)
        inv_metric = estimate(_pooled(within), self.explorer.gradients(_pooled(points)))
        self.points = ends
        step_size = self._advance(inv_metric, TUNING_ITERATIONS, 1).step_size.min()
        chosen = f"{finding} The sampler's chains were started in those, with the pilot's tuning."
        return Tuned(self._tuned(inv_metric, step_size, ends), chosen, several_modes=True)

    def _keep_the_highest(self, now: Stretch) -> Tuned:
        """Start one chain where the best ended, or all might agree in a place known to be lower."""
        values = self.explorer.values(now.points[[now.mean_log_densities.argmax()], -1])
        inits = [{name: value[0] for name, value in values.items()}]
        chosen = (
            "Stan's standard warm-up, because in a pilot run the chains did not meet. The first "
            "chain started where the highest of those ended."
        )
        return Tuned(replace(self.sampler, inits=inits + [{}] * (self.sampler.chains - 1)), chosen)

    def _tuned(self, inv_metric: Array, step_size: float, points: Array) -> Sampler:
        values = self.explorer.values(points)
        return replace(
            self.sampler,
            warmup=WARMUP,
            adapt=False,
            metric=_metric_name(inv_metric),
            inv_metric=inv_metric,
            step_size=float(step_size),
            inits=[{n: v[k] for n, v in values.items()} for k in range(self.sampler.chains)],
        )

    def _advance(
        self,
        inv_metric: Array,
        warmup: int,
        draws: int,
        *,
        depth: int = 99,
        per_chain: bool = False,
    ) -> Stretch:
        """Continue the chains, adapting only the step size.

        stanli leaves the metric alone in a warm-up of under 150 iterations, so any more iterations
        than that are run as draws. The first steps of an adaptation are wild, and can throw a chain
        to where rounding spoils the density and holds it fast. The stretch is then run again.
        """
        settings = replace(
            self.sampler,
            chains=len(self.points),
            warmup=min(warmup, 149),
            draws=draws + max(warmup - 149, 0),
            thin=1,
            max_treedepth=min(depth, self.sampler.max_treedepth),
            metric=_metric_name(inv_metric[0] if per_chain else inv_metric),
            inv_metric=inv_metric,
        )
        for _ in range(TRIES):
            seed = int(self.rng.integers(2**31))
            stretch = self.explorer.advance(replace(settings, seed=seed), self.points)
            ends = stretch.points[:, -1]
            if np.isfinite(stretch.points).all() and self.coordinates.resolves(ends):
                self.points = ends.copy()
                self.iterations += warmup + draws
                return stretch
        raise EngineError("a chain reached the edge of a parameter's range")

    def _choose_metric(self, stretch: Stretch) -> Array:
        """The metric that should give more effective draws a second, judged on held-out chains."""
        points, gradients = stretch.points, self.explorer.gradients(stretch.points)
        dense = self.requested_metric == "dense_e"
        if self.may_be_dense and not dense:
            fitted = _pooled(points[1::2]), _pooled(gradients[1::2])
            held_out = _pooled(points[::2]), _pooled(gradients[::2])
            diagonal_cost, dense_cost = (
                metrics.steps_needed(estimate(*fitted), *held_out)
                for estimate in (metrics.diagonal, metrics.dense)
            )
            dense = dense_cost * self._dense_overhead() < diagonal_cost
        estimate = metrics.dense if dense else metrics.diagonal
        return estimate(_pooled(points), _pooled(gradients))

    def _dense_overhead(self) -> float:
        """The cost of a leapfrog step with a dense metric over a diagonal one, by model size."""
        size = self.explorer.size
        numbers = sum(np.size(value) for value in self.problem.data.values())
        return float(1 + size**2 * (1 + size / 50) / (1000 + 5 * numbers + 50 * size))

    def _unidentified(self, inv_metric: Array, stretch: Stretch) -> bool:
        """Whether the posterior is a long ridge that only the prior bounds.

        A dense metric would sample it smoothly, and so hide what Stan's own diagnostics show. It
        is used there only if the user asked for it.
        """
        factor = np.linalg.cholesky(inv_metric)
        widths = np.diag(np.linalg.inv(inv_metric)) ** -0.5  # with the other parameters held
        _, lengths, axes = np.linalg.svd(factor / widths[:, None])
        ridges = axes[lengths > RIDGE_LENGTH] @ factor.T  # each one standard deviation long
        if not len(ridges):
            return False
        centre = _pooled(stretch.points).mean(axis=0)
        points = np.vstack([centre, centre + ridges, centre - ridges])
        likelihood = self.coordinates.log_likelihood(self.explorer.values(points))
        prior = self.explorer.log_densities_and_gradients(points)[0] - likelihood
        precision = 2 * prior[0] - prior[1:].reshape(2, -1).sum(axis=0)  # the posterior's is 1
        return not np.all(precision < PRIOR_SHARE)


def _disagreement(stretch: Stretch) -> float:
    """The largest `separation` of the chains, in any coordinate or in the log density."""
    return float(mode_search.separation(np.dstack([stretch.points, stretch.log_density])).max())


def _have_met(before: Stretch, now: Stretch) -> bool:
    """Whether the chains agree, and not merely because all are still climbing abreast."""
    all_rise = np.all(now.log_density[:, -1] > now.log_density[:, 0])
    return _disagreement(now) <= MET and not (all_rise and _has_risen(before, now))


def _has_risen(before: Stretch, now: Stretch) -> bool:
    """Whether the lowest chain's log density has risen by more than chance."""
    rise = now.mean_log_densities.min() - before.mean_log_densities.min()
    return bool(rise > mode.wide_gap(now.points.shape[-1]))


def _pooled(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1])


def _metric_name(inv_metric: Array) -> str:
    return "dense_e" if inv_metric.ndim == 2 else "diag_e"
