"""Running stanli's NUTS on a program that has no generated quantities."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.engines.columns import split
from stanflow.engines.progress import chain_bars, watched
from stanflow.engines.run import Sampler
from stanflow.engines.stanli.hosted import Hosted, HostedInterpreter, Inputs
from stanflow.engines.stanli.interpreter import CannotRunError, output_fault
from stanflow.engines.stanli.nuts import Nuts
from stanflow.language import parse


def sample(
    code: str, data: Mapping[str, Any], sampler: Sampler, *, progress: bool
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The draws, with all chains along one axis, and the sampler's statistics by chain."""
    inputs = Inputs(data, sampler.seed, fallback=False)
    model = Hosted(Nuts, code, inputs)
    size, notice = model.call(Nuts.describe)
    if fault := output_fault(notice):
        raise CannotRunError(fault)
    if size == 0:  # there is nothing to sample, but there may be transformed parameters
        constants = HostedInterpreter(code, inputs).require_outputs()
        points = np.empty((sampler.chains * sampler.draws, 0))
        rows, _ = constants.constrain(points, True, False, [1])
        return split(rows, constants.shapes(True, False)), {}
    declared = [declaration.name for declaration in parse(code).parameters]  # empty ones too
    show = progress and watched()
    with chain_bars(sampler.chains, show=show) as show_progress:
        rows, shapes, stats = model.call(
            Nuts.sample, sampler, declared, show, seconds=np.inf, hear=show_progress
        )
    return split(rows, shapes), stats
