"""Running many independent fits on all local cores, on any `Executor`, or on a Dask cluster."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, Pipe

from stanflow import dialect
from stanflow.engines.progress import bars
from stanflow.errors import EngineError, StanflowError

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_CONNECT_SECONDS = 10


def run_all[Task, Result](
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    *,
    executor: Executor | None = None,
    progress: bool | None = None,
    description: str = "Fitting",
    on_result: Callable[[int, Result], None] | None = None,
) -> list[Result]:
    """`function(task)` for each task, in the order of `tasks`.

    The function and the tasks go to other processes, perhaps on other machines, so they carry all
    that they need, seeds included, and name no file. `on_result(position, result)` is called here
    as each one ends. The first exception cancels the rest and is raised. A given `executor` is
    left open. Unless `progress` is False, a bar shows in a terminal or a notebook.
    """
    if executor is not None and not isinstance(executor, Executor):
        raise StanflowError(
            f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}. "
            "For a Dask client, pass client.get_executor()."
        )
    jobs, function = list(tasks), dialect.carried(function)
    results: dict[int, Result] = {}
    with ExitStack() as stack:
        move = stack.enter_context(bars([description], show=progress is not False))
        stack.enter_context(_worker_deaths_explained())
        ended: Iterator[tuple[int, Result]]
        if executor is not None:
            ended = _as_they_end(executor, function, jobs, cancel_on_exit=stack)
        elif (workers := _local_workers(len(jobs))) > 1:
            ended = _as_they_end(stack.enter_context(_local_executor(workers)), function, jobs)
        else:
            ended = enumerate(map(function, jobs))
        for position, result in ended:
            results[position] = result
            if on_result:
                on_result(position, result)
            move(0, len(results) / len(jobs), f"{len(results)} of {len(jobs)}")
    return [results[position] for position in range(len(jobs))]


@contextmanager
def dask_executor(address: str | None) -> Iterator[Executor | None]:
    """Dask's own executor for the scheduler at `address`; with no address, None (local cores)."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise EngineError("a scheduler needs Dask: pip install 'stanflow[dask]'") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise StanflowError(
            f"{address!r} is not a scheduler's address ({error}): write it as tcp://HOST:PORT"
        ) from None
    except OSError:
        raise EngineError(
            f"no Dask scheduler answers at {address}: start one with `dask scheduler`, "
            "and its workers with `dask worker ADDRESS --nthreads 1`"
        ) from None
    with client:
        if not client.nthreads():
            print(f"Waiting for a worker to join the scheduler at {address}.", file=sys.stderr)
        yield client.get_executor(pure=False)


def _as_they_end[Task, Result](
    executor: Executor,
    function: Callable[[Task], Result],
    jobs: list[Task],
    cancel_on_exit: ExitStack | None = None,
) -> Iterator[tuple[int, Result]]:
    positions = {}
    for position, job in enumerate(jobs):
        future = executor.submit(function, job)
        positions[future] = position
        if cancel_on_exit:
            cancel_on_exit.callback(future.cancel)
    for future in as_completed(positions):
        yield positions[future], future.result()


def _local_workers(jobs: int) -> int:
    from loky import cpu_count

    return min(jobs, int(cpu_count()))


@contextmanager
def _local_executor(workers: int) -> Iterator[Executor]:
    """Fresh interpreters that, unlike the standard library's, never run the user's script again."""
    from loky import ProcessPoolExecutor

    lifeline, hold = Pipe(duplex=False)
    pool = ProcessPoolExecutor(workers, initializer=_tether, initargs=(lifeline,), env=_ONE_THREAD)
    with lifeline, hold, pool:
        try:
            yield pool
        except BaseException:
            hold.close()
            raise


def _tether(lifeline: Connection) -> None:
    """Leave Ctrl-C to the parent, and end at once when it lets go of the pipe or is killed."""

    def watch() -> None:
        lifeline.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, lambda *_: None)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _worker_deaths_explained() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor as error:
        raise EngineError(
            "a worker process died, most often for lack of memory: pass an executor with fewer "
            "workers, or set LOKY_MAX_CPU_COUNT"
        ) from error
