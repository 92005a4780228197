"""Running a built program: NUTS, and CmdStan's approximations.

The executable is launched here rather than by cmdstanpy, which can neither be cancelled nor
report progress.
"""

import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any

from stanflow.engines.cache import build
from stanflow.engines.columns import to_json
from stanflow.engines.output import read_chains, read_table, variables
from stanflow.engines.processes import KEEP_MEMORY, Ended, Workspace, workspace
from stanflow.engines.progress import chain_bars
from stanflow.engines.run import Inits, Run, Sampler, parallel_chains, starts
from stanflow.errors import DataError, EngineError, StanflowError

_EXCEPTION = re.compile(r"^(?:.*?Exception: )+(?:model_model_namespace::\w+: )?(.*)$", re.MULTILINE)
_PLACE = re.compile(r" \(in '[^']*', line (\d+), [^)]*\)")


class Session:
    """A built program with its data, in a workspace."""

    def __init__(self, code: str, data: str, space: Workspace, progress: bool) -> None:
        self.executable, self.toolchain = build(code, progress=progress)
        self.space = space
        self.write("data.json", data)

    def write(self, name: str, text: str) -> str:
        (self.space.folder / name).write_text(text)
        return name

    def command(self, name: str, seed: int, *arguments: str, refresh: int = 100) -> list[str]:
        """The command that writes `name`.csv, with every digit that reading it back needs."""
        output = f"output file={name}.csv sig_figs=17 refresh={refresh} profile_file={name}.profile"
        common = f"random seed={seed} data file=data.json {output}"
        return [str(self.executable), *common.split(), *arguments]

    def inits(self, name: str, radius: float, values: Mapping[str, Any]) -> str:
        return f"init={self.write(f'{name}.json', to_json(values)) if values else radius}"


@contextmanager
def session(code: str, data: str, *, progress: bool = False) -> Iterator[Session]:
    with workspace() as space:
        yield Session(code, data, space, progress)


def exceptions(text: str) -> list[str]:
    """The messages that Stan threw, with the line of each."""
    return [_PLACE.sub(r" (line \1)", message) for message in _EXCEPTION.findall(text)]


def failure(what: str, ended: Ended) -> StanflowError:
    """Stan's own reason why a command failed."""
    thrown = exceptions(ended.text)
    # Stan tries no other start once a gradient has failed there, and says why twice.
    if re.search(r"^(Exception: .*)\n\1\s*\Z", ended.text, re.MULTILINE):
        return EngineError(
            f"{what} found no gradient at its starting point: {thrown[-1]}\n"
            "Try another seed, or give inits."
        )
    if re.search(r"^num_threads = .*\s*Exception: ", ended.text, re.MULTILINE):
        return DataError(f"Stan rejects the data: {thrown[0]}")
    if "Initialization failed" in ended.text:
        rejected = re.findall(r"Rejecting initial value:\n\s*(.*)", ended.text)
        why = (thrown or rejected or ["no reason given"])[-1]
        return EngineError(
            f"{what} found no valid starting point: {why}\n"
            "Check the parameters' declared bounds, or give inits."
        )
    said = [line.strip() for line in ended.text.splitlines() if line.strip()]
    if ended.status < 0:
        return EngineError(f"{what} {ended.how}.")
    if last := exceptions("\n".join(said[-3:])):
        return EngineError(f"{what} stopped: {last[-1]}")
    return EngineError(f"{what} stopped: {' '.join(said[-2:])}")


def sample(code: str, data: Mapping[str, Any], sampler: Sampler, *, progress: bool) -> Run:
    with session(code, to_json(data), progress=progress) as run:
        began = time.perf_counter()
        logs = _run_chains(run, _chain_commands(run, sampler), progress)
        paths = [run.space.folder / f"chain-{k + 1}.csv" for k in range(sampler.chains)]
        try:
            result = read_chains(paths)
        except DataError as error:
            raise EngineError(f"{error} Set TMPDIR to a folder with free space.") from None
    rejections = Counter(
        re.sub(r" is -?(\d[\w.+-]*|inf|nan),", " is out of range,", message)
        for log in logs
        for message in exceptions(log)
    )
    result.info.update(
        seconds=time.perf_counter() - began, rejections=dict(rejections.most_common(5))
    )
    result.info["settings"] = sampler.described()
    return result


def _chain_commands(run: Session, sampler: Sampler) -> list[list[str]]:
    iterations = sampler.draws * sampler.thin
    adapt = f"engaged=1 delta={sampler.adapt_delta}" if sampler.adapts else "engaged=0"
    method = (
        f"method=sample num_samples={iterations} num_warmup={sampler.warmup} thin={sampler.thin} "
        f"adapt {adapt} algorithm=hmc engine=nuts max_depth={sampler.max_treedepth} "
        f"metric={sampler.metric} stepsize={sampler.step_size}"
    ).split()
    if sampler.inv_metric is not None:
        metric = run.write("metric.json", to_json({"inv_metric": sampler.inv_metric}))
        method.append(f"metric_file={metric}")
    radius, given = starts(sampler.inits, sampler.chains)
    refresh = max(1, (sampler.warmup + iterations) // 100)
    return [
        run.command(
            f"chain-{k}",
            sampler.seed,
            *(f"id={k}", run.inits(f"start{k}", radius, values), *method),
            refresh=refresh,
        )
        for k, values in enumerate(given, 1)
    ]


def _run_chains(run: Session, commands: Sequence[Sequence[str]], progress: bool) -> list[str]:
    """What each chain printed. The first chain to fail ends the others."""
    with (
        chain_bars(len(commands), show=progress) as read,
        ThreadPoolExecutor(parallel_chains(len(commands))) as pool,
    ):

        def chain(k: int) -> Ended:
            return run.space.run(commands[k], env=KEEP_MEMORY, consume=lambda line: read(k, line))

        try:
            chains = {pool.submit(chain, k): k + 1 for k in range(len(commands))}
            for done in as_completed(chains):
                ended = done.result()
                if ended.status < 0:
                    run.space.keep = True
                    raise EngineError(
                        f"chain {chains[done]} {ended.how}, so there is no fit. If you did not end "
                        "it, it may have run out of memory or disk space. "
                        f"What the chains wrote is kept in {run.space.folder}."
                    )
                if ended.status or "Exception initializing step size" in ended.text:
                    raise failure(f"chain {chains[done]}", ended)
        except BaseException:
            run.space.stop()
            raise
    return [done.result().text for done in chains]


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
    if algorithm == "pathfinder":
        method = ["method=pathfinder"]
        options = {"num_paths": 4, "num_draws": draws, "num_psis_draws": draws} | options
        columns, skipped = ("lp__", "lp_approx__"), 0
    elif algorithm in ("meanfield", "fullrank"):
        method = ["method=variational", f"algorithm={algorithm}"]
        options = {"output_samples": draws} | options
        columns, skipped = ("log_p__", "log_g__"), 1  # the first row is the mean
    else:
        raise StanflowError(
            f"unknown algorithm {algorithm!r}: use pathfinder, meanfield or fullrank"
        )
    for name in sorted(options, key=lambda name: name.startswith("adapt_")):
        value = int(options[name]) if isinstance(options[name], bool) else options[name]
        method += f"{name.replace('adapt_', 'adapt ')}={value}".split()
    radius, given = starts(inits, options.get("num_paths", 1))
    with session(code, to_json(data)) as run:
        began = time.perf_counter()
        for k, values in enumerate(given, 1):
            run.write(f"start_{k}.json", to_json(values))
        start = run.inits("start", radius, given[0])
        ended = run.space.run(run.command("draws", seed, start, *method), env=KEEP_MEMORY)
        if ended.status:
            raise failure(algorithm, ended)
        table = read_table(run.space.folder / "draws.csv")
    if len(table.rows) <= skipped:
        raise failure(algorithm, ended)
    info = {
        "engine": "cmdstan",
        "versions": {"cmdstan": run.toolchain.version},
        "settings": options,
        "seconds": time.perf_counter() - began,
        "converged": "maximum number of iterations is reached" not in ended.text,
    }
    lp, lp_approx = (table.column(name)[None, skipped:] for name in columns)
    values = variables(table.names, table.rows[None, skipped:])
    return Run(values, {"lp": lp, "lp_approx": lp_approx}, info)
