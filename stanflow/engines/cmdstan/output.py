"""Reading CmdStan's CSV files, whether stanflow or someone else ran it."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stanflow.arrays import Array
from stanflow.engines.columns import regroup, split
from stanflow.engines.run import Run, sampler_stats
from stanflow.errors import DataError

_SETTING = re.compile(r"^#\s+(\w+) = (.*?)(?: ?\(Default\))?\s*$", re.MULTILINE)
_CELLS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Table:
    """One file: its settings (the first of each name), column names and complete rows."""

    settings: dict[str, str]
    names: list[str]
    rows: Array

    def column(self, name: str) -> Array:
        return self.rows[:, self.names.index(name)]


def read_table(path: Path) -> Table:
    """Read a file up to its last complete line."""
    with path.open(encoding="utf-8", errors="replace") as file:
        lines = [line for line in file if line.endswith("\n") and not line.isspace()]
    comments = "".join(line for line in lines if line.startswith("#"))
    header, *body = [line for line in lines if not line.startswith("#")] or [""]
    names = header.strip().split(",") if header else []
    try:
        rows = _numbers(body, len(names))
    except ValueError as error:
        raise DataError(f"{path} is damaged: {error}.") from None
    return Table(dict(reversed(_SETTING.findall(comments))), names, rows)


def _numbers(lines: Sequence[str], width: int) -> Array:
    """Arrow reads 17 digits several times as fast as NumPy does, and as exactly."""
    import pyarrow.compute as arrow

    rows, step = np.empty((len(lines), width)), 1 + _CELLS_AT_ONCE // max(width, 1)
    for first in range(0, len(lines), step):
        cells = arrow.split_pattern(lines[first : first + step], ",")
        if (cells.value_lengths().to_numpy() != width).any():
            raise ValueError(f"a row does not have the header's {width} values")
        numbers = arrow.ascii_trim_whitespace(cells.flatten()).cast("float64")
        rows[first : first + step] = numbers.to_numpy().reshape(-1, width)
    return rows


def variables(names: Sequence[str], rows: Array) -> dict[str, Array]:
    """The program's variables in (..., columns), without the algorithm's own columns."""
    first = next((k for k, name in enumerate(names) if not name.endswith("__")), len(names))
    shapes, order = regroup(names[first:])
    return split(rows[..., first:][..., order], shapes)


def in_chain_order(paths: Iterable[Path]) -> list[Path]:
    """Sort the files of a run so that chain 10 comes after chain 9."""
    return sorted(paths, key=lambda path: (len(path.name), path.name))


def read_chains(paths: Sequence[Path]) -> Run:
    """The draws after warm-up of a finished run of the sampler, one file for each chain."""
    tables = [read_table(path) for path in paths]
    chains = [_after_warmup(table, path) for table, path in zip(tables, paths, strict=True)]
    first = tables[0]
    for table, chain, path in zip(tables, chains, paths, strict=True):
        same = all(table.settings.get(key) == first.settings.get(key) for key in ("model", "file"))
        if not same or table.names != first.names or len(chain) != len(chains[0]):
            raise DataError(
                f"{paths[0]} and {path} are not chains of one run: their programs, data files or "
                "lengths differ. Put each run in a folder of its own."
            )
    if 1 < len({table.settings.get("id") for table in tables}) < len(tables):
        raise DataError(f"{paths[0].parent} holds several runs. Put each in a folder of its own.")
    rows = np.stack(chains)
    columns = {name: rows[..., k] for k, name in enumerate(first.names) if name.endswith("__")}
    stats = sampler_stats(columns) if np.any(columns.get("stepsize__", np.zeros(1)) > 0) else {}
    return Run(variables(first.names, rows), stats, _run_info(tables, rows.shape[1]))


def _after_warmup(table: Table, path: Path) -> Array:
    settings = table.settings
    if settings.get("method") != "sample":
        raise DataError(f"{path} is not the output of CmdStan's sampler.")
    thin = int(settings.get("thin", 1))
    saved = settings.get("save_warmup") in ("1", "true") and settings.get("algorithm") == "hmc"
    skipped = math.ceil(int(settings.get("num_warmup", 0)) / thin) if saved else 0
    expected = skipped + math.ceil(int(settings.get("num_samples", 0)) / thin)
    if len(table.rows) != expected or expected == skipped:
        raise DataError(
            f"{path} is incomplete: it holds {len(table.rows)} of {expected} draws. "
            "The chain was stopped, or the disk was full."
        )
    return table.rows[skipped:]


def _run_info(tables: Sequence[Table], draws: int) -> dict[str, Any]:
    settings = tables[0].settings
    version = ".".join(settings.get(f"stan_version_{p}", "") for p in ("major", "minor", "patch"))
    figures = min(int(table.settings.get("sig_figs", -1)) for table in tables)
    headers = {
        "warmup": ("num_warmup", int),
        "thin": ("thin", int),
        "seed": ("seed", int),
        "adapt_delta": ("delta", float),
        "max_treedepth": ("max_depth", int),
        "metric": ("metric", str),
    }
    described = {n: kind(settings[key]) for n, (key, kind) in headers.items() if key in settings}
    return {
        "engine": "cmdstan",
        "versions": {"cmdstan": version},
        "settings": {"chains": len(tables), "draws": draws, **described},
        "sig_figs": 6 if figures < 0 else figures,
    }


def read_run(source: Any) -> Run:
    """A run made elsewhere: a cmdstanpy fit, a folder of its CSV files, or the files."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        in_folder = filter(_holds_draws, path.glob("*.csv"))
        paths = in_chain_order(in_folder) if path.is_dir() else [path]
    elif isinstance(files := getattr(source, "csv_files", source), list | tuple):
        paths = [Path(file) for file in files]
    else:
        raise DataError(
            f"cannot read draws from a {type(source).__name__}: give the result of "
            "cmdstanpy's `sample`, or a folder of CmdStan's CSV files."
        )
    if not paths:
        raise DataError(f"{source} holds no CSV file written by CmdStan's sampler.")
    try:
        return read_chains(paths)
    except OSError as error:
        raise DataError(f"cannot read {error.filename}: {error.strerror}.") from None


def _holds_draws(path: Path) -> bool:
    """Whether `path` is a chain, rather than data, a profile or a diagnostic file."""
    with path.open(encoding="utf-8", errors="replace") as file:
        top = file.read(8192)
    settings = dict(_SETTING.findall(top))
    diagnostic = Path(settings.get("diagnostic_file", "")).stem
    return settings.get("method") == "sample" and not (
        diagnostic and re.fullmatch(rf"{re.escape(diagnostic)}(_\d+)?", path.stem)
    )
