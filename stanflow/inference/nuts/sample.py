"""The No-U-Turn sampler, in the program's own coordinates or in better ones for its effects."""

import time
from collections.abc import Container, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Literal

import numpy as np
import xarray as xr

from stanflow import engines
from stanflow.arrays import Draws
from stanflow.engines.progress import bars
from stanflow.engines.run import Inits, starts
from stanflow.errors import DataError, EngineError
from stanflow.inference.keep import dropped, first_built
from stanflow.inference.nuts import flat_priors, necks, pathfinder_starts, pilot, scale_modes
from stanflow.inference.nuts.coordinates import AsWritten, conditional
from stanflow.inference.nuts.linearity import is_generalised_linear
from stanflow.inference.nuts.mode_search import share_a_location
from stanflow.language import Source
from stanflow.problem import Problem
from stanflow.quantities.draws import to_tree
from stanflow.runs import NutsRun
from stanflow.samplers.settings import require_known

_CLIMBING_COST = 4  # of a gradient in a climb to a mode, as a multiple of one in the sampler


def fit(
    problem: Problem,
    *,
    chains: int = 4,
    draws: int | None = None,
    seed: int,
    warmup: int | None = None,
    thin: int | None = None,
    inits: Inits | Literal["pathfinder"] = None,
    adapt_delta: float | None = None,
    max_treedepth: int | None = None,
    metric: str | None = None,
    threads: int | None = None,
    reparameterize: bool = True,
    keep: Sequence[str] | None = None,
    progress: bool = True,
) -> xr.DataTree:
    """Sample the posterior, keeping `draws` draws of each chain.

    A pilot run does the warm-up, under the settings given. With `warmup` or initial values,
    Stan does; a radius under Stan's own only narrows the pilot's starts.
    A centred hierarchy gets conditional coordinates from the start, and any other hierarchy gets
    them if its run diverges. Initial values are in the program's own coordinates, and keep those.
    Pathfinder runs after the pilot, from where its chains ended, and in the same coordinates.
    If the draws miss the mode of a group-level scale that holds the mass, it starts again there.
    """
    unwanted = dropped(problem, keep)
    if by_pathfinder := isinstance(inits, str) and inits == "pathfinder":
        pathfinder_starts.require_possible(problem.program)
        inits = None
    optional = {
        "draws": draws,
        "warmup": warmup,
        "inits": inits,
        "adapt_delta": adapt_delta,
        "max_treedepth": max_treedepth,
        "metric": metric,
        "threads": threads,
    }
    given: dict[str, Any] = {name: value for name, value in optional.items() if value is not None}
    asked = engines.Sampler(chains=chains, thin=thin or 1, seed=seed, **given)
    _check_inits(problem, asked)
    recorded: dict[str, Any] = {} if reparameterize else {"reparameterize": False}
    recorded |= {} if keep is None else {"keep": list(keep)}
    recorded |= {"inits": "pathfinder"} if by_pathfinder else {}
    reparameterize = reparameterize and not any(starts(inits, chains)[1])
    narrowed = isinstance(inits, Real) and 0 < float(inits) < pilot.RADII[0]
    first = problem.first_sampled(reparameterize=reparameterize)
    engines.prepare(
        first_built(problem, {"reparameterize": reparameterize, "keep": keep}), problem.engine
    )
    began, building = time.perf_counter(), 0.0

    def sample(
        coordinates: AsWritten, start: Draws | None = None
    ) -> tuple[engines.Run, pilot.Tuned]:
        nonlocal building
        sampler = _starting(asked, coordinates, start)
        source = engines.without_outputs(coordinates.problem.source, unwanted)
        engines.prepare(source.text, problem.engine)
        if warmup is not None or (inits is not None and not narrowed) or metric == "unit_e":
            tuned = pilot.Tuned(sampler, "Stan's standard warm-up, with the settings given.")
        else:
            with bars(["Pilot run"], show=progress):
                tuned = pilot.tune(coordinates, sampler, metric=metric)
        if by_pathfinder:
            building += engines.wait_for_build(source.text, progress=progress)
            with bars(["Pathfinder"], show=progress):
                tuned = pathfinder_starts.from_pathfinder(coordinates.problem, source, tuned)
        called = time.perf_counter()
        run = _run(coordinates, source, tuned.sampler, unwanted, progress)
        building += time.perf_counter() - called - run.info["seconds"]
        return run, tuned

    def choose(start: Draws | None = None) -> AsWritten:
        written, typical = AsWritten(problem), start if reparameterize else None
        if first != problem.source.text:
            typical = pilot.typical_values(problem, _starting(asked, written, start))
        return (conditional(problem, typical) if typical else None) or written

    coordinates = choose()
    run, tuned = sample(coordinates)
    has_other_fault = tuned.several_modes or tuned.unidentified or coordinates.effects
    diverged = "diverging" in run.stats and run.stats["diverging"].any()
    is_centred = first != problem.source.text  # and a slow pilot may only have seemed to be split
    retry = reparameterize and (diverged or is_centred) and not has_other_fault
    retry = retry and share_a_location(problem, run.draws)
    if retry and (better := conditional(problem, _median_draw(problem, run))):
        del run  # or two sets of draws would be in memory at once
        coordinates, (run, tuned) = better, sample(better)
    improper, survey = _measure_scales(coordinates, run)
    start = survey.destination if survey and not improper and inits is None else None
    if survey and start and _has_one_location(problem, run):
        del run
        coordinates = choose(start)
        run, tuned = sample(coordinates, start)
        remark = (
            " A first run had missed the mode that holds the mass, so these chains started there, "
            f"at {survey.place(survey.peaks[0])}."
        )
        tuned = tuned._replace(chosen=tuned.chosen + remark)
        improper, survey = _measure_scales(coordinates, run)
    record = replace(
        NutsRun(**run.info),
        settings=run.info["settings"] | recorded,
        dropped=unwanted or None,
        chosen=tuned.chosen,
        several_modes=tuned.several_modes,
        unidentified=tuned.unidentified or None,
        reparameterized=coordinates.effects or None,
        improper=improper,
        missed_mode=survey.place(survey.missed[0]) if survey and survey.missed else None,
        unfinished_scan=True if survey and survey.unfinished else None,
        given=_as_recorded(asked, given),
        seconds=time.perf_counter() - began - building,
    )
    tree = to_tree(problem, run.draws, run.stats, method="nuts", seed=asked.seed, info=record)
    tree.attrs["chosen"] = tuned.chosen
    return tree


def _as_recorded(asked: engines.Sampler, given: Container[str]) -> dict[str, Any]:
    """The settings that the user gave. Of initial values, only that there were some is kept."""
    inits = float(asked.inits) if isinstance(asked.inits, Real) else "values"
    described = asked.described() | {"inits": inits}
    return {name: value for name, value in described.items() if name in given}


def _run(
    coordinates: AsWritten,
    source: Source,
    sampler: engines.Sampler,
    unwanted: Sequence[str],
    progress: bool,
) -> engines.Run:
    problem = coordinates.problem
    try:
        run = engines.sample(
            source.text,
            problem.data,
            sampler,
            engine=problem.engine,
            progress=progress,
            dropped=unwanted,
        )
    except (DataError, EngineError) as error:
        raise type(error)(source.locate(str(error))) from None
    rejections = {source.locate(message): n for message, n in run.info["rejections"].items()}
    return coordinates.restore(replace(run, info=run.info | {"rejections": rejections}))


def _has_one_location(problem: Problem, run: engines.Run) -> bool:
    """Whether only the scales can part the chains. One start for all would hide any other modes."""
    return is_generalised_linear(problem.program) or share_a_location(problem, run.draws)


def _measure_scales(
    coordinates: AsWritten, run: engines.Run
) -> tuple[str | None, scale_modes.Survey | None]:
    """A parameter along which the mass has no end, and the scales' modes if they have several.

    Neither depends on the coordinates in which the chains ran, or on where they started.
    """
    problem = coordinates.users
    if not (typical := _median_draw(problem, run)):
        return None, None
    coordinates, draws = coordinates.standardised(typical), {n: run.draws[n] for n in typical}
    values = {name: each.reshape(-1, *each.shape[2:]) for name, each in draws.items() if each.size}
    chains = len(next(iter(draws.values())))
    endless = necks.endless_scale(coordinates, typical)
    endless = endless or flat_priors.unbounded(coordinates, typical)
    return endless, scale_modes.survey(coordinates, values, chains, _gradients(run))


def _gradients(run: engines.Run) -> int:
    """The gradients of a climb that cost as much as a run, with its warm-up and thinned draws."""
    settings = run.info["settings"]
    iterations = settings["warmup"] + settings["draws"] * settings["thin"]
    return int(run.stats["n_steps"].mean(axis=1).sum() * iterations / _CLIMBING_COST)


def _starting(
    sampler: engines.Sampler, coordinates: AsWritten, start: Draws | None
) -> engines.Sampler:
    """The sampler, with initial values near one draw of the user's parameters if that is given."""
    if start is None:
        return sampler
    values = coordinates.nearby(start).items()
    return replace(
        sampler, inits={n: value[0] for n, value in values if n not in coordinates.effects}
    )


def _median_draw(problem: Problem, run: engines.Run) -> Draws:
    """The parameters at the draw whose log density is the median."""
    if not (names := [d.name for d in problem.program.parameters if d.name in run.draws]):
        return {}
    lp = run.stats["lp"]
    chain, draw = np.unravel_index(np.argsort(lp, axis=None)[lp.size // 2], lp.shape)
    return {name: run.draws[name][chain, draw][None] for name in names}


def _check_inits(problem: Problem, sampler: engines.Sampler) -> None:
    """Stan would ignore a misspelled name without a word."""
    named = {name for values in starts(sampler.inits, sampler.chains)[1] for name in values}
    parameters = [declaration.name for declaration in problem.program.parameters]
    require_known("inits", sorted(map(str, named)), parameters, problem.declarations)
