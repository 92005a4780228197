"""CmdStan's algorithms: NUTS, Pathfinder and ADVI."""

import re
import time
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from stanflow.engines.cmdstan.driver import Ended
from stanflow.engines.cmdstan.failures import exceptions, failure
from stanflow.engines.cmdstan.output import read_chains, read_table, variables
from stanflow.engines.cmdstan.session import Session, session
from stanflow.engines.columns import to_json
from stanflow.engines.progress import chain_bars
from stanflow.engines.run import Inits, Run, Sampler, parallel_chains, starts
from stanflow.engines.workers.pool import dismiss_idle
from stanflow.engines.workers.worker import how_it_ended
from stanflow.errors import DataError, EngineError, StanflowError

_LARGE_DRAWS = 2**28  # bytes; beyond this, a worker's memory matters more than its start-up


def sample(
    code: str,
    data: Mapping[str, Any],
    sampler: Sampler,
    *,
    progress: bool,
    dropped: Collection[str] = (),
) -> Run:
    with session(code, to_json(data), progress=progress) as run:
        began = time.perf_counter()
        endings = _run_chains(run, sampler, progress)
        try:
            result = read_chains(run.tables(), dropped)
        except DataError as error:
            for ended in endings:  # a chain can give up, and still exit with status 0
                if "seconds (Total)" not in ended.text:
                    raise failure(f"chain {ended.chain}", ended) from None
            raise EngineError(f"{error} Set TMPDIR to a folder with free space.") from None
    if sum(values.nbytes for values in result.draws.values()) > _LARGE_DRAWS:
        dismiss_idle()
    rejections = Counter(
        re.sub(r" is -?(\d[\w.+-]*|inf|nan),", " is out of range,", message)
        for ended in endings
        for message in exceptions(ended.text)
    )
    result.info.update(
        seconds=time.perf_counter() - began, rejections=dict(rejections.most_common(5))
    )
    result.info["settings"] = sampler.described()
    return result


def _run_chains(run: Session, sampler: Sampler, progress: bool) -> list[Ended]:
    """Run the chains, and return how each ended. The first chain to fail ends the others."""

    def require_success(ended: Ended) -> None:
        if ended.status < 0:
            run.worker.keep_folder()
            raise EngineError(
                f"chain {ended.chain} {how_it_ended(ended.status)}, so there is no fit. If you did "
                "not end it, it may have run out of memory or disk space. "
                f"What the chains wrote is kept in {run.output}."
            )
        if ended.status:
            raise failure(f"chain {ended.chain}", ended)

    with chain_bars(sampler.chains, show=progress) as show_progress:

        def hear(note: tuple[int, str] | Ended) -> None:
            if isinstance(note, Ended):
                require_success(note)
            else:
                show_progress(note)

        endings = run.run("sample", hear, **_arguments(run, sampler, progress))
    for ended in endings:
        require_success(ended)
    return endings


def _arguments(run: Session, sampler: Sampler, progress: bool) -> dict[str, Any]:
    """The sampler's settings as `CmdStanModel.sample` spells them."""
    iterations = sampler.draws * sampler.thin
    arguments = {
        "chains": sampler.chains,
        "parallel_chains": parallel_chains(sampler.chains),
        "threads_per_chain": sampler.threads,
        "force_one_process_per_chain": True,
        "seed": sampler.seed,
        "inits": _inits(run, sampler.inits, sampler.chains),
        "iter_warmup": sampler.warmup,
        "iter_sampling": iterations,
        "thin": sampler.thin,
        "adapt_engaged": sampler.adapts,
        "adapt_delta": sampler.adapt_delta if sampler.adapts else None,
        "max_treedepth": sampler.max_treedepth,
        "metric": sampler.metric,
        "step_size": sampler.step_size,
        "refresh": max(1, (sampler.warmup + iterations) // (100 if progress else 1)),
    }
    if sampler.inv_metric is not None:
        metric = to_json({"inv_metric": sampler.inv_metric})
        arguments["inv_metric"] = run.write("metric.json", metric)
    return arguments


def _inits(run: Session, inits: Inits, chains: int) -> float | str | list[str]:
    """A radius, or a file of values for each chain."""
    radius, given = starts(inits, chains)
    if not any(given):
        return radius
    files = [run.write(f"start-{k}.json", to_json(values)) for k, values in enumerate(given)]
    return files if chains > 1 else files[0]


def approximate(
    code: str,
    data: Mapping[str, Any],
    algorithm: str = "pathfinder",
    *,
    seed: int = 1,
    inits: Inits = None,
    draws: int = 1000,
    **options: Any,
) -> Run:
    """Draws, as one chain, from CmdStan's Pathfinder or ADVI ("meanfield" or "fullrank").

    `options` are spelled as in cmdstanpy (`num_paths`, `iter`, `adapt_engaged`...). The stats
    `lp` and `lp_approx` are log densities on the unconstrained scale, each up to a constant.
    """
    fixed: dict[str, Any]
    if algorithm == "pathfinder":
        method, fixed = "pathfinder", {"num_single_draws": draws}
        options = {"num_paths": 4} | options
        columns, skipped = ("lp__", "lp_approx__"), 0
    elif algorithm in ("meanfield", "fullrank"):
        method, fixed = "variational", {"algorithm": algorithm, "require_converged": False}
        columns, skipped = ("log_p__", "log_g__"), 1  # the first row is the mean
    else:
        raise StanflowError(
            f"unknown algorithm {algorithm!r}: use pathfinder, meanfield or fullrank"
        )
    with session(code, to_json(data)) as run:
        began = time.perf_counter()
        start = _inits(run, inits, options.get("num_paths", 1))
        (ended,) = run.run(method, seed=seed, inits=start, draws=draws, **fixed, **options)
        if ended.status:
            raise failure(algorithm, ended)
        table = read_table(run.tables()[0])
    if len(table.rows) <= skipped:
        raise failure(algorithm, ended)
    info = {
        "engine": "cmdstan",
        "versions": {"cmdstan": run.toolchain.version},
        "settings": {"draws": draws, **options},
        "seconds": time.perf_counter() - began,
        "converged": "maximum number of iterations is reached" not in ended.text,
    }
    lp, lp_approx = (table.column(name)[None, skipped:] for name in columns)
    values = variables(table.names, table.rows[None, skipped:])
    return Run(values, {"lp": lp, "lp_approx": lp_approx}, info)
