"""NUTS by stanli."""

import time
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.engines.columns import split
from stanflow.engines.evaluator import Evaluator
from stanflow.engines.progress import chain_bars, watched
from stanflow.engines.run import Run, Sampler
from stanflow.engines.stanli.clearance.cleared import require_cleared
from stanflow.engines.stanli.clearance.rewrites import without_generated
from stanflow.engines.stanli.hosted import Hosted, Inputs, validate
from stanflow.engines.stanli.interpreter import CannotRunError, lost_outputs
from stanflow.engines.stanli.nuts import Nuts
from stanflow.language import parse


def sample(code: str, data: Mapping[str, Any], sampler: Sampler, *, progress: bool) -> Run:
    """Generated quantities come afterwards: stanli would blank the whole of a draw they fail on."""
    began, bare = time.perf_counter(), without_generated(code)
    validate(code)
    require_cleared(code, data)
    model = Hosted(Nuts, bare, Inputs(data, sampler.seed, fallback=False))
    size, notice = model.call(Nuts.describe)
    if lost := lost_outputs(notice):
        raise CannotRunError(lost)
    plain = bare == code and size > 0
    outputs = None if plain else Evaluator(code, data, seed=sampler.seed, fallback=False)
    total, stats, rejections = sampler.chains * sampler.draws, dict[str, Array](), {}
    if outputs and outputs.size == 0:
        values = outputs.constrain(np.empty((total, 0)), transformed=True)
    else:
        declared = [declaration.name for declaration in parse(code).parameters]  # empty ones too
        show = progress and watched()
        with chain_bars(sampler.chains, show=show) as read:
            rows, shapes, stats = model.call(
                Nuts.sample, sampler, declared, show, seconds=np.inf, hear=lambda note: read(*note)
            )
        values = split(rows, shapes)
    if outputs and outputs.generated:
        made = outputs.generate(values, seed=sampler.seed, draws=total)
        values |= made.values
        rejections = {made.error: int(made.failed.sum())} if made.failed.any() else {}
    info = {
        "engine": "stanli",
        "versions": {"stanli": version("stanli")},
        "settings": sampler.described(),
        "seconds": time.perf_counter() - began,
        "rejections": rejections,
    }
    lead = (sampler.chains, sampler.draws)
    return Run({name: v.reshape(lead + v.shape[1:]) for name, v in values.items()}, stats, info)
