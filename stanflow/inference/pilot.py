"""A pilot run that does the sampler's warm-up in a fraction of the time.

Its chains start as far apart as Stan's, and travel independently until they agree. Their draws and
gradients then give the metric, the step size and one starting point for each chain. At any sign
of trouble (chains that stay apart, a divergence, a ridge that the data do not bound) Stan's own
warm-up runs instead. Nothing depends on a clock.
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from stanflow import engines
from stanflow.engines import Sampler, Stretch
from stanflow.engines.columns import Array
from stanflow.errors import EngineError, StanflowError
from stanflow.inference import metric as metrics
from stanflow.language import to_stan
from stanflow.problem import Problem

SCOUTS = 6
TRAVEL_DEPTHS = (5, 5, 5, 5, 6, 6, 6, 7, 7, 7, 8, 8)
TRAVEL_ITERATIONS = 15
TUNING_ITERATIONS = 50
TRIAL_ITERATIONS = 40
MET = 2.0
WARMUP = 25
DENSE_LIMIT = 150
RIDGE_LENGTH = 30.0


class _TroubleError(Exception):
    """Why the pilot cannot be trusted."""


def tune(problem: Problem, sampler: Sampler, *, metric: str | None) -> tuple[Sampler, str]:
    """`sampler` with its warm-up done, or else unchanged, and the choice in words."""
    try:
        return _Pilot(problem, sampler, metric).run()
    except (_TroubleError, np.linalg.LinAlgError) as trouble:
        return sampler, f"Stan's standard warm-up, because in a pilot run {trouble}."
    except StanflowError:  # if the fault is the program's or the data's, the sampler will say so
        return sampler, "Stan's standard warm-up, because no pilot run was possible."


class _Pilot:
    def __init__(self, problem: Problem, sampler: Sampler, metric: str | None) -> None:
        self.problem, self.sampler, self.asked = problem, sampler, metric
        code = to_stan(replace(problem.program, generated_quantities=()))
        self.explorer = engines.Explorer(code, problem.data, seed=sampler.seed)
        # A unit vector's draws hide the length that the sampler moves along.
        if self.explorer.size == 0 or "unit_vector" in to_stan(problem.program.parameters):
            raise EngineError("there is nothing to tune")
        small = self.explorer.size <= DENSE_LIMIT
        self.may_be_dense = metric == "dense_e" or (metric is None and small)
        self.rng = np.random.default_rng(sampler.seed)
        self.points = self._starts(max(sampler.chains, SCOUTS))
        self.iterations = 0

    def run(self) -> tuple[Sampler, str]:
        arrived = self._travel()
        if _disagreement(arrived, 3) > MET:
            return self._apart(arrived)
        self.points = self.points[: max(self.sampler.chains, 4)]
        length = max(40, self.explorer.size if self.may_be_dense else 0)
        first = self._choose(arrived, TRAVEL_ITERATIONS // 3)
        learned = self._advance(first, length, 1, depth=8)
        inv_metric = self._choose(learned, 5)
        trial = self._advance(inv_metric, TUNING_ITERATIONS, TRIAL_ITERATIONS)
        if trial.diverging[:, TUNING_ITERATIONS:].any():
            raise _TroubleError("some transitions diverged")
        if _disagreement(trial, 0) > 1:
            raise _TroubleError("the chains did not agree")
        if inv_metric.ndim == 2 and self._unidentified(inv_metric, trial):
            raise _TroubleError("the data left a combination of parameters undetermined")
        tuned = replace(
            self.sampler,
            warmup=WARMUP,
            adapt=False,
            metric=_name(inv_metric),
            inv_metric=inv_metric,
            step_size=float(np.median(trial.step_size)),
            inits=[self.explorer.values(p) for p in trial.points[: self.sampler.chains, -1]],
        )
        kind = "dense" if inv_metric.ndim == 2 else "diagonal"
        return tuned, (
            f"A {kind} metric and a step size of {tuned.step_size:.2g}, from a pilot run of "
            f"{self.iterations} iterations whose chains started apart and agreed. "
            f"Each chain went on from one of those, with {WARMUP} more iterations of warm-up."
        )

    def _travel(self) -> Stretch:
        """Move each chain to the bulk of the posterior, under a metric of its own."""
        estimate = metrics.dense if self.may_be_dense else metrics.diagonal
        own = np.ones_like(self.points)
        heights = []
        for depth in TRAVEL_DEPTHS:
            stretch = self._advance(own, TRAVEL_ITERATIONS - 1, 1, depth=depth, each=True)
            heights.append(stretch.log_density[:, 3:].mean(axis=1))
            if len(heights) > 1 and _disagreement(stretch, 3) <= MET:
                break
            if len(heights) > 3 and self._trapped(heights[-4], heights[-1]):
                break
            pairs = zip(stretch.points[:, 2:], stretch.gradients[:, 2:], strict=True)
            own = np.array([estimate(points, gradients) for points, gradients in pairs])
        return stretch

    def _trapped(self, before: Array, now: Array) -> bool:
        """Whether a chain far below the best has stopped climbing."""
        below = now.max() - now
        return bool(np.any((below > 10 + self.explorer.size) & (now - before < 0.02 * below)))

    def _apart(self, stretch: Stretch) -> tuple[Sampler, str]:
        """Start Stan's warm-up in each of the pilot's modes, so that its diagnostics see them."""
        heights = stretch.log_density.mean(axis=1)
        rivals = np.flatnonzero(heights > heights.max() - 10 - self.explorer.size)
        gaps = _gaps(stretch.points[rivals, 3:])
        if gaps.max() <= 2 * MET or self.sampler.chains == 1:
            raise _TroubleError("the chains did not meet")
        ends = self.points[rivals]
        ends = ends[np.argsort(ends[:, gaps.argmax()])]
        picks = np.linspace(0, len(ends) - 1, self.sampler.chains).round().astype(int)
        return replace(self.sampler, inits=[self.explorer.values(p) for p in ends[picks]]), (
            "Stan's standard warm-up, starting from the separate places where the chains of a "
            "pilot run ended. The posterior may have several modes."
        )

    def _starts(self, chains: int) -> Array:
        """Stan's range of starting points, in opposite pairs, which finds mirrored modes."""
        halves = (self.rng.uniform(-2, 2, self.explorer.size) for _ in range(50 * chains))
        pairs = (point for half in halves for point in (half, -half))
        points = list(islice(filter(self.explorer.can_start, pairs), chains))
        if len(points) < chains:
            raise EngineError("there is no valid starting point")
        return np.array(points)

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
        self.points = stretch.points[:, -1]
        self.iterations += warmup + draws
        return stretch

    def _choose(self, stretch: Stretch, skip: int) -> Array:
        """The metric that should give more effective draws a second, judged on held-out chains."""
        points, gradients = stretch.points[:, skip:], stretch.gradients[:, skip:]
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
        """Whether the posterior is a long ridge along which the likelihood is flat.

        A dense metric would sample it smoothly, and so hide what Stan's own diagnostics show.
        """
        points, gradients = _pooled(stretch.points[:, ::2]), _pooled(stretch.gradients[:, ::2])
        factor = np.linalg.cholesky(inv_metric)
        lengths = gradients.std(axis=0)[:, None] * factor  # in conditional standard deviations
        if np.linalg.norm(lengths, 2) < RIDGE_LENGTH:
            return False
        prior_only = self.problem.derivation.prior_only
        if not isinstance(prior_only, str):
            return True
        prior = engines.Evaluator(prior_only, self.problem.data, fallback=False)
        scores = gradients - np.array([prior.log_density_gradient(p)[1] for p in points])
        information, directions = np.linalg.eigh(metrics.covariance(scores @ factor))
        flat = directions[:, information < 1e-3]
        return flat.size > 0 and bool(np.linalg.norm(lengths @ flat, 2) > RIDGE_LENGTH)


def _gaps(values: Array) -> Array:
    """By coordinate, the farthest that a chain's mean lies from all chains', in sds within one."""
    means = values.mean(axis=1)
    within = np.maximum(np.median(values.std(axis=1), axis=0), 1e-100)
    return np.asarray(np.abs(means - means.mean(axis=0)).max(axis=0) / within)


def _disagreement(stretch: Stretch, skip: int) -> float:
    return float(_gaps(np.dstack([stretch.points, stretch.log_density])[:, skip:]).max())


def _pooled(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1])


def _name(inv_metric: Array) -> str:
    return "dense_e" if inv_metric.ndim == 2 else "diag_e"
