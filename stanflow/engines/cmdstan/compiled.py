"""Log densities and generated quantities by CmdStan, for programs that stanli cannot run.

Each call starts a CmdStan process.
"""

import io
from collections.abc import Callable, Collection
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from stanflow.arrays import Array
from stanflow.engines.cmdstan import driver
from stanflow.engines.cmdstan.driver import Ended
from stanflow.engines.cmdstan.failures import exceptions, failure
from stanflow.engines.cmdstan.output import Table, read_table
from stanflow.engines.cmdstan.session import Session, session
from stanflow.engines.columns import Shapes, regroup, to_json
from stanflow.engines.toolchain.discovery import Toolchain
from stanflow.errors import EngineError

_BATCH_CELLS = 2_000_000
_BATCH_ROWS = 1000
_ECHO = "parameters { vector[3] x; } model { target += dot_self(x) / 2; }"  # its gradient is x

type Order = Literal["C", "F"]
type Outcome = tuple[Table, Ended]


class Compiled:
    """A built program with its data. Rows are in the order of `columns.split`."""

    def __init__(self, code: str, data: str, seed: int, parameters: Collection[str]) -> None:
        self._code, self._data, self._seed, self._declared = code, data, seed, parameters
        self._constant = 0.0

    def _first_draws(self, count: int) -> Table:
        with session(self._code, self._data) as run:
            return _succeeded(*_fixed_draws(run, self._seed, count))

    @cached_property
    def _columns(self) -> list[str]:
        """The column names, from a run of no draws: at a random point the program might hang."""
        return self._first_draws(0).names

    def names(self, declared: Collection[str]) -> list[str]:
        """The columns of the `declared` variables, in CmdStan's order."""
        return [n for n in self._columns if n.split(".")[0].split(":")[0] in declared]

    def shapes(self, declared: Collection[str]) -> Shapes:
        return regroup(self.names(declared))[0]

    @cached_property
    def size(self) -> int:
        if not (names := self.names(self._declared)):
            return 0
        draw = self._first_draws(1).rows[:, 2:][:, : len(names)]
        with session(self._code, self._data) as run:
            start = self._csv(run, draw)
            try:
                return run.worker.call(driver.count_unconstrained, run.executable, start, run.data)
            except RuntimeError as error:
                raise EngineError(f"CmdStan stopped: {error}") from None

    def agree_at(self, point: Array, value: float) -> None:
        """Match stanli's log density `value` at `point`: the engines drop different constants."""
        self._constant += value - self.log_density(point)

    def log_density(self, point: Array) -> float:
        return self.log_density_gradient(point)[0]

    def log_density_gradient(self, point: Array) -> tuple[float, Array]:
        row = self._densities(np.asarray(point, dtype=float)[None])[0]
        return float(row[0]), row[1:]

    def log_densities(self, points: Array) -> Array:
        return self._densities(points)[:, 0]

    def log_densities_and_gradients(self, points: Array) -> tuple[Array, Array]:
        rows = self._densities(points)
        return rows[:, 0], rows[:, 1:]

    def _densities(self, points: Array) -> Array:
        def method(run: Session, batch: Array, seed: int) -> Outcome:
            order = _order(run.toolchain) if min(batch.shape) > 1 else "F"
            return _log_prob(run, batch, order, seed)

        rows, _ = self._in_batches(points, 1 + points.shape[1], method, lambda start: self._seed)
        rows[:, 0] = np.where(np.isnan(rows[:, 0]), -np.inf, rows[:, 0] + self._constant)
        return rows

    def generate(
        self, given: Array, declared: Collection[str], seeds: Array, restart: bool
    ) -> tuple[Array, dict[int, str]]:
        """The generated quantities of each row of parameters, and the failures by row."""
        names, parameters = self.names(declared), self.names(self._declared)
        if not names:
            return np.empty((len(given), 0)), {}
        stored = np.empty_like(given)
        stored[:, regroup(parameters)[1]] = given

        def method(run: Session, batch: Array, seed: int) -> Outcome:
            if not parameters:
                return _fixed_draws(run, seed, len(batch))
            arguments = {"data": run.data, "seed": seed, "gq_output_dir": run.output}
            return _outcome(run, run.call(driver.generate, Path(self._csv(run, batch)), arguments))

        rows, failures = self._in_batches(
            stored, len(names), method, lambda s: int(seeds[s]), restart
        )
        return rows[:, regroup(names)[1]], failures

    def _csv(self, run: Session, rows: Array) -> str:
        text = io.StringIO()
        header = ",".join(self.names(self._declared))
        np.savetxt(text, rows, fmt="%.17g", delimiter=",", header=header, comments="")
        return run.write("given.csv", text.getvalue())

    def _in_batches(
        self,
        inputs: Array,
        columns: int,
        method: Callable[[Session, Array, int], Outcome],
        seed: Callable[[int], int],
        singly: bool = False,
    ) -> tuple[Array, dict[int, str]]:
        """Run `method` on `inputs`. Returns the last `columns` of each row, and the failures.

        At a failed row CmdStan either writes NaN or stops; then it is started again after it.
        """
        rows = np.full((len(inputs), columns), np.nan)
        usable = ~np.isnan(inputs).any(axis=1)
        failures = dict.fromkeys(np.flatnonzero(~usable).tolist(), "a parameter's value is NaN")
        waiting = np.flatnonzero(usable)
        step = 1 if singly else min(_BATCH_ROWS, 1 + _BATCH_CELLS // columns)
        with session(self._code, self._data) as run:
            while len(waiting):
                batch = waiting[:step]
                table, ended = method(run, inputs[batch], seed(int(batch[0])))
                done, thrown = batch[: len(table.rows)], exceptions(ended.text)
                stopped = len(done) < len(batch)
                unexplained = stopped and not (ended.status and thrown)
                if ended.status < 0 or not table.names or unexplained:
                    raise failure("CmdStan", ended)
                if len(done):
                    rows[done] = table.rows[:, -columns:]
                    blank = done[np.isnan(rows[done]).all(axis=1)].tolist() if thrown else []
                    failures |= dict.fromkeys(blank, thrown[0] if thrown else "")
                if stopped:
                    failures[int(batch[len(done)])] = thrown[-1]
                waiting = waiting[len(done) + stopped :]
        return rows, failures


def _log_prob(run: Session, points: Array, order: Order, seed: int) -> Outcome:
    """Densities and gradients at `points`, from a CmdStan that fills its batch in `order`."""
    laid_out = points.ravel(order).reshape(points.shape, order="F")  # JSON is read by columns
    file = run.write("points.json", to_json({"params_r": laid_out}))
    return _outcome(
        run, run.call(driver.log_densities, file, run.data, seed, run.output / "lp.csv")
    )


@cache
def _order(toolchain: Toolchain) -> Order:
    """How this CmdStan fills a batch of points: by columns, or by rows as 2.37 and 2.38 do."""
    points = np.arange(6.0).reshape(2, 3)
    with session(_ECHO, "{}") as run:
        for order in ("F", "C"):
            table = _succeeded(*_log_prob(run, points, order, 1))
            if np.array_equal(table.rows[:, 1:], points):
                return order
    raise EngineError(
        f"CmdStan {toolchain.version} in {toolchain.cmdstan} gives wrong log densities for a "
        "batch of points. Unset CMDSTAN and run `stanflow setup` to use stanflow's own."
    )


def _fixed_draws(run: Session, seed: int, draws: int) -> Outcome:
    """Draws that leave the parameters, if there are any, where they start."""
    endings = run.run("sample", chains=1, seed=seed, fixed_param=True, iter_sampling=draws)
    return _outcome(run, endings)


def _succeeded(table: Table, ended: Ended) -> Table:
    if ended.status:
        raise failure("CmdStan", ended)
    return table


def _outcome(run: Session, endings: list[Ended]) -> Outcome:
    """What CmdStan wrote before it ended, perhaps nothing."""
    written = run.tables()
    return read_table(written[0]) if written else Table({}, [], np.empty((0, 0))), endings[0]
