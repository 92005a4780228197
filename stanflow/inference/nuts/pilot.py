"""A pilot run that does the sampler's warm-up in a fraction of the time.

Its chains start as far apart as Stan's, and travel independently until they agree. Their draws and
gradients then give the metric, the step size and one starting point for each chain. At any sign
of trouble (chains that do not meet, a divergence, a ridge that the data do not bound) Stan's own
warm-up runs instead; chains that settle in separate modes are kept there, unless a mode's mass is
negligible. Nothing depends on a clock.
"""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from stanflow import engines
from stanflow.arrays import Array
from stanflow.engines import Sampler, Stretch
from stanflow.errors import EngineError, StanflowError
from stanflow.inference import mode
from stanflow.inference.nuts import metric as metrics
from stanflow.problem import Problem
from stanflow.quantities import terms

SCOUTS = 6  # chains that travel; the tree depth of each stretch follows
TRAVEL_DEPTHS = (5, 5, 5, 5, 6, 6, 6, 7, 7, 7, 8, 8)
TRAVEL_ITERATIONS = 15
LEAPS = 100  # points tried far from where the chains met
TUNING_ITERATIONS = 50  # as in the last stage of Stan's warm-up
TRIAL_ITERATIONS = 40
WARMUP = 25
MET, AGREED = 2.0, 1.0  # limits on `_disagreement`, after travel and after the trial
DENSE_LIMIT = 150  # parameters
RIDGE_LENGTH = 30.0  # in widths
PRIOR_SHARE = 0.8
NEARLY_NORMAL = 0.05  # a limit on `metrics.misfit`
REJECTION_POWER = 2.5  # on a normal, rejections grow about as this power of the step size
LONGEST_STEP = 1.2  # in standard deviations; leapfrog steps are unstable from 2


class _TroubleError(Exception):
    """Why the pilot cannot be trusted."""


class Tuned(NamedTuple):
    """The sampler to run, the choice in words, and whether the pilot found separate modes."""

    sampler: Sampler
    chosen: str
    several_modes: bool = False


def tune(problem: Problem, sampler: Sampler, *, metric: str | None) -> Tuned:
    """`sampler` with its warm-up done, or else unchanged."""
    try:
        return _Pilot(problem, sampler, metric).run()
    except (_TroubleError, np.linalg.LinAlgError) as trouble:
        return Tuned(sampler, f"Stan's standard warm-up, because in a pilot run {trouble}.")
    except StanflowError:  # if the fault is the program's or the data's, the sampler will say so
        return Tuned(sampler, "Stan's standard warm-up, because no pilot run was possible.")


class _Pilot:
    def __init__(self, problem: Problem, sampler: Sampler, metric: str | None) -> None:
        self.problem, self.sampler, self.asked = problem, sampler, metric
        self.explorer = engines.Explorer(problem.program, problem.data, seed=sampler.seed)
        if self.explorer.size == 0:
            raise EngineError("there is nothing to tune")
        small = self.explorer.size <= DENSE_LIMIT
        self.may_be_dense = metric == "dense_e" or (metric is None and small)
        self.rng = np.random.default_rng(sampler.seed)
        self.points = self._starts(max(sampler.chains, SCOUTS))
        self.far = 10 + self.explorer.size  # a gap in log density too wide for chance
        self.iterations = 0
        self.several_peaks = False  # of some mass each

    def run(self) -> Tuned:
        route, aside = self._travel(), ""
        if _disagreement(route[-1]) <= MET and self._leap(route[-1]):
            route = self._travel()
        if _disagreement(route[-1]) > MET:
            rivals, only_minor = self._rivals(route[-1])
            if only_minor:
                self.points[~rivals] = np.resize(self.points[rivals], self.points[~rivals].shape)
                route, aside = self._travel(), " A minor mode, of negligible mass, was left out."
                rivals = self._rivals(route[-1])[0]
            if _disagreement(route[-1]) > MET:
                return self._keep_apart(route[-4], route[-1], rivals)
        self.points = self.points[: max(self.sampler.chains, 4)]
        length = max(40, self.explorer.size if self.may_be_dense else 0)
        learned = self._advance(self._choose(route[-1]), length, 1, depth=8)
        inv_metric = self._choose(learned.after(5))
        trial = self._advance(inv_metric, TUNING_ITERATIONS, TRIAL_ITERATIONS)
        if trial.after(TUNING_ITERATIONS).diverging.any():
            raise _TroubleError("some transitions diverged")
        if _disagreement(trial) > AGREED:
            raise _TroubleError("the chains did not agree")
        if inv_metric.ndim == 2 and self._unidentified(inv_metric, trial):
            raise _TroubleError("the data left a combination of parameters undetermined")
        tuned = self._tuned(inv_metric, self._step_size(inv_metric, trial), self.points)
        kind = "dense" if inv_metric.ndim == 2 else "diagonal"
        return Tuned(
            tuned,
            f"A {kind} metric and a step size of {tuned.step_size:.2g}, from a pilot run of "
            f"{self.iterations} iterations whose chains started apart and agreed. "
            f"Each chain went on from one of those, with {WARMUP} more iterations of warm-up."
            + aside,
        )

    def _step_size(self, inv_metric: Array, trial: Stretch) -> float:
        """Stan's tuning ends on a step that is accepted about 0.9 of the time when 0.8 is asked.

        That margin prevents divergences where the curvature varies. A nearly normal posterior has
        no such places, and a step that meets the target halves the cost of an effective draw.
        """
        tuned, kept = float(np.median(trial.step_size)), trial.after(TUNING_ITERATIONS)
        careful = self.sampler.adapt_delta > Sampler.adapt_delta
        if careful or not self._nearly_normal(inv_metric, _pooled(kept.points)):
            return tuned
        rejected = np.mean((1 - kept.acceptance) / kept.step_size[:, None] ** REJECTION_POWER)
        longer = ((1 - self.sampler.adapt_delta) / max(rejected, 1e-9)) ** (1 / REJECTION_POWER)
        return max(tuned, min(float(longer), LONGEST_STEP))

    def _nearly_normal(self, inv_metric: Array, points: Array) -> bool:
        """Judged at `points`, and twice as far out, in tails that only the longer run will reach.

        A mere skew's misfit grows as the fourth power of the distance, and a steep tail's faster.
        """
        centre = points.mean(axis=0)
        for reach in (1, 2):
            probes = centre + reach * (points - centre)
            try:
                with np.errstate(over="raise"):
                    misfit = metrics.misfit(inv_metric, probes, self.explorer.gradients(probes))
            except (EngineError, FloatingPointError):  # beyond a wall
                return False
            if misfit > NEARLY_NORMAL * reach**4:
                return False
        return True

    def _travel(self) -> list[Stretch]:
        """Move each chain to the bulk of the posterior, under a metric of its own."""
        estimate = metrics.dense if self.may_be_dense else metrics.diagonal
        own = np.ones_like(self.points)
        route: list[Stretch] = []
        for depth in TRAVEL_DEPTHS:
            stretch = self._advance(own, TRAVEL_ITERATIONS - 1, 1, depth=depth, each=True)
            route.append(stretch.after(3))
            if len(route) > 1 and _disagreement(route[-1]) <= MET:
                break
            if len(route) > 3 and self._trapped(route[-4], route[-1]):
                break
            pairs = zip(route[-1].points, self.explorer.gradients(route[-1].points), strict=True)
            own = np.array([estimate(points, gradients) for points, gradients in pairs])
        return route

    def _leap(self, now: Stretch) -> bool:
        """Move a chain to a high point far from them all, if one of a few at random is high.

        The wild steps of Stan's long warm-up find modes beyond the range of the starting points.
        """
        points, rng = _pooled(now.points), self.rng.spawn(1)[0]
        ways = rng.normal(size=(LEAPS, self.explorer.size))
        reach = 2 * np.sqrt(self.far) * np.geomspace(1, 8, LEAPS)  # where a normal is far too low
        ways *= (reach / np.linalg.norm(ways, axis=1))[:, None]
        tried = points.mean(axis=0) + ways * points.std(axis=0)
        heights = self.explorer.log_densities_and_gradients(tried)[0]
        best = np.nan_to_num(heights, nan=-np.inf).argmax()
        if not (heights[best] > now.heights.max() - self.far and self._can_start(tried[best])):
            return False
        self.points[0] = tried[best]
        return True

    def _trapped(self, before: Stretch, now: Stretch) -> bool:
        """Whether a chain far below the best has stopped climbing."""
        below = now.heights.max() - now.heights
        return bool(np.any((below > self.far) & (now.heights - before.heights < 0.02 * below)))

    def _rivals(self, now: Stretch) -> tuple[Array, bool]:
        """The chains in places that may matter, and whether those are one mode beside minor ones.

        Laplace's estimate of the mass decides if every chain is at a peak, and otherwise height.
        A mode far below the best says that the search is hard, so it does not count as minor.
        """
        high = now.heights >= now.heights.max() - self.far
        if self.explorer.size > DENSE_LIMIT or _gaps(now.points).max() <= MET:
            return high, False
        evaluator, peaks = self.problem.evaluator(), []
        for point in now.points[:, -1]:
            peaks.append(mode.climb(evaluator, point, iterations=25))
            if not peaks[-1].found:
                return high, False
        best = max(peaks, key=lambda peak: peak.log_mass)
        at_best = np.array([mode.same_mode(peak, best) for peak in peaks])
        if at_best.all():
            return high, False
        minor = np.array([mode.negligible(peak, best) for peak in peaks])
        self.several_peaks = not (at_best | minor).all()
        near = all(peak.log_mass >= best.log_mass - self.far for peak in peaks)
        late = at_best & ~high & (at_best & high).any()  # on their way up, not in another mode
        return ~(minor | late), near and not self.several_peaks

    def _keep_apart(self, before: Stretch, now: Stretch, rivals: Array) -> Tuned:
        """Leave a chain in each of the pilot's modes, so that the diagnostics see them.

        Stan's warm-up would not: its first, wild steps can throw all the chains into one.
        """
        points = now.points[rivals]
        gaps = _gaps(points)
        along = points[..., gaps.argmax()]
        drift = np.abs(along.mean(axis=1) - before.points[rivals, :, gaps.argmax()].mean(axis=1))
        settled = np.median(drift) < np.median(along.std(axis=1))
        apart = settled and (self.several_peaks or gaps.max() >= 3 * MET)
        found = (
            "The chains of a pilot run settled in separate places, so the posterior seems to have "
            "several modes."
        )
        if self.sampler.chains == 1 and (apart or self.several_peaks):
            chosen = f"{found} The one chain had Stan's standard warm-up."
            return Tuned(self.sampler, chosen, several_modes=True)
        if not apart:
            raise _TroubleError("the chains did not meet")
        picks = np.linspace(0, len(along) - 1, self.sampler.chains).round().astype(int)
        ends = points[np.argsort(along[:, -1])[picks], -1]
        estimate = metrics.dense if self.asked == "dense_e" else metrics.diagonal
        within = points - points.mean(axis=1, keepdims=True)
        inv_metric = estimate(_pooled(within), self.explorer.gradients(_pooled(points)))
        self.points = ends
        step_size = self._advance(inv_metric, TUNING_ITERATIONS, 1).step_size.min()
        chosen = f"{found} The sampler's chains were started in those, with the pilot's tuning."
        return Tuned(self._tuned(inv_metric, step_size, ends), chosen, several_modes=True)

    def _tuned(self, inv_metric: Array, step_size: float, starts: Array) -> Sampler:
        values = self.explorer.values(starts)
        return replace(
            self.sampler,
            warmup=WARMUP,
            adapt=False,
            metric=_name(inv_metric),
            inv_metric=inv_metric,
            step_size=float(step_size),
            inits=[{n: v[k] for n, v in values.items()} for k in range(self.sampler.chains)],
        )

    def _starts(self, chains: int) -> Array:
        """Stan's range of starting points, in opposite pairs, which finds mirrored modes."""
        halves = (self.rng.uniform(-2, 2, self.explorer.size) for _ in range(50 * chains))
        pairs = (point for half in halves for point in (half, -half))
        points = list(islice(filter(self._can_start, pairs), chains))
        if len(points) < chains:
            raise EngineError("there is no valid starting point")
        return np.array(points)

    def _can_start(self, point: Array) -> bool:
        return bool(np.isfinite(np.append(*self.explorer.log_density_gradient(point))).all())

    def _advance(
        self, inv_metric: Array, warmup: int, draws: int, *, depth: int = 99, each: bool = False
    ) -> Stretch:
        """Run on, tuning only the step size: stanli keeps the metric in a warm-up under 150."""
        settings = replace(
            self.sampler,
            chains=len(self.points),
            seed=int(self.rng.integers(2**31)),
            warmup=min(warmup, 149),
            draws=draws + max(warmup - 149, 0),
            thin=1,
            max_treedepth=min(depth, self.sampler.max_treedepth),
            metric=_name(inv_metric[0] if each else inv_metric),
            inv_metric=inv_metric,
        )
        stretch = self.explorer.advance(settings, self.points)
        self.points = stretch.points[:, -1].copy()
        self.iterations += warmup + draws
        return stretch

    def _choose(self, stretch: Stretch) -> Array:
        """The metric that should give more effective draws a second, judged on held-out chains."""
        points, gradients = stretch.points, self.explorer.gradients(stretch.points)
        dense = self.asked == "dense_e"
        if self.may_be_dense and not dense:
            fitted = _pooled(points[1::2]), _pooled(gradients[1::2])
            held_out = _pooled(points[::2]), _pooled(gradients[::2])
            plain, full = (
                metrics.steps_needed(estimate(*fitted), *held_out)
                for estimate in (metrics.diagonal, metrics.dense)
            )
            dense = full * self._dense_overhead() < plain
        estimate = metrics.dense if dense else metrics.diagonal
        return estimate(_pooled(points), _pooled(gradients))

    def _dense_overhead(self) -> float:
        """A step's cost with a dense metric over that without, from the sizes alone."""
        size = self.explorer.size
        numbers = sum(np.size(value) for value in self.problem.data.values())
        return float(1 + size**2 * (1 + size / 50) / (1000 + 5 * numbers + 50 * size))

    def _unidentified(self, inv_metric: Array, stretch: Stretch) -> bool:
        """Whether the posterior is a long ridge that only the prior bounds.

        A dense metric would sample it smoothly, and so hide what Stan's own diagnostics show.
        """
        factor = np.linalg.cholesky(inv_metric)
        widths = np.diag(np.linalg.inv(inv_metric)) ** -0.5  # with the other parameters held
        _, lengths, axes = np.linalg.svd(factor / widths[:, None])
        ridges = axes[lengths > RIDGE_LENGTH] @ factor.T  # each one standard deviation long
        if not len(ridges):
            return False
        centre = _pooled(stretch.points).mean(axis=0)
        points = np.vstack([centre, centre + ridges, centre - ridges])
        likelihood = terms.totals(self.problem, self.explorer.values(points)).likelihood
        prior = self.explorer.log_densities_and_gradients(points)[0] - likelihood
        precision = 2 * prior[0] - prior[1:].reshape(2, -1).sum(axis=0)  # the posterior's is 1
        return not np.all(precision < PRIOR_SHARE)


def _gaps(values: Array) -> Array:
    """By coordinate, the farthest that a chain's mean lies from all chains', in sds within one."""
    means = values.mean(axis=1)
    within = np.maximum(np.median(values.std(axis=1), axis=0), 1e-100)
    return np.asarray(np.abs(means - means.mean(axis=0)).max(axis=0) / within)


def _disagreement(stretch: Stretch) -> float:
    return float(_gaps(np.dstack([stretch.points, stretch.log_density])).max())


def _pooled(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1])


def _name(inv_metric: Array) -> str:
    return "dense_e" if inv_metric.ndim == 2 else "diag_e"
