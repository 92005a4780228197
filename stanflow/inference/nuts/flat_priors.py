"""Whether the data bound each parameter that has no prior.

A Student-t's likelihood tends to a normal's as `nu` grows, so a flat prior leaves infinite mass out
there, however badly a normal fits. Chains may never cross the valley, so the tails are measured.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from stanflow.arrays import Draws
from stanflow.derive.recognize.propriety import is_bounded
from stanflow.inference.nuts.coordinates import AsWritten
from stanflow.language.tree import Program, Tilde, Variable

_MULTIPLES = np.exp(np.arange(6, 31, 3.0))  # of a parameter's typical size
_MOST_ELEMENTS = 30  # of a parameter, that are measured one by one
_LEVEL = 0.01  # the most that a log mass may fall from one stretch to the next


def unbounded(coordinates: AsWritten, typical: Draws) -> str | None:
    """A parameter with no prior along which the posterior's mass has no end.

    `typical` is one draw of the user's parameters.
    """
    problem = coordinates.users
    if _states_every_prior(problem.program):  # which spares an ordinary fit the derivation
        return None
    flat = [n for n in problem.derivation.flat if not is_bounded(problem.declarations[n].type)]
    with suppress(Exception):  # a search that cannot be made must not cost the fit
        values = coordinates.nearby(typical)
        for moved in _paths({name: values[name] for name in flat if name in values}):
            if _has_no_end(coordinates, values, moved):
                return max(moved, key=lambda name: np.abs(moved[name]).max())
    return None


def _states_every_prior(program: Program) -> bool:
    """Whether each parameter stands whole on the left of a `~` that always runs."""
    variates = [statement.variate for statement in program.model if isinstance(statement, Tilde)]
    described = {variate.name for variate in variates if isinstance(variate, Variable)}
    return described >= {declaration.name for declaration in program.parameters}


def _paths(flat: Draws) -> Iterator[Draws]:
    """Each element goes far out each way. Then all grow together, as separated data allow."""
    for name, value in flat.items():
        for index in range(min(value.size, _MOST_ELEMENTS)):
            step = np.where(np.arange(value.size) == index, value.ravel(), 0).reshape(value.shape)
            for way in (step, -step):
                yield {name: value + np.multiply.outer(_MULTIPLES, way[0])}
    if sum(value.size for value in flat.values()) > 1:
        yield {name: np.multiply.outer(_MULTIPLES, v[0]) for name, v in flat.items() if v.size}


@np.errstate(all="ignore")
def _has_no_end(coordinates: AsWritten, values: Draws, moved: Draws) -> bool:
    """Whether the mass does not fall over three stretches of a path in a row.

    Any three will do, since rounding spoils a density such as the Student-t's far out. The other
    parameters keep their unconstrained values, so that the path does not go down a funnel.
    """
    density = coordinates.density
    held = {name: value.repeat(len(_MULTIPLES), axis=0) for name, value in values.items()}
    points = density.unconstrain(held)
    at = [position for name in moved for position in density.positions.get(name, [])]
    points[:, at] = density.unconstrain(held | moved)[:, at]
    if not (at and np.isfinite(points).all()):  # the path leaves the declared range
        return False
    lengths = np.abs(np.diff(points, axis=0)).max(axis=1)
    masses = density.log_densities(points[:-1]) + np.log(lengths)
    holds = np.isfinite(masses[:-1]) & (np.diff(masses) > -_LEVEL)
    return bool((holds[:-1] & holds[1:]).any())
