"""NUTS in this process, by stanli."""

import io
import re
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext, redirect_stdout, suppress
from functools import cache
from typing import Any

import numpy as np

from stanflow.engines import interpreter
from stanflow.engines.columns import Array, shapes_of, split, to_json
from stanflow.engines.evaluator import Evaluator
from stanflow.engines.progress import chain_bars, watched
from stanflow.engines.rewrites import without_generated
from stanflow.engines.run import Run, Sampler, parallel_chains, sampler_stats, starts
from stanflow.errors import EngineError
from stanflow.language import parse

_ATTEMPTS = 100
_WARNING_FILTERS = threading.Lock()


def build(code: str, data: str, seed: int) -> tuple[Any, str]:
    """A `stanli.Model`, and what stanli has to say about it."""
    import stanli

    interpreter.library()
    mir = interpreter.translate_for(code, data)
    with _WARNING_FILTERS, warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always", RuntimeWarning)
        try:
            model = stanli.Model(mir=mir, data=data, seed=seed)
        except RuntimeError as error:
            raise interpreter.refusal(error) from None
    return model, " ".join(text for n in notices if "stanli" in (text := str(n.message)))


def sample(code: str, data: Mapping[str, Any], sampler: Sampler, *, progress: bool) -> Run:
    """Generated quantities come afterwards: stanli would blank the whole of a draw they fail on."""
    import stanli

    began, text, bare = time.perf_counter(), to_json(data), without_generated(code)
    model, notice = build(bare, text, sampler.seed)
    if lost := interpreter.lost_outputs(notice):
        raise interpreter.cannot_run(lost)
    plain = bare == code and model.n_unconstrained > 0
    outputs = None if plain else Evaluator(code, data, seed=sampler.seed, fallback=False)
    total, stats, rejections = sampler.chains * sampler.draws, {}, {}
    if outputs and outputs.size == 0:
        values = outputs.constrain(np.empty((total, 0)), transformed=True)
    else:
        fit = _nuts(model, bare, text, sampler, progress and watched())
        header = ",".join(name.replace(",", ".") for name in fit.names)
        shapes = shapes_of(header.replace("[", ".").replace("]", ""))
        values = split(fit.draws().reshape(total, -1), shapes)
        columns = np.moveaxis(fit.sampler_stats, -1, 0)
        stats = sampler_stats(dict(zip(stanli.SAMPLER_COLUMNS, columns, strict=True)))
    if outputs and outputs.generated:
        made = outputs.generate(values, seed=sampler.seed, draws=total)
        values |= made.values
        rejections = {made.error: int(made.failed.sum())} if made.failed.any() else {}
    info = {
        "engine": "stanli",
        "versions": {"stanli": stanli.__version__},
        "settings": sampler.described(),
        "seconds": time.perf_counter() - began,
        "rejections": rejections,
    }
    lead = (sampler.chains, sampler.draws)
    return Run({name: v.reshape(lead + v.shape[1:]) for name, v in values.items()}, stats, info)


def run(model: Any, sampler: Sampler, **options: Any) -> Any:
    """`stanli.Model.sample` with our settings."""
    try:
        return model.sample(
            chains=sampler.chains,
            parallel_chains=parallel_chains(sampler.chains),
            seed=sampler.seed,
            warmup=sampler.warmup,
            samples=sampler.draws * sampler.thin,
            thin=sampler.thin,
            delta=sampler.adapt_delta,
            max_depth=sampler.max_treedepth,
            metric=sampler.metric,
            inv_metric=sampler.inv_metric,
            step_size=sampler.step_size,
            adapt_engaged=sampler.adapts,
            **options,
        )
    except RuntimeError as error:
        raise EngineError(f"the sampler failed: {interpreter.reason(error)}") from None


def _nuts(model: Any, code: str, data: str, sampler: Sampler, show: bool) -> Any:
    radius, given = starts(sampler.inits, sampler.chains)
    points = _points(model, code, data, sampler) if any(given) else None
    refresh = max(1, (sampler.warmup + sampler.draws * sampler.thin) // 50) if show else 0
    with (
        chain_bars(sampler.chains, show=show) as read,
        redirect_stdout(_Lines(read)) if show else nullcontext(),
    ):
        return run(model, sampler, inits=points, init_radius=radius, refresh=refresh)


def _points(model: Any, code: str, data: str, sampler: Sampler) -> Array:
    """Unconstrained starting points; parameters without a given value start at random."""
    radius, given = starts(sampler.inits, sampler.chains)
    declared = [declaration.name for declaration in parse(code).parameters]  # empty ones too
    rng = np.random.default_rng(sampler.seed)
    handle = cache(lambda: interpreter.Interpreter(code, data, sampler.seed))

    def at_random() -> dict[str, Array]:
        point = rng.uniform(-radius, radius, (1, handle().size))
        row = handle().constrain(point, False, False, [])[0][0]
        return split(row, handle().shapes(False, False))

    def complete(values: Mapping[str, Any]) -> Array:
        why, whole = "the log density is not finite there", values.keys() >= set(declared)
        for _ in range(1 if whole else _ATTEMPTS):
            row = values if whole else {**at_random(), **values}
            try:
                point = model.unconstrain(to_json({n: row.get(n, []) for n in declared}))
            except ValueError as error:
                why = interpreter.reason(error)
                continue
            with suppress(RuntimeError):
                if np.isfinite(model.log_prob_grad(point)[0]):
                    return np.asarray(point)
        raise EngineError(f"the sampler cannot start from the given inits: {why}")

    return np.array([complete(values) for values in given])


class _Lines(io.StringIO):
    """Hands the progress that stanli prints to the bars."""

    def __init__(self, read: Callable[[int, str], bool]) -> None:
        super().__init__()
        self._read = read

    def write(self, text: str) -> int:
        if found := re.match(r"Chain \[(\d+)\]", text):
            self._read(int(found[1]) - 1, text)
        return len(text)
