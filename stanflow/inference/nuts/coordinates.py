"""The coordinates in which NUTS runs: the program's own, or conditional ones for its effects.

`derive/reparameterize` writes the program. Here its data are estimated, from the gradient and the
curvature of each effect's likelihood at typical values, and its density is proved to be the user's.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stanflow import engines
from stanflow.arrays import Array, Draws
from stanflow.derive.reparameterize.effects import Effect
from stanflow.derive.reparameterize.programs import Reparameterization
from stanflow.derive.reparameterize.scales import scaled_effects
from stanflow.engines.stanli.clearance.rewrites import without_generated
from stanflow.errors import EngineError, StanflowError
from stanflow.inference import mode
from stanflow.language import Source
from stanflow.problem import Problem
from stanflow.quantities import terms

_TEST_POINTS = 5
_MOST_DIFFERENCED = 300  # elements whose Jacobian is also checked by finite differences
_TOLERANCE = 1e-6
_RESOLVED = 1e-14  # as a share of an effect's value


@dataclass(frozen=True)
class AsWritten:
    """The user's own coordinates. `problem` is what the sampler runs."""

    problem: Problem

    @property
    def effects(self) -> tuple[str, ...]:
        """The parameters that have other coordinates than the user gave them."""
        return ()

    @property
    def added(self) -> set[str]:
        """The parameters that are sampled in the place of those."""
        return set()

    @cached_property
    def scales(self) -> dict[str, set[str]]:
        """For each group-level scale, the sampled parameters that hold its standardised effects."""
        return scaled_effects(self.problem.program)

    @property
    def users(self) -> Problem:
        """The problem as the user wrote it."""
        return self.problem

    @cached_property
    def density(self) -> engines.Evaluator:
        """The sampled program's density, by stanli. Raises EngineError if stanli cannot give it."""
        code, data = without_generated(self.problem.source.text), self.problem.data
        return engines.Evaluator(code, data, seed=self.problem.data_seed, fallback=False)

    def standardised(self, typical: Draws) -> "AsWritten":
        """Coordinates in which no effect is centred, if there are any. Scales are measured in them.

        `typical` is one draw of the user's parameters.
        """
        if self.effects or self.users.first_sampled() == self.users.source.text:
            return self
        return conditional(self.users, typical) or self

    def resolves(self, points: Array) -> bool:
        """Whether each effect has a spread well above the rounding of its value."""
        return bool(self.resolved(points, _RESOLVED).all())

    def resolved(self, points: Array, share: float) -> Array:
        """At each point, whether every effect's spread is over a `share` of its value.

        An effect that was moved, or that has a multiplier, is a location plus a spread. Its density
        takes the location off again, and only rounding is left of a spread that is too small.
        """
        declared = (d.name for d in self.problem.program.parameters if d.type.multiplier)
        multiplied = [name for name in declared if name in self.density.positions]
        resolved = np.ones(len(points), dtype=bool)
        if not (multiplied or self.effects):
            return resolved
        shifted = points.copy()
        for name in (*multiplied, *self.added):
            shifted[:, self.density.positions[name]] += 1
        both = np.vstack([points, shifted])
        values = self.density.constrain(both, transformed=bool(self.effects))
        for name in (*multiplied, *self.effects):
            before, after = np.split(values[name].reshape(len(both), -1), 2)
            resolved &= (np.abs(after - before) > share * np.abs(before)).all(axis=1)
        return resolved

    def nearby(self, values: Draws) -> Draws:
        """Values of the sampled program's parameters, near these values of the user's."""
        return values

    def log_likelihood(self, values: Draws) -> Array:
        """The total log-likelihood, at values of the sampled program's parameters."""
        return terms.totals(self.problem, values).likelihood

    def restore(self, run: engines.Run) -> engines.Run:
        """The run as the user's program would have written it."""
        return run


@dataclass(frozen=True)
class Conditional(AsWritten):
    """Each effect of the `original` problem is standardised by its conditional posterior."""

    original: Problem
    form: Reparameterization

    @property
    def effects(self) -> tuple[str, ...]:
        return tuple(effect.name for effect in self.form.effects)

    @property
    def added(self) -> set[str]:
        return {effect.raw for effect in self.form.effects}

    @cached_property
    def scales(self) -> dict[str, set[str]]:
        written = scaled_effects(self.original.program)
        scales = {scale: names - set(self.effects) for scale, names in written.items()}
        for effect in self.form.effects:
            for scale in effect.scales:
                scales.setdefault(scale, set()).add(effect.raw)
        return scales

    @property
    def users(self) -> Problem:
        return self.original

    def nearby(self, values: Draws) -> Draws:
        """Each effect is at its conditional mean."""
        return values | {e.raw: np.zeros_like(values[e.name]) for e in self.form.effects}

    def log_likelihood(self, values: Draws) -> Array:
        values = self.density.constrain(self.density.unconstrain(values), transformed=True)
        return terms.totals(self.original, values).likelihood

    def points(self, values: Draws) -> Array:
        """The sampler's unconstrained points for draws of the user's parameters."""
        inverse = engines.Evaluator(self.form.inverse, self.problem.data, fallback=False)
        return self.density.unconstrain(values | inverse.generate(values).values)

    def restore(self, run: engines.Run) -> engines.Run:
        added = {self.form.log_jacobian, *self.added}
        order = list(self.original.declarations)
        kept = sorted(run.draws.keys() - added, key=lambda n: (order.index(n.split(".")[0]), n))
        lp = run.stats["lp"] - run.draws[self.form.log_jacobian]
        return replace(run, draws={n: run.draws[n] for n in kept}, stats=run.stats | {"lp": lp})


def conditional(problem: Problem, typical: Draws) -> Conditional | None:
    """Coordinates that suit the posterior around one draw, `typical`. None if there are none."""
    if (form := problem.reparameterization) is None:
        return None
    data, values = dict(problem.data), dict(typical)
    try:
        for effect in reversed(form.effects):
            probe = engines.Evaluator(form.probe(effect), data, fallback=False)
            data |= _likelihood(form, effect, probe, values)
            data |= zip(effect.sizes, data[effect.score].shape, strict=False)
            values[effect.raw] = np.zeros_like(values[effect.name])
        source = Source.from_code(form.sampled, f"{problem.source.name} (reparameterized)")
        sampled = replace(problem, source=source, binding=problem.binding.with_data(**data))
        coordinates = Conditional(sampled, problem, form)
        _require_same_posterior(problem, form, coordinates.density, values)
    except StanflowError:
        return None
    return coordinates


def _likelihood(
    form: Reparameterization, effect: Effect, probe: engines.Evaluator, values: Draws
) -> Draws:
    """The data that describe each element's likelihood, by one step of Newton's method."""
    point, at = _positions(probe, effect, values)
    reported = probe.constrain(point[None], transformed=True, generated=True)
    if reported[form.described][0] != len(at):
        raise EngineError(f"the elements of '{effect.name}' do not have one prior each")
    gradient, precision = mode.diagonal_curvature(probe, point, at)
    precision = np.maximum(precision, 0)
    score = np.where(precision > 0, gradient + precision * point[at], 0)
    factor, shift = reported[form.factor][0], reported[form.shift][0]
    precision, shape = precision / factor**2, values[effect.name].shape[1:]
    score, data = score / factor + precision * shift, {effect.precision: precision.reshape(shape)}
    for name, key in effect.follows.items():
        slopes = _slopes(probe, values, name, gradient, at) * (precision > 0) / factor
        score = score - values[name].ravel() @ slopes
        data[key] = slopes.T.reshape(shape + values[name].shape[1:])
    return data | {effect.score: score.reshape(shape)}


def _slopes(
    probe: engines.Evaluator, values: Draws, name: str, gradient: Array, at: Array
) -> Array:
    """How the `gradient` in the coordinates `at` changes with each element of a parameter."""
    value = values[name].ravel()
    nudges = 10 * mode.NUDGE * np.abs(value) + 1e-9
    moved = {key: np.repeat(each, len(value), axis=0) for key, each in values.items()}
    moved[name] = (value + np.diag(nudges)).reshape(moved[name].shape)
    gradients = probe.log_densities_and_gradients(probe.unconstrain(moved))[1][:, at]
    return np.asarray((gradients - gradient) / nudges[:, None])


def _positions(evaluator: engines.Evaluator, effect: Effect, values: Draws) -> tuple[Array, Array]:
    """The unconstrained point of one draw, and where the elements of an effect lie in it."""
    if not (value := values[effect.name]).size:
        raise EngineError(f"'{effect.name}' has no elements")
    ramp = np.linspace(1, 2, value.size).reshape(value.shape)
    moved = values | {effect.name: value * np.exp(ramp) if effect.positive else value + ramp}
    point, other = (evaluator.unconstrain(each)[0] for each in (values, moved))
    return point, np.argsort(other - point)[-value.size :]


@np.errstate(invalid="ignore")
def _require_same_posterior(
    problem: Problem, form: Reparameterization, sampled: engines.Evaluator, values: Draws
) -> None:
    """Raise EngineError unless the two programs' log densities differ by the log Jacobian alone."""
    original = AsWritten(problem).density

    def mapped(points: Array) -> tuple[Array, Array]:
        """The user's unconstrained points for these, and the log Jacobian that is reported."""
        variables = sampled.constrain(points, transformed=True)
        return original.unconstrain(variables), variables[form.log_jacobian]

    centre = sampled.unconstrain(values)
    points = centre + np.random.default_rng(0).normal(0, 0.1, (_TEST_POINTS, sampled.size))
    theirs, log_jacobian = mapped(points)
    densities = original.log_densities(theirs)
    gaps = sampled.log_densities(points) - log_jacobian - densities
    if not np.ptp(gaps) <= _TOLERANCE * (1 + np.abs(densities).max() / 1000):
        raise EngineError("the reparameterized program has another density")
    if sampled.size <= _MOST_DIFFERENCED:
        steps = 1e-5 * np.eye(sampled.size)
        slopes = (mapped(points[0] + steps)[0] - mapped(points[0] - steps)[0]) / 2e-5
        if not abs(np.linalg.slogdet(slopes)[1] - log_jacobian[0]) <= 1e-3:
            raise EngineError("the reparameterized program has another Jacobian")
