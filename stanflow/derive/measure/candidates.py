"""Evaluates densities that are written by hand at values other than the observed ones."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np

from stanflow.arrays import Array
from stanflow.derive.emit.simulators.probes import PROBE, ROWS, SLOTS, WIDTH

type Draws = Mapping[str, Array]
type Run = Callable[[Draws], dict[str, Array]]

_ITERATIONS_AT_ONCE = 20_000  # stanli unrolls loops, so building takes time in proportion


class UnmeasuredError(Exception):
    """The engine cannot run a probe, or finds no parameters at which the model has a density."""


class Probe(Protocol):
    """Runs derived programs on the data at hand."""

    def points(self) -> Draws:
        """A few values of the parameters at which the model's density is finite."""

    def scattered(self) -> Draws:
        """Many values, of all magnitudes, that the declarations of the parameters allow."""

    def build(self, code: str, data: Mapping[str, Any]) -> Run:
        """A program, with more data. Its outputs are NaN at the draws that Stan rejects."""


def slotted(shape: tuple[int, ...], rows: Array, width: int = 1) -> dict[str, Any]:
    """The data that choose the observations with the flat indices `rows`."""
    slots = np.zeros(shape, int)
    slots.flat[rows] = np.arange(1, len(rows) + 1)
    return {SLOTS: slots, ROWS: len(rows), WIDTH: width}


class Candidates:
    """The program of `probes.candidates`, on some observations of an outcome of this `shape`."""

    def __init__(self, probe: Probe, code: str, shape: tuple[int, ...], rows: Array) -> None:
        self.probe, self.code, self.shape, self.rows = probe, code, shape, rows
        self._built: dict[object, Run] = {}

    def _run(self, key: object, width: int, **data: Array) -> Run:
        if key not in self._built:
            more = {PROBE + name: value for name, value in data.items()}
            slots = slotted(self.shape, self.rows, width)
            self._built[key] = self.probe.build(self.code, slots | more)
        return self._built[key]

    def at_reals(self, draws: Draws, count: int, values: Array) -> Array:
        """The log density at `values`, which broadcast to `(count, rows, any number)`.

        Stan rejects a whole evaluation for one value, so each takes few and neighbouring values.
        """
        size = values.shape[-1]
        width = int(np.clip(2000 // len(self.rows), 1, min(8, size)))
        values = np.broadcast_to(values, (count, len(self.rows), size))
        blocks = -(-size // width)
        padded = values[..., np.minimum(np.arange(blocks * width), size - 1)]
        by_block = padded.reshape(count, -1, blocks, width).swapaxes(1, 2)
        given = by_block.reshape(count * blocks, -1, width)
        repeated = {name: np.repeat(value, blocks, axis=0) for name, value in draws.items()}
        logs = self._run(width, width)({**repeated, f"{PROBE}values": given})[f"{PROBE}log_density"]
        by_row = logs.reshape(count, blocks, -1, width).swapaxes(1, 2)
        return by_row.reshape(count, -1, blocks * width)[..., :size]

    def between(self, first: Array, last: Array, width: int, way: int = 1) -> "Block":
        return Block(self, way, first.astype(int), last.astype(int), width)

    def sweep(self, lower: Array, upper: Array, centre: int, reach: int) -> Iterator["Block"]:
        """Blocks of integers between the bounds, going out from `centre` on alternate sides."""
        start, done, width = np.clip(centre, lower, upper), 0, 16
        while done < reach:
            for way, near in ((1, start + done), (-1, start - done - 1)):
                ends = np.sort([near, near + way * (width - 1)], axis=0)
                first, last = np.maximum(ends[0], lower), np.minimum(ends[1], upper)
                if np.any(first <= last):
                    yield self.between(first, last, width, way)
            done += width
            width = min(2 * width, max(16, _ITERATIONS_AT_ONCE // len(self.rows)))


class Block:
    """For each row, the whole numbers from `first` to `last`. `way` is 1 upward and -1 downward."""

    def __init__(self, source: Candidates, way: int, first: Array, last: Array, width: int) -> None:
        self.way, self.values = way, first[:, None] + np.arange(width)
        self._inside = self.values <= last[:, None]
        key = (width, first.tobytes(), last.tobytes())
        self._run = partial(source._run, key, width, first=first, last=last)

    def log_masses(self, draws: Draws) -> Array:
        """`(draws, rows, width)`; NaN at the draws that Stan rejects."""
        logs = self._run()(draws)[f"{PROBE}log_density"]
        rejected = np.isnan(logs).all(axis=(1, 2), keepdims=True)
        return np.where(rejected, np.nan, np.where(self._inside & ~np.isnan(logs), logs, -np.inf))
