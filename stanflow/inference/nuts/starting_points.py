"""Where the chains of a pilot run start, on the unconstrained scale."""

from itertools import islice

import numpy as np

from stanflow.arrays import Array
from stanflow.engines import Explorer, Sampler
from stanflow.engines.run import starts
from stanflow.errors import EngineError
from stanflow.inference import mode
from stanflow.inference.nuts.coordinates import AsWritten

HOPELESS = 1e6  # times the log density at the centre of the starting points
_HALVINGS = 30


def scatter(
    coordinates: AsWritten,
    explorer: Explorer,
    sampler: Sampler,
    chains: int,
    radius: float,
    rng: np.random.Generator,
) -> tuple[Array, bool]:
    """Points in opposite pairs, which finds mirrored modes, and whether any had to be drawn in.

    If the sampler has initial values, they are around those, and keep their group-level scales.
    """
    widest, inits = starts(sampler.inits, sampler.chains)
    centre, radii = np.zeros(explorer.size), np.full(explorer.size, min(radius, widest))
    if given := inits[0]:
        values = {name: np.asarray(value)[None] for name, value in given.items()}
        density, form = coordinates.density, coordinates.users.reparameterization
        centre = density.unconstrain(values)[0]
        for scale in {*coordinates.scales, *(form.scales if form else ())}:
            radii[density.positions.get(scale, [])] = 0
    halves = (rng.uniform(-radii, radii) for _ in range(50 * chains))
    pairs = (point for half in halves for point in (centre + half, centre - half))
    points = list(islice((p for p in pairs if mode.can_start(explorer, p)), chains))
    if len(points) < chains:
        raise EngineError("there is no valid starting point")
    floor = -HOPELESS * (1 + abs(explorer.log_density_gradient(centre)[0]))
    nearer = np.array([_drawn_in(explorer, point, centre, floor) for point in points])
    return nearer, not np.array_equal(nearer, points)


def _drawn_in(explorer: Explorer, point: Array, centre: Array, floor: float) -> Array:
    """Halve the distance to `centre` while the log density is below `floor`.

    Where a recursion or an exponential explodes, a chain would take all of the pilot to return.
    """
    for _ in range(_HALVINGS):
        halfway = (point + centre) / 2
        is_hopeless = explorer.log_density_gradient(point)[0] < floor
        if not (is_hopeless and mode.can_start(explorer, halfway)):
            break
        point = halfway
    return point
